// SPDX-License-Identifier: MIT
// A trigger is a rule that pauses packets. We look for its hit, take the step, and only then
// remove it. So the packet that it names is the first to meet the step, however slow we are.
#include "timeline.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "subnet.hpp"

namespace softhca::tools {
namespace {

using namespace std::literals;
using std::chrono::microseconds;
using std::chrono::nanoseconds;

constexpr auto trigger_interval = 2ms;
constexpr microseconds longest_pause = 60s;

/// How long a step's rules stay: to their end, and until what they hold is due.
std::optional<nanoseconds> stay_of(const Step& step) {
    const auto* rules = std::get_if<Step::Rules>(&step.action);
    if (!step.length || !rules)
        return step.length;
    microseconds hold{};
    for (const Numbers& rule : *rules)
        if (rule.contains(SOFTHCA_RULE_US))
            hold += microseconds(rule.at(SOFTHCA_RULE_US));
    return *step.length + hold;
}

/// Whether `other` may be in force when `step` starts.
bool may_overlap(const Step& other, const Step& step) {
    if (other.trigger || step.trigger)
        return true;
    const auto stay = stay_of(other);
    return other.start <= step.start && (!stay || step.start <= other.start + *stay);
}

void attempt(std::string& failure, const std::function<void()>& action) {
    try {
        action();
    } catch (const std::runtime_error& error) {
        failure = error.what();
    }
}

} // namespace

Timeline::Timeline(const Scenario& scenario, Overlay& overlay) : overlay_(overlay) {
    for (const Step& step : scenario.steps) {
        Cue& cue = cues_.emplace_back(Cue{&step});
        step.section.blame([&] { fit(cue); });
        if (!step.trigger)
            continue;
        const Trigger& trigger = *step.trigger;
        Numbers pause = trigger.filters;
        pause[SOFTHCA_RULE_ACTION] = SOFTHCA_PAUSE;
        pause[SOFTHCA_RULE_US] = longest_pause.count();
        pause[SOFTHCA_RULE_TAG] = cue.trigger_tag = overlay.reserve_tag();
        trigger.section.blame([&] {
            cue.trigger = place_rules(overlay.topology(), trigger.section.options, {pause});
        });
    }
    for (const Cue& cue : cues_)
        cue.step->section.blame([&] { require_room(cue); });
}

void Timeline::fit(Cue& cue) {
    const Topology& topology = overlay_.topology();
    const Step& step = *cue.step;
    const Options& options = step.section.options;
    const std::string& name = options.at("name");

    if (const auto* written = std::get_if<Step::Rules>(&step.action)) {
        cue.tag = overlay_.reserve_tag();
        Step::Rules rules = *written;
        for (Numbers& rule : rules) {
            rule[SOFTHCA_RULE_TAG] = cue.tag;
            if (step.length)
                rule[SOFTHCA_RULE_FOR_US] = static_cast<std::uint64_t>(*step.length / 1us);
        }
        cue.rules = place_rules(topology, options, rules);
    } else if (const auto* injection = std::get_if<Injection>(&step.action)) {
        cue.targets = injection_targets(topology, name, *injection);
        for (const Hca& hca : cue.targets)
            overlay_.reserve(hca, *injection);
    } else if (const auto* change = std::get_if<LinkChange>(&step.action)) {
        const auto links = choose_links(topology, options);
        cue.layer.scale = change->scale;
        cue.layer.settings = change->settings;
        if (!change->settings.empty())
            cue.layer.links = links;
        if (change->flap)
            cue.cut = {links, {{SOFTHCA_A_CUT, 1}}};
    } else {
        cue.layer.hcas = topology.means_all(name) ? Hca::all() : std::vector{Hca::named(name)};
        cue.layer.limits = std::get<Step::HcaLimits>(step.action);
    }
    overlay_.reserve(cue.layer);
    overlay_.reserve(cue.cut);
}

void Timeline::require_room(const Cue& cue) const {
    const auto rules_at = [&](const Place& place) {
        std::vector<Numbers> all = overlay_.topology().at(place).rules;
        const auto add = [&](const PlacedRules& placed) {
            if (const auto found = placed.find(place); found != placed.end())
                all.insert(all.end(), found->second.begin(), found->second.end());
        };
        for (const Cue& other : cues_) {
            add(other.trigger);
            if (may_overlap(*other.step, *cue.step))
                add(other.rules);
        }
        return all;
    };

    for (const PlacedRules* placed : {&cue.trigger, &cue.rules})
        for (const auto& [place, rules] : *placed)
            if (!rules_fit(rules_at(place)))
                throw std::runtime_error(fmt::format("{} could have more than {} faults at once, "
                                                     "or {} with those that count packets",
                                                     overlay_.topology().name(place),
                                                     +SOFTHCA_MAX_RULES, +SOFTHCA_MAX_PORT_RULES));
}

void Timeline::later(Cue& cue, nanoseconds wait, std::function<void()> action) {
    events_.emplace(now_ + wait, std::pair(&cue, std::move(action)));
}

void Timeline::flap(Cue& cue, const Flap& rhythm, std::uint64_t round) {
    const auto cut = [this, &cue](std::uint64_t value) {
        cue.cut.settings[SOFTHCA_A_CUT] = value;
        overlay_.update(cue.cut);
    };
    if (cue.ended)
        return;
    cut(1);
    // Counted from the present, so that a rhythm too quick for us does not run up a debt.
    now_ = Clock::now();
    later(cue, rhythm.down, [this, &cue, rhythm, round, cut] {
        cut(0);
        if (round < rhythm.count)
            later(cue, rhythm.up, [this, &cue, rhythm, round] { flap(cue, rhythm, round + 1); });
    });
}

void Timeline::begin(Cue& cue) {
    const Step& step = *cue.step;
    cue.started = true;
    add_rules(overlay_.topology(), cue.rules);
    for (const Hca& hca : cue.targets)
        inject(hca, std::get<Injection>(step.action), owns_);
    overlay_.lay(cue.layer);
    overlay_.lay(cue.cut);

    // However late it has begun, it lasts its time, which for rules the module counts too.
    now_ = Clock::now();
    if (const auto stay = stay_of(step))
        later(cue, *stay, [this, &cue] { end(cue); });
    if (const auto* change = std::get_if<LinkChange>(&step.action); change && change->flap)
        flap(cue, *change->flap, 1);
}

void Timeline::end(Cue& cue) {
    cue.hit = has_hit(cue.rules, cue.tag);
    cue.ended = true;
    if (!cue.rules.empty())
        remove_tagged_rules(cue.tag);
    overlay_.lift(cue.cut);
    overlay_.lift(cue.layer);
}

bool Timeline::has_hit(const PlacedRules& rules, std::uint64_t tag) const {
    const auto is_hit = [tag](const Numbers& rule) {
        return has_tag(rule, tag) && rule.at(SOFTHCA_RULE_HITS) != 0;
    };
    return std::ranges::any_of(rules, [&](const auto& placed) {
        Node node = overlay_.topology().nodes[placed.first.node];
        read_ports(node);
        return std::ranges::any_of(node.ports[placed.first.port].rules, is_hit);
    });
}

void Timeline::start(Ownership owns) {
    owns_ = std::move(owns);
    const auto is_first = [](const Cue& cue) {
        return !cue.step->trigger && cue.step->start == 0s;
    };
    for (Cue& cue : cues_) {
        now_ = Clock::now();
        cue.step->section.blame([&] {
            add_rules(overlay_.topology(), cue.trigger);
            if (is_first(cue))
                begin(cue);
        });
    }
    now_ = Clock::now();
    for (Cue& cue : cues_)
        if (!cue.step->trigger && !is_first(cue))
            later(cue, cue.step->start, [this, &cue] { begin(cue); });
}

Timeline::Clock::time_point Timeline::advance() {
    const auto present = Clock::now();
    while (!events_.empty() && events_.begin()->first <= present) {
        const auto event = events_.extract(events_.begin());
        now_ = event.key();
        attempt(event.mapped().first->failure, event.mapped().second);
    }

    auto next = Clock::time_point::max();
    for (Cue& cue : cues_) {
        if (cue.trigger.empty() || cue.started || !cue.failure.empty())
            continue;
        next = present + trigger_interval;
        attempt(cue.failure, [&] {
            if (!has_hit(cue.trigger, cue.trigger_tag))
                return;
            now_ = Clock::now();
            attempt(cue.failure, [&] { begin(cue); });
            remove_tagged_rules(cue.trigger_tag);
        });
    }
    return events_.empty() ? next : std::min(next, events_.begin()->first);
}

std::string Timeline::why_idle(const Cue& cue) const {
    if (!cue.failure.empty())
        return "the step failed: " + cue.failure;
    if (!cue.started)
        return "the command ended before the step";
    if (!cue.rules.empty() && !(cue.ended ? cue.hit : has_hit(cue.rules, cue.tag)))
        return "the fault hit nothing";

    const auto still_waits = [&](const Hca& hca) {
        const auto& ours = std::get<Injection>(cue.step->action);
        return std::ranges::any_of(pending_injections(hca), [&](const Injection& pending) {
            return pending.name == ours.name && pending.object == ours.object;
        });
    };
    if (!cue.targets.empty() && std::ranges::all_of(cue.targets, still_waits))
        return "the command did not create that many";
    return "";
}

std::vector<std::string> Timeline::idle_steps() const {
    std::vector<std::string> remarks;
    for (const Cue& cue : cues_) {
        std::string remark;
        attempt(remark, [&] { remark = why_idle(cue); });
        if (!remark.empty())
            remarks.push_back(
                fmt::format("{}:{}: {}", cue.step->section.file, cue.step->section.line, remark));
    }
    return remarks;
}

} // namespace softhca::tools

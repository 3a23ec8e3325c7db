// SPDX-License-Identifier: MIT
#include <algorithm>
#include <cerrno>
#include <fstream>
#include <sstream>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <yaml-cpp/yaml.h>

#include "faults.hpp"
#include "limits.hpp"
#include "rules.hpp"
#include "scenario.hpp"

namespace softhca::tools {
namespace {

using Keys = std::vector<std::string>;

constexpr std::size_t most_bytes = std::size_t{256} * 1024;
constexpr std::size_t most_steps = 1000;
/// Of a value. An alias can repeat one in every step.
constexpr std::size_t most_letters = 1000;

struct BadLine : std::runtime_error {
    BadLine(const std::string& file, int line, const std::string& complaint)
        : std::runtime_error(fmt::format("{}:{}: {}", file, line, complaint)) {}
};

int line_of(const YAML::Mark& mark) {
    return std::max(mark.line, 0) + 1;
}

/// The file's keys have no dashes in front.
std::string without_dashes(const std::string& complaint) {
    std::string text = ' ' + complaint;
    for (std::size_t at = 0; (at = text.find(" --", at)) != std::string::npos;)
        text.erase(++at, 2);
    return text.substr(1);
}

Keys keys_of(const Parameters& parameters, Keys more) {
    for (const Parameter& parameter : parameters)
        more.emplace_back(parameter.name + 2);
    return more;
}

/// The value of the key `nested` may be more than a word, and is returned beside the section.
std::pair<Section, std::optional<YAML::Node>>
read_section(const std::string& file, int line, const YAML::Node& node, std::string_view nested) {
    if (!node.IsMap())
        throw BadLine(file, line, "expected lines such as 'key: value'");

    Section section{file, line};
    std::optional<YAML::Node> inner;
    for (const auto& entry : node) {
        const int here = line_of(entry.first.Mark());
        std::string key = normalised(entry.first.Scalar());
        std::ranges::replace(key, '_', '-');
        if (!section.lines.emplace(key, here).second)
            throw BadLine(file, here, fmt::format("'{}' is given twice", key));
        if (key == nested)
            inner.emplace(entry.second);
        else if (!entry.second.IsScalar() || entry.second.Scalar().empty())
            throw BadLine(file, here, fmt::format("'{}' needs one value", key));
        else if (entry.second.Scalar().size() > most_letters)
            throw BadLine(file, here, fmt::format("the value of '{}' is too long", key));
        else
            section.options[key] = entry.second.Scalar();
    }
    return {std::move(section), std::move(inner)};
}

void allow_keys(const Section& section, const Keys& keys) {
    for (const auto& [key, line] : section.lines)
        if (std::ranges::find(keys, key) == keys.end())
            throw BadLine(section.file, line,
                          fmt::format("'{}' is not one of {}", key, fmt::join(keys, ", ")));
}

std::optional<std::string> take(Section& section, const std::string& key) {
    auto value = option(section.options, key);
    section.options.erase(key);
    return value;
}

/// The command takes as NAME what `key` gives here.
void take_name(Section& section, const std::string& key) {
    const auto name = take(section, key);
    if (!name)
        throw BadLine(section.file, section.line, fmt::format("'{}' is missing", key));
    section.options["name"] = *name;
}

std::chrono::nanoseconds parse_length(std::string_view what, const std::string& text) {
    return parse_time(what, text, longest_wait);
}

Trigger read_trigger(const std::string& file, int line, const YAML::Node& node) {
    Trigger trigger{read_section(file, line, node, "").first};
    Section& section = trigger.section;
    allow_keys(section, keys_of(filter_parameters(), {"packet", "node", "port"}));
    take_name(section, "node");
    section.blame([&] {
        if (!section.options.contains("packet"))
            throw std::runtime_error("'packet' is missing");
        trigger.filters = parse_filters(section.options);
        trigger.filters[SOFTHCA_RULE_NTH] = parse_number("packet", section.options["packet"], 1);
    });
    return trigger;
}

void read_fault(Step& step) {
    Options& options = step.section.options;
    if (options.contains("fatal"))
        throw BadValue("fatal", "a failed HCA cannot be restored; take its link down instead");
    if (const auto injection = parse_injection(options)) {
        if (step.length)
            throw BadValue("for", fmt::format("{} happens once", injection->name));
        step.action = *injection;
        return;
    }

    // As an option with no value does, "yes" leaves the choice of packets to other keys.
    for (const char* action : {"drop", "duplicate", "reorder", "corrupt"})
        if (const auto value = normalised(option(options, action).value_or(""));
            value == "yes" || value == "true" || value == "on")
            options[action].clear();
    step.action = parse_rules(options);
}

void read_link(Step& step) {
    const LinkChange change = parse_link_change(step.section.options);
    if (change.settings.empty() && !change.flap && !change.scale)
        throw std::runtime_error("the step changes nothing; give a state, a rate or the like");
    step.action = change;
}

void read_limits_step(Step& step) {
    const Options limits = parse_limits(step.section.options);
    if (limits.empty())
        throw std::runtime_error("the step changes nothing; give a limit");
    step.action = limits;
}

struct StepKind {
    const char* name;
    Keys keys;
    void (*read)(Step&);
};

std::vector<StepKind> step_kinds() {
    Keys fault_keys = keys_of(fault_parameters(), {"fault", "at", "when", "port"});
    std::erase(fault_keys, "after");
    return {
        {"fault", fault_keys, read_fault},
        {"link", keys_of(link_parameters(), {"link", "at", "when", "for", "port", "state"}),
         read_link},
        {"limits", keys_of(limit_parameters(), {"limits", "at", "when", "for"}), read_limits_step}};
}

Step read_step(const std::string& file, int line, const YAML::Node& node) {
    static const std::vector<StepKind> kinds = step_kinds();
    auto [written, trigger] = read_section(file, line, node, "when");
    Step step{std::move(written)};
    Section& section = step.section;

    const auto is_named = [&](const StepKind& kind) { return section.lines.contains(kind.name); };
    if (std::ranges::count_if(kinds, is_named) != 1)
        throw BadLine(file, line, "a step has exactly one of 'fault', 'link' and 'limits'");
    const StepKind& kind = *std::ranges::find_if(kinds, is_named);
    allow_keys(section, kind.keys);
    take_name(section, kind.name);
    if (trigger)
        step.trigger = read_trigger(file, section.lines.at("when"), *trigger);

    section.blame([&] {
        if (const auto start = take(section, "at")) {
            if (step.trigger)
                throw BadValue("at", "a step starts at a time or at a packet, not both");
            step.start = parse_span("at", *start, longest_wait);
        }
        if (const auto length = take(section, "for"))
            step.length = parse_length("for", *length);
        kind.read(step);
    });
    return step;
}

/// YAML::Load() would pass over a second document in silence.
void refuse_more_documents(const std::string& text, const std::string& file, int first_line) {
    std::istringstream lines(text);
    int number = 0;
    for (std::string line; std::getline(lines, line);)
        if (++number > first_line && (line.starts_with("---") || line.starts_with("...")) &&
            (lines >> std::ws).peek() != EOF)
            throw BadLine(file, number, "the file holds more than one YAML document");
}

YAML::Node load_document(const std::string& text, const std::string& file) {
    try {
        YAML::Node root = YAML::Load(text);
        refuse_more_documents(text, file, line_of(root.Mark()));
        return root;
    } catch (const YAML::Exception& error) {
        throw BadLine(file, line_of(error.mark), "this is not YAML: " + error.msg);
    }
}

} // namespace

void Section::blame(const std::function<void()>& use) const {
    try {
        use();
    } catch (const BadValue& error) {
        const auto key = lines.find(without_dashes(error.subject));
        throw BadLine(file, key == lines.end() ? line : key->second, without_dashes(error.what()));
    } catch (const std::runtime_error& error) {
        throw BadLine(file, line, without_dashes(error.what()));
    }
}

Scenario parse_scenario(const std::string& text, const std::string& file) {
    const YAML::Node root = load_document(text, file);
    if (!root.IsMap())
        throw BadLine(file, 1,
                      fmt::format("a scenario starts with 'version: {}'", scenario_version));
    const auto top = read_section(file, line_of(root.Mark()), root, "steps");
    const Section& section = top.first;

    Scenario scenario;
    section.blame([&] {
        const auto version = option(section.options, "version");
        if (!version)
            throw std::runtime_error(fmt::format("'version: {}' is missing", scenario_version));
        if (parse_number("version", *version, 1) > scenario_version)
            throw BadValue("version", "the file is for a newer release of softhca");
        scenario.checks = parse_switch("checks", option(section.options, "checks").value_or("off"));
        if (const auto timeout = option(section.options, "timeout"))
            scenario.timeout = parse_length("timeout", *timeout);
    });
    allow_keys(section, {"version", "checks", "timeout", "steps"});

    const auto& steps = top.second;
    if (!steps || steps->IsNull())
        return scenario;
    const int line = section.lines.at("steps");
    if (!steps->IsSequence())
        throw BadLine(file, line, "'steps' is a list: start each step with '- '");
    if (steps->size() > most_steps)
        throw BadLine(file, line, fmt::format("a scenario has at most {} steps", most_steps));
    for (const auto& step : *steps)
        scenario.steps.push_back(read_step(file, line_of(step.Mark()), step));
    return scenario;
}

Scenario read_scenario(const std::string& file) {
    std::ifstream stream(file, std::ios::binary);
    std::string text(most_bytes + 1, '\0');
    stream.read(text.data(), static_cast<std::streamsize>(text.size()));
    if (!stream && !stream.eof())
        fail("read", file, errno);
    if (stream)
        throw std::runtime_error(
            fmt::format("{}: a scenario has at most {} KiB", file, most_bytes / 1024));
    text.resize(static_cast<std::size_t>(stream.gcount()));
    return parse_scenario(text, file);
}

} // namespace softhca::tools

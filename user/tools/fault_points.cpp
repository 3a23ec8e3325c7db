// SPDX-License-Identifier: MIT
#include "fault_points.hpp"

#include <algorithm>
#include <numeric>
#include <random>

#include <fmt/format.h>
#include <yaml-cpp/yaml.h>

#include "scenario.hpp"
#include "subnet.hpp"

namespace softhca::tools {
namespace {

using Fields = FaultPoint::Fields;

/// What a port counts: all its packets, the MADs that it sends, and then each kind that it sends.
std::vector<Options> counted_packets() {
    std::vector<Options> filters{
        {}, {{"direction", "tx"}, {"qp", "0"}}, {{"direction", "tx"}, {"qp", "1"}}};
    for (const auto opcode : opcode_names)
        filters.push_back({{"direction", "tx"}, {"opcode", std::string(opcode)}});
    for (const auto message : cm_message_names)
        filters.push_back({{"direction", "tx"}, {"cm-message", std::string(message)}});
    return filters;
}

constexpr std::size_t first_kind = 3;

void add_packet_series(std::vector<Series>& all, const std::string& port, const Options& filter,
                       std::uint64_t count) {
    const bool cm = filter.contains("cm-message");
    const std::string key = cm ? "cm-message" : "opcode";
    const std::string& kind = filter.at(key);
    // A corrupt packet is as good as lost.
    const Fields actions{
        {"drop", "yes"}, {"duplicate", "yes"}, {"reorder", "yes"}, {"delay", "200ms"}};
    for (const auto& action : actions)
        all.push_back({cm ? "cm" : "packets", count, [=](std::uint64_t index) -> FaultPoint {
                           return {fmt::format("{} the {} {}{} from {}", action.first,
                                               ordinal(index + 1), cm ? "CM " : "", kind, port),
                                   {{"fault", port},
                                    action,
                                    {"nth", std::to_string(index + 1)},
                                    {"direction", "tx"},
                                    {key, kind}}};
                       }});
}

FaultPoint at_packet(const std::string& what, Fields step, const std::string& port,
                     std::uint64_t index) {
    return {fmt::format("{} at the {} packet of {}", what, ordinal(index + 1), port),
            std::move(step),
            {{"packet", std::to_string(index + 1)}, {"node", port}}};
}

void add_link_series(std::vector<Series>& all, const std::string& port, std::uint64_t packets) {
    all.push_back(
        {"links", packets, [=](std::uint64_t index) {
             return at_packet("pull the cable", {{"link", port}, {"state", "down"}}, port, index);
         }});
    all.push_back({"links", packets, [=](std::uint64_t index) {
                       return at_packet("pull the cable for 100ms",
                                        {{"link", port}, {"state", "down"}, {"for", "100ms"}}, port,
                                        index);
                   }});
}

void add_queue_series(std::vector<Series>& all, const std::string& hca, const std::string& port,
                      std::uint64_t qps, std::uint64_t packets) {
    const Fields faults{{"fail-qp", "fail"},
                        {"overrun-send-cq", "overrun the send CQ of"},
                        {"overrun-recv-cq", "overrun the receive CQ of"}};
    for (const auto& fault : faults)
        all.push_back(
            {fault.first == "fail-qp" ? "qps" : "cqs", qps * packets, [=](std::uint64_t index) {
                 const std::string qp = ordinal(index % qps + 1);
                 return at_packet(fmt::format("{} the {} QP", fault.second, qp),
                                  {{"fault", hca}, {fault.first, qp}}, port, index / qps);
             }});
}

void add_object_series(std::vector<Series>& all, const std::string& hca, std::string_view kind,
                       std::uint64_t count) {
    all.push_back(
        {"objects", count, [=](std::uint64_t index) -> FaultPoint {
             return {
                 fmt::format("fail the creation of the {} {} on {}", ordinal(index + 1), kind, hca),
                 {{"fault", hca}, {"fail-creation", fmt::format("{}:{}", kind, index + 1)}}};
         }});
}

/// In the order of counted_packets().
std::vector<std::uint64_t> read_counts(const Port& port, std::uint64_t tag) {
    std::vector<std::uint64_t> counts;
    for (const Numbers& rule : port.rules)
        if (has_tag(rule, tag))
            counts.push_back(rule.at(SOFTHCA_RULE_MATCHED));
    if (counts.size() != counted_packets().size())
        throw std::runtime_error("the command cleared the rules that counted its packets");
    return counts;
}

/// Returns the number of the port's packets.
std::uint64_t add_port_series(std::vector<Series>& all, const std::string& port,
                              const std::vector<std::uint64_t>& counts) {
    const auto filters = counted_packets();
    const std::uint64_t mads = counts[1] + counts[2];
    for (std::size_t kind = first_kind; kind < filters.size(); ++kind)
        if (option(filters[kind], "opcode") != "send" || counts[kind] > mads)
            add_packet_series(all, port, filters[kind], counts[kind]);
    add_link_series(all, port, counts[0]);
    return counts[0];
}

void emit_fields(YAML::Emitter& text, const Fields& fields) {
    for (const auto& [key, value] : fields)
        text << YAML::Key << key << YAML::Value << value;
}

} // namespace

void Census::reserve(Overlay& overlay) {
    topology_ = overlay.topology();
    tag_ = overlay.reserve_tag();
}

void Census::start() {
    std::vector<Numbers> rules;
    for (const Options& filter : counted_packets()) {
        Numbers& rule = rules.emplace_back(parse_filters(filter));
        rule[SOFTHCA_RULE_ACTION] = SOFTHCA_COUNT;
        rule[SOFTHCA_RULE_TAG] = tag_;
    }
    for (const Node& node : topology_.nodes) {
        if (node.hca.empty())
            continue;
        add_rules(topology_, place_rules(topology_, {{"name", node.hca}}, rules));
        creations_[node.hca] = count_creations(Hca::named(node.hca));
    }
}

void Census::finish() {
    for (const auto& [hca, before] : creations_) {
        auto created = count_creations(Hca::named(hca));
        for (auto& [kind, count] : created)
            count -= before.at(kind);
        // What passes an HCA that the command does not use is not the command's.
        if (std::ranges::all_of(created, [](const auto& entry) { return entry.second == 0; }))
            continue;
        for (const auto& [kind, count] : created)
            add_object_series(series_, hca, kind, count);

        const Selection chosen = topology_.select(hca, {});
        read_ports(topology_.nodes[chosen.node]);
        for (const std::size_t number : chosen.ports) {
            const Place place{chosen.node, number};
            const std::string port = topology_.name(place);
            const auto packets =
                add_port_series(series_, port, read_counts(topology_.at(place), tag_));
            add_queue_series(series_, hca, port, created.at("qp"), packets);
        }
    }
    std::erase_if(series_, [](const Series& series) { return series.size == 0; });
}

Sampler::Sampler(const std::vector<Series>& series, std::uint64_t seed) {
    // The library's distributions differ between releases, and a seed's meaning must not.
    std::mt19937_64 random(seed);
    for (const Series& each : series) {
        std::uint64_t stride = random() % each.size;
        while (std::gcd(stride, each.size) != 1)
            ++stride;
        const auto place = static_cast<std::ptrdiff_t>(random() % (walks_.size() + 1));
        walks_.insert(walks_.begin() + place, {&each, stride, each.size});
    }
}

std::uint64_t Sampler::left() const {
    return std::transform_reduce(walks_.begin(), walks_.end(), std::uint64_t{0}, std::plus(),
                                 [](const Walk& walk) { return walk.left; });
}

FaultPoint Sampler::next() {
    do
        turn_ = (turn_ + 1) % walks_.size();
    while (walks_[turn_].left == 0);
    Walk& walk = walks_[turn_];
    --walk.left;
    return walk.series->at(
        std::exchange(walk.position, (walk.position + walk.stride) % walk.series->size));
}

void Sampler::abandon() {
    walks_[turn_].left = 0;
}

std::string scenario_text(const std::optional<FaultPoint>& point, bool checks,
                          std::optional<std::chrono::nanoseconds> timeout) {
    YAML::Emitter text;
    text << YAML::BeginMap;
    emit_fields(text,
                {{"version", std::to_string(scenario_version)}, {"checks", checks ? "on" : "off"}});
    if (timeout)
        emit_fields(text, {{"timeout", format_span(*timeout)}});
    if (point) {
        text << YAML::Key << "steps" << YAML::Value << YAML::BeginSeq << YAML::BeginMap;
        if (!point->trigger.empty()) {
            text << YAML::Key << "when" << YAML::Value << YAML::BeginMap;
            emit_fields(text, point->trigger);
            text << YAML::EndMap;
        }
        emit_fields(text, point->step);
        text << YAML::EndMap << YAML::EndSeq;
    }
    text << YAML::EndMap;
    return fmt::format("{}\n", text.c_str());
}

} // namespace softhca::tools

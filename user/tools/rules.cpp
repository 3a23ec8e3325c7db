// SPDX-License-Identifier: MIT
#include "rules.hpp"

#include <algorithm>
#include <cctype>
#include <cerrno>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "injections.hpp"
#include "subnet.hpp"

namespace softhca::tools {
namespace {

using namespace std::literals;

constexpr std::uint64_t cm_class = 0x07;
constexpr std::uint64_t first_cm_attribute = 0x10;
constexpr std::array class_names{"smp"sv, "smp_directed"sv, "sa"sv, "pma"sv, "cm"sv};
constexpr std::array<std::uint64_t, class_names.size()> class_numbers{0x01, 0x81, 0x03, 0x04,
                                                                      cm_class};
constexpr auto longest_hold = 60s;

std::uint64_t parse_mad_class(const std::string& text) {
    if (std::isdigit(static_cast<unsigned char>(normalised(text)[0])) != 0)
        return parse_number("--mad-class", text, 0, 0xff);
    return class_numbers.at(parse_index("--mad-class", text, class_names));
}

/// "N", "N-M" or "N-"
void parse_nth(const std::string& text, Numbers& rule) {
    const std::size_t dash = text.find('-', text.find_first_of("0123456789"));
    rule[SOFTHCA_RULE_NTH] = parse_number("--nth", text.substr(0, dash), 1);
    if (dash == std::string::npos)
        return;
    const std::string last = normalised(text.substr(dash + 1));
    rule[SOFTHCA_RULE_LAST] =
        last.empty() ? UINT64_MAX : parse_number("--nth", last, rule[SOFTHCA_RULE_NTH]);
}

std::uint64_t parse_wait(std::string_view what, std::string_view text) {
    const auto wait = parse_span(what, text, longest_wait);
    return static_cast<std::uint64_t>(std::chrono::ceil<std::chrono::microseconds>(wait).count());
}

/// The settings that all the rules of one command share.
Numbers common_settings(const Options& options) {
    Numbers rule = parse_filters(options);
    if (const auto seed = option(options, "seed"))
        rule[SOFTHCA_RULE_SEED] = parse_number("--seed", *seed);
    if (const auto nth = option(options, "nth"))
        parse_nth(*nth, rule);
    if (const auto after = parse_wait("--after", option(options, "after").value_or("0")))
        rule[SOFTHCA_RULE_AFTER_US] = after;
    if (const auto length = option(options, "for")) {
        rule[SOFTHCA_RULE_FOR_US] = parse_wait("--for", *length);
        if (rule[SOFTHCA_RULE_FOR_US] == 0)
            throw BadValue("--for", "a fault that lasts no time would have no effect");
    }
    return rule;
}

std::uint64_t parse_hold(std::string_view what, std::string_view text) {
    return static_cast<std::uint64_t>(parse_time(what, text, longest_hold).count());
}

/// Its value is a time, so only --rate gives it a rate.
bool takes_time(std::string_view action) {
    return action == "delay" || action == "slow-paging";
}

Numbers rule_for(const std::string& action, const Options& options) {
    const std::string flag = "--" + action;
    const std::string& value = options.at(action);
    Numbers rule = common_settings(options);
    rule[SOFTHCA_RULE_ACTION] = parse_index(flag, action, fault_actions);

    if (takes_time(action))
        rule[SOFTHCA_RULE_US] = parse_hold(flag, value);
    if (action == "reorder" && options.contains("wait"))
        rule[SOFTHCA_RULE_US] = parse_hold("--wait", options.at("wait"));

    std::optional<std::uint64_t> ppm;
    if (options.contains("rate"))
        ppm = parse_rate("--rate", options.at("rate"));
    if (!takes_time(action) && !value.empty())
        ppm = parse_rate(flag, value);
    if (ppm && options.contains("nth"))
        throw std::runtime_error("give a rate or --nth, not both");
    if (ppm)
        rule[SOFTHCA_RULE_PPM] = *ppm;
    return rule;
}

std::string no_room_on(const Node& node) {
    return fmt::format("{0} has no room for more rules; remove them with 'softhca fault clear {0}'",
                       node.name());
}

std::uint64_t guid_of(const Topology& topology, const Selection& peer) {
    const Node& node = topology.nodes[peer.node];
    return peer.whole ? node.guid : node.end_port(peer.ports.front()).guid;
}

} // namespace

Parameters filter_parameters() {
    return {{"--direction", "tx|rx", "Only what the port sends, or receives"},
            {"--peer", "NAME", "Only packets from or to this other HCA"},
            {"--qp", "QP", "Only packets from or to this QP"},
            {"--opcode", "OPCODE", "Only packets of this operation"},
            {"--mad-class", "CLASS", "Only MADs of this class"},
            {"--cm-message", "MESSAGE", "Only this message of the connection manager"}};
}

Parameters action_parameters() {
    return {{"--drop", "[RATE]", "Lose packets"},
            {"--duplicate", "[RATE]", "Deliver packets twice"},
            {"--reorder", "[RATE]", "Let the next packet overtake"},
            {"--corrupt", "[RATE]", "Flip a bit, so that the ICRC fails"},
            {"--delay", "TIME", "Deliver packets late, as in 10ms or 10000us"},
            {"--slow-paging", "TIME", "Add this to each page fault of on-demand memory"},
            {"--rate", "RATE", "For faults without their own, as in 5% or 0.05 (100%)"},
            {"--nth", "N[-M]", "Hit only the N-th packet that matches; N-M and N- are ranges"},
            {"--seed", "N", "Chooses the packets that a rate hits (0)"},
            {"--wait", "TIME", "How long a packet waits to be overtaken (10ms)"},
            {"--after", "TIME", "Start this long from now"},
            {"--for", "TIME", "Stop this long after starting"}};
}

std::string filter_names() {
    return fmt::format("Opcodes: {}\n\nMAD classes: {}, or a number\n\nCM messages: {}",
                       fmt::join(opcode_names, ", "), fmt::join(class_names, ", "),
                       fmt::join(cm_message_names, ", "));
}

Numbers parse_filters(const Options& options) {
    Numbers rule;
    if (const auto qp = option(options, "qp"))
        rule[SOFTHCA_RULE_QP] = parse_number("--qp", *qp, 0, max_qp_number);
    if (const auto direction = option(options, "direction"))
        rule[SOFTHCA_RULE_DIRECTION] = parse_index("--direction", *direction, direction_names);
    if (const auto opcode = option(options, "opcode"))
        rule[SOFTHCA_RULE_OPCODE] = parse_index("--opcode", *opcode, opcode_names);
    if (const auto mad_class = option(options, "mad-class"))
        rule[SOFTHCA_RULE_MAD_CLASS] = parse_mad_class(*mad_class);
    if (const auto message = option(options, "cm-message")) {
        if (rule.try_emplace(SOFTHCA_RULE_MAD_CLASS, cm_class).first->second != cm_class)
            throw BadValue("--cm-message", "no other class of MAD has such messages");
        rule[SOFTHCA_RULE_MAD_ATTRIBUTE] =
            first_cm_attribute + parse_index("--cm-message", *message, cm_message_names);
    }
    return rule;
}

std::vector<Numbers> parse_rules(const Options& options) {
    std::vector<Numbers> rules;
    for (const auto action : fault_actions)
        if (options.contains(action))
            rules.push_back(rule_for(std::string(action), options));
    if (rules.empty())
        throw std::runtime_error(fmt::format("name a fault: --{}, or --{}",
                                             fmt::join(fault_actions, ", --"),
                                             fmt::join(injection_names, ", --")));
    if (options.contains("wait") && !options.contains("reorder"))
        throw std::runtime_error("--wait goes only with --reorder");
    for (const char* filter : {"direction", "opcode", "mad-class", "cm-message", "peer"})
        if (options.contains("slow-paging") && options.contains(filter))
            throw std::runtime_error(
                fmt::format("--{} chooses packets, and --slow-paging is for page faults", filter));
    const auto takes_shared_rate = [&](std::string_view action) {
        const auto value = option(options, action);
        return value && (takes_time(action) || value->empty());
    };
    if (options.contains("rate") && std::ranges::none_of(fault_actions, takes_shared_rate))
        throw std::runtime_error("--rate would have no effect: each fault has a rate of its own");

    return rules;
}

PlacedRules place_rules(const Topology& topology, const Options& options,
                        const std::vector<Numbers>& rules) {
    const bool everywhere = topology.means_all(options.at("name"));
    std::optional<Selection> peer;
    if (const auto name = option(options, "peer"))
        peer = topology.select(*name, {});

    PlacedRules placed;
    for (const auto& chosen : topology.select_many(options.at("name"), option(options, "port"))) {
        const Node& node = topology.nodes[chosen.node];
        if (everywhere && peer && peer->node == chosen.node)
            continue;
        if (peer && node.is_switch() && chosen.ports.front() != 0)
            throw BadValue("--peer", "it is for an HCA, as a switch only passes packets on");

        for (Numbers rule : rules) {
            const bool paging = rule.at(SOFTHCA_RULE_ACTION) == SOFTHCA_SLOW_PAGING;
            if (paging && node.hca.empty())
                throw std::runtime_error("--slow-paging is for an HCA");
            if (peer)
                rule[SOFTHCA_RULE_PEER] = guid_of(topology, *peer);
            // A packet passes two ports of a switch, or two HCAs, and should meet its rules once.
            if (chosen.whole && node.is_switch())
                rule.try_emplace(SOFTHCA_RULE_DIRECTION, SOFTHCA_RX);
            if (everywhere && !peer && !paging)
                rule.try_emplace(SOFTHCA_RULE_DIRECTION, SOFTHCA_TX);
            for (const std::size_t port : chosen.ports)
                placed[{chosen.node, port}].push_back(rule);
        }
    }
    if (placed.empty())
        throw BadValue("--peer", "there is no other HCA");
    return placed;
}

bool rules_fit(const std::vector<Numbers>& rules) {
    const auto is_fault = [](const Numbers& rule) {
        return rule.at(SOFTHCA_RULE_ACTION) < fault_actions.size();
    };
    return rules.size() <= SOFTHCA_MAX_PORT_RULES &&
           std::ranges::count_if(rules, is_fault) <= SOFTHCA_MAX_RULES;
}

void add_rules(const Topology& topology, const PlacedRules& placed) {
    for (const auto& [place, rules] : placed) {
        std::vector<Numbers> all = topology.at(place).rules;
        all.insert(all.end(), rules.begin(), rules.end());
        if (!rules_fit(all))
            throw std::runtime_error(no_room_on(topology.nodes[place.node]));
    }

    for (const auto& [place, rules] : placed) {
        const Node& node = topology.nodes[place.node];
        Request request = port_request(SOFTHCA_CMD_ADD_RULES, node, place.port);
        for (const Numbers& rule : rules)
            request.nest(SOFTHCA_A_RULE, [&] {
                for (const auto& [type, value] : rule)
                    request.number(type, value);
            });
        request.send("add the rules", {{ENOSPC, no_room_on(node)}});
    }
}

void remove_tagged_rules(std::uint64_t tag) {
    Request(SOFTHCA_CMD_CLEAR_RULES).number(SOFTHCA_A_TAG, tag).send("clear the rules");
}

} // namespace softhca::tools

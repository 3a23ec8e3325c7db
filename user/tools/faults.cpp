// SPDX-License-Identifier: MIT
#include "faults.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <stdexcept>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "subnet.hpp"
#include "table.hpp"

namespace softhca::tools {
namespace {

using namespace std::literals;
using Json = nlohmann::ordered_json;

// These three are in the order of the module's enums.
constexpr std::array actions{"drop"sv,    "duplicate"sv, "delay"sv,
                             "reorder"sv, "corrupt"sv,   "slow-paging"sv};
constexpr std::array directions{"tx"sv, "rx"sv};
constexpr std::array opcodes{"send"sv,      "write"sv,     "read"sv,         "cmp_swap"sv,
                             "fetch_add"sv, "flush"sv,     "atomic_write"sv, "read_response"sv,
                             "ack"sv,       "atomic_ack"sv};

constexpr std::array one_shots{"fail-qp"sv, "overrun-send-cq"sv, "overrun-recv-cq"sv, "fatal"sv,
                               "fail-registration"sv};
constexpr std::array class_names{"smp"sv, "smp_directed"sv, "sa"sv, "pma"sv, "cm"sv};
constexpr std::array<std::uint64_t, class_names.size()> class_numbers{0x01, 0x81, 0x03, 0x04, 0x07};

constexpr std::uint64_t max_qp_number = 0xffffff;
constexpr auto longest_hold = 60s;

std::size_t index_of(std::string_view what, std::string_view text,
                     std::span<const std::string_view> choices) {
    const auto found = std::ranges::find(choices, parse_choice(what, text, choices));
    return static_cast<std::size_t>(found - choices.begin());
}

std::uint64_t parse_mad_class(const std::string& text) {
    if (std::isdigit(static_cast<unsigned char>(normalised(text)[0])) != 0)
        return parse_number("--mad-class", text, 0, 0xff);
    return class_numbers.at(index_of("--mad-class", text, class_names));
}

/// The settings that all the rules of one command share.
Numbers common_settings(const Options& options) {
    Numbers rule;
    for (const auto& [key, value] : options) {
        const std::string flag = "--" + key;
        if (key == "seed")
            rule[SOFTHCA_RULE_SEED] = parse_number(flag, value);
        else if (key == "nth")
            rule[SOFTHCA_RULE_NTH] = parse_number(flag, value, 1);
        else if (key == "qp")
            rule[SOFTHCA_RULE_QP] = parse_number(flag, value, 0, max_qp_number);
        else if (key == "direction")
            rule[SOFTHCA_RULE_DIRECTION] = index_of(flag, value, directions);
        else if (key == "opcode")
            rule[SOFTHCA_RULE_OPCODE] = index_of(flag, value, opcodes);
        else if (key == "mad-class")
            rule[SOFTHCA_RULE_MAD_CLASS] = parse_mad_class(value);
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
    rule[SOFTHCA_RULE_ACTION] = index_of(flag, action, actions);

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

std::vector<Numbers> rules_for(const Options& options) {
    std::vector<Numbers> rules;
    for (const auto action : actions)
        if (options.contains(action))
            rules.push_back(rule_for(std::string(action), options));
    if (rules.empty())
        throw std::runtime_error(fmt::format("name a fault: --{}, or --{}",
                                             fmt::join(actions, ", --"),
                                             fmt::join(one_shots, ", --")));
    if (options.contains("wait") && !options.contains("reorder"))
        throw std::runtime_error("--wait goes only with --reorder");
    for (const char* filter : {"direction", "opcode", "mad-class"})
        if (options.contains("slow-paging") && options.contains(filter))
            throw std::runtime_error(
                fmt::format("--{} chooses packets, and --slow-paging is for page faults", filter));
    const auto takes_shared_rate = [&](std::string_view action) {
        const auto value = option(options, action);
        return value && (takes_time(action) || value->empty());
    };
    if (options.contains("rate") && std::ranges::none_of(actions, takes_shared_rate))
        throw std::runtime_error("--rate would have no effect: each fault has a rate of its own");

    return rules;
}

void add_rules(const Topology& topology, const Selection& chosen, std::vector<Numbers> rules) {
    const Node& node = topology.nodes[chosen.node];
    const std::string full = fmt::format(
        "{0} has no room for more rules; remove them with 'softhca fault clear {0}'", node.name());
    for (const std::size_t port : chosen.ports)
        if (node.ports[port].rules.size() + rules.size() > SOFTHCA_MAX_RULES)
            throw std::runtime_error(full);

    for (Numbers& rule : rules) {
        if (node.hca.empty() && rule[SOFTHCA_RULE_ACTION] == SOFTHCA_SLOW_PAGING)
            throw std::runtime_error("--slow-paging is for an HCA");
        // A packet passes two ports of a switch, and should meet its rules once.
        if (chosen.whole && node.is_switch())
            rule.try_emplace(SOFTHCA_RULE_DIRECTION, SOFTHCA_RX);
    }

    for (const std::size_t port : chosen.ports) {
        Request request = port_request(SOFTHCA_CMD_ADD_RULES, node, port);
        for (const Numbers& rule : rules)
            request.nest(SOFTHCA_A_RULE, [&] {
                for (const auto& [type, value] : rule)
                    request.number(type, value);
            });
        request.send("add the rules", {{ENOSPC, full}});
    }
}

void cause_error(const Hca& hca, std::string kind, const std::string& value) {
    const std::string flag = "--" + kind;
    std::ranges::replace(kind, '-', '_');
    const auto file = hca.control_file(kind);

    if (kind == "fatal") {
        write_file(file, "1", {{EALREADY, hca.name() + " has failed already"}});
    } else if (kind == "fail_registration") {
        write_file(file, std::to_string(parse_number(flag, value, 1, INT32_MAX)));
    } else {
        const auto qp = parse_number(flag, value, 2, max_qp_number);
        write_file(
            file, std::to_string(qp),
            {{ESRCH, fmt::format("{} has no QP {}; 'softhca top' lists them", hca.name(), qp)},
             {ENXIO, fmt::format("QP {} has no such CQ", qp)},
             {EALREADY, kind == "fail_qp"
                            ? fmt::format("QP {} is in RESET or has failed already", qp)
                            : fmt::format("the CQ of QP {} has overrun already", qp)}});
    }
}

Json describe_rule(const Node& node, std::size_t port, const Numbers& rule) {
    constexpr std::array<const char*, SOFTHCA_RULE_END - SOFTHCA_RULE_US> keys{
        "us", "rate", "nth", "seed", "direction", "qp", "opcode", "mad_class", "matched", "hits"};
    std::string action(actions.at(static_cast<std::size_t>(rule.at(SOFTHCA_RULE_ACTION))));
    std::ranges::replace(action, '-', '_');
    Json fault{{"hca", node.name()}, {"action", action}};
    if (node.is_switch() || node.port_count() > 1)
        fault["port"] = port;

    for (const auto& [type, value] : rule) {
        if (type < SOFTHCA_RULE_US || type >= SOFTHCA_RULE_END)
            continue;
        Json& field = fault[keys.at(type - SOFTHCA_RULE_US)];
        if (type == SOFTHCA_RULE_DIRECTION)
            field = directions.at(static_cast<std::size_t>(value));
        else if (type == SOFTHCA_RULE_OPCODE)
            field = opcodes.at(static_cast<std::size_t>(value));
        else if (type == SOFTHCA_RULE_PPM)
            field = static_cast<double>(value) / million;
        else
            field = value;
    }
    return fault;
}

void read_pending_errors(const Hca& hca, Json& faults) {
    if (const auto nth = std::stoull(read_file(hca.control_file("fail_registration"))))
        faults.push_back({{"hca", hca.name()}, {"action", "fail-registration"}, {"nth", nth}});
    if (read_file(hca.control_file("fatal")) == "1")
        faults.push_back({{"hca", hca.name()}, {"action", "fatal"}});
}

/// Visits the ports that have rules and then the HCAs, of those that `options` name or of all.
void for_each_faulty(const Options& options,
                     const std::function<void(const Node&, std::size_t)>& visit_port,
                     const std::function<void(const Hca&)>& visit_hca) {
    const Topology topology = read_subnet();
    std::optional<Selection> chosen;
    if (const auto name = option(options, "name"))
        chosen = topology.select(*name, option(options, "port"));

    for (std::size_t index = 0; index < topology.nodes.size(); ++index) {
        const Node& node = topology.nodes[index];
        if (node.hidden || (chosen && chosen->node != index))
            continue;
        for (std::size_t port = 0; port < node.ports.size(); ++port)
            if (!node.ports[port].rules.empty() &&
                (!chosen || chosen->whole || chosen->ports.front() == port))
                visit_port(node, port);
    }

    if (!chosen)
        Hca::for_each({}, visit_hca);
    else if (const Node& node = topology.nodes[chosen->node]; chosen->whole && !node.hca.empty())
        visit_hca(Hca::named(node.hca));
}

std::string cell(const Json& fault, const std::string& key) {
    if (!fault.contains(key))
        return "-";
    return fault[key].is_string() ? fault[key].get<std::string>() : fault[key].dump();
}

std::vector<std::string> row_of(const Json& fault) {
    std::string when = "-";
    if (fault.contains("rate"))
        when = fmt::format("{:g}%", fault["rate"].get<double>() * 100);
    else if (fault.contains("nth"))
        when = "nth=" + cell(fault, "nth");

    std::string settings;
    for (const char* key : {"us", "seed", "direction", "qp", "opcode", "mad_class"})
        if (fault.contains(key))
            settings += fmt::format("{}={} ", key, cell(fault, key));
    const std::string port = fault.contains("port") ? ":" + cell(fault, "port") : "";
    return {cell(fault, "hca") + port, cell(fault, "action"), when,
            cell(fault, "matched"),    cell(fault, "hits"),   settings};
}

} // namespace

void add_fault(Options options) {
    const Topology topology = read_subnet();
    const Selection chosen = topology.select(options.at("name"), option(options, "port"));
    const Node& node = topology.nodes[chosen.node];
    options.erase("name");

    for (const auto kind : one_shots) {
        if (const auto given = options.find(kind); given != options.end()) {
            if (options.size() > 1)
                throw std::runtime_error(fmt::format("--{} takes no other option", kind));
            if (node.hca.empty() || !chosen.whole)
                throw std::runtime_error(fmt::format("--{} is for an HCA as a whole", kind));
            cause_error(Hca::named(node.hca), given->first, given->second);
            return;
        }
    }
    add_rules(topology, chosen, rules_for(options));
}

void refuse_empty_rates(std::span<char*> words) {
    for (std::size_t at = 0; at < words.size(); ++at) {
        for (const auto action : actions) {
            const std::string flag = fmt::format("--{}", action);
            if (words[at] == flag + "=" ||
                (words[at] == flag && at + 1 < words.size() && *words[at + 1] == '\0'))
                throw std::runtime_error(
                    fmt::format("{}: the value is empty; is a variable unset?", flag));
        }
    }
}

void list_faults(const Options& options) {
    Json faults = Json::array();
    for_each_faulty(
        options,
        [&](const Node& node, std::size_t port) {
            for (const Numbers& rule : node.ports[port].rules)
                faults.push_back(describe_rule(node, port, rule));
        },
        [&](const Hca& hca) { read_pending_errors(hca, faults); });

    if (options.contains("json")) {
        print_json(faults);
        return;
    }

    Table table{{"HCA", "FAULT", "WHEN", "MATCHED", "HITS", "SETTINGS"}};
    for (const auto& fault : faults)
        table.push_back(row_of(fault));
    print_table(table);
}

void clear_faults(const Options& options) {
    for_each_faulty(
        options,
        [](const Node& node, std::size_t port) {
            port_request(SOFTHCA_CMD_CLEAR_RULES, node, port).send("clear the rules");
        },
        [](const Hca& hca) { write_file(hca.control_file("fail_registration"), "0"); });
}

std::string filter_names() {
    return fmt::format("Opcodes: {}\n\nMAD classes: {}, or a number", fmt::join(opcodes, ", "),
                       fmt::join(class_names, ", "));
}

} // namespace softhca::tools

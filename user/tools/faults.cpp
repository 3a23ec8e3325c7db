// SPDX-License-Identifier: MIT
#include "faults.hpp"

#include <algorithm>
#include <stdexcept>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "injections.hpp"
#include "rules.hpp"
#include "subnet.hpp"
#include "table.hpp"

namespace softhca::tools {
namespace {

using Json = nlohmann::ordered_json;

const std::map<unsigned, const char*> rule_keys{
    {SOFTHCA_RULE_US, "us"},
    {SOFTHCA_RULE_PPM, "rate"},
    {SOFTHCA_RULE_NTH, "nth"},
    {SOFTHCA_RULE_SEED, "seed"},
    {SOFTHCA_RULE_DIRECTION, "direction"},
    {SOFTHCA_RULE_QP, "qp"},
    {SOFTHCA_RULE_OPCODE, "opcode"},
    {SOFTHCA_RULE_MAD_CLASS, "mad_class"},
    {SOFTHCA_RULE_MATCHED, "matched"},
    {SOFTHCA_RULE_HITS, "hits"},
    {SOFTHCA_RULE_MAD_ATTRIBUTE, "mad_attribute"},
    {SOFTHCA_RULE_LAST, "last"},
    {SOFTHCA_RULE_PEER, "peer"},
    {SOFTHCA_RULE_AFTER_US, "after_us"},
    {SOFTHCA_RULE_FOR_US, "for_us"},
    {SOFTHCA_RULE_TAG, "tag"},
};

std::string peer_name(const Topology& topology, std::uint64_t guid) {
    for (Place place; place.node < topology.nodes.size(); ++place.node) {
        const Node& node = topology.nodes[place.node];
        if (node.guid == guid)
            return node.name();
        for (place.port = 0; place.port < node.ports.size(); ++place.port)
            if (topology.at(place).guid == guid)
                return topology.name(place);
    }
    return fmt::format("{:#018x}", guid);
}

Json describe_rule(const Topology& topology, const Node& node, std::size_t port,
                   const Numbers& rule) {
    std::string action(action_names.at(static_cast<std::size_t>(rule.at(SOFTHCA_RULE_ACTION))));
    std::ranges::replace(action, '-', '_');
    Json fault{{"hca", node.name()}, {"action", action}};
    if (node.is_switch() || node.port_count() > 1)
        fault["port"] = port;

    for (const auto& [type, value] : rule) {
        if (!rule_keys.contains(type))
            continue;
        Json& field = fault[rule_keys.at(type)];
        if (type == SOFTHCA_RULE_DIRECTION)
            field = direction_names.at(static_cast<std::size_t>(value));
        else if (type == SOFTHCA_RULE_OPCODE)
            field = opcode_names.at(static_cast<std::size_t>(value));
        else if (type == SOFTHCA_RULE_PPM)
            field = static_cast<double>(value) / million;
        else if (type == SOFTHCA_RULE_PEER)
            field = peer_name(topology, value);
        else if (type == SOFTHCA_RULE_TAG)
            field = fmt::format("{:#x}", value); // many readers of JSON would round 64 bits
        else if (type != SOFTHCA_RULE_LAST || value != UINT64_MAX)
            field = value;
    }
    return fault;
}

void read_pending_errors(const Hca& hca, Json& faults) {
    for (const Injection& pending : pending_injections(hca)) {
        faults.push_back({{"hca", hca.name()}, {"action", pending.name}, {"nth", pending.number}});
        if (!pending.object.empty())
            faults.back()["object"] = pending.object;
    }
    if (read_file(hca.control_file("fatal")) == "1")
        faults.push_back({{"hca", hca.name()}, {"action", "fatal"}});
}

/// Visits the ports that have rules and then the HCAs, of those that `options` name or of all.
void for_each_faulty(const Topology& topology, const Options& options,
                     const std::function<void(const Node&, std::size_t)>& visit_port,
                     const std::function<void(const Hca&)>& visit_hca) {
    std::optional<Selection> chosen;
    const auto name = option(options, "name");
    if (name && (options.contains("port") || !topology.means_all(*name)))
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
    if (fault.contains("last"))
        when += "-" + (fault["last"].is_null() ? "" : cell(fault, "last"));

    std::string settings;
    for (const char* key : {"us", "seed", "direction", "qp", "opcode", "mad_class", "mad_attribute",
                            "peer", "after_us", "for_us", "tag", "object"})
        if (fault.contains(key))
            settings += fmt::format("{}={} ", key, cell(fault, key));
    const std::string port = fault.contains("port") ? ":" + cell(fault, "port") : "";
    return {cell(fault, "hca") + port, cell(fault, "action"), when,
            cell(fault, "matched"),    cell(fault, "hits"),   settings};
}

} // namespace

Parameters fault_parameters() {
    Parameters all = action_parameters();
    for (const Parameters& more : {filter_parameters(), injection_parameters()})
        all.insert(all.end(), more.begin(), more.end());
    return all;
}

void add_fault(const Options& options) {
    const Topology topology = read_subnet();
    if (const auto injection = parse_injection(options))
        for (const Hca& hca : injection_targets(topology, options.at("name"), *injection))
            inject(hca, *injection);
    else
        add_rules(topology, place_rules(topology, options, parse_rules(options)));
}

void refuse_empty_rates(std::span<char*> words) {
    for (std::size_t at = 0; at < words.size(); ++at) {
        for (const auto action : fault_actions) {
            const std::string flag = fmt::format("--{}", action);
            if (words[at] == flag + "=" ||
                (words[at] == flag && at + 1 < words.size() && *words[at + 1] == '\0'))
                throw std::runtime_error(
                    fmt::format("{}: the value is empty; is a variable unset?", flag));
        }
    }
}

void list_faults(const Options& options) {
    const Topology topology = read_subnet();
    Json faults = Json::array();
    for_each_faulty(
        topology, options,
        [&](const Node& node, std::size_t port) {
            for (const Numbers& rule : node.ports[port].rules)
                faults.push_back(describe_rule(topology, node, port, rule));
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
        read_subnet(), options,
        [](const Node& node, std::size_t port) {
            port_request(SOFTHCA_CMD_CLEAR_RULES, node, port).send("clear the rules");
        },
        [](const Hca& hca) {
            inject(hca, {"fail-registration", 0});
            for (const Injection& pending : pending_injections(hca))
                inject(hca, {pending.name, 0, pending.object});
        });
}

} // namespace softhca::tools

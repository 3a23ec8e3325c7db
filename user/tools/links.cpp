// SPDX-License-Identifier: MIT
#include "links.hpp"

#include <algorithm>
#include <sstream>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "subnet.hpp"
#include "table.hpp"

namespace softhca::tools {
namespace {

using namespace std::literals;
using Json = nlohmann::json;

constexpr std::array states{"up"sv, "down"sv};
#define COUNTER_NAME(id, name, bits) std::string_view(name),
constexpr std::array counters{SOFTHCA_PORT_COUNTER_LIST(COUNTER_NAME)};
#undef COUNTER_NAME

/// "SymbolErrorCounter=7,LinkDownedCounter=1"
Numbers parse_counters(const std::string& text) {
    Numbers values;
    std::istringstream settings(text + ',');
    for (std::string setting; std::getline(settings, setting, ',');) {
        const std::size_t equals = setting.find('=');
        if (equals == std::string::npos)
            throw std::runtime_error(fmt::format("--counter: '{}' is not NAME=VALUE", setting));
        const auto name = parse_choice("--counter", setting.substr(0, equals), counters);
        values[static_cast<unsigned>(std::ranges::find(counters, name) - counters.begin())] =
            parse_number(name, setting.substr(equals + 1));
    }
    return values;
}

void put_changes(Request& request, const Options& options) {
    if (const auto state = option(options, "state"))
        request.number<std::uint8_t>(SOFTHCA_A_CUT,
                                     parse_choice("state", *state, states) == "down" ? 1 : 0);
    if (const auto width = option(options, "width"))
        request.number(SOFTHCA_A_WIDTH, parse_link_choice("width", *width, link_widths));
    if (const auto speed = option(options, "speed"))
        request.number(SOFTHCA_A_SPEED, parse_link_choice("speed", *speed, link_speeds));
    if (const auto mtu = option(options, "mtu"))
        request.number(SOFTHCA_A_MTU, parse_link_choice("mtu", *mtu, link_mtus));
    if (const auto given = option(options, "counter"))
        request.nest(SOFTHCA_A_COUNTERS, [&] {
            for (const auto& [counter, value] : parse_counters(*given))
                request.number(SOFTHCA_A_FIRST_COUNTER + counter, value);
        });
}

/// As sysfs writes it.
std::string grouped(std::uint64_t guid) {
    return fmt::format("{:04x}:{:04x}:{:04x}:{:04x}", guid >> 48, guid >> 32 & 0xffff,
                       guid >> 16 & 0xffff, guid & 0xffff);
}

std::string state_of(const Node& node, std::size_t port) {
    if (!node.hca.empty() && Hca::has_failed(node.hca))
        return "FAILED";
    return std::string(node.ports.at(port).state_name());
}

Json describe_link(const Topology& topology, const Place& place) {
    const Node& node = topology.nodes[place.node];
    const Port& port = topology.at(place);
    Json link{{"hca", node.name()},
              {"port", place.port},
              {"guid", grouped(node.end_port(place.port).guid)},
              {"lid", node.end_port(place.port).lid},
              {"peer", port.peer ? Json(topology.nodes[port.peer->node].name()) : Json()},
              {"switch_port", port.peer ? port.peer->port : 0},
              {"link", port.cut ? "down" : "up"},
              {"state", state_of(node, place.port)},
              {"width", link_choice(port.limits.width, link_widths).name},
              {"speed", link_choice(port.limits.speed, link_speeds).name},
              {"mtu", static_cast<unsigned>(link_choice(port.limits.mtu, link_mtus).worth)},
              {"rate", port.rate()}};
    for (const auto& [counter, value] : port.counters)
        if (counter < counters.size())
            link["counters"][std::string(counters.at(counter))] = value;
    return link;
}

void print_links(const Topology& topology, const Selection& chosen, bool with_counters) {
    const Node& node = topology.nodes[chosen.node];
    Table table{{node.is_switch() ? "PORT" : "HCA", "LINK", "STATE", "WIDTH", "SPEED", "MTU"}};
    if (with_counters)
        table = {{"PORT", "COUNTER", "VALUE"}};

    for (const std::size_t number : chosen.ports) {
        const Json link = describe_link(topology, {chosen.node, number});
        const std::string name = topology.name({chosen.node, number});
        if (!with_counters) {
            table.push_back({name, link["link"], link["state"], link["width"], link["speed"],
                             link["mtu"].dump()});
            continue;
        }
        for (const auto& [counter, value] : node.ports[number].counters)
            if (counter < counters.size() && (value != 0 || chosen.ports.size() == 1))
                table.push_back({name, std::string(counters.at(counter)), std::to_string(value)});
    }
    print_table(table);
}

void print_tree(const Topology& topology, std::size_t index) {
    const Node& node = topology.nodes[index];
    Table rows;
    for (std::size_t number = 1; number < node.ports.size(); ++number) {
        const auto& peer = node.ports[number].peer;
        if (!peer || topology.nodes[peer->node].hidden)
            continue;
        const Node& other = topology.nodes[peer->node];
        const Port& address = other.end_port(peer->port);
        rows.push_back({fmt::format("|-- port {}", number), topology.name(*peer),
                        other.remote ? fmt::format("host {}", other.remote->host)
                                     : fmt::format("LID {}", address.lid),
                        grouped(address.guid),
                        other.remote ? state_of(node, number) : state_of(other, peer->port),
                        topology.at(*peer).rate()});
    }
    if (rows.empty())
        return;

    rows.back().front().front() = '`';
    fmt::print("{}  LID {}  {:#018x}\n",
               node.is_switch() && topology.count_switches() == 1 ? "switch"
                                                                  : printable(node.name()),
               node.end_port(1).lid, node.guid);
    print_table(rows);
}

Json describe_node(const Node& node) {
    constexpr std::array types{"", "ca", "switch", "router"};
    Json text{{"id", node.id()},
              {"type", types.at(node.type)},
              {"guid", fmt::format("{:#018x}", node.guid)},
              {"description", node.description},
              {"ports", node.port_count()},
              {"lid", node.end_port(1).lid}};
    if (!node.hca.empty())
        text["hca"] = node.hca;
    if (node.remote)
        text["host"] = node.remote->host;
    return text;
}

/// "links" has the ports of HCAs, and "switch_guid" the switch of the first.
Json describe_subnet(const Topology& topology) {
    Json all{{"switch_guid", ""},
             {"switch_lid", 0},
             {"links", Json::array()},
             {"nodes", Json::array()},
             {"cables", Json::array()}};
    for (const Node& node : topology.nodes)
        if (!node.hidden)
            all["nodes"].push_back(describe_node(node));

    for (const Place& end : topology.cables()) {
        const Place other = topology.at(end).peer.value_or(end);
        if (topology.nodes[end.node].hidden || topology.nodes[other.node].hidden)
            continue;
        all["cables"].push_back({{"from", topology.nodes[end.node].id()},
                                 {"from_port", end.port},
                                 {"to", topology.nodes[other.node].id()},
                                 {"to_port", other.port},
                                 {"state", topology.at(end).state_name()},
                                 {"rate", topology.at(end).rate()}});

        for (const auto& [near, far] : {std::pair(end, other), std::pair(other, end)}) {
            if (topology.nodes[near.node].hca.empty())
                continue;
            if (all["links"].empty()) {
                all["switch_guid"] = fmt::format("{:#018x}", topology.nodes[far.node].guid);
                all["switch_lid"] = topology.nodes[far.node].end_port(far.port).lid;
            }
            all["links"].push_back(describe_link(topology, near));
        }
    }
    return all;
}

} // namespace

void link(const Options& options) {
    Topology topology = read_subnet();
    const Selection chosen = topology.select(options.at("name"), option(options, "port"));
    Node& node = topology.nodes[chosen.node];

    const bool changes =
        std::ranges::any_of(std::array{"state", "width", "speed", "mtu", "counter"},
                            [&](const char* name) { return options.contains(name); });
    for (std::size_t at = 0; changes && at < chosen.ports.size(); ++at) {
        Request request = port_request(SOFTHCA_CMD_SET_PORT, node, chosen.ports[at]);
        put_changes(request, options);
        request.send("change the link");
    }
    if (changes && !options.contains("json") && !options.contains("counters"))
        return;

    read_counters(node);
    if (!options.contains("json")) {
        print_links(topology, chosen, options.contains("counters"));
        return;
    }
    Json links = Json::array();
    for (const std::size_t number : chosen.ports)
        links.push_back(describe_link(topology, {chosen.node, number}));
    print_json(links.size() > 1 || (chosen.whole && node.is_switch()) ? links : links.front());
}

void show_topology(bool json) {
    const Topology topology = read_subnet();
    if (json) {
        print_json(describe_subnet(topology));
        return;
    }
    const bool no_switch = topology.count_switches() == 0;
    for (std::size_t index = 0; index < topology.nodes.size(); ++index)
        if (no_switch || (topology.nodes[index].is_switch() && !topology.nodes[index].remote))
            print_tree(topology, index);
}

std::string counter_names() {
    return fmt::to_string(fmt::join(counters, ", "));
}

} // namespace softhca::tools

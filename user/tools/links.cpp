// SPDX-License-Identifier: MIT
#include "links.hpp"

#include <algorithm>
#include <sstream>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "interruptions.hpp"
#include "link_settings.hpp"
#include "overlay.hpp"
#include "subnet.hpp"
#include "table.hpp"

namespace softhca::tools {
namespace {

using Json = nlohmann::json;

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

/// Returns the signal that cut it short, or 0.
int flap_links(Topology topology, const std::vector<Place>& places, const Flap& flap) {
    // A flap leaves its links up, whatever they were.
    for (const Place& place : places)
        topology.at(place).cut = false;
    Overlay overlay(std::move(topology));
    const Layer cut{places, {{SOFTHCA_A_CUT, 1}}};
    overlay.reserve(cut);
    Interruptions interruptions;
    const Guardian guardian(overlay);

    int signal = 0;
    for (std::uint64_t round = 1; round <= flap.count && signal == 0; ++round) {
        overlay.lay(cut);
        signal = interruptions.wait(flap.down).signal;
        overlay.lift(cut);
        if (signal == 0 && round < flap.count)
            signal = interruptions.wait(flap.up).signal;
    }
    return signal;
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
              {"rate", port.rate()},
              {"timed", !port.timing.empty()}};
    if (!port.timing.empty())
        link.update({{"bits_per_second", port.timing.at(SOFTHCA_A_ACTIVE_RATE)},
                     {"auto_rate", port.timing.at(SOFTHCA_A_RATE) == 0},
                     {"latency_ns", port.timing.at(SOFTHCA_A_LATENCY)},
                     {"jitter_ns", port.timing.at(SOFTHCA_A_JITTER)},
                     {"scale", port.timing.at(SOFTHCA_A_SCALE)}});
    for (const auto& [counter, value] : port.counters)
        if (counter < counters.size())
            link["counters"][std::string(counters.at(counter))] = value;
    return link;
}

std::vector<std::string> timing_cells(const Numbers& timing) {
    if (timing.empty())
        return {"-", "-", "-"};
    return {format_bit_rate(timing.at(SOFTHCA_A_ACTIVE_RATE)),
            format_span(std::chrono::nanoseconds(timing.at(SOFTHCA_A_LATENCY))),
            format_span(std::chrono::nanoseconds(timing.at(SOFTHCA_A_JITTER)))};
}

void print_links(const Topology& topology, const std::vector<Place>& places) {
    const bool switches = std::ranges::any_of(
        places, [&](const Place& place) { return topology.nodes[place.node].is_switch(); });
    const bool timed = std::ranges::any_of(
        places, [&](const Place& place) { return !topology.at(place).timing.empty(); });
    Table table{{switches ? "PORT" : "HCA", "LINK", "STATE", "WIDTH", "SPEED", "MTU"}};
    if (timed)
        table.back().insert(table.back().end(), {"RATE", "LATENCY", "JITTER"});

    for (const Place& place : places) {
        const Json link = describe_link(topology, place);
        table.push_back({topology.name(place), link["link"], link["state"], link["width"],
                         link["speed"], link["mtu"].dump()});
        if (timed)
            std::ranges::copy(timing_cells(topology.at(place).timing),
                              std::back_inserter(table.back()));
    }
    print_table(table);
}

void print_counters(const Topology& topology, const std::vector<Place>& places) {
    Table table{{"PORT", "COUNTER", "VALUE"}};
    for (const Place& place : places)
        for (const auto& [counter, value] : topology.at(place).counters)
            if (counter < counters.size() && (value != 0 || places.size() == 1))
                table.push_back({topology.name(place), std::string(counters.at(counter)),
                                 std::to_string(value)});
    print_table(table);
}

void show_links(Topology topology, const std::vector<Place>& places, const Options& options) {
    for (const Place& place : places)
        if (topology.at(place).counters.empty())
            read_counters(topology.nodes[place.node]);
    const bool all = topology.means_all(options.at("name"));

    if (options.contains("json")) {
        Json links = Json::array();
        for (const Place& place : places)
            links.push_back(describe_link(topology, place));
        const bool many = all || places.size() > 1 ||
                          (topology.nodes[places.front().node].is_switch() &&
                           topology.select(options.at("name"), option(options, "port")).whole);
        print_json(many ? links : links.front());
    } else if (options.contains("counters")) {
        print_counters(topology, places);
    } else {
        print_links(topology, places);
        if (const auto scale = all ? read_scale() : 1; scale != 1)
            fmt::print("The scale is {}.\n", scale);
    }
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

int link(const Options& options) {
    Topology topology = read_subnet();
    const std::vector<Place> places = choose_links(topology, options);
    const LinkChange change = parse_link_change(options);
    const auto counter = option(options, "counter");

    if (!change.settings.empty() || counter)
        set_links(topology, places, change.settings,
                  counter ? parse_counters(*counter) : Numbers{});
    if (change.scale)
        write_scale(*change.scale);
    if (const int signal = change.flap ? flap_links(topology, places, *change.flap) : 0)
        return status_signalled + signal;

    const bool changes = !change.settings.empty() || counter || change.scale || change.flap;
    if (!changes || options.contains("json") || options.contains("counters"))
        show_links(std::move(topology), places, options);
    return 0;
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

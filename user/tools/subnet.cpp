// SPDX-License-Identifier: MIT
#include "subnet.hpp"

#include <algorithm>
#include <array>

#include <fmt/format.h>

#include "json.hpp"
#include "sysfs.hpp"
#include "table.hpp"

namespace softhca::tools {
namespace {

using namespace std::literals;

constexpr std::array states{"up"sv, "down"sv};
constexpr std::array widths{"1x"sv, "2x"sv, "4x"sv, "8x"sv, "12x"sv};
constexpr std::array speeds{"SDR"sv, "DDR"sv, "QDR"sv, "FDR"sv, "EDR"sv, "HDR"sv};
constexpr std::array mtus{"256"sv, "512"sv, "1024"sv, "2048"sv, "4096"sv};

struct Setting {
    std::string_view key;
    std::string_view file;
    std::span<const std::string_view> choices;
};

// The state is last, so that a link comes up once, with its new limits.
constexpr std::array settings{
    Setting{"width", "link_width", widths},
    Setting{"speed", "link_speed", speeds},
    Setting{"mtu", "link_mtu", mtus},
    Setting{"state", "link", states},
};

struct Link {
    std::string hca;
    std::string guid;
    unsigned long lid;
    unsigned long switch_port;
    std::string link;
    std::string state;
    std::string width;
    std::string speed;
    unsigned long mtu;
    std::string rate;
};

SOFTHCA_DEFINE_TO_JSON(Link, hca, guid, lid, switch_port, link, state, width, speed, mtu, rate)

Link read_link(const Hca& hca) {
    return {
        .hca = hca.name(),
        .guid = hca.port_guid(),
        .lid = read_number(hca.port_file("lid")),
        .switch_port =
            std::stoul(parse_fields(read_file(hca.control_file("cable"))).at("switch_port")),
        .link = read_file(hca.control_file("link")),
        .state = hca.state(),
        .width = read_file(hca.control_file("link_width")),
        .speed = read_file(hca.control_file("link_speed")),
        .mtu = read_number(hca.control_file("link_mtu")),
        .rate = read_file(hca.port_file("rate")),
    };
}

/// The switch is known only through the HCAs that are cabled to it.
struct Topology {
    std::string switch_guid;
    unsigned long switch_lid = 0;
    std::vector<Link> links;
};

SOFTHCA_DEFINE_TO_JSON(Topology, switch_guid, switch_lid, links)

Topology read_topology() {
    Topology topology;
    Hca::for_each({}, [&](const Hca& hca) {
        const Options cable = parse_fields(read_file(hca.control_file("cable")));
        topology.switch_guid = cable.at("switch_guid");
        topology.switch_lid = std::stoul(cable.at("switch_lid"));
        topology.links.push_back(read_link(hca));
    });
    std::ranges::sort(topology.links, {}, &Link::switch_port);
    return topology;
}

void print_tree(const Topology& topology) {
    if (topology.links.empty())
        return;
    fmt::print("switch  LID {}  {}\n", topology.switch_lid, topology.switch_guid);
    Table rows;
    for (const auto& link : topology.links)
        rows.push_back({fmt::format("{}-- port {}", &link == &topology.links.back() ? '`' : '|',
                                    link.switch_port),
                        link.hca, fmt::format("LID {}", link.lid), link.guid, link.state,
                        link.rate});
    print_table(rows);
}

/// For a quoted label, in which Graphviz expands escapes and HTML's entities.
std::string dot_text(const std::string& name) {
    std::string text;
    for (const char letter : printable(name)) {
        if (letter == '"' || letter == '\\')
            text += '\\';
        text += letter;
        if (letter == '&')
            text += "amp;";
    }
    return text;
}

void print_graph(const Topology& topology) {
    fmt::print("graph subnet {{\n");
    if (!topology.links.empty())
        fmt::print("  switch [shape=box, label=\"switch\\nLID {}\"];\n", topology.switch_lid);
    for (const auto& link : topology.links) {
        fmt::print("  port{} [label=\"{}\\nLID {}\"];\n", link.switch_port, dot_text(link.hca),
                   link.lid);
        fmt::print("  switch -- port{0} [taillabel={0}, label=\"{1}\", style={2}];\n",
                   link.switch_port, link.state == "ACTIVE" ? link.rate : link.state,
                   link.state == "ACTIVE" ? "solid" : "dashed");
    }
    fmt::print("}}\n");
}

} // namespace

void change_link(const std::string& name, const Options& changes) {
    const Hca hca = Hca::named(name);
    std::vector<std::pair<std::string_view, std::string_view>> writes;
    for (const auto& [key, file, choices] : settings)
        if (const auto change = option(changes, key))
            writes.emplace_back(file, parse_choice(key, *change, choices));
    for (const auto& [file, value] : writes)
        write_file(hca.control_file(file), value);
}

void show_link(const std::string& name, bool json) {
    const Link link = read_link(Hca::named(name));
    if (json)
        print_json(nlohmann::json(link));
    else
        print_table(
            {{"HCA", "LINK", "STATE", "WIDTH", "SPEED", "MTU"},
             {link.hca, link.link, link.state, link.width, link.speed, std::to_string(link.mtu)}});
}

void show_topology(TopologyFormat format) {
    const Topology topology = read_topology();
    if (format == TopologyFormat::json)
        print_json(nlohmann::json(topology));
    else if (format == TopologyFormat::dot)
        print_graph(topology);
    else
        print_tree(topology);
}

} // namespace softhca::tools

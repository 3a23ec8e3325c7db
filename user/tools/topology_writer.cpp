// SPDX-License-Identifier: MIT
#include <algorithm>
#include <cctype>

#include <fmt/format.h>

#include "topology_file.hpp"

namespace softhca::tools {
namespace {

/// As ibnetdiscover does, so that a description stays on its line.
std::string one_line(std::string text) {
    std::ranges::replace_if(
        text, [](unsigned char letter) { return std::iscntrl(letter) != 0; }, ' ');
    return text;
}

std::string guid_suffix(const Node& node, std::size_t port) {
    return node.is_switch() ? "" : fmt::format("({:x})", node.ports.at(port).guid);
}

std::string format_header(const Node& node) {
    std::string text = "\n";
    if (is_hca_name(node.hca))
        text += fmt::format("# softhca hca {}\n", node.hca);
    if (node.vendor != 0)
        text += fmt::format("vendid={:#x}\ndevid={:#x}\n", node.vendor, node.device);
    text += fmt::format("sysimgguid={:#x}\n", node.system_guid != 0 ? node.system_guid : node.guid);

    const std::string rest = fmt::format("\t{} \"{}\"\t\t# \"{}\"", node.port_count(), node.id(),
                                         one_line(node.description));
    if (node.is_switch())
        return fmt::format("{}switchguid={:#x}({:x})\nSwitch{} base port 0 lid {} lmc 0\n", text,
                           node.guid, node.ports[0].guid, rest, node.ports[0].lid);
    const bool router = node.type == SOFTHCA_NODE_ROUTER;
    return fmt::format("{}{}guid={:#x}\n{}{}\n", text, router ? "rt" : "ca", node.guid,
                       router ? "Rt" : "Ca", rest);
}

std::string format_port(const Topology& topology, const Place& place, const Place& peer) {
    const Node& node = topology.nodes[place.node];
    const Node& other = topology.nodes[peer.node];
    const Port& port = topology.at(place);
    return fmt::format("[{}]{}\t\"{}\"[{}]{}\t\t# {}\"{}\" lid {} {}{}{}\n", place.port,
                       guid_suffix(node, place.port), other.id(), peer.port,
                       guid_suffix(other, peer.port),
                       node.is_switch() ? "" : fmt::format("lid {} lmc {} ", port.lid, port.lmc),
                       one_line(other.description), other.end_port(peer.port).lid,
                       link_choice(port.limits.width, link_widths).name,
                       link_choice(port.limits.speed, link_speeds).name,
                       port.limits.mtu == Limits{}.mtu
                           ? ""
                           : fmt::format(" mtu={}", link_choice(port.limits.mtu, link_mtus).name));
}

} // namespace

bool is_hca_name(std::string_view name) {
    constexpr std::size_t longest = 63;
    return !name.empty() && name.size() <= longest &&
           std::isalpha(static_cast<unsigned char>(name[0])) != 0 &&
           std::ranges::all_of(name, [](unsigned char letter) {
               return std::isalnum(letter) != 0 || letter == '_' || letter == '-' || letter == '.';
           });
}

std::string format_topology(const Topology& topology) {
    std::string text = fmt::format("# softhca topology {}\n", topology_file_version);
    for (Place place; place.node < topology.nodes.size(); ++place.node) {
        const Node& node = topology.nodes[place.node];
        if (node.remote)
            continue;
        text += format_header(node);
        for (place.port = 1; place.port < node.ports.size(); ++place.port)
            if (const auto& peer = topology.at(place).peer;
                peer && !topology.nodes[peer->node].remote)
                text += format_port(topology, place, *peer);
    }
    return text;
}

} // namespace softhca::tools

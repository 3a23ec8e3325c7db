// SPDX-License-Identifier: MIT
#include "topology_draft.hpp"

#include <charconv>

#include <fmt/format.h>

#include "values.hpp"

namespace softhca::tools {
namespace {

/// For nodes that have none: our vendor's, apart from those that the module gives.
constexpr std::uint64_t invented_guids = 0x0253'4880'0000'0000;

/// From an id such as "S-0002c90200400098"; or 0.
std::uint64_t guid_in_id(const std::string& id) {
    std::uint64_t guid = 0;
    const char* end = id.data() + id.size();
    if (id.size() != 18 || id[1] != '-' || std::from_chars(id.data() + 2, end, guid, 16).ptr != end)
        return 0;
    return guid;
}

/// Hexadecimal digits have no case, but a name has.
std::string key_of(const std::string& id) {
    return guid_in_id(id) != 0 ? normalised(id) : id;
}

void check_length(std::string_view what, const std::string& text, std::size_t most) {
    if (text.size() > most)
        throw std::runtime_error(
            fmt::format("the {} has {} bytes, and the limit is {}", what, text.size(), most));
}

} // namespace

void TopologyDraft::count_ports(std::size_t more) {
    ports_ += more;
    if (ports_ > SOFTHCA_MAX_SUBNET_PORTS)
        throw std::runtime_error(fmt::format(
            "the nodes have more than {} ports, which is the limit", +SOFTHCA_MAX_SUBNET_PORTS));
}

std::size_t TopologyDraft::add_node(Node node, const std::string& id, std::size_t line) {
    const std::size_t index = topology_.nodes.size();
    if (index == SOFTHCA_MAX_NODES)
        throw std::runtime_error(
            fmt::format("there are more than {} nodes, which is the limit", +SOFTHCA_MAX_NODES));
    count_ports(node.port_count());
    check_length("id", id, SOFTHCA_MAX_LABEL);
    check_length("description", node.description, SOFTHCA_MAX_DESCRIPTION);

    if (node.guid == 0)
        node.guid = guid_in_id(id);
    if (node.guid == 0)
        node.guid = invented_guids | index << 8;
    if (key_of(id) != key_of(node.usual_id()))
        node.label = id;

    if (const auto [other, added] = ids_.emplace(key_of(id), index); !added)
        throw std::runtime_error(
            fmt::format("the node \"{}\" is on line {} already", id, lines_[other->second]));
    if (const auto [other, added] = guids_.emplace(node.guid, index); !added)
        throw std::runtime_error(fmt::format("the node on line {} has the GUID {:#018x} too",
                                             lines_[other->second], node.guid));
    topology_.nodes.push_back(std::move(node));
    lines_.push_back(line);
    return index;
}

void TopologyDraft::grow(std::size_t index, std::size_t ports) {
    if (ports <= node(index).port_count())
        return;
    count_ports(ports - node(index).port_count());
    node(index).ports.resize(ports + 1);
}

void TopologyDraft::add_cable(Cable cable) {
    // A line that is repeated does no harm, but it must not fill the memory.
    if (cables_.size() == std::size_t{2} * SOFTHCA_MAX_SUBNET_PORTS)
        throw std::runtime_error("there are more cables than a subnet can have ports");
    cables_.push_back(std::move(cable));
}

std::optional<std::size_t> TopologyDraft::find(const std::string& id) const {
    const auto found = ids_.find(key_of(id));
    return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

void TopologyDraft::connect(const Cable& cable) {
    const auto index = find(cable.peer_id);
    if (!index)
        throw LineError(cable.line,
                        fmt::format("no line describes the node \"{}\"; is the file cut short?",
                                    cable.peer_id));
    const Node& peer = node(*index);
    const Place to{*index, cable.peer_port};
    if (to.port > peer.port_count())
        throw LineError(cable.line,
                        fmt::format("\"{}\" has no port {}: line {} gives it {}", peer.id(),
                                    to.port, lines_[to.node], peer.port_count()));
    if (to == cable.from)
        throw LineError(cable.line, "the port is cabled to itself");

    for (const auto& [end, other] : {std::pair(cable.from, to), std::pair(to, cable.from)})
        if (const auto& taken = topology_.at(end).peer; taken && *taken != other)
            throw LineError(cable.line, fmt::format("\"{}\"[{}] is cabled to \"{}\"[{}] already",
                                                    node(end.node).id(), end.port,
                                                    node(taken->node).id(), taken->port));

    topology_.connect(cable.from, to, cable.limits.value_or(topology_.at(to).limits));
    if (!peer.is_switch() && topology_.at(to).guid == 0)
        topology_.at(to).guid = cable.peer_guid;
}

/// An SM refuses a subnet in which two ports have one GUID.
void TopologyDraft::give_port_guids() {
    std::unordered_map<std::uint64_t, std::size_t> owners;
    for (std::size_t index = 0; index < topology_.nodes.size(); ++index) {
        Node& owner = node(index);
        for (std::size_t number = 0; number < owner.ports.size(); ++number) {
            Port& port = owner.ports[number];
            if (owner.is_switch() ? number != 0 : !port.peer)
                continue;
            if (port.guid == 0)
                port.guid = owner.guid + number;
            if (const auto [other, added] = owners.emplace(port.guid, index); !added)
                throw LineError(
                    lines_[index],
                    fmt::format("a port of the node on line {} has the GUID {:#018x} too",
                                lines_[other->second], port.guid));
        }
    }
}

Topology TopologyDraft::finish() {
    for (const Cable& cable : cables_)
        connect(cable);
    give_port_guids();
    return std::move(topology_);
}

} // namespace softhca::tools

// SPDX-License-Identifier: MIT
#include "subnet.hpp"

#include <unordered_map>

namespace softhca::tools {
namespace {

using Byte = std::uint8_t;

Node node_from(const Attributes& reply) {
    const std::string hca = reply.text(SOFTHCA_A_HCA);
    return {
        .type = reply.number<softhca_node_type>(SOFTHCA_A_TYPE),
        .guid = reply.number(SOFTHCA_A_NODE),
        .system_guid = reply.number(SOFTHCA_A_SYSTEM),
        .vendor = reply.number<std::uint32_t>(SOFTHCA_A_VENDOR),
        .device = reply.number<std::uint16_t>(SOFTHCA_A_DEVICE),
        .description = reply.text(SOFTHCA_A_DESCRIPTION),
        .label = reply.text(SOFTHCA_A_LABEL),
        .hca = hca,
        .hidden = reply.has(SOFTHCA_A_HCA) && hca.empty(),
        .remote = reply.has(SOFTHCA_A_HOST)
                      ? std::optional(Remote{reply.number<std::uint16_t>(SOFTHCA_A_HOST),
                                             reply.text(SOFTHCA_A_ADDRESS)})
                      : std::nullopt,
        .ports = std::vector<Port>(reply.number<std::size_t>(SOFTHCA_A_PORTS) + 1),
    };
}

/// All but its peer.
void read_port(const Attributes& reply, Port& port) {
    port.limits = {reply.number<Byte>(SOFTHCA_A_WIDTH), reply.number<Byte>(SOFTHCA_A_SPEED),
                   reply.number<Byte>(SOFTHCA_A_MTU)};
    port.active = {reply.number<Byte>(SOFTHCA_A_ACTIVE_WIDTH),
                   reply.number<Byte>(SOFTHCA_A_ACTIVE_SPEED), port.limits.mtu};
    port.guid = reply.number(SOFTHCA_A_PORT_GUID);
    port.lid = reply.number<std::uint16_t>(SOFTHCA_A_LID);
    port.lmc = reply.number<Byte>(SOFTHCA_A_LMC);
    port.state = reply.number<Byte>(SOFTHCA_A_STATE);
    port.cut = reply.number(SOFTHCA_A_CUT) != 0;

    port.timing.clear();
    if (reply.number(SOFTHCA_A_TIMED) != 0)
        for (unsigned type = SOFTHCA_A_TIMED; type <= SOFTHCA_A_SCALE; ++type)
            port.timing[type] = reply.number(type);

    port.rules.clear();
    for (const Attributes& nest : reply.nests(SOFTHCA_A_RULE)) {
        Numbers& rule = port.rules.emplace_back();
        for (const unsigned type : nest.types())
            rule[type] = nest.number(type);
    }
    for (const Attributes& nest : reply.nests(SOFTHCA_A_COUNTERS))
        for (const unsigned type : nest.types())
            port.counters[type - SOFTHCA_A_FIRST_COUNTER] = nest.number(type);
}

void read_ports_by(Request request, Node& node) {
    request.number(SOFTHCA_A_NODE, node.guid).dump([&](const Attributes& reply) {
        read_port(reply, node.ports.at(reply.number<std::size_t>(SOFTHCA_A_PORT)));
    });
}

void put_node(Request& request, const Node& node) {
    request.number(SOFTHCA_A_NODE, node.guid)
        .number(SOFTHCA_A_TYPE, static_cast<Byte>(node.type))
        .number(SOFTHCA_A_PORTS, static_cast<Byte>(node.port_count()))
        .text(SOFTHCA_A_DESCRIPTION, node.description);
    if (node.system_guid != 0)
        request.number(SOFTHCA_A_SYSTEM, node.system_guid);
    if (node.vendor != 0)
        request.number(SOFTHCA_A_VENDOR, node.vendor).number(SOFTHCA_A_DEVICE, node.device);
    if (!node.label.empty())
        request.text(SOFTHCA_A_LABEL, node.label);
    if (!node.hca.empty())
        request.text(SOFTHCA_A_HCA, node.hca);
}

Request& put_place(Request& request, const Place& place, unsigned index, unsigned port) {
    return request.number(index, static_cast<std::uint32_t>(place.node))
        .number(port, static_cast<Byte>(place.port));
}

} // namespace

Topology read_subnet() {
    Topology topology;
    std::unordered_map<std::uint64_t, std::size_t> indices;
    Request(SOFTHCA_CMD_GET_NODES).dump([&](const Attributes& reply) {
        indices[reply.number(SOFTHCA_A_NODE)] = topology.nodes.size();
        topology.nodes.push_back(node_from(reply));
    });

    const auto place_of = [&](const Attributes& reply, unsigned node,
                              unsigned port) -> std::optional<Place> {
        const auto index = indices.find(reply.number(node));
        const auto number = reply.number<std::size_t>(port);
        if (index == indices.end() || number >= topology.nodes[index->second].ports.size())
            return std::nullopt;
        return Place{index->second, number};
    };
    Request(SOFTHCA_CMD_GET_PORTS).dump([&](const Attributes& reply) {
        if (const auto place = place_of(reply, SOFTHCA_A_NODE, SOFTHCA_A_PORT)) {
            read_port(reply, topology.at(*place));
            topology.at(*place).peer = place_of(reply, SOFTHCA_A_PEER_NODE, SOFTHCA_A_PEER_PORT);
        }
    });
    return topology;
}

void read_ports(Node& node) {
    read_ports_by(Request(SOFTHCA_CMD_GET_PORTS), node);
}

void read_counters(Node& node) {
    read_ports_by(Request(SOFTHCA_CMD_GET_PORTS).flag(SOFTHCA_A_DETAIL), node);
}

void replace_subnet(const Topology& topology) {
    Request request(SOFTHCA_CMD_LOAD);
    for (Place place; place.node < topology.nodes.size(); ++place.node) {
        const Node& node = topology.nodes[place.node];
        request.nest(SOFTHCA_A_NEW_NODE, [&] { put_node(request, node); });
        for (place.port = 0; place.port < node.ports.size(); ++place.port) {
            const Port& port = topology.at(place);
            if (port.guid == 0)
                continue;
            request.nest(SOFTHCA_A_NEW_PORT, [&] {
                put_place(request, place, SOFTHCA_A_INDEX, SOFTHCA_A_PORT)
                    .number(SOFTHCA_A_PORT_GUID, port.guid)
                    .number(SOFTHCA_A_LID, port.lid)
                    .number(SOFTHCA_A_LMC, port.lmc);
            });
        }
    }

    for (const Place& end : topology.cables()) {
        const Port& port = topology.at(end);
        request.nest(SOFTHCA_A_NEW_CABLE, [&] {
            put_place(request, end, SOFTHCA_A_INDEX, SOFTHCA_A_PORT);
            put_place(request, port.peer.value_or(end), SOFTHCA_A_PEER_INDEX, SOFTHCA_A_PEER_PORT)
                .number(SOFTHCA_A_WIDTH, port.limits.width)
                .number(SOFTHCA_A_SPEED, port.limits.speed)
                .number(SOFTHCA_A_MTU, port.limits.mtu);
        });
    }
    request.send("load the topology");
}

Request port_request(std::uint8_t command, const Node& node, std::size_t port) {
    Request request(command);
    request.number(SOFTHCA_A_NODE, node.guid).number(SOFTHCA_A_PORT, static_cast<Byte>(port));
    return request;
}

} // namespace softhca::tools

// SPDX-License-Identifier: MIT
// How a port is named to a peer, and the address by which to reach a peer's.
#pragma once

#include <softhca/detail/context.hpp>
#include <softhca/detail/gid_choice.hpp>

namespace softhca::detail {

inline constexpr std::string_view roce_needs_grh =
    "on RoCE an address needs a global route; Device::route_to() makes one";

/// The entry at `index`, or else the best for reaching `peer`.
inline GidEntry source_gid(const Context& context, std::uint8_t port,
                           std::optional<std::uint8_t> index, const Gid* peer) {
    constexpr std::string_view action = "choose a GID";
    std::vector<GidEntry> entries;
    if (const int error = context.adapter->query_gids(port, entries))
        context.refuse(error, action);
    if (index)
        std::erase_if(entries, [&](const GidEntry& entry) { return entry.index != index; });
    if (const GidEntry* const best = choose_gid(entries, index ? nullptr : peer))
        return *best;
    context.refuse(EADDRNOTAVAIL, action,
                   index  ? "that entry of the port's table is empty"
                   : peer ? "the port has no IP address of the same kind as the peer's"
                          : "the port has no IP address");
}

/// All but the QP's number and PSN.
inline Endpoint endpoint_of(const Context& context, std::uint8_t number,
                            std::optional<std::uint8_t> gid_index) {
    if (!context.adapter) {
        ib_uverbs_query_port request{};
        ib_uverbs_query_port_resp port{};
        request.port_num = number;
        if (const int error =
                context.driver->execute({IB_USER_VERBS_CMD_QUERY_PORT, request, port}))
            context.refuse(error, "query the port",
                           error == EINVAL ? context.ports_in_words() : "");
        return {port.lid};
    }
    constexpr std::uint8_t ethernet = 2, grh_required = 1;
    const PortAttributes port = context.query_port(number);
    Endpoint endpoint{.lid = port.lid, .mtu = port.active_mtu};
    if (port.link_layer == ethernet || (port.flags & grh_required) != 0)
        endpoint.gid = source_gid(context, number, gid_index, nullptr).gid;
    return endpoint;
}

inline Address route_to(const Context& context, const Endpoint& peer, std::uint8_t port,
                        std::optional<std::uint8_t> gid_index) {
    // Enough to cross routers, as RoCE v2 may.
    constexpr std::uint8_t hop_limit = 64;
    Address address{.dlid = peer.lid, .port = port};
    if (peer.gid != Gid{})
        address.global = {.dgid = peer.gid,
                          .sgid_index = context.adapter
                                            ? source_gid(context, port, gid_index, &peer.gid).index
                                            : gid_index.value_or(0),
                          .hop_limit = hop_limit};
    else if (context.transport == Transport::roce)
        context.refuse(EINVAL, "reach an endpoint", "on RoCE it needs a GID");
    return address;
}

} // namespace softhca::detail

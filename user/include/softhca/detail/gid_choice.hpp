// SPDX-License-Identifier: MIT
// Which entry of a RoCE port's GID table to send from. Each stands for an IP address of the port.
#pragma once

#include <softhca/detail/adapter.hpp>

#include <tuple>

namespace softhca::detail {

/// In order of preference. A link-local address may well be one that no packet can use.
enum class GidScope : std::uint8_t { link_local, ipv6, ipv4 };

inline GidScope scope_of(const Gid& gid) noexcept {
    constexpr std::array<std::uint8_t, 12> ipv4_prefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
    if (std::equal(ipv4_prefix.begin(), ipv4_prefix.end(), gid.bytes.begin()))
        return GidScope::ipv4;
    const bool link_local = gid.bytes[0] == 0xfe && (gid.bytes[1] & 0xc0) == 0x80;
    return link_local ? GidScope::link_local : GidScope::ipv6;
}

/// With a `peer`, the entry of the same scope that shares the longest prefix with it. Null if there
/// is none.
inline const GidEntry* choose_gid(std::span<const GidEntry> entries, const Gid* peer) noexcept {
    const auto merit = [&](const GidEntry& entry) {
        const auto& bytes = entry.gid.bytes;
        const auto shared =
            peer ? std::mismatch(bytes.begin(), bytes.end(), peer->bytes.begin()).first -
                       bytes.begin()
                 : 0;
        return std::tuple(entry.is_routable, scope_of(entry.gid), shared);
    };
    const GidEntry* best = nullptr;
    for (const GidEntry& entry : entries) {
        if ((!peer || scope_of(entry.gid) == scope_of(*peer)) &&
            (!best || merit(entry) > merit(*best)))
            best = &entry;
    }
    return best;
}

} // namespace softhca::detail

// SPDX-License-Identifier: MIT
// What a context's features add to the attributes of its HCA and its port.
#pragma once

#include <softhca/attributes.hpp>

#include <bit>

namespace softhca::detail {

/// The module leaves these out, since it cannot tell whether the program that asks has them. The
/// bits are those of verbs.
inline void add_capabilities(DeviceAttributes& device, Features features) noexcept {
    const auto bit_if = [&](Features needed, unsigned bit) {
        return has(features, needed) ? std::uint64_t{1} << bit : 0;
    };
    constexpr unsigned flush_global = 38;
    const auto resize = static_cast<__u32>(bit_if(Features::srq | Features::resize_srq, 13));
    device.device_cap_flags |= resize;
    device.device_cap_flags_ex &= ~(std::uint64_t{1} << flush_global);
    device.device_cap_flags_ex |=
        resize | bit_if(Features::flush, flush_global) | bit_if(Features::atomic_write, 40);
    device.max_dm_size = has(features, Features::dm) ? SOFTHCA_MAX_DM : 0;
    if (!has(features, Features::odp))
        return;

    enum : __u32 { send = 1 << 0, receive = 1 << 1, write = 1 << 2, read = 1 << 3 };
    constexpr __u32 explicit_and_implicit = 3;
    const auto messages = static_cast<__u32>(send | receive | bit_if(Features::srq, 5));
    const auto reliable =
        static_cast<__u32>(messages | write | read | bit_if(Features::atomics, 4) |
                           bit_if(Features::flush, 6) | bit_if(Features::atomic_write, 7));
    device.odp_caps.general_caps = explicit_and_implicit;
    device.odp_caps.per_transport_caps = {reliable,
                                          has(features, Features::uc) ? messages | write : 0,
                                          has(features, Features::ud) ? messages : 0};
    device.xrc_odp_caps = has(features, Features::xrc) ? reliable & ~receive : 0;
}

/// In Mb/s, as ibstat gives the rate.
constexpr std::uint32_t speed_of(const PortAttributes& port) noexcept {
    // By the number of the bit that is set.
    constexpr std::array<std::uint32_t, 8> lanes{1, 4, 8, 12, 2};
    constexpr std::array<std::uint32_t, 8> each{2500,  5000,  10000, 10000,
                                                14000, 25000, 50000, 100000};
    if (port.state <= PortState::down || port.active_width == 0 || port.active_speed == 0)
        return 0;
    return lanes[static_cast<unsigned>(std::countr_zero(port.active_width))] *
           each[static_cast<unsigned>(std::countr_zero(port.active_speed))];
}

} // namespace softhca::detail

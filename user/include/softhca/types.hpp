// SPDX-License-Identifier: MIT
// The enumerations and flags of the API. Whatever verbs defines has libibverbs' value.
#pragma once

#include <softhca/abi.h>

#include <cstdint>
#include <type_traits>

namespace softhca {

/// How a context's requests reach the adapter.
enum class Mode : std::uint8_t {
    direct,   ///< Mapped rings, and no system call where a lane is granted.
    doorbell, ///< Mapped rings, and one system call for each batch.
    kernel,   ///< No mapped rings: each post and poll is a uverbs command.
};

enum class Features : std::uint64_t {
    none = 0,
    mapped_rings = SOFTHCA_FEATURE_MAPPED_RINGS,
    direct = SOFTHCA_FEATURE_DIRECT,
    ud = SOFTHCA_FEATURE_UD,
    uc = SOFTHCA_FEATURE_UC,
    srq = SOFTHCA_FEATURE_SRQ,
    xrc = SOFTHCA_FEATURE_XRC,
    atomics = SOFTHCA_FEATURE_ATOMICS,
    mw = SOFTHCA_FEATURE_MW,
    multicast = SOFTHCA_FEATURE_MULTICAST,
    timestamps = SOFTHCA_FEATURE_TIMESTAMPS,
    resize_cq = SOFTHCA_FEATURE_RESIZE_CQ,
    rereg_mr = SOFTHCA_FEATURE_REREG_MR,
    relaxed_mr = SOFTHCA_FEATURE_RELAXED_MR,
    cm = SOFTHCA_FEATURE_CM,
    dmasync = SOFTHCA_FEATURE_DMASYNC,
    odp = SOFTHCA_FEATURE_ODP,
    dmabuf = SOFTHCA_FEATURE_DMABUF,
    dm = SOFTHCA_FEATURE_DM,
    flush = SOFTHCA_FEATURE_FLUSH,
    atomic_write = SOFTHCA_FEATURE_ATOMIC_WRITE,
    resize_srq = SOFTHCA_FEATURE_RESIZE_SRQ,
    importing = SOFTHCA_FEATURE_IMPORT,
    port_speed = SOFTHCA_FEATURE_PORT_SPEED,
    all = mapped_rings | direct | ud | uc | srq | xrc | atomics | mw | multicast | timestamps |
          resize_cq | rereg_mr | relaxed_mr | cm | dmasync | odp | dmabuf | dm | flush |
          atomic_write | resize_srq | importing | port_speed,
};

enum class Access : std::uint32_t {
    none = 0,
    local_write = 1 << 0,
    remote_write = 1 << 1,
    remote_read = 1 << 2,
    remote_atomic = 1 << 3,
    mw_bind = 1 << 4,
    zero_based = 1 << 5,
    on_demand = 1 << 6, ///< Pins nothing: requests use what the addresses map at the time.
    flush_global = 1 << 8,
    flush_persistent = 1 << 9, ///< Only a QP can have it: no memory of ours is persistent.
    relaxed_ordering = 1 << 20,
    remote = remote_write | remote_read | remote_atomic,
    all = local_write | remote,
};

enum class QpType : std::uint8_t { rc = 2, uc = 3, ud = 4, xrc_send = 9, xrc_receive = 10 };

enum class QpState : std::uint8_t { reset, init, rtr, rts, sqd, sqe, error };

/// Where a QP stands in automatic path migration.
enum class MigrationState : std::uint8_t {
    migrated, ///< No alternate path is in force. Setting this on an armed QP migrates it.
    rearm,    ///< An alternate path is loaded, and the peer has yet to load its own.
    armed,    ///< The QP moves to its alternate path if the primary one fails.
};

enum class PortState : std::uint8_t { nop, down, init, armed, active, active_defer };

enum class Mtu : std::uint8_t { bytes_256 = 1, bytes_512, bytes_1024, bytes_2048, bytes_4096 };

constexpr std::uint32_t to_bytes(Mtu mtu) noexcept {
    return 128U << static_cast<unsigned>(mtu);
}

enum class Opcode : std::uint32_t {
    write,
    write_with_immediate,
    send,
    send_with_immediate,
    read,
    compare_swap,
    fetch_add,
    local_invalidate,
    bind_window,
    send_with_invalidate,
    flush = 14,
    atomic_write,
};

enum class SendFlags : std::uint32_t {
    none = 0,
    fence = 1 << 0,
    signaled = 1 << 1,
    solicited = 1 << 2,
    inline_data = 1 << 3,
};

enum class Status : std::uint8_t {
    success,
    local_length_error,
    local_qp_operation_error,
    local_protection_error = 4,
    flushed,
    window_bind_error,
    bad_response,
    local_access_error,
    remote_invalid_request,
    remote_access_error,
    remote_operation_error,
    retry_exceeded,
    rnr_retry_exceeded,
    remote_aborted = 16,
    fatal_error = 19,
    response_timeout,
    general_error,
};

enum class CompletionOpcode : std::uint8_t {
    send,
    write,
    read,
    compare_swap,
    fetch_add,
    bind_window,
    local_invalidate,
    flush = 8,
    atomic_write,
    receive = 128,
    receive_write_with_immediate,
};

enum class CompletionFlags : std::uint8_t {
    none = 0,
    grh = 1 << 0,
    with_immediate = 1 << 1,
    with_invalidate = 1 << 3,
};

enum class EventType : std::uint32_t {
    cq_error,
    qp_fatal,
    qp_request_error,
    qp_access_error,
    communication_established,
    sq_drained,
    path_migrated,
    path_migration_error,
    device_fatal,
    port_active,
    port_error,
    lid_change,
    pkey_change,
    sm_change,
    srq_error,
    srq_limit_reached,
    qp_last_wqe_reached,
    client_reregister,
    gid_change,
};

namespace detail {

template <class T>
concept FlagSet = std::is_same_v<T, Features> || std::is_same_v<T, Access> ||
    std::is_same_v<T, SendFlags> || std::is_same_v<T, CompletionFlags>;

template <class Enum>
constexpr std::underlying_type_t<Enum> raw(Enum value) noexcept {
    return static_cast<std::underlying_type_t<Enum>>(value);
}

} // namespace detail

template <detail::FlagSet T>
constexpr T operator|(T left, T right) noexcept {
    return static_cast<T>(detail::raw(left) | detail::raw(right));
}

template <detail::FlagSet T>
constexpr T operator&(T left, T right) noexcept {
    return static_cast<T>(detail::raw(left) & detail::raw(right));
}

template <detail::FlagSet T>
constexpr T operator~(T flags) noexcept {
    return static_cast<T>(~detail::raw(flags));
}

template <detail::FlagSet T>
constexpr T& operator|=(T& left, T right) noexcept {
    return left = left | right;
}

template <detail::FlagSet T>
constexpr T& operator&=(T& left, T right) noexcept {
    return left = left & right;
}

/// Whether `flags` holds every flag of `wanted`.
template <detail::FlagSet T>
constexpr bool has(T flags, T wanted) noexcept {
    return (flags & wanted) == wanted;
}

} // namespace softhca

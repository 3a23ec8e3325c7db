// SPDX-License-Identifier: MIT
// The enumerations and flags of the API. Whatever verbs defines has libibverbs' value.
#pragma once

#include <softhca/abi.h>
#include <softhca/version.hpp>

#include <cstdint>
#include <type_traits>

namespace softhca {

/// How a context's requests reach the adapter.
enum class Mode : std::uint8_t {
    direct,     ///< Mapped rings, and no system call where a lane is granted.
    doorbell,   ///< Mapped rings, and one system call for each batch.
    kernel,     ///< No mapped rings: each post and poll is a uverbs command.
    libibverbs, ///< The device's own provider does the work. It needs SOFTHCA_LIBIBVERBS.
};

/// The protocol that a device speaks.
enum class Transport : std::uint8_t {
    infiniband, ///< Ports are addressed by LID. softhca is of this kind.
    roce,       ///< InfiniBand's transport over Ethernet. Ports are addressed by GID.
    iwarp,      ///< RDMA over TCP. Only rdma_cm can connect its QPs.
};

/// What a context can do beyond RC's sends, writes and reads. See Device::features().
enum class Features : std::uint64_t {
    none = 0, ///< No feature.
    /// Queues in shared memory.
    mapped_rings = SOFTHCA_FEATURE_MAPPED_RINGS,
    direct = SOFTHCA_FEATURE_DIRECT,         ///< Lanes.
    ud = SOFTHCA_FEATURE_UD,                 ///< UD QPs.
    uc = SOFTHCA_FEATURE_UC,                 ///< UC QPs.
    srq = SOFTHCA_FEATURE_SRQ,               ///< Shared receive queues.
    xrc = SOFTHCA_FEATURE_XRC,               ///< XRC domains, QPs and SRQs.
    atomics = SOFTHCA_FEATURE_ATOMICS,       ///< Fetch and add, and compare and swap.
    mw = SOFTHCA_FEATURE_MW,                 ///< Memory windows.
    multicast = SOFTHCA_FEATURE_MULTICAST,   ///< Multicast groups.
    timestamps = SOFTHCA_FEATURE_TIMESTAMPS, ///< The time of each completion.
    resize_cq = SOFTHCA_FEATURE_RESIZE_CQ,   ///< CompletionQueue::resize().
    rereg_mr = SOFTHCA_FEATURE_REREG_MR,     ///< MemoryRegion::reregister().
    relaxed_mr = SOFTHCA_FEATURE_RELAXED_MR, ///< RegionOptions::relaxed.
    cm = SOFTHCA_FEATURE_CM,                 ///< The module's connection manager.
    dmasync = SOFTHCA_FEATURE_DMASYNC,       ///< RegionOptions::dmasync.
    odp = SOFTHCA_FEATURE_ODP,               ///< On-demand paging.
    dmabuf = SOFTHCA_FEATURE_DMABUF,         ///< Regions of dma-bufs.
    dm = SOFTHCA_FEATURE_DM,                 ///< DeviceMemory.
    flush = SOFTHCA_FEATURE_FLUSH,           ///< The FLUSH operation.
    /// The ATOMIC WRITE operation.
    atomic_write = SOFTHCA_FEATURE_ATOMIC_WRITE,
    resize_srq = SOFTHCA_FEATURE_RESIZE_SRQ, ///< SharedReceiveQueue::resize().
    importing = SOFTHCA_FEATURE_IMPORT,      ///< Sharing a context between processes.
    port_speed = SOFTHCA_FEATURE_PORT_SPEED, ///< Device::port_speed().
    containers = SOFTHCA_FEATURE_CONTAINERS, ///< Lanes between pid namespaces.
    /// Every feature.
    all = mapped_rings | direct | ud | uc | srq | xrc | atomics | mw | multicast | timestamps |
          resize_cq | rereg_mr | relaxed_mr | cm | dmasync | odp | dmabuf | dm | flush |
          atomic_write | resize_srq | importing | port_speed | containers,
};

/// What requests may do to a region, or a peer's requests through a QP.
enum class Access : std::uint32_t {
    none = 0,                   ///< Only local requests may read it.
    local_write = 1 << 0,       ///< Receives, reads and atomics may store into it.
    remote_write = 1 << 1,      ///< A peer may write. A region needs local_write too.
    remote_read = 1 << 2,       ///< A peer may read.
    remote_atomic = 1 << 3,     ///< A peer may run atomics. A region needs local_write too.
    mw_bind = 1 << 4,           ///< Windows may be bound to it.
    zero_based = 1 << 5,        ///< Requests name its first byte as 0.
    on_demand = 1 << 6,         ///< Pins nothing: requests use what the addresses map at the time.
    flush_global = 1 << 8,      ///< A peer may flush writes to it.
    flush_persistent = 1 << 9,  ///< Only a QP can have it: no memory of ours is persistent.
    relaxed_ordering = 1 << 20, ///< Writes to it may become visible out of order.
    remote = remote_write | remote_read | remote_atomic, ///< All that a peer may do but flush.
    all = local_write | remote,                          ///< That, and local_write.
};

/// A QP's transport service.
enum class QpType : std::uint8_t {
    rc = 2,           ///< Reliable, to one peer.
    uc = 3,           ///< Unreliable, to one peer.
    ud = 4,           ///< Unreliable datagrams, to any peer.
    xrc_send = 9,     ///< Reliable, to the SRQs of a peer's XRC domain.
    xrc_receive = 10, ///< The other end of that.
};

/// The states of a QP.
enum class QpState : std::uint8_t {
    reset, ///< New, or emptied. It takes no requests.
    init,  ///< It takes receives.
    rtr,   ///< Ready to receive.
    rts,   ///< Ready to send.
    sqd,   ///< The send queue starts no more requests.
    sqe,   ///< A send has failed on an unreliable QP, which still receives.
    error, ///< Every request is flushed.
};

/// Where a QP stands in automatic path migration.
enum class MigrationState : std::uint8_t {
    migrated, ///< No alternate path is in force. Setting this on an armed QP migrates it.
    rearm,    ///< An alternate path is loaded, and the peer has yet to load its own.
    armed,    ///< The QP moves to its alternate path if the primary one fails.
};

/// The logical states of a port.
enum class PortState : std::uint8_t {
    nop,          ///< No state is known.
    down,         ///< There is no link.
    init,         ///< The link is up, and waits for a subnet manager.
    armed,        ///< It is configured, and sends no data yet.
    active,       ///< It carries data.
    active_defer, ///< It is active, and its link is recovering.
};

/// The most payload in a packet. See to_bytes().
enum class Mtu : std::uint8_t {
    bytes_256 = 1, ///< The least that a port may have.
    bytes_512,     ///< 512 bytes.
    bytes_1024,    ///< What RoCE has on plain Ethernet.
    bytes_2048,    ///< 2 KiB.
    bytes_4096,    ///< The most, and softhca's default.
};

/// From 256 to 4096.
constexpr std::uint32_t to_bytes(Mtu mtu) noexcept {
    return 128U << static_cast<unsigned>(mtu);
}

/// What a SendRequest does.
enum class Opcode : std::uint32_t {
    write,                ///< Copies into the peer's memory.
    write_with_immediate, ///< The same, and takes a receive.
    send,                 ///< A message into a receive.
    send_with_immediate,  ///< The same, with four more bytes in its completion.
    read,                 ///< Copies from the peer's memory.
    compare_swap,         ///< Replaces a remote word if it has a given value.
    fetch_add,            ///< Adds to a remote word.
    local_invalidate,     ///< Ends a local type 2 window.
    bind_window,          ///< Opens a window on a region.
    send_with_invalidate, ///< A message that ends a window of the peer's.
    flush = 14,           ///< Makes earlier writes visible.
    atomic_write,         ///< Stores a remote word whole.
};

/// How a SendRequest is run.
enum class SendFlags : std::uint32_t {
    none = 0,             ///< It completes only if it fails.
    fence = 1 << 0,       ///< It waits for earlier reads and atomics.
    signaled = 1 << 1,    ///< It gives a completion.
    solicited = 1 << 2,   ///< Its receive wakes a CQ that is armed for solicited completions.
    inline_data = 1 << 3, ///< Its data is copied as it is posted.
};

/// How a request ended. Any but success fails an RC QP.
enum class Status : std::uint8_t {
    success,                    ///< It was done.
    local_length_error,         ///< The message is too long for the port, or for its receive.
    local_qp_operation_error,   ///< The QP cannot run the request.
    local_protection_error = 4, ///< A local key does not cover the memory.
    flushed,                    ///< The QP was in the error state.
    window_bind_error,          ///< The window could not be bound.
    bad_response,               ///< The peer's answer made no sense.
    local_access_error,         ///< A peer's WRITE with immediate broke a rule of the region.
    /// The peer does not allow the request, or its receive is too short.
    remote_invalid_request,
    remote_access_error,    ///< The remote key does not cover the memory.
    remote_operation_error, ///< The peer could not finish the request.
    retry_exceeded,         ///< The peer did not answer.
    rnr_retry_exceeded,     ///< The peer had no receive.
    remote_aborted = 16,    ///< The peer gave the request up.
    fatal_error = 19,       ///< The HCA has failed.
    response_timeout,       ///< No response came.
    general_error,          ///< Some other failure.
};

/// What kind of request has completed.
enum class CompletionOpcode : std::uint8_t {
    send,                         ///< Any kind of send.
    write,                        ///< A write, with or without immediate data.
    read,                         ///< A read.
    compare_swap,                 ///< A compare and swap.
    fetch_add,                    ///< A fetch and add.
    bind_window,                  ///< The bind of a window.
    local_invalidate,             ///< The invalidation of a window.
    flush = 8,                    ///< A flush.
    atomic_write,                 ///< An atomic write.
    receive = 128,                ///< A receive that a send took.
    receive_write_with_immediate, ///< A receive that a write took. It holds no data.
};

/// What else a completion says.
enum class CompletionFlags : std::uint8_t {
    none = 0,                 ///< Nothing.
    grh = 1 << 0,             ///< The first 40 bytes of the datagram's buffer hold its GRH.
    with_immediate = 1 << 1,  ///< Completion::immediate is the sender's.
    with_invalidate = 1 << 3, ///< Completion::immediate is a key that was invalidated.
    foreign_error = 1 << 7,   ///< It failed, and vendor_error is in the adapter's own code.
};

/// What an AsyncEvent tells of.
enum class EventType : std::uint32_t {
    cq_error,                  ///< A CQ has overrun.
    qp_fatal,                  ///< A QP has failed, and no completion says so.
    qp_request_error,          ///< A peer's invalid request has failed a QP.
    qp_access_error,           ///< A peer's forbidden access has failed a QP.
    communication_established, ///< A QP in RTR has had its first packet.
    sq_drained,                ///< A QP in SQD has finished the requests that it had started.
    path_migrated,             ///< A QP has moved to its alternate path.
    path_migration_error,      ///< A QP could not move to its alternate path.
    device_fatal,              ///< The HCA has failed, or is being removed.
    port_active,               ///< A port has become active.
    port_error,                ///< A port is no longer active.
    lid_change,                ///< A port has another LID.
    pkey_change,               ///< A port's P_Key table has changed.
    sm_change,                 ///< A port has another subnet manager.
    srq_error,                 ///< An SRQ has failed.
    srq_limit_reached,         ///< An SRQ has fewer receives than its limit.
    qp_last_wqe_reached,       ///< A QP that has failed takes no more receives from its SRQ.
    client_reregister,         ///< The subnet manager wants subscriptions to be made again.
    gid_change,                ///< A port's GID table has changed.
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

/// The flags of either.
template <detail::FlagSet T>
constexpr T operator|(T left, T right) noexcept {
    return static_cast<T>(detail::raw(left) | detail::raw(right));
}

/// The flags of both.
template <detail::FlagSet T>
constexpr T operator&(T left, T right) noexcept {
    return static_cast<T>(detail::raw(left) & detail::raw(right));
}

/// All other flags.
template <detail::FlagSet T>
constexpr T operator~(T flags) noexcept {
    return static_cast<T>(~detail::raw(flags));
}

/// Adds flags.
template <detail::FlagSet T>
constexpr T& operator|=(T& left, T right) noexcept {
    return left = left | right;
}

/// Keeps only those flags.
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

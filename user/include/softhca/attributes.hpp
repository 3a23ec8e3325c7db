// SPDX-License-Identifier: MIT
// Addresses, and the attributes of devices, ports and queues. All are plain values.
#pragma once

#include <softhca/types.hpp>

#include <rdma/ib_user_verbs.h>

#include <array>
#include <optional>
#include <tuple>

namespace softhca {

/// A port's global address. On RoCE it is an IP address.
struct Gid {
    std::array<std::uint8_t, 16> bytes{}; ///< In network order.

    friend bool operator==(const Gid&, const Gid&) = default;
};

/// What goes into a packet's GRH.
struct GlobalRoute {
    Gid dgid{};                     ///< The other port.
    std::uint32_t flow_label = 0;   ///< 20 bits, by which routers keep packets on one path.
    std::uint8_t sgid_index = 0;    ///< The entry of the local port's GID table to send from.
    std::uint8_t hop_limit = 1;     ///< How many routers a packet may cross.
    std::uint8_t traffic_class = 0; ///< Its class of service.

    friend bool operator==(const GlobalRoute&, const GlobalRoute&) = default;
};

/// The way to another port. With `global`, packets carry a GRH.
struct Address {
    std::uint16_t dlid = 0;              ///< The other port's LID. RoCE ignores it.
    std::uint8_t sl = 0;                 ///< The service level.
    std::uint8_t source_path_bits = 0;   ///< Which of the local port's LIDs to send from.
    std::uint8_t static_rate = 0;        ///< A limit, in verbs' encoding; 0 is none.
    std::uint8_t port = 1;               ///< The local port.
    std::optional<GlobalRoute> global{}; ///< RoCE needs it.

    friend bool operator==(const Address&, const Address&) = default;
};

/// The path that a connected QP migrates to. It leaves through the port of its address.
struct AlternatePath {
    Address address{};            ///< The way to the peer's other port.
    std::uint16_t pkey_index = 0; ///< In the table of that path's local port.
    std::uint8_t timeout = 14;    ///< As PathOptions::timeout.

    friend bool operator==(const AlternatePath&, const AlternatePath&) = default;
};

/// The limits of an HCA, under the names that verbs gives them (max_qp, max_qp_wr, node_guid...).
struct DeviceAttributes : ib_uverbs_query_device_resp {
    std::uint64_t device_cap_flags_ex; ///< Verbs' capability bits, all 64 of them.
    std::uint64_t timestamp_mask;      ///< The bits of a timestamp that count.
    std::uint64_t clock_khz;           ///< The rate of the device clock.
    std::uint32_t max_inline_data;     ///< What a QP may ask for. Another adapter may allow more.
    ib_uverbs_odp_caps odp_caps{};     ///< Which operations work on on-demand memory.
    std::uint32_t xrc_odp_caps = 0;    ///< The same for XRC.
    std::uint64_t max_dm_size = 0;     ///< The bytes of device memory, which all its users share.
};

/// From Device::query_port(). Numbers are in the encodings of PortInfo.
struct PortAttributes {
    PortState state;                    ///< Only an active port carries data.
    Mtu max_mtu;                        ///< The most that it could have.
    Mtu active_mtu;                     ///< What its link has.
    std::uint16_t lid;                  ///< Its first LID, or 0.
    std::uint16_t sm_lid;               ///< Where the subnet manager is.
    std::uint8_t lmc;                   ///< It has 2 to this power LIDs.
    std::uint8_t sm_sl;                 ///< The service level that reaches the subnet manager.
    std::uint32_t capabilities;         ///< PortInfo's CapabilityMask.
    std::uint32_t max_message_size;     ///< In bytes.
    std::uint32_t bad_pkey_count;       ///< Packets that were dropped for their P_Key.
    std::uint32_t qkey_violation_count; ///< Datagrams that were dropped for their Q_Key.
    std::uint32_t gid_table_length;     ///< In entries.
    std::uint16_t pkey_table_length;    ///< In entries.
    std::uint8_t max_vl_count;          ///< VLCap.
    /// The longest delay in the subnet is 4.096 µs times 2 to this power.
    std::uint8_t subnet_timeout;
    std::uint8_t init_type_reply;    ///< InitTypeReply.
    std::uint8_t active_width;       ///< 1, 2, 4, 8 and 16 are 1x, 4x, 8x, 12x and 2x.
    std::uint8_t active_speed;       ///< One bit, from 1 for SDR to 128 for NDR.
    std::uint8_t physical_state;     ///< 5 is LinkUp.
    std::uint8_t link_layer;         ///< 1 is InfiniBand, and 2 Ethernet.
    std::uint8_t flags;              ///< Bit 0 is set if every address needs a GRH.
    std::uint16_t capabilities2 = 0; ///< PortInfo's CapabilityMask2.
};

/// Queue depths are rounded up to powers of two.
struct QpCapacity {
    std::uint32_t max_send_wr = 128;   ///< Requests in the send queue.
    std::uint32_t max_recv_wr = 128;   ///< Receives in the receive queue.
    std::uint32_t max_send_sge = 1;    ///< SGEs in a request.
    std::uint32_t max_recv_sge = 1;    ///< SGEs in a receive.
    std::uint32_t max_inline_data = 0; ///< Bytes of inline data in a request.

    friend bool operator==(const QpCapacity&, const QpCapacity&) = default;
};

/// A modification changes the attributes that are set. A query sets all that it can read.
struct QpAttributes {
    std::optional<QpState> state{};                ///< The state to move to.
    std::optional<QpState> current_state{};        ///< The state that the caller takes it to be in.
    std::optional<std::uint16_t> pkey_index{};     ///< Its partition.
    std::optional<std::uint8_t> port{};            ///< The local port.
    std::optional<Access> access{};                ///< What the peer may do through it.
    std::optional<std::uint32_t> qkey{};           ///< UD: what datagrams to it must carry.
    std::optional<Address> address{};              ///< The way to the peer.
    std::optional<Mtu> path_mtu{};                 ///< The same at both ends.
    std::optional<std::uint32_t> dest_qp_number{}; ///< The peer's QP.
    std::optional<std::uint32_t> rq_psn{};         ///< The sequence number that it expects.
    /// How many reads and atomics it serves at once.
    std::optional<std::uint8_t> max_dest_rd_atomic{};
    /// How long a peer that finds no receive should wait, encoded.
    std::optional<std::uint8_t> min_rnr_timer{};
    std::optional<std::uint32_t> sq_psn{}; ///< The sequence number that it sends next.
    /// It waits 4.096 µs times 2 to this power for an ACK; 0 is for ever.
    std::optional<std::uint8_t> timeout{};
    std::optional<std::uint8_t> retry_count{}; ///< How often it sends again after a timeout.
    /// How often it sends again for want of a receive; 7 is for ever.
    std::optional<std::uint8_t> rnr_retry{};
    /// How many reads and atomics it sends at once.
    std::optional<std::uint8_t> max_rd_atomic{};
    /// With a move to SQD: asks for the event sq_drained.
    std::optional<bool> notify_when_drained{};
    bool sq_draining = false;                        ///< Only read, by a query.
    std::optional<AlternatePath> alternate_path{};   ///< A query sets it only if one was loaded.
    std::optional<MigrationState> migration_state{}; ///< See MigrationState.
};

/// What the other end must know to connect to a QP.
struct Endpoint {
    std::uint16_t lid = 0;       ///< Its port's LID.
    std::uint32_t qp_number = 0; ///< QueuePair::number().
    std::uint32_t psn = 0;       ///< The sequence number of its first packet.
    Gid gid{};                   ///< Zero unless packets to that port need a GRH, as on RoCE.
    Mtu mtu = Mtu::bytes_4096;   ///< The most that the port takes, if libibverbs drives it.

    friend bool operator==(const Endpoint&, const Endpoint&) = default;

    /// A structured binding gives three names: the LID, the QP number and the PSN.
    template <std::size_t Index>
    auto& get() {
        return std::get<Index>(std::tie(lid, qp_number, psn));
    }

    /// The same, of a constant.
    template <std::size_t Index>
    const auto& get() const {
        return std::get<Index>(std::tie(lid, qp_number, psn));
    }
};

/// From SharedReceiveQueue::query().
struct SrqAttributes {
    std::uint32_t max_wr;  ///< How many receives it holds.
    std::uint32_t max_sge; ///< How many SGEs a receive may have.
    std::uint32_t limit;   ///< From set_limit(), or 0 once that has raised its event.
};

/// From Device::next_event().
struct AsyncEvent {
    EventType type; ///< What has happened.
    /// The cookie() of the CQ, QP or SRQ; or the number of the port.
    std::uint64_t element;
};

/// How many events of an object had been read when it was destroyed.
struct EventCounts {
    std::uint32_t completion = 0; ///< From its channel.
    std::uint32_t async = 0;      ///< From its device.
};

} // namespace softhca

/// @cond
template <>
struct std::tuple_size<softhca::Endpoint> : std::integral_constant<std::size_t, 3> {};

template <std::size_t Index>
struct std::tuple_element<Index, softhca::Endpoint>
    : std::tuple_element<Index, std::tuple<std::uint16_t, std::uint32_t, std::uint32_t>> {};
/// @endcond

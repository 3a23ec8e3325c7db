// SPDX-License-Identifier: MIT
// Addresses, and the attributes of devices, ports and queues. All are plain values.
#pragma once

#include <softhca/types.hpp>

#include <rdma/ib_user_verbs.h>

#include <array>
#include <optional>

namespace softhca {

struct Gid {
    std::array<std::uint8_t, 16> bytes{};

    friend bool operator==(const Gid&, const Gid&) = default;
};

struct GlobalRoute {
    Gid dgid{};
    std::uint32_t flow_label = 0;
    std::uint8_t sgid_index = 0;
    std::uint8_t hop_limit = 1;
    std::uint8_t traffic_class = 0;

    friend bool operator==(const GlobalRoute&, const GlobalRoute&) = default;
};

/// The way to another port. With `global`, packets carry a GRH.
struct Address {
    std::uint16_t dlid = 0;
    std::uint8_t sl = 0;
    std::uint8_t source_path_bits = 0;
    std::uint8_t static_rate = 0;
    std::uint8_t port = 1;
    std::optional<GlobalRoute> global{};

    friend bool operator==(const Address&, const Address&) = default;
};

/// The path that a connected QP migrates to. It leaves through the port of its address.
struct AlternatePath {
    Address address{};
    std::uint16_t pkey_index = 0;
    std::uint8_t timeout = 14;

    friend bool operator==(const AlternatePath&, const AlternatePath&) = default;
};

/// The limits of an HCA, under the names that verbs gives them (max_qp, max_qp_wr, node_guid...).
struct DeviceAttributes : ib_uverbs_query_device_resp {
    std::uint64_t device_cap_flags_ex;
    std::uint64_t timestamp_mask;
    std::uint64_t clock_khz;
    std::uint32_t max_inline_data;
    ib_uverbs_odp_caps odp_caps{};
    std::uint32_t xrc_odp_caps = 0;
    std::uint64_t max_dm_size = 0; ///< The bytes of device memory, which all its users share.
};

struct PortAttributes {
    PortState state;
    Mtu max_mtu;
    Mtu active_mtu;
    std::uint16_t lid;
    std::uint16_t sm_lid;
    std::uint8_t lmc;
    std::uint8_t sm_sl;
    std::uint32_t capabilities;
    std::uint32_t max_message_size;
    std::uint32_t bad_pkey_count;
    std::uint32_t qkey_violation_count;
    std::uint32_t gid_table_length;
    std::uint16_t pkey_table_length;
    std::uint8_t max_vl_count;
    std::uint8_t subnet_timeout;
    std::uint8_t init_type_reply;
    std::uint8_t active_width;
    std::uint8_t active_speed;
    std::uint8_t physical_state;
    std::uint8_t link_layer;
    std::uint8_t flags;
    std::uint16_t capabilities2 = 0; ///< PortInfo's CapabilityMask2.
};

/// Queue depths are rounded up to powers of two.
struct QpCapacity {
    std::uint32_t max_send_wr = 128;
    std::uint32_t max_recv_wr = 128;
    std::uint32_t max_send_sge = 1;
    std::uint32_t max_recv_sge = 1;
    std::uint32_t max_inline_data = 0;

    friend bool operator==(const QpCapacity&, const QpCapacity&) = default;
};

/// A modification changes the attributes that are set. A query sets all that it can read.
struct QpAttributes {
    std::optional<QpState> state{};
    std::optional<QpState> current_state{};
    std::optional<std::uint16_t> pkey_index{};
    std::optional<std::uint8_t> port{};
    std::optional<Access> access{};
    std::optional<std::uint32_t> qkey{};
    std::optional<Address> address{};
    std::optional<Mtu> path_mtu{};
    std::optional<std::uint32_t> dest_qp_number{};
    std::optional<std::uint32_t> rq_psn{};
    std::optional<std::uint8_t> max_dest_rd_atomic{};
    std::optional<std::uint8_t> min_rnr_timer{};
    std::optional<std::uint32_t> sq_psn{};
    std::optional<std::uint8_t> timeout{};
    std::optional<std::uint8_t> retry_count{};
    std::optional<std::uint8_t> rnr_retry{};
    std::optional<std::uint8_t> max_rd_atomic{};
    std::optional<bool> notify_when_drained{};
    bool sq_draining = false;                      ///< Only read, by a query.
    std::optional<AlternatePath> alternate_path{}; ///< A query sets it only if one was loaded.
    std::optional<MigrationState> migration_state{};
};

/// What the other end must know to connect to a QP.
struct Endpoint {
    std::uint16_t lid = 0;
    std::uint32_t qp_number = 0;
    std::uint32_t psn = 0;

    friend bool operator==(const Endpoint&, const Endpoint&) = default;
};

struct SrqAttributes {
    std::uint32_t max_wr;
    std::uint32_t max_sge;
    std::uint32_t limit;
};

/// How many events of an object had been read when it was destroyed.
struct EventCounts {
    std::uint32_t completion = 0;
    std::uint32_t async = 0;
};

} // namespace softhca

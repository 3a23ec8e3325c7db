// SPDX-License-Identifier: MIT
// Between the runtime's addresses and QP attributes and those of the uverbs commands.
#pragma once

#include <softhca/attributes.hpp>

#include <cstring>

namespace softhca::detail {

/// The bits of attr_mask, which the kernel's headers do not export.
enum QpAttributeBit : std::uint32_t {
    qp_state_bit = 1 << 0,
    qp_current_state_bit = 1 << 1,
    qp_notify_when_drained_bit = 1 << 2,
    qp_access_bit = 1 << 3,
    qp_pkey_index_bit = 1 << 4,
    qp_port_bit = 1 << 5,
    qp_qkey_bit = 1 << 6,
    qp_address_bit = 1 << 7,
    qp_path_mtu_bit = 1 << 8,
    qp_timeout_bit = 1 << 9,
    qp_retry_count_bit = 1 << 10,
    qp_rnr_retry_bit = 1 << 11,
    qp_rq_psn_bit = 1 << 12,
    qp_max_rd_atomic_bit = 1 << 13,
    qp_alternate_path_bit = 1 << 14,
    qp_min_rnr_timer_bit = 1 << 15,
    qp_sq_psn_bit = 1 << 16,
    qp_max_dest_rd_atomic_bit = 1 << 17,
    qp_migration_state_bit = 1 << 18,
    qp_dest_qp_number_bit = 1 << 20,
    qp_all_bits = (1 << 21) - 1,
};

/// Three structs have these fields. In one of them, `route` is a member of `path`.
template <class Path, class Route>
void encode_address(const Address& address, Path& path, Route& route) noexcept {
    path.dlid = address.dlid;
    path.sl = address.sl;
    path.src_path_bits = address.source_path_bits;
    path.is_global = address.global.has_value();
    path.static_rate = address.static_rate;
    if constexpr (requires { path.port_num; })
        path.port_num = address.port;
    if (address.global) {
        std::memcpy(route.dgid, address.global->dgid.bytes.data(), sizeof(route.dgid));
        route.flow_label = address.global->flow_label;
        route.sgid_index = address.global->sgid_index;
        route.hop_limit = address.global->hop_limit;
        route.traffic_class = address.global->traffic_class;
    }
}

inline Address decode_address(const ib_uverbs_qp_dest& path) noexcept {
    Address address{path.dlid, path.sl, path.src_path_bits, path.static_rate, path.port_num};
    if (path.is_global) {
        address.global = {{}, path.flow_label, path.sgid_index, path.hop_limit, path.traffic_class};
        std::memcpy(address.global->dgid.bytes.data(), path.dgid, sizeof(path.dgid));
    }
    return address;
}

/// From the response of a query, or from an ibv_port_attr.
template <class Port>
PortAttributes decode_port(const Port& port) noexcept {
    return {.state = static_cast<PortState>(port.state),
            .max_mtu = static_cast<Mtu>(port.max_mtu),
            .active_mtu = static_cast<Mtu>(port.active_mtu),
            .lid = port.lid,
            .sm_lid = port.sm_lid,
            .lmc = port.lmc,
            .sm_sl = port.sm_sl,
            .capabilities = port.port_cap_flags,
            .max_message_size = port.max_msg_sz,
            .bad_pkey_count = port.bad_pkey_cntr,
            .qkey_violation_count = port.qkey_viol_cntr,
            .gid_table_length = static_cast<std::uint32_t>(port.gid_tbl_len),
            .pkey_table_length = port.pkey_tbl_len,
            .max_vl_count = port.max_vl_num,
            .subnet_timeout = port.subnet_timeout,
            .init_type_reply = port.init_type_reply,
            .active_width = port.active_width,
            .active_speed = port.active_speed,
            .physical_state = port.phys_state,
            .link_layer = port.link_layer,
            .flags = port.flags};
}

/// Calls visit(bit, attribute, field) for each number that both modify_qp and query_qp carry.
template <class Attributes, class Message, class Visit>
void for_each_attribute(Attributes& attributes, Message& message, Visit visit) {
    visit(qp_state_bit, attributes.state, message.qp_state);
    visit(qp_current_state_bit, attributes.current_state, message.cur_qp_state);
    visit(qp_access_bit, attributes.access, message.qp_access_flags);
    visit(qp_pkey_index_bit, attributes.pkey_index, message.pkey_index);
    visit(qp_port_bit, attributes.port, message.port_num);
    visit(qp_qkey_bit, attributes.qkey, message.qkey);
    visit(qp_path_mtu_bit, attributes.path_mtu, message.path_mtu);
    visit(qp_timeout_bit, attributes.timeout, message.timeout);
    visit(qp_retry_count_bit, attributes.retry_count, message.retry_cnt);
    visit(qp_rnr_retry_bit, attributes.rnr_retry, message.rnr_retry);
    visit(qp_rq_psn_bit, attributes.rq_psn, message.rq_psn);
    visit(qp_max_rd_atomic_bit, attributes.max_rd_atomic, message.max_rd_atomic);
    visit(qp_min_rnr_timer_bit, attributes.min_rnr_timer, message.min_rnr_timer);
    visit(qp_sq_psn_bit, attributes.sq_psn, message.sq_psn);
    visit(qp_max_dest_rd_atomic_bit, attributes.max_dest_rd_atomic, message.max_dest_rd_atomic);
    visit(qp_dest_qp_number_bit, attributes.dest_qp_number, message.dest_qp_num);
    visit(qp_migration_state_bit, attributes.migration_state, message.path_mig_state);
}

inline constexpr std::uint32_t psn_mask = 0xffffff;

inline ib_uverbs_modify_qp encode_attributes(const QpAttributes& attributes) noexcept {
    ib_uverbs_modify_qp request{};
    const auto encode = [&]<class T, class Field>(std::uint32_t bit, const std::optional<T>& value,
                                                  Field& field) {
        if (value) {
            request.attr_mask |= bit;
            field = static_cast<Field>(*value);
        }
    };
    for_each_attribute(attributes, request, encode);
    // The kernel would do the same, and write a line to its log each time.
    request.rq_psn &= psn_mask;
    request.sq_psn &= psn_mask;
    encode(qp_notify_when_drained_bit, attributes.notify_when_drained, request.en_sqd_async_notify);
    if (attributes.address) {
        request.attr_mask |= qp_address_bit;
        encode_address(*attributes.address, request.dest, request.dest);
    }
    if (const auto& alternate = attributes.alternate_path) {
        request.attr_mask |= qp_alternate_path_bit;
        encode_address(alternate->address, request.alt_dest, request.alt_dest);
        request.alt_port_num = alternate->address.port;
        request.alt_pkey_index = alternate->pkey_index;
        request.alt_timeout = alternate->timeout;
    }
    return request;
}

inline QpAttributes decode_attributes(const ib_uverbs_query_qp_resp& response) noexcept {
    QpAttributes attributes;
    for_each_attribute(attributes, response,
                       []<class T>(std::uint32_t, std::optional<T>& value, auto field) {
                           value = static_cast<T>(field);
                       });
    attributes.address = decode_address(response.dest);
    if (response.alt_port_num != 0) {
        attributes.alternate_path = {decode_address(response.alt_dest), response.alt_pkey_index,
                                     response.alt_timeout};
        attributes.alternate_path->address.port = response.alt_port_num;
    }
    attributes.sq_draining = response.sq_draining != 0;
    return attributes;
}

} // namespace softhca::detail

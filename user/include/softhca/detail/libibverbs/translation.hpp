// SPDX-License-Identifier: MIT
// Between libibverbs' structs and ours. The back end and the provider translate in opposite
// directions, and share this.
#pragma once

#include <softhca/detail/qp_commands.hpp>

#include <infiniband/verbs.h>

namespace softhca::detail::ibv {

#define SOFTHCA_COPY(field) to.field = static_cast<decltype(to.field)>(from.field)

/// Copies the numbers that ibv_qp_attr shares with both the modify and the query command.
template <class From, class To>
void copy_attributes(const From& from, To& to) noexcept {
    // clang-format off
    SOFTHCA_COPY(qp_state); SOFTHCA_COPY(cur_qp_state); SOFTHCA_COPY(qp_access_flags);
    SOFTHCA_COPY(qkey); SOFTHCA_COPY(dest_qp_num); SOFTHCA_COPY(port_num);
    SOFTHCA_COPY(pkey_index); SOFTHCA_COPY(path_mtu); SOFTHCA_COPY(rq_psn); SOFTHCA_COPY(sq_psn);
    SOFTHCA_COPY(max_rd_atomic); SOFTHCA_COPY(max_dest_rd_atomic); SOFTHCA_COPY(timeout);
    SOFTHCA_COPY(retry_cnt); SOFTHCA_COPY(rnr_retry); SOFTHCA_COPY(min_rnr_timer);
    SOFTHCA_COPY(path_mig_state); SOFTHCA_COPY(alt_port_num); SOFTHCA_COPY(alt_pkey_index);
    SOFTHCA_COPY(alt_timeout);
    // clang-format on
}

/// Copies the numbers that ibv_device_attr shares with the query command.
template <class From, class To>
void copy_limits(const From& from, To& to) noexcept {
    // clang-format off
    SOFTHCA_COPY(node_guid); SOFTHCA_COPY(sys_image_guid); SOFTHCA_COPY(vendor_id);
    SOFTHCA_COPY(vendor_part_id); SOFTHCA_COPY(hw_ver); SOFTHCA_COPY(device_cap_flags);
    SOFTHCA_COPY(atomic_cap); SOFTHCA_COPY(phys_port_cnt); SOFTHCA_COPY(max_pkeys);
    SOFTHCA_COPY(local_ca_ack_delay); SOFTHCA_COPY(max_pd); SOFTHCA_COPY(max_ah);
    SOFTHCA_COPY(max_mr); SOFTHCA_COPY(max_mw); SOFTHCA_COPY(max_mr_size);
    SOFTHCA_COPY(page_size_cap); SOFTHCA_COPY(max_qp); SOFTHCA_COPY(max_qp_wr);
    SOFTHCA_COPY(max_sge); SOFTHCA_COPY(max_sge_rd); SOFTHCA_COPY(max_qp_rd_atom);
    SOFTHCA_COPY(max_qp_init_rd_atom); SOFTHCA_COPY(max_res_rd_atom); SOFTHCA_COPY(max_cq);
    SOFTHCA_COPY(max_cqe); SOFTHCA_COPY(max_srq); SOFTHCA_COPY(max_srq_wr);
    SOFTHCA_COPY(max_srq_sge); SOFTHCA_COPY(max_mcast_grp); SOFTHCA_COPY(max_mcast_qp_attach);
    SOFTHCA_COPY(max_total_mcast_qp_attach);
    // clang-format on
}

/// Copies the five numbers of a QP's capacity, which several structs have.
template <class From, class To>
void copy_capacity(const From& from, To& to) noexcept {
    // clang-format off
    SOFTHCA_COPY(max_send_wr); SOFTHCA_COPY(max_recv_wr); SOFTHCA_COPY(max_send_sge);
    SOFTHCA_COPY(max_recv_sge); SOFTHCA_COPY(max_inline_data);
    // clang-format on
}

#undef SOFTHCA_COPY

inline Gid to_gid(const ibv_gid& gid) noexcept {
    return {std::to_array(gid.raw)};
}

inline Address to_address(const ibv_ah_attr& attr) noexcept {
    Address address{attr.dlid, attr.sl, attr.src_path_bits, attr.static_rate, attr.port_num};
    if (const auto& grh = attr.grh; attr.is_global != 0)
        address.global = GlobalRoute{to_gid(grh.dgid), grh.flow_label, grh.sgid_index,
                                     grh.hop_limit, grh.traffic_class};
    return address;
}

/// The reverse of encode_address().
template <class Path, class Route>
ibv_ah_attr to_ah_attr(const Path& path, const Route& route) noexcept {
    ibv_ah_attr attr{{{}, route.flow_label, route.sgid_index, route.hop_limit, route.traffic_class},
                     path.dlid,
                     path.sl,
                     path.src_path_bits,
                     path.static_rate,
                     path.is_global,
                     path.port_num};
    std::memcpy(attr.grh.dgid.raw, route.dgid, sizeof(route.dgid));
    return attr;
}

inline PortAttributes to_port_attributes(const ibv_port_attr& port) noexcept {
    PortAttributes attributes = decode_port(port);
    attributes.capabilities2 = port.port_cap_flags2;
    return attributes;
}

/// Providers return an errno, its negative, or -1 with errno set.
inline int errno_of(int result) noexcept {
    if (result == -1)
        return errno != 0 ? errno : EINVAL;
    return result < 0 ? -result : result;
}

} // namespace softhca::detail::ibv

// SPDX-License-Identifier: MIT
// The uverbs commands that the runtime's classes issue, carried out by libibverbs.
#pragma once

#include <softhca/detail/adapter.hpp>
#include <softhca/detail/libibverbs/object_table.hpp>

namespace softhca::detail::ibv {

/// Each function returns an errno, or throws std::system_error or std::bad_alloc.
class Commands {
public:
    Commands(ibv_context* context, ObjectTable& objects, const Command& command) noexcept
        : context_(context), objects_(objects), command_(command) {}

    int run() {
        switch (command_.number) {
        case IB_USER_VERBS_CMD_QUERY_DEVICE:
            return query_device(response<ib_uverbs_query_device_resp>());
        case extended(IB_USER_VERBS_EX_CMD_QUERY_DEVICE):
            return query_device_extended();
        case IB_USER_VERBS_CMD_ALLOC_PD:
            return objects_.add(Kind::pd, response<ib_uverbs_alloc_pd_resp>().pd_handle,
                                [&](Entry&) { return ibv_alloc_pd(context_); });
        case IB_USER_VERBS_CMD_REG_MR:
            return register_memory();
        case IB_USER_VERBS_CMD_REREG_MR:
            return reregister_memory();
        case IB_USER_VERBS_CMD_ALLOC_MW:
            return allocate_window();
        case IB_USER_VERBS_CMD_CREATE_AH:
            return create_ah();
        case IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL:
            return create_channel();
        case extended(IB_USER_VERBS_EX_CMD_CREATE_CQ):
            return create_cq();
        case IB_USER_VERBS_CMD_RESIZE_CQ:
            return resize_cq();
        case IB_USER_VERBS_CMD_REQ_NOTIFY_CQ:
            return arm_cq();
        case IB_USER_VERBS_CMD_CREATE_XSRQ:
            return create_srq();
        case IB_USER_VERBS_CMD_MODIFY_SRQ:
            return modify_srq();
        case IB_USER_VERBS_CMD_QUERY_SRQ:
            return query_srq();
        case extended(IB_USER_VERBS_EX_CMD_CREATE_QP):
            return create_qp();
        case IB_USER_VERBS_CMD_MODIFY_QP:
            return modify_qp();
        case IB_USER_VERBS_CMD_QUERY_QP:
            return query_qp();
        case IB_USER_VERBS_CMD_ATTACH_MCAST:
        case IB_USER_VERBS_CMD_DETACH_MCAST:
            return change_membership();
        case IB_USER_VERBS_CMD_DESTROY_CQ:
        case IB_USER_VERBS_CMD_DESTROY_QP:
        case IB_USER_VERBS_CMD_DESTROY_SRQ:
            return destroy_queue();
        case IB_USER_VERBS_CMD_DEALLOC_PD:
        case IB_USER_VERBS_CMD_DEREG_MR:
        case IB_USER_VERBS_CMD_DEALLOC_MW:
        case IB_USER_VERBS_CMD_DESTROY_AH:
        case Adapter::destroy_channel:
            return objects_.destroy(request<std::uint32_t>());
        default:
            return EOPNOTSUPP;
        }
    }

private:
    template <class T>
    const T& request() const noexcept {
        return *static_cast<const T*>(command_.request.data);
    }

    template <class T>
    T& response() const noexcept {
        return *static_cast<T*>(command_.response.data);
    }

    ibv_pd* pd(std::uint32_t handle) { return objects_.get<ibv_pd>(Kind::pd, handle); }
    ibv_cq* cq(std::uint32_t handle) { return objects_.get<ibv_cq>(Kind::cq, handle); }
    ibv_qp* qp(std::uint32_t handle) { return objects_.get<ibv_qp>(Kind::qp, handle); }
    ibv_srq* srq(std::uint32_t handle) { return objects_.get<ibv_srq>(Kind::srq, handle); }

    int query_device(ib_uverbs_query_device_resp& out) {
        ibv_device_attr found{};
        if (const int result = ibv_query_device(context_, &found))
            return errno_of(result);
        copy_limits(found, out);
        // libibverbs has made text of it: three numbers of 16 bits.
        const char* text = found.fw_ver;
        for (int part = 0; part < 3; ++part) {
            char* end = nullptr;
            out.fw_ver = out.fw_ver << 16 | (std::strtoul(text, &end, 10) & 0xffff);
            text = *end == '.' ? end + 1 : end;
        }
        return 0;
    }

    int query_device_extended() {
        auto& out = response<ib_uverbs_ex_query_device_resp>();
        ibv_device_attr_ex found{};
        if (const int result = ibv_query_device_ex(context_, nullptr, &found))
            return errno_of(result);
        const auto& paging = found.odp_caps.per_transport_caps;
        out.device_cap_flags_ex = found.device_cap_flags_ex;
        out.odp_caps.general_caps = found.odp_caps.general_caps;
        out.odp_caps.per_transport_caps = {paging.rc_odp_caps, paging.uc_odp_caps,
                                           paging.ud_odp_caps};
        return query_device(out.base);
    }

    template <class Response>
    int report_keys(std::uint32_t handle, Response& out) {
        const auto* mr = objects_.get<ibv_mr>(Kind::mr, handle);
        out.lkey = mr->lkey;
        out.rkey = mr->rkey;
        objects_.set_alias(handle, mr->lkey);
        return 0;
    }

    int register_memory() {
        const auto& in = request<ib_uverbs_reg_mr>();
        auto& out = response<ib_uverbs_reg_mr_resp>();
        ibv_pd* const domain = pd(in.pd_handle);
        const int error = objects_.add(Kind::mr, out.mr_handle, [&](Entry&) {
            return ibv_reg_mr_iova2(domain, to_pointer(in.start),
                                    static_cast<std::size_t>(in.length), in.hca_va,
                                    in.access_flags);
        });
        return error != 0 ? error : report_keys(out.mr_handle, out);
    }

    int reregister_memory() {
        const auto& in = request<ib_uverbs_rereg_mr>();
        const auto changes = [&](unsigned flag) { return (in.flags & flag) != 0; };
        const bool moves = changes(IBV_REREG_MR_CHANGE_TRANSLATION);
        if (moves && in.hca_va != in.start)
            return EOPNOTSUPP;
        const int result = ibv_rereg_mr(
            objects_.get<ibv_mr>(Kind::mr, in.mr_handle), static_cast<int>(in.flags),
            changes(IBV_REREG_MR_CHANGE_PD) ? pd(in.pd_handle) : nullptr,
            moves ? to_pointer(in.start) : nullptr, moves ? static_cast<std::size_t>(in.length) : 0,
            changes(IBV_REREG_MR_CHANGE_ACCESS) ? static_cast<int>(in.access_flags) : 0);
        return result != 0 ? errno_of(-1)
                           : report_keys(in.mr_handle, response<ib_uverbs_rereg_mr_resp>());
    }

    int allocate_window() {
        const auto& in = request<ib_uverbs_alloc_mw>();
        auto& out = response<ib_uverbs_alloc_mw_resp>();
        ibv_pd* const domain = pd(in.pd_handle);
        if (const int error = objects_.add(Kind::mw, out.mw_handle, [&](Entry&) {
                return ibv_alloc_mw(domain, static_cast<ibv_mw_type>(in.mw_type));
            }))
            return error;
        out.rkey = objects_.get<ibv_mw>(Kind::mw, out.mw_handle)->rkey;
        objects_.set_alias(out.mw_handle, out.rkey >> 8);
        return 0;
    }

    int create_ah() {
        const auto& in = request<ib_uverbs_create_ah>();
        ibv_ah_attr attr = to_ah_attr(in.attr, in.attr.grh);
        ibv_pd* const domain = pd(in.pd_handle);
        return objects_.add(Kind::ah, response<ib_uverbs_create_ah_resp>().ah_handle,
                            [&](Entry&) { return ibv_create_ah(domain, &attr); });
    }

    /// The caller owns a copy of the descriptor. The driver's response is the handle.
    int create_channel() {
        auto& handle = *static_cast<std::uint32_t*>(command_.driver_response.data);
        if (const int error = objects_.add(
                Kind::channel, handle, [&](Entry&) { return ibv_create_comp_channel(context_); }))
            return error;
        const int fd = objects_.get<ibv_comp_channel>(Kind::channel, handle)->fd;
        Fd copy(::fcntl(fd, F_DUPFD_CLOEXEC, 0));
        if (!copy) {
            const int error = errno;
            objects_.destroy(handle);
            return error;
        }
        objects_.set_alias(handle, static_cast<std::uint32_t>(copy.get()));
        response<ib_uverbs_create_comp_channel_resp>().fd = static_cast<__u32>(copy.release());
        return 0;
    }

    int create_cq() {
        const auto& in = request<ib_uverbs_ex_create_cq>();
        auto& out = response<ib_uverbs_ex_create_cq_resp>().base;
        auto* channel = objects_.find_alias<ibv_comp_channel>(
            Kind::channel, static_cast<std::uint32_t>(in.comp_channel));
        if ((in.comp_channel >= 0 && !channel) || in.cqe == 0 || in.cqe > INT_MAX)
            return EINVAL;
        const int error = objects_.add(Kind::cq, out.cq_handle, [&](Entry& entry) {
            entry.cookie = in.user_handle;
            return ibv_create_cq(context_, static_cast<int>(in.cqe), &entry, channel,
                                 static_cast<int>(in.comp_vector));
        });
        if (error == 0)
            out.cqe = static_cast<__u32>(cq(out.cq_handle)->cqe);
        return error;
    }

    int resize_cq() {
        const auto& in = request<ib_uverbs_resize_cq>();
        ibv_cq* const queue = cq(in.cq_handle);
        const int result = ibv_resize_cq(queue, static_cast<int>(in.cqe));
        response<ib_uverbs_resize_cq_resp>().cqe = static_cast<__u32>(queue->cqe);
        return errno_of(result);
    }

    int arm_cq() {
        const auto& in = request<ib_uverbs_req_notify_cq>();
        return errno_of(ibv_req_notify_cq(cq(in.cq_handle), static_cast<int>(in.solicited_only)));
    }

    int create_srq() {
        const auto& in = request<ib_uverbs_create_xsrq>();
        auto& out = response<ib_uverbs_create_srq_resp>();
        ibv_pd* const domain = pd(in.pd_handle);
        ibv_srq_init_attr init{nullptr, {in.max_wr, in.max_sge, 0}};
        const int error = objects_.add(Kind::srq, out.srq_handle, [&](Entry& entry) {
            entry.cookie = in.user_handle;
            init.srq_context = &entry;
            return ibv_create_srq(domain, &init);
        });
        out.max_wr = init.attr.max_wr;
        out.max_sge = init.attr.max_sge;
        return error;
    }

    int modify_srq() {
        const auto& in = request<ib_uverbs_modify_srq>();
        ibv_srq_attr attr{in.max_wr, 0, in.srq_limit};
        return errno_of(ibv_modify_srq(srq(in.srq_handle), &attr, static_cast<int>(in.attr_mask)));
    }

    int query_srq() {
        ibv_srq_attr found{};
        const int result = ibv_query_srq(srq(request<ib_uverbs_query_srq>().srq_handle), &found);
        response<ib_uverbs_query_srq_resp>() = {found.max_wr, found.max_sge, found.srq_limit, 0};
        return errno_of(result);
    }

    int create_qp() {
        const auto& in = request<ib_uverbs_ex_create_qp>();
        auto& out = response<ib_uverbs_ex_create_qp_resp>().base;
        ibv_qp_init_attr_ex init{};
        init.send_cq = cq(in.send_cq_handle);
        init.recv_cq = cq(in.recv_cq_handle);
        init.srq = in.is_srq ? srq(in.srq_handle) : nullptr;
        init.qp_type = static_cast<ibv_qp_type>(in.qp_type);
        init.sq_sig_all = in.sq_sig_all;
        init.pd = pd(in.pd_handle);
        init.create_flags = in.create_flags;
        init.comp_mask = IBV_QP_INIT_ATTR_PD;
        if (in.create_flags != 0)
            init.comp_mask |= IBV_QP_INIT_ATTR_CREATE_FLAGS;
        copy_capacity(in, init.cap);
        if (const int error = objects_.add(Kind::qp, out.qp_handle, [&](Entry& entry) {
                entry.cookie = in.user_handle;
                init.qp_context = &entry;
                return ibv_create_qp_ex(context_, &init);
            }))
            return error;
        copy_capacity(init.cap, out);
        out.qpn = qp(out.qp_handle)->qp_num;
        return 0;
    }

    int modify_qp() {
        const auto& in = request<ib_uverbs_modify_qp>();
        ibv_qp_attr attr{};
        copy_attributes(in, attr);
        attr.en_sqd_async_notify = in.en_sqd_async_notify;
        attr.ah_attr = to_ah_attr(in.dest, in.dest);
        attr.alt_ah_attr = to_ah_attr(in.alt_dest, in.alt_dest);
        return errno_of(ibv_modify_qp(qp(in.qp_handle), &attr, static_cast<int>(in.attr_mask)));
    }

    int query_qp() {
        const auto& in = request<ib_uverbs_query_qp>();
        auto& out = response<ib_uverbs_query_qp_resp>();
        ibv_qp_attr found{};
        ibv_qp_init_attr init{};
        const int result =
            ibv_query_qp(qp(in.qp_handle), &found, static_cast<int>(in.attr_mask), &init);
        copy_attributes(found, out);
        out.sq_draining = found.sq_draining;
        encode_address(to_address(found.ah_attr), out.dest, out.dest);
        encode_address(to_address(found.alt_ah_attr), out.alt_dest, out.alt_dest);
        return errno_of(result);
    }

    int change_membership() {
        const auto& in = request<ib_uverbs_attach_mcast>();
        ibv_gid group{};
        std::memcpy(group.raw, in.gid, sizeof(group.raw));
        const bool joins = command_.number == IB_USER_VERBS_CMD_ATTACH_MCAST;
        return errno_of(
            (joins ? ibv_attach_mcast : ibv_detach_mcast)(qp(in.qp_handle), &group, in.mlid));
    }

    /// The three requests are alike, and so are the responses as Object reads them.
    int destroy_queue() {
        const std::uint32_t handle = request<ib_uverbs_destroy_cq>().cq_handle;
        auto& events = response<std::array<std::uint32_t, 2>>();
        if (command_.number == IB_USER_VERBS_CMD_DESTROY_CQ)
            events = {cq(handle)->comp_events_completed, cq(handle)->async_events_completed};
        else if (command_.number == IB_USER_VERBS_CMD_DESTROY_QP)
            events = {qp(handle)->events_completed};
        else
            events = {srq(handle)->events_completed};
        return objects_.destroy(handle);
    }

    ibv_context* context_;
    ObjectTable& objects_;
    const Command& command_;
};

} // namespace softhca::detail::ibv

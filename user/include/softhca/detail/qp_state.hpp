// SPDX-License-Identifier: MIT
// A queue pair's commands, and its ties to its CQs.
#pragma once

#include <softhca/detail/qp_diagnosis.hpp>
#include <softhca/shared_receive_queue.hpp>

namespace softhca::detail {

struct MulticastGroup {
    Gid gid;
    std::uint16_t lid;

    friend bool operator==(const MulticastGroup&, const MulticastGroup&) = default;
};

class QueuePairState {
public:
    QueuePairState(std::shared_ptr<Context> owner, QpType qp_type, bool locking)
        : context(std::move(owner)), send_queue(*context, locking),
          receive_queue(*context, locking), type(qp_type) {
        context->require(features_for(type), "create a QP");
    }
    QueuePairState(const QueuePairState&) = delete;
    QueuePairState& operator=(const QueuePairState&) = delete;

    ~QueuePairState() {
        // Without mapped rings, a child of fork() can still poll the CQs.
        if (object.is_inherited() && context->maps_rings())
            return;
        if (object.is_inherited())
            groups_.clear();
        for (const MulticastGroup& group : groups_)
            change_membership(IB_USER_VERBS_CMD_DETACH_MCAST, group);
        // Nothing may complete after the purge.
        object = {};
        if (number == 0)
            return;
        if (send_cq)
            send_cq->forget_qp(number, send_queue);
        if (receive_cq && receive_cq != send_cq)
            receive_cq->forget_qp(number, send_queue);
        if (added_srq_)
            receive_cq->forget_srq(srq->number);
    }

    /// First, since the queues use it as they go.
    std::shared_ptr<Context> context;
    SendQueue send_queue;
    ReceiveQueue receive_queue;
    std::shared_ptr<CqState> send_cq;
    std::shared_ptr<CqState> receive_cq;
    std::shared_ptr<SrqState> srq;
    Object object;
    QpType type;
    std::uint32_t number = 0;
    std::uint64_t cookie = 0;
    QpCapacity capacity{};

    /// `request` has what the members above do not say.
    void create(ib_uverbs_ex_create_qp& request, const QpCapacity& wanted) {
        constexpr std::string_view action = "create a QP";
        if ((send_cq && send_cq->context != context) ||
            (receive_cq && receive_cq->context != context) || (srq && srq->context != context))
            context->refuse(EINVAL, action, "a CQ or the SRQ is of another context");
        if ((send_cq && send_cq->is_inherited()) || (receive_cq && receive_cq->is_inherited()) ||
            (srq && srq->queue.is_inherited()))
            context->refuse(EPERM, action, inherited_queue.cause);

        request.user_handle = cookie;
        request.qp_type = raw(type);
        request.send_cq_handle = send_cq ? send_cq->object.handle() : 0;
        request.recv_cq_handle = receive_cq ? receive_cq->object.handle() : 0;
        request.is_srq = srq != nullptr;
        request.srq_handle = srq ? srq->object.handle() : 0;
        request.max_send_wr = wanted.max_send_wr;
        request.max_send_sge = wanted.max_send_sge;
        request.max_inline_data = wanted.max_inline_data;
        request.max_recv_wr = has_receive_queue() ? wanted.max_recv_wr : 0;
        request.max_recv_sge = has_receive_queue() ? wanted.max_recv_sge : 0;
        ib_uverbs_ex_create_qp_resp response{};
        softhca_qp_resp rings{};
        int error = context->driver->execute(
            {extended(IB_USER_VERBS_EX_CMD_CREATE_QP), request, response, {}, rings});
        if (error == 0)
            error = adopt(response.base, rings, request.sq_sig_all != 0);
        if (error != 0)
            context->refuse(error, action, diagnose_creation(error, request));
    }

    void open(std::uint32_t domain, std::uint32_t qp_number) {
        ib_uverbs_open_qp request{};
        request.user_handle = cookie;
        request.pd_handle = domain;
        request.qpn = qp_number;
        request.qp_type = raw(type);
        ib_uverbs_create_qp_resp response{};
        context->execute("open an XRC receive QP", {IB_USER_VERBS_CMD_OPEN_QP, request, response},
                         "the domain has none with that number");
        adopt(response, {}, false);
    }

    /// Returns an errno.
    int modify(ib_uverbs_modify_qp request) noexcept {
        request.qp_handle = object.handle();
        const bool moves = (request.attr_mask & qp_state_bit) != 0;
        const Command command{IB_USER_VERBS_CMD_MODIFY_QP, request};
        const int error = moves && request.qp_state == raw(QpState::reset) && send_cq
                              ? reset(command)
                              : context->driver->execute(command);
        if (moves && error == 0 && context->adapter)
            note_state(static_cast<QpState>(request.qp_state));
        if (moves)
            debug(Log::qp, "{}: QP {} to {}: errno {}", context->name, number,
                  static_cast<QpState>(request.qp_state), error);
        return error;
    }

    /// For a QP of libibverbs, whose queues cannot see its state.
    void note_state(QpState state) noexcept {
        send_queue.note_state(state);
        receive_queue.note_state(state);
    }

    /// Whether it is a QP of libibverbs that this process has moved to the error state.
    bool is_known_to_have_failed() const noexcept {
        return context->adapter && load_relaxed(send_queue.qp_state()) == raw(QpState::error);
    }

    ib_uverbs_query_qp_resp query() const {
        ib_uverbs_query_qp request{};
        request.qp_handle = object.handle();
        request.attr_mask = qp_all_bits;
        ib_uverbs_query_qp_resp response{};
        context->execute("query a QP", {IB_USER_VERBS_CMD_QUERY_QP, request, response});
        // An older siw leaves the state out. No QP goes to RESET by itself.
        if (context->adapter && response.qp_state == raw(QpState::reset))
            response.qp_state = static_cast<__u8>(load_relaxed(send_queue.qp_state()));
        return response;
    }

    [[noreturn]] void refuse_modification(int error, const QpAttributes& attributes) const {
        const std::string action = fmt::format("modify QP {} with {}", number, attributes);
        if (error != EINVAL)
            context->refuse(error, action);
        if (context->transport == Transport::roce && attributes.address &&
            !attributes.address->global)
            context->refuse(error, action, roce_needs_grh);
        context->refuse(error, action,
                        diagnose_modification(type, decode_attributes(query()), attributes,
                                              context->port_count(),
                                              context->limits.max_rd_atomic));
    }

    void attach(const MulticastGroup& group) {
        constexpr std::string_view action = "attach to a multicast group";
        context->require(Features::multicast, action);
        const std::lock_guard guard(groups_lock_);
        groups_.reserve(groups_.size() + 1);
        if (const int error = change_membership(IB_USER_VERBS_CMD_ATTACH_MCAST, group))
            context->refuse(error, action,
                            error == EINVAL   ? "it takes a UD QP, and a multicast GID and LID"
                            : error == ENOMEM ? "the HCA or the group has as many as it allows"
                                              : "");
        if (std::find(groups_.begin(), groups_.end(), group) == groups_.end())
            groups_.push_back(group);
    }

    void detach(const MulticastGroup& group) {
        const std::lock_guard guard(groups_lock_);
        if (const int error = change_membership(IB_USER_VERBS_CMD_DETACH_MCAST, group))
            context->refuse(error, "detach from a multicast group",
                            error == EINVAL ? "the QP is not in it" : "");
        std::erase(groups_, group);
    }

private:
    bool has_receive_queue() const noexcept { return receive_cq && !srq; }

    int adopt(const ib_uverbs_create_qp_resp& response, const softhca_qp_resp& rings,
              bool signal_all) {
        object = {context, response.qp_handle, IB_USER_VERBS_CMD_DESTROY_QP};
        number = response.qpn;
        capacity = {response.max_send_wr, response.max_recv_wr, response.max_send_sge,
                    response.max_recv_sge, response.max_inline_data};
        const QpIdentity identity{response.qp_handle, number, type};
        int error = send_queue.open(rings.sq, identity, capacity, signal_all,
                                    send_cq ? &send_cq->target : nullptr);
        if (error == 0 && has_receive_queue())
            error = receive_queue.open(rings.rq, identity, capacity.max_recv_sge,
                                       send_queue.qp_state());
        if (error != 0)
            return error;

        if (send_cq)
            send_cq->add_sender(number, send_queue);
        if (srq)
            receive_cq->add(SOFTHCA_TOKEN_SRQ, srq->number, &srq->queue);
        else if (receive_cq)
            receive_cq->add(SOFTHCA_TOKEN_RECV, number, &receive_queue);
        added_srq_ = srq != nullptr;
        debug(Log::qp, "{}: QP {} is {} with {}", context->name, number, type, capacity);
        return 0;
    }

    std::string diagnose_creation(int error, const ib_uverbs_ex_create_qp& request) const {
        if (error == ENOMEM)
            return memlock_advice();
        if (std::max(request.max_send_wr, request.max_recv_wr) > context->limits.max_wr)
            return fmt::format("a queue holds at most {} requests", context->limits.max_wr);
        if (std::max(request.max_send_sge, request.max_recv_sge) > context->limits.max_sge)
            return fmt::format("a request has at most {} SGEs", context->limits.max_sge);
        if (request.max_inline_data > context->max_inline)
            return fmt::format("a request has at most {} bytes inline", context->max_inline);
        return request.create_flags != 0 ? "a creation flag is not supported" : "";
    }

    /// Nobody may post or poll while the kernel rewinds the rings.
    int reset(const Command& command) noexcept {
        if (send_queue.is_inherited())
            return EPERM;
        CqState* other_cq = receive_cq != send_cq ? receive_cq.get() : nullptr;
        Lock no_lock(false);
        // In no fixed order: a thread may post while it polls, or poll while it builds a batch.
        const std::scoped_lock guard(send_cq->pollers(), other_cq ? other_cq->pollers() : no_lock,
                                     send_queue.lock, receive_queue.lock);
        if (const int error = context->driver->execute(command))
            return error;
        send_cq->purge_qp(number);
        if (other_cq)
            other_cq->purge_qp(number);
        send_queue.restart();
        receive_queue.restart();
        return 0;
    }

    int change_membership(ib_uverbs_write_cmds command, const MulticastGroup& group) noexcept {
        ib_uverbs_attach_mcast request{};
        std::memcpy(request.gid, group.gid.bytes.data(), sizeof(request.gid));
        request.qp_handle = object.handle();
        request.mlid = group.lid;
        return object ? context->driver->execute({command, request}) : EBADF;
    }

    bool added_srq_ = false;
    std::mutex groups_lock_;
    std::vector<MulticastGroup> groups_;
};

} // namespace softhca::detail

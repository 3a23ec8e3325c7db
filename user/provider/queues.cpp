// SPDX-License-Identifier: MIT
// The life cycle and attributes of queue pairs and shared receive queues.
#include <cstring>

#include "objects.hpp"

namespace softhca::provider {
namespace {

ibv_qp_cap to_cap(const QpCapacity& granted) noexcept {
    return {granted.max_send_wr, granted.max_recv_wr, granted.max_send_sge, granted.max_recv_sge,
            granted.max_inline_data};
}

/// What ibv_wr_*() can do on a QP of this type in this context.
std::uint64_t supported_send_ops(ibv_qp_type type, Features features) noexcept {
    const bool reliable = type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND;
    const bool connected = reliable || type == IBV_QPT_UC;
    std::uint64_t ops = 0;
    if (connected || type == IBV_QPT_UD)
        ops |= IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
    if (connected)
        ops |= IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
    if (connected && has(features, Features::mw))
        ops |= IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV;
    if (reliable)
        ops |= IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_SEND_WITH_INV;
    if (reliable && has(features, Features::atomics))
        ops |= IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
    if (reliable && has(features, Features::flush))
        ops |= abi::with_flush;
    if (reliable && has(features, Features::atomic_write))
        ops |= abi::with_atomic_write;
    return ops;
}

/// The field, which comp_mask must name and which must belong to the context.
template <class Handle>
Handle* required(Handle* const& field, bool named, ibv_context* context, std::string_view what) {
    if (!named || field == nullptr || field->context != context)
        detail::fail(EINVAL, "the queue needs {} of the same context", what);
    checked(field);
    return field;
}

void publish(Qp& qp, ibv_context* context, ibv_qp_type type, void* qp_context) noexcept {
    ibv_qp& base = qp.qp_base;
    set_identity(&base, context, qp.owner.handle());
    base.qp_context = qp_context;
    base.qp_num = qp.owner.number();
    base.qp_type = type;
    base.state = IBV_QPS_RESET;
    pthread_mutex_init(&base.mutex, nullptr);
    pthread_cond_init(&base.cond, nullptr);
}

void create_in_pd(Qp& qp, ibv_context* context, const ibv_qp_init_attr_ex& attr) {
    ibv_qp& base = qp.qp_base;
    base.pd = required(attr.pd, (attr.comp_mask & IBV_QP_INIT_ATTR_PD) != 0, context, "a PD");
    base.send_cq = required(attr.send_cq, true, context, "a send CQ");
    if (attr.qp_type != IBV_QPT_XRC_SEND) {
        base.recv_cq = required(attr.recv_cq, true, context, "a receive CQ");
        base.srq = attr.srq != nullptr ? required(attr.srq, true, context, "an SRQ") : nullptr;
    }
    const bool has_flags = (attr.comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS) != 0;
    const ibv_qp_cap& cap = attr.cap;
    const Pd& pd = outer(base.pd);
    qp.owner =
        QueuePair(*pd.owner, {.type = static_cast<QpType>(attr.qp_type),
                              .send_cq = owner_or_null(base.send_cq),
                              .receive_cq = owner_or_null(base.recv_cq),
                              .srq = owner_or_null(base.srq),
                              .capacity = {cap.max_send_wr, cap.max_recv_wr, cap.max_send_sge,
                                           cap.max_recv_sge, cap.max_inline_data},
                              .signal_all = attr.sq_sig_all != 0,
                              .create_flags = has_flags ? attr.create_flags : 0,
                              .single_threaded = pd.single_threaded,
                              .cookie = detail::address_of(&base)});
}

ibv_qp* create_qp_ex(ibv_context* context, ibv_qp_init_attr_ex* attr) noexcept {
    Qp* created = create<Qp>([&](Qp& qp) {
        check_bits("the QP's comp_mask", attr->comp_mask,
                   IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD | IBV_QP_INIT_ATTR_CREATE_FLAGS |
                       IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                   IBV_QP_INIT_ATTR_MAX_TSO_HEADER | IBV_QP_INIT_ATTR_IND_TABLE |
                       IBV_QP_INIT_ATTR_RX_HASH);
        if ((attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0) {
            const auto ops = supported_send_ops(attr->qp_type, device_of(context)->features()) &
                             ~set_work_request_functions(qp);
            check_bits("the QP's send_ops_flags", attr->send_ops_flags, ops, ~ops);
            Library::get().mark_extended(qp);
        }

        switch (attr->qp_type) {
        case IBV_QPT_RC:
        case IBV_QPT_UC:
        case IBV_QPT_UD:
        case IBV_QPT_XRC_SEND:
            create_in_pd(qp, context, *attr);
            break;
        case IBV_QPT_XRC_RECV: {
            const bool named = (attr->comp_mask & IBV_QP_INIT_ATTR_XRCD) != 0;
            qp.owner = QueuePair(outer(required(attr->xrcd, named, context, "an XRC domain")).owner,
                                 detail::address_of(&qp.qp_base));
            break;
        }
        case IBV_QPT_RAW_PACKET:
        case IBV_QPT_DRIVER:
            detail::fail(EOPNOTSUPP, "raw packet and driver QPs are not supported");
        default:
            detail::fail(EINVAL, "the QP type {} is unknown", static_cast<int>(attr->qp_type));
        }
        publish(qp, context, attr->qp_type, attr->qp_context);
        attr->cap = to_cap(qp.owner.capacity());
    });
    return created != nullptr ? &created->qp_base : nullptr;
}

ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr* attr) noexcept {
    // The extended struct starts with the basic one, whose padding its comp_mask takes up.
    ibv_qp_init_attr_ex extended{};
    std::memcpy(&extended, attr, offsetof(ibv_qp_init_attr_ex, comp_mask));
    extended.comp_mask = IBV_QP_INIT_ATTR_PD;
    extended.pd = pd;
    ibv_qp* qp = create_qp_ex(pd->context, &extended);
    attr->cap = extended.cap;
    return qp;
}

ibv_qp* open_qp(ibv_context* context, ibv_qp_open_attr* attr) noexcept {
    Qp* opened = create<Qp>([&](Qp& qp) {
        constexpr std::uint32_t needed =
            IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
        check_bits("the QP's comp_mask", attr->comp_mask, needed | IBV_QP_OPEN_ATTR_CONTEXT);
        if ((attr->comp_mask & needed) != needed || attr->qp_type != IBV_QPT_XRC_RECV)
            detail::fail(EINVAL, "only an XRC receive QP can be opened, by its domain and number");
        qp.owner =
            QueuePair::open(outer(required(attr->xrcd, true, context, "an XRC domain")).owner,
                            attr->qp_num, detail::address_of(&qp.qp_base));
        const bool has_context = (attr->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT) != 0;
        publish(qp, context, attr->qp_type, has_context ? attr->qp_context : nullptr);
    });
    return opened != nullptr ? &opened->qp_base : nullptr;
}

/// The mask goes to the module as it is, so that the module alone decides what is allowed.
int modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int mask) noexcept {
    ib_uverbs_modify_qp request{};
    request.attr_mask = static_cast<std::uint32_t>(mask);
    detail::ibv::copy_attributes(*attr, request);
    request.en_sqd_async_notify = attr->en_sqd_async_notify;
    if ((mask & IBV_QP_AV) != 0)
        detail::encode_address(to_address(attr->ah_attr), request.dest, request.dest);
    if ((mask & IBV_QP_ALT_PATH) != 0)
        detail::encode_address(to_address(attr->alt_ah_attr), request.alt_dest, request.alt_dest);
    return to_errno([&] {
        auto& state = *detail::Internals::state(checked(qp).owner);
        if (const int error = state.modify(request))
            state.context->refuse(error, fmt::format("modify QP {:#x} with the mask {:#x}",
                                                     qp->qp_num, request.attr_mask));
    });
}

int query_qp(ibv_qp* qp, ibv_qp_attr* attr, int /*mask*/, ibv_qp_init_attr* init) noexcept {
    return to_errno([&] {
        const auto found = detail::Internals::state(checked(qp).owner)->query();
        detail::ibv::copy_attributes(found, *attr);
        attr->sq_draining = found.sq_draining;
        attr->ah_attr = detail::ibv::to_ah_attr(found.dest, found.dest);
        attr->alt_ah_attr = detail::ibv::to_ah_attr(found.alt_dest, found.alt_dest);
        attr->cap = to_cap(outer(qp).owner.capacity());
        *init = {qp->qp_context, qp->send_cq, qp->recv_cq,     qp->srq,
                 attr->cap,      qp->qp_type, found.sq_sig_all};
    });
}

int attach_mcast(ibv_qp* qp, const ibv_gid* group, std::uint16_t lid) noexcept {
    return to_errno([&] { checked(qp).owner.attach_multicast(to_gid(*group), lid); });
}

int detach_mcast(ibv_qp* qp, const ibv_gid* group, std::uint16_t lid) noexcept {
    return to_errno([&] { checked(qp).owner.detach_multicast(to_gid(*group), lid); });
}

template <class Handle>
int destroy(Handle* handle) noexcept {
    if (!is_intact(handle))
        return report(ENOENT);
    auto& queue = outer(handle);
    EventCounts events;
    if (const auto error = queue.owner.destroy(&events))
        return report(error.value());
    await_acknowledgments(*handle, handle->events_completed, events.async);
    delete &queue;
    return 0;
}

ibv_srq* create_srq_ex(ibv_context* context, ibv_srq_init_attr_ex* attr) noexcept {
    return create<Srq>([&](Srq& srq) {
        const auto names = [&](std::uint32_t bit) { return (attr->comp_mask & bit) != 0; };
        check_bits("the SRQ's comp_mask", attr->comp_mask,
                   IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD |
                       IBV_SRQ_INIT_ATTR_CQ,
                   IBV_SRQ_INIT_ATTR_TM);
        srq.pd = required(attr->pd, names(IBV_SRQ_INIT_ATTR_PD), context, "a PD");
        SrqOptions options{.max_wr = attr->attr.max_wr,
                           .max_sge = attr->attr.max_sge,
                           .single_threaded = outer(srq.pd).single_threaded,
                           .cookie = detail::address_of(static_cast<ibv_srq*>(&srq))};

        const auto type = names(IBV_SRQ_INIT_ATTR_TYPE) ? attr->srq_type : IBV_SRQT_BASIC;
        if (type == IBV_SRQT_XRC) {
            options.xrc_domain = owner_or_null(
                required(attr->xrcd, names(IBV_SRQ_INIT_ATTR_XRCD), context, "an XRC domain"));
            options.cq =
                owner_or_null(required(attr->cq, names(IBV_SRQ_INIT_ATTR_CQ), context, "a CQ"));
        } else if (type != IBV_SRQT_BASIC) {
            detail::fail(type == IBV_SRQT_TM ? EOPNOTSUPP : EINVAL, "an SRQ is basic or XRC");
        }

        srq.owner = SharedReceiveQueue(*outer(srq.pd).owner, options);
        set_identity<ibv_srq>(&srq, context, srq.owner.handle());
        srq.srq_context = attr->srq_context;
        pthread_mutex_init(&srq.mutex, nullptr);
        pthread_cond_init(&srq.cond, nullptr);
        attr->attr.max_wr = srq.owner.max_wr();
        attr->attr.max_sge = srq.owner.max_sge();
    });
}

ibv_srq* create_srq(ibv_pd* pd, ibv_srq_init_attr* attr) noexcept {
    ibv_srq_init_attr_ex extended{};
    extended.attr = attr->attr;
    extended.comp_mask = IBV_SRQ_INIT_ATTR_PD;
    extended.pd = pd;
    ibv_srq* srq = create_srq_ex(pd->context, &extended);
    attr->attr = extended.attr;
    return srq;
}

int modify_srq(ibv_srq* srq, ibv_srq_attr* attr, int mask) noexcept {
    return to_errno([&] {
        check_bits("the SRQ's mask", static_cast<unsigned>(mask), IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT);
        SharedReceiveQueue& queue = checked(srq).owner;
        const bool limits = (mask & IBV_SRQ_LIMIT) != 0;
        if ((mask & IBV_SRQ_MAX_WR) != 0) {
            if (limits && attr->srq_limit > attr->max_wr)
                detail::fail(EINVAL, "an SRQ's limit cannot be above its size");
            queue.resize(attr->max_wr);
            attr->max_wr = queue.max_wr();
        }
        if (limits)
            queue.set_limit(attr->srq_limit);
    });
}

int query_srq(ibv_srq* srq, ibv_srq_attr* attr) noexcept {
    return to_errno([&] {
        const SrqAttributes found = checked(srq).owner.query();
        *attr = {found.max_wr, found.max_sge, found.limit};
    });
}

int get_srq_num(ibv_srq* srq, std::uint32_t* number) noexcept {
    *number = outer(srq).owner.number();
    return 0;
}

} // namespace

std::span<const Implementation> queue_ops() noexcept {
    static const Implementation ops[] = {
        {"create_qp", create_qp},       {"create_qp_ex", create_qp_ex},
        {"open_qp", open_qp},           {"modify_qp", modify_qp},
        {"query_qp", query_qp},         {"attach_mcast", attach_mcast},
        {"detach_mcast", detach_mcast}, {"destroy_qp", destroy<ibv_qp>},
        {"create_srq", create_srq},     {"create_srq_ex", create_srq_ex},
        {"modify_srq", modify_srq},     {"query_srq", query_srq},
        {"get_srq_num", get_srq_num},   {"destroy_srq", destroy<ibv_srq>},
    };
    return ops;
}

} // namespace softhca::provider

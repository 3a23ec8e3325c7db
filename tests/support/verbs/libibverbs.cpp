// SPDX-License-Identifier: MIT
// The two back ends over libibverbs. Api::post_send uses the basic calls wherever there is one, and
// Api::wr the extended ones: ibv_create_qp_ex, ibv_wr_*, ibv_create_cq_ex and ibv_start_poll.
#include "support/verbs/libibverbs.hpp"
#include "support/host.hpp"
#include "support/verbs/api.hpp"

namespace verbs {
namespace {

template <typename T>
T* created(T* object) {
    if (!object)
        host::fail(errno, "libibverbs");
    return object;
}

void check(int error) {
    if (error)
        host::fail(error, "libibverbs");
}

/// Implements Interface's lifetime with a libibverbs object.
template <typename Interface, typename Raw, int (*release)(Raw*)>
struct Wrapper : Interface {
    ~Wrapper() override {
        if (raw)
            release(raw);
    }
    void destroy() override {
        check(release(raw));
        raw = nullptr;
    }
    /// The user context that leads from libibverbs' events back to this object.
    void* cookie() { return static_cast<Object*>(this); }

    static Raw* of(Interface* object) {
        return object ? static_cast<Wrapper*>(object)->raw : nullptr;
    }

    Raw* raw = nullptr;
};

template <typename Wrapped, typename Raw>
Owner<Wrapped> wrap(Raw* raw) {
    created(raw);
    auto object = std::make_unique<Wrapped>();
    object->raw = raw;
    return object;
}

using IbvAh = Wrapper<Ah, ibv_ah, ibv_destroy_ah>;
using IbvXrcd = Wrapper<Xrcd, ibv_xrcd, ibv_close_xrcd>;
using PdWrapper = Wrapper<Pd, ibv_pd, ibv_dealloc_pd>;

struct IbvMr : Wrapper<Mr, ibv_mr, ibv_dereg_mr> {
    std::uint32_t lkey() const override { return raw->lkey; }
    std::uint32_t rkey() const override { return raw->rkey; }
    void reregister(const MrChange& change) override {
        const int flags = (change.address ? IBV_REREG_MR_CHANGE_TRANSLATION : 0) |
                          (change.pd ? IBV_REREG_MR_CHANGE_PD : 0) |
                          (change.access ? IBV_REREG_MR_CHANGE_ACCESS : 0);
        if (ibv_rereg_mr(raw, flags, PdWrapper::of(change.pd), change.address, change.length,
                         static_cast<int>(change.access.value_or(0))))
            host::fail(errno, "ibv_rereg_mr");
    }
};

struct IbvMw : Wrapper<Mw, ibv_mw, ibv_dealloc_mw> {
    std::uint32_t rkey() const override { return raw->rkey; }
};

struct IbvChannel : Wrapper<Channel, ibv_comp_channel, ibv_destroy_comp_channel> {
    int fd() const override { return raw->fd; }
    Cq* wait() override {
        ibv_cq* cq = nullptr;
        void* owner = nullptr;
        if (ibv_get_cq_event(raw, &cq, &owner))
            host::fail(errno, "ibv_get_cq_event");
        ibv_ack_cq_events(cq, 1);
        return static_cast<Cq*>(static_cast<Object*>(owner));
    }
};

struct IbvCq : Wrapper<Cq, ibv_cq, ibv_destroy_cq> {
    IbvCq(ibv_context* context, const CqSpec& spec, bool prefer_extended)
        : timestamps(spec.timestamps) {
        if (!prefer_extended && !timestamps) {
            raw =
                created(ibv_create_cq(context, static_cast<int>(spec.entries), cookie(),
                                      IbvChannel::of(spec.channel), static_cast<int>(spec.vector)));
            return;
        }
        ibv_cq_init_attr_ex attr{};
        attr.cqe = spec.entries;
        attr.cq_context = cookie();
        attr.channel = IbvChannel::of(spec.channel);
        attr.comp_vector = spec.vector;
        attr.wc_flags = IBV_WC_STANDARD_FLAGS;
        if (timestamps)
            attr.wc_flags |= IBV_WC_EX_WITH_COMPLETION_TIMESTAMP;
        extended = created(ibv_create_cq_ex(context, &attr));
        raw = ibv_cq_ex_to_cq(extended);
    }

    unsigned capacity() const override { return static_cast<unsigned>(raw->cqe); }
    void arm(bool solicited_only) override { check(ibv_req_notify_cq(raw, solicited_only)); }
    void resize(unsigned entries) override { check(ibv_resize_cq(raw, static_cast<int>(entries))); }

    std::optional<Completion> poll() override {
        if (extended)
            return poll_extended();
        Completion done{};
        const int count = ibv_poll_cq(raw, 1, &done);
        if (count < 0)
            host::fail(-count, "ibv_poll_cq");
        return count ? std::optional{done} : std::nullopt;
    }

    std::optional<Completion> poll_extended() {
        ibv_poll_cq_attr attr{};
        const int error = ibv_start_poll(extended, &attr);
        if (error == ENOENT)
            return {};
        check(error);

        Completion done{};
        done.wr_id = extended->wr_id;
        done.status = extended->status;
        done.opcode = ibv_wc_read_opcode(extended);
        done.vendor_err = ibv_wc_read_vendor_err(extended);
        done.byte_len = ibv_wc_read_byte_len(extended);
        done.qp_num = ibv_wc_read_qp_num(extended);
        done.src_qp = ibv_wc_read_src_qp(extended);
        done.wc_flags = ibv_wc_read_wc_flags(extended);
        done.slid = static_cast<std::uint16_t>(ibv_wc_read_slid(extended));
        done.sl = ibv_wc_read_sl(extended);
        done.dlid_path_bits = ibv_wc_read_dlid_path_bits(extended);
        if (done.wc_flags & IBV_WC_WITH_INV)
            done.invalidated_rkey = ibv_wc_read_invalidated_rkey(extended);
        else
            done.imm_data = ibv_wc_read_imm_data(extended);
        if (timestamps)
            done.timestamp = ibv_wc_read_completion_ts(extended);
        ibv_end_poll(extended);
        return done;
    }

    bool timestamps;
    ibv_cq_ex* extended = nullptr;
};

ibv_sge* sg_list(const std::vector<ibv_sge>& local) {
    return const_cast<ibv_sge*>(local.data());
}

ibv_recv_wr to_wr(const Receive& receive) {
    return {receive.id, nullptr, sg_list(receive.local), static_cast<int>(receive.local.size())};
}

ibv_mw_bind_info to_bind_info(const Binding& binding) {
    return {IbvMr::of(binding.mr), binding.addr, binding.length, binding.access};
}

ibv_send_wr to_wr(const Request& request) {
    ibv_send_wr wr{};
    wr.wr_id = request.id;
    wr.sg_list = sg_list(request.local);
    wr.num_sge = static_cast<int>(request.local.size());
    wr.opcode = request.opcode;
    wr.send_flags = request.flags;
    wr.qp_type.xrc.remote_srqn = request.srq_num;
    if (wr.opcode == IBV_WR_LOCAL_INV || wr.opcode == IBV_WR_SEND_WITH_INV)
        wr.invalidate_rkey = request.key;
    else
        wr.imm_data = request.imm;

    if (wr.opcode == IBV_WR_BIND_MW)
        wr.bind_mw = {IbvMw::of(request.binding.mw), request.key, to_bind_info(request.binding)};
    else if (request.to.ah)
        wr.wr.ud = {IbvAh::of(request.to.ah), request.to.qp_num, request.to.qkey};
    else if (wr.opcode == IBV_WR_ATOMIC_CMP_AND_SWP || wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        wr.wr.atomic = {request.remote.addr, request.compare_add, request.swap,
                        request.remote.rkey};
    else
        wr.wr.rdma = {request.remote.addr, request.remote.rkey};
    return wr;
}

template <typename Entry, typename Queue, typename Wr>
Posted post_chain(const std::vector<Entry>& list, Queue* queue, int (*post)(Queue*, Wr*, Wr**)) {
    std::vector<Wr> chain;
    chain.reserve(list.size());
    for (const auto& entry : list) {
        chain.push_back(to_wr(entry));
        if (chain.size() > 1)
            chain[chain.size() - 2].next = &chain.back();
    }
    Wr* bad = nullptr;
    const int error = post(queue, chain.data(), &bad);
    if (error && !bad)
        throw std::logic_error("a failed post did not set bad_wr");
    return {error, error ? static_cast<std::size_t>(bad - chain.data()) : chain.size()};
}

struct IbvSrq : Wrapper<Srq, ibv_srq, ibv_destroy_srq> {
    IbvSrq(ibv_pd* pd, const SrqSpec& spec, bool prefer_extended) {
        const ibv_srq_attr sizes{spec.entries, spec.max_sge, 0};
        if (!prefer_extended && !spec.xrcd) {
            ibv_srq_init_attr attr{cookie(), sizes};
            raw = created(ibv_create_srq(pd, &attr));
            return;
        }
        ibv_srq_init_attr_ex attr{};
        attr.srq_context = cookie();
        attr.attr = sizes;
        attr.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD;
        attr.srq_type = spec.xrcd ? IBV_SRQT_XRC : IBV_SRQT_BASIC;
        attr.pd = pd;
        attr.xrcd = IbvXrcd::of(spec.xrcd);
        attr.cq = IbvCq::of(spec.cq);
        if (spec.xrcd)
            attr.comp_mask |= IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
        raw = created(ibv_create_srq_ex(pd->context, &attr));
    }

    std::uint32_t number() const override {
        std::uint32_t value = 0;
        check(ibv_get_srq_num(raw, &value));
        return value;
    }
    ibv_srq_attr query() override {
        ibv_srq_attr attr{};
        check(ibv_query_srq(raw, &attr));
        return attr;
    }
    void set_limit(unsigned limit) override {
        ibv_srq_attr attr{0, 0, limit};
        check(ibv_modify_srq(raw, &attr, IBV_SRQ_LIMIT));
    }
    void resize(unsigned entries) override {
        ibv_srq_attr attr{entries, 0, 0};
        check(ibv_modify_srq(raw, &attr, IBV_SRQ_MAX_WR));
    }
    Posted try_receive(const std::vector<Receive>& list) override {
        return post_chain(list, raw, ibv_post_srq_recv);
    }
};

void begin_request(ibv_qp_ex* qp, const Request& request) {
    const auto [addr, rkey] = request.remote;
    const auto binding = to_bind_info(request.binding);
    qp->wr_id = request.id;
    qp->wr_flags = request.flags & ~unsigned{IBV_SEND_INLINE};
    switch (request.opcode) {
    case IBV_WR_RDMA_WRITE:
        return ibv_wr_rdma_write(qp, rkey, addr);
    case IBV_WR_RDMA_WRITE_WITH_IMM:
        return ibv_wr_rdma_write_imm(qp, rkey, addr, request.imm);
    case IBV_WR_SEND:
        return ibv_wr_send(qp);
    case IBV_WR_SEND_WITH_IMM:
        return ibv_wr_send_imm(qp, request.imm);
    case IBV_WR_SEND_WITH_INV:
        return ibv_wr_send_inv(qp, request.key);
    case IBV_WR_RDMA_READ:
        return ibv_wr_rdma_read(qp, rkey, addr);
    case IBV_WR_ATOMIC_CMP_AND_SWP:
        return ibv_wr_atomic_cmp_swp(qp, rkey, addr, request.compare_add, request.swap);
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
        return ibv_wr_atomic_fetch_add(qp, rkey, addr, request.compare_add);
    case IBV_WR_LOCAL_INV:
        return ibv_wr_local_inv(qp, request.key);
    case IBV_WR_BIND_MW:
        return ibv_wr_bind_mw(qp, IbvMw::of(request.binding.mw), request.key, &binding);
    default:
        throw std::logic_error("no builder for this opcode");
    }
}

void set_data(ibv_qp_ex* qp, const Request& request) {
    const auto& local = request.local;
    if (!(request.flags & IBV_SEND_INLINE)) {
        if (local.size() == 1)
            ibv_wr_set_sge(qp, local[0].lkey, local[0].addr, local[0].length);
        else
            ibv_wr_set_sge_list(qp, local.size(), local.data());
        return;
    }
    std::vector<ibv_data_buf> pieces;
    pieces.reserve(local.size());
    for (const auto& piece : local)
        pieces.push_back({reinterpret_cast<void*>(piece.addr), piece.length});
    if (pieces.size() == 1)
        ibv_wr_set_inline_data(qp, pieces[0].addr, pieces[0].length);
    else
        ibv_wr_set_inline_data_list(qp, pieces.size(), pieces.data());
}

/// All that ibv_wr_post(3) lists for the QP type and the device has.
std::uint64_t send_operations(ibv_context* context, ibv_qp_type type) {
    ibv_device_attr device{};
    check(ibv_query_device(context, &device));
    std::uint64_t operations = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
    if (type == IBV_QPT_UD)
        return operations;
    operations |= IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
    if (device.max_mw)
        operations |= IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV;
    if (type == IBV_QPT_UC)
        return operations;
    if (device.max_mw)
        operations |= IBV_QP_EX_WITH_SEND_WITH_INV;
    if (device.atomic_cap != IBV_ATOMIC_NONE)
        operations |= IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
    return operations | IBV_QP_EX_WITH_RDMA_READ;
}

struct IbvQp : Wrapper<Qp, ibv_qp, ibv_destroy_qp> {
    IbvQp(ibv_pd* pd, const QpSpec& spec, bool prefer_extended) {
        ibv_qp_init_attr_ex attr{};
        attr.qp_context = cookie();
        attr.send_cq = IbvCq::of(spec.send_cq);
        attr.recv_cq = IbvCq::of(spec.recv_cq);
        attr.srq = IbvSrq::of(spec.srq);
        attr.cap = spec.cap;
        attr.qp_type = spec.type;
        attr.sq_sig_all = spec.signal_all;
        attr.comp_mask = IBV_QP_INIT_ATTR_PD;
        attr.pd = pd;
        if (spec.type == IBV_QPT_XRC_RECV) {
            attr.comp_mask = IBV_QP_INIT_ATTR_XRCD;
            attr.pd = nullptr;
            attr.xrcd = IbvXrcd::of(spec.xrcd);
        } else if (prefer_extended) {
            attr.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
            attr.send_ops_flags = send_operations(pd->context, spec.type);
        }
        // With only a PD in the mask, this is ibv_create_qp.
        raw = created(ibv_create_qp_ex(pd->context, &attr));
        granted = attr.cap;
        if (attr.send_ops_flags)
            extended = created(ibv_qp_to_qp_ex(raw));
    }

    IbvQp(ibv_xrcd* xrcd, std::uint32_t qp_num) {
        ibv_qp_open_attr attr{IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD |
                                  IBV_QP_OPEN_ATTR_CONTEXT | IBV_QP_OPEN_ATTR_TYPE,
                              qp_num, xrcd, cookie(), IBV_QPT_XRC_RECV};
        raw = created(ibv_open_qp(xrcd->context, &attr));
    }

    std::uint32_t number() const override { return raw->qp_num; }
    ibv_qp_cap cap() const override { return granted; }
    ibv_qp_attr query() override {
        ibv_qp_attr attr{};
        ibv_qp_init_attr init{};
        check(ibv_query_qp(raw, &attr, (IBV_QP_DEST_QPN << 1) - 1, &init));
        return attr;
    }
    void modify(const ibv_qp_attr& attr, int mask) override {
        auto copy = attr;
        check(ibv_modify_qp(raw, &copy, mask));
    }

    Posted try_receive(const std::vector<Receive>& list) override {
        return post_chain(list, raw, ibv_post_recv);
    }
    Posted try_post(const std::vector<Request>& list) override {
        if (!extended)
            return post_chain(list, raw, ibv_post_send);
        ibv_wr_start(extended);
        for (const auto& request : list) {
            begin_request(extended, request);
            if (request.opcode == IBV_WR_BIND_MW || request.opcode == IBV_WR_LOCAL_INV)
                continue;
            if (request.to.ah)
                ibv_wr_set_ud_addr(extended, IbvAh::of(request.to.ah), request.to.qp_num,
                                   request.to.qkey);
            if (raw->qp_type == IBV_QPT_XRC_SEND)
                ibv_wr_set_xrc_srqn(extended, request.srq_num);
            set_data(extended, request);
        }
        const int error = ibv_wr_complete(extended);
        return {error, error ? 0 : list.size()};
    }
    void bind(std::uint64_t id, const Binding& binding) override {
        ibv_mw_bind request{id, IBV_SEND_SIGNALED, to_bind_info(binding)};
        check(ibv_bind_mw(raw, IbvMw::of(binding.mw), &request));
    }

    void attach(const ibv_gid& gid, std::uint16_t lid) override {
        check(ibv_attach_mcast(raw, &gid, lid));
    }
    void detach(const ibv_gid& gid, std::uint16_t lid) override {
        check(ibv_detach_mcast(raw, &gid, lid));
    }

    ibv_qp_cap granted{};
    ibv_qp_ex* extended = nullptr;
};

struct IbvPd : PdWrapper {
    Owner<Mr> register_memory(void* address, std::size_t length, unsigned access,
                              std::optional<std::uint64_t> iova) override {
        return wrap<IbvMr>(iova ? ibv_reg_mr_iova(raw, address, length, *iova, access)
                                : ibv_reg_mr(raw, address, length, access));
    }
    Owner<Mw> create_window(ibv_mw_type type) override {
        return wrap<IbvMw>(ibv_alloc_mw(raw, type));
    }
    Owner<Ah> create_ah(const ibv_ah_attr& attr) override {
        auto copy = attr;
        return wrap<IbvAh>(ibv_create_ah(raw, &copy));
    }
    Owner<Srq> create_srq(const SrqSpec& spec) override {
        return std::make_unique<IbvSrq>(raw, spec, extended);
    }
    Owner<Qp> create_qp(const QpSpec& spec) override {
        return std::make_unique<IbvQp>(raw, spec, extended);
    }

    bool extended = false;
};

const Object* object_of(const ibv_async_event& event) {
    switch (event.event_type) {
    case IBV_EVENT_CQ_ERR:
        return static_cast<Object*>(event.element.cq->cq_context);
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED:
        return static_cast<Object*>(event.element.srq->srq_context);
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        return static_cast<Object*>(event.element.qp->qp_context);
    default:
        return nullptr;
    }
}

struct IbvContext : Context {
    IbvContext(const std::string& hca, Mode mode, bool prefer_extended)
        : raw(open_with_libibverbs(hca, mode)), extended(prefer_extended) {}
    ~IbvContext() override { ibv_close_device(raw); }

    ibv_device_attr query_device() override {
        ibv_device_attr_ex attr{};
        check(extended ? ibv_query_device_ex(raw, nullptr, &attr)
                       : ibv_query_device(raw, &attr.orig_attr));
        return attr.orig_attr;
    }
    ibv_port_attr query_port() override {
        ibv_port_attr attr{};
        check(ibv_query_port(raw, 1, &attr));
        return attr;
    }
    ibv_gid gid() override {
        ibv_gid value{};
        if (ibv_query_gid(raw, 1, 0, &value))
            host::fail(errno, "ibv_query_gid");
        return value;
    }
    unsigned vectors() const override { return static_cast<unsigned>(raw->num_comp_vectors); }
    std::uint64_t clock() override {
        ibv_values_ex values{IBV_VALUES_MASK_RAW_CLOCK, {}};
        check(ibv_query_rt_values_ex(raw, &values));
        return static_cast<std::uint64_t>(values.raw_clock.tv_sec * 1'000'000'000 +
                                          values.raw_clock.tv_nsec);
    }
    int event_fd() const override { return raw->async_fd; }
    Event wait_event() override {
        ibv_async_event event{};
        if (ibv_get_async_event(raw, &event))
            host::fail(errno, "ibv_get_async_event");
        const Event result{event.event_type, object_of(event)};
        ibv_ack_async_event(&event);
        return result;
    }

    Owner<Pd> create_pd() override {
        auto pd = wrap<IbvPd>(ibv_alloc_pd(raw));
        pd->extended = extended;
        return pd;
    }
    Owner<Channel> create_channel() override {
        return wrap<IbvChannel>(ibv_create_comp_channel(raw));
    }
    Owner<Cq> create_cq(const CqSpec& spec) override {
        return std::make_unique<IbvCq>(raw, spec, extended);
    }
    Owner<Xrcd> open_xrcd(int fd, int flags) override {
        ibv_xrcd_init_attr attr{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, fd, flags};
        return wrap<IbvXrcd>(ibv_open_xrcd(raw, &attr));
    }
    Owner<Qp> open_qp(Xrcd& xrcd, std::uint32_t number) override {
        return std::make_unique<IbvQp>(IbvXrcd::of(&xrcd), number);
    }

    ibv_context* raw;
    bool extended;
};

template <bool extended>
Owner<Context> open(const std::string& hca, Mode mode) {
    return std::make_unique<IbvContext>(hca, mode, extended);
}

const bool added = back_ends().emplace(Api::post_send, open<false>).second &&
                   back_ends().emplace(Api::wr, open<true>).second;

} // namespace

ibv_context* open_with_libibverbs(const std::string& hca, Mode mode) {
    // Listing is slow, so the list is kept until an HCA is missing from it.
    static std::unique_ptr<ibv_device* [], void (*)(ibv_device**)> list {
        nullptr, ibv_free_device_list
    };
    const auto find = [&]() -> ibv_device* {
        for (auto** device = list.get(); device && *device; ++device)
            if (hca == ibv_get_device_name(*device))
                return *device;
        return nullptr;
    };
    if (!find())
        list.reset(created(ibv_get_device_list(nullptr)));
    if (!find())
        host::fail(ENODEV, hca);
    setenv("SOFTHCA_MODE", name(mode), 1);
    auto* context = ibv_open_device(find());
    const int error = errno;
    unsetenv("SOFTHCA_MODE");
    if (!context)
        host::fail(error, "ibv_open_device");
    return context;
}

ibv_context* unwrap(Context& context) {
    return dynamic_cast<IbvContext&>(context).raw;
}

ibv_pd* unwrap(Pd& pd) {
    return dynamic_cast<IbvPd&>(pd).raw;
}

ibv_qp* unwrap(Qp& qp) {
    return dynamic_cast<IbvQp&>(qp).raw;
}

ibv_cq_ex* unwrap(Cq& cq) {
    return dynamic_cast<IbvCq&>(cq).extended;
}

} // namespace verbs

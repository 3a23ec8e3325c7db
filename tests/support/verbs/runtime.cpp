// SPDX-License-Identifier: MIT
// The back end over the runtime's public API. Each queue's cookie is its wrapper's address.
#include "support/host.hpp"
#include "support/verbs/api.hpp"

// There is no 32-bit libibverbs to link.
#if __SIZEOF_POINTER__ == 8
#define SOFTHCA_LIBIBVERBS
#endif
#include <softhca/softhca.hpp>

#include <algorithm>
#include <bit>

namespace verbs {
namespace {

template <typename Interface, typename Owned>
struct Wrapper : Interface {
    Wrapper() = default;
    explicit Wrapper(Owned object) : owned(std::move(object)) {}

    void destroy() override {
        if constexpr (requires { owned.destroy(); }) {
            if (const auto error = owned.destroy())
                throw std::system_error(error);
        } else {
            owned = {};
        }
    }
    std::uint64_t cookie() { return reinterpret_cast<std::uintptr_t>(static_cast<Object*>(this)); }

    static Owned* of(Interface* object) {
        return object ? &static_cast<Wrapper*>(object)->owned : nullptr;
    }

    Owned owned;
};

Object* object_of(std::uint64_t cookie) {
    return reinterpret_cast<Object*>(static_cast<std::uintptr_t>(cookie));
}

void check(std::errc error) {
    if (error != std::errc{})
        throw std::system_error(std::make_error_code(error));
}

Posted to_posted(softhca::PostResult result) {
    if (!result && !result.cause)
        throw std::logic_error("a refused post names no cause");
    return {static_cast<int>(result.error), result.posted};
}

std::span<const softhca::Sge> to_sges(const std::vector<ibv_sge>& list) {
    return {reinterpret_cast<const softhca::Sge*>(list.data()), list.size()};
}

/// Scenarios name ports by LID. On RoCE both ends are on one port, and this leads there.
std::optional<softhca::GlobalRoute> roce_route;

softhca::Address to_address(const ibv_ah_attr& attr) {
    softhca::Address address{attr.dlid, attr.sl, attr.src_path_bits, attr.static_rate,
                             attr.port_num};
    address.global = roce_route;
    const auto& grh = attr.grh;
    if (attr.is_global)
        address.global = {std::bit_cast<softhca::Gid>(grh.dgid), grh.flow_label, grh.sgid_index,
                          grh.hop_limit, grh.traffic_class};
    return address;
}

using RuntimeAh = Wrapper<Ah, softhca::AddressHandle>;
using RuntimeXrcd = Wrapper<Xrcd, softhca::XrcDomain>;
using PdWrapper = Wrapper<Pd, softhca::ProtectionDomain>;

struct RuntimeMr : Wrapper<Mr, softhca::MemoryRegion> {
    using Wrapper::Wrapper;
    std::uint32_t lkey() const override { return owned.lkey(); }
    std::uint32_t rkey() const override { return owned.rkey(); }
    void reregister(const MrChange& change) override {
        softhca::RegionChanges changes{.pd = PdWrapper::of(change.pd)};
        if (change.address)
            changes.memory = {static_cast<const std::byte*>(change.address), change.length};
        if (change.access)
            changes.access = static_cast<softhca::Access>(*change.access);
        owned.reregister(changes);
    }
};

struct RuntimeMw : Wrapper<Mw, softhca::MemoryWindow> {
    using Wrapper::Wrapper;
    std::uint32_t rkey() const override { return owned.rkey(); }
};

struct RuntimeChannel : Wrapper<Channel, softhca::CompletionChannel> {
    using Wrapper::Wrapper;
    int fd() const override { return owned.fd(); }
    Cq* wait() override { return static_cast<Cq*>(object_of(owned.next_event().value())); }
};

struct RuntimeCq : Wrapper<Cq, softhca::CompletionQueue> {
    RuntimeCq(const softhca::Device& device, const CqSpec& spec) {
        owned = softhca::CompletionQueue(device, {.entries = spec.entries,
                                                  .channel = spec.channel ? spec.channel->fd() : -1,
                                                  .vector = spec.vector,
                                                  .timestamps = spec.timestamps,
                                                  .cookie = cookie()});
    }

    unsigned capacity() const override { return owned.capacity(); }
    void arm(bool solicited_only) override { check(owned.arm(solicited_only)); }
    void resize(unsigned entries) override { owned.resize(entries); }

    std::optional<Completion> poll() override {
        softhca::Completion found{};
        const auto result = owned.poll({&found, 1});
        check(result.error);
        if (!result.count)
            return {};

        Completion done{};
        done.wr_id = found.id;
        done.status = static_cast<ibv_wc_status>(found.status);
        done.opcode = static_cast<ibv_wc_opcode>(found.opcode);
        done.vendor_err = found.vendor_error;
        done.byte_len = found.length;
        done.imm_data = found.immediate;
        done.qp_num = found.qp_number;
        done.src_qp = found.source_qp;
        done.wc_flags = static_cast<unsigned>(found.flags);
        done.pkey_index = found.pkey_index;
        done.slid = found.slid;
        done.sl = found.sl;
        done.dlid_path_bits = found.dlid_path_bits;
        done.timestamp = found.timestamp;
        return done;
    }
};

template <typename Queue>
Posted post_receives(Queue& queue, const std::vector<Receive>& list) {
    std::vector<softhca::ReceiveRequest> requests;
    requests.reserve(list.size());
    for (const auto& receive : list)
        requests.push_back({receive.id, to_sges(receive.local)});
    return to_posted(queue.post_receives(requests));
}

struct RuntimeSrq : Wrapper<Srq, softhca::SharedReceiveQueue> {
    RuntimeSrq(const softhca::ProtectionDomain& pd, const SrqSpec& spec) {
        owned = softhca::SharedReceiveQueue(pd, {.max_wr = spec.entries,
                                                 .max_sge = spec.max_sge,
                                                 .xrc_domain = RuntimeXrcd::of(spec.xrcd),
                                                 .cq = RuntimeCq::of(spec.cq),
                                                 .cookie = cookie()});
    }

    std::uint32_t number() const override { return owned.number(); }
    ibv_srq_attr query() override { return std::bit_cast<ibv_srq_attr>(owned.query()); }
    void set_limit(unsigned limit) override { owned.set_limit(limit); }
    void resize(unsigned entries) override { owned.resize(entries); }
    Posted try_receive(const std::vector<Receive>& list) override {
        return post_receives(owned, list);
    }
};

softhca::SendRequest to_request(const Request& request) {
    const bool invalidates =
        request.opcode == IBV_WR_LOCAL_INV || request.opcode == IBV_WR_SEND_WITH_INV;
    const auto& binding = request.binding;
    return {.id = request.id,
            .opcode = static_cast<softhca::Opcode>(request.opcode),
            .flags = static_cast<softhca::SendFlags>(request.flags),
            .sges = to_sges(request.local),
            .remote = {request.remote.addr, request.remote.rkey},
            .immediate = invalidates ? request.key : request.imm,
            .srq_number = request.srq_num,
            .compare_add = request.compare_add,
            .swap = request.swap,
            .destination = {RuntimeAh::of(request.to.ah), request.to.qp_num, request.to.qkey},
            .binding = {binding.addr, binding.length, binding.mr ? binding.mr->lkey() : 0,
                        request.key, static_cast<softhca::Access>(binding.access)}};
}

/// Calls `visit(mask bit, the runtime's attribute, libibverbs')` for those that are numbers.
template <typename Attributes, typename Attr, typename Visit>
void for_each_attribute(Attributes& ours, Attr& theirs, Visit visit) {
    visit(IBV_QP_STATE, ours.state, theirs.qp_state);
    visit(IBV_QP_CUR_STATE, ours.current_state, theirs.cur_qp_state);
    visit(IBV_QP_EN_SQD_ASYNC_NOTIFY, ours.notify_when_drained, theirs.en_sqd_async_notify);
    visit(IBV_QP_ACCESS_FLAGS, ours.access, theirs.qp_access_flags);
    visit(IBV_QP_PKEY_INDEX, ours.pkey_index, theirs.pkey_index);
    visit(IBV_QP_PORT, ours.port, theirs.port_num);
    visit(IBV_QP_QKEY, ours.qkey, theirs.qkey);
    visit(IBV_QP_PATH_MTU, ours.path_mtu, theirs.path_mtu);
    visit(IBV_QP_TIMEOUT, ours.timeout, theirs.timeout);
    visit(IBV_QP_RETRY_CNT, ours.retry_count, theirs.retry_cnt);
    visit(IBV_QP_RNR_RETRY, ours.rnr_retry, theirs.rnr_retry);
    visit(IBV_QP_RQ_PSN, ours.rq_psn, theirs.rq_psn);
    visit(IBV_QP_MAX_QP_RD_ATOMIC, ours.max_rd_atomic, theirs.max_rd_atomic);
    visit(IBV_QP_MIN_RNR_TIMER, ours.min_rnr_timer, theirs.min_rnr_timer);
    visit(IBV_QP_SQ_PSN, ours.sq_psn, theirs.sq_psn);
    visit(IBV_QP_MAX_DEST_RD_ATOMIC, ours.max_dest_rd_atomic, theirs.max_dest_rd_atomic);
    visit(IBV_QP_DEST_QPN, ours.dest_qp_number, theirs.dest_qp_num);
    visit(IBV_QP_PATH_MIG_STATE, ours.migration_state, theirs.path_mig_state);
}

struct RuntimeQp : Wrapper<Qp, softhca::QueuePair> {
    RuntimeQp(const softhca::ProtectionDomain& pd, const QpSpec& spec) {
        if (spec.type == IBV_QPT_XRC_RECV)
            owned = softhca::QueuePair(*RuntimeXrcd::of(spec.xrcd), cookie());
        else
            owned = {pd,
                     {.type = static_cast<softhca::QpType>(spec.type),
                      .send_cq = RuntimeCq::of(spec.send_cq),
                      .receive_cq = RuntimeCq::of(spec.recv_cq),
                      .srq = RuntimeSrq::of(spec.srq),
                      .capacity = std::bit_cast<softhca::QpCapacity>(spec.cap),
                      .signal_all = spec.signal_all,
                      .cookie = cookie()}};
    }
    RuntimeQp(Xrcd& xrcd, std::uint32_t qp_num) {
        owned = softhca::QueuePair::open(*RuntimeXrcd::of(&xrcd), qp_num, cookie());
    }

    std::uint32_t number() const override { return owned.number(); }
    ibv_qp_cap cap() const override { return std::bit_cast<ibv_qp_cap>(owned.capacity()); }

    ibv_qp_attr query() override {
        const auto attributes = owned.query();
        ibv_qp_attr attr{};
        for_each_attribute(attributes, attr, []<typename T>(int, const auto& ours, T& theirs) {
            if (ours)
                theirs = static_cast<T>(*ours);
        });
        const auto address = attributes.address.value_or(softhca::Address{});
        attr.ah_attr.dlid = address.dlid;
        attr.ah_attr.sl = address.sl;
        attr.ah_attr.port_num = address.port;
        if (const auto& alternate = attributes.alternate_path) {
            attr.alt_ah_attr.dlid = alternate->address.dlid;
            attr.alt_ah_attr.sl = alternate->address.sl;
            attr.alt_ah_attr.port_num = attr.alt_port_num = alternate->address.port;
            attr.alt_pkey_index = alternate->pkey_index;
            attr.alt_timeout = alternate->timeout;
        }
        attr.sq_draining = attributes.sq_draining;
        attr.cap = cap();
        return attr;
    }

    void modify(const ibv_qp_attr& attr, int mask) override {
        softhca::QpAttributes attributes;
        for_each_attribute(attributes, attr,
                           [&]<typename T>(int bit, std::optional<T>& ours, auto theirs) {
                               if (mask & bit)
                                   ours = static_cast<T>(theirs);
                               mask &= ~bit;
                           });
        if (mask & IBV_QP_AV)
            attributes.address = to_address(attr.ah_attr);
        if (mask & IBV_QP_ALT_PATH)
            attributes.alternate_path = {to_address(attr.alt_ah_attr), attr.alt_pkey_index,
                                         attr.alt_timeout};
        if (mask & ~(IBV_QP_AV | IBV_QP_ALT_PATH))
            throw std::logic_error("the runtime has no such attribute");
        owned.modify(attributes);
    }

    Posted try_receive(const std::vector<Receive>& list) override {
        return post_receives(owned, list);
    }
    Posted try_post(const std::vector<Request>& list) override {
        if (list.size() == 1)
            return to_posted(owned.post(to_request(list[0])));
        std::vector<softhca::SendRequest> requests(list.size());
        std::transform(list.begin(), list.end(), requests.begin(), to_request);
        return to_posted(owned.post(requests));
    }
    void bind(std::uint64_t id, const Binding& binding) override {
        const auto& region = *RuntimeMr::of(binding.mr);
        const auto bound = RuntimeMw::of(binding.mw)
                               ->next_binding(region, binding.addr - region.iova(), binding.length,
                                              static_cast<softhca::Access>(binding.access));
        owned.bind(bound, {.id = id}).check();
    }

    void attach(const ibv_gid& gid, std::uint16_t lid) override {
        owned.attach_multicast(std::bit_cast<softhca::Gid>(gid), lid);
    }
    void detach(const ibv_gid& gid, std::uint16_t lid) override {
        owned.detach_multicast(std::bit_cast<softhca::Gid>(gid), lid);
    }
};

struct RuntimePd : PdWrapper {
    using PdWrapper::PdWrapper;
    Owner<Mr> register_memory(void* address, std::size_t length, unsigned access,
                              std::optional<std::uint64_t> iova) override {
        return std::make_unique<RuntimeMr>(softhca::MemoryRegion(
            owned, address, length, static_cast<softhca::Access>(access), {.iova = iova}));
    }
    Owner<Mw> create_window(ibv_mw_type type) override {
        return std::make_unique<RuntimeMw>(
            softhca::MemoryWindow(owned, static_cast<softhca::WindowType>(type)));
    }
    Owner<Ah> create_ah(const ibv_ah_attr& attr) override {
        return std::make_unique<RuntimeAh>(softhca::AddressHandle(owned, to_address(attr)));
    }
    Owner<Srq> create_srq(const SrqSpec& spec) override {
        return std::make_unique<RuntimeSrq>(owned, spec);
    }
    Owner<Qp> create_qp(const QpSpec& spec) override {
        return std::make_unique<RuntimeQp>(owned, spec);
    }
};

struct RuntimeContext : Context {
    RuntimeContext(const std::string& hca, Mode mode)
        : device(softhca::Device::open(hca, {.mode = static_cast<softhca::Mode>(mode)})) {
        if (device.transport() != softhca::Transport::roce || roce_route)
            return;
        const softhca::ProtectionDomain pd(device);
        softhca::CompletionQueue cq(device);
        roce_route = device.route_to(softhca::QueuePair(pd, {.send_cq = &cq}).endpoint()).global;
    }

    ibv_device_attr query_device() override {
        const auto ours = device.query();
        ibv_device_attr attr{};
#define COPY(field) attr.field = static_cast<decltype(attr.field)>(ours.field)
        COPY(max_mr_size), COPY(device_cap_flags), COPY(atomic_cap), COPY(phys_port_cnt);
        COPY(max_qp), COPY(max_qp_wr), COPY(max_sge), COPY(max_sge_rd), COPY(max_cq), COPY(max_cqe);
        COPY(max_mr), COPY(max_pd), COPY(max_mw), COPY(max_ah);
        COPY(max_qp_rd_atom), COPY(max_qp_init_rd_atom);
        COPY(max_mcast_grp), COPY(max_mcast_qp_attach), COPY(max_total_mcast_qp_attach);
        COPY(max_srq), COPY(max_srq_wr), COPY(max_srq_sge);
#undef COPY
        return attr;
    }
    ibv_port_attr query_port() override {
        const auto ours = device.query_port();
        ibv_port_attr attr{};
        attr.state = static_cast<ibv_port_state>(ours.state);
        attr.max_mtu = static_cast<ibv_mtu>(ours.max_mtu);
        attr.active_mtu = static_cast<ibv_mtu>(ours.active_mtu);
        attr.gid_tbl_len = static_cast<int>(ours.gid_table_length);
        attr.max_msg_sz = ours.max_message_size;
        attr.bad_pkey_cntr = ours.bad_pkey_count;
        attr.qkey_viol_cntr = ours.qkey_violation_count;
        attr.pkey_tbl_len = ours.pkey_table_length;
        attr.lid = ours.lid;
        attr.link_layer = ours.link_layer;
        return attr;
    }
    ibv_gid gid() override {
        return std::bit_cast<ibv_gid>(device.gid());
    }
    unsigned vectors() const override {
        return device.completion_vectors();
    }
    std::uint64_t clock() override {
        return device.clock();
    }
    int event_fd() const override {
        return device.event_fd();
    }
    Event wait_event() override {
        const auto event = device.next_event().value();
        // The others are port numbers.
        const bool is_cookie = event.element > UINT8_MAX;
        return {static_cast<ibv_event_type>(event.type),
                is_cookie ? object_of(event.element) : nullptr};
    }

    Owner<Pd> create_pd() override {
        return std::make_unique<RuntimePd>(softhca::ProtectionDomain(device));
    }
    Owner<Channel> create_channel() override {
        return std::make_unique<RuntimeChannel>(softhca::CompletionChannel(device));
    }
    Owner<Cq> create_cq(const CqSpec& spec) override {
        return std::make_unique<RuntimeCq>(device, spec);
    }
    Owner<Xrcd> open_xrcd(int fd, int flags) override {
        return std::make_unique<RuntimeXrcd>(softhca::XrcDomain(device, fd, flags));
    }
    Owner<Qp> open_qp(Xrcd& xrcd, std::uint32_t number) override {
        return std::make_unique<RuntimeQp>(xrcd, number);
    }

    softhca::Device device;
};

Owner<Context> open(const std::string& hca, Mode mode) {
    return std::make_unique<RuntimeContext>(hca, mode);
}

const bool added = back_ends().emplace(Api::runtime, open).second;

} // namespace
} // namespace verbs

// SPDX-License-Identifier: MIT
#include "support/verbs/rig.hpp"

#include <fmt/format.h>

#include <cstring>

namespace verbs {
namespace {

/// Scenarios are short, so only a key's first use goes to the engine, unless the caller says.
[[maybe_unused]] const int maps_early = setenv("SOFTHCA_MAP_AFTER", "1", 0);

Setting generate_setting(Each::Scope scope) {
    const char* const only = std::getenv("SOFTHCA_TEST_ONLY_MODE");
    const bool doorbell = only && scope != Each::api_only && std::string_view(only) == "doorbell";
    const Mode chosen = doorbell ? Mode::doorbell : Mode::direct;
    std::vector<Setting> settings;
    for (const auto& [api, opener] : back_ends()) {
        for (const auto mode : {Mode::direct, Mode::doorbell, Mode::kernel}) {
            if (((scope == Each::api_only || only) && mode != chosen) ||
                (scope == Each::mode_only && api != back_ends().rbegin()->first))
                continue;
            const Setting setting{api, mode};
            settings.push_back(setting);
            if (scope == Each::everywhere)
                settings.push_back(setting.on(setting.first));
        }
    }
    if (const char* device = std::getenv("SOFTHCA_TEST_DEVICE"))
        settings = {{Api::runtime, Mode::libibverbs, device, device}};
    return GENERATE_COPY(from_range(settings));
}

std::uint64_t direct_requests(const Node& node) {
    return node.setting.mode == Mode::libibverbs ? 0 : host::counter(node.hca, "direct_requests");
}

std::string describe(const Setting& setting) {
    constexpr const char* apis[] = {"the runtime", "ibv_post_send", "ibv_wr_*"};
    return fmt::format("through {} in the {} mode, from {} to {}",
                       apis[static_cast<int>(setting.api)], name(setting.mode), setting.first,
                       setting.second);
}

void require_posted(Posted posted) {
    if (posted.error)
        host::fail(posted.error, fmt::format("post of entry {}", posted.count));
}

void require_success(const Completion& done) {
    if (done.status != success)
        throw std::runtime_error("while warming: " + Catch::Detail::stringify(done));
}

void await_readable(int fd, const char* what) {
    if (!host::readable(fd, host::patience()))
        throw std::runtime_error(fmt::format("no {} came", what));
}

} // namespace

Each::Each(Scope scope)
    : Setting(generate_setting(scope)),
      description_(Catch::MessageBuilder{"Each", CATCH_INTERNAL_LINEINFO, Catch::ResultWas::Info}
                   << describe(*this)) {}

Request send_wr(std::uint64_t id, Sges local) {
    return {id, IBV_WR_SEND, std::move(local)};
}

Request write_wr(std::uint64_t id, Sges local, Remote remote) {
    return {id, IBV_WR_RDMA_WRITE, std::move(local), remote};
}

Request read_wr(std::uint64_t id, Sges local, Remote remote) {
    return {id, IBV_WR_RDMA_READ, std::move(local), remote};
}

Request add_wr(std::uint64_t id, ibv_sge local, Remote remote, std::uint64_t add) {
    Request request{id, IBV_WR_ATOMIC_FETCH_AND_ADD, {local}, remote};
    request.compare_add = add;
    return request;
}

Request swap_wr(std::uint64_t id, ibv_sge local, Remote remote, std::uint64_t compare,
                std::uint64_t swap) {
    Request request{id, IBV_WR_ATOMIC_CMP_AND_SWP, {local}, remote};
    request.compare_add = compare;
    request.swap = swap;
    return request;
}

Request with_imm(Request request, std::uint32_t imm) {
    request.opcode =
        request.opcode == IBV_WR_SEND ? IBV_WR_SEND_WITH_IMM : IBV_WR_RDMA_WRITE_WITH_IMM;
    request.imm = imm;
    return request;
}

Request with_flags(Request request, unsigned flags) {
    request.flags |= flags;
    return request;
}

Request unsignalled(Request request) {
    request.flags &= ~unsigned{IBV_SEND_SIGNALED};
    return request;
}

void post(Qp& qp, const Request& request) {
    require_posted(qp.try_post({request}));
}

void post(Qp& qp, const std::vector<Request>& list) {
    require_posted(qp.try_post(list));
}

void receive(ReceiveQueue& queue, std::uint64_t id, Sges local) {
    require_posted(queue.try_receive({Receive{id, std::move(local)}}));
}

Outcomes series(std::uint64_t first, std::uint64_t last, ibv_wc_status status) {
    Outcomes all;
    for (auto id = first; id <= last; ++id)
        all.push_back({id, status});
    return all;
}

Completion next(Cq& cq) {
    std::optional<Completion> done;
    if (!host::eventually([&] { return (done = cq.poll()).has_value(); }))
        throw std::runtime_error("no completion came");
    return *done;
}

Outcomes next(Cq& cq, std::size_t count) {
    Outcomes all;
    try {
        while (all.size() < count) {
            const auto done = next(cq);
            all.push_back({done.wr_id, done.status});
        }
    } catch (const std::runtime_error& failure) {
        throw std::runtime_error(
            fmt::format("{} after {}", failure.what(), Catch::Detail::stringify(all)));
    }
    return all;
}

bool empty(Cq& cq) {
    const auto done = cq.poll();
    if (done)
        UNSCOPED_INFO("the CQ held " << Catch::Detail::stringify(*done));
    return !done;
}

std::string pattern(std::size_t length, unsigned seed) {
    std::string bytes(length, 0);
    std::uint32_t state = seed;
    for (auto& byte : bytes) {
        state = state * 1664525 + 1013904223;
        byte = static_cast<char>(state >> 24 | 1);
    }
    return bytes;
}

ibv_ah_attr route_to(std::uint16_t lid) {
    ibv_ah_attr route{};
    route.dlid = lid;
    route.port_num = 1;
    return route;
}

Transition::Transition(ibv_qp_type type, ibv_qp_state state, const Path& path, Address peer) {
    const bool datagram = type == IBV_QPT_UD;
    const bool requests = type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND;
    const bool responds = type == IBV_QPT_RC || type == IBV_QPT_XRC_RECV;

    attr.qp_state = state;
    attr.port_num = 1;
    attr.pkey_index = path.pkey_index;
    attr.qkey = default_qkey;
    attr.qp_access_flags = path.access;
    attr.ah_attr = route_to(peer.lid);
    attr.ah_attr.sl = path.sl;
    attr.dest_qp_num = peer.qp_num;
    attr.path_mtu = path.mtu;
    attr.rq_psn = attr.sq_psn = path.psn;
    attr.max_rd_atomic = path.rd_atomic;
    attr.max_dest_rd_atomic = path.dest_rd_atomic;
    attr.min_rnr_timer = path.min_rnr_timer;
    attr.timeout = path.timeout;
    attr.retry_cnt = path.retry_cnt;
    attr.rnr_retry = path.rnr_retry;

    if (state == IBV_QPS_INIT)
        mask |= IBV_QP_PKEY_INDEX | IBV_QP_PORT | (datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
    if (state == IBV_QPS_RTR && !datagram)
        mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    if (state == IBV_QPS_RTR && responds)
        mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    if (state == IBV_QPS_RTS)
        mask |= IBV_QP_SQ_PSN | (requests || responds ? IBV_QP_TIMEOUT : 0);
    if (state == IBV_QPS_RTS && requests)
        mask |= IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
}

void bring_up(Qp& qp, ibv_qp_type type, Address peer, const Path& path, ibv_qp_state last) {
    for (const auto state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
        if (state > last)
            break;
        const Transition step{type, state, path, peer};
        qp.modify(step.attr, step.mask);
    }
}

void move_to(Qp& qp, ibv_qp_state state) {
    ibv_qp_attr attr{};
    attr.qp_state = state;
    qp.modify(attr, IBV_QP_STATE);
}

void start_draining(Qp& qp) {
    ibv_qp_attr attr{};
    attr.qp_state = IBV_QPS_SQD;
    attr.en_sqd_async_notify = 1;
    qp.modify(attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY);
}

void shorten_retries(Qp& qp) {
    ibv_qp_attr attr{};
    attr.timeout = 8;
    attr.retry_cnt = 2;
    move_to(qp, IBV_QPS_SQD);
    qp.modify(attr, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT);
    move_to(qp, IBV_QPS_RTS);
}

ibv_qp_state state_of(Qp& qp) {
    return qp.query().qp_state;
}

Node::Node(const Setting& where, const std::string& hca_name, const NodeSpec& spec)
    : setting(where), hca(hca_name), context(where.open(hca)), lid(context->query_port().lid),
      pd(context->create_pd()), memory(spec.memory),
      mr(pd->register_memory(memory.data(), memory.size(), spec.access)),
      channel(context->create_channel()),
      send_cq(context->create_cq({spec.cq_entries, channel.get(), 0, spec.timestamps})),
      recv_cq(context->create_cq({spec.cq_entries, channel.get(), 0, spec.timestamps})) {}

ibv_sge Node::at(std::size_t offset, std::size_t length) const {
    return {remote(offset).addr, static_cast<std::uint32_t>(length), mr->lkey()};
}

Remote Node::remote(std::size_t offset) const {
    return {reinterpret_cast<std::uintptr_t>(memory.data()) + std::uint64_t{offset}, mr->rkey()};
}

void Node::store(std::size_t offset, std::string_view bytes) const {
    bytes.copy(memory.data() + offset, bytes.size());
}

bool Node::holds(std::size_t offset, std::string_view bytes) const {
    return std::string_view{memory.data() + offset, bytes.size()} == bytes;
}

bool Node::blank(std::size_t offset, std::size_t length) const {
    return holds(offset, std::string(std::min(length, memory.size() - offset), 0));
}

std::uint64_t& Node::word(std::size_t offset) const {
    return *reinterpret_cast<std::uint64_t*>(memory.data() + offset);
}

Owner<Qp> Node::make_qp(QpSpec spec) const {
    if (spec.type != IBV_QPT_XRC_RECV && !spec.send_cq)
        spec.send_cq = send_cq.get();
    if (spec.type != IBV_QPT_XRC_RECV && spec.type != IBV_QPT_XRC_SEND && !spec.recv_cq)
        spec.recv_cq = recv_cq.get();
    return pd->create_qp(spec);
}

Event Node::event() const {
    await_readable(context->event_fd(), "asynchronous event");
    return context->wait_event();
}

bool Node::no_event() const {
    if (!host::readable(context->event_fd()))
        return true;
    UNSCOPED_INFO("there was " << Catch::Detail::stringify(context->wait_event()));
    return false;
}

Cq* Node::woken() const {
    await_readable(channel->fd(), "completion event");
    return channel->wait();
}

bool Node::asleep() const {
    return !host::readable(channel->fd());
}

End::End(const Setting& where, const std::string& hca_name, const NodeSpec& node, QpSpec spec,
         const std::optional<SrqSpec>& shared)
    : Node(where, hca_name, node), srq(shared ? pd->create_srq(*shared) : nullptr) {
    spec.srq = srq.get();
    qp = make_qp(spec);
}

void End::receive(std::uint64_t id, Sges local) const {
    verbs::receive(srq ? static_cast<ReceiveQueue&>(*srq) : *qp, id, std::move(local));
}

ibv_wc_status End::run(const Request& request) const {
    post(request);
    const auto done = sent();
    if (done.wr_id != request.id)
        throw std::runtime_error(fmt::format("request {} was answered by {}", request.id,
                                             Catch::Detail::stringify(done)));
    return done.status;
}

Pair::Pair(const Setting& setting, const PairSpec& pair_spec)
    : spec(pair_spec), a(setting, setting.first, spec.node, spec.qp),
      b(setting, setting.second, spec.node, spec.qp, spec.srq) {
    connect(*a.qp, *b.qp);
}

void Pair::reconnect() {
    move_to(*a.qp, IBV_QPS_RESET);
    move_to(*b.qp, IBV_QPS_RESET);
    connect(*a.qp, *b.qp);
}

std::pair<Owner<Qp>, Owner<Qp>> Pair::add_connection() {
    auto shared = spec.qp;
    shared.srq = b.srq.get();
    std::pair qps{a.make_qp(spec.qp), b.make_qp(shared)};
    connect(*qps.first, *qps.second);
    return qps;
}

void Pair::connect(Qp& from, Qp& to) {
    bring_up(from, spec.qp.type, {b.lid, to.number()}, spec.a);
    bring_up(to, spec.qp.type, {a.lid, from.number()}, spec.b);
    if (a.setting.mode != Mode::direct || spec.qp.type == IBV_QPT_UD || !spec.warm) {
        direct_requests_ = direct_requests(a);
        return;
    }

    const auto last = a.memory.size() - 8;
    const auto local = a.at(last, 8);
    const bool fetches = spec.qp.type == IBV_QPT_RC && spec.a.rd_atomic && spec.b.dest_rd_atomic;
    std::vector requests{send_wr(0, {local})};
    if (spec.b.access & IBV_ACCESS_REMOTE_WRITE)
        requests.push_back(write_wr(0, {local}, b.remote(last)));
    if (spec.b.access & IBV_ACCESS_REMOTE_READ && fetches)
        requests.push_back(read_wr(0, {local}, b.remote(last)));
    if (spec.b.access & IBV_ACCESS_REMOTE_ATOMIC && fetches)
        requests.push_back(add_wr(0, local, b.remote(last), 0));

    repeat_until_direct(requests.size(), [&] {
        receive(b.srq ? static_cast<ReceiveQueue&>(*b.srq) : to, 0, {b.at(last, 8)});
        for (const auto& request : requests) {
            post(from, request);
            require_success(a.sent());
        }
        require_success(b.received());
    });
}

void Pair::warm(const Request& request) {
    repeat_until_direct(1, [&] {
        a.post(request);
        require_success(a.sent());
    });
}

void Pair::repeat_until_direct(std::uint64_t requests, const std::function<void()>& round) {
    direct_requests_ = direct_requests(a);
    for (int rounds = 0; rounds < 1000; ++rounds) {
        round();
        const auto before = std::exchange(direct_requests_, direct_requests(a));
        if (direct_requests_ - before == (a.setting.mode == Mode::direct ? requests : 0))
            return;
    }
    throw std::runtime_error("the requests never took the path of their mode");
}

bool Pair::took_lane(std::uint64_t requests) const {
    const auto count = direct_requests(a) - direct_requests_;
    UNSCOPED_INFO(count << " requests took a lane");
    return count == (a.setting.mode == Mode::direct ? requests : 0);
}

} // namespace verbs

std::string Catch::StringMaker<ibv_wc_status>::convert(const ibv_wc_status& value) {
    constexpr const char* names[] = {
        "SUCCESS",        "LOC_LEN_ERR", "LOC_QP_OP_ERR", "LOC_EEC_OP_ERR",   "LOC_PROT_ERR",
        "WR_FLUSH_ERR",   "MW_BIND_ERR", "BAD_RESP_ERR",  "LOC_ACCESS_ERR",   "REM_INV_REQ_ERR",
        "REM_ACCESS_ERR", "REM_OP_ERR",  "RETRY_EXC_ERR", "RNR_RETRY_EXC_ERR"};
    return value < std::size(names) ? names[value] : fmt::format("status {}", +value);
}

std::string Catch::StringMaker<verbs::Completion>::convert(const verbs::Completion& value) {
    return fmt::format("{}: {} (opcode {}, {} bytes, QP {}, vendor_err {:#x})", value.wr_id,
                       Detail::stringify(value.status), +value.opcode, value.byte_len, value.qp_num,
                       value.vendor_err);
}

std::string Catch::StringMaker<verbs::Event>::convert(const verbs::Event& value) {
    return fmt::format("event {} of {}", +value.type, fmt::ptr(value.object));
}

std::string Catch::StringMaker<verbs::Outcome>::convert(const verbs::Outcome& value) {
    return fmt::format("{}: {}", value.id, Detail::stringify(value.status));
}

std::string Catch::StringMaker<verbs::Posted>::convert(const verbs::Posted& value) {
    return fmt::format("{} after {} entries", std::strerror(value.error), value.count);
}

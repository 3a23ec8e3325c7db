// SPDX-License-Identifier: MIT
// Connections through librdmacm. It is given only the QP's number, and the QP is moved from state
// to state here, so that the QP may be of either back end.
#pragma once

#include <softhca/detail/libibverbs/rdma_id.hpp>

#include <sys/epoll.h>
#include <sys/eventfd.h>

namespace softhca::detail::ibv {

class RdmaSession final : public CmSession {
public:
    /// The active side.
    RdmaSession(const Device& device, const SocketAddress& server, const Call& call)
        : id_(Internals::state(device), fmt::format("connect to {}", server)), data_(call.data),
          timeout_ms_(
              static_cast<int>(call.timeout.count() < 0
                                   ? INT_MAX
                                   : std::clamp<std::int64_t>(call.timeout.count(), 1, INT_MAX))) {
        // On InfiniBand and RoCE, rdma_cm's own header takes the rest of a REQ's field.
        check_size(call.data, is_iwarp() ? SOFTHCA_CM_MAX_DATA : SOFTHCA_CM_CONNECT_DATA - 36);
        greeting.peer = server.host();
        id_.create();
        watch(id_.fd());
        if (rdma_resolve_addr(id_.get(), nullptr, const_cast<sockaddr*>(&server.get()),
                              timeout_ms_) != 0)
            id_.refuse(errno == ENODEV || errno == ENETUNREACH || errno == EADDRNOTAVAIL
                           ? EHOSTUNREACH
                           : errno);
    }

    /// The passive side.
    RdmaSession(std::shared_ptr<Context> context, const RdmaEvent& request)
        : id_(std::move(context), "answer a request"), terms_(request) {
        id_.adopt(request.id);
        watch(id_.fd());
        greeting = {SocketAddress(*rdma_get_peer_addr(request.id)).host(), request.data,
                    request.id->port_num};
    }

    int fd() const noexcept override { return epoll_.get(); }

    std::optional<CmNews> next(QueuePair& qp, const PathOptions& path) override {
        while (const auto event = id_.next_event()) {
            if (auto news = established_ ? follow(*event) : advance(*event, qp, path))
                return news;
        }
        return std::nullopt;
    }

    void accept(QueuePair& qp, const PathOptions& path, const PrivateData& data) override {
        id_.action = fmt::format("accept a connection from {}", greeting.peer);
        check_size(data, is_iwarp() ? SOFTHCA_CM_MAX_DATA : SOFTHCA_CM_ACCEPT_DATA);
        if (!is_iwarp()) {
            take_port(qp);
            make_ready(qp, path);
        }
        rdma_conn_param reply = offer(qp, path, data);
        // That fails if the peer has given up, which is no fault of the server's.
        if (rdma_accept(id_.get(), &reply) != 0)
            throw_rejected(RejectReason::timeout, {});
    }

    void answer(const QueuePair&, const PrivateData&) override { id_.refuse(EPROTOTYPE); }

    void reject(const PrivateData& data) override {
        check_size(data, is_iwarp() ? SOFTHCA_CM_MAX_DATA : SOFTHCA_CM_REJECT_DATA);
        rdma_reject(id_.get(), data.bytes().data(), static_cast<std::uint8_t>(data.bytes().size()));
    }

    void disconnect(const PrivateData& data) override {
        if (!data.bytes().empty())
            id_.refuse(EMSGSIZE, "rdma_cm carries no private data in a disconnection");
        end();
    }

    void time_out() const override { id_.refuse(ETIMEDOUT); }

private:
    bool is_iwarp() const noexcept { return id_.context->transport == Transport::iwarp; }

    void check_size(const PrivateData& data, int limit) const {
        if (data.bytes().size() > static_cast<std::size_t>(limit))
            id_.refuse(EMSGSIZE, fmt::format("the message holds {} bytes of private data", limit));
    }

    void watch(int descriptor) {
        if (!epoll_)
            epoll_ = Fd(::epoll_create1(EPOLL_CLOEXEC));
        epoll_event event{EPOLLIN, {}};
        id_.check(epoll_ && descriptor >= 0
                      ? ::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor, &event)
                      : -1);
    }

    /// Tells or answers the peer, and leaves fd() readable for good.
    void end() {
        rdma_disconnect(id_.get());
        ended_ = Fd(::eventfd(1, EFD_CLOEXEC));
        watch(ended_.get());
    }

    [[noreturn]] void throw_rejected(RejectReason reason, const PrivateData& data) const {
        throw Rejected(fmt::format("{}: cannot {}", id_.context->name, id_.action), reason, data);
    }

    std::uint8_t rd_atomic(const PathOptions& path, std::uint8_t peers) const noexcept {
        return std::min({path.rd_atomic, id_.context->limits.max_rd_atomic, peers});
    }

    rdma_conn_param offer(const QueuePair& qp, const PathOptions& path,
                          const PrivateData& data) const {
        rdma_conn_param offered{};
        offered.private_data = data.bytes().empty() ? nullptr : data.bytes().data();
        offered.private_data_len = static_cast<std::uint8_t>(data.bytes().size());
        offered.responder_resources = rd_atomic(path, terms_.responder_resources);
        offered.initiator_depth = rd_atomic(path, terms_.initiator_depth);
        offered.flow_control = 1;
        offered.retry_count = path.retry_count;
        offered.rnr_retry_count = path.rnr_retry;
        offered.srq = Internals::state(qp)->srq != nullptr;
        offered.qp_num = qp.number();
        return offered;
    }

    ibv_qp_attr attributes_for(ibv_qp_state state) const {
        ibv_qp_attr attr{};
        attr.qp_state = state;
        int mask = 0;
        if (rdma_init_qp_attr(id_.get(), &attr, &mask) != 0)
            throw_rejected(RejectReason::timeout, {});
        return attr;
    }

    /// The route decides the port and the partition.
    void take_port(QueuePair& qp) const {
        const ibv_qp_attr attr = attributes_for(IBV_QPS_INIT);
        qp.modify({.state = QpState::init, .pkey_index = attr.pkey_index, .port = attr.port_num});
    }

    void make_ready(QueuePair& qp, const PathOptions& path) const {
        const ibv_qp_attr route = attributes_for(IBV_QPS_RTR);
        qp.modify({.state = QpState::rtr,
                   .address = to_address(route.ah_attr),
                   .path_mtu = static_cast<Mtu>(route.path_mtu),
                   .dest_qp_number = route.dest_qp_num,
                   .rq_psn = route.rq_psn,
                   .max_dest_rd_atomic = rd_atomic(path, terms_.responder_resources),
                   .min_rnr_timer = path.min_rnr_timer});
        qp.modify({.state = QpState::rts,
                   .sq_psn = attributes_for(IBV_QPS_RTS).sq_psn,
                   .timeout = path.timeout,
                   .retry_count = path.retry_count,
                   .rnr_retry = path.rnr_retry,
                   .max_rd_atomic = rd_atomic(path, terms_.initiator_depth)});
    }

    void request(QueuePair& qp, const PathOptions& path) {
        if (!is_iwarp())
            take_port(qp);
        rdma_conn_param offered = offer(qp, path, data_);
        if (rdma_connect(id_.get(), &offered) == 0) {
            is_active_ = true;
            return;
        }
        if (errno == ECONNREFUSED)
            throw_rejected(RejectReason::no_listener, {});
        id_.refuse(errno);
    }

    RejectReason reason_of(const RdmaEvent& event) const noexcept {
        if (!is_iwarp())
            return static_cast<RejectReason>(event.status);
        return event.status == -ECONNREFUSED && event.data.bytes().empty()
                   ? RejectReason::no_listener
                   : RejectReason::consumer;
    }

    /// An event of the handshake.
    std::optional<CmNews> advance(const RdmaEvent& event, QueuePair& qp, const PathOptions& path) {
        switch (event.type) {
        case RDMA_CM_EVENT_ADDR_RESOLVED:
            id_.require_own_device(EHOSTUNREACH);
            id_.check(rdma_resolve_route(id_.get(), timeout_ms_));
            return std::nullopt;
        case RDMA_CM_EVENT_ROUTE_RESOLVED:
            request(qp, path);
            return std::nullopt;
        case RDMA_CM_EVENT_CONNECT_RESPONSE:
            terms_ = event;
            make_ready(qp, path);
            if (rdma_establish(id_.get()) != 0)
                throw_rejected(RejectReason::timeout, {});
            [[fallthrough]];
        case RDMA_CM_EVENT_ESTABLISHED:
            if (is_active_)
                greeting.data = event.data;
            // On iWARP the kernel has moved the QP.
            if (is_iwarp())
                Internals::state(qp)->note_state(QpState::rts);
            established_ = true;
            id_.action = "disconnect";
            return CmNews{CmNews::established};
        case RDMA_CM_EVENT_REJECTED:
            throw_rejected(reason_of(event), event.data);
        case RDMA_CM_EVENT_CONNECT_ERROR:
        case RDMA_CM_EVENT_DISCONNECTED:
            throw_rejected(RejectReason::timeout, {});
        case RDMA_CM_EVENT_UNREACHABLE:
            id_.refuse(event.status == -ETIMEDOUT ? ETIMEDOUT : EHOSTUNREACH);
        case RDMA_CM_EVENT_ADDR_ERROR:
        case RDMA_CM_EVENT_ROUTE_ERROR:
            id_.refuse(EHOSTUNREACH);
        case RDMA_CM_EVENT_DEVICE_REMOVAL:
            id_.refuse(ENODEV);
        default:
            return std::nullopt;
        }
    }

    /// An event of the connection. A peer that gave up just as it was made rejects it.
    std::optional<CmNews> follow(const RdmaEvent& event) {
        const bool removed = event.type == RDMA_CM_EVENT_DEVICE_REMOVAL;
        if (!removed && event.type != RDMA_CM_EVENT_DISCONNECTED &&
            event.type != RDMA_CM_EVENT_REJECTED)
            return std::nullopt;
        end();
        return CmNews{removed ? CmNews::removed : CmNews::disconnected};
    }

    RdmaId id_;
    Fd epoll_;
    Fd ended_;
    PrivateData data_;
    /// The peer's request or reply. Until then, it limits nothing.
    RdmaEvent terms_{{}, 0, nullptr, {}, UINT8_MAX, UINT8_MAX};
    int timeout_ms_ = 0;
    bool is_active_ = false;
    bool established_ = false;
};

class RdmaListener final : public CmListener {
public:
    RdmaListener(const Device& device, const SocketAddress& address, std::uint32_t backlog)
        : id_(Internals::state(device), fmt::format("listen on {}", address)) {
        if (backlog < 1 || backlog > SOFTHCA_CM_MAX_BACKLOG)
            id_.refuse(EINVAL, fmt::format("the backlog must be from 1 to {}",
                                           int{SOFTHCA_CM_MAX_BACKLOG}));
        id_.create();
        if (rdma_bind_addr(id_.get(), const_cast<sockaddr*>(&address.get())) != 0)
            id_.refuse(errno == ENODEV ? EADDRNOTAVAIL : errno);
        id_.require_own_device(EADDRNOTAVAIL);
        id_.check(rdma_listen(id_.get(), static_cast<int>(backlog)));
        service = ntohs(rdma_get_src_port(id_.get()));
        id_.action = fmt::format("take a request for port {}", service);
    }

    int fd() const noexcept override { return id_.fd(); }

    std::unique_ptr<CmSession> take() override {
        // No other thread may read a request's events before it has its own channel.
        const std::lock_guard guard(lock_);
        while (const auto event = id_.next_event()) {
            removed_ |= event->type == RDMA_CM_EVENT_DEVICE_REMOVAL;
            if (event->type != RDMA_CM_EVENT_CONNECT_REQUEST)
                continue;
            // A wildcard address hears every device. Dropping a request rejects it.
            auto session = std::make_unique<RdmaSession>(id_.context, *event);
            if (!id_.other_device(*event->id))
                return session;
        }
        if (removed_)
            id_.refuse(ENODEV);
        return nullptr;
    }

private:
    RdmaId id_;
    std::mutex lock_;
    bool removed_ = false;
};

inline std::unique_ptr<CmSession> connect(const Device& device, const SocketAddress& server,
                                          const Call& call) {
    return std::make_unique<RdmaSession>(device, server, call);
}

inline std::unique_ptr<CmListener> listen(const Device& device, const SocketAddress& address,
                                          std::uint32_t backlog) {
    return std::make_unique<RdmaListener>(device, address, backlog);
}

inline const bool is_cm_registered = (rdma_cm = {connect, listen}, true);

} // namespace softhca::detail::ibv

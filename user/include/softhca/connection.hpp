// SPDX-License-Identifier: MIT
// A QP that the connection manager has connected, and connect(). See listener.hpp for the other
// side.
#pragma once

#include <softhca/detail/module_cm.hpp>
#include <softhca/format.hpp>

#ifdef SOFTHCA_LIBIBVERBS
#include <softhca/detail/libibverbs/rdma_cm.hpp>
#endif

#include <bit>

namespace softhca {

/// For connecting and for accepting.
struct ConnectionOptions {
    PrivateData private_data{}; ///< Sent to the peer.
    /// For the whole handshake.
    std::chrono::milliseconds timeout{10'000};
    /// RC or UC. Accepting takes the listener's.
    QpType type = QpType::rc;
    QpCapacity capacity{.max_inline_data = 64}; ///< That of its QP.
    /// Objects to share, which must outlive the connection. By default it makes its own PD and CQ.
    const ProtectionDomain* pd = nullptr;
    CompletionQueue* cq = nullptr; ///< Likewise. With it, Connection::wait() cannot be used.
    /// Likewise. By default the QP has a receive queue of its own.
    SharedReceiveQueue* srq = nullptr;
    /// The MTU and SL are those of the path, and so are the P_Key and the port when accepting.
    PathOptions path{};
};

/// Where a Connection stands. It only moves forwards.
enum class ConnectionState : std::uint8_t {
    connecting,  ///< The handshake is under way. The QP takes receives, but no sends.
    established, ///< The QP is ready to send.
    closed, ///< Either side has disconnected, or the handshake failed. The QP has been flushed.
};

/// As the enumerator is spelt.
inline std::string to_string(ConnectionState state) {
    return detail::name_of(state, {"connecting", "established", "closed"});
}

/// Dropping it disconnects. When it closes its QP goes to the error state, which flushes it.
///
/// Threads: one at a time. Its QP and CQ follow their own rules.
class Connection {
public:
    /// An empty one.
    Connection() = default;

    /// False if it is empty.
    explicit operator bool() const noexcept { return state_ != nullptr; }
    /// Its own, or the one in its options.
    const ProtectionDomain& pd() const noexcept { return *state_->options.pd; }
    /// Its own, or the one in its options. It serves both queues.
    CompletionQueue& cq() const noexcept { return *state_->options.cq; }
    /// For posting.
    QueuePair& qp() const noexcept { return state_->qp; }
    /// The port, or the IP address, at the other end.
    const Peer& peer() const noexcept { return state_->greeting.peer; }
    /// What the peer sent when it connected or accepted.
    const PrivateData& private_data() const noexcept { return state_->greeting.data; }
    /// What it sent when it disconnected.
    const PrivateData& disconnect_data() const noexcept { return state_->farewell; }
    /// As of the latest update().
    ConnectionState state() const noexcept { return state_->phase; }
    /// Readable when update() has something to do, and from when the connection is closed.
    int fd() const noexcept { return state_->session ? state_->session->fd() : -1; }

    /// Acts on what the peer has said, without waiting. Throws if the handshake has failed.
    ConnectionState update() {
        State& state = *detail::Internals::state(*this);
        try {
            if (std::exchange(state.unanswered, false) && state.session)
                state.session->accept(state.qp, state.options.path, state.options.private_data);
            while (state.phase != ConnectionState::closed) {
                const auto news = state.session->next(state.qp, state.options.path);
                if (!news)
                    break;
                handle(*news);
            }
            if (state.phase == ConnectionState::connecting && state.deadline.has_passed())
                state.session->time_out();
        } catch (const std::system_error&) {
            close();
            state.session.reset();
            throw;
        }
        return state.phase;
    }

    /// Waits for the end of the handshake. The peer may have disconnected again by then.
    void finish_handshake() {
        while (update() == ConnectionState::connecting)
            state_->deadline.wait(fd());
    }

    /// Does not wait, neither for the peer nor for requests that are still in the send queue.
    void disconnect(const PrivateData& data = {}) {
        State& state = *detail::Internals::state(*this);
        if (state.phase == ConnectionState::connecting)
            state.session.reset();
        else if (update() == ConnectionState::established)
            state.session->disconnect(data);
        close();
    }

    /// False if the connection is still open after `timeout`.
    [[nodiscard]] bool wait_for_disconnect(std::chrono::milliseconds timeout = forever) {
        const detail::Deadline deadline(timeout);
        while (update() != ConnectionState::closed)
            if (!deadline.wait(fd()))
                return false;
        return true;
    }

    /// The next completion of the connection's own CQ, or nothing once the peer has gone. It polls
    /// briefly and then sleeps. Throws for a request that failed, and ETIMEDOUT.
    std::optional<Completion> next_completion(std::chrono::milliseconds timeout = forever) {
        State& state = *detail::Internals::state(*this);
        if (!state.channel)
            state.context->refuse(EINVAL, waiting, "the CQ is shared; poll it instead");
        const detail::Deadline deadline(timeout);
        const auto spin_end =
            std::min(deadline.at(), detail::Deadline::Clock::now() + detail::spin_time);
        Completion completion{};
        do {
            if (poll(completion))
                return judge(completion);
        } while (detail::Deadline::Clock::now() < spin_end);

        for (;;) {
            const bool closed = update() == ConnectionState::closed;
            if (const std::errc error = cq().arm(); error != std::errc{})
                refuse_wait(static_cast<int>(error));
            if (poll(completion))
                return judge(completion);
            if (closed)
                return ended();
            std::array descriptors{pollfd{state.channel.fd(), POLLIN, 0}, pollfd{fd(), POLLIN, 0}};
            if (!deadline.wait(descriptors))
                state.context->refuse(ETIMEDOUT, waiting, "none came in time");
            if (descriptors[0].revents != 0)
                if (const auto error = attempt([&] { state.channel.next_event({}); }))
                    refuse_wait(error.value());
        }
    }

    /// The same, for when the peer should not go: that throws ENOTCONN.
    Completion wait(std::chrono::milliseconds timeout = forever) {
        if (const auto completion = next_completion(timeout))
            return *completion;
        state_->context->refuse(ENOTCONN, waiting, "the connection has been closed");
    }

private:
    static constexpr std::string_view waiting = "wait for a completion";

    struct State {
        std::shared_ptr<detail::Context> context;
        ConnectionOptions options;
        detail::Deadline deadline;
        ProtectionDomain own_pd{};
        CompletionChannel channel{};
        CompletionQueue own_cq{};
        QueuePair qp{};
        std::unique_ptr<detail::CmSession> session{};
        ConnectionState phase = ConnectionState::connecting;
        bool unanswered = false;
        bool removed = false;
        detail::Greeting greeting{};
        PrivateData farewell{};
    };

    /// Makes the QP, in the init state.
    Connection(const Device& device, const ConnectionOptions& wanted)
        : state_(new State{detail::Internals::state(device), wanted,
                           detail::Deadline(wanted.timeout)}) {
        State& state = *state_;
        ConnectionOptions& options = state.options;
        if (options.type != QpType::rc && options.type != QpType::uc)
            state.context->refuse(EPROTOTYPE, "make a connection",
                                  "it must be RC or UC; UD uses resolve() and answer()");
        if (!options.pd) {
            state.own_pd = ProtectionDomain(device);
            options.pd = &state.own_pd;
        }
        if (!options.cq) {
            const std::uint32_t receives =
                options.srq ? options.srq->max_wr() : options.capacity.max_recv_wr;
            // Other providers round a queue's depth up in their own ways, to less than twice that.
            const std::uint32_t entries =
                std::min((depth(options.capacity.max_send_wr) + depth(receives)) *
                             (state.context->adapter ? 2 : 1),
                         state.context->limits.max_cqe);
            state.channel = CompletionChannel(device);
            state.own_cq = CompletionQueue(device, {entries, state.channel.fd()});
            options.cq = &state.own_cq;
        }
        state.qp = QueuePair(*options.pd, {.type = options.type,
                                           .send_cq = options.cq,
                                           .srq = options.srq,
                                           .capacity = options.capacity});
        state.qp.modify({.state = QpState::init,
                         .pkey_index = options.path.pkey_index,
                         .port = options.path.port,
                         .access = options.path.access});
    }

    /// What a queue gets. If it asks for too much, creating the QP says so.
    std::uint32_t depth(std::uint32_t wanted) const noexcept {
        return std::bit_ceil(std::min(wanted, state_->context->limits.max_wr));
    }

    void adopt(std::unique_ptr<detail::CmSession> session) noexcept {
        state_->greeting = session->greeting;
        state_->session = std::move(session);
    }

    void handle(const detail::CmNews& news) {
        State& state = *state_;
        if (news.kind == detail::CmNews::established) {
            state.greeting = state.session->greeting;
            state.phase = ConnectionState::established;
            return;
        }
        state.farewell = news.farewell;
        state.removed = news.kind == detail::CmNews::removed;
        close();
    }

    void close() noexcept {
        if (std::exchange(state_->phase, ConnectionState::closed) != ConnectionState::closed)
            // This fails only if the QP has gone with its HCA.
            static_cast<void>(attempt([&] { qp().modify({.state = QpState::error}); }));
    }

    [[noreturn]] void refuse_wait(int error) const {
        state_->context->refuse(error == EIO ? ENODEV : error, waiting,
                                error == EOVERFLOW ? "the CQ has overrun" : "");
    }

    bool poll(Completion& completion) {
        const PollResult result = cq().poll({&completion, 1});
        if (result.error != std::errc{})
            refuse_wait(static_cast<int>(result.error));
        return result.count != 0;
    }

    std::optional<Completion> ended() const {
        if (state_->removed)
            refuse_wait(ENODEV);
        return std::nullopt;
    }

    std::optional<Completion> judge(const Completion& completion) {
        if (completion.ok())
            return completion;
        const detail::BorrowedDevice device(state_->context);
        if (device.get().is_removed())
            refuse_wait(ENODEV);
        // There, the end of the TCP stream flushes the QP before rdma_cm tells of it.
        if (completion.status == Status::flushed && state_->context->transport == Transport::iwarp)
            disconnect();
        if ((completion.status == Status::flushed || completion.status == Status::retry_exceeded) &&
            update() == ConnectionState::closed)
            return ended();
        detail::fail(EIO, "{}: request {} to {} failed with {}: {}", state_->context->name,
                     completion.id, peer(), completion.status,
                     device.get().explain(completion.vendor_error));
    }

    std::unique_ptr<State> state_;

    friend struct detail::Internals;
    friend class Request;
    friend Connection begin_connect(const Device&, const Peer&, ServiceId,
                                    const ConnectionOptions&);
    friend Connection begin_connect(const Device&, const SocketAddress&, const ConnectionOptions&);
};

/// connect() without the wait. The result takes receives, and update() drives its handshake.
inline Connection begin_connect(const Device& device, const SocketAddress& server,
                                const ConnectionOptions& options = {}) {
    const auto& cm = detail::require_rdma_cm(*detail::Internals::state(device), options.type);
    Connection connection(device, options);
    connection.adopt(
        cm.connect(device, server, {options.private_data, options.path, options.timeout}));
    return connection;
}

/// The same for a peer and a service. They are an IP address and a port of rdma_cm if the peer is
/// an IPv4 address, or libibverbs drives the device.
inline Connection begin_connect(const Device& device, const Peer& peer, ServiceId service,
                                const ConnectionOptions& options = {}) {
    const detail::Context& context = *detail::Internals::state(device);
    if (context.adapter || detail::scope_of(peer.gid()) == detail::GidScope::ipv4) {
        if (peer.gid() == Gid{} || detail::scope_of(peer.gid()) == detail::GidScope::link_local)
            context.refuse(EINVAL, fmt::format("connect to {}", peer),
                           "through libibverbs a peer must be an IP address; a link-local one "
                           "needs a SocketAddress, with its interface");
        return begin_connect(device, {peer.to_string(), detail::port_number(context, service)},
                             options);
    }
    Connection connection(device, options);
    connection.adopt(std::make_unique<detail::ModuleSession>(
        device, connection.qp(), peer, service,
        detail::Call{options.private_data, options.path, options.timeout}));
    return connection;
}

/// A QP that is ready to send to whoever listens at `server`, through rdma_cm. It needs
/// SOFTHCA_LIBIBVERBS, and the route to the server must be by way of `device`.
inline Connection connect(const Device& device, const SocketAddress& server,
                          const ConnectionOptions& options = {}) {
    Connection connection = begin_connect(device, server, options);
    connection.finish_handshake();
    return connection;
}

/// A QP that is ready to send to whoever listens on `service` at `peer`. Throws Rejected, or
/// EHOSTUNREACH, ETIMEDOUT and so on.
inline Connection connect(const Device& device, const Peer& peer, ServiceId service,
                          const ConnectionOptions& options = {}) {
    Connection connection = begin_connect(device, peer, service, options);
    connection.finish_handshake();
    return connection;
}

/// For resolve().
struct ResolveOptions {
    PrivateData private_data{};                ///< Sent to the server.
    std::chrono::milliseconds timeout{10'000}; ///< For the whole exchange.
    std::uint16_t pkey_index = 0;              ///< The partition.
};

/// Where to send datagrams for a service.
struct DatagramService {
    Address address;          ///< For an AddressHandle.
    std::uint32_t qp_number;  ///< The server's QP.
    std::uint32_t qkey;       ///< That QP's Q_Key.
    PrivateData private_data; ///< What the server sent.
};

/// Asks, on behalf of the UD QP `qp`, for the QP that serves `service` at `peer` (SIDR).
inline DatagramService resolve(const Device& device, const QueuePair& qp, const Peer& peer,
                               ServiceId service, const ResolveOptions& options = {}) {
    if (detail::Internals::state(qp)->type != QpType::ud)
        detail::Internals::state(device)->refuse(EPROTOTYPE, "resolve a service",
                                                 "the QP must be UD");
    const detail::Deadline deadline(options.timeout);
    softhca_cm_connect_req request{};
    request.service_id = service;
    request.pkey_index = options.pkey_index;
    request.timeout_ms = detail::cm_timeout(options.timeout);
    const auto id = detail::CmId::connect(device, qp, peer, request, options.private_data);
    do {
        if (const auto event = id.next_event()) {
            if (event->type != SOFTHCA_CM_EVENT_RESOLVED)
                id.refuse(*event);
            return {detail::route_to(event->peer, detail::port_of(qp)), event->peer.qp_number,
                    event->peer.qkey, detail::data_of(*event)};
        }
    } while (deadline.wait(id.fd()));
    id.refuse(ETIMEDOUT);
}

} // namespace softhca

/// @cond
template <>
struct fmt::formatter<softhca::ConnectionState> : fmt::formatter<fmt::string_view> {
    auto format(softhca::ConnectionState state, fmt::format_context& context) const {
        return fmt::formatter<fmt::string_view>::format(to_string(state), context);
    }
};
/// @endcond

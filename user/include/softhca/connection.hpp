// SPDX-License-Identifier: MIT
// A QP that the connection manager has connected, and connect(). See listener.hpp for the other
// side.
#pragma once

#include <softhca/detail/cm_id.hpp>
#include <softhca/format.hpp>

#include <bit>

namespace softhca {

struct ConnectionOptions {
    PrivateData private_data{};
    /// For the whole handshake.
    std::chrono::milliseconds timeout{10'000};
    /// RC or UC. Accepting takes the listener's.
    QpType type = QpType::rc;
    QpCapacity capacity{.max_inline_data = 64};
    /// Objects to share, which must outlive the connection. By default it makes its own PD and CQ.
    const ProtectionDomain* pd = nullptr;
    CompletionQueue* cq = nullptr;
    SharedReceiveQueue* srq = nullptr;
    /// The MTU and SL are those of the path, and so are the P_Key and the port when accepting.
    PathOptions path{};
};

enum class ConnectionState : std::uint8_t { connecting, established, closed };

/// Dropping it disconnects. When it closes its QP goes to the error state, which flushes it.
///
/// Threads: one at a time. Its QP and CQ follow their own rules.
class Connection {
public:
    Connection() = default;

    explicit operator bool() const noexcept { return state_ != nullptr; }
    const ProtectionDomain& pd() const noexcept { return *state_->options.pd; }
    CompletionQueue& cq() const noexcept { return *state_->options.cq; }
    QueuePair& qp() const noexcept { return state_->qp; }
    const Peer& peer() const noexcept { return state_->peer; }
    /// What the peer sent when it connected or accepted.
    const PrivateData& private_data() const noexcept { return state_->greeting; }
    /// What it sent when it disconnected.
    const PrivateData& disconnect_data() const noexcept { return state_->farewell; }
    /// As of the latest update().
    ConnectionState state() const noexcept { return state_->phase; }
    /// Readable when update() has something to do, and from when the connection is closed.
    int fd() const noexcept { return state_->id.fd(); }

    /// Acts on what the peer has said, without waiting. Throws if the handshake has failed.
    ConnectionState update() {
        State& state = *detail::Internals::state(*this);
        try {
            if (const auto request = std::exchange(state.unanswered, std::nullopt))
                state.id.accept(state.qp, make_ready(*request), state.options.private_data);
            while (state.phase != ConnectionState::closed) {
                const auto event = state.id.next_event();
                if (!event)
                    break;
                handle(*event);
            }
            if (state.phase == ConnectionState::connecting && state.deadline.has_passed())
                state.id.refuse(ETIMEDOUT);
        } catch (const std::system_error&) {
            close();
            state.id = {};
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
            state.id = {};
        else if (update() == ConnectionState::established)
            state.id.disconnect(data);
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
        detail::CmId id{};
        ConnectionState phase = ConnectionState::connecting;
        std::optional<softhca_cm_peer> unanswered{};
        bool removed = false;
        Peer peer{};
        PrivateData greeting{};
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
            const std::uint32_t entries = depth(options.capacity.max_send_wr) + depth(receives);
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
    static std::uint32_t depth(std::uint32_t wanted) noexcept {
        return std::bit_ceil(std::min<std::uint32_t>(wanted, SOFTHCA_MAX_WR));
    }

    /// Returns what the QP was given.
    softhca_cm_offer make_ready(const softhca_cm_peer& peer) {
        const PathOptions& path = state_->options.path;
        const softhca_cm_offer offer{std::min(path.rd_atomic, peer.max_rd_atomic),
                                     std::min(path.rd_atomic, peer.max_dest_rd_atomic),
                                     path.retry_count, path.rnr_retry, 0};
        const auto if_rc = [&](std::uint8_t value) {
            return qp().type() == QpType::rc ? std::optional(value) : std::nullopt;
        };
        qp().modify({.state = QpState::rtr,
                     .pkey_index = peer.pkey_index,
                     .address = detail::route_to(peer, path.port),
                     .path_mtu = static_cast<Mtu>(peer.mtu),
                     .dest_qp_number = peer.qp_number,
                     .rq_psn = peer.rq_psn,
                     .max_dest_rd_atomic = if_rc(offer.max_dest_rd_atomic),
                     .min_rnr_timer = if_rc(path.min_rnr_timer)});
        qp().modify({.state = QpState::rts,
                     .sq_psn = peer.sq_psn,
                     .timeout = if_rc(path.timeout),
                     .retry_count = if_rc(path.retry_count),
                     .rnr_retry = if_rc(path.rnr_retry),
                     .max_rd_atomic = if_rc(offer.max_rd_atomic)});
        return offer;
    }

    void meet(const softhca_cm_event& event) {
        state_->peer = detail::peer_of(event);
        state_->greeting = detail::data_of(event);
    }

    void handle(const softhca_cm_event& event) {
        State& state = *state_;
        if (state.phase == ConnectionState::established) {
            state.farewell = detail::data_of(event);
            state.removed = event.type == SOFTHCA_CM_EVENT_REMOVED;
            close();
            return;
        }
        if (event.type == SOFTHCA_CM_EVENT_REPLY) {
            meet(event);
            make_ready(event.peer);
            state.id.establish();
        } else if (event.type != SOFTHCA_CM_EVENT_ESTABLISHED) {
            state.id.refuse(event);
        }
        state.phase = ConnectionState::established;
        state.id.set_action("disconnect");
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
};

/// connect() without the wait. The result takes receives, and update() drives its handshake.
inline Connection begin_connect(const Device& device, const Peer& peer, ServiceId service,
                                const ConnectionOptions& options = {}) {
    Connection connection(device, options);
    const PathOptions& path = options.path;
    softhca_cm_connect_req request{};
    request.service_id = service;
    request.pkey_index = path.pkey_index;
    request.timeout_ms = detail::cm_timeout(options.timeout);
    request.offer = {path.rd_atomic, path.rd_atomic, path.retry_count, path.rnr_retry, 0};
    connection.state_->peer = peer;
    connection.state_->id =
        detail::CmId::connect(device, connection.qp(), peer, request, options.private_data);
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

struct ResolveOptions {
    PrivateData private_data{};
    std::chrono::milliseconds timeout{10'000};
    std::uint16_t pkey_index = 0;
};

/// Where to send datagrams for a service.
struct DatagramService {
    Address address;
    std::uint32_t qp_number;
    std::uint32_t qkey;
    PrivateData private_data;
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

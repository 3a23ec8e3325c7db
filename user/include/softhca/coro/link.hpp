// SPDX-License-Identifier: MIT
// Connections for coroutines: connect, accept, and a Queue that notices when the peer goes.
#pragma once

#include <softhca/coro/queue.hpp>
#include <softhca/listener.hpp>

namespace softhca::coro {

/// A connection on a loop. When either side disconnects, or drops its link, the
/// operations that are outstanding end with not_connected.
///
/// Threads: that of its loop.
class Link : public Queue {
public:
    /// Takes a connection that was made on the loop's CQ, and whose handshake has ended.
    Link(Loop& loop, Connection connection) : Link(loop, std::move(checked(connection)), forever) {
        state_->watch();
    }

    /// For a link from begin_connect() or begin_accept(). It throws as connect() does.
    Task<> finish_handshake(std::stop_token stop = {}) {
        return shake_hands(*state_, std::move(stop));
    }

    /// For its PD, peer, private data and state, and to disconnect.
    Connection& connection() const noexcept { return state_->connection; }

private:
    struct State final : detail::Watcher {
        State(Loop& owner, Connection begun, std::chrono::milliseconds timeout) noexcept
            : loop(owner), connection(std::move(begun)), deadline(timeout) {}
        State(const State&) = delete;
        State& operator=(const State&) = delete;
        ~State() {
            unwatch();
            loop.router_.forget(connection.qp());
        }

        void on_readable() noexcept override {
            // After an error, too, the connection is closed.
            static_cast<void>(attempt([&] { connection.update(); }));
            if (connection.state() == ConnectionState::closed) {
                unwatch();
                loop.router_.note_failure(connection.qp());
            }
        }

        void watch() {
            if (fd < 0 && connection.fd() >= 0) {
                loop.reactor_.watch(connection.fd(), *this);
                fd = connection.fd();
            }
        }

        void unwatch() noexcept {
            if (fd >= 0)
                loop.reactor_.unwatch(std::exchange(fd, -1));
        }

        Loop& loop;
        Connection connection;
        /// It ends no sooner than the connection's own, so update() then throws.
        detail::Deadline deadline;
        int fd = -1;
    };

    Link(Loop& loop, Connection&& connection, std::chrono::milliseconds timeout)
        : Queue(loop, connection.qp()),
          state_(std::make_unique<State>(loop, std::move(connection), timeout)) {}

    static Task<> shake_hands(State& state, std::stop_token stop) {
        Connection& connection = state.connection;
        while (connection.update() == ConnectionState::connecting) {
            Wait wait = state.loop.readable(connection.fd());
            const std::errc error = co_await wait.within(state.deadline.left()).until(stop);
            if (error == std::errc::operation_canceled) {
                connection.disconnect();
                detail::fail(ECANCELED, "{}: the handshake with {} was cancelled",
                             state.loop.device().name(), connection.peer());
            }
        }
        state.watch();
    }

    static Connection& checked(Connection& connection) {
        if (!connection || connection.state() == ConnectionState::connecting)
            detail::fail(EINVAL, "a link needs a connection whose handshake has ended");
        return connection;
    }

    std::unique_ptr<State> state_;

    friend Link begin_connect(Loop&, const Peer&, ServiceId, const ConnectionOptions&);
    friend Link begin_connect(Loop&, const SocketAddress&, const ConnectionOptions&);
    friend Link begin_accept(Loop&, Request, const ConnectionOptions&);
};

} // namespace softhca::coro

namespace softhca::detail {

inline ConnectionOptions options_on(coro::Loop& loop, ConnectionOptions options) noexcept {
    options.cq = &loop.cq();
    if (!options.pd)
        options.pd = &loop.pd();
    return options;
}

inline coro::Task<coro::Link> handshake(coro::Link link, std::stop_token stop) {
    co_await link.finish_handshake(std::move(stop));
    co_return std::move(link);
}

} // namespace softhca::detail

namespace softhca::coro {

// These throw as their blocking namesakes do, and ECANCELED after a stop request. The QP is made on
// the loop's CQ and, by default, in its PD.

/// A link that takes receives already. Its finish_handshake() does the rest of connect().
inline Link begin_connect(Loop& loop, const Peer& peer, ServiceId service,
                          const ConnectionOptions& options = {}) {
    return {loop,
            softhca::begin_connect(loop.device(), peer, service, detail::options_on(loop, options)),
            options.timeout};
}

/// The same through rdma_cm.
inline Link begin_connect(Loop& loop, const SocketAddress& server,
                          const ConnectionOptions& options = {}) {
    return {loop, softhca::begin_connect(loop.device(), server, detail::options_on(loop, options)),
            options.timeout};
}

/// A link whose peer is answered only by finish_handshake(). Receives that are posted before that
/// are in place for the peer's first message, as iWARP and UC need.
inline Link begin_accept(Loop& loop, Request request, const ConnectionOptions& options = {}) {
    return {loop, request.begin_accept(detail::options_on(loop, options)), options.timeout};
}

/// A link to whoever listens on `service` at `peer`.
inline Task<Link> connect(Loop& loop, const Peer& peer, ServiceId service,
                          const ConnectionOptions& options = {}, const std::stop_token& stop = {}) {
    return detail::handshake(begin_connect(loop, peer, service, options), stop);
}

/// The same through rdma_cm.
inline Task<Link> connect(Loop& loop, const SocketAddress& server,
                          const ConnectionOptions& options = {}, const std::stop_token& stop = {}) {
    return detail::handshake(begin_connect(loop, server, options), stop);
}

/// A link to the peer that made the request.
inline Task<Link> accept(Loop& loop, Request request, const ConnectionOptions& options = {},
                         const std::stop_token& stop = {}) {
    return detail::handshake(begin_accept(loop, std::move(request), options), stop);
}

/// The listener's oldest request, or an empty one if none came in time.
inline Task<Request> next_request(Loop& loop, const Listener& listener,
                                  std::chrono::milliseconds timeout = forever,
                                  std::stop_token stop = {}) {
    const detail::Deadline deadline(timeout);
    for (;;) {
        if (stop.stop_requested())
            detail::fail(ECANCELED, "{}: the wait for a request was cancelled",
                         loop.device().name());
        Request request = listener.next_request({});
        if (request || deadline.has_passed())
            co_return request;
        Wait wait = loop.readable(listener.fd());
        co_await wait.within(deadline.left()).until(stop);
    }
}

/// Waits for a request and accepts it. A peer that gives up halfway is passed over.
inline Task<Link> accept(Loop& loop, const Listener& listener, ConnectionOptions options = {},
                         std::stop_token stop = {}) {
    for (;;) {
        Request request = co_await next_request(loop, listener, forever, stop);
        try {
            co_return co_await accept(loop, std::move(request), options, stop);
        } catch (const std::system_error& error) {
            if (!detail::is_peers_fault(error))
                throw;
        }
    }
}

} // namespace softhca::coro

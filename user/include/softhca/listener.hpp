// SPDX-License-Identifier: MIT
// The passive side of a connection: listen(), and the requests that it yields.
#pragma once

#include <softhca/connection.hpp>

namespace softhca {

/// A peer that waits for an answer. Answering uses the request up, and dropping it rejects it.
///
/// Threads: one at a time.
class Request {
public:
    /// An empty one.
    Request() = default;

    /// False if it is empty or has been answered.
    explicit operator bool() const noexcept { return session_ != nullptr; }
    /// Empty for UD, whose requests do not say where they are from.
    Peer peer() const noexcept { return greeting_.peer; }
    /// What the peer sent.
    PrivateData private_data() const { return greeting_.data; }
    /// The local port on which it arrived.
    std::uint8_t port() const noexcept { return greeting_.port; }

    /// A QP that is ready to send, as is the peer's.
    Connection accept(const ConnectionOptions& options = {}) {
        Connection connection = begin_accept(options);
        connection.finish_handshake();
        return connection;
    }

    /// accept() without the wait. The peer is answered by the result's first update(), so receives
    /// that are posted before that are in place for its first message.
    Connection begin_accept(ConnectionOptions options = {}) {
        detail::in_use(session_);
        options.type = type_;
        options.path.port = port();
        Connection connection(detail::BorrowedDevice(context_).get(), options);
        connection.adopt(std::move(session_));
        connection.state_->unanswered = true;
        return connection;
    }

    /// For UD: gives the peer the number and the Q_Key of `qp`.
    void answer(const QueuePair& qp, const PrivateData& data = {}) {
        detail::CmSession& session = detail::in_use(session_);
        if (type_ != QpType::ud)
            context_->refuse(EPROTOTYPE, "answer a request",
                             "it is for a connection; use accept()");
        session.answer(qp, data);
        session_.reset();
    }

    /// Makes the peer's call throw Rejected, with `data`.
    void reject(const PrivateData& data = {}) {
        detail::in_use(session_).reject(data);
        session_.reset();
    }

private:
    Request(std::shared_ptr<detail::Context> context, std::unique_ptr<detail::CmSession> session,
            QpType type) noexcept
        : context_(std::move(context)), session_(std::move(session)), greeting_(session_->greeting),
          type_(type) {}

    std::shared_ptr<detail::Context> context_;
    std::unique_ptr<detail::CmSession> session_;
    detail::Greeting greeting_{};
    QpType type_ = QpType::rc;

    friend class Listener;
};

/// For listen().
struct ListenOptions {
    /// RC, UC or UD. Requests for another type are rejected.
    QpType type = QpType::rc;
    /// Requests beyond these, that next_request() has not taken, are rejected.
    std::uint32_t backlog = SOFTHCA_CM_MAX_BACKLOG;
};

namespace detail {

/// Whether a handshake failed because of the peer, which a server should outlive.
inline bool is_peers_fault(const std::system_error& error) noexcept {
    return error.code() == std::errc::connection_refused || error.code() == std::errc::timed_out;
}

} // namespace detail

/// A service on one HCA. Dropping it rejects the requests that have not been taken.
///
/// Threads: all const functions may be called at once.
class Listener {
public:
    /// An empty one.
    Listener() = default;

    /// The same as listen().
    Listener(const Device& device, ServiceId service, const ListenOptions& options = {})
        : context_(detail::Internals::state(device)), type_(options.type) {
        if (context_->adapter)
            listen_on(device, {"", detail::port_number(*context_, service)}, options.backlog);
        else
            source_ =
                std::make_unique<detail::ModuleListener>(device, service, type_, options.backlog);
    }

    /// The same as listen().
    Listener(const Device& device, const SocketAddress& address, const ListenOptions& options = {})
        : context_(detail::Internals::state(device)), type_(options.type) {
        listen_on(device, address, options.backlog);
    }

    /// False if it is empty.
    explicit operator bool() const noexcept { return source_ != nullptr; }
    /// The id or the port that it listens on.
    ServiceId service() const noexcept { return source_ ? source_->service : 0; }
    /// Readable when next_request() would not wait.
    int fd() const noexcept { return source_ ? source_->fd() : -1; }

    /// The oldest request, or an empty one if none came in time.
    Request next_request(std::chrono::milliseconds timeout = forever) const {
        const detail::Deadline deadline(timeout);
        do {
            if (auto session = detail::in_use(source_).take())
                return {context_, std::move(session), type_};
        } while (deadline.wait(fd()));
        return {};
    }

    /// Waits for a request and accepts it. A peer that gives up halfway is passed over.
    Connection accept(const ConnectionOptions& options = {}) const {
        for (;;) {
            try {
                return next_request().accept(options);
            } catch (const std::system_error& error) {
                if (!detail::is_peers_fault(error))
                    throw;
            }
        }
    }

private:
    void listen_on(const Device& device, const SocketAddress& address, std::uint32_t backlog) {
        source_ = detail::require_rdma_cm(*context_, type_).listen(device, address, backlog);
    }

    std::shared_ptr<detail::Context> context_;
    std::unique_ptr<detail::CmListener> source_;
    QpType type_ = QpType::rc;
};

/// Listens through rdma_cm. It needs SOFTHCA_LIBIBVERBS.
inline Listener listen(const Device& device, const SocketAddress& address,
                       const ListenOptions& options = {}) {
    return {device, address, options};
}

/// Listens on a service of the device. If libibverbs drives it, that is a port of rdma_cm, at each
/// IPv4 address of the device.
inline Listener listen(const Device& device, ServiceId service, const ListenOptions& options = {}) {
    return {device, service, options};
}

} // namespace softhca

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
    Request() = default;

    explicit operator bool() const noexcept { return static_cast<bool>(id_); }
    /// Empty for UD, whose requests do not say where they are from.
    Peer peer() const noexcept { return detail::peer_of(event_); }
    PrivateData private_data() const { return detail::data_of(event_); }
    /// The local port on which it arrived.
    std::uint8_t port() const noexcept { return event_.port; }

    /// A QP that is ready to send, as is the peer's.
    Connection accept(const ConnectionOptions& options = {}) {
        Connection connection = begin_accept(options);
        connection.finish_handshake();
        return connection;
    }

    /// accept() without the wait. The peer is answered by the result's first update(), so receives
    /// that are posted before that are in place for its first message.
    Connection begin_accept(ConnectionOptions options = {}) {
        options.type = type_;
        options.path.port = port();
        Connection connection(detail::BorrowedDevice(id_.context()).get(), options);
        connection.meet(event_);
        connection.state_->unanswered = event_.peer;
        id_.set_action(fmt::format("accept a connection from {}", peer()));
        connection.state_->id = std::exchange(id_, {});
        return connection;
    }

    /// For UD: gives the peer the number and the Q_Key of `qp`.
    void answer(const QueuePair& qp, const PrivateData& data = {}) {
        if (type_ != QpType::ud)
            id_.refuse(EPROTOTYPE, "it is for a connection; use accept()");
        id_.accept(qp, {}, data);
        id_ = {};
    }

    void reject(const PrivateData& data = {}) {
        id_.reject(type_, data);
        id_ = {};
    }

private:
    Request(detail::CmId id, QpType type)
        : id_(std::move(id)), event_(id_.next_event().value()), type_(type) {}

    detail::CmId id_;
    softhca_cm_event event_{};
    QpType type_ = QpType::rc;

    friend class Listener;
};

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
    Listener() = default;

    Listener(const Device& device, ServiceId service, const ListenOptions& options = {})
        : type_(options.type) {
        softhca_cm_listen_req request{service, options.backlog, detail::raw(options.type), {}};
        id_ = detail::CmId::listen(device, request);
        service_ = request.service_id;
        id_.set_action(fmt::format("take a request for service {:#x}", service_));
    }

    explicit operator bool() const noexcept { return static_cast<bool>(id_); }
    ServiceId service() const noexcept { return service_; }
    /// Readable when next_request() would not wait.
    int fd() const noexcept { return id_.fd(); }

    /// The oldest request, or an empty one if none came in time.
    Request next_request(std::chrono::milliseconds timeout = forever) const {
        const detail::Deadline deadline(timeout);
        do {
            if (detail::CmId id = id_.take())
                return {std::move(id), type_};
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
    detail::CmId id_;
    ServiceId service_ = 0;
    QpType type_ = QpType::rc;
};

inline Listener listen(const Device& device, ServiceId service, const ListenOptions& options = {}) {
    return {device, service, options};
}

} // namespace softhca

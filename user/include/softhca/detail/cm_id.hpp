// SPDX-License-Identifier: MIT
// An id of the module's connection manager, with a function for each method in softhca/cm.h.
#pragma once

#include <softhca/detail/cm_session.hpp>
#include <softhca/detail/deadline.hpp>

namespace softhca::detail {

inline PrivateData data_of(const softhca_cm_event& event) {
    return {std::as_bytes(std::span<const std::uint8_t>(event.data, event.data_length))};
}

inline Peer peer_of(const softhca_cm_event& event) noexcept {
    Gid gid;
    std::memcpy(gid.bytes.data(), event.peer.gid, gid.bytes.size());
    return {gid, event.peer.lid};
}

inline Address route_to(const softhca_cm_peer& peer, std::uint8_t port) noexcept {
    return {.dlid = peer.lid, .sl = peer.sl, .source_path_bits = peer.path_bits, .port = port};
}

/// The port that the module's CM uses for a QP.
inline std::uint8_t port_of(const QueuePair& qp) {
    const QpAttributes attributes = qp.query();
    return attributes.state == QpState::reset ? 1 : attributes.port.value_or(1);
}

/// The timeout for the module's retries, which cannot go on for ever.
inline std::uint32_t cm_timeout(std::chrono::milliseconds timeout) noexcept {
    if (timeout.count() < 0 || timeout.count() > SOFTHCA_CM_MAX_TIMEOUT_MS)
        return SOFTHCA_CM_MAX_TIMEOUT_MS;
    return std::max(static_cast<std::uint32_t>(timeout.count()), 1U);
}

class CmId {
public:
    CmId() = default;

    /// Leaves the service that was chosen in `request`.
    static CmId listen(const Device& device, softhca_cm_listen_req& request) {
        CmId id(device, fmt::format("listen on service {:#x}", ServiceId{request.service_id}));
        ServiceId chosen = 0;
        std::array attributes{handle_attribute(SOFTHCA_ATTR_CM_NEW_ID, 0),
                              input_attribute(SOFTHCA_ATTR_CM_REQUEST, request),
                              output_attribute(SOFTHCA_ATTR_CM_SERVICE_ID, chosen)};
        if (const int error = id.call(SOFTHCA_METHOD_CM_LISTEN, attributes))
            id.refuse(error, error == EINVAL ? fmt::format("the backlog must be from 1 to {}",
                                                           int{SOFTHCA_CM_MAX_BACKLOG})
                                             : "");
        id.adopt(attributes[0]);
        request.service_id = chosen;
        return id;
    }

    static CmId connect(const Device& device, const QueuePair& qp, const Peer& peer,
                        softhca_cm_connect_req request, const PrivateData& data) {
        const bool sidr = qp.type() == QpType::ud;
        CmId id(device, fmt::format("{} service {:#x} at {}", sidr ? "resolve" : "connect to",
                                    ServiceId{request.service_id}, peer));
        std::memcpy(request.gid, peer.gid().bytes.data(), sizeof(request.gid));
        request.lid = peer.gid() == Gid{} ? peer.lid() : 0;
        std::array attributes{handle_attribute(SOFTHCA_ATTR_CM_NEW_ID, 0), id.qp_attribute(qp),
                              input_attribute(SOFTHCA_ATTR_CM_REQUEST, request),
                              data_attribute(data)};

        // The kernel learns the SA's address a moment after the port becomes active.
        const Deadline deadline(std::chrono::milliseconds{request.timeout_ms});
        int error = 0;
        while ((error = id.call(SOFTHCA_METHOD_CM_CONNECT, attributes)) == EAGAIN &&
               !deadline.has_passed())
            ::poll(nullptr, 0, 1);
        if (error == ENETDOWN || error == EAGAIN)
            id.refuse(error, id.diagnose_port(port_of(qp)));
        if (error == EINVAL)
            id.refuse(error, "the peer needs a GID or a unicast LID, the P_Key index must be in "
                             "use, rd_atomic at most 16 and the retry counts at most 7");
        id.check(error, sidr ? SOFTHCA_CM_SIDR_REQUEST_DATA : SOFTHCA_CM_CONNECT_DATA);
        id.adopt(attributes[0]);
        return id;
    }

    /// A listener's oldest request, or an empty id.
    CmId take() const {
        std::array attributes{handle_attribute(SOFTHCA_ATTR_CM_NEW_ID, 0), own_attribute()};
        const int error = call(SOFTHCA_METHOD_CM_TAKE, attributes);
        if (error == EAGAIN)
            return {};
        check(error == ENOTCONN ? ENODEV : error);
        CmId id;
        id.context_ = context_;
        id.action_ = "answer a request";
        id.adopt(attributes[0]);
        return id;
    }

    // These four do nothing if the peer has ended the id: an event says so.

    void accept(const QueuePair& qp, softhca_cm_offer offer, const PrivateData& data) const {
        std::array attributes{own_attribute(), qp_attribute(qp),
                              input_attribute(SOFTHCA_ATTR_CM_REQUEST, offer),
                              data_attribute(data)};
        step(SOFTHCA_METHOD_CM_ACCEPT, attributes,
             qp.type() == QpType::ud ? SOFTHCA_CM_SIDR_REPLY_DATA : SOFTHCA_CM_ACCEPT_DATA);
    }

    void establish() const {
        std::array attributes{own_attribute()};
        step(SOFTHCA_METHOD_CM_ESTABLISH, attributes, 0);
    }

    void reject(QpType type, const PrivateData& data) const {
        std::array attributes{own_attribute(), data_attribute(data)};
        step(SOFTHCA_METHOD_CM_REJECT, attributes,
             type == QpType::ud ? SOFTHCA_CM_SIDR_REPLY_DATA : SOFTHCA_CM_REJECT_DATA);
    }

    void disconnect(const PrivateData& data) const {
        std::array attributes{own_attribute(), data_attribute(data)};
        step(SOFTHCA_METHOD_CM_DISCONNECT, attributes, SOFTHCA_CM_DISCONNECT_DATA);
    }

    /// Does not wait.
    std::optional<softhca_cm_event> next_event() const {
        softhca_cm_event event{};
        const auto size = ::read(fd(), &event, sizeof(event));
        if (size < 0 && errno != EAGAIN)
            refuse(errno);
        return size > 0 ? std::optional(event) : std::nullopt;
    }

    /// Throws what an event that ends a handshake stands for.
    [[noreturn]] void refuse(const softhca_cm_event& event) const {
        if (event.type == SOFTHCA_CM_EVENT_REJECTED)
            throw Rejected(fmt::format("{}: cannot {}", context()->name, action_),
                           static_cast<RejectReason>(event.reason), data_of(event));
        refuse(event.type == SOFTHCA_CM_EVENT_UNREACHABLE ? EHOSTUNREACH
               : event.type == SOFTHCA_CM_EVENT_TIMED_OUT ? ETIMEDOUT
                                                          : ENODEV);
    }

    [[noreturn]] void refuse(int error, std::string_view cause = {}) const {
        context()->refuse(error == EIO ? ENODEV : error, action_,
                          cause.empty() ? diagnose(error) : cause);
    }

    /// What errors say could not be done.
    void set_action(std::string action) noexcept { action_ = std::move(action); }

    explicit operator bool() const noexcept { return static_cast<bool>(file_); }
    int fd() const noexcept { return file_.get(); }

    const std::shared_ptr<Context>& context() const noexcept { return context_; }

private:
    CmId(const Device& device, std::string action)
        : context_(Internals::state(device)), action_(std::move(action)) {
        context_->require(Features::cm, action_);
    }

    std::string_view diagnose_port(std::uint8_t port) const {
        if (port == 1 && context()->attribute("device/link") == "down")
            return "the port's cable is pulled; plug it in with 'softhca link NAME up'";
        if (context()->attribute(fmt::format("ports/{}/state", port)).ends_with("DOWN"))
            return "the port's link is down";
        return "the port is not active; is a subnet manager running?";
    }

    std::string_view diagnose(int error) const {
        switch (error) {
        case EACCES:
            return "that range of services belongs to rdma_cm or IPoIB";
        case EADDRINUSE:
            return "this HCA has a listener on it already";
        case EADDRNOTAVAIL:
            return "services that start with 0x02 are given out only for any_service";
        case EPROTOTYPE:
            return "the QP's type must be RC, UC or UD, and the same as the listener's";
        case ENOSPC:
            return "the HCA has as many connection ids as it allows";
        case EMFILE:
            return "each connection needs a descriptor; raise the limit with ulimit -n";
        case ENETDOWN:
            return "the port is not active";
        case EHOSTUNREACH:
            return "the subnet manager knows no path to that port in this partition";
        case ETIMEDOUT:
            return "no answer came in time";
        default:
            return {};
        }
    }

    static ib_uverbs_attr data_attribute(const PrivateData& data) noexcept {
        const std::span bytes = data.bytes();
        return input_attribute(SOFTHCA_ATTR_CM_DATA,
                               {const_cast<std::byte*>(bytes.data()), bytes.size()});
    }

    ib_uverbs_attr own_attribute() const noexcept {
        return handle_attribute(SOFTHCA_ATTR_CM_ID, static_cast<std::uint64_t>(fd()));
    }

    /// In another context the handle could name some other QP.
    ib_uverbs_attr qp_attribute(const QueuePair& qp) const {
        if (Internals::state(qp)->context != context())
            refuse(EINVAL, "the QP belongs to another Device");
        return handle_attribute(SOFTHCA_ATTR_CM_QP, qp.handle());
    }

    void adopt(const ib_uverbs_attr& created) noexcept {
        file_ = Fd(static_cast<int>(created.data));
    }

    int call(unsigned method, std::span<ib_uverbs_attr> attributes) const {
        return context()->driver->method(SOFTHCA_OBJECT_CM, method, attributes);
    }

    void check(int error, int data_limit = 0) const {
        if (error == EMSGSIZE)
            refuse(error, fmt::format("the message holds {} bytes of private data", data_limit));
        if (error != 0)
            refuse(error);
    }

    void step(unsigned method, std::span<ib_uverbs_attr> attributes, int data_limit) const {
        const int error = call(method, attributes);
        check(error == ENOTCONN ? 0 : error, data_limit);
    }

    std::shared_ptr<Context> context_;
    std::string action_;
    Fd file_;
};

} // namespace softhca::detail

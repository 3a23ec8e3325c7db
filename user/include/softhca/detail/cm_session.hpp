// SPDX-License-Identifier: MIT
// What connections and listeners need of a connection manager: the module's, or rdma_cm.
#pragma once

#include <softhca/queue_pair.hpp>
#include <softhca/socket_address.hpp>

namespace softhca::detail {

/// A Device for making objects in a context that it does not close.
class BorrowedDevice {
public:
    explicit BorrowedDevice(std::shared_ptr<Context> context) noexcept
        : device_(std::move(context)) {}
    BorrowedDevice(const BorrowedDevice&) = delete;
    BorrowedDevice& operator=(const BorrowedDevice&) = delete;
    ~BorrowedDevice() {
        if (device_)
            Internals::state(device_).reset();
    }

    const Device& get() const noexcept { return device_; }

private:
    Device device_;
};

/// What the other side has said of itself.
struct Greeting {
    Peer peer{};
    PrivateData data{};
    std::uint8_t port = 0; ///< The local one.
};

struct CmNews {
    enum Kind : std::uint8_t { established, disconnected, removed };

    Kind kind;
    PrivateData farewell{};
};

/// One request or connection. Dropping it rejects or disconnects.
class CmSession {
public:
    CmSession() = default;
    CmSession(const CmSession&) = delete;
    CmSession& operator=(const CmSession&) = delete;
    virtual ~CmSession() = default;

    /// Readable when next() has something to do, and once the session has ended.
    virtual int fd() const noexcept = 0;
    /// Takes the handshake as far as it can go without waiting. Throws if it has failed.
    virtual std::optional<CmNews> next(QueuePair& qp, const PathOptions& path) = 0;

    virtual void accept(QueuePair& qp, const PathOptions& path, const PrivateData& data) = 0;
    virtual void answer(const QueuePair& qp, const PrivateData& data) = 0;
    virtual void reject(const PrivateData& data) = 0;
    virtual void disconnect(const PrivateData& data) = 0;
    /// Throws ETIMEDOUT.
    virtual void time_out() const = 0;

    Greeting greeting;
};

/// Threads: any number.
class CmListener {
public:
    CmListener() = default;
    CmListener(const CmListener&) = delete;
    CmListener& operator=(const CmListener&) = delete;
    virtual ~CmListener() = default;

    virtual int fd() const noexcept = 0;
    /// The oldest request, or null.
    virtual std::unique_ptr<CmSession> take() = 0;

    ServiceId service = 0;
};

/// What a connect() asks for.
struct Call {
    const PrivateData& data;
    const PathOptions& path;
    std::chrono::milliseconds timeout;
};

/// Set before main() in a program that has the libibverbs back end.
struct RdmaCm {
    std::unique_ptr<CmSession> (*connect)(const Device&, const SocketAddress&,
                                          const Call&) = nullptr;
    std::unique_ptr<CmListener> (*listen)(const Device&, const SocketAddress&,
                                          std::uint32_t backlog) = nullptr;
};

inline RdmaCm rdma_cm;

/// Throws unless this program can use it, for that type of QP.
inline const RdmaCm& require_rdma_cm(const Context& context, QpType type) {
    constexpr std::string_view action = "use rdma_cm";
    if (!rdma_cm.connect)
        context.refuse(EOPNOTSUPP, action, no_libibverbs);
    if (type != QpType::rc)
        context.refuse(EOPNOTSUPP, action, "the runtime connects only RC QPs through it");
    return rdma_cm;
}

/// Where rdma_cm is used, a service is a port number.
inline std::uint16_t port_number(const Context& context, ServiceId service) {
    if (service > UINT16_MAX)
        context.refuse(EINVAL, fmt::format("use service {:#x}", service),
                       "with rdma_cm a service is a port number, up to 65535");
    return static_cast<std::uint16_t>(service);
}

template <class T>
T& in_use(const std::unique_ptr<T>& part) {
    if (!part)
        fail(EINVAL, "a listener, request or connection that is empty or used up was used");
    return *part;
}

} // namespace softhca::detail

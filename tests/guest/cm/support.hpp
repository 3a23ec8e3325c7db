// SPDX-License-Identifier: MIT
// Two open HCAs with a listener on the second, and ways to connect them from one thread.
#pragma once

#include <softhca/listener.hpp>
#include <support/host.hpp>

#include <catch2/catch.hpp>

namespace cm_test {

using namespace softhca;
using namespace std::chrono_literals;
using Catch::Contains;

inline const std::chrono::milliseconds patience = host::patience();
inline constexpr ServiceId service = 0x7e57;

// Cases tagged [any] have both ends on one device. With an address, they connect through rdma_cm.

inline std::string any_device() {
    const char* name = std::getenv("SOFTHCA_TEST_DEVICE");
    return name ? name : "softhca0";
}

inline const char* const ip_address = std::getenv("SOFTHCA_TEST_ADDRESS");

inline Peer peer_at(const Device& device) {
    return ip_address ? Peer(ip_address) : Peer(device);
}

inline Listener listen_at(const Device& device) {
    return ip_address ? listen(device, {ip_address, 0}) : listen(device, any_service);
}

struct Pair {
    Connection client;
    Connection server;
};

inline Request next_request(const Listener& listener) {
    Request request = listener.next_request(patience);
    if (!request)
        host::fail(ETIMEDOUT, "no request came");
    return request;
}

inline void finish(Pair& pair) {
    pair.server.update();
    pair.client.finish_handshake();
    pair.server.finish_handshake();
}

inline Pair connect_pair(const Device& from, const Peer& to, const Listener& listener,
                         ConnectionOptions client = {}, ConnectionOptions server = {}) {
    client.timeout = server.timeout = patience;
    Pair pair{begin_connect(from, to, listener.service(), client), {}};
    pair.server = next_request(listener).begin_accept(server);
    finish(pair);
    return pair;
}

/// What `to` receives when `from` sends `value`.
inline std::uint64_t carry(Connection& from, Connection& to, std::uint64_t value) {
    std::uint64_t received = 0;
    const auto memory = to.pd().register_memory(std::span{&received, 1}, Access::local_write);
    to.qp().receive(memory.slice(0, sizeof(received))).check();
    from.qp().send(inline_data(&value, sizeof(value)), {.id = 1}).check();
    to.wait(patience);
    from.wait(patience);
    return received;
}

inline bool works(Pair& pair) {
    return carry(pair.client, pair.server, 17) == 17 && carry(pair.server, pair.client, 18) == 18;
}

template <class Action>
Rejected rejection_of(const Action& action) {
    try {
        action();
    } catch (const Rejected& rejected) {
        return rejected;
    }
    throw std::logic_error("it was not rejected");
}

struct Subnet {
    Connection begin(ConnectionOptions options = {}) const {
        options.timeout = patience;
        return begin_connect(near, far, service, options);
    }

    Pair pair(const ConnectionOptions& client = {}, const ConnectionOptions& server = {}) const {
        return connect_pair(near, far, listener, client, server);
    }

    Device near = Device::open("softhca0");
    Device far = Device::open("softhca1");
    Listener listener = listen(far, service);
};

/// A QP with a PD and a CQ of its own.
struct LoneQp {
    LoneQp(const Device& device, QpType type)
        : pd(device), cq(device),
          qp(pd, {.type = type, .send_cq = &cq, .capacity = {.max_inline_data = 64}}) {}

    ProtectionDomain pd;
    CompletionQueue cq;
    QueuePair qp;
};

} // namespace cm_test

// SPDX-License-Identifier: MIT
// Usage: connect_storm ADDRESS COUNT [qps]
//
// Listens on port 7471, and makes COUNT rdma_cm connections to it at ADDRESS. All route queries
// leave together, and so do all connection requests. Without "qps" the connections name QPs that do
// not exist, which costs the subnet the same and takes far less time.
#include "support/stress/harness.hpp"

#include <netdb.h>
#include <rdma/rdma_cma.h>

#include <algorithm>
#include <thread>

using namespace stress;

namespace {

// What stock programs such as rping allow.
constexpr int timeout_ms = 2000;

struct Side {
    // Fails on any other event.
    rdma_cm_id* await(std::initializer_list<rdma_cm_event_type> wanted,
                      rdma_cm_event_type* found = nullptr) const {
        rdma_cm_event* event = nullptr;
        must(rdma_get_cm_event(channel, &event), "rdma_get_cm_event");
        expect(std::ranges::count(wanted, event->event) != 0, "got {}, with status {}",
               rdma_event_str(event->event), event->status);
        rdma_cm_id* id = event->id;
        if (found != nullptr)
            *found = event->event;
        rdma_ack_cm_event(event);
        return id;
    }

    rdma_cm_id* create_id() const {
        rdma_cm_id* id = nullptr;
        must(rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP), "rdma_create_id");
        return id;
    }

    rdma_conn_param prepare(rdma_cm_id* id) {
        rdma_conn_param parameters{};
        parameters.qp_num = ++next_qp_number;
        if (!with_qps)
            return parameters;

        if (cq == nullptr)
            cq = ibv_create_cq(id->verbs, 16, nullptr, nullptr, 0);
        ibv_qp_init_attr init{};
        init.send_cq = init.recv_cq = cq;
        init.cap = {1, 1, 1, 1, 0};
        init.qp_type = IBV_QPT_RC;
        must(rdma_create_qp(id, nullptr, &init), "rdma_create_qp");
        return parameters;
    }

    bool with_qps;
    rdma_event_channel* channel = rdma_create_event_channel();
    ibv_cq* cq = nullptr;
    std::uint32_t next_qp_number = 0x100000;
};

void serve(Side& side, std::size_t count) {
    for (std::size_t established = 0; established < count;) {
        rdma_cm_event_type type{};
        rdma_cm_id* id =
            side.await({RDMA_CM_EVENT_CONNECT_REQUEST, RDMA_CM_EVENT_ESTABLISHED}, &type);
        if (type == RDMA_CM_EVENT_ESTABLISHED) {
            ++established;
            continue;
        }
        rdma_conn_param parameters = side.prepare(id);
        must(rdma_accept(id, &parameters), "rdma_accept");
    }
}

void connect_all(Side& side, sockaddr* server, std::size_t count) {
    std::vector<rdma_cm_id*> ids(count);
    std::ranges::generate(ids, [&] { return side.create_id(); });

    for (rdma_cm_id* id : ids)
        must(rdma_resolve_addr(id, nullptr, server, 10 * timeout_ms), "rdma_resolve_addr");
    for (std::size_t i = 0; i < count; ++i)
        side.await({RDMA_CM_EVENT_ADDR_RESOLVED});

    for (rdma_cm_id* id : ids)
        must(rdma_resolve_route(id, timeout_ms), "rdma_resolve_route");
    for (std::size_t i = 0; i < count; ++i)
        side.await({RDMA_CM_EVENT_ROUTE_RESOLVED});

    std::vector<rdma_conn_param> parameters;
    parameters.reserve(count);
    for (rdma_cm_id* id : ids)
        parameters.push_back(side.prepare(id));
    for (std::size_t i = 0; i < count; ++i)
        must(rdma_connect(ids[i], &parameters[i]), "rdma_connect");
    for (std::size_t i = 0; i < count; ++i) {
        if (side.with_qps)
            side.await({RDMA_CM_EVENT_ESTABLISHED});
        else
            must(rdma_establish(side.await({RDMA_CM_EVENT_CONNECT_RESPONSE})), "rdma_establish");
    }
}

// Either side's failure ends the process, since the other would wait for ever.
void run(const char* name, const std::function<void()>& work) try {
    work();
} catch (const std::exception& error) {
    fmt::print(stderr, "connect_storm: the {}: {}\n", name, error.what());
    std::_Exit(1);
}

void storm(const Arguments& arguments) {
    expect(arguments.size() == 2 || (arguments.size() == 3 && arguments[2] == "qps"),
           "usage: connect_storm ADDRESS COUNT [qps]");
    const std::size_t count = std::stoul(arguments[1]);
    Side server{arguments.size() == 3}, client{server.with_qps};
    expect(server.channel != nullptr && client.channel != nullptr, "rdma_cm is not available");

    addrinfo* there = nullptr;
    expect(::getaddrinfo(arguments[0].c_str(), "7471", nullptr, &there) == 0 &&
               there->ai_family == AF_INET6,
           "'{}' is no IPv6 address", arguments[0]);
    sockaddr_in6 anywhere{};
    anywhere.sin6_family = AF_INET6;
    anywhere.sin6_port = htons(7471);

    rdma_cm_id* listener = server.create_id();
    must(rdma_bind_addr(listener, reinterpret_cast<sockaddr*>(&anywhere)), "rdma_bind_addr");
    must(rdma_listen(listener, static_cast<int>(count)), "rdma_listen");
    const std::jthread serving([&] { run("server", [&] { serve(server, count); }); });
    run("client", [&] { connect_all(client, there->ai_addr, count); });
}

} // namespace

int main(int argc, char** argv) {
    run("program", [&] { storm({argv + 1, argv + argc}); });
}

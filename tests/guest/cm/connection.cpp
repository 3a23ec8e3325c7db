// SPDX-License-Identifier: MIT
// listen(), connect() and resolve(), as a program sees them.
#include "support.hpp"

#include <future>

using namespace cm_test;

TEST_CASE_METHOD(Subnet, "A peer is reached by GID, by LID and by name, in each mode") {
    const auto mode = GENERATE(Mode::direct, Mode::doorbell, Mode::kernel);
    const auto device = Device::open("softhca0", {.mode = mode});
    const std::uint16_t lid = far.query_port().lid;
    for (const Peer& peer : {Peer(far.gid()), Peer(lid), Peer("softhca1"),
                             Peer(std::to_string(lid)), Peer(Peer(far).to_string())}) {
        CAPTURE(peer.to_string());
        Pair both = connect_pair(device, peer, listener);
        CHECK(works(both));
        CHECK(both.client.peer().gid() == far.gid());
        CHECK(both.client.peer().lid() == lid);
        CHECK(both.server.peer().gid() == near.gid());
        CHECK(both.server.peer().lid() == near.query_port().lid);
    }
}

TEST_CASE_METHOD(Subnet, "The blocking calls give QPs that can read, and take the direct path") {
    auto accepted = std::async(std::launch::async, [&] { return listener.accept(); });
    Connection client = connect(near, far, service);
    Connection server = accepted.get();

    std::uint64_t source = 41, copy = 0;
    const auto from = server.pd().register_memory(std::span{&source, 1}, Access::all);
    const auto into = client.pd().register_memory(std::span{&copy, 1}, Access::local_write);
    for (int round = 0; round < 50; ++round, ++source) {
        client.qp().read(into.slice(0, 8), from.remote(), {.id = 1}).check();
        client.wait(patience);
        REQUIRE(copy == source);
    }
    CHECK(client.qp().direct_requests() > 0);
}

TEST_CASE_METHOD(Subnet, "Both QPs get matching attributes, and the lower rd_atomic") {
    const auto [ours, theirs] = GENERATE(table<std::uint8_t, std::uint8_t>({{16, 3}, {2, 16}}));
    Pair both = pair({.path = {.rd_atomic = ours}}, {.path = {.rd_atomic = theirs}});
    const QpAttributes client = both.client.qp().query(), server = both.server.qp().query();
    CHECK(client.state == QpState::rts);
    CHECK(server.state == QpState::rts);
    CHECK(client.sq_psn == server.rq_psn);
    CHECK(client.rq_psn == server.sq_psn);
    CHECK(client.path_mtu == near.query_port().active_mtu);
    CHECK(server.path_mtu == client.path_mtu);
    for (const auto& limit : {client.max_rd_atomic, client.max_dest_rd_atomic, server.max_rd_atomic,
                              server.max_dest_rd_atomic})
        CHECK(limit == std::min(ours, theirs));
}

TEST_CASE_METHOD(Subnet, "UC connects, and a request for another type is rejected") {
    const Listener unreliable = listen(far, any_service, {.type = QpType::uc});
    Pair both = connect_pair(near, far, unreliable, {.type = QpType::uc});
    CHECK(both.server.qp().type() == QpType::uc);
    CHECK(works(both));
    CHECK(rejection_of([&] { connect(near, far, unreliable.service()); }).reason() ==
          RejectReason::qp_type);
    CHECK(ERRNO_OF(connect(near, far, service, {.type = QpType::ud})) == EPROTOTYPE);
    CHECK(ERRNO_OF(listen(far, any_service, {.type = QpType::xrc_send})) == EPROTOTYPE);
}

TEST_CASE_METHOD(Subnet, "Each message carries its private data in full, and not a byte more") {
    const auto text = [](std::size_t size) { return std::string(size, 'x'); };
    Pair both = pair({.private_data = text(92)}, {.private_data = text(196)});
    CHECK(both.server.private_data().text() == text(92));
    CHECK(both.client.private_data().text() == text(196));
    CHECK(ERRNO_OF(both.client.disconnect(text(221))) == EMSGSIZE);
    CHECK(works(both));
    both.client.disconnect(text(220));
    REQUIRE(both.server.wait_for_disconnect(patience));
    CHECK(both.server.disconnect_data().text() == text(220));

    CHECK_THAT(FAILURE_OF(begin({.private_data = text(93)})).message, Contains("holds 92 bytes"));
    CHECK(ERRNO_OF(pair({}, {.private_data = text(197)})) == EMSGSIZE);
    CHECK(ERRNO_OF(PrivateData(text(225))) == EMSGSIZE);

    Connection client = begin({.private_data = "hello"});
    Request request = next_request(listener);
    CHECK(request.port() == 1);
    CHECK(request.private_data().text() == "hello");
    CHECK(ERRNO_OF(request.reject(text(149))) == EMSGSIZE);
    request.reject(text(148));
    CHECK(ERRNO_OF(request.accept()) == EINVAL);
    const Rejected rejected = rejection_of([&] { client.finish_handshake(); });
    CHECK(rejected.code() == std::errc::connection_refused);
    CHECK(rejected.reason() == RejectReason::consumer);
    CHECK(rejected.private_data().text() == text(148));
}

TEST_CASE("Two HCAs listen on one service independently") {
    const auto first = Device::open("softhca0"), second = Device::open("softhca1");
    Listener on_first = listen(first, service);
    const Listener on_second = listen(second, service);
    CHECK(ERRNO_OF(listen(Device::open("softhca0"), service)) == EADDRINUSE);

    Pair across = connect_pair(first, second, on_second);
    Pair looped = connect_pair(first, first, on_first);
    on_first = {};
    CHECK(works(across));
    CHECK(works(looped));
    CHECK(rejection_of([&] { connect(second, first, service); }).reason() ==
          RejectReason::no_listener);
    CHECK(connect_pair(second, second, on_second).client);
    CHECK(listen(first, service));
}

TEST_CASE_METHOD(Subnet, "Services are assigned, and those of rdma_cm and IPoIB are refused") {
    const Listener one = listen(far, any_service), other = listen(far, any_service);
    CHECK(one.service() != other.service());
    CHECK(one.service() >> 56 == 2);
    CHECK(connect_pair(near, far, other).client);
    CHECK(ERRNO_OF(listen(far, one.service() + 1000)) == EADDRNOTAVAIL);

    for (const ServiceId reserved : {0x1000000ULL, 0x1061c06ULL, 0x1ffffffULL, 1ULL << 60 | 2}) {
        CHECK(ERRNO_OF(listen(far, reserved)) == EACCES);
        CHECK_THAT(FAILURE_OF(connect(near, far, reserved)).message, Contains("rdma_cm"));
    }
    CHECK(listen(far, 0xffffff));
    CHECK(listen(far, 0x2000000));
}

TEST_CASE_METHOD(Subnet, "A peer that is not there is reported") {
    Gid unknown = far.gid();
    unknown.bytes[9] ^= 0x55;
    CHECK(ERRNO_OF(connect(near, unknown, service)) == EHOSTUNREACH);
    CHECK(ERRNO_OF(connect(near, Peer(std::uint16_t{0x3456}), service)) == EHOSTUNREACH);
    CHECK(ERRNO_OF(connect(near, Peer(std::uint16_t{0xc001}), service)) == EINVAL);
    CHECK(ERRNO_OF(connect(near, Peer(), service)) == EINVAL);
    CHECK(ERRNO_OF(connect(near, far, service, {.path = {.pkey_index = 5}})) == EINVAL);
    for (const char* text : {"", "softhca9", "70000", "3x", "fe80:::1"})
        CHECK(ERRNO_OF(Peer(text)) == EINVAL);
}

TEST_CASE_METHOD(Subnet, "A request that is dropped, or whose listener is, is rejected") {
    Connection taken = begin();
    next_request(listener);
    CHECK(ERRNO_OF(taken.finish_handshake()) == ECONNREFUSED);
    CHECK(taken.state() == ConnectionState::closed);

    Connection waiting = begin();
    REQUIRE(host::readable(listener.fd(), patience));
    listener = {};
    CHECK(ERRNO_OF(waiting.finish_handshake()) == ECONNREFUSED);
}

TEST_CASE_METHOD(Subnet, "A full backlog rejects, and a client that gives up leaves it") {
    listener = {};
    CHECK(ERRNO_OF(listen(far, service, {.backlog = 0})) == EINVAL);
    CHECK(ERRNO_OF(listen(far, service, {.backlog = SOFTHCA_CM_MAX_BACKLOG + 1})) == EINVAL);
    listener = listen(far, service, {.backlog = 1});

    Connection first = begin();
    REQUIRE(host::readable(listener.fd(), patience));
    CHECK(rejection_of([&] { connect(near, far, service); }).reason() ==
          RejectReason::no_resources);
    first.disconnect();
    CHECK(host::eventually([&] { return !host::readable(listener.fd()); }));
    CHECK(pair().client);
}

TEST_CASE_METHOD(Subnet, "A server that gives up after its reply tells the client") {
    Pair both{begin(), {}};
    both.server = next_request(listener).begin_accept({.timeout = patience});
    both.server.update();
    // ib_cm drops a REJ that overtakes the REP.
    REQUIRE(host::readable(both.client.fd(), patience));
    both.server = {};
    CHECK(host::eventually([&] {
        return ERRNO_OF(both.client.update()) != 0 ||
               both.client.state() == ConnectionState::closed;
    }));
}

TEST_CASE_METHOD(Subnet, "Each side of a handshake times out") {
    CHECK(!listener.next_request(10ms));

    const Connection silent = begin();
    CHECK(ERRNO_OF(next_request(listener).accept({.timeout = 50ms})) == ETIMEDOUT);

    const auto start = std::chrono::steady_clock::now();
    CHECK(ERRNO_OF(connect(near, far, service, {.timeout = 100ms})) == ETIMEDOUT);
    CHECK(std::chrono::steady_clock::now() - start >= 100ms);
}

TEST_CASE_METHOD(Subnet, "A server passes over a client that gives up in the handshake") {
    Connection fickle = begin();
    REQUIRE(host::readable(listener.fd(), patience));
    auto accepted = std::async(std::launch::async, [&] { return listener.accept(); });
    REQUIRE(host::readable(fickle.fd(), patience));
    fickle = {};
    const Connection client = connect(near, far, service, {.private_data = "second"});
    CHECK(accepted.get().private_data().text() == "second");
}

TEST_CASE_METHOD(Subnet, "Disconnecting flushes both QPs, after what was delivered") {
    Pair both = pair();
    const bool by_client = GENERATE(true, false);
    Connection& leaver = by_client ? both.client : both.server;
    Connection& other = by_client ? both.server : both.client;
    other.qp().receive({}, 1).check();
    other.qp().receive({}, 2).check();
    CHECK(ERRNO_OF(other.wait(5ms)) == ETIMEDOUT);
    CHECK(!other.wait_for_disconnect(5ms));
    leaver.qp().send({}, {.id = 7}).check();
    CHECK(leaver.wait(patience).id == 7);

    leaver.disconnect();
    CHECK(leaver.qp().state() == QpState::error);
    REQUIRE(other.wait_for_disconnect(patience));
    CHECK(other.qp().state() == QpState::error);
    CHECK(other.wait(patience).id == 1);
    CHECK(!other.next_completion(patience));
    CHECK(ERRNO_OF(other.wait(patience)) == ENOTCONN);
    CHECK_NOTHROW(other.disconnect());
}

TEST_CASE_METHOD(Subnet, "A request that fails is reported with its cause") {
    Pair both = pair();
    both.client.qp()
        .write(inline_data("x", 1), {.address = 8, .rkey = 0x123400}, {.id = 9})
        .check();
    const auto failure = FAILURE_OF(both.client.wait(patience));
    CHECK(failure.error == EIO);
    CHECK_THAT(failure.message,
               Contains("request 9") && Contains(to_string(Status::remote_access_error)));
}

TEST_CASE_METHOD(Subnet, "The peer of a process that is killed is told") {
    host::Child child([] {
        const auto device = Device::open("softhca0");
        const Connection connection = connect(device, "softhca1", service, {.timeout = patience});
        pause();
    });
    Connection server = next_request(listener).accept({.timeout = patience});
    server.qp().receive({}).check();
    child.kill();
    CHECK(!server.next_completion(patience));
}

TEST_CASE("SIDR finds a UD service's QP") {
    const auto near = Device::open("softhca0"), far = Device::open("softhca1");
    LoneQp client(near, QpType::ud), server(far, QpType::ud);
    client.qp.activate(0x11);
    server.qp.activate(0x22);
    const Listener listener = listen(far, service, {.type = QpType::ud});
    const std::string question(216, 'q'), answer(136, 'a');
    const auto ask = [&] { return resolve(near, client.qp, far, service, {question, patience}); };

    auto asked = std::async(std::launch::async, ask);
    Request request = next_request(listener);
    CHECK(request.private_data().text() == question);
    CHECK(ERRNO_OF(request.accept()) == EPROTOTYPE);
    CHECK(ERRNO_OF(request.answer(client.qp)) == EINVAL);
    CHECK(ERRNO_OF(request.answer(server.qp, answer + "a")) == EMSGSIZE);
    request.answer(server.qp, answer);
    const DatagramService found = asked.get();
    CHECK(found.qkey == 0x22);
    CHECK(found.private_data.text() == answer);

    std::array<char, 48> datagram{};
    const auto memory = server.pd.register_memory(std::span{datagram}, Access::local_write);
    server.qp.receive(memory.slice(0, 48)).check();
    const AddressHandle handle(client.pd, found.address);
    client.qp.send_to(inline_data("hello", 6), {&handle, found.qp_number, found.qkey}).check();
    REQUIRE(host::eventually([&] { return !server.cq.poll().empty(); }));
    CHECK(std::string(&datagram[40]) == "hello");

    asked = std::async(std::launch::async, ask);
    next_request(listener).reject("no");
    CHECK(rejection_of([&] { asked.get(); }).private_data().text() == "no");
    CHECK(rejection_of([&] { resolve(near, client.qp, far, service + 1); }).reason() ==
          RejectReason::no_listener);
    CHECK(ERRNO_OF(resolve(near, client.qp, far, service, {.timeout = 50ms})) == ETIMEDOUT);
}

TEST_CASE_METHOD(Subnet, "A context without the feature has no CM") {
    const auto device = Device::open("softhca0", {.abi = {.features = ~Features::cm}});
    CHECK(ERRNO_OF(listen(device, service)) == EOPNOTSUPP);
    CHECK_THAT(FAILURE_OF(connect(device, far, service)).message, Contains("'cm'"));
}

static void wear(const Subnet& subnet, int rounds) {
    const std::size_t descriptors = host::open_descriptors();
    for (int round = 0; round < rounds; ++round) {
        Pair both = subnet.pair();
        REQUIRE(works(both));
        if (round % 2 != 0)
            std::swap(both.client, both.server);
        both.client = {};
        REQUIRE(both.server.wait_for_disconnect(patience));
    }
    CHECK(host::open_descriptors() == descriptors);
    CHECK(host::pinned_bytes() == 0);
}

TEST_CASE_METHOD(Subnet, "Connections leave nothing behind") {
    wear(*this, 20);
}

TEST_CASE_METHOD(Subnet, "The last of thousands of connections is like the first", "[.slow]") {
    wear(*this, 2000);
}

// SPDX-License-Identifier: MIT
// What a program may rely on whatever its device. tests/host/slow/adapters.sh chooses the others.
#define SOFTHCA_LIBIBVERBS
#include "support.hpp"

#include <softhca/device_memory.hpp>

#include <future>

using namespace cm_test;

namespace {

/// rdma_cm sends a request only as its connection is updated.
Request request_of(Connection& client, const Listener& listener) {
    Request request;
    host::await([&] {
        client.update();
        return static_cast<bool>(request = listener.next_request(1ms));
    });
    return request;
}

struct OneDevice {
    Connection begin(ConnectionOptions options = {}) const {
        options.timeout = patience;
        return begin_connect(device, peer_at(device), listener.service(), options);
    }

    Pair pair(const ConnectionOptions& client = {}, const ConnectionOptions& server = {}) const {
        Pair both{begin(client), {}};
        both.server = request_of(both.client, listener).begin_accept(server);
        finish(both);
        return both;
    }

    bool is_foreign() const { return device.mode() == Mode::libibverbs; }
    bool is_iwarp() const { return device.transport() == Transport::iwarp; }

    Device device = Device::open(any_device());
    Listener listener = listen_at(device);
    ProtectionDomain pd{device};
    std::array<std::uint64_t, 64> words{};
    MemoryRegion memory = pd.register_memory(std::span{words}, Access::all);
};

Completion next(CompletionQueue& cq) {
    Completion done{};
    host::await([&] { return cq.poll({&done, 1}).count == 1; });
    return done;
}

} // namespace

TEST_CASE_METHOD(OneDevice, "A device says what it is", "[any]") {
    CHECK(std::ranges::count(Device::list(), device.name()) == 1);
    CHECK(device.query_port().state == PortState::active);
    CHECK(device.query().phys_port_cnt == 1);
    CHECK(device.query().max_inline_data >= 64);
    CHECK(!device.is_removed());
    CHECK(to_string(device.transport()) == (device.name().starts_with("rxe")   ? "RoCE"
                                            : device.name().starts_with("siw") ? "iWARP"
                                                                               : "InfiniBand"));
    CHECK_THAT(FAILURE_OF(device.query_port(2)).message, Contains("only port 1"));
    CHECK_THAT(FAILURE_OF(Device::open("absent")).message, Contains(device.name()));
}

TEST_CASE_METHOD(OneDevice, "What a device lacks is refused by name, and the rest works", "[any]") {
    const auto check = [&](Features feature, const std::function<void()>& use) {
        const host::Failure failure = host::failure_of(use);
        CAPTURE(to_string(feature), failure.message);
        CHECK(failure.error == (has(device.features(), feature) ? 0 : EOPNOTSUPP));
        if (failure.error != 0)
            CHECK_THAT(failure.message, Contains("'" + to_string(feature) + "'"));
    };
    check(Features::uc, [&] { const LoneQp lone(device, QpType::uc); });
    check(Features::ud, [&] { const LoneQp lone(device, QpType::ud); });
    check(Features::xrc, [&] { const XrcDomain domain(device); });
    check(Features::srq, [&] { const SharedReceiveQueue srq(pd); });
    check(Features::mw, [&] { const MemoryWindow window(pd, WindowType::type_1); });
    check(Features::dm, [&] { const DeviceMemory own(device, 64); });
    check(Features::timestamps, [&] { const CompletionQueue cq(device, {.timestamps = true}); });
    check(Features::resize_cq, [&] { CompletionQueue(device).resize(1000); });
    check(Features::rereg_mr,
          [&] { memory.reregister({.memory = std::as_bytes(std::span{words})}); });
    check(Features::odp, [&] {
        const auto region = pd.register_memory(std::span{words}, Access::all | Access::on_demand);
        pd.prefetch(std::array{region.slice(0, 8)});
    });

    Pair both = pair({.pd = &pd}, {.pd = &pd});
    both.server.qp().receive({}).check();
    const auto posts = [&](Opcode opcode, PostResult result, const char* name) {
        CHECK(static_cast<bool>(result) == device.supports(opcode));
        if (result)
            both.client.wait(patience);
        else
            CHECK_THAT(result.cause, Contains(name));
    };
    QueuePair& qp = both.client.qp();
    posts(Opcode::send_with_immediate, qp.send({}, {.id = 1, .immediate = 1}), "immediate");
    posts(Opcode::fetch_add, qp.fetch_add(memory.slice(0, 8), memory.remote(8), 1, {.id = 1}),
          "'atomics'");
    posts(Opcode::atomic_write, qp.atomic_write(memory.remote(), 1, {.id = 1}), "'atomic_write'");
    CHECK_THAT(qp.send(inline_data(words.data(), 500)).cause, Contains("max_inline_data"));
    CHECK_THAT(FAILURE_OF(CompletionQueue(device, {.entries = 1U << 30})).message,
               Contains(std::to_string(device.query().max_cqe)));
}

TEST_CASE_METHOD(OneDevice, "Batches and lists post in order, or not at all", "[any]") {
    Pair both = pair({.pd = &pd}, {.pd = &pd});
    QueuePair& qp = both.client.qp();
    CHECK(!qp.batch()
               .write(memory.slice(0, 8), memory.remote(8), {.id = 9})
               .send(inline_data(words.data(), 500))
               .submit());

    // More than go to a provider in one list.
    Batch batch = qp.batch();
    for (std::uint64_t index = 1; index < 40; ++index)
        batch.write(inline_data(&index, sizeof(index)), memory.remote(index * 8));
    both.server.qp().receive(memory.slice(400, 8), 5).check();
    CHECK(batch.send(memory.slice(0, 8), {.id = 1}).submit().posted == 40);
    CHECK(both.client.wait(patience).id == 1);
    CHECK(both.server.wait(patience).id == 5);
    for (std::uint64_t index = 1; index < 40; ++index)
        CHECK(words[index] == index);

    const Sge first = memory.slice(400, 8), source = memory.slice(56, 8);
    const std::array receives{ReceiveRequest{6, {&first, 1}}, ReceiveRequest{7}};
    CHECK(both.server.qp().post_receives(receives).posted == 2);
    const std::array sends{SendRequest{.sges = {&source, 1}}, SendRequest{},
                           SendRequest{.opcode = Opcode{99}}};
    CHECK(qp.post(sends).posted == 2);
    CHECK(both.server.wait(patience).length == 8);
    CHECK(both.server.wait(patience).id == 7);
    CHECK(words[50] == 7);

    qp.read(memory.slice(408, 8), memory.remote(24), {.id = 2}).check();
    CHECK(both.client.wait(patience).opcode == CompletionOpcode::read);
    CHECK(words[51] == 3);
}

TEST_CASE_METHOD(OneDevice, "Many connections share a CQ and an SRQ, and raise events", "[any]") {
    constexpr std::uint64_t count = 24;
    const CompletionChannel channel(device);
    CompletionQueue cq(device, {.channel = channel.fd(), .cookie = 0x1122334455667788});
    SharedReceiveQueue srq(pd, {.max_wr = 32, .cookie = 0xabc});
    for (std::uint64_t index = 0; index < count; ++index)
        srq.receive(memory.slice(index * 8, 8), index).check();
    srq.set_limit(4);
    REQUIRE(cq.arm() == std::errc{});
    CHECK(!channel.next_event(1ms));

    std::vector<Pair> pairs(count);
    for (Pair& both : pairs)
        both = pair({}, {.pd = &pd, .cq = &cq, .srq = &srq});
    for (std::uint64_t index = 0; index < count; ++index)
        pairs[index].client.qp().send(inline_data(&index, sizeof(index))).check();
    CHECK(channel.next_event(patience) == cq.cookie());
    for (std::uint64_t index = 0; index < count; ++index) {
        const Completion done = next(cq);
        REQUIRE(done.ok());
        CHECK(pairs.at(words[done.id]).server.qp().number() == done.qp_number);
    }
    CHECK(host::eventually([&] {
        const auto event = device.next_event(1ms);
        return event &&
               fmt::format("{}", *event) == "SRQ limit reached on the queue with cookie 0xabc";
    }));
}

TEST_CASE_METHOD(OneDevice, "QPs connect by their endpoints, except on iWARP", "[any]") {
    LoneQp from(device, QpType::rc), to(device, QpType::rc);
    CHECK_THAT(from.qp.send({}).cause, Contains("not ready to send"));
    CHECK_THAT(from.qp.receive({}).cause, Contains("reset"));
    if (is_iwarp()) {
        CHECK_THAT(FAILURE_OF(from.qp.connect({})).message, Contains("only through rdma_cm"));
        return;
    }
    if (device.transport() == Transport::roce) {
        CHECK(to.qp.endpoint().gid == Peer(ip_address).gid());
        CHECK_THAT(FAILURE_OF(AddressHandle(pd, {.dlid = 1})).message, Contains("route_to()"));
    }
    from.qp.connect(to.qp.endpoint());
    to.qp.connect(from.qp.endpoint());
    to.qp.receive({}, 1).check();
    from.qp.send({}, {.id = 2}).check();
    CHECK(next(to.cq).ok());
    CHECK(next(from.cq).ok());

    from.qp.write(inline_data("x", 1), {8, 0x123400}, {.id = 3}).check();
    const Completion failed = next(from.cq);
    CHECK(failed.status == Status::remote_access_error);
    CHECK_THAT(to_string(failed), Contains(is_foreign() ? "vendor error" : "key is unknown"));

    LoneQp datagrams(device, QpType::ud);
    datagrams.qp.activate(0x11);
    const auto inbox = datagrams.pd.register_memory(std::span{words}, Access::local_write);
    const AddressHandle handle(datagrams.pd, device.route_to(datagrams.qp.endpoint()));
    datagrams.qp.receive(inbox.slice(0, 48)).check();
    CHECK_THAT(datagrams.qp.send({}).cause, Contains("address handle"));
    const std::uint64_t value = 99;
    datagrams.qp.send_to(inline_data(&value, 8), {&handle, datagrams.qp.number(), 0x11}).check();
    CHECK(next(datagrams.cq).length == 48);
    CHECK(words[5] == value);
}

TEST_CASE_METHOD(OneDevice, "Private data and rejections reach the peer", "[any]") {
    const std::string longest(56, 'x');
    Pair both = pair({.private_data = longest}, {.private_data = "welcome"});
    CHECK(both.server.private_data().text() == longest);
    CHECK(both.client.private_data().text() == "welcome");
    CHECK(both.server.peer().gid() == peer_at(device).gid());
    CHECK(fmt::format("{}", both.client.state()) == "established");
    CHECK(works(both));

    Connection client = begin();
    request_of(client, listener).reject("no");
    const Rejected rejected = rejection_of([&] { client.finish_handshake(); });
    CHECK(rejected.reason() == RejectReason::consumer);
    CHECK(rejected.private_data().text() == "no");

    client = begin();
    request_of(client, listener);
    CHECK(ERRNO_OF(client.finish_handshake()) == ECONNREFUSED);
    CHECK(rejection_of([&] { connect(device, peer_at(device), service); }).reason() ==
          RejectReason::no_listener);
}

TEST_CASE_METHOD(OneDevice, "Either side ends a connection, and nothing is left", "[any]") {
    pair();
    const std::size_t descriptors = host::open_descriptors();
    for (int round = 0; round < 8; ++round) {
        Pair both = pair();
        REQUIRE(works(both));
        if (round % 2 != 0)
            std::swap(both.client, both.server);
        both.server.qp().receive({}).check();
        if (round < 4)
            both.client.disconnect();
        else
            both.client = {};
        CHECK(!both.server.next_completion(patience));
        CHECK(both.server.state() == ConnectionState::closed);
        CHECK(host::readable(both.server.fd()));
    }
    CHECK(host::open_descriptors() == descriptors);
}

TEST_CASE_METHOD(OneDevice, "Objects may be dropped in any order, or after their device", "[any]") {
    const std::size_t descriptors = host::open_descriptors();
    {
        auto channel = std::make_unique<CompletionChannel>(device);
        CompletionQueue cq(device, {.channel = channel->fd()});
        const QueuePair qp(pd, {.send_cq = &cq});
        channel.reset();
        CHECK(cq.destroy() == std::errc::device_or_resource_busy);
        CHECK(pd.destroy() == std::errc::device_or_resource_busy);
        cq = {};
    }
    CHECK(host::open_descriptors() == descriptors);

    Pair both = pair();
    CHECK(host::Child([&] {
              both = {};
              listener = {};
              device = {};
          }).wait() == 0);
    CHECK(works(both));

    const bool was_foreign = is_foreign();
    device = {};
    CHECK(ERRNO_OF(pd.register_memory(std::span{words}, Access::none)) == EBADF);
    if (was_foreign) {
        CHECK_THAT(both.client.qp().send({}).cause, Contains("closed"));
        CHECK_THAT(both.client.qp().receive({}).cause, Contains("closed"));
        CHECK(both.client.cq().poll().error() == std::errc::bad_file_descriptor);
    }
}

TEST_CASE_METHOD(OneDevice, "rdma_cm takes host names, and names what it refuses", "[.rdma_cm]") {
    const auto port = static_cast<std::uint16_t>(listener.service());
    const SocketAddress server("this-device", port);
    CHECK(fmt::format("{}", server) == fmt::format("{}:{}", ip_address, port));
    auto accepted = std::async(std::launch::async, [&] { return listener.accept(); });
    Pair both{connect(device, server), accepted.get()};
    CHECK(works(both));
    CHECK_THAT(FAILURE_OF(both.client.disconnect("bye")).message, Contains("no private data"));

    CHECK(ERRNO_OF(listen(device, server)) == EADDRINUSE);
    CHECK(ERRNO_OF(listen(device, {"203.0.113.9", 0})) == EADDRNOTAVAIL);
    CHECK(ERRNO_OF(listen(device, server, {.type = QpType::ud})) == EOPNOTSUPP);
    CHECK(ERRNO_OF(connect(device, ip_address, 70000)) == EINVAL);
    CHECK(ERRNO_OF(SocketAddress("no-such-host.invalid", 1)) == EHOSTUNREACH);
    if (!is_iwarp())
        CHECK_THAT(FAILURE_OF(begin({.private_data = std::string(57, 'x')})).message,
                   Contains("holds 56 bytes"));

    const auto other = Device::open("softhca1");
    CHECK_THAT(FAILURE_OF(listen(other, {ip_address, 0})).message, Contains(device.name()));
    CHECK_THAT(FAILURE_OF(connect(other, server)).message,
               Contains("goes with the device " + device.name()));
}

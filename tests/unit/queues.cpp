// SPDX-License-Identifier: MIT
// Posting, polling and purging, alike by doorbell and on a lane; and what set-up says when it
// fails.
#include "unit/fixture/link.hpp"

#include <catch2/catch.hpp>
#include <fmt/ranges.h>
#include <sys/wait.h>

using namespace softhca;
using Catch::Contains;
using fixture::Link;
using Ids = std::vector<std::uint64_t>;

namespace {

Mode each_mapped_mode() {
    return GENERATE(Mode::doorbell, Mode::direct);
}

struct WarmLink : Link {
    explicit WarmLink(fixture::Shape shape = {}) : Link(with_each_mode(shape)) { warm(); }

    static fixture::Shape with_each_mode(fixture::Shape shape) {
        shape.mode = each_mapped_mode();
        return shape;
    }

    PostResult write(const SendOptions& options = {}) {
        return a.qp.write(a.mr.slice(0, 8), b.mr.remote(), options);
    }

    SendRequest write_request(std::uint64_t id) const {
        return {id, Opcode::write, SendFlags::signaled, {&source, 1}, b.mr.remote(8 * id)};
    }

    Sge source = a.mr.slice(0, 8);
};

} // namespace

TEST_CASE("a request holds its place in the send queue until a later completion is polled") {
    WarmLink link;
    for (int lap = 0; lap < 5; ++lap) {
        for (std::uint64_t i = 0; i < 16; ++i)
            REQUIRE(link.write(i == 9 || i == 15 ? SendOptions{.id = i} : SendOptions{}));
        CHECK(link.write().error == std::errc::not_enough_memory);

        Completion done{};
        REQUIRE(link.a.cq.poll({&done, 1}).count == 1);
        CHECK(done.id == 9);
        for (std::uint64_t i = 0; i < 10; ++i)
            REQUIRE(link.write(i == 9 ? SendOptions{.id = 99} : SendOptions{}));
        CHECK(link.write().error == std::errc::not_enough_memory);
        CHECK(link.a.drain_ids() == Ids{15, 99});
    }
}

TEST_CASE("signal_all completes requests that have no id") {
    WarmLink link({.signal_all = true});
    REQUIRE(link.write());
    REQUIRE(link.a.qp.batch().write(link.source, link.b.mr.remote()).submit());
    CHECK(link.a.drain_ids() == Ids{0, 0});
}

TEST_CASE("a list runs up to its first bad request, whatever is wrong with that") {
    WarmLink link;
    const std::array<Sge, 5> five{};
    const Sge long_inline = link.a.mr.slice(0, 65);
    const std::vector<std::function<void(SendRequest&)>> faults{
        [&](SendRequest& bad) { bad.sges = five; },
        [&](SendRequest& bad) { bad.opcode = Opcode{10}; },
        [&](SendRequest& bad) { bad.opcode = Opcode{256}; },
        [&](SendRequest& bad) { bad.flags |= SendFlags{SOFTHCA_SEND_EXECUTED}; },
        [&](SendRequest& bad) { bad.opcode = Opcode::read, bad.flags = SendFlags::inline_data; },
        [&](SendRequest& bad) {
            bad.sges = {&long_inline, 1}, bad.flags = SendFlags::inline_data;
        }};
    for (const auto& spoil : faults) {
        std::array list{link.write_request(1), link.write_request(2), link.write_request(3)};
        spoil(list[1]);
        const PostResult result = link.a.qp.post(list);
        CHECK(result.error == std::errc::invalid_argument);
        CHECK(result.posted == 1);
        CHECK(result.cause != nullptr);
        CHECK(link.a.drain_ids() == Ids{1});
    }
}

TEST_CASE("a list or a batch rings one doorbell, and none while the engine runs") {
    Link link({.mode = Mode::doorbell});
    const Sge sge = link.a.mr.slice(0, 8);
    const std::vector list(4, SendRequest{.opcode = Opcode::write, .sges = {&sge, 1}});
    link.module.stalled = true;
    CHECK(link.a.qp.post(list).posted == 4);
    CHECK(link.a.qp.batch().post(list[0]).post(list[1]).submit().posted == 2);
    CHECK(link.module.total_calls() == 2);

    softhca_sq_header& header = link.module.qps.at(link.a.qp.number()).sq.header();
    header.running = 1;
    CHECK(link.a.qp.post(list[0]));
    CHECK(link.module.total_calls() == 2);

    link.a.qp.modify({.state = QpState::error});
    CHECK(link.a.qp.post(list[0]));
    CHECK(link.a.qp.receive(sge));
    CHECK(link.module.calls[SOFTHCA_IOCTL_DOORBELL] == 4);
}

TEST_CASE("nothing of a batch takes effect unless all of it is submitted") {
    WarmLink link;
    link.a.memory[0] = 7;
    {
        Batch dropped = link.a.qp.batch();
        dropped.post(link.write_request(1));
    }
    Batch spoiled = link.a.qp.batch();
    spoiled.post(link.write_request(1)).post({.opcode = Opcode{99}}).post(link.write_request(2));
    CHECK(spoiled.submit().error == std::errc::invalid_argument);

    Batch too_long = link.a.qp.batch();
    for (int i = 0; i < 17; ++i)
        too_long.post(link.write_request(1));
    CHECK(too_long.submit().error == std::errc::not_enough_memory);
    CHECK(link.a.qp.batch().set_data(link.source).submit().error == std::errc::invalid_argument);
    CHECK(link.b.memory[8] == 0);
    CHECK(link.a.drain().empty());

    Batch good = link.a.qp.batch();
    CHECK(good.post(link.write_request(1)).submit().posted == 1);
    CHECK(good.submit().error == std::errc::invalid_argument);
    CHECK(link.b.memory[8] == 7);
    CHECK(link.a.drain_ids() == Ids{1});
}

TEST_CASE("inline data is copied as it is added, up to the limit") {
    WarmLink link;
    std::array<std::uint8_t, 32> half{};
    Batch batch = link.a.qp.batch();
    batch.post(link.write_request(0));
    for (const int value : {1, 2}) {
        half.fill(static_cast<std::uint8_t>(value));
        batch.append_inline(half.data(), half.size());
    }
    half.fill(3);
    REQUIRE(batch.submit());
    CHECK(link.a.drain().at(0).length == 64);
    CHECK(std::accumulate(link.b.memory.begin(), link.b.memory.end(), 0) == 32 + 64);

    Batch over = link.a.qp.batch();
    over.write(inline_data(link.a.memory.first(64)), link.b.mr.remote()).append_inline("x", 1);
    CHECK(over.submit().error == std::errc::invalid_argument);
}

TEST_CASE("posts are refused in a wrong state, on a full queue and without their feature") {
    Link link;
    QueuePair fresh = link.a.make_qp();
    CHECK(fresh.receive({}).error == std::errc::invalid_argument);
    fresh.modify({.state = QpState::rtr});
    CHECK(fresh.send({}).error == std::errc::invalid_argument);
    CHECK(fresh.receive(std::array<Sge, 5>{}).error == std::errc::invalid_argument);
    const PostResult result = fresh.post_receives(std::vector<ReceiveRequest>(17));
    CHECK(result.error == std::errc::not_enough_memory);
    CHECK(result.posted == 16);

    const Device plain = link.module.open({.abi = {.features = ~Features::atomics}});
    const ProtectionDomain pd(plain);
    CompletionQueue cq(plain);
    QueuePair qp(pd, {.send_cq = &cq});
    qp.connect(qp.endpoint());
    CHECK(qp.fetch_add({}, {}, 1).error == std::errc::operation_not_supported);
    QueuePair datagrams(pd, {.type = QpType::ud, .send_cq = &cq});
    datagrams.activate(1);
    CHECK(datagrams.send({}).error == std::errc::invalid_argument);
    CHECK(datagrams.batch().send({}).submit().error == std::errc::invalid_argument);
    CHECK(datagrams.write({}, {}).error == std::errc::invalid_argument);
}

TEST_CASE("reset and destroy drop a QP's completions and leave the others in order") {
    const bool srq = GENERATE(false, true);
    const bool destroy = GENERATE(false, true);
    WarmLink link({.srq = srq});
    QueuePair sender = link.a.make_qp();
    QueuePair receiver = link.b.make_qp();
    link.connect(sender, receiver);
    for (std::uint64_t id = 1; id <= 6; ++id) {
        QueuePair& to = id % 2 != 0 ? link.b.qp : receiver;
        REQUIRE((srq ? link.b.srq.receive({}, id) : to.receive({}, id)));
        REQUIRE((id % 2 != 0 ? link.a.qp : sender).send({}, {.id = id}));
    }

    for (QueuePair* qp : {&sender, &receiver}) {
        if (destroy)
            REQUIRE(!qp->destroy());
        else
            qp->modify({.state = QpState::reset});
    }
    CHECK(link.a.drain_ids() == Ids{1, 3, 5});
    CHECK(link.b.drain_ids() == Ids{1, 3, 5});
    if (srq)
        CHECK(link.b.srq.post_receives(std::vector<ReceiveRequest>(17)).posted == 16);
    if (!destroy) {
        link.connect(sender, receiver);
        CHECK(sender.post(std::vector(17, link.write_request(1))).posted == 16);
        CHECK(link.a.drain().size() == 16);
    }
}

TEST_CASE("a resized CQ keeps its completions, and both ends go on") {
    WarmLink link({.cq_entries = 4});
    const auto send = [&](std::uint64_t id) {
        REQUIRE(link.b.receive(link.b.mr.slice(0, 8), id));
        REQUIRE(link.a.qp.send(link.source, {.id = id}));
    };
    for (std::uint64_t id = 1; id <= 3; ++id)
        send(id);
    CHECK_THROWS_WITH(link.a.cq.resize(2), Contains("holds more completions"));
    link.a.cq.resize(7);
    link.b.cq.resize(8);
    CHECK(link.a.cq.capacity() == 8);
    for (std::uint64_t id = 4; id <= 8; ++id)
        send(id);
    CHECK(link.a.drain_ids() == Ids{1, 2, 3, 4, 5, 6, 7, 8});
    CHECK(link.b.drain_ids() == Ids{1, 2, 3, 4, 5, 6, 7, 8});
}

TEST_CASE("an overrun of either CQ is reported after the completions that fitted") {
    WarmLink link({.cq_entries = 4});
    for (std::uint64_t id = 1; id <= 5; ++id) {
        REQUIRE(link.b.receive({}, id));
        REQUIRE(link.a.qp.send({}, {.id = id}));
    }
    for (fixture::End* end : {&link.a, &link.b}) {
        CHECK(end->drain_ids() == Ids{1, 2, 3, 4});
        CHECK(end->cq.poll().error() == std::errc::value_too_large);
    }
}

TEST_CASE("an SRQ's poster passes over an entry that a stopped sender holds") {
    WarmLink link({.capacity = {4, 4, 1, 1, 0}, .srq = true});
    REQUIRE(link.b.receive({}, 1000));
    REQUIRE(link.module.srqs.at(link.b.srq.handle()).claim(77));
    for (std::uint64_t id = 0; id < 60; id += 3) {
        for (std::uint64_t i = 0; i < 3; ++i)
            REQUIRE(link.b.receive(link.b.mr.slice(0, 8), id + i));
        REQUIRE(link.b.receive({}).error == std::errc::not_enough_memory);
        for (int i = 0; i < 3; ++i)
            REQUIRE(link.a.qp.send(link.source, {.id = 0}));
        REQUIRE(link.b.drain_ids() == Ids{id, id + 1, id + 2});
        link.a.drain();
    }
}

TEST_CASE("without mapped rings, long lists are cut into commands and the bad request is found") {
    fixture::Module module;
    fixture::End end(module, {.mode = Mode::kernel, .capacity = {128, 128, 4, 4, 0}});
    const std::uint32_t bad = GENERATE(0U, 15U, 16U, 70U);
    std::uint32_t seen = 0;
    module.intercept = [&](const detail::Command& command) -> std::optional<int> {
        if (command.number != IB_USER_VERBS_CMD_POST_SEND &&
            command.number != IB_USER_VERBS_CMD_POST_RECV)
            return std::nullopt;
        ib_uverbs_post_recv header{};
        std::memcpy(&header, command.request.data, sizeof(header));
        CHECK(command.request.size ==
              sizeof(header) + header.wr_count * (header.wqe_size + 4 * sizeof(Sge)));
        if (std::exchange(seen, seen + header.wr_count) + header.wr_count <= bad)
            return 0;
        static_cast<ib_uverbs_post_recv_resp*>(command.response.data)->bad_wr =
            bad - (seen - header.wr_count) + 1;
        seen = 0;
        return ENOMEM;
    };
    const std::array<Sge, 4> sges{};
    CHECK(end.qp.post(std::vector(100, SendRequest{.sges = sges})).posted == bad);
    CHECK(end.qp.post_receives(std::vector(100, ReceiveRequest{0, sges})).posted == bad);
    CHECK(module.total_calls() == 0);
}

TEST_CASE("set-up errors name the cause and the cure") {
    fixture::Module module;
    fixture::End end(module, {});
    CHECK_THROWS_WITH(Device::open("no-such-hca"), Contains("cannot open no-such-hca"));
    CHECK_THROWS_WITH(module.open({.abi = {.major_version = 9}}), Contains("ABI version 9"));
    CHECK_THROWS_WITH(XrcDomain(module.open({.abi = {.features = ~Features::xrc}})),
                      Contains("lacks the feature 'xrc'"));
    CHECK_THROWS_WITH(QueuePair(end.pd, {}), Contains("needs a send CQ"));
    CHECK_THROWS_WITH(QueuePair(ProtectionDomain(), {}), Contains("empty"));

    int answer = ENOMEM;
    module.intercept = [&](const detail::Command&) { return answer; };
    const rlimit low{4096, 4096};
    REQUIRE(::setrlimit(RLIMIT_MEMLOCK, &low) == 0);
    CHECK_THROWS_WITH(end.make_qp(), Contains("4 KiB; raise it with ulimit -l"));
    CHECK_THROWS_WITH(end.pd.register_memory(end.memory, Access::all), Contains("ulimit -l"));
    answer = EINVAL;
    CHECK_THROWS_WITH(end.pd.register_memory(end.memory, Access::remote_write),
                      Contains("need local_write"));
    CHECK_THROWS_WITH(CompletionQueue(end.device, {.entries = 0}), Contains("from 1 to"));
    CHECK(attempt([&] { CompletionQueue(end.device); }) == std::errc::invalid_argument);
    answer = EIO;
    CHECK_THROWS_WITH(end.device.query(), Contains("has been removed"));

    answer = EBUSY;
    CHECK(end.cq.destroy() == std::errc::device_or_resource_busy);
    CHECK(end.cq.poll().empty());
    answer = 0;
    CHECK(!end.mr.destroy());
    CHECK(!end.mr);
    module.intercept = nullptr;
}

TEST_CASE("a refused modification is traced to its cause") {
    const auto why = [](QpState from, const QpAttributes& given, QpType type = QpType::rc) {
        return detail::diagnose_modification(type, {.state = from, .port = 1}, given, 2);
    };
    CHECK(why(QpState::reset, {.state = QpState::rts}) == "a QP cannot go from RESET to RTS");
    CHECK(why(QpState::reset, {.state = QpState::init, .port = 1}, QpType::ud) ==
          "for UD, the move from RESET to INIT also needs pkey_index, qkey");
    CHECK_THAT(why(QpState::rtr, {.state = QpState::rts, .sq_psn = 0}),
               Contains("needs timeout, retry_count"));
    CHECK(why(QpState::sqd, {.rnr_retry = 8}) == "rnr_retry must be from 0 to 7");
    CHECK_THAT(why(QpState::rts, {.sq_psn = 0}), Contains("from RTS to RTS does not take"));

    const AlternatePath third{.address = {.dlid = 5, .port = 3}};
    CHECK(why(QpState::rts, {.alternate_path = third}) ==
          "the alternate path's port must be from 1 to 2");
    CHECK(why(QpState::rts, {.migration_state = MigrationState::rearm}) ==
          "rearming needs an alternate_path");
    CHECK(why(QpState::rts, {.alternate_path = AlternatePath{}}, QpType::ud) ==
          "a UD QP has no alternate path");
}

TEST_CASE("an alternate path and the migration state cross the uverbs commands") {
    const AlternatePath path{.address = {.dlid = 5, .sl = 1, .port = 2}, .pkey_index = 3};
    const auto request = detail::encode_attributes(
        {.alternate_path = path, .migration_state = MigrationState::rearm});
    CHECK(request.attr_mask == (1 << 14 | 1 << 18));
    CHECK(request.alt_port_num == 2);
    CHECK(request.path_mig_state == 1);

    ib_uverbs_query_qp_resp response{};
    CHECK(!detail::decode_attributes(response).alternate_path);
    response.alt_dest = request.alt_dest;
    response.alt_port_num = request.alt_port_num;
    response.alt_pkey_index = request.alt_pkey_index;
    response.alt_timeout = request.alt_timeout;
    response.path_mig_state = 2;
    const QpAttributes found = detail::decode_attributes(response);
    CHECK(found.alternate_path == path);
    CHECK(to_string(QpAttributes{.migration_state = found.migration_state}) ==
          "{migration_state ARMED}");
}

TEST_CASE("a PSN is cut to 24 bits before the kernel sees it") {
    const auto request = detail::encode_attributes({.rq_psn = 0x7f123456, .sq_psn = 0x1ffffff});
    CHECK(request.rq_psn == 0x123456);
    CHECK(request.sq_psn == 0xffffff);
}

TEST_CASE("the option and the environment choose the mode") {
    fixture::Module module;
    const auto mode_with = [&](const char* mode, const char* direct, DeviceOptions options = {}) {
        ::setenv("SOFTHCA_MODE", mode, 1);
        ::setenv("SOFTHCA_DIRECT", direct, 1);
        return module.open(options).mode();
    };
    CHECK(mode_with("kernel", "") == Mode::kernel);
    CHECK(mode_with("doorbell", "1") == Mode::doorbell);
    CHECK(mode_with("kernel", "", {.mode = Mode::direct}) == Mode::direct);
    CHECK(mode_with("", "0", {.mode = Mode::direct}) == Mode::doorbell);
    CHECK_THROWS_WITH(mode_with("fast", ""), Contains("SOFTHCA_MODE is 'fast'"));
    CHECK_THROWS_WITH(mode_with("", "no"), Contains("SOFTHCA_DIRECT is 'no'"));
    CHECK(mode_with("", "") == Mode::direct);
}

TEST_CASE("a child of fork destroys nothing of its parent's") {
    auto link = std::make_unique<Link>();
    const pid_t child = ::fork();
    if (child == 0) {
        link->module.intercept = [](const detail::Command&) -> int { ::_exit(1); };
        link.reset();
        ::_exit(0);
    }
    int status = -1;
    ::waitpid(child, &status, 0);
    CHECK(status == 0);
}

TEST_CASE("values format as words") {
    Completion done = detail::send_completion(7, CompletionOpcode::write, 64, 12);
    CHECK(fmt::format("{}", done) == "write 7 on QP 12: 64 bytes");
    done.status = Status::remote_access_error;
    done.vendor_error = SOFTHCA_CAUSE_REMOTE | SOFTHCA_CAUSE_KEY_BEYOND;
    CHECK(fmt::format("{}", done) == "write 7 on QP 12: remote access error: at the remote end, "
                                     "the access ends beyond the region");
    CHECK(fmt::format("{:>5}|{}|{}|{}", QpState::rts, QpType::xrc_receive, Status{99},
                      Status::general_error) == "  RTS|XRC_RECV|99|general error");
    CHECK(fmt::format("{}", Gid{{0xfe, 0x80, 1}}) == "fe80:0100:0000:0000:0000:0000:0000:0000");
    CHECK(fmt::format("{}", QpAttributes{.state = QpState::init, .access = Access{0x10003}}) ==
          "{state INIT, access local_write|remote_write|0x10000}");
    const softhca_explain record{0, 0x1234, 4};
    CHECK(detail::describe_cause(SOFTHCA_CAUSE_KEY_ACCESS, &record) ==
          "the key lacks an access right (key 0x1234 lacks remote_read)");
    for (std::uint32_t cause = 0; cause < 128; ++cause)
        CHECK(!detail::describe_cause(cause, &record).empty());
}

TEST_CASE("a loop over poll() throws if it keeps passing over the CQ's error") {
    Link link;
    const auto loop = [&] {
        const Completions found = link.a.cq.poll();
        CHECK(std::distance(found.begin(), found.end()) == 0);
        return found;
    };
    detail::Internals::state(link.a.cq)->target.ring.set_error(EOVERFLOW);
    for (int round = 0; round < 3; ++round)
        CHECK(loop().error() == std::errc::value_too_large);
    CHECK(loop().empty());
    CHECK_THROWS_WITH(link.a.cq.poll().begin(), Contains("cannot poll a CQ: it has overrun"));
}

TEST_CASE("on RoCE the source GID is of version 2, and as near to the peer's as may be") {
    const auto ipv4 = [](std::uint8_t network) {
        return Gid{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 10, network, 0, 1}};
    };
    const Gid link_local{{0xfe, 0x80}}, global{{0x20, 0x01}};
    const std::array<detail::GidEntry, 5> table{{{link_local, 0, false},
                                                 {link_local, 1, true},
                                                 {ipv4(1), 2, false},
                                                 {ipv4(1), 3, true},
                                                 {ipv4(2), 5, true}}};
    const Gid second_network = ipv4(2);
    CHECK(detail::choose_gid(table, nullptr)->index == 3);
    CHECK(detail::choose_gid(table, &second_network)->index == 5);
    CHECK(detail::choose_gid(table, &link_local)->index == 1);
    CHECK(detail::choose_gid(table, &global) == nullptr);
}

TEST_CASE("without its back end, libibverbs is refused by name") {
    CHECK_THROWS_WITH(Device::open("", {.mode = Mode::libibverbs}), Contains("SOFTHCA_LIBIBVERBS"));
}

TEST_CASE("an endpoint binds to three names, and is not formatted as a tuple") {
    Endpoint endpoint{1, 2, 3};
    auto& [lid, number, psn] = endpoint;
    psn = lid + number + 4;
    const auto [same_lid, same_number, new_psn] = Endpoint{endpoint};
    CHECK(Endpoint{same_lid, same_number, new_psn} == Endpoint{1, 2, 7});
    CHECK(fmt::format("{}", endpoint) == to_string(endpoint));
}

// SPDX-License-Identifier: MIT
// Which packets a rule hits and what becomes of them, seen through UC, which repairs nothing.
#include "support/faults.hpp"

#include <catch2/catch.hpp>

using namespace faults;
using namespace std::chrono_literals;
using softhca::EventType;
using softhca::Status;
using Numbers = std::vector<std::uint32_t>;

namespace {

/// Sends numbered messages of one packet.
struct Probe : Pair {
    explicit Probe(const std::string& peer = "softhca1")
        : Pair({.type = softhca::QpType::uc, .depth = 1024, .far = peer}) {
        refill();
    }

    void refill() {
        while (far.qp.receive({})) {
        }
    }

    void send(std::uint32_t first, std::uint32_t last) {
        for (auto number = first; number <= last; ++number) {
            const auto id = number == last ? std::optional<std::uint64_t>(1) : std::nullopt;
            near.qp.send({}, {.id = id, .immediate = number}).check();
        }
        near.succeed(1);
    }

    /// What arrives of the messages 1 to @p count under @p rule. A last one shows the end.
    Numbers through(const std::string& rule, std::uint32_t count) {
        const Rules rules(rule.find("qp=") == rule.npos ? own(rule) : rule);
        send(1, count);
        hits = rules.hits();
        rules.clear();
        send(0, 0);

        Numbers arrived;
        while (const auto number = far.succeed(0).immediate)
            arrived.push_back(number);
        refill();
        return arrived;
    }

    std::uint64_t hits = 0;
};

std::uint64_t port_counter(const std::string& hca, const std::string& name) {
    return std::stoull(
        host::read_file("/sys/class/infiniband/" + hca + "/ports/1/counters/" + name));
}

} // namespace

TEST_CASE("each action does what it says to the n-th packet") {
    Probe probe(GENERATE("softhca0", "softhca1"));
    CHECK(probe.through("drop nth=2", 4) == Numbers{1, 3, 4});
    CHECK(probe.through("duplicate nth=2", 4) == Numbers{1, 2, 2, 3, 4});
    CHECK(probe.through("reorder nth=2 us=60000000", 4) == Numbers{1, 3, 2, 4});
    CHECK(probe.through("reorder us=60000000", 4) == Numbers{2, 1, 4, 3});
    CHECK(probe.through("delay nth=2 us=60000000", 4) == Numbers{1, 3, 4, 2});
    CHECK(probe.through(probe.own("drop nth=1") + "\n" + probe.own("duplicate nth=3"), 3) ==
          Numbers{2, 3, 3});

    const auto errors = port_counter(probe.setup.far, "port_rcv_errors");
    CHECK(probe.through("corrupt nth=2", 4) == Numbers{1, 3, 4});
    CHECK(port_counter(probe.setup.far, "port_rcv_errors") == errors + 1);
}

TEST_CASE("the same seed hits the same packets, at the rate asked for") {
    Probe probe;
    const auto first = probe.through("drop ppm=200000 seed=1", 500);
    CHECK(first.size() == 500 - probe.hits);
    CHECK(probe.hits == Approx(100).margin(30));
    CHECK(probe.through("drop ppm=200000 seed=1", 500) == first);
    CHECK(probe.through("drop ppm=200000 seed=2", 500) != first);
    CHECK(probe.through("drop ppm=0", 100).size() == 100);
    CHECK(probe.through("drop", 100).empty());
}

TEST_CASE("filters choose packets") {
    Probe probe;
    const auto qp = probe.near.qp.number();
    for (const auto& filter : {fmt::format("qp={}", qp), {"direction=tx"}, {"opcode=send"}})
        CHECK(probe.through("drop " + filter, 1).empty());
    for (const auto& filter :
         {fmt::format("qp={}", qp + 1), {"direction=rx"}, {"opcode=write"}, {"mad_class=7"}})
        CHECK(probe.through("drop " + filter, 1) == Numbers{1});

    const Rules at_receiver(fmt::format("drop nth=1 direction=rx qp={}", probe.far.qp.number()),
                            "softhca1");
    CHECK(probe.through("drop ppm=0", 2) == Numbers{2});
}

TEST_CASE("held packets come by themselves, late and in order") {
    const std::string action = GENERATE("delay", "reorder nth=3");
    Probe probe;
    const Rules rules(probe.own(action + " us=30000"));
    const auto start = std::chrono::steady_clock::now();
    probe.send(1, 3);
    for (std::uint32_t number = 1; number <= 3; ++number)
        CHECK(probe.far.succeed(0).immediate == number);
    CHECK(std::chrono::steady_clock::now() - start >= 30ms);
}

TEST_CASE("with much in flight, a delay holds its sender up and loses nothing") {
    constexpr std::uint32_t size = 9000 * 256;
    Pair pair({.type = softhca::QpType::uc, .memory = size});
    const auto discards = port_counter("softhca0", "port_xmit_discards");
    const Rules rules(pair.own("delay us=60000000"));
    std::ranges::generate(pair.near.memory.span(), [&] { return pair.random(); });
    pair.far.qp.receive({}, 2).check();
    pair.near.qp
        .write(pair.near.region.slice(0, size), pair.far.region.remote(), {.id = 1, .immediate = 0})
        .check();
    CHECK(host::eventually([&] { return rules.hits() > 8192; }));
    CHECK(pair.near.cq.poll().empty());

    rules.clear();
    pair.near.succeed(1);
    pair.far.succeed(2);
    CHECK(std::ranges::equal(pair.near.memory.span(), pair.far.memory.span()));
    CHECK(port_counter("softhca0", "port_xmit_discards") == discards);
}

TEST_CASE("the packets of QPs that are gone take only so much memory") {
    const Setup setup{.type = softhca::QpType::uc, .mtu = softhca::Mtu::bytes_4096};
    const auto memory = static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES)) * host::page;
    const auto discards = port_counter("softhca0", "port_xmit_discards");
    const Rules rules("delay us=60000000 opcode=write");
    Pair pair(setup);
    while (port_counter("softhca0", "port_xmit_discards") == discards) {
        const auto held = rules.hits();
        REQUIRE(held * 4096 < memory / 8);
        pair.near.qp.write(pair.near.region.slice(0, 64 * 4096), pair.far.region.remote(), {})
            .check();
        REQUIRE(host::eventually([&] { return rules.hits() == held + 64; }));
        (void)pair.near.cq.poll();
        pair.reconnect();
    }
}

TEST_CASE("a range hits each match from its first to its last") {
    Pair pair({.type = softhca::QpType::uc});
    const Rules rules(pair.own("drop nth=3 last=5"));
    std::vector<std::uint32_t> arrived;
    for (std::uint32_t number = 1; number <= 7; ++number) {
        pair.far.qp.receive({}, 0).check();
        pair.near.qp.send({}, {.id = 1, .immediate = number}).check();
        pair.near.succeed(1);
    }
    for (int count = 0; count < 4; ++count)
        arrived.push_back(pair.far.succeed(0).immediate);
    CHECK(arrived == std::vector<std::uint32_t>{1, 2, 6, 7});
}

TEST_CASE("a rule with a peer parts two HCAs of three") {
    const host::SpareHca spare;
    Pair parted({.retry_count = 1}), others({.far = spare.name}), back({.near = spare.name});
    const Rules rules(fmt::format("drop peer={:#x}", be64toh(parted.far.device.query().node_guid)));
    others.exercise(64);
    back.exercise(64);
    for (End* end : {&parted.near, &parted.far}) {
        end->qp.write({}, {}, {.id = 1}).check();
        CHECK(end->next().status == softhca::Status::retry_exceeded);
    }
}

TEST_CASE("a rule matches only in its time") {
    Pair pair({.timeout = 14});
    {
        const Rules later(pair.own("drop after_us=3600000000"));
        pair.exercise(64);
        CHECK(later.matched() == 0);
    }
    const Rules brief(pair.own("count after_us=1000 for_us=2000000"));
    CHECK(host::eventually([&] { return pair.exercise(64), brief.matched() != 0; }));
    CHECK(host::eventually([&] {
        const auto before = brief.matched();
        return pair.exercise(64), brief.matched() == before;
    }));
}

TEST_CASE("a pause holds packets from a count on, and runs down no timer") {
    Pair pair({.timeout = 1, .retry_count = 0});
    const Rules rules(pair.own("pause us=60000000 nth=3 opcode=write"));
    for (std::uint64_t id = 1; id <= 4; ++id)
        pair.near.qp.write({}, {}, {.id = id}).check();
    pair.near.succeed(1);
    pair.near.succeed(2);
    CHECK(host::eventually([&] { return rules.hits() == 2; }));
    CHECK(rules.matched() == 2);
    CHECK_FALSE(pair.near.device.next_event(100ms));
    CHECK(pair.near.cq.poll().empty());
    rules.clear();
    pair.near.succeed(3);
    pair.near.succeed(4);
}

TEST_CASE("the creation that is chosen fails, and no other") {
    const host::SpareHca spare;
    const auto device = softhca::Device::open(spare.name);
    spare.set("fail_creation", "CQ  2\r\n");
    CHECK(ERRNO_OF(softhca::CompletionQueue(device)) == 0);
    CHECK(ERRNO_OF(softhca::ProtectionDomain(device)) == 0);
    CHECK(ERRNO_OF(softhca::CompletionQueue(device)) == ENOMEM);
    CHECK(ERRNO_OF(softhca::CompletionQueue(device)) == 0);
    CHECK_THAT(host::read_file(control_file(spare.name, "fail_creation")),
               Catch::Contains("\ncq created=3 failing=0\n"));
    for (const char* text : {"cq", "cq -1", "dm 1", "cq 1 2"})
        CHECK(ERRNO_OF(spare.set("fail_creation", text)) == EINVAL);
}

TEST_CASE("a rule takes the lanes of its own HCA only") {
    Pair here, elsewhere({.near = "softhca1"});
    REQUIRE(here.goes_direct());
    REQUIRE(elsewhere.goes_direct());
    const Rules rules("drop ppm=0");
    const auto direct = here.near.qp.direct_requests();
    here.exercise(8);
    CHECK(here.near.qp.direct_requests() == direct);
    CHECK(elsewhere.goes_direct());
}

TEST_CASE("bad rules are refused, and the good ones beside them too") {
    for (const std::string text : {"\n",
                                   "lose",
                                   "drop ppm=1000001",
                                   "drop ppm=-1",
                                   "drop ppm",
                                   "drop ppm=",
                                   "drop nth=0",
                                   "drop nth=1 ppm=1",
                                   "drop ppm=1 ppm=1",
                                   "drop us=1",
                                   "delay",
                                   "delay us=60000001",
                                   "drop opcode=nak",
                                   "drop qp=0x1000000",
                                   "drop mad_class=256",
                                   "drop hits=1",
                                   "drop last=1",
                                   "drop nth=2 last=1",
                                   "pause us=1",
                                   "pause nth=1",
                                   "drop for_us=0",
                                   "count us=1",
                                   "slow_paging us=1 peer=1",
                                   "drop\nlose"}) {
        INFO(text);
        CHECK(ERRNO_OF(Rules(text)) == EINVAL);
        CHECK(host::read_file(control_file("softhca0", "faults")).empty());
    }

    const std::string longest = fmt::format("reorder us=60000000 nth={0} seed={0} direction=tx "
                                            "qp=16777215 opcode=read_response mad_class=255",
                                            UINT64_MAX);
    const Rules rules(longest);
    std::string listing = longest + " matched=0 hits=0\n";
    for (int count = 2; count <= 16; ++count) {
        if (count == 16)
            CHECK(ERRNO_OF(control("softhca0", "faults", "drop\ndrop")) == ENOSPC);
        control("softhca0", "faults", longest);
        listing += longest + " matched=0 hits=0\n";
    }
    CHECK(ERRNO_OF(control("softhca0", "faults", "drop")) == ENOSPC);
    CHECK(host::read_file(control_file("softhca0", "faults")) == listing);
}

TEST_CASE("a QP fails on request") {
    Pair pair;
    REQUIRE(pair.goes_direct());
    const auto number = std::to_string(pair.near.qp.number());
    pair.near.qp.receive({}, 7).check();
    control("softhca0", "fail_qp", number);

    CHECK(pair.near.sees(EventType::qp_fatal));
    const auto done = pair.near.next();
    CHECK(done.status == Status::flushed);
    CHECK_THAT(pair.near.device.explain(done.vendor_error), Catch::Contains("on request"));
    CHECK(ERRNO_OF(control("softhca0", "fail_qp", number)) == EALREADY);
    CHECK(ERRNO_OF(control("softhca0", "fail_qp", "1")) == EINVAL);
    CHECK(ERRNO_OF(control("softhca0", "fail_qp", "0xfffffe")) == ESRCH);
}

TEST_CASE("a CQ overruns on request") {
    Pair pair;
    REQUIRE(pair.goes_direct());
    control("softhca1", GENERATE("overrun_send_cq", "overrun_recv_cq"),
            std::to_string(pair.far.qp.number()));
    CHECK(pair.far.sees(EventType::cq_error));
    CHECK(pair.far.cq.poll().error() == std::errc::value_too_large);

    // No lane may go on filling it.
    pair.far.qp.receive({}).check();
    pair.near.qp.send({}).check();
    CHECK(pair.far.sees(EventType::qp_fatal));
}

TEST_CASE("an HCA fails on request") {
    const host::SpareHca spare;
    Pair pair({.far = spare.name});
    REQUIRE(pair.goes_direct());
    pair.far.qp.receive({}, 7).check();
    spare.set("fatal", "1");

    CHECK(pair.far.sees(EventType::device_fatal));
    CHECK(pair.far.next().status == Status::flushed);
    CHECK(ERRNO_OF(softhca::ProtectionDomain(pair.far.device)) == EIO);
    CHECK(ERRNO_OF(spare.set("fatal", "1")) == EALREADY);
    pair.near.qp.write(pair.near.region.slice(0, 8), pair.far.region.remote(), {.id = 1}).check();
    CHECK(pair.near.next().status == Status::retry_exceeded);
}

TEST_CASE("only the n-th registration fails") {
    const End end("softhca0", {});
    const auto pinned = host::pinned_bytes();
    control("softhca0", "fail_registration", "3");
    for (const int error : {0, 0, ENOMEM, 0})
        CHECK(ERRNO_OF(end.pd.register_memory(end.memory.span(), softhca::Access::all)) == error);
    CHECK(host::pinned_bytes() == pinned);
}

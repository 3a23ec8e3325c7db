// SPDX-License-Identifier: MIT
// What RC makes of a bad fabric: each request runs exactly once, or fails as on hardware.
#include "support/faults.hpp"

#include <catch2/catch.hpp>

using namespace faults;
using namespace std::chrono_literals;
using softhca::Status;

namespace {

/// Five packets at the smallest MTU, the last of them short.
constexpr std::uint32_t five_packets = 4 * 256 + 8;

constexpr const char* storm = "drop ppm=30000 seed={0}\n"
                              "corrupt ppm=20000 seed={0}\n"
                              "duplicate ppm=50000 seed={0}\n"
                              "reorder ppm=50000 seed={0} us=1000\n"
                              "delay ppm=20000 seed={0} us=3000";

softhca::Completion write_once(Pair& pair) {
    pair.near.qp.write(pair.near.region.slice(0, 8), pair.far.region.remote(), {.id = 1}).check();
    return pair.near.next();
}

} // namespace

TEST_CASE("each request runs once whichever packet is hit, across the wrap of PSNs") {
    const std::string action = GENERATE("drop", "duplicate", "reorder", "delay us=12000");
    Pair pair;
    unsigned k = 1;
    for (;; ++k) {
        INFO(action << " at packet " << k);
        pair.reconnect();
        const Rules rules(pair.own(fmt::format("{} nth={}", action, k)));
        REQUIRE_NOTHROW(pair.exercise(five_packets));
        if (rules.hits() == 0)
            break;
    }
    // 14 requests, 12 responses with data, and ACKs.
    CHECK(k > 26);
}

TEST_CASE("requests of any size survive every kind of fault at once") {
    const unsigned seed = GENERATE(1U, 2U);
    Pair pair({.mtu = seed == 1 ? softhca::Mtu::bytes_256 : softhca::Mtu::bytes_4096,
               .memory = 1 << 20,
               .far = seed == 1 ? "softhca1" : "softhca0"});
    const host::Counter retries("softhca0", "retries");
    const Rules rules(fmt::format(storm, seed));

    const std::uint32_t largest = 24 * softhca::to_bytes(pair.setup.mtu);
    for (int round = 0; round < 20; ++round)
        REQUIRE_NOTHROW(pair.exercise(static_cast<std::uint32_t>(pair.random() % largest) + 1));
    CHECK(rules.hits() > 0);
    CHECK(retries() > 0);
}

TEST_CASE("a lost RNR NAK is made good") {
    Pair pair;
    const host::Counter refusals("softhca1", "rnr_naks_sent");
    const Rules rules("drop nth=1 opcode=ack");
    pair.near.qp.send(pair.near.region.slice(0, five_packets), {.id = 1}).check();
    REQUIRE(refusals.reaches(3));
    pair.far.qp.receive(pair.far.region.slice(0, five_packets), 2).check();
    CHECK(pair.far.succeed(2).length == five_packets);
    CHECK(pair.near.next().ok());
    CHECK(rules.hits() == 1);
}

TEST_CASE("a lost last ACK fails the peer of a QP that then goes") {
    Pair pair({.timeout = 14, .retry_count = 1});
    const Rules rules("drop opcode=ack");
    pair.far.qp.receive({}).check();
    pair.near.qp.send({}, {.id = 1}).check();
    pair.far.succeed(0);
    REQUIRE(!pair.far.qp.destroy());
    CHECK(pair.near.next().status == Status::retry_exceeded);
    // One ACK for each try that found the QP, and none at its end.
    CHECK(rules.hits() >= 1);
    CHECK(rules.hits() <= 2);
}

TEST_CASE("a request that is always lost is sent retry_count times more") {
    const std::uint8_t retry_count = GENERATE(std::uint8_t{0}, std::uint8_t{3}, std::uint8_t{7});
    Pair pair({.retry_count = retry_count});
    const Rules rules("drop opcode=write");
    const auto done = write_once(pair);
    CHECK(done.status == Status::retry_exceeded);
    CHECK_THAT(pair.near.device.explain(done.vendor_error), Catch::Contains("did not answer"));
    CHECK(rules.hits() == retry_count + 1U);
}

TEST_CASE("a link that goes down ends traffic after the QP's timeouts") {
    const host::SpareHca spare;
    Pair pair({.timeout = 13, .retry_count = 3, .far = spare.name});
    REQUIRE(pair.goes_direct());
    const host::Counter timeouts("softhca0", "ack_timeouts");

    spare.set("link", "down");
    const auto start = std::chrono::steady_clock::now();
    CHECK(write_once(pair).status == Status::retry_exceeded);
    // Four waits of 4.096 us << 13. Each may start late in a tick, of 10 ms at most.
    CHECK(std::chrono::steady_clock::now() - start >= 4 * (33554us - 10ms));
    CHECK(timeouts() == 4);
    CHECK(pair.far.sees(softhca::EventType::port_error));

    spare.set("link", "up");
    REQUIRE(pair.far.sees(softhca::EventType::port_active));
    pair.reconnect();
    CHECK(pair.goes_direct());
}

TEST_CASE("destroying a QP in retry wait fails its peer, and releases its pins") {
    const std::string rule = GENERATE("drop", "delay us=60000000");
    const auto pinned = host::pinned_bytes();
    {
        Pair pair({.timeout = 20});
        pair.far.connect(pair.near, {});
        const Rules rules(pair.own(rule));
        pair.near.qp.send(pair.near.region.slice(0, five_packets), {.id = 1}).check();
        REQUIRE(host::eventually([&] { return rules.hits() == 5; }));
        REQUIRE(!pair.near.qp.destroy());
        rules.clear();

        pair.far.qp.send(pair.far.region.slice(0, 8), {.id = 2}).check();
        CHECK(pair.far.next().status == Status::retry_exceeded);
    }
    CHECK(host::pinned_bytes() == pinned);
}

TEST_CASE("killing a process in retry wait fails its peer, and releases its pins") {
    End survivor("softhca1", {});
    const host::Shared<softhca::Endpoint> victim;
    const auto ours = survivor.qp.endpoint();
    const auto pinned = host::pinned_pages();
    const Rules rules("drop opcode=write");

    host::Child child([&] {
        End end("softhca0", {});
        *victim.operator->() = end.qp.endpoint();
        end.qp.connect(ours, {.timeout = 20});
        end.qp.write(end.region.slice(0, 8), {}, {.id = 1}).check();
        pause();
    });
    REQUIRE(host::eventually([&] { return rules.hits() > 0; }));
    survivor.qp.connect({victim->lid, victim->qp_number, victim->psn}, {.timeout = 11});
    child.kill();

    survivor.qp.send(survivor.region.slice(0, 8), {.id = 1}).check();
    CHECK(survivor.next().status == Status::retry_exceeded);
    CHECK(host::eventually([&] { return host::pinned_pages() == pinned; }));
}

TEST_CASE("an HCA goes with its rules and the packets that they hold") {
    {
        const host::SpareHca spare;
        Pair pair({.timeout = 20, .near = spare.name});
        const Rules rules("delay us=60000000 opcode=write", spare.name);
        pair.near.qp.write(pair.near.region.slice(0, 8), pair.far.region.remote()).check();
        REQUIRE(host::eventually([&] { return rules.hits() == 1; }));
        spare.remove();
    }
    const host::SpareHca successor;
    CHECK(host::read_file(control_file(successor.name, "faults")).empty());
    CHECK(Pair({.near = successor.name}).goes_direct());
}

TEST_CASE("rules and captures come and go under direct traffic") {
    Pair pair({.timeout = 14});
    REQUIRE(pair.goes_direct());
    const host::Counter revoked("softhca0", "lanes_revoked");
    constexpr unsigned toggles = 12;

    struct Progress {
        std::atomic<unsigned> toggles;
    };
    const host::Shared<Progress> progress;
    host::Child toggler([&] {
        const auto await_some = [](const char* requests) {
            expect(host::Counter("softhca0", requests).reaches(12), requests);
        };
        for (; progress->toggles < toggles; ++progress->toggles) {
            await_some("direct_requests");
            if (progress->toggles % 2 == 0) {
                const Rules rules("duplicate ppm=100000\nreorder ppm=50000 us=500", "softhca1");
                await_some("engine_requests");
            } else {
                const host::File capture("/dev/softhca_capture", O_RDONLY);
                char byte = 0;
                expect(read(capture.fd(), &byte, 1) == 1, "a read starts the capture");
                await_some("engine_requests");
            }
        }
    });

    for (unsigned toggle = 1; toggle <= toggles; ++toggle)
        REQUIRE(host::eventually([&] {
            pair.exercise(static_cast<std::uint32_t>(pair.random() % 2000) + 1);
            return progress->toggles >= toggle;
        }));
    CHECK(toggler.wait() == 0);
    CHECK(revoked() >= toggles);
    CHECK(pair.goes_direct());
}

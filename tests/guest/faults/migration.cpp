// SPDX-License-Identifier: MIT
// HCAs with two ports, and connections that move from one to the other.
#include "support/faults.hpp"

#include <catch2/catch.hpp>
#include <softhca/listener.hpp>

#include <deque>
#include <future>

using namespace faults;
using softhca::EventType;
using softhca::MigrationState;

namespace {

void command(const std::string& arguments) {
    // NOLINTNEXTLINE(cert-env33-c)
    expect(std::system(("softhca " + arguments).c_str()) == 0, arguments + " succeeds");
}

struct TwoPorts {
    TwoPorts() {
        command("add left --ports 2");
        command("add right --ports 2");
    }
    TwoPorts(const TwoPorts&) = delete;
    ~TwoPorts() {
        FAILURE_OF(command("remove left"));
        FAILURE_OF(command("remove right"));
    }
};

const Setup dual{.retry_count = 2, .near = "left", .far = "right"};

MigrationState state_of(const End& end) {
    return end.qp.query().migration_state.value();
}

void load_path(End& end, const End& peer, std::uint8_t port) {
    end.qp.modify(
        {.alternate_path = {{.address = {.dlid = peer.device.query_port(port).lid, .port = port},
                             .timeout = 11}},
         .migration_state = MigrationState::rearm});
}

void arm(Pair& pair, std::uint8_t port) {
    load_path(pair.near, pair.far, port);
    load_path(pair.far, pair.near, port);
    REQUIRE(state_of(pair.near) == MigrationState::rearm);
    pair.exercise(64);
    REQUIRE(state_of(pair.near) == MigrationState::armed);
    REQUIRE(state_of(pair.far) == MigrationState::armed);
}

void check_migrated(const Pair& pair, std::uint8_t port) {
    for (const End* end : {&pair.near, &pair.far}) {
        CHECK(end->sees(EventType::path_migrated));
        CHECK(state_of(*end) == MigrationState::migrated);
        CHECK(end->qp.query().port == port);
    }
}

} // namespace

TEST_CASE("a transfer survives a pulled cable by path migration, and can move back") {
    const TwoPorts hcas;
    Pair pair(dual);
    arm(pair, 2);
    REQUIRE(pair.goes_direct());

    auto pulled = std::async(std::launch::async, command, "link right:1 down");
    while (pulled.wait_for(std::chrono::seconds(0)) != std::future_status::ready)
        pair.exercise(20000);
    pulled.get();
    pair.exercise(20000);
    check_migrated(pair, 2);
    CHECK(pair.goes_direct());

    command("link right:1 up");
    arm(pair, 1);
    pair.near.qp.modify({.migration_state = MigrationState::migrated});
    pair.exercise(300);
    check_migrated(pair, 1);

    // It has no path left to move to.
    command("link left:1 down");
    pair.near.qp.write(pair.near.region.slice(0, 8), pair.far.region.remote(), {.id = 1}).check();
    CHECK(pair.near.next().status == softhca::Status::retry_exceeded);
}

TEST_CASE("many connections migrate at once, from both ends") {
    const TwoPorts hcas;
    std::deque<Pair> pairs;
    for (int count = 0; count < 48; ++count)
        arm(pairs.emplace_back(dual), 2);

    command("link left:1 down");
    for (Pair& pair : pairs) {
        for (const auto& [from, to] : {std::pair(&pair.near, &pair.far), {&pair.far, &pair.near}}) {
            to->word(0) = 0;
            from->qp.fetch_add(from->region.slice(8, 8), to->region.remote(), 1, {.id = 1}).check();
        }
    }
    for (Pair& pair : pairs) {
        pair.near.succeed(1);
        pair.far.succeed(1);
        CHECK(pair.near.word(0) == 1);
        CHECK(pair.far.word(0) == 1);
        check_migrated(pair, 2);
    }
}

TEST_CASE("a QP refuses to migrate to a path that is not its alternate one") {
    const TwoPorts hcas;
    Pair pair(dual);
    CHECK(ERRNO_OF(pair.near.qp.modify({.migration_state = MigrationState::rearm})) == EINVAL);
    load_path(pair.near, pair.far, 2);
    load_path(pair.far, pair.far, 2);
    pair.exercise(64);

    pair.near.qp.modify({.migration_state = MigrationState::migrated});
    pair.near.qp.write(pair.near.region.slice(0, 8), pair.far.region.remote(), {.id = 1}).check();
    CHECK(pair.far.sees(EventType::path_migration_error));
    CHECK(pair.near.next().status == softhca::Status::retry_exceeded);
    CHECK(state_of(pair.far) == MigrationState::armed);
}

TEST_CASE("the runtime's CM connects second ports while the first are down") {
    const TwoPorts hcas;
    command("link left:1 down");
    command("link right:1 down");
    const auto near = softhca::Device::open("left"), far = softhca::Device::open("right");

    softhca::Listener listener(far, 7);
    auto accepted = std::async(std::launch::async, [&] { return listener.accept(); });
    auto client = softhca::connect(near, softhca::Peer(far.query_port(2).lid), listener.service(),
                                   {.path = {.port = 2}});
    auto server = accepted.get();

    server.qp().receive({}, 1).check();
    client.qp().send({}).check();
    CHECK(server.wait(std::chrono::seconds(5)).slid == near.query_port(2).lid);
}

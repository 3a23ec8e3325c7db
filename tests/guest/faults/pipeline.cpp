// SPDX-License-Identifier: MIT
// What the engine has under way at once, and that it works from its own copy of each WQE.
#include "support/faults.hpp"

#include <catch2/catch.hpp>

#include <cstring>
#include <deque>
#include <fstream>

using namespace faults;

namespace {

constexpr std::uint64_t depth = 16;
/// Nothing times out while a rule holds the responses.
const Setup patient{.timeout = 0, .reads = depth};

std::string holding_responses(const Pair& pair) {
    return fmt::format("{}\n{}", pair.own("delay us=60000000 direction=rx"),
                       pair.own("drop ppm=0 direction=tx"));
}

/// The requests that have left, by the second of those rules.
std::uint64_t sent() {
    const auto text = host::read_file(control_file("softhca0", "faults"));
    return std::stoull(text.substr(text.rfind("matched=") + std::strlen("matched=")));
}

} // namespace

TEST_CASE("sixteen READs and atomics are under way at once, and no more") {
    const bool atomics = GENERATE(false, true);
    // Each READ takes more PSNs than a window of WRITEs has.
    const std::uint32_t size = GENERATE(8U, 80U << 10);
    Pair pair(patient);
    End &near = pair.near, &far = pair.far;
    const Rules rules(holding_responses(pair));

    for (std::uint64_t id = 0; id < depth + 4; ++id) {
        if (atomics && id % 4 != 0)
            near.qp.fetch_add(near.region.slice(8 * id, 8), far.region.remote(), 1, {.id = id})
                .check();
        else
            near.qp.read(near.region.slice(1024, size), far.region.remote(8), {.id = id}).check();
    }
    CHECK(host::eventually([&] { return sent() == depth && far.word(0) == (atomics ? 12 : 0); }));
    CHECK(near.cq.poll().empty());

    rules.clear();
    for (std::uint64_t id = 0, count = 0; id < depth + 4; ++id) {
        near.succeed(id);
        if (atomics && id % 4 != 0)
            CHECK(near.word(8 * id) == count++);
    }
}

TEST_CASE("only a fence makes a request wait for an earlier READ") {
    const bool fence = GENERATE(false, true);
    Pair pair(patient);
    End &near = pair.near, &far = pair.far;
    far.word(0) = 1;
    near.word(8192) = 2;
    const Rules rules(holding_responses(pair));

    near.qp.batch()
        .read(near.region.slice(0, 4096), far.region.remote(), {.id = 1})
        .write(near.region.slice(8192, 8), far.region.remote(), {.id = 2, .fence = fence})
        .submit()
        .check();
    CHECK(host::eventually([&] { return rules.matched() >= 4096 / 256; }));
    CHECK(sent() == (fence ? 1 : 2));

    rules.clear();
    near.succeed(1);
    near.succeed(2);
    CHECK(near.word(0) == 1);
    CHECK(far.word(0) == 2);
}

TEST_CASE("a READ has the data from before the WRITE that follows it") {
    REQUIRE(::setenv("SOFTHCA_DIRECT", "0", 1) == 0);
    constexpr std::uint32_t size = 2 << 20;
    Pair pair({.mtu = softhca::Mtu::bytes_4096, .memory = size + 8});
    End &near = pair.near, &far = pair.far;

    for (std::uint64_t round = 1; round <= 20; ++round) {
        near.word(size) = round;
        near.qp.batch()
            .read(near.region.slice(0, size), far.region.remote(), {.id = 1})
            .write(near.region.slice(size, 8), far.region.remote(size - 8), {.id = 2})
            .submit()
            .check();
        near.succeed(1);
        near.succeed(2);
        REQUIRE(near.word(size - 8) == round - 1);
    }
}

TEST_CASE("atomics in a pipeline run once each, on many QPs that lose packets") {
    constexpr std::uint64_t each = 100;
    std::deque<Pair> pairs;
    for (int count = 0; count < 32; ++count)
        pairs.emplace_back(Setup{.timeout = 12, .memory = 4096, .reads = depth});
    const Rules rules("drop ppm=30000 opcode=atomic_ack seed=1\n"
                      "drop ppm=20000 opcode=fetch_add seed=2\n"
                      "duplicate ppm=50000 opcode=fetch_add seed=3");

    for (auto& [setup, near, far, random] : pairs)
        for (std::uint64_t id = 0; id < each; ++id)
            near.qp.fetch_add(near.region.slice(8 * id, 8), far.region.remote(), 1, {.id = id})
                .check();
    for (auto& [setup, near, far, random] : pairs) {
        for (std::uint64_t id = 0; id < each; ++id) {
            near.succeed(id);
            REQUIRE(near.word(8 * id) == id);
        }
        CHECK(far.word(0) == each);
    }
    CHECK(rules.hits() > 0);
}

TEST_CASE("a WQE that changes in the ring is sent again as it was") {
    REQUIRE(::setenv("SOFTHCA_DIRECT", "0", 1) == 0);
    Pair pair;
    End &near = pair.near, &far = pair.far;
    near.word(64) = 1;
    near.word(128) = 2;
    const softhca::Sge posted = near.region.slice(64, 8), other = near.region.slice(128, 8);

    // With no receive, it is sent again and again.
    const Rules rules(pair.own("drop ppm=0 opcode=send"));
    near.qp.send(posted, {.id = 1}).check();
    REQUIRE(host::eventually([&] { return rules.matched() > 0; }));

    int changed = 0;
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
        if (line.find("rw-s") == std::string::npos || line.find("softhca") == std::string::npos)
            continue;
        const auto start = std::stoul(line, nullptr, 16);
        const auto end = std::stoul(line.substr(line.find('-') + 1), nullptr, 16);
        if (void* found =
                ::memmem(reinterpret_cast<void*>(start), end - start, &posted, sizeof(posted))) {
            std::memcpy(found, &other, sizeof(other));
            ++changed;
        }
    }
    REQUIRE(changed == 1);
    const auto before = rules.matched();
    REQUIRE(host::eventually([&] { return rules.matched() > before + 1; }));

    far.qp.receive(far.region.slice(0, 8), 2).check();
    far.succeed(2);
    CHECK(far.word(0) == 1);
}

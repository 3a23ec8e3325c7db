// SPDX-License-Identifier: MIT
// Which keys get a mapping, who shares it, and when it goes.
#include "unit/fixture/link.hpp"

#include <catch2/catch.hpp>

#include <random>

using namespace softhca;
using detail::MappingBudget;
using fixture::Link;

namespace {

constexpr std::uint8_t usual_wait = 32;

unsigned attachments(Link& link) {
    return link.module.calls[SOFTHCA_IOCTL_ATTACH];
}

softhca_refusal detour(Link& link) {
    return softhca_refusal(link.module.qps.at(link.a.qp.number()).sq.header().detour);
}

std::vector<MemoryRegion> many_regions(Link& link, std::size_t count) {
    std::vector<MemoryRegion> regions;
    while (regions.size() < count)
        regions.push_back(link.b.pd.register_memory(link.b.memory, Access::all));
    return regions;
}

int uses_on_engine(Link& link, RemoteAddress to) {
    int uses = 0;
    while (!link.writes_directly(to))
        REQUIRE(++uses < 1000);
    return uses;
}

} // namespace

TEST_CASE("SOFTHCA_MAP_AFTER says how many uses of a key go to the engine") {
    fixture::Module module;
    const auto wait_with = [&](const char* text) {
        ::setenv("SOFTHCA_MAP_AFTER", text, 1);
        const Device device = module.open();
        return detail::Internals::state(device)->map_after;
    };
    CHECK(wait_with("0") == 0);
    CHECK(wait_with("255") == 255);
    for (const char* bad : {"256", "-1", "1x", "never"})
        CHECK_THROWS_WITH(wait_with(bad), Catch::Contains("a number from 0 to 255"));
    CHECK(wait_with("") == usual_wait);

    const auto wait = GENERATE(as<std::uint8_t>{}, 0, 1, 5, usual_wait);
    Link link({.map_after = wait});
    CHECK(uses_on_engine(link, link.b.mr.remote()) == wait);
    CHECK(uses_on_engine(link, many_regions(link, 1)[0].remote()) == wait);
}

TEST_CASE("a connection asks for nothing at first, and then maps only what it needs") {
    Link link({.map_after = usual_wait});
    for (int i = 0; i < 8; ++i)
        link.writes_directly();
    CHECK(link.module.total_calls() == link.module.calls[SOFTHCA_IOCTL_DOORBELL]);
    CHECK(detour(link) == SOFTHCA_REFUSAL_COLD);
    uses_on_engine(link, link.b.mr.remote());
    CHECK(attachments(link) == 2);
    CHECK(detour(link) == SOFTHCA_REFUSAL_NONE);

    const std::uint64_t writes = link.a.qp.direct_requests();
    for (int i = 0; i <= usual_wait; ++i) {
        CHECK(link.a.qp.direct_requests() == writes);
        REQUIRE(link.b.receive(link.b.mr.slice(0, 8)));
        REQUIRE(link.a.qp.send(link.a.mr.slice(0, 8), {.id = 0}));
        link.a.drain();
        link.b.drain();
    }
    CHECK(link.a.qp.direct_requests() == writes + 1);
    CHECK(attachments(link) == 5);
    REQUIRE(link.a.qp.send({}));
    CHECK(detour(link) == SOFTHCA_REFUSAL_NO_RECEIVE);
}

TEST_CASE("the QPs of a context share its mappings") {
    Link link;
    link.warm();
    const long mappings = MappingBudget::instance().count();
    std::vector<QueuePair> qps;
    for (int i = 0; i < 100; ++i) {
        qps.push_back(std::exchange(link.a.qp, link.a.make_qp()));
        qps.push_back(std::exchange(link.b.qp, link.b.make_qp()));
        link.connect(link.a.qp, link.b.qp);
        CHECK(uses_on_engine(link, link.b.mr.remote()) == 1);
    }
    CHECK(attachments(link) == 0);
    CHECK(MappingBudget::instance().count() == mappings);
    CHECK(link.module.sets.size() == 1);
}

TEST_CASE("a thread that finds a set held takes another, and does not wait") {
    Link link({.map_after = 0});
    REQUIRE(link.writes_directly());
    link.module.sets[0].header.holder = 12345;
    CHECK(link.writes_directly());
    CHECK(link.writes_directly());
    CHECK(link.module.sets.size() == 2);
}

TEST_CASE("a key is never used after its revocation, and seldom asked for") {
    Link link;
    link.warm();
    MemoryRegion region = link.b.pd.register_memory(link.b.memory, Access::all);
    const RemoteAddress remote = region.remote();
    uses_on_engine(link, remote);

    REQUIRE(!region.destroy());
    link.a.memory[0] = 1;
    for (int i = 0; i < 100; ++i)
        CHECK(!link.writes_directly(remote));
    CHECK(link.b.memory[0] == 0);
    CHECK(attachments(link) <= 3);
    CHECK(detour(link) == SOFTHCA_REFUSAL_ENGINE_ONLY);
    CHECK(link.writes_directly());
}

TEST_CASE("keys that come and go, or that are too many, stay with the engine") {
    Link link({.map_after = usual_wait});
    uses_on_engine(link, link.b.mr.remote());
    link.module.calls.clear();
    SECTION("each is used 20 times") {
        for (int i = 0; i < 2000; ++i) {
            const MemoryRegion region = link.b.pd.register_memory(link.b.memory, Access::all);
            for (int use = 0; use < 20; ++use)
                link.writes_directly(region.remote());
        }
    }
    SECTION("there are 60,000") {
        const std::vector<MemoryRegion> regions = many_regions(link, 60'000);
        std::mt19937 random(6);
        for (int i = 0; i < 200'000; ++i)
            link.writes_directly(regions[random() % regions.size()].remote());
    }
    CHECK(attachments(link) == 0);
    CHECK(link.writes_directly());
}

TEST_CASE("mappings that never pay are few, and those that do pay for more") {
    constexpr unsigned keys = 1000;
    Link link({.map_after = usual_wait});
    SECTION("each key goes as soon as it has earned one") {
        for (unsigned i = 0; i < keys; ++i) {
            const MemoryRegion region = link.b.pd.register_memory(link.b.memory, Access::all);
            for (int use = 0; use <= usual_wait; ++use)
                link.writes_directly(region.remote());
        }
        CHECK(attachments(link) < keys / 9);
    }
    SECTION("the keys stay in use") {
        const std::vector<MemoryRegion> regions = many_regions(link, keys);
        for (unsigned i = 0; i < 150 * keys; ++i)
            link.writes_directly(regions[i % keys].remote());
        CHECK(attachments(link) == keys + 1);
    }
}

TEST_CASE("a full budget goes to the keys in use, and replaces them only now and then") {
    MappingBudget& budget = MappingBudget::instance();
    const long whole = std::exchange(budget.most_count, 12);
    {
        Link link;
        const std::vector<MemoryRegion> regions = many_regions(link, 100);
        for (const MemoryRegion& region : regions) {
            uses_on_engine(link, region.remote());
            REQUIRE(budget.count() <= budget.most_count);
        }

        link.module.calls.clear();
        constexpr unsigned requests = 20'000;
        for (unsigned i = 0; i < requests; ++i)
            link.writes_directly(regions[i % regions.size()].remote());
        CHECK(attachments(link) < requests / 100);
        CHECK(link.a.qp.direct_requests() > requests / 20);
    }
    CHECK(budget.count() == 0);
    budget.most_count = whole;
}

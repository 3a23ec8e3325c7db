// SPDX-License-Identifier: MIT
// The direct path: when it is taken, that it does what the engine does, and what a peer can do to
// it.
#include "unit/fixture/link.hpp"

#include <catch2/catch.hpp>

#include <random>
#include <thread>

using namespace softhca;
using fixture::End;
using fixture::Link;
using Ids = std::vector<std::uint64_t>;

namespace {

/// Random requests, some of them bad, each with a receive posted for it.
class Workload {
public:
    Workload(Mode mode, unsigned seed)
        : link({.mode = mode, .bytes = 4096, .srq = seed % 2 != 0}), random_(seed) {
        for (End* end : {&link.a, &link.b}) {
            std::ranges::generate(end->memory,
                                  [&] { return static_cast<std::uint8_t>(random_()); });
            auto& regions = end == &link.a ? local_ : remote_;
            for (const Access access : {Access::all, Access::all, Access::remote_read})
                regions.push_back(end->pd.register_memory(end->memory, access));
        }
    }

    /// Posts a few, and describes their completions.
    std::string step() {
        if (below(50) == 0)
            remote_[0] = link.b.pd.register_memory(link.b.memory, Access::all);
        std::vector<std::vector<Sge>> lists(1 + below(4));
        std::vector<SendRequest> requests;
        for (std::vector<Sge>& list : lists)
            requests.push_back(request(list));
        requests.back().flags |= SendFlags::signaled;
        while (link.b.receive(pieces(remote_, 200), ++id_)) {
        }

        if (below(2) == 0) {
            link.a.qp.post(requests).check();
        } else {
            Batch batch = link.a.qp.batch();
            for (const SendRequest& request : requests)
                batch.post(request);
            batch.submit().check();
        }
        std::string text;
        for (End* end : {&link.a, &link.b}) {
            for (const Completion& done : end->drain())
                text += fmt::format("{} from {} {}\n", done, done.source_qp, done.slid);
        }
        return text;
    }

    Link link;

private:
    std::uint32_t below(std::uint32_t limit) {
        return static_cast<std::uint32_t>(random_() % limit);
    }

    const MemoryRegion& pick(const std::vector<MemoryRegion>& regions) {
        return regions[below(30) == 0 ? 2 : below(8) / 7];
    }

    std::vector<Sge> pieces(const std::vector<MemoryRegion>& regions, std::uint32_t longest) {
        std::vector<Sge> sges(below(2) == 0 ? 1 : below(5));
        for (Sge& sge : sges) {
            const MemoryRegion& region = pick(regions);
            const std::uint32_t offset = below(4096);
            sge = region.slice(offset, below(longest));
        }
        return sges;
    }

    SendRequest request(std::vector<Sge>& sges) {
        SendRequest request{.id = ++id_, .opcode = Opcode{below(7)}, .immediate = below(1000)};
        const bool is_inline = request.opcode < Opcode::read && below(4) == 0;
        sges = pieces(local_, is_inline ? 17 : 64);
        const MemoryRegion& region = pick(remote_);
        request.remote = region.remote(below(4104) & (below(2) == 0 ? ~7U : ~0U));
        if (request.opcode > Opcode::read && below(10) != 0)
            sges = {local_[0].slice(below(4000), 8)};
        if (is_inline) {
            request.flags = SendFlags::inline_data;

            // Inline bytes are read as they are posted, which may be before an earlier READ runs.
            for (Sge& sge : sges)
                sge.address = detail::address_of(&constants_[below(16)]);
        }
        request.flags |= below(2) == 0 ? SendFlags::signaled : SendFlags::none;
        request.sges = sges;
        request.compare_add = request.swap = random_();
        if (request.remote.address <= region.iova() + 4088 && below(2) == 0)
            std::memcpy(&request.compare_add, detail::to_pointer(request.remote.address), 8);
        return request;
    }

    std::mt19937 random_;
    std::uint64_t id_ = 0;
    std::vector<MemoryRegion> local_;
    std::vector<MemoryRegion> remote_;
    std::string constants_ = "the quick brown fox jumps over the dog";
};

} // namespace

TEST_CASE("random requests give the same memory and completions on a lane as on the engine") {
    const unsigned seed = GENERATE(range(1U, 5U));
    Workload direct(Mode::direct, seed);
    Workload engine(Mode::doorbell, seed);
    for (int step = 0; step < 1500; ++step) {
        INFO("seed " << seed << ", step " << step);
        REQUIRE(direct.step() == engine.step());
        REQUIRE(std::ranges::equal(direct.link.a.memory, engine.link.a.memory));
        REQUIRE(std::ranges::equal(direct.link.b.memory, engine.link.b.memory));
    }
    CHECK(direct.link.a.qp.direct_requests() > 1500);
    CHECK(engine.link.a.qp.direct_requests() == 0);
}

TEST_CASE("a warm lane makes no call, and counts its traffic") {
    Link link({.timestamps = true});
    link.warm();
    softhca_lane_counters& counters = link.module.qps.at(link.a.qp.number()).sq.header().counters;
    counters = {};
    const std::uint64_t start = link.a.device.clock();
    REQUIRE(link.b.receive(link.b.mr.slice(0, 4096)));
    REQUIRE(link.a.qp.send(link.a.mr.slice(0, 4096), {.id = 1}));
    REQUIRE(link.a.qp.write(link.a.mr.slice(0, 8193), link.b.mr.remote()));
    REQUIRE(link.a.qp.read(link.a.mr.slice(0, 4097), link.b.mr.remote()));
    REQUIRE(link.a.qp.fetch_add(link.a.mr.slice(0, 8), link.b.mr.remote(), 1));
    REQUIRE(link.a.qp.write({}, {1, 0xbad}));

    CHECK(link.module.total_calls() == 0);
    CHECK(counters.requests == 5);
    CHECK(counters.bytes_sent == 4096 + 8193);
    CHECK(counters.bytes_fetched == 4097 + 8);
    CHECK(counters.more_packets_sent == 2);
    CHECK(counters.more_packets_fetched == 1);
    const std::array times{start, link.b.drain().at(0).timestamp, link.a.drain().at(0).timestamp,
                           link.a.device.clock()};
    CHECK(std::ranges::is_sorted(times));
}

TEST_CASE("a range that wraps or overhangs its mapping is left to the engine") {
    Link link;
    link.warm();
    const RemoteAddress start = link.b.mr.remote();
    CHECK(link.writes_directly(start + (link.b.memory.size() - 8)));
    CHECK(!link.writes_directly(start + (link.b.memory.size() - 7)));
    for (const std::uint64_t before : {1U, 4U, 8U}) {
        CHECK(link.writes_directly());
        CHECK(!link.writes_directly({start.address - before, start.rkey}));
    }
}

TEST_CASE("the peer QP's access flags hold on a lane") {
    Link link({.qp_access = Access::remote_read});
    link.warm();
    CHECK(link.a.qp.read(link.a.mr.slice(0, 8), link.b.mr.remote()));
    CHECK(link.a.qp.read(link.a.mr.slice(0, 8), link.b.mr.remote()));
    CHECK(link.a.qp.write(link.a.mr.slice(0, 8), link.b.mr.remote()));
    CHECK(link.a.qp.write({}, {}));
    CHECK(link.a.qp.fetch_add(link.a.mr.slice(0, 8), link.b.mr.remote(), 1));
    const std::vector<Completion> failures = link.a.drain();
    CHECK(std::ranges::count(failures, Status::remote_access_error, &Completion::status) == 3);
}

TEST_CASE("a refused lane is asked for rarely, and taken again when it is granted") {
    Link link;
    link.warm();
    CHECK(link.a.qp.lane_refusal() == nullptr);
    link.module.refusal = SOFTHCA_REFUSAL_OBSERVED;
    fixture::Module::revoke_lane(link.module.qps.at(link.a.qp.number()));
    for (int i = 0; i < 1000; ++i)
        REQUIRE(!link.writes_directly());
    CHECK(link.module.calls[SOFTHCA_IOCTL_GRANT] < 30);
    CHECK_THAT(link.a.qp.lane_refusal(), Catch::Contains("fault rule"));

    link.module.refusal = SOFTHCA_REFUSAL_NONE;
    for (int i = 0; i < 66; ++i)
        link.writes_directly();
    CHECK(link.writes_directly());
}

TEST_CASE("no request overtakes one that the engine has") {
    Link link;
    link.warm();
    link.a.memory[0] = 1;
    REQUIRE(link.a.qp.send(link.a.mr.slice(0, 8), {.id = 1}));
    for (std::uint64_t id = 2; id <= 12; ++id)
        REQUIRE(link.a.qp.write(link.a.mr.slice(0, 8), link.b.mr.remote(), {.id = id}));
    CHECK(link.b.memory[0] == 0);

    REQUIRE(link.b.receive(link.b.mr.slice(8, 8)));
    link.module.run_all();
    CHECK(link.a.drain_ids() == Ids{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12});
    CHECK(link.writes_directly());
}

TEST_CASE("a poster waits for a busy engine now and then, and ever more rarely if in vain") {
    fixture::Ring<softhca_sq_header, softhca_send_entry> memory(16, sizeof(softhca_send_entry));
    const detail::SendRing ring(detail::Mapping(memory.memory.get(), 0), memory.info);
    detail::CatchUp catch_up;
    // With an engine that is done at once, each wait succeeds and can be counted.
    const auto requests_until_wait = [&](std::uint64_t direct_count) {
        int requests = 1;
        while (!catch_up.try_wait(ring, 0, direct_count))
            ++requests;
        return requests;
    };
    for (const int expected : {8, 16, 32, 64, 128, 256, 512, 1024, 1024})
        CHECK(requests_until_wait(0) == expected);
    CHECK(requests_until_wait(1) == 8);

    for (int i = 0; i < 8; ++i)
        CHECK(!catch_up.try_wait(ring, 1, 2));
}

TEST_CASE("a lane wakes a CQ exactly when its arming matches") {
    Link link;
    link.warm();
    const auto events = [&](End& end) { return link.module.cqs.at(end.cq.handle()).events; };
    REQUIRE(link.b.qp.post_receives(std::vector<ReceiveRequest>(4)));
    REQUIRE(link.a.cq.arm(true) == std::errc{});
    REQUIRE(link.b.cq.arm(true) == std::errc{});
    REQUIRE(link.a.qp.send({}, {.id = 1}));
    CHECK(link.module.total_calls() == 0);
    REQUIRE(link.a.qp.send({}, {.id = 2, .solicited = true}));
    CHECK(std::pair(events(link.a), events(link.b)) == std::pair(0U, 1U));

    REQUIRE(link.a.cq.arm() == std::errc{});
    REQUIRE(link.b.cq.arm() == std::errc{});
    REQUIRE(link.a.qp.batch().send({}, {.id = 3}).send({}, {.id = 4}).submit());
    CHECK(std::pair(events(link.a), events(link.b)) == std::pair(1U, 2U));
    CHECK(link.module.total_calls() == 3);
}

TEST_CASE("a lane yields to a kernel that keeps losing the race for a CQ") {
    Link link;
    link.warm();
    for (End* end : {&link.a, &link.b})
        link.module.cqs.at(end->cq.handle()).ring.header().arm = SOFTHCA_ARM_YIELD;
    REQUIRE(link.b.receive({}));
    REQUIRE(link.a.qp.send({}, {.id = 1}));
    CHECK(link.module.calls[SOFTHCA_IOCTL_WAKE_PEER_CQ] == 1);
    CHECK(link.module.calls[SOFTHCA_IOCTL_WAKE_SEND_CQ] == 1);
}

TEST_CASE("the receive that takes an SRQ below its limit is left to the engine") {
    Link link({.srq = true});
    link.warm();
    REQUIRE(link.b.srq.post_receives(std::vector<ReceiveRequest>(8)));
    link.b.srq.set_limit(5);
    for (int i = 0; i < 3; ++i)
        REQUIRE(link.a.qp.send({}));
    CHECK(link.module.total_calls() == 0);
    REQUIRE(link.a.qp.send({}));
    CHECK(link.module.calls[SOFTHCA_IOCTL_DOORBELL] == 1);
}

TEST_CASE("whatever a peer writes into its rings, a sender stays within its mappings") {
    std::mt19937_64 random(3);
    for (int round = 0; round < 300; ++round) {
        Link link({.bytes = 4096, .srq = round % 2 != 0});

        link.b.mr = link.b.pd.register_memory(link.b.memory.subspan(1024, 1024), Access::all);
        link.warm();
        std::ranges::fill(link.a.memory, 1);
        while (link.b.receive(std::array{link.b.mr.slice(1000, 24), link.b.mr.slice(0, 1024)})) {
        }

        link.module.stalled = true;
        const fixture::Qp& peer = link.module.qps.at(link.b.qp.number());
        const auto scribble = [&](const auto& ring, int count) {
            for (int i = 0; i < count; ++i)
                ring.memory.get()[random() % ring.info.mmap_size] ^= std::byte(1 << random() % 8);
        };
        scribble(peer.rq->ring, round % 7 * 30);
        scribble(peer.receive_cq->ring, round % 5 * 30);
        for (int i = 0; i < 7; ++i)
            REQUIRE(link.a.qp.send(link.a.mr.slice(0, i % 2 != 0 ? 24 : 1048), {.id = 1}));

        REQUIRE(std::ranges::count(link.b.memory.first(1024), 0) == 1024);
        REQUIRE(std::ranges::count(link.b.memory.last(2048), 0) == 2048);
    }
}

TEST_CASE("tokens that are stale, repeated or made up give no completion") {
    Link link;
    link.warm();
    REQUIRE(link.a.receive({}, 1));
    REQUIRE(link.b.qp.send({}));
    REQUIRE(link.a.qp.write({}, {}, {.id = 2}));
    REQUIRE(link.a.qp.write(Sge{0, 1, 0xbad}, {}, {.id = 3}));
    fixture::Cq& cq = link.module.cqs.at(link.a.cq.handle());
    for (__u64 i = 0; i < 3; ++i) {
        const __u64 token = cq.ring.at(cq.ring.header().head + i);
        for (const __u64 change : {0ULL, 1ULL << 32, 16ULL << 32, 100ULL << 8, 8ULL})
            cq.publish(token + change);
    }
    CHECK(link.a.drain_ids() == Ids{1, 2, 3});
}

TEST_CASE("threads share QPs, an SRQ and CQs, and each message arrives once") {
    constexpr std::uint32_t each = 3000;
    constexpr std::uint32_t senders = 3;
    const Mode mode = GENERATE(Mode::doorbell, Mode::direct);
    Link link({.mode = mode, .capacity = {64, 256, 1, 1, 8}, .cq_entries = 256, .srq = true});
    QueuePair second = link.a.make_qp();
    QueuePair second_peer = link.b.make_qp();
    link.connect(second, second_peer);
    const auto repost = [&](std::uint64_t slot) {
        return link.b.receive(link.b.mr.slice(8 * slot, 8), slot);
    };
    for (std::uint64_t slot = 0; slot < 256; ++slot)
        REQUIRE(repost(slot));

    std::vector<std::atomic<int>> arrivals(senders * each);
    std::atomic<std::uint32_t> sent{0};
    std::atomic<std::uint32_t> received{0};
    const auto progress = [&] {
        const Completions receives = link.b.cq.poll();
        for (const Completion& done : receives) {
            std::uint64_t number = 0;
            std::memcpy(&number, &link.b.memory[8 * done.id], 8);
            ++arrivals.at(number);
            repost(done.id).check();
            ++received;
        }
        sent += static_cast<std::uint32_t>(link.a.cq.poll().size());
        if (receives.empty()) {
            link.module.run_all();
            std::this_thread::yield();
        }
    };
    {
        std::vector<std::jthread> threads;
        for (std::uint64_t thread = 0; thread < senders; ++thread)
            threads.emplace_back([&, thread] {
                QueuePair& qp = thread == 0 ? second : link.a.qp;
                for (std::uint64_t number = thread * each; number < (thread + 1) * each; ++number) {
                    while (!qp.send(inline_data(&number, 8), {.id = number}))
                        progress();
                    if (number % 500 == 0)
                        link.a.cq.resize(number % 1000 == 0 ? 128 : 256);
                }
                while (sent != arrivals.size() || received != arrivals.size())
                    progress();
            });
    }
    CHECK(std::ranges::all_of(arrivals, [](const auto& count) { return count == 1; }));
    CHECK((link.a.qp.direct_requests() != 0) == (mode == Mode::direct));
}

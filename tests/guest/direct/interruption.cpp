// SPDX-License-Identifier: MIT
// What a target can see of requests that are under way, or that are cut short.
#include "guest/direct/side.hpp"

using namespace direct;

TEST_CASE("an interrupted stream of WRITEs leaves only old or new bytes in its target") {
    constexpr std::uint32_t size = 1 << 20;
    const std::vector<std::pair<const char*, std::function<void(Pair&)>>> ways{
        {"the target fails", [](Pair& pair) { pair.target.qp.modify({.state = QpState::error}); }},
        {"the sender fails", [](Pair& pair) { pair.sender.qp.modify({.state = QpState::error}); }},
        {"the source is deregistered", [](Pair& pair) { pair.sender.mr = {}; }}};

    for (const auto& [way, interrupt] : ways) {
        for (int round = 0; round < 4; ++round) {
            INFO(way);
            Pair pair({.hca = "softhca0", .bytes = size}, {.hca = "softhca1", .bytes = 4 * size});
            Side& sender = pair.sender;
            std::ranges::fill(sender.pages.span(), 'a');
            std::ranges::fill(pair.target.pages.span(), 'a');
            const Sge source = sender.mr.slice(0, size);
            const RemoteAddress to = pair.target.mr.remote();
            REQUIRE(sender.reaches_lane(to));
            // With another lane to the PD, the mappings outlive this one.
            const auto other = round % 2 != 0 ? pair.add_lane() : std::pair<QueuePair, QueuePair>();

            std::atomic<unsigned> written{0};
            std::jthread writer([&] {
                // Until a request is left to the engine.
                for (std::uint64_t before = 0; before != sender.qp.direct_requests(); ++written) {
                    before = sender.qp.direct_requests();
                    (void)sender.qp.write(source, to + written % 4 * size, {.id = 0});
                    (void)sender.cq.poll();
                }
            });
            host::await([&] { return written >= 6; });
            interrupt(pair);
            writer.join();
            CHECK(pair.target.contents().find_first_not_of('a') == std::string::npos);
        }
    }
}

TEST_CASE("a receive whose lane goes as it is published takes one entry of its CQ") {
    constexpr std::uint64_t depth = 16;
    const detail::Step last = GENERATE(detail::Step::committed, detail::Step::published);
    Side sender({"softhca0"});
    Side target({"softhca1"});
    CompletionQueue cq(target.device, {.entries = depth});
    QueuePair qp(target.pd, {.send_cq = &cq, .capacity = {1, depth, 1, 1, 0}});
    connect(sender.qp, qp);
    while (sender.qp.direct_requests() == 0) {
        qp.receive({}).check();
        sender.qp.send({}, {.id = 0}).check();
        sender.succeed();
        REQUIRE(cq.poll().size() == 1);
    }

    for (std::uint64_t id = 0; id < depth; ++id)
        qp.receive({}, id).check();
    const Hook hook([&](int, detail::Step step) {
        if (step == last)
            qp.modify({.state = QpState::error});
    });
    sender.qp.send({}).check();

    const Completions found = cq.poll();
    REQUIRE(found.size() == depth);
    for (std::uint64_t id = 0; id < depth; ++id)
        CHECK((found[id].id == id && found[id].ok() == (id == 0)));
    CHECK(cq.poll().error() == std::errc{});
}

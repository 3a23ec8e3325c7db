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
        for (int round = 0; round < 3; ++round) {
            INFO(way);
            Pair pair({.hca = "softhca0", .bytes = size}, {.hca = "softhca1", .bytes = 4 * size});
            Side& sender = pair.sender;
            std::ranges::fill(sender.pages.span(), 'a');
            std::ranges::fill(pair.target.pages.span(), 'a');
            const Sge source = sender.mr.slice(0, size);
            const RemoteAddress to = pair.target.mr.remote();
            REQUIRE(sender.reaches_lane(to));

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

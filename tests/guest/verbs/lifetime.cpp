// SPDX-License-Identifier: MIT
// Ends of QPs, processes and HCAs, and what is given back.
#include "support/verbs/rig.hpp"

#include <atomic>
#include <climits>
#include <future>

using namespace verbs;

namespace {

struct Footprint {
    std::size_t descriptors = host::open_descriptors();
    std::size_t mappings = host::shared_mappings();
    std::size_t pinned = host::pinned_bytes();

    void check_unchanged() const {
        const Footprint now;
        CHECK(now.descriptors == descriptors);
        CHECK(now.mappings == mappings);
        CHECK(now.pinned == pinned);
    }
};

/// A packet outlives its sender. The engine takes those that have reached a QP before it drains it.
void await_arrivals(const Node& node, Qp& qp) {
    start_draining(qp);
    REQUIRE(node.event() == Event{IBV_EVENT_SQ_DRAINED, &qp});
    move_to(qp, IBV_QPS_RTS);
}

/// An end in another process, which connects and then does @p work until it is killed.
struct RemoteEnd {
    RemoteEnd(const Setting& setting, const std::function<void(const End&, Remote)>& work)
        : child([&] {
              const End end{setting, setting.second, {}, {}};
              host::await([&] { return board->step == 1; });
              bring_up(*end.qp, IBV_QPT_RC, board->address);
              const auto peer = std::exchange(board->memory, end.remote(0));
              board->address = end.address();
              board->step = 2;
              host::await([&] { return board->step == 3; });
              work(end, peer);
              pause();
          }) {}

    Remote connect(const End& end) const {
        board->address = end.address();
        board->memory = end.remote(0);
        board->step = 1;
        host::await([&] { return board->step == 2; });
        bring_up(*end.qp, IBV_QPT_RC, board->address);
        board->step = 3;
        return board->memory;
    }

    struct Board {
        std::atomic<int> step;
        Address address;
        Remote memory;
    };
    host::Shared<Board> board;
    host::Child child;
};

/// Writes until a request fails, and returns its status.
ibv_wc_status stream(const End& from, Remote to, std::atomic<unsigned>* count = nullptr) {
    for (;;) {
        const auto status = from.run(write_wr(1, {from.at(0, 16384)}, to));
        if (status != success)
            return status;
        if (count)
            ++*count;
    }
}

void check_wear(const Setting& setting, unsigned rounds) {
    Pair pair{setting, {.qp = {.cap = {4, 4, 1, 1, 0}}}};
    const auto& a = pair.a;
    const auto& b = pair.b;
    const Footprint footprint;

    for (unsigned round = 0; round < rounds; ++round) {
        const auto [from, to] = pair.add_connection();
        const auto data = pattern(2000, round);
        a.store(0, data);
        // More than two laps of each ring, whose positions start one lap below their wrap.
        for (std::uint64_t id = 0; id < 10; ++id) {
            receive(*to, id, {b.at(0, 2000)});
            post(*from, send_wr(id, {a.at(0, 2000)}));
            REQUIRE((a.sent() == Outcome{id} && b.received() == Outcome{id}));
        }
        REQUIRE((b.holds(0, data) && pair.took_lane(10)));
    }
    footprint.check_unchanged();
}

} // namespace

TEST_CASE("a sender whose peer is killed ends with RETRY_EXC_ERR") {
    const Each setting{Each::api_mode};
    const auto pinned = host::pinned_pages();
    {
        RemoteEnd peer{setting, [](const End&, Remote) {}};
        const End end{setting, setting.first, {}, {}};
        const auto target = peer.connect(end);
        shorten_retries(*end.qp);

        SECTION("in mid-transfer") {
            std::atomic<unsigned> count = 0;
            auto status = std::async(std::launch::async, stream, std::ref(end), target, &count);
            host::await([&] { return count > 8 || state_of(*end.qp) == IBV_QPS_ERR; });
            peer.child.kill();
            CHECK(status.get() == IBV_WC_RETRY_EXC_ERR);
        }
        SECTION("in RNR wait") {
            const host::Counter naks{setting.second, "rnr_naks_sent"};
            end.post({send_wr(1, {end.at(0, 8)}), send_wr(2, {})});
            CHECK(naks.reaches(1));
            peer.child.kill();
            CHECK(end.sent(2) == Outcomes{{1, IBV_WC_RETRY_EXC_ERR}, {2, flushed}});
        }
    }
    CHECK(host::eventually([&] { return host::pinned_pages() == pinned; }));
}

TEST_CASE("a killed sender leaves no work and no pins behind") {
    const Each setting{Each::api_mode};
    const auto pinned = host::pinned_pages();
    const auto check = [&](const char* counter,
                           const std::function<void(const End&, Remote)>& work) {
        RemoteEnd peer{setting, work};
        const End end{setting, setting.first, {}, {}};
        const host::Counter progress{setting.second, counter};
        const auto target = peer.connect(end);
        CHECK(progress.reaches(3));
        peer.child.kill();

        await_arrivals(end, *end.qp);
        end.receive(1, {end.at(0, 8)});
        shorten_retries(*end.qp);
        CHECK(end.run(write_wr(2, {end.at(0, 8)}, target)) == IBV_WC_RETRY_EXC_ERR);
        CHECK(end.received() == Outcome{1, flushed});
    };

    check(setting.mode == Mode::direct ? "direct_requests" : "engine_requests",
          [](const End& end, Remote peer) { stream(end, peer); });
    check("rnr_naks_received",
          [](const End& end, Remote) { end.post(send_wr(1, {end.at(0, 8)})); });
    check("ack_timeouts", [](const End& end, Remote) {
        for (;;) {
            move_to(*end.qp, IBV_QPS_RESET);
            bring_up(*end.qp, IBV_QPT_RC, {end.lid, 0xabcdef}, {.timeout = 10});
            end.run(send_wr(1, {end.at(0, 8)}));
        }
    });
    CHECK(host::eventually([&] { return host::pinned_pages() == pinned; }));
}

TEST_CASE("a QP is destroyed with work in progress") {
    const Each setting;
    Pair pair{setting};
    const auto& a = pair.a;
    const auto& b = pair.b;
    a.store(0, pattern(8));

    INFO("a sender in RNR wait, and one in retry wait");
    const auto [waiting, unready] = pair.add_connection();
    const auto [retrying, silent] = pair.add_connection();
    const host::Counter naks{b.hca, "rnr_naks_sent"};
    move_to(*silent, IBV_QPS_ERR);
    post(*waiting, send_wr(1, {a.at(0, 8)}));
    post(*retrying, send_wr(2, {a.at(0, 8)}));
    CHECK(naks.reaches(1));
    waiting->destroy();
    retrying->destroy();
    await_arrivals(b, *unready);
    receive(*unready, 3, {b.at(20000, 8)});

    INFO("a target in mid-transfer");
    shorten_retries(*a.qp);
    std::atomic<unsigned> count = 0;
    auto status = std::async(std::launch::async, stream, std::ref(a), b.remote(0), &count);
    host::await([&] { return count > 8 || state_of(*a.qp) == IBV_QPS_ERR; });
    b.qp->destroy();
    b.store(0, std::string(16384, 0));
    CHECK(status.get() == IBV_WC_RETRY_EXC_ERR);
    CHECK((b.blank() && empty(*a.send_cq) && empty(*b.recv_cq)));
}

TEST_CASE("an HCA is removed in use, and every waiter wakes") {
    const Each setting{Each::api_mode};
    const host::SpareHca spare;
    const auto pinned = host::pinned_pages();
    {
        Pair pair{{setting.api, setting.mode, setting.first, spare.name}};
        const auto& a = pair.a;
        const auto& b = pair.b;
        a.store(0, pattern(16384));

        auto on_channel =
            std::async(std::launch::async, [&] { return ERRNO_OF(b.channel->wait()); });
        auto on_events = std::async(std::launch::async, [&] {
            while (b.context->wait_event().type != IBV_EVENT_DEVICE_FATAL) {
            }
        });
        shorten_retries(*a.qp);
        std::atomic<unsigned> count = 0;
        auto status = std::async(std::launch::async, stream, std::ref(a), b.remote(0), &count);
        host::await([&] { return count > 8 || state_of(*a.qp) == IBV_QPS_ERR; });

        spare.remove();
        b.store(0, std::string(16384, 0));
        CHECK(on_channel.get() != 0);
        CHECK_NOTHROW(on_events.get());
        CHECK(status.get() == IBV_WC_RETRY_EXC_ERR);
        CHECK(b.blank());

        INFO("what is left of the context reports errors");
        CHECK(ERRNO_OF(b.context->create_pd()) != 0);
        CHECK(ERRNO_OF(b.run(send_wr(1, {b.at(0, 8)}))) != 0);
        CHECK(ERRNO_OF(b.recv_cq->poll()) != 0);
        CHECK(ERRNO_OF(setting.open(spare.name)) != 0);
    }
    CHECK(host::eventually([&] { return host::pinned_pages() == pinned; }));
}

TEST_CASE("HCAs come and go without disturbing traffic between others") {
    const Each setting{Each::api_only};
    Pair pair{setting};
    const auto write = write_wr(1, {pair.a.at(0, 8)}, pair.b.remote(0));
    {
        const host::SpareHca spare;
        CHECK(ERRNO_OF(host::write_file("/sys/kernel/softhca/add", spare.name)) == EEXIST);
        const Pair fresh{{setting.api, setting.mode, spare.name, setting.second}};
        CHECK(fresh.a.context->query_port().state == IBV_PORT_ACTIVE);
        CHECK((fresh.a.lid != pair.a.lid && fresh.a.lid != pair.b.lid));
        CHECK(fresh.a.run(write_wr(1, {fresh.a.at(0, 8)}, fresh.b.remote(0))) == success);
        CHECK(pair.a.run(write) == success);
    }
    pair.warm(write);
    CHECK((pair.a.no_event() && pair.b.no_event()));
}

TEST_CASE("destroying an object gives back its mappings, pins and descriptors") {
    const Each setting{Each::api_mode};
    setting.open(setting.first); // libibverbs keeps what it sets up on first use.
    const Footprint before_contexts;
    {
        Pair pair{setting, {.srq = SrqSpec{}}};
        const Footprint before_objects;
        {
            const auto channel = pair.a.context->create_channel();
            const auto cq = pair.a.context->create_cq({.channel = channel.get()});
            cq->resize(4096);
            const auto srq = pair.a.pd->create_srq({});
            const auto qps = pair.add_connection();
            CHECK((host::shared_mappings() == before_objects.mappings) ==
                  (setting.mode == Mode::kernel));
            CHECK(host::pinned_bytes() > before_objects.pinned);
        }
        before_objects.check_unchanged();
    }
    before_contexts.check_unchanged();
}

TEST_CASE("a creation that fails leaks nothing") {
    const Each setting{Each::api_mode};
    const Node node{setting, setting.first};
    const Footprint footprint;

    CHECK(ERRNO_OF(node.context->create_cq({UINT_MAX / 2, node.channel.get()})) == EINVAL);
    CHECK(ERRNO_OF(node.context->create_cq({8, node.channel.get(), 100'000})) == EINVAL);
    {
        const host::Limit limit{RLIMIT_MEMLOCK, host::pinned_bytes() + 4 * host::page};
        const host::Unprivileged nobody;
        CHECK(ERRNO_OF(node.context->create_cq({65536, node.channel.get()})) == ENOMEM);
        CHECK(ERRNO_OF(node.make_qp({.cap = {1, 4096, 1, 1, 0}})) == ENOMEM);
        CHECK(ERRNO_OF(node.pd->create_srq({.entries = 4096})) == ENOMEM);
        CHECK(ERRNO_OF(node.send_cq->resize(65536)) == ENOMEM);
    }
    footprint.check_unchanged();

    INFO("descriptors run out at each step of making a context and a channel");
    const auto lowest_free = static_cast<rlim_t>(host::File{"/dev/null", O_RDONLY}.fd());
    int error = EMFILE;
    for (rlim_t spare = 0; error && spare < 16; ++spare) {
        const host::Limit limit{RLIMIT_NOFILE, lowest_free + spare};
        error = ERRNO_OF(setting.open(setting.first)->create_channel());
        CHECK((spare || error));
    }
    CHECK(error == 0);
    footprint.check_unchanged();
}

TEST_CASE("threads without privilege register up to the memlock limit, and are refunded") {
    const Each setting{Each::api_only};
    const Node node{setting, setting.first};
    constexpr std::size_t fitting = 50;
    const auto pinned = host::pinned_bytes();
    const host::Limit limit{RLIMIT_MEMLOCK, pinned + fitting * node.memory.size()};
    const host::Unprivileged nobody;

    const auto fill = [&](std::vector<Owner<Mr>>& regions) {
        const auto add = [&] {
            regions.push_back(
                node.pd->register_memory(node.memory.data(), node.memory.size(), full_access));
        };
        int error = 0;
        while (!error && regions.size() <= fitting)
            error = host::failure_of(add).error;
        return error;
    };
    for (int round = 0; round < 2; ++round) {
        std::vector<Owner<Mr>> regions[3];
        auto first = std::async(std::launch::async, fill, std::ref(regions[0]));
        auto second = std::async(std::launch::async, fill, std::ref(regions[1]));
        CHECK(first.get() == ENOMEM);
        CHECK(second.get() == ENOMEM);
        // Two that race for the last place may both be refused.
        CHECK(fill(regions[2]) == ENOMEM);
        CHECK(regions[0].size() + regions[1].size() + regions[2].size() == fitting);
    }
    CHECK(host::pinned_bytes() == pinned);
}

TEST_CASE("the last of many connections is like the first") {
    check_wear(Each{Each::api_mode}, 5);
}

TEST_CASE("the last of thousands of connections is like the first", "[.slow]") {
    check_wear(Each{Each::mode_only}, 2000);
}

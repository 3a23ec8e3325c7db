// SPDX-License-Identifier: MIT
// Who gets a lane, what it saves, and how it comes and goes.
#include "guest/direct/side.hpp"
#include "support/allocations.hpp"

#include <sys/ptrace.h>

using namespace direct;
using Catch::Contains;

namespace {

void pin_to(std::size_t cpu) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    if (::sched_setaffinity(0, sizeof(set), &set) != 0)
        host::fail(errno, "sched_setaffinity");
}

/// Party 0 sends numbered messages, party 1 returns them, and both check each. They spin, since to
/// yield is a system call. Many are under way at once, or on a busy host each would wait for both
/// processes to have a CPU.
void play(int party, Mode mode, std::uint64_t rounds, Meeting& meeting) {
    constexpr std::uint32_t depth = 512;
    pin_to(static_cast<std::size_t>(party));
    Side side({party == 0 ? "softhca0" : "softhca1", mode, 2 * depth * 8, false, std::nullopt});
    CompletionQueue cq(side.device, {.entries = 4 * depth});
    QueuePair qp(side.pd, {.send_cq = &cq, .capacity = {2 * depth, depth, 1, 1, 0}});
    auto* const words = reinterpret_cast<std::uint64_t*>(side.pages.data());
    const auto meet = [&](int count) {
        for (++meeting.arrivals; meeting.arrivals < count;) {
        }
    };
    meeting.cards[party].endpoint = qp.endpoint();
    meet(2);
    qp.connect(meeting.cards[1 - party].endpoint);
    for (std::uint64_t slot = 0; slot < depth; ++slot)
        qp.receive(side.mr.slice(8 * slot, 8), slot).check();
    meet(4);

    std::uint64_t received = 0;
    for (std::uint64_t sent = 0, completed = 0; completed < rounds || received < rounds;) {
        // The first hundred go one at a time, while the lane and its mappings are set up.
        const std::uint64_t allowed = received + (party == 1 ? 0 : received < 100 ? 1 : depth);
        for (; sent < std::min({allowed, completed + depth, rounds}); ++sent) {
            words[depth + sent % depth] = sent;
            qp.send(side.mr.slice(8 * (depth + sent % depth), 8), {.id = 0}).check();
        }
        for (const Completion& done : cq.poll()) {
            if (!done.ok() || (done.is_receive() && words[done.id] != received++))
                throw std::runtime_error("a message is wrong: " + to_string(done));
            if (done.is_receive())
                qp.receive(side.mr.slice(8 * done.id, 8), done.id).check();
            else
                ++completed;
        }
    }
    meet(6);
}

/// The system calls that two processes make in all, from their start to their end.
long system_calls(Mode mode, std::uint64_t rounds) {
    const host::Shared<Meeting> meeting;
    for (int party = 0; party < 2; ++party) {
        if (::fork() != 0)
            continue;
        ::ptrace(PTRACE_TRACEME, 0, nullptr, nullptr);
        std::raise(SIGSTOP);
        try {
            play(party, mode, rounds, *meeting.operator->());
        } catch (const std::exception& failure) {
            fmt::print(stderr, "{}\n", failure.what());
            ::_exit(1);
        }
        ::_exit(0);
    }

    long stops = 0;
    for (int alive = 2; alive != 0;) {
        int status = 0;
        const pid_t pid = ::wait(&status);
        if (!WIFSTOPPED(status)) {
            REQUIRE(status == 0);
            --alive;
            continue;
        }
        if (WSTOPSIG(status) == SIGSTOP)
            ::ptrace(PTRACE_SETOPTIONS, pid, nullptr, PTRACE_O_TRACESYSGOOD | PTRACE_O_EXITKILL);
        else if (WSTOPSIG(status) == (SIGTRAP | 0x80))
            ++stops;
        else
            FAIL("signal " << WSTOPSIG(status));
        ::ptrace(PTRACE_SYSCALL, pid, nullptr, nullptr);
    }
    // One on entry, and one on return.
    return stops / 2;
}

/// Why this process gets no lane to one that has called `prepare`.
std::string refusal_towards(const std::function<void()>& prepare, Mode mode = Mode::direct) {
    const host::Shared<Meeting> meeting;
    host::Child child([&] {
        const host::File uverbs(
            "/dev/infiniband/" +
                detail::list_directory("/sys/class/infiniband/softhca1/device/infiniband_verbs")
                    .at(0),
            O_RDWR);
        prepare();
        const Device device = Device::from_fd(uverbs.fd(), {.mode = mode});
        const ProtectionDomain pd(device);
        CompletionQueue cq(device);
        const host::Pages pages(host::page);
        const MemoryRegion mr = pd.register_memory(pages.span(), Access::all);
        QueuePair qp(pd, {.send_cq = &cq});
        meeting->meet(1, {qp.endpoint(), mr.remote()}, qp);
        meeting->pass(6);
    });
    Side sender({"softhca0"});
    const Card card = meeting->meet(0, sender.card(), sender.qp);
    bool direct = false;
    for (int i = 0; i < 10; ++i)
        direct = sender.writes_directly(card.memory);
    const char* refusal = sender.qp.lane_refusal();
    CHECK(direct == (refusal == nullptr));
    meeting->pass(6);
    CHECK(child.wait() == 0);
    return refusal ? refusal : "granted";
}

} // namespace

TEST_CASE("100,000 more polled round trips add fewer than 100 system calls") {
    const long few = system_calls(Mode::direct, 100);
    const long many = system_calls(Mode::direct, 100'100);
    CAPTURE(few, many);
    CHECK(many - few < 100);
    // The count does see the data path's calls.
    CHECK(system_calls(Mode::doorbell, 100) - system_calls(Mode::doorbell, 1) > 150);
}

TEST_CASE("posting and polling allocate nothing in any mode, from the first request on") {
    const Mode mode = GENERATE(Mode::direct, Mode::doorbell, Mode::kernel);
    const unsigned long at_start = allocations;
    Pair pair({"softhca0", mode}, {"softhca1", mode});
    Side& sender = pair.sender;
    Side& target = pair.target;
    const Sge data = sender.mr.slice(0, 4096);
    const RemoteAddress to = target.mr.remote();
    const auto succeeds = [](Side& side) {
        Completion done{};
        while (side.cq.poll({&done, 1}).count == 0)
            ::sched_yield();
        return done.ok();
    };

    const unsigned long before = allocations;
    bool ok = true;
    for (int i = 0; ok && i < 20; ++i)
        ok = target.receive(target.mr.slice(0, 4096)) && sender.qp.write(data, to) &&
             sender.qp.batch().read(data, to).fetch_add(sender.mr.slice(0, 8), to, 1).submit() &&
             sender.qp.send(data, {.id = 1}) && succeeds(sender) && succeeds(target);
    const unsigned long after = allocations;
    CHECK(ok);
    CHECK(before != at_start);
    CHECK(after == before);
    CHECK((sender.qp.direct_requests() != 0) == (mode == Mode::direct));
}

TEST_CASE("a UD QP allocates nothing for new destinations") {
    Pair pair({.hca = "softhca0", .type = QpType::ud}, {.hca = "softhca1", .type = QpType::ud});
    Side& sender = pair.sender;
    const unsigned long before = allocations;
    bool ok = true;
    for (std::uint32_t i = 0; ok && i < 300; ++i) {
        const Destination to{&sender.handle, sender.destination.qp_number + i % 100, qkey};
        ok = sender.qp.send_to({}, to, {.id = 0}) && sender.cq.poll().size() == 1;
    }
    const unsigned long after = allocations;
    CHECK(ok);
    CHECK(after == before);
}

TEST_CASE("a lane goes only to a peer that opted in and has the same rights") {
    CHECK(refusal_towards([] {}) == "granted");
    CHECK_THAT(refusal_towards([] {}, Mode::doorbell), Contains("off in the peer's context"));
    CHECK_THAT(refusal_towards([] {}, Mode::kernel), Contains("off in the peer's context"));
    CHECK_THAT(refusal_towards([] { ::prctl(PR_SET_DUMPABLE, 0); }), Contains("not dumpable"));
    CHECK_THAT(refusal_towards([] {
                   if (::setuid(65534) != 0 || ::prctl(PR_SET_DUMPABLE, 1) != 0)
                       host::fail(errno, "setuid");
               }),
               Contains("differ in ids"));
}

TEST_CASE("a lane crosses pid namespaces only while both HCAs allow containers") {
    const host::SpareHca hcas[2];
    for (const host::SpareHca& hca : hcas)
        REQUIRE(host::eventually(
            [&] { return Device::open(hca.name).query_port().state == PortState::active; }));
    const bool other_user = GENERATE(false, true);
    const host::Shared<Meeting> meeting;
    host::Child parent([&] {
        if (::unshare(CLONE_NEWPID) != 0)
            host::fail(errno, "unshare");
        host::Child contained([&] {
            if (other_user && (::setuid(65534) != 0 || ::prctl(PR_SET_DUMPABLE, 1) != 0))
                host::fail(errno, "setuid");
            Side target({hcas[1].name});
            meeting->meet(1, target.card(), target.qp);
            meeting->pass(6);
        });
        ::_exit(contained.wait() != 0);
    });
    Side sender({hcas[0].name});
    const RemoteAddress to = meeting->meet(0, sender.card(), sender.qp).memory;
    const auto path = [&] {
        for (int i = 0; i < 100; ++i)
            sender.writes_directly(to);
        return shown_path(sender, sender.qp.number());
    };

    CHECK(path() == "engine NAMESPACE");
    hcas[0].set("features", "+containers");
    CHECK(path() == "engine NAMESPACE");
    hcas[1].set("features", "+containers");
    CHECK(path() == (other_user ? "engine CREDENTIALS" : "direct NONE"));
    hcas[0].set("features", "all");
    CHECK(!sender.writes_directly(to));
    CHECK(mappings() == 0);
    CHECK(path() == "engine NAMESPACE");
    meeting->pass(6);
    CHECK(parent.wait() == 0);
}

TEST_CASE("the lane follows the HCA's setting, and takes its mappings with it") {
    const host::SpareHca hca;
    REQUIRE(host::eventually(
        [&] { return Device::open(hca.name).query_port().state == PortState::active; }));
    Pair pair({"softhca0"}, {hca.name});
    const RemoteAddress to = pair.target.mr.remote();
    for (int round = 0; round < 3; ++round) {
        REQUIRE(pair.sender.reaches_lane(to));
        CHECK(mappings() == 2);
        hca.set("features", "-direct");
        for (int i = 0; i < 100; ++i)
            REQUIRE(!pair.sender.writes_directly(to));
        CHECK_THAT(pair.sender.qp.lane_refusal(), Contains("off on one of the HCAs"));
        CHECK(mappings() == 0);
        hca.set("features", "+direct");
    }
    REQUIRE(pair.sender.reaches_lane(to));
    REQUIRE(!pair.sender.qp.destroy());
    CHECK(mappings() == 0);
}

TEST_CASE("SOFTHCA_DEBUG=lane says why a QP has no lane, once") {
    const std::string path = std::filesystem::temp_directory_path() / "softhca-debug";
    const auto log_with = [&](const char* categories) {
        host::Child child([&] {
            ::dup2(host::File(path, O_CREAT | O_TRUNC | O_WRONLY).fd(), STDERR_FILENO);
            ::setenv("SOFTHCA_DEBUG", categories, 1);
            Pair pair({"softhca0"}, {"softhca1", Mode::doorbell});
            for (int i = 0; i < 100; ++i)
                pair.sender.writes_directly(pair.target.mr.remote());
        });
        CHECK(child.wait() == 0);
        std::string text = host::read_file(path);
        std::filesystem::remove(path);
        return text;
    };
    const std::string text = log_with("lane");
    CHECK_THAT(text, Contains("has no lane: the direct path is off in the peer's context"));
    CHECK(std::ranges::count(text, '\n') == 2);
    CHECK(log_with("window").empty());
    CHECK_THAT(log_with("lanes"), Contains("no category 'lanes'"));
}

TEST_CASE("a memory window's key goes to the engine, and the lane stays") {
    Pair pair;
    const MemoryRegion region = pair.target.pd.register_memory(
        pair.target.pages.span(), Access::local_write | Access::mw_bind);
    MemoryWindow window(pair.target.pd, WindowType::type_2);
    pair.target.qp.bind(window.next_binding(region, 64, 8, Access::remote_write), {.id = 0})
        .check();
    pair.target.succeed();
    pair.sender.pages.data()[0] = 'w';
    for (int i = 0; i < 100; ++i)
        REQUIRE(!pair.sender.writes_directly({region.iova() + 64, window.rkey()}));
    CHECK(pair.target.pages.data()[64] == 'w');
    CHECK(pair.sender.qp.lane_refusal() == nullptr);
    CHECK(shown_path(pair.sender, pair.sender.qp.number()) == "engine ENGINE_ONLY");
}

TEST_CASE("a send queue that is kept full of long writes gets onto the lane") {
    constexpr std::uint32_t size = 1 << 20;
    Pair pair({.hca = "softhca0", .bytes = size, .map_after = std::nullopt},
              {.hca = "softhca1", .bytes = size});
    Side& sender = pair.sender;
    REQUIRE(host::eventually([&] {
        if (!sender.qp.write(sender.mr.slice(0, size), pair.target.mr.remote(), {.id = 0}))
            sender.succeed();
        return sender.qp.direct_requests() != 0;
    }));
}

TEST_CASE("lanes from several threads share an SRQ, and its limit raises one event") {
    constexpr std::uint32_t each = 2000;
    Side target({.hca = "softhca1", .srq = true});
    std::vector<std::unique_ptr<Side>> senders;
    std::vector<QueuePair> qps;
    for (int i = 0; i < 3; ++i) {
        senders.push_back(std::make_unique<Side>(Shape{"softhca0"}));
        connect(senders.back()->qp, qps.emplace_back(target.make_qp()));
    }
    const auto repost = [&](std::uint64_t slot) {
        target.receive(target.mr.slice(4 * slot, 4), slot).check();
    };
    for (std::uint64_t slot = 0; slot < 8; ++slot)
        repost(slot);

    std::atomic<int> credits{8};
    std::vector<std::jthread> threads;
    for (const auto& sender : senders)
        threads.emplace_back([&, side = sender.get()] {
            for (std::uint32_t number = 0; number < each; ++number) {
                host::await([&] {
                    int left = credits;
                    return left > 0 && credits.compare_exchange_strong(left, left - 1);
                });
                side->qp.send(inline_data(&number, 4), {.id = 0}).check();
                side->succeed();
            }
        });
    std::map<std::uint32_t, std::uint32_t> expected;
    int wrong = 0;
    for (std::uint32_t i = 0; i < 3 * each; ++i, ++credits) {
        const Completion done = target.succeed();
        const std::uint32_t number = expected[done.qp_number]++;
        wrong += std::memcmp(target.pages.data() + 4 * done.id, &number, 4) != 0;
        repost(done.id);
    }
    threads.clear();
    CHECK(wrong == 0);
    for (const auto& sender : senders)
        CHECK(sender->qp.direct_requests() > each * 9 / 10);

    target.srq.set_limit(4);
    for (int left = 7; left >= 0; --left) {
        senders[0]->qp.send({}, {.id = 0}).check();
        senders[0]->succeed();
        const auto event = target.device.next_event({});
        CHECK(event.has_value() == (left == 3));
        CHECK((!event || event->type == EventType::srq_limit_reached));
    }
}

TEST_CASE("an SRQ goes on after a sender has stored a hint that is 2^31 receives old") {
    const Mode mode = GENERATE(Mode::direct, Mode::doorbell);
    Pair pair({"softhca0", mode}, {.hca = "softhca1", .srq = true});
    softhca_rq_header& header = detail::Internals::state(pair.target.srq)->queue.header();
    for (std::uint64_t id = 0; id < 20; ++id) {
        pair.target.receive({}, id).check();
        header.head = header.tail - (1U << 31) - 5;
        pair.sender.qp.send({}, {.id = id}).check();
        pair.sender.succeed();
        CHECK(pair.target.succeed().id == id);
    }
    CHECK((pair.sender.qp.direct_requests() != 0) == (mode == Mode::direct));
}

TEST_CASE("lanes and the engine that race for one CQ do not overrun it") {
    constexpr std::uint32_t each = 3000;
    Side target({"softhca1"});
    CompletionQueue cq(target.device, {.entries = 3 * each});
    std::vector<std::unique_ptr<Side>> senders;
    std::vector<QueuePair> qps;
    for (const Mode mode : {Mode::direct, Mode::direct, Mode::doorbell}) {
        senders.push_back(std::make_unique<Side>(Shape{"softhca0", mode}));
        qps.emplace_back(target.pd, QpOptions{.send_cq = &cq, .capacity = {1, each, 1, 1, 0}});
        connect(senders.back()->qp, qps.back());
        qps.back().post_receives(std::vector<ReceiveRequest>(each)).check();
    }
    {
        std::vector<std::jthread> threads;
        for (const auto& sender : senders)
            threads.emplace_back([side = sender.get()] {
                for (std::uint32_t i = 0; i < each; ++i) {
                    side->qp.send({}, {.id = 0}).check();
                    side->succeed();
                }
            });
    }
    std::uint32_t received = 0;
    (void)cq.poll(UINT32_MAX, [&](const Completion& done) { received += done.ok(); });
    CHECK(received == 3 * each);
    CHECK(cq.poll().error() == std::errc{});
}

TEST_CASE("a child of fork inherits no mapping, and leaves its parent's lane alone") {
    auto pair = std::make_unique<Pair>();
    REQUIRE(pair->sender.reaches_lane(pair->target.mr.remote()));
    host::Child child([&] {
        if (mappings() != 0)
            throw std::runtime_error("a mapping was inherited");
        pair.reset();
    });
    CHECK(child.wait() == 0);
    CHECK(pair->sender.writes_directly(pair->target.mr.remote()));
}

TEST_CASE("a child of fork does not wait for the threads that held its parent's queues") {
    Pair pair;
    Side& side = pair.sender;
    const Batch batch = side.qp.batch();
    const CompletionQueue::Poller poller(side.cq);
    host::Child child([&] {
        if (side.qp.send({}).error != std::errc::operation_not_permitted ||
            side.cq.poll().error() != std::errc::operation_not_permitted)
            throw std::runtime_error("it was not refused");
    });
    CHECK(child.wait() == 0);
}

TEST_CASE("a QP whose set was stopped may outlive all else of its context") {
    Side target({"softhca1"});
    QueuePair last;
    {
        Side sender({"softhca0"});
        connect(sender.qp, target.qp);
        REQUIRE(sender.reaches_lane(target.mr.remote()));
        const RemoteAddress from = target.mr.remote();
        for (int use = 0; use < 4; ++use) {
            sender.qp.read(sender.mr.slice(0, 8), from, {.id = 0}).check();
            sender.succeed();
        }
        const Hook hook([&](int, detail::Step) { target.mr = {}; });
        sender.qp.read(sender.mr.slice(0, 8), from, {.id = 0}).check();
        CHECK(sender.next().status == Status::remote_access_error);
        last = std::move(sender.qp);
    }
    last = {};
    CHECK(mappings() == 0);
}

// SPDX-License-Identifier: MIT
// QPs with many lanes, and receive queues with many senders: UD and XRC.
#include "guest/direct/trial.hpp"

#include <deque>

using namespace direct;

namespace {

const Shape ud_sender{.hca = "softhca0", .type = QpType::ud};
const Shape ud_target{.hca = "softhca1", .type = QpType::ud};

/// Sends a word, and waits for that. True if it took a lane.
bool sends_directly(Side& sender, std::uint64_t word = 0) {
    const std::uint64_t before = sender.qp.direct_requests();
    const Sge data{detail::address_of(&word), sizeof(word), 0};
    sender.post({0, Opcode::send, SendFlags::signaled | SendFlags::inline_data, {&data, 1}});
    sender.succeed();
    return sender.qp.direct_requests() != before;
}

std::uint64_t word_at(const Side& side, std::size_t offset) {
    std::uint64_t word = 0;
    std::memcpy(&word, side.pages.data() + offset, sizeof(word));
    return word;
}

/// The same with a receive, which must get the word.
bool delivers_directly(Side& sender, Side& target) {
    static std::uint64_t word = 0;
    target.receive(target.mr.slice(0, 64)).check();
    const bool direct = sends_directly(sender, ++word);
    target.succeed();
    if (word_at(target, target.data_offset()) != word)
        throw std::runtime_error("a message is wrong");
    return direct;
}

bool comes_to_deliver_directly(Side& sender, Side& target) {
    return host::eventually([&] { return delivers_directly(sender, target); });
}

std::uint64_t packets_received(const std::string& hca) {
    return std::stoull(
        host::read_file("/sys/class/infiniband/" + hca + "/ports/1/counters/port_rcv_packets"));
}

/// UD QPs that have a PD, a region and a CQ each, as if each were another process.
struct Crowd {
    struct Member {
        explicit Member(const Side& side, std::size_t number)
            : pd(side.device), cq(side.device, {.entries = 4}),
              mr(pd.register_memory(side.pages.span().subspan(64 * number, 64),
                                    Access::local_write)),
              qp(pd, {.type = QpType::ud, .send_cq = &cq, .capacity = {1, 2, 1, 1, 0}}) {
            qp.activate(qkey);
        }

        ProtectionDomain pd;
        CompletionQueue cq;
        MemoryRegion mr;
        QueuePair qp;
    };

    Crowd(Side& from, std::size_t size)
        : sender(from), side({.hca = "softhca1", .bytes = 64 * size, .type = QpType::ud}) {
        sender.aim(side.card());
        for (std::size_t number = 0; number < size; ++number)
            members.emplace_back(side, number);
    }

    /// Sends each a word of its own. How many of those took a lane?
    std::size_t round() {
        std::size_t direct = 0;
        for (std::size_t number = 0; number < members.size(); ++number) {
            Member& member = members[number];
            if (!member.qp)
                continue;
            member.qp.receive(member.mr.slice(0, 64)).check();
            sender.destination.qp_number = member.qp.number();
            direct += sends_directly(sender, ++word);
            Completion done{};
            while (member.cq.poll({&done, 1}).count == 0)
                ::sched_yield();
            if (!done.ok() || word_at(side, 64 * number + grh) != word)
                throw std::runtime_error("a datagram is wrong");
        }
        return direct;
    }

    Side& sender;
    Side side;
    std::deque<Member> members;
    std::uint64_t word = 0;
};

} // namespace

TEST_CASE("one UD QP reaches 1,000 destinations directly, and keeps the rest when one goes") {
    Shape shape = ud_sender;
    shape.map_after = std::nullopt;
    Side sender(shape);
    Crowd crowd(sender, 1000);
    int rounds = 1;
    while (crowd.round() != 1000 && rounds < 50)
        ++rounds;
    REQUIRE(rounds < 50);
    CHECK(mappings() == 3000);

    const host::Counter granted("softhca0", "lanes_granted");
    REQUIRE(!crowd.members[500].qp.destroy());
    CHECK(crowd.round() == 999);
    CHECK(granted() == 0);
    CHECK(mappings() == 2997);
    CHECK(shown_path(sender, sender.qp.number()) == "direct NONE");

    REQUIRE(!sender.qp.destroy());
    CHECK(mappings() == 0);
}

TEST_CASE("a UD QP that has more destinations than lanes gives the unused ones away") {
    Pair pair(ud_sender, ud_target);
    Side& sender = pair.sender;
    REQUIRE(comes_to_deliver_directly(sender, pair.target));
    auto strangers = [&, number = 0x800000U](unsigned count) mutable {
        const Destination own = sender.destination;
        for (; count != 0; --count) {
            sender.destination.qp_number = ++number;
            sends_directly(sender);
        }
        sender.destination = own;
    };

    for (int i = 0; i < 12; ++i) {
        strangers(SOFTHCA_QP_LANES / 4);
        CHECK(delivers_directly(sender, pair.target));
    }
    strangers(3 * SOFTHCA_QP_LANES);
    CHECK(mappings() == 0);
    CHECK(comes_to_deliver_directly(sender, pair.target));
}

TEST_CASE("a datagram's lane holds only while its Q_Key fits, and is counted on its own route") {
    const host::SpareHca hca;
    REQUIRE(host::eventually(
        [&] { return Device::open(hca.name).query_port().state == PortState::active; }));
    Side sender(ud_sender);
    Side near(ud_target);
    Side far({.hca = hca.name, .type = QpType::ud});
    for (Side* target : {&near, &far}) {
        sender.aim(target->card());
        REQUIRE(comes_to_deliver_directly(sender, *target));
    }

    const std::uint64_t at_near = packets_received("softhca1");
    const std::uint64_t at_far = packets_received(hca.name);
    for (int i = 0; i < 300; ++i) {
        Side& target = i % 3 == 0 ? near : far;
        sender.aim(target.card());
        REQUIRE(delivers_directly(sender, target));
    }
    CHECK(packets_received("softhca1") - at_near == 100);
    CHECK(packets_received(hca.name) - at_far == 200);

    const host::Counter dropped(hca.name, "dropped_bad_qkey");
    far.qp.modify({.qkey = qkey + 1});
    far.receive(far.mr.slice(0, 64)).check();
    for (int i = 0; i < 20; ++i)
        CHECK(!sends_directly(sender));
    CHECK(dropped() == 20);
    CHECK(far.cq.poll().empty());
    CHECK(shown_path(sender, sender.qp.number()) == "engine MISMATCH");
}

TEST_CASE("a lane does not overtake an unreliable packet that is on its way") {
    const host::SpareHca hca;
    REQUIRE(host::eventually(
        [&] { return Device::open(hca.name).query_port().state == PortState::active; }));
    Pair pair(ud_sender, ud_target);
    Side& sender = pair.sender;
    Side slow({.hca = hca.name, .type = QpType::ud});
    hca.set("faults", "pause nth=1 us=10000000");
    REQUIRE(comes_to_deliver_directly(sender, pair.target));

    slow.receive(slow.mr.slice(0, 64)).check();
    sender.aim(slow.card());
    CHECK(!sends_directly(sender));
    sender.aim(pair.target.card());
    for (int i = 0; i < 20; ++i)
        CHECK(!delivers_directly(sender, pair.target));
    CHECK(shown_path(sender, sender.qp.number()) == "engine BUSY");

    hca.set("faults", "clear");
    slow.succeed();
    CHECK(comes_to_deliver_directly(sender, pair.target));
}

TEST_CASE("a lane does not overtake an unreliable packet that waits for a page") {
    const QpType type = GENERATE(QpType::ud, QpType::uc);
    const host::SpareHca hca;
    REQUIRE(host::eventually(
        [&] { return Device::open(hca.name).query_port().state == PortState::active; }));
    Pair pair({.hca = "softhca0", .type = type}, {.hca = hca.name, .srq = true, .type = type});
    Side& target = pair.target;
    REQUIRE(comes_to_deliver_directly(pair.sender, target));

    const host::Pages absent(host::page);
    const MemoryRegion lazy =
        target.pd.register_memory(absent.span(), Access::local_write | Access::on_demand);
    for (int round = 0; round < 50; ++round) {
        REQUIRE(::madvise(absent.data(), host::page, MADV_DONTNEED) == 0);
        target.receive(lazy.slice(0, 64), 1).check();
        target.receive(target.mr.slice(0, 64), 2).check();
        sends_directly(pair.sender, 1);
        sends_directly(pair.sender, 2);
        REQUIRE(target.succeed().id == 1);
        REQUIRE(target.succeed().id == 2);
        REQUIRE(word_at(target, target.data_offset()) == 2);
        REQUIRE(comes_to_deliver_directly(pair.sender, target));
    }
}

TEST_CASE("a UD sender that stands still with the only receive loses it to another") {
    Pair pair(ud_sender, ud_target);
    Side& target = pair.target;
    Side rival(ud_sender);
    rival.aim(target.card());
    REQUIRE(comes_to_deliver_directly(pair.sender, target));

    target.receive(target.mr.slice(0, 64), 1).check();
    bool stood = false;
    const Hook hook([&](int, Step step) {
        if (step != Step::claimed || std::exchange(stood, true))
            return;
        sends_directly(rival, 11);
        CHECK(target.succeed().id == 1);
        CHECK(word_at(target, grh) == 11);
        target.receive(target.mr.slice(64, 64), 2).check();
    });
    CHECK(!sends_directly(pair.sender, 22));
    CHECK(target.succeed().id == 2);
    CHECK((word_at(target, grh) == 11 && word_at(target, 64 + grh) == 22));
}

TEST_CASE("a QP takes no more than 4,096 lanes") {
    Side target(ud_target);
    std::deque<Side> senders;
    const host::Counter granted("softhca0", "lanes_granted");
    for (int i = 0; i < 3; ++i) {
        Side& sender =
            senders.emplace_back(Shape{.hca = "softhca0", .map_after = 0, .type = QpType::ud});
        for (std::uint32_t label = 0; label < 1400; ++label) {
            const Endpoint to = target.qp.endpoint();
            const AddressHandle handle(sender.pd,
                                       {.dlid = to.lid, .global = {{target.device.gid(0), label}}});
            sender.destination = {&handle, to.qp_number, qkey};
            sends_directly(sender);
        }
    }
    CHECK(granted() == 4096);
    CHECK(shown_path(senders.back(), senders.back().qp.number()) == "engine BUDGET");
}

TEST_CASE("the host has 131,072 further lanes, and a QP's first is not among them", "[.slow]") {
    constexpr std::uint32_t controlled = 1U << 31;
    const Shape eager{.hca = "softhca0", .map_after = 0, .type = QpType::ud};
    std::deque<Pair> pairs;
    const host::Counter granted("softhca0", "lanes_granted");
    for (int i = 0; i < 65; ++i) {
        Side& sender = pairs.emplace_back(eager, ud_target).sender;
        // Each of these stands for the sender's own Q_Key.
        for (std::uint32_t key = 0; key < SOFTHCA_QP_LANES; ++key) {
            sender.destination.qkey = controlled | key;
            sends_directly(sender);
        }
    }
    CHECK(granted() == 131'072 + 65);
    CHECK(shown_path(pairs.back().sender, pairs.back().sender.qp.number()) == "engine BUDGET");

    Pair late(eager, ud_target);
    CHECK(comes_to_deliver_directly(late.sender, late.target));
    REQUIRE(!pairs.front().sender.qp.destroy());
    late.sender.destination.qkey = controlled;
    CHECK(comes_to_deliver_directly(late.sender, late.target));
}

TEST_CASE("a UD QP's receives complete in order, whoever sends at once") {
    constexpr std::uint32_t senders = 4;
    constexpr std::uint32_t each = 3000;
    constexpr std::uint32_t depth = 64;
    Side target({.hca = "softhca1", .bytes = 64 * depth, .type = QpType::ud});
    const Card card = target.card();
    for (std::uint32_t id = 0; id < depth; ++id)
        target.receive(target.mr.slice(64 * id, 64), id).check();

    std::array<std::atomic<std::uint32_t>, senders> arrived{};
    std::atomic<std::uint64_t> direct{0};
    std::vector<std::jthread> threads;
    for (std::uint64_t who = 0; who < senders; ++who) {
        threads.emplace_back([&, who](const std::stop_token& stop) {
            Side sender({.hca = "softhca0",
                         .mode = who == 0 ? Mode::doorbell : Mode::direct,
                         .type = QpType::ud});
            sender.aim(card);
            for (std::uint32_t sent = 0; !stop.stop_requested();) {
                if (sent - arrived.at(who) < depth / senders)
                    direct += sends_directly(sender, who << 32 | sent++);
                else
                    ::sched_yield();
            }
        });
    }

    // How many go direct depends on how often the senders get in each other's way.
    for (std::uint32_t id = 0; id < senders * each || (direct <= each && id < 100 * each); ++id) {
        const Completion done = target.succeed();
        const std::uint64_t word = word_at(target, 64 * (id % depth) + grh);
        auto& count = arrived.at(word >> 32);
        if (done.id != id || static_cast<std::uint32_t>(word) != count)
            FAIL("receive " << id << " completed as " << done.id << " with " << std::hex << word);
        target.receive(target.mr.slice(64 * (id % depth), 64), id + depth).check();
        ++count;
    }
    threads.clear();
    CHECK(direct > each);
}

TEST_CASE("a UD sender that is stopped at any step holds up no other, and keeps the order") {
    const Mode mode = GENERATE(Mode::direct, Mode::doorbell);
    const Operation operation{Opcode::send, false, 9};
    Pair others({.hca = "softhca0", .mode = mode, .type = QpType::ud}, ud_target);
    Side& target = others.target;
    const Card card = target.card();

    for (int nth = 0; nth < operation.steps; ++nth) {
        INFO("step " << nth);
        host::Child child([&] {
            Side sender(ud_sender);
            sender.aim(card);
            while (!sends_directly(sender)) {
            }
            std::raise(SIGSTOP);
            const Hook hook([&](int count, Step) {
                if (count == nth)
                    std::raise(SIGSTOP);
            });
            sends_directly(sender);
        });
        std::uint64_t posted = 0;
        std::uint64_t completed = 0;
        int from_child = 0;
        const auto drain = [&] {
            for (Completion done{}; target.cq.poll({&done, 1}).count != 0;) {
                CHECK((done.ok() && done.id == completed++));
                from_child += done.source_qp != others.sender.qp.number();
            }
        };
        const auto refill = [&] {
            drain();
            while (posted - completed < 64)
                target.receive(target.mr.slice(0, 64), posted++).check();
        };
        const auto await_stop = [] {
            int status = 0;
            const pid_t pid = ::waitpid(-1, &status, WUNTRACED);
            REQUIRE(WIFSTOPPED(status));
            return pid;
        };

        refill();
        const pid_t pid = await_stop();
        refill();
        for (int i = 0; i < 10; ++i)
            sends_directly(others.sender);
        refill();
        from_child = 0;
        ::kill(pid, SIGCONT);
        await_stop();

        // Several laps of the ring, past whatever the stopped sender holds.
        const std::uint64_t start = completed;
        bool direct = false;
        for (int i = 0; i < 200; ++i) {
            direct = sends_directly(others.sender);
            refill();
        }
        CHECK(direct == (mode == Mode::direct));
        CHECK(completed - start == 200U + static_cast<unsigned>(from_child));
        ::kill(pid, SIGCONT);
        CHECK(child.wait() == 0);
        drain();
        CHECK(from_child == 1);
        for (std::uint64_t left = posted - completed; left != 0; --left)
            sends_directly(others.sender);
        drain();
        REQUIRE(completed == posted);
    }
}

TEST_CASE("a sender that has lost the race for a receive takes nothing when its lane goes") {
    const bool shared = GENERATE(false, true);
    Shape shape = ud_target;
    shape.srq = shared;
    Pair pair(ud_sender, shape);
    Side& target = pair.target;
    Side rival(ud_sender);
    rival.aim(target.card());
    REQUIRE(comes_to_deliver_directly(pair.sender, target));
    REQUIRE(comes_to_deliver_directly(rival, target));
    const Step stage = GENERATE(Step::claimed, Step::committed);

    for (std::uint64_t id = 1; id <= 2; ++id)
        target.receive(target.mr.slice(64 * id, 64), id).check();
    int depth = 0;
    const Hook hook([&](int, Step step) {
        if (depth == 0 && step == Step::announced) {
            ++depth;
            CHECK(sends_directly(rival, 11));
        } else if (depth == 1 && step == stage) {
            ++depth;
            pair.sender.qp.modify({.state = QpState::error});
        }
    });
    pair.sender.post({0, Opcode::send, SendFlags::signaled});
    CHECK(!pair.sender.next().ok());

    CHECK(target.succeed().id == 1);
    CHECK(word_at(target, 64 + grh) == 11);
    CHECK(target.cq.poll().empty());
    CHECK(sends_directly(rival, 22));
    CHECK(target.succeed().id == 2);
}

TEST_CASE("an XRC QP has a lane to each SRQ, which ends with that SRQ") {
    Pair pair({.hca = "softhca0", .type = QpType::xrc_send},
              {.hca = "softhca1", .type = QpType::xrc_receive});
    Side& sender = pair.sender;
    Side& target = pair.target;
    const ProtectionDomain other_pd(target.device);
    const MemoryRegion other_mr = other_pd.register_memory(target.pages.span(), Access::all);
    SharedReceiveQueue other(other_pd, {.xrc_domain = &target.domain, .cq = &target.cq});
    const auto through = [&](const SharedReceiveQueue& srq) -> Side& {
        sender.srq_number = srq.number();
        return sender;
    };

    REQUIRE(comes_to_deliver_directly(through(target.srq), target));
    REQUIRE(through(target.srq).reaches_lane(target.mr.remote()));
    REQUIRE(through(other).reaches_lane(other_mr.remote()));
    CHECK(through(target.srq).writes_directly(target.mr.remote()));

    SECTION("a key is checked in the PD of the SRQ that is named") {
        const Sge data = sender.mr.slice(0, 8);
        through(other).post(
            {0, Opcode::write, SendFlags::signaled, {&data, 1}, target.mr.remote()});
        CHECK(sender.next().status == Status::remote_access_error);
    }
    SECTION("its end takes its mappings, and no others") {
        const std::size_t before = mappings();
        const std::uint32_t gone = other.number();
        REQUIRE(!other.destroy());
        CHECK(delivers_directly(through(target.srq), target));
        CHECK(mappings() == before - 1);

        const Sge data = sender.mr.slice(0, 8);
        sender.srq_number = gone;
        sender.post({0, Opcode::write, SendFlags::signaled, {&data, 1}, other_mr.remote()});
        CHECK(sender.next().status == Status::remote_invalid_request);
    }
}

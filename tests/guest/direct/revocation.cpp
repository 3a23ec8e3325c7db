// SPDX-License-Identifier: MIT
// A lane's three promises, at each step of a request and under a running copy: after a revocation
// has returned no byte lands; nothing happens twice; and a sender that is stopped or dead neither
// holds up other QPs nor loses a receive.
#include "guest/direct/trial.hpp"

#include <set>

using namespace direct;

namespace {

/// A lone lane takes its mappings with it. One of two leaves them, and has its set stopped.
void at_every_step(const std::function<void(Trial&, int)>& run, bool resizes_cq = false) {
    using Case = std::tuple<QpType, bool, bool>;
    const auto [type, shared, alone] =
        GENERATE(Case{QpType::rc, false, true}, Case{QpType::rc, false, false},
                 Case{QpType::uc, false, true}, Case{QpType::ud, false, false},
                 Case{QpType::ud, true, true}, Case{QpType::xrc_send, true, false});
    INFO(to_string(type) << (shared ? " into an SRQ" : ""));
    Pair pair({.hca = "softhca0", .type = type},
              {.hca = "softhca1",
               .srq = shared,
               .type = type == QpType::xrc_send ? QpType::xrc_receive : type});
    CompletionQueue apart(pair.target.device);
    std::pair<QueuePair, QueuePair> other;
    if (!alone)
        other = pair.add_lane(resizes_cq ? &apart : nullptr);
    for (const Operation& operation : operations_of(type)) {
        for (int nth = 0; nth < operation.steps; ++nth) {
            INFO(to_string(operation.opcode) << (operation.two_pieces ? " of two pieces" : "")
                                             << ", step " << nth << (alone ? ", alone" : ""));
            Trial trial(pair, operation);
            run(trial, nth);
        }
    }
    CHECK((alone || other.first.lane_refusal() == nullptr));
}

} // namespace

TEST_CASE("a request whose lane goes at any step succeeds exactly once, and the lane comes back") {
    at_every_step(
        [](Trial& trial, int nth) {
            const bool is_write = trial.operation.opcode == Opcode::write;
            trial.post(nth, [&] {
                trial.target.cq.resize(256);
                // The target has seen the last byte, and uses the memory again.
                if (is_write && trial.committed && trial.has_landed())
                    fill(trial.target, 'r');
            });
            const Completion done = trial.sender.next();
            CHECK(done.ok());
            const bool reused = is_write && trial.committed;
            CHECK((!reused || trial.target.contents().find_first_not_of('r') == std::string::npos));
            CHECK((trial.sender.type == QpType::ud ||
                   trial.sender.reaches_lane(trial.target.mr.remote(length))));
            if (!reused)
                trial.check_outcome(done);
        },
        true);
}

TEST_CASE("no byte lands after the target's region is deregistered at any step") {
    at_every_step([](Trial& trial, int nth) {
        trial.post(nth, [&] { CHECK(!trial.target.mr.destroy()); });
        const Completion done = trial.sender.next();
        CHECK((trial.target.contents() == trial.target_then));
        if (trial.operation.is_atomic())
            CHECK(first_word(trial.target) == (done.ok() ? addend : 0));
        CHECK((nth != 0 || !done.ok() || !trial.sender.is_reliable()));
        trial.check_outcome(done, true);
    });
}

TEST_CASE("no byte lands after the sender's own region is deregistered at any step") {
    at_every_step([](Trial& trial, int nth) {
        trial.post(nth, [&] { CHECK(!trial.sender.mr.destroy()); });
        const Completion done = trial.sender.next();
        CHECK((trial.sender.contents() == trial.sender_then));
        if (trial.operation.is_atomic())
            CHECK(first_word(trial.target) == addend);
        CHECK((done.ok() || done.status == Status::local_protection_error));
        CHECK((nth != 0 || !done.ok()));
        trial.check_outcome(done);
    });
}

TEST_CASE("no byte lands, and no receive is lost, after either QP fails at any step") {
    const bool at_target = GENERATE(true, false);
    at_every_step([&](Trial& trial, int nth) {
        trial.post(nth, [&] {
            (at_target ? trial.target : trial.sender).qp.modify({.state = QpState::error});
        });
        // Rather than wait for its retries to run out.
        trial.sender.qp.modify({.state = QpState::error});
        const Completion done = trial.sender.next();
        CHECK((trial.target.contents() == trial.target_then));
        // The result of an atomic that ran is still due to a sender whose own QP works.
        CHECK((at_target || trial.sender.contents() == trial.sender_then));
        CHECK((nth != 0 || !done.ok() || (at_target && !trial.sender.is_reliable())));
        trial.check_outcome(done, at_target);
    });
}

TEST_CASE("a sender that is stopped or killed at any step wedges no SRQ or CQ, and loses nothing") {
    const bool killed = GENERATE(false, true);
    const Operation operation = GENERATE(Operation{Opcode::send, false, 9},
                                         Operation{Opcode::write_with_immediate, false, 11});
    Pair others({"softhca0"}, {.hca = "softhca1", .srq = true});
    Side& target = others.target;

    for (int nth = 0; nth < operation.steps; ++nth) {
        INFO(to_string(operation.opcode) << ", step " << nth << (killed ? ", killed" : ""));
        QueuePair qp = target.make_qp();
        const host::Shared<Meeting> meeting;
        host::Child child([&] {
            Side sender({"softhca0"});
            const Card card = meeting->meet(0, sender.card(), sender.qp);
            while (sender.qp.direct_requests() < 2) {
                operation.post(sender, card.memory);
                sender.succeed();
            }
            meeting->pass(6);
            fill(sender, 's');
            const Hook hook([&](int count, Step) {
                if (count == nth)
                    std::raise(SIGSTOP);
            });
            operation.post(sender, card.memory);
            sender.succeed();
        });
        std::set<std::uint64_t> posted;
        std::uint64_t next_id = 0;
        const auto refill = [&] {
            while (target.receive(target.mr.slice(0, length), next_id))
                posted.insert(next_id++);
        };
        refill();
        meeting->meet(1, {qp.endpoint(), target.mr.remote()}, qp);
        host::await([&] {
            const bool warm = meeting->arrivals == 5;
            for (const Completion& done : target.cq.poll())
                posted.erase(done.id);
            refill();
            return warm;
        });
        fill(target, 't');
        meeting->pass(6);
        int status = 0;
        const pid_t pid = ::waitpid(-1, &status, WUNTRACED);
        REQUIRE(WIFSTOPPED(status));

        int from_child = 0;
        const auto account = [&](const Completion& done) {
            CHECK(posted.erase(done.id) == 1);
            from_child += done.qp_number == qp.number() && done.ok();
            return done.qp_number;
        };
        const auto other_sends = [&] {
            others.sender.qp.send({}, {.id = 0}).check();
            others.sender.succeed();
            while (account(target.next()) == qp.number()) {
            }
        };
        // Several laps of the SRQ, past whatever the stopped sender holds.
        for (int i = 0; i < 40; ++i) {
            other_sends();
            refill();
        }

        if (killed) {
            child.kill();
        } else {
            ::kill(pid, SIGCONT);
            CHECK(child.wait() == 0);
        }
        qp.modify({.state = QpState::error});
        std::optional<AsyncEvent> event;
        do
            event = target.device.next_event(host::patience());
        while (event.value().type != EventType::qp_last_wqe_reached);
        for (const Completion& done : target.cq.poll())
            account(done);

        CHECK((from_child == 1 || (killed && from_child == 0)));
        CHECK((from_child == 0 || target.contents().starts_with(std::string(length, 's'))));
        // Every receive that has not completed is still there for others.
        while (!posted.empty())
            other_sends();
        CHECK(target.cq.poll().empty());
    }
    CHECK(others.sender.qp.direct_requests() > 300);
}

TEST_CASE("the receive that a killed sender committed raises its event") {
    Side target({"softhca1"});
    const CompletionChannel channel(target.device);
    CompletionQueue cq(target.device, {.channel = channel.fd()});
    const Step fatal = GENERATE(Step::committed, Step::published);
    QueuePair qp(target.pd, {.send_cq = &cq});
    const host::Shared<Meeting> meeting;
    host::Child child([&] {
        Side sender({.hca = "softhca0", .map_after = 0});
        meeting->meet(0, sender.card(), sender.qp);
        meeting->pass(6);
        const Hook hook([&](int, Step step) {
            if (step == fatal)
                std::raise(SIGKILL);
        });
        sender.qp.send({}).check();
    });
    meeting->meet(1, {qp.endpoint(), {}}, qp);
    qp.receive({}, 7).check();
    REQUIRE(cq.arm() == std::errc{});
    meeting->pass(6);

    CHECK(WTERMSIG(child.wait()) == SIGKILL);
    CHECK(channel.next_event(host::patience()) == cq.cookie());
    const Completions found = cq.poll();
    REQUIRE(found.size() == 1);
    CHECK((found[0].ok() && found[0].id == 7));
}

TEST_CASE("a revocation under a running copy stops it at once") {
    constexpr std::uint32_t size = 2 << 20;
    const host::SpareHca hca;
    using Revoke = std::pair<const char*, std::function<void(Side&)>>;
    const auto move_to = [](QpState state) {
        return [=](Side& target) { target.qp.modify({.state = state}); };
    };
    const std::vector<Revoke> ways{
        {"deregister", [](Side& target) { target.mr = {}; }},
        {"reregister", [](Side& target) { target.mr.reregister({.access = Access::none}); }},
        {"flush", [](Side& target) { target.mr = {}, target.pd.flush(); }},
        {"error", move_to(QpState::error)},
        {"reset", move_to(QpState::reset)},
        {"destroy", [](Side& target) { target.qp = {}; }},
        {"link down", [&](Side&) { hca.set("link", "down"); }},
        {"removal", [&](Side&) { hca.remove(); }}};

    for (const Revoke& way : ways) {
        INFO(way.first);
        hca.set("link", "up");
        REQUIRE(host::eventually(
            [&] { return Device::open(hca.name).query_port().state == PortState::active; }));
        Pair pair({.hca = "softhca0", .bytes = size}, {.hca = hca.name, .bytes = size});
        Side& sender = pair.sender;
        Side& target = pair.target;
        target.mr = target.register_pages({.relaxed = way.first == std::string("flush")});
        const RemoteAddress to = target.mr.remote();
        REQUIRE(sender.reaches_lane(to));
        const auto other = pair.add_lane();

        std::atomic<int> begun{0};
        std::atomic<bool> returned{false};
        const Hook hook([&](int, Step step) { begun += step == Step::checked; });
        std::jthread writer([&] {
            fill(sender, 's');
            // Until a request is left to the engine.
            for (std::uint64_t before = 0; before != sender.qp.direct_requests();) {
                before = sender.qp.direct_requests();
                (void)sender.qp.write(sender.mr.slice(0, size), to, {.id = 0});
                (void)sender.cq.poll();
            }
            returned = true;
        });
        host::await([&] { return begun >= 3; });
        way.second(target);
        fill(target, 't');

        CHECK(host::eventually([&] { return returned.load(); }));
        CHECK(target.contents().find_first_not_of('t') == std::string::npos);
    }
}

TEST_CASE("an overrun takes the lanes of every QP that completes on the CQ") {
    Pair pair;
    CompletionQueue small(pair.target.device, {.entries = 4});
    auto [bystander, its_peer] = pair.add_lane(&small);
    auto [culprit, victim] = pair.add_lane(&small);
    for (std::uint32_t i = 0; i <= small.capacity(); ++i) {
        victim.receive({}).check();
        culprit.send({}).check();
    }
    REQUIRE(host::eventually([&, number = bystander.number()] {
        return shown_path(pair.sender, number) == "engine CQ_ERROR";
    }));

    CHECK(small.poll().size() == small.capacity());
    its_peer.receive({}).check();
    bystander.send({}).check();
    CHECK(host::eventually([&qp = its_peer] { return qp.state() == QpState::error; }));
    CHECK(small.poll().error() == std::errc::value_too_large);
}

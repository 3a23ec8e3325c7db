// SPDX-License-Identifier: MIT
// A revoker that stands still between two of its steps, while everybody else runs on.
#include "guest/direct/trial.hpp"

#include <future>

using namespace direct;
using namespace std::chrono_literals;

namespace {

/// Runs a revocation in a thread, and returns when that has paused at its nth step or has ended.
class Revoker {
public:
    Revoker(int nth, const std::function<void()>& revoke) {
        host::write_file(control, std::to_string(nth));
        ended_ = std::async(std::launch::async, revoke);
        host::await(
            [&] { return is_paused() || ended_.wait_for(0s) == std::future_status::ready; });
        has_paused = is_paused();
        if (!has_paused)
            resume();
    }
    Revoker(const Revoker&) = delete;
    ~Revoker() { resume(); }

    static bool is_paused() { return std::stoi(host::read_file(control)) < 0; }
    static void resume() { host::write_file(control, "0"); }

    bool has_paused = false;

private:
    static constexpr const char* control = "/sys/kernel/debug/softhca_pause_revocation";

    std::future<void> ended_;
};

struct Way {
    const char* name;
    std::function<void(Side& sender, Side& target)> revoke;
    bool spares_target = false;
};

const std::vector<Way> ways{
    {"the target fails", [](Side&, Side& target) { target.qp.modify({.state = QpState::error}); }},
    {"the target's region goes", [](Side&, Side& target) { target.mr = {}; }},
    {"the sender's region goes", [](Side& sender, Side&) { sender.mr = {}; }, true}};

/// The sender is at its `sender_step` when the revoker starts, and goes on once that has come to
/// its `revoker_step`. False if it has fewer steps.
bool try_out(Trial& trial, const Way& way, int sender_step, int revoker_step) {
    const Side& revoked = way.spares_target ? trial.sender : trial.target;
    const RemoteAddress to = trial.target.mr.remote();
    std::string contents_then;
    std::optional<Revoker> revoker;
    {
        // A sender may rightly wait for the revoker, in order to give its lane up.
        std::promise<void> posted;
        std::jthread timer;
        const Hook hook([&](int count, Step) {
            if (count != sender_step)
                return;
            revoker.emplace(revoker_step, [&] {
                way.revoke(trial.sender, trial.target);
                contents_then = revoked.contents();
            });
            timer = std::jthread([done = posted.get_future()] {
                done.wait_for(5ms);
                Revoker::resume();
            });
        });
        trial.operation.post(trial.sender, to);
        posted.set_value();
    }
    const bool has_paused = revoker.value().has_paused;
    revoker.reset();

    // Rather than wait for its retries to run out.
    if (trial.target.qp.state() == QpState::error)
        trial.sender.qp.modify({.state = QpState::error});
    const Completion done = trial.sender.next();
    CHECK((revoked.contents() == contents_then));
    if (trial.operation.is_atomic())
        CHECK(first_word(trial.target) <= addend);
    trial.check_outcome(done);
    return has_paused;
}

} // namespace

TEST_CASE("a request is exact whichever step the sender and the revoker have each reached") {
    const Way& way = ways.at(GENERATE(range<std::size_t>(0, 3)));
    Pair pair;
    const auto other = pair.add_lane();
    // One of each kind that commits in a way of its own.
    for (const std::size_t index : {1U, 2U, 4U, 6U}) {
        const Operation& operation = operations.at(index);
        for (int sender_step = 0; sender_step < operation.steps; ++sender_step) {
            int revoker_step = 0;
            for (bool more = true; more;) {
                ++revoker_step;
                INFO(way.name << ", " << to_string(operation.opcode) << ", sender's step "
                              << sender_step << ", revoker's step " << revoker_step);
                Trial trial(pair, operation);
                more = try_out(trial, way, sender_step, revoker_step);
            }
            CHECK(revoker_step > 3);
        }
    }
}

TEST_CASE("a revocation that stands still holds up no wake-up, counter or other connection") {
    const Way& way = ways.at(GENERATE(range<std::size_t>(0, 2)));
    Side sender({"softhca0"});
    Side sleeper({"softhca1"});
    const CompletionChannel channel(sleeper.device);
    CompletionQueue cq(sleeper.device, {.channel = channel.fd()});
    QueuePair qp(sleeper.pd, {.send_cq = &cq});
    connect(sender.qp, qp);
    const auto wakes_directly = [&] {
        const std::uint64_t before = sender.qp.direct_requests();
        qp.receive({}).check();
        REQUIRE(cq.arm() == std::errc{});
        sender.qp.send({}, {.id = 0}).check();
        sender.succeed();
        REQUIRE(channel.next_event(host::patience()) == cq.cookie());
        REQUIRE(cq.poll().size() == 1);
        return sender.qp.direct_requests() != before;
    };
    REQUIRE(host::eventually(wakes_directly));

    for (int nth = 1;; ++nth) {
        INFO(way.name << ", step " << nth);
        Pair revoked;
        REQUIRE(revoked.sender.reaches_lane(revoked.target.mr.remote()));
        const Revoker revoker(nth, [&] { way.revoke(revoked.sender, revoked.target); });
        if (!revoker.has_paused) {
            CHECK(nth > 3);
            break;
        }

        const host::Counter counted("softhca0", "direct_requests");
        CHECK(wakes_directly());
        CHECK(counted() == 1);
        CHECK(shown_path(sender, sender.qp.number()) == "direct NONE");
        {
            Pair newcomers;
            CHECK(newcomers.sender.reaches_lane(newcomers.target.mr.remote()));
        }
        // Each change to a path makes the module look at every lane, under the subnet's lock.
        const host::SpareHca elsewhere;
        elsewhere.set("link", "down");
        CHECK(Revoker::is_paused());
    }
}

// SPDX-License-Identifier: MIT
// One request of each kind on a warm lane, and what must be true of it afterwards.
#pragma once

#include "guest/direct/side.hpp"

namespace direct {

using detail::Step;

/// It spans pages, and ends on a word for one piece and within one for two.
inline const auto length = static_cast<std::uint32_t>(2 * host::page);
inline constexpr std::uint64_t addend = 5;

struct Operation {
    Opcode opcode;
    bool two_pieces;
    /// How many steps it passes on a lane.
    int steps;
    /// Of a message.
    std::uint32_t longest = length;

    bool is_atomic() const { return opcode == Opcode::fetch_add || opcode == Opcode::compare_swap; }
    bool fetches() const { return is_atomic() || opcode == Opcode::read; }
    bool needs_receive() const { return !fetches() && opcode != Opcode::write; }
    std::uint32_t size() const { return is_atomic() ? 8 : longest - two_pieces; }

    void post(Side& sender, RemoteAddress to) const {
        const std::array halves{sender.mr.slice(0, 3), sender.mr.slice(3, size() - 3)};
        const Sge whole = sender.mr.slice(0, size());
        SendRequest request{1, opcode, SendFlags::signaled, {&whole, 1}, to};
        if (two_pieces)
            request.sges = halves;
        request.compare_add = opcode == Opcode::fetch_add ? addend : 0;
        request.swap = addend;
        sender.post(request);
    }
};

inline const std::vector<Operation> operations{
    {Opcode::write, false, 5},     {Opcode::write, true, 5},
    {Opcode::send, false, 9},      {Opcode::send, true, 9},
    {Opcode::read, false, 3},      {Opcode::write_with_immediate, false, 11},
    {Opcode::fetch_add, false, 4}, {Opcode::compare_swap, true, 4}};

/// Those that a type of QP can run.
inline std::vector<Operation> operations_of(QpType type) {
    std::vector<Operation> found;
    for (Operation operation : operations) {
        if (type == QpType::ud)
            operation.longest = 4000;
        if (detail::is_in(detail::opcodes_of(type), operation.opcode))
            found.push_back(operation);
    }
    return found;
}

inline std::uint64_t first_word(const Side& side) {
    std::uint64_t word = 0;
    std::memcpy(&word, side.pages.data(), sizeof(word));
    return word;
}

inline void fill(const Side& side, char value) {
    std::ranges::fill(side.pages.span(), value);
}

/// Renews the QPs and regions of a pair, and brings `operation` onto the lane.
inline void renew(Pair& pair, const Operation& operation) {
    for (Side* side : {&pair.sender, &pair.target}) {
        side->srq = side->make_srq();
        side->qp = side->make_qp();
        side->mr = side->register_pages();
    }
    pair.join();
    for (int direct = 0; direct < 2;) {
        const std::uint64_t before = pair.sender.qp.direct_requests();
        if (operation.needs_receive())
            pair.target.receive(pair.target.mr.slice(0, length)).check();
        operation.post(pair.sender, pair.target.mr.remote());
        pair.sender.succeed();
        if (operation.needs_receive())
            pair.target.succeed();
        direct += pair.sender.qp.direct_requests() != before;
    }
}

/// One request, with something done to it at one of its steps.
struct Trial {
    Trial(Pair& both, const Operation& what)
        : pair(both), sender(pair.sender), target(pair.target), operation(what) {
        renew(pair, operation);
        fill(sender, 's');
        fill(target, operation.is_atomic() ? '\0' : 't');
        for (std::uint64_t id = 1; id <= 3; ++id)
            target.receive(target.mr.slice(0, length), id).check();
    }

    /// Posts the request. The sender stands still at the nth step while `disturb` runs.
    void post(int nth, const std::function<void()>& disturb) {
        const RemoteAddress to = target.mr.remote();
        int steps = 0;
        const Hook hook([&](int count, Step step) {
            steps = count + 1;
            committed = committed || (count <= nth && step == Step::committed);
            if (count == nth) {
                disturb();
                sender_then = sender.contents();
                target_then = target.contents();
            }
        });
        operation.post(sender, to);
        REQUIRE(steps > nth);
        // One that has claimed no receive, and has not committed, may run again on a new lane.
        REQUIRE(steps <= operation.steps * (operation.needs_receive() ? 1 : 2));
    }

    /// Whether all of the request's effect is there, once.
    bool has_landed() const {
        if (operation.is_atomic())
            return first_word(target) == addend && first_word(sender) == 0;
        const std::string moved(operation.size(), operation.fetches() ? 't' : 's');
        return (operation.fetches() ? sender : target)
            .contents()
            .substr(target.data_offset())
            .starts_with(moved);
    }

    /// Stops the target's QP. Each receive must complete once, in order; how many succeeded?
    int receives_used() {
        target.qp.modify({.state = QpState::error});
        int used = 0;
        std::uint64_t id = 1;
        for (const Completion& done : target.cq.poll()) {
            CHECK(done.id == id++);
            CHECK((!done.ok() || done.length == target.data_offset() + operation.size()));
            used += done.ok();
        }
        CHECK((id == 4 || target.srq));

        // An SRQ keeps the rest for other QPs.
        if (id != 4 && target.srq) {
            sender.qp = sender.make_qp();
            target.qp = target.make_qp();
            pair.join();
            for (; id <= 3; ++id) {
                sender.post({0, Opcode::send, SendFlags::signaled});
                sender.succeed();
                CHECK(target.succeed().id == id);
            }
        }
        CHECK(target.cq.poll().empty());
        return used;
    }

    /// The sender's verdict and the target's must agree with each other and with the memory. An
    /// unreliable sender learns nothing of a target that is `hurt`.
    void check_outcome(const Completion& done, bool hurt = false) {
        INFO(to_string(done));
        const bool landed = has_landed();
        const bool knows = sender.is_reliable() || !hurt;
        CHECK((!done.ok() || landed || !knows));
        if (!operation.is_atomic())
            CHECK((sender.contents() + target.contents()).find('\0') == std::string::npos);
        if (!done.ok() && operation.opcode == Opcode::write)
            CHECK(target.pages.data()[operation.size() - 1] == 't');
        CHECK(sender.cq.poll().empty());
        const int used = receives_used();
        CHECK((used == (done.ok() && operation.needs_receive()) || (used == 0 && !knows)));
        CHECK((used == 0 || landed));
    }

    Pair& pair;
    Side& sender;
    Side& target;
    Operation operation;
    bool committed = false; ///< Before the disturbance.
    std::string sender_then;
    std::string target_then;
};

} // namespace direct

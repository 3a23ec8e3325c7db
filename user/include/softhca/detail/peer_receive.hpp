// SPDX-License-Identifier: MIT
// Consuming one of the peer's receives over a lane.
//
// The peer can write its rings at will. Each value is read from them once, then checked.
#pragma once

#include <softhca/detail/lanes.hpp>
#include <softhca/detail/steps.hpp>
#include <softhca/rq_ring.h>

#include <sched.h>

namespace softhca::detail {

/// What a datagram leaves free at the start of its receive.
inline constexpr std::uint32_t grh_bytes = sizeof(softhca_grant::grh);

/// What a receive's completion says of its message.
struct Message {
    Opcode opcode;
    SendFlags flags;
    std::uint32_t immediate;
    std::uint32_t length;
};

/// The GRH of a datagram.
inline auto grh_of(const Lane& lane, const Message& message) noexcept {
    constexpr std::size_t length_field = 4;
    auto grh = lane.grh;
    const std::uint32_t length = (grh[length_field] * 256U + grh[length_field + 1]) +
                                 (message.length + 3) / 4 * 4 +
                                 (message.opcode == Opcode::send ? 0U : 4U);
    grh[length_field] = static_cast<__u8>(length / 256);
    grh[length_field + 1] = static_cast<__u8>(length);
    return grh;
}

/// After a fault the claim word is left set, and the lane is released. The kernel then reuses or
/// flushes a receive that is HELD, and publishes one that is DONE.
///
/// `Datagram` says whether the QP is UD.
template <bool Datagram>
class PeerReceive {
public:
    /// `rq` and `cq` are where the current lane's rings are mapped.
    [[gnu::always_inline]] PeerReceive(Lanes& lanes, std::byte* rq, std::byte* cq) noexcept
        : lanes_(lanes), lane_(lanes.current()), set_(lanes.set_header()), rq_(rq), cq_(cq) {}

    /// Claims the receive at the head, if there is one and `suits(sges)`.
    template <class Suits>
    [[gnu::always_inline]] bool claim_head(Suits suits) noexcept {
        go_to(load_relaxed(header().head));
        return is_posted() && fits(suits) && take();
    }

    /// Claims the oldest receive, if `suits(sges)`. Otherwise it says why not.
    template <class Suits>
    softhca_refusal claim(Suits suits) noexcept {
        for (__u32 steps = max_steps; find(steps); --steps) {
            if (!fits(suits))
                return SOFTHCA_REFUSAL_ENGINE_ONLY;
            if (take())
                return SOFTHCA_REFUSAL_NONE;
            if (has_faulted(set_))
                return SOFTHCA_REFUSAL_INTERRUPTED;
        }
        return SOFTHCA_REFUSAL_NO_RECEIVE;
    }

    /// Commits the receive, whose data is in place, and tells its owner. False if it did not.
    [[gnu::always_inline]] bool complete(const Message& message) noexcept {
        fill_result(message);
        if (has_faulted(set_)) [[unlikely]]
            return false;
        reached(Step::verified);
        store_release(entry_->slot, lane_.done | place_);
        reached(Step::committed);
        if (has_faulted(set_)) [[unlikely]]
            return false;
        publish(has(message.flags, SendFlags::solicited));
        if (!has_faulted(set_)) [[likely]]
            store_release(lanes_.header().claim, 0);
        return true;
    }

    /// The first of the entry after the one that was claimed, for a queue that allows any.
    [[gnu::always_inline]] const softhca_sge& next_sge() const noexcept {
        return *reinterpret_cast<const softhca_sge*>(softhca_rq_ring_entry(ring(), position_ + 1) +
                                                     1);
    }

private:
    /// Steps along the ring, and claims lost, after which the engine is left to try.
    static constexpr __u32 max_steps = 64;

    [[gnu::always_inline]] softhca_rq_header& header() const noexcept {
        return *reinterpret_cast<softhca_rq_header*>(rq_);
    }

    [[gnu::always_inline]] softhca_ring_view ring() const noexcept { return lane_.rq.at(rq_); }

    [[gnu::always_inline]] bool takes_turns() const noexcept {
        return Datagram && lane_.allows(SOFTHCA_LANE_IN_TURN);
    }

    [[gnu::always_inline]] void go_to(std::uint32_t position) noexcept {
        position_ = position;
        place_ = SOFTHCA_SLOT(position, 0, 0);
        entry_ = softhca_rq_ring_entry(ring(), position);
    }

    [[gnu::always_inline]] bool is_posted() const noexcept {
        return load_acquire(entry_->slot) == (place_ | SOFTHCA_PHASE_POSTED);
    }

    bool find(__u32& steps) noexcept {
        for (; steps != 0; --steps) {
            const __u32 head = load_relaxed(header().head);
            __u32 position = head;
            if (!softhca_rq_ring_find(ring(), &position, &steps))
                return false;
            go_to(position);
            if (position == head || !takes_turns())
                return true;
            if (!await_turn(head))
                return false;
        }
        return false;
    }

    /// Another consumer is at `head`. If that is a sender which has lost its CPU, the engine would
    /// revoke its lane, which costs more than to let it finish.
    [[gnu::noinline]] bool await_turn(__u32 head) const noexcept {
        constexpr unsigned spins = 128;
        constexpr std::uint64_t patience_ns = 1'000'000;
        const auto is_over = [&] { return load_relaxed(header().head) != head; };
        for (unsigned spin = 0; spin < spins; ++spin) {
            if (is_over())
                return true;
            relax_cpu();
        }
        for (const std::uint64_t end = monotonic_ns() + patience_ns; !is_over(); ::sched_yield()) {
            if (SOFTHCA_SLOT_PHASE(softhca_rq_ring_slot(ring(), head)) == SOFTHCA_PHASE_CLAIMED ||
                has_faulted(set_) || monotonic_ns() > end)
                return false;
        }
        return true;
    }

    template <class Suits>
    [[gnu::always_inline]] bool fits(Suits& suits) const noexcept {
        const std::uint32_t count = load_relaxed(entry_->num_sge);
        if (count > lane_.peer_max_sge ||
            !suits(std::span(reinterpret_cast<const softhca_sge*>(entry_ + 1), count))) [[unlikely]]
            return false;
        // Only an SRQ has a limit, and the engine raises its event.
        const std::uint32_t limit = load_relaxed(header().limit);
        return limit == 0 || !softhca_rq_is_low(&header(), load_relaxed(entry_->ordinal), limit);
    }

    [[gnu::always_inline]] bool take() noexcept {
        reached(Step::checked);
        const __u64 claim = lane_.claim | place_;
        store_relaxed(lanes_.header().claim, claim);
        reached(Step::announced);
        if (!softhca_rq_entry_take(entry_, position_, lane_.held | place_)) [[unlikely]] {
            if (!has_faulted(set_))
                store_relaxed(lanes_.header().claim, 0);
            return false;
        }
        if (has_faulted(set_)) [[unlikely]]
            return false;
        reached(Step::claimed);
        store_relaxed(lanes_.header().claim, claim | SOFTHCA_CLAIM_WON);
        if (!takes_turns())
            softhca_rq_ring_pass(ring(), position_);
        return true;
    }

    [[gnu::always_inline]] void fill_result(const Message& message) const noexcept {
        const bool with_immediate = message.opcode != Opcode::send;
        const bool with_grh = Datagram && lane_.allows(SOFTHCA_LANE_GRH);
        softhca_recv_entry& entry = *entry_;
        entry.byte_len = message.length + (Datagram ? grh_bytes : 0);
        entry.imm = with_immediate ? message.immediate : 0;
        entry.status = 0;
        entry.opcode =
            message.opcode == Opcode::write_with_immediate ? SOFTHCA_RECV_WRITE_IMM : SOFTHCA_RECV;
        entry.flags = static_cast<__u8>((with_immediate ? SOFTHCA_RECV_WITH_IMM : 0) |
                                        (with_grh ? SOFTHCA_RECV_GRH : 0));
        entry.pkey_index = 0;
        static_assert(sizeof(lane_.origin) == offsetof(softhca_recv_entry, timestamp) -
                                                  offsetof(softhca_recv_entry, src_qp));
        std::memcpy(reinterpret_cast<std::byte*>(&entry) + offsetof(softhca_recv_entry, src_qp),
                    &lane_.origin, sizeof(lane_.origin));
        if (lane_.allows(SOFTHCA_LANE_TIMESTAMPS)) [[unlikely]]
            entry.timestamp = lanes_.context().clock();
    }

    [[gnu::always_inline]] void publish(bool solicited) noexcept {
        const softhca_ring_view cq = lane_.cq.at(cq_);
        const bool pushed = push_token(cq, lane_.cq_cursor, lane_.token | place_);
        reached(Step::published);
        if (!pushed) [[unlikely]]
            lanes_.call(SOFTHCA_IOCTL_SETTLE);
        if (takes_turns())
            softhca_rq_ring_pass(ring(), position_);
        if (pushed && must_wake(cq, solicited)) [[unlikely]]
            lanes_.call(SOFTHCA_IOCTL_WAKE_PEER_CQ);
        reached(Step::woken);
        // Receives are mostly posted well ahead, so the next message need not wait for this line.
        prefetch_to_write(reinterpret_cast<std::byte*>(entry_) + lane_.rq.stride);
    }

    Lanes& lanes_;
    Lane& lane_;
    const softhca_set_header& set_;
    std::byte* rq_;
    std::byte* cq_;
    softhca_recv_entry* entry_ = nullptr;
    __u64 place_ = 0; ///< The position, where it stands in a slot word, a claim and a token.
    std::uint32_t position_ = 0;
};

} // namespace softhca::detail

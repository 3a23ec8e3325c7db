// SPDX-License-Identifier: MIT
// Consuming one of the peer's receives over a lane.
//
// The peer can write its rings at will. Each value is read from them once, then checked.
#pragma once

#include <softhca/detail/lane.hpp>
#include <softhca/detail/steps.hpp>
#include <softhca/rq_ring.h>

namespace softhca::detail {

/// After a fault the claim word is left set, and the lane is released. The kernel then reuses or
/// flushes a receive that is CLAIMED, and publishes one that is DONE.
class PeerReceive {
public:
    /// `rq` and `cq` are where the peer's rings are mapped.
    PeerReceive(Lane& lane, std::byte* rq, std::byte* cq) noexcept
        : lane_(lane), rq_(view_of(rq, lane.grant.rq)), cq_(cq) {}

    /// Claims the oldest receive, if `suits(sges)`. Otherwise it says why not.
    template <class Suits>
    [[gnu::always_inline]] softhca_refusal claim(Suits suits) noexcept {
        softhca_sq_header& header = lane_.header();
        position_ = load_relaxed(softhca_rq_ring_header(rq_)->head);
        for (__u32 steps = max_steps; softhca_rq_ring_find(rq_, &position_, &steps); --steps) {
            entry_ = softhca_rq_ring_entry(rq_, position_);
            const std::uint32_t count = load_relaxed(entry_->num_sge);
            if (count > lane_.grant.peer_max_sge ||
                !suits(std::span(reinterpret_cast<const softhca_sge*>(entry_ + 1), count)) ||
                would_cross_limit()) [[unlikely]]
                return SOFTHCA_REFUSAL_ENGINE_ONLY;
            reached(Step::checked);

            store_relaxed(header.claim, SOFTHCA_CLAIM(position_));
            reached(Step::announced);
            const bool won = softhca_rq_ring_claim(rq_, position_, lane_.grant.peer_qp_num);
            if (has_faulted(lane_.set_header())) [[unlikely]]
                return SOFTHCA_REFUSAL_INTERRUPTED;
            if (won) [[likely]] {
                reached(Step::claimed);
                softhca_rq_ring_pass(rq_, position_);
                return SOFTHCA_REFUSAL_NONE;
            }
            store_relaxed(header.claim, 0);
        }
        return SOFTHCA_REFUSAL_NO_RECEIVE;
    }

    /// Commits the receive, whose data is in place, and tells its owner. False if it did not.
    [[gnu::always_inline]] bool complete(const SendRequest& request,
                                         std::uint32_t length) noexcept {
        const softhca_set_header& set = lane_.set_header();
        fill_result(request, length);
        if (has_faulted(set)) [[unlikely]]
            return false;

        reached(Step::verified);
        const __u64 owner = SOFTHCA_SLOT(position_, lane_.grant.peer_qp_num, 0);
        __u64 claimed = owner | SOFTHCA_PHASE_CLAIMED;
        // It fails only in the scratch page, or if the peer has corrupted its ring.
        const bool held = SOFTHCA_TRY_CMPXCHG(entry_->slot, &claimed, owner | SOFTHCA_PHASE_DONE);
        reached(Step::committed);
        if (!held || has_faulted(set)) [[unlikely]]
            return false;
        publish(has(request.flags, SendFlags::solicited));
        if (!has_faulted(set)) [[likely]]
            store_release(lane_.header().claim, 0);
        return true;
    }

private:
    /// Steps along the ring, and claims lost, after which the engine is left to try.
    static constexpr __u32 max_steps = 64;

    [[gnu::always_inline]] bool would_cross_limit() const noexcept {
        if ((lane_.grant.flags & SOFTHCA_LANE_SRQ) == 0)
            return false;
        const softhca_rq_header* header = softhca_rq_ring_header(rq_);
        const std::uint32_t limit = load_relaxed(header->limit);
        return limit != 0 && softhca_rq_is_low(header, load_relaxed(entry_->ordinal), limit);
    }

    [[gnu::always_inline]] void fill_result(const SendRequest& request,
                                            std::uint32_t length) const noexcept {
        const softhca_grant& grant = lane_.grant;
        const bool with_immediate = request.opcode != Opcode::send;
        softhca_recv_entry& entry = *entry_;
        entry.byte_len = length;
        entry.imm = with_immediate ? request.immediate : 0;
        entry.status = 0;
        entry.opcode =
            request.opcode == Opcode::write_with_immediate ? SOFTHCA_RECV_WRITE_IMM : SOFTHCA_RECV;
        entry.flags = with_immediate ? SOFTHCA_RECV_WITH_IMM : 0;
        entry.pkey_index = 0;
        entry.src_qp = grant.qp_num;
        entry.slid = grant.slid;
        entry.sl = grant.sl;
        entry.dlid_path_bits = grant.dlid_path_bits;
        if ((grant.flags & SOFTHCA_LANE_TIMESTAMPS) != 0) [[unlikely]]
            entry.timestamp = lane_.context().clock();
    }

    [[gnu::always_inline]] void publish(bool solicited) noexcept {
        const softhca_ring_view cq = view_of(cq_, lane_.grant.cq);
        const bool pushed =
            push_token(cq, lane_.peer_cq_cursor, lane_.grant.token | __u64{position_} << 32);
        reached(Step::published);
        if (!pushed)
            lane_.call(SOFTHCA_IOCTL_SETTLE);
        else if (must_wake(cq, solicited))
            lane_.call(SOFTHCA_IOCTL_WAKE_PEER_CQ);
        reached(Step::woken);
        // Receives are mostly posted well ahead, so the next message need not wait for this line.
        prefetch_to_write(softhca_rq_ring_entry(rq_, position_ + 1));
    }

    Lane& lane_;
    softhca_ring_view rq_;
    std::byte* cq_;
    softhca_recv_entry* entry_ = nullptr;
    std::uint32_t position_ = 0;
};

} // namespace softhca::detail

// SPDX-License-Identifier: MIT
// Running a request on an open lane.
//
// Only success is handled here: anything unusual is declined before it has any effect, and the
// engine then gives the verdict. A mapping or the lane can be revoked at any moment. An access then
// sets FAULTED, and it and all later ones land in a scratch page. So each operation has one
// committing access, with a look at FAULTED before it and after. Clear means that it happened, and
// set that it did not.
#pragma once

#include <softhca/detail/copy.hpp>
#include <softhca/detail/peer_receive.hpp>
#include <softhca/tail.h>

namespace softhca::detail {

enum class Verdict {
    done,
    declined, ///< It had no effect that running it again would repeat.
    executed, ///< An atomic ran, but its result was not stored.
};

/// Stores the tail of a write, after all the rest. False if it did not land.
[[gnu::always_inline]] inline bool commit_tail(const softhca_set_header& set, std::byte* to,
                                               softhca_tail tail, std::uint32_t size) noexcept {
    reached(Step::copied);
    if (has_faulted(set)) [[unlikely]]
        return false;
    reached(Step::verified);
    softhca_tail_store(to, tail, size);
    reached(Step::committed);
    return !has_faulted(set);
}

/// A write of any pieces, whose total `length` is not 0. False if its tail did not land.
[[gnu::noinline]] inline bool write_pieces(const softhca_set_header& set, std::byte* to,
                                           std::span<const Piece> from,
                                           std::uint32_t length) noexcept {
    const std::uint32_t size = softhca_tail_size(to, length);
    std::uint32_t body = length - size;
    softhca_tail tail{};
    auto* tail_end = reinterpret_cast<std::byte*>(&tail);
    for (const Piece& piece : from) {
        const std::uint32_t part = std::min(piece.length, body);
        copy_bytes(std::exchange(to, to + part), piece.data, part);
        body -= part;
        tail_end = std::copy(piece.data + part, piece.data + piece.length, tail_end);
    }
    return commit_tail(set, to, tail, size);
}

/// The same for one piece.
[[gnu::always_inline]] inline bool write_piece(const softhca_set_header& set, std::byte* to,
                                               const std::byte* from,
                                               std::uint32_t length) noexcept {
    softhca_tail tail;
    if (softhca_tail_size(to, length) != sizeof(tail)) [[unlikely]] {
        const Piece piece{const_cast<std::byte*>(from), length};
        return write_pieces(set, to, {&piece, 1}, length);
    }
    const std::size_t body = length - sizeof(tail);
    if (body != 0)
        copy_bytes(to, from, body);
    std::memcpy(&tail, from + body, sizeof(tail));
    return commit_tail(set, to + body, tail, sizeof(tail));
}

/// For DMASYNC, and since a write to any region may as well follow all earlier ones.
[[gnu::always_inline]] inline void order_after_earlier_writes() noexcept {
    std::atomic_thread_fence(std::memory_order_release);
}

/// A READ is how a writer makes sure that its writes have landed.
[[gnu::always_inline]] inline void order_before_read() noexcept {
    full_fence();
}

[[gnu::always_inline]] inline std::uint64_t run_atomic(std::uint64_t& word,
                                                       const SendRequest& request) noexcept {
    return request.opcode == Opcode::fetch_add
               ? shared(word).fetch_add(request.compare_add)
               : compare_swap(word, request.compare_add, request.swap);
}

/// One request, which has passed the send queue's checks and entered the lane.
class DirectRequest {
public:
    DirectRequest(Lanes& lanes, const SendRequest& request, std::uint32_t length,
                  std::uint32_t uses) noexcept
        : lanes_(lanes), lane_(lanes.current()), request_(request),
          length_(length), demand_{lanes.qp_number(), lane_.index, uses} {}

    static constexpr bool can_run(Opcode opcode) noexcept { return opcode <= Opcode::fetch_add; }

    Verdict run() noexcept {
        switch (request_.opcode) {
        case Opcode::send:
        case Opcode::send_with_immediate:
            return verdict_of(lane_.tally ? send<true>() : send<false>());
        case Opcode::write:
        case Opcode::write_with_immediate:
            return verdict_of(write());
        case Opcode::read:
            return verdict_of(read());
        default:
            return atomic();
        }
    }

    /// Unless it is done: why not.
    softhca_refusal refusal() const noexcept {
        if (has_faulted(lanes_.set_header()))
            return SOFTHCA_REFUSAL_INTERRUPTED;
        return demand_.refusal != SOFTHCA_REFUSAL_NONE ? demand_.refusal
                                                       : SOFTHCA_REFUSAL_ENGINE_ONLY;
    }

    /// With Verdict::executed.
    std::uint64_t atomic_result() const noexcept { return atomic_result_; }

private:
    static Verdict verdict_of(bool done) noexcept {
        return done ? Verdict::done : Verdict::declined;
    }

    // Each lookup counts as a use of its key, so all are made even after one has failed. The peer's
    // come first: the sender's own keys are the more often shared with other requests, and would
    // otherwise be mapped for requests that can never run.

    bool has_all() const noexcept { return demand_.refusal == SOFTHCA_REFUSAL_NONE; }

    [[gnu::always_inline]] std::byte* find(Use use, std::uint32_t key, std::uint64_t address,
                                           std::uint32_t length) noexcept {
        MappingSet& set = lanes_.set();
        const MappingName name = lane_.name(use, key);
        std::byte* data =
            set.select(use, name, demand_) ? set.find_recent(use, name, address, length) : nullptr;
        if (!data) [[unlikely]]
            demand_.refuse(SOFTHCA_REFUSAL_ENGINE_ONLY);
        return data;
    }

    std::byte* find_ring(Use use) noexcept {
        lanes_.set().select(use, lane_.name(use), demand_);
        return lanes_.set().find_recent(use, lane_.name(use));
    }

    [[gnu::always_inline]] bool find_local(Use use) noexcept {
        const bool is_inline = has(request_.flags, SendFlags::inline_data);
        if (request_.sges.size() > SOFTHCA_MAX_SGE) [[unlikely]]
            return false;
        local_.clear();
        for (const Sge& sge : request_.sges) {
            if (sge.length != 0)
                local_.add(is_inline ? to_pointer(sge.address)
                                     : find(use, sge.lkey, sge.address, sge.length),
                           sge.length);
        }
        return has_all();
    }

    /// Finds both ends of a one-sided operation. One of no length has no key to check.
    [[gnu::always_inline]] bool find_both(Use remote, Use local) noexcept {
        if (!lane_.allows(use_terms[raw(remote)].lane_flag))
            return false;
        if (length_ == 0)
            return has_all();
        remote_ = find(remote, request_.remote.rkey, request_.remote.address, length_);
        return find_local(local);
    }

    /// Finds the `length` bytes from `offset` on of a receive's buffers.
    bool find_target(std::span<const softhca_sge> sges, std::uint32_t offset, std::uint32_t length,
                     Pieces& target) noexcept {
        target.clear();
        for (auto sge = sges.begin(); sge != sges.end() && offset + length != 0; ++sge) {
            const std::uint32_t size = load_relaxed(sge->length);
            const std::uint32_t skip = std::min(offset, size);
            const std::uint32_t part = std::min(length, size - skip);
            if (part != 0)
                target.add(find(Use::receive, load_relaxed(sge->lkey),
                                load_relaxed(sge->addr) + skip, part),
                           part);
            offset -= skip;
            length -= part;
        }
        return offset + length == 0 || demand_.refuse(SOFTHCA_REFUSAL_ENGINE_ONLY);
    }

    Message message() const noexcept {
        return {request_.opcode, request_.flags, request_.immediate, length_};
    }

    template <class Receive, class Suits>
    bool claim(Receive& receive, Suits suits) noexcept {
        const softhca_refusal refusal = receive.claim(suits);
        return refusal == SOFTHCA_REFUSAL_NONE || demand_.refuse(refusal);
    }

    bool write_data() const noexcept {
        if (length_ == 0)
            return true;
        order_after_earlier_writes();
        return write_pieces(lanes_.set_header(), remote_, {local_.begin(), local_.end()}, length_);
    }

    bool write() noexcept {
        if (request_.opcode == Opcode::write) {
            if (!find_both(Use::write, Use::source))
                return false;
            reached(Step::checked);
            return write_data();
        }
        std::byte* rq = find_ring(Use::peer_rq);
        std::byte* cq = find_ring(Use::peer_cq);
        if (!find_both(Use::write, Use::source))
            return false;
        PeerReceive<false> receive(lanes_, rq, cq);
        return claim(receive, [](auto) { return true; }) && write_data() &&
               receive.complete(message());
    }

    bool read() noexcept {
        if (!find_both(Use::read, Use::sink))
            return false;
        reached(Step::checked);
        order_before_read();
        const std::byte* from = remote_;
        for (const Piece& piece : local_)
            copy_bytes(piece.data, std::exchange(from, from + piece.length), piece.length);
        reached(Step::copied);
        return !has_faulted(lanes_.set_header());
    }

    Verdict atomic() noexcept {
        constexpr std::uint32_t size = sizeof(atomic_result_);
        if (length_ != size || request_.remote.address % size != 0 ||
            !find_both(Use::atomic, Use::sink) || address_of(remote_) % size != 0)
            return Verdict::declined;
        reached(Step::checked);
        auto& word = *reinterpret_cast<std::uint64_t*>(remote_);
        atomic_result_ = run_atomic(word, request_);
        reached(Step::committed);
        if (has_faulted(lanes_.set_header())) [[unlikely]]
            return Verdict::declined;

        const auto* from = reinterpret_cast<const std::byte*>(&atomic_result_);
        for (const Piece& piece : local_)
            std::memcpy(piece.data, std::exchange(from, from + piece.length), piece.length);
        reached(Step::copied);
        return has_faulted(lanes_.set_header()) ? Verdict::executed : Verdict::done;
    }

    template <bool Datagram>
    bool send() noexcept {
        if (Datagram && length_ > lane_.mtu)
            return false;
        std::byte* rq = find_ring(Use::peer_rq);
        std::byte* cq = find_ring(Use::peer_cq);
        if (!has_all()) {
            find_local(Use::source);
            return false;
        }
        const bool with_grh = Datagram && lane_.allows(SOFTHCA_LANE_GRH);
        const std::uint32_t header = with_grh ? grh_bytes : 0;
        Pieces target;
        PeerReceive<Datagram> receive(lanes_, rq, cq);
        if (!claim(receive, [&](auto sges) {
                find_target(sges, Datagram ? grh_bytes - header : 0, header + length_, target);
                return find_local(Use::source);
            }))
            return false;

        order_after_earlier_writes();
        decltype(lane_.grh) grh;
        if (with_grh) {
            grh = grh_of(lane_, message());
            local_.prepend(reinterpret_cast<std::byte*>(grh.data()), grh_bytes);
        }
        copy_pieces(target, local_);
        reached(Step::copied);
        return receive.complete(message());
    }

    Lanes& lanes_;
    Lane& lane_;
    const SendRequest& request_;
    std::uint32_t length_;
    Demand demand_;
    std::byte* remote_ = nullptr;
    std::uint64_t atomic_result_ = 0;
    Pieces local_;
};

} // namespace softhca::detail

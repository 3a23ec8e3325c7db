// SPDX-License-Identifier: MIT
// Running a request on an open lane.
//
// Only success is handled here: anything unusual is declined before it has any effect, and the
// engine then gives the verdict. A window can be revoked at any moment, after which an access to it
// sets FAULTED and lands in a scratch page. So each operation has one committing access, with a
// look at FAULTED before it and after. Clear means that it happened, and set that it did not.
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
[[gnu::always_inline]] inline bool commit_tail(const softhca_sq_header& header, std::byte* to,
                                               softhca_tail tail, std::uint32_t size) noexcept {
    reached(Step::copied);
    if (has_faulted(header)) [[unlikely]]
        return false;
    reached(Step::verified);
    softhca_tail_store(to, tail, size);
    reached(Step::committed);
    return !has_faulted(header);
}

/// A write of any pieces, whose total `length` is not 0. False if its tail did not land.
[[gnu::noinline]] inline bool write_pieces(const softhca_sq_header& header, std::byte* to,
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
    return commit_tail(header, to, tail, size);
}

/// The same for one piece.
[[gnu::always_inline]] inline bool write_piece(const softhca_sq_header& header, std::byte* to,
                                               const std::byte* from,
                                               std::uint32_t length) noexcept {
    softhca_tail tail;
    if (softhca_tail_size(to, length) != sizeof(tail)) [[unlikely]] {
        const Piece piece{const_cast<std::byte*>(from), length};
        return write_pieces(header, to, {&piece, 1}, length);
    }
    const std::size_t body = length - sizeof(tail);
    if (body != 0)
        copy_bytes(to, from, body);
    std::memcpy(&tail, from + body, sizeof(tail));
    return commit_tail(header, to + body, tail, sizeof(tail));
}

/// For DMASYNC, and since a write to any region may as well follow all earlier ones.
[[gnu::always_inline]] inline void order_after_earlier_writes() noexcept {
    std::atomic_thread_fence(std::memory_order_release);
}

/// One request, which has passed the send queue's checks.
class DirectRequest {
public:
    DirectRequest(Lane& lane, const SendRequest& request, std::uint32_t length) noexcept
        : lane_(lane), request_(request), length_(length) {}

    static constexpr bool can_run(Opcode opcode) noexcept { return opcode <= Opcode::fetch_add; }

    /// After a fault the lane is no longer open.
    Verdict run() noexcept {
        Verdict verdict = Verdict::declined;
        switch (request_.opcode) {
        case Opcode::send:
        case Opcode::send_with_immediate:
            verdict = send();
            break;
        case Opcode::write:
        case Opcode::write_with_immediate:
            verdict = write();
            break;
        case Opcode::read:
            verdict = read();
            break;
        default:
            verdict = atomic();
        }
        if (has_faulted(lane_.header())) [[unlikely]]
            lane_.answer_alarm();
        return verdict;
    }

    /// With Verdict::executed.
    std::uint64_t atomic_result() const noexcept { return atomic_result_; }

private:
    static Verdict verdict_of(bool done) noexcept {
        return done ? Verdict::done : Verdict::declined;
    }

    // Each lookup counts as a use of its key, so all are made even after one has failed.
    [[gnu::always_inline]] bool find_local(Access access) noexcept {
        const bool is_inline = has(request_.flags, SendFlags::inline_data);
        bool found = true;
        if (request_.sges.size() > SOFTHCA_MAX_SGE) [[unlikely]]
            return false;
        for (const Sge& sge : request_.sges) {
            if (sge.length == 0)
                continue;
            std::byte* data = is_inline ? to_pointer(sge.address)
                                        : lane_.windows.find(KeyKind::local, sge.lkey, sge.address,
                                                             sge.length, access);
            found &= data != nullptr;
            local_.add(data, sge.length);
        }
        return found;
    }

    /// Finds both ends of a one-sided operation. One of no length has no key to check.
    bool find_both(softhca_lane_flags operation, Access local, Access remote) noexcept {
        if ((lane_.grant.flags & operation) == 0)
            return false;
        if (length_ == 0)
            return true;
        remote_ = lane_.windows.find(KeyKind::remote, request_.remote.rkey, request_.remote.address,
                                     length_, remote);
        return find_local(local) && remote_;
    }

    bool write_data() const noexcept {
        if (length_ == 0)
            return true;
        order_after_earlier_writes();
        return write_pieces(lane_.header(), remote_, {local_.begin(), local_.end()}, length_);
    }

    Verdict write() noexcept {
        if (!find_both(SOFTHCA_LANE_WRITE, Access::none, Access::remote_write))
            return Verdict::declined;
        if (request_.opcode == Opcode::write) {
            reached(Step::checked);
            return verdict_of(write_data());
        }
        PeerReceive receive(lane_);
        return verdict_of(receive.claim([](auto) { return true; }) && write_data() &&
                          receive.complete(request_, length_));
    }

    Verdict read() noexcept {
        if (!find_both(SOFTHCA_LANE_READ, Access::local_write, Access::remote_read))
            return Verdict::declined;
        reached(Step::checked);
        // A READ is how a writer makes sure that its writes have landed.
        full_fence();
        const std::byte* from = remote_;
        for (const Piece& piece : local_)
            copy_bytes(piece.data, std::exchange(from, from + piece.length), piece.length);
        reached(Step::copied);
        return verdict_of(!has_faulted(lane_.header()));
    }

    Verdict atomic() noexcept {
        constexpr std::uint32_t size = sizeof(atomic_result_);
        if (length_ != size || request_.remote.address % size != 0 ||
            !find_both(SOFTHCA_LANE_ATOMIC, Access::local_write, Access::remote_atomic) ||
            address_of(remote_) % size != 0)
            return Verdict::declined;
        reached(Step::checked);
        auto& word = *reinterpret_cast<std::uint64_t*>(remote_);
        atomic_result_ = request_.opcode == Opcode::fetch_add
                             ? shared(word).fetch_add(request_.compare_add)
                             : compare_swap(word, request_.compare_add, request_.swap);
        reached(Step::committed);
        if (has_faulted(lane_.header())) [[unlikely]]
            return Verdict::declined;

        const auto* from = reinterpret_cast<const std::byte*>(&atomic_result_);
        for (const Piece& piece : local_)
            std::memcpy(piece.data, std::exchange(from, from + piece.length), piece.length);
        reached(Step::copied);
        return has_faulted(lane_.header()) ? Verdict::executed : Verdict::done;
    }

    Verdict send() noexcept {
        const bool has_source = find_local(Access::none);
        Pieces target;
        PeerReceive receive(lane_);
        if (!receive.claim([&](auto sges) { return find_target(sges, target) && has_source; }))
            return Verdict::declined;
        order_after_earlier_writes();
        copy_pieces(target, local_);
        reached(Step::copied);
        return verdict_of(receive.complete(request_, length_));
    }

    /// Finds the part of a receive's buffers that the message will fill.
    bool find_target(std::span<const softhca_sge> sges, Pieces& target) noexcept {
        target.clear();
        bool found = true;
        std::uint32_t left = length_;
        for (auto sge = sges.begin(); sge != sges.end() && left != 0; ++sge) {
            const std::uint32_t length = std::min(left, load_relaxed(sge->length));
            if (length == 0)
                continue;
            std::byte* data =
                lane_.windows.find(KeyKind::receive, load_relaxed(sge->lkey),
                                   load_relaxed(sge->addr), length, Access::local_write);
            found &= data != nullptr;
            target.add(data, length);
            left -= length;
        }
        return found && left == 0;
    }

    Lane& lane_;
    const SendRequest& request_;
    std::uint32_t length_;
    std::byte* remote_ = nullptr;
    std::uint64_t atomic_result_ = 0;
    Pieces local_;
};

} // namespace softhca::detail

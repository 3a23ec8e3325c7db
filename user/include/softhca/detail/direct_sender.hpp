// SPDX-License-Identifier: MIT
// The sending end of a lane: it runs requests, counts them, and keeps their completions.
#pragma once

#include <softhca/detail/direct_path.hpp>
#include <softhca/detail/send_entry.hpp>

namespace softhca::detail {

/// Guarded by the send queue's lock, but for take(). Requests have passed that queue's checks.
class DirectSender {
public:
    explicit DirectSender(const Context& context) noexcept : lane(context) {}

    Lane lane;

    void open(const SendRing& ring, std::uint32_t qp_number, QpType type, CompletionTarget* cq) {
        lane.bind(ring.header(), qp_number, type);
        cq_ = cq;
        token_ = SOFTHCA_TOKEN(SOFTHCA_TOKEN_DIRECT, qp_number, 0);
        mask_ = ring.mask();
        if (lane.is_possible())
            results_.reset(new Result[ring.size()]());
    }

    // The commonest requests have a shorter way: one piece, under the same keys as the request
    // before it in the set. They have entered the lane. If one fails nothing has been committed.

    /// Null if the lkey is not the recent one.
    [[gnu::always_inline]] const std::byte* recent_source(const MappingSet& set, SendFlags flags,
                                                          Sge sge) const noexcept {
        if (has(flags, SendFlags::inline_data))
            return to_pointer(sge.address);
        return set.find_recent(Use::source, lane.name(Use::source, sge.lkey), sge.address,
                               sge.length);
    }

    [[gnu::always_inline]] bool try_write(const softhca_set_header& set_header,
                                          const SendRequest& request, Sge sge) noexcept {
        const MappingSet& set = lane.set();
        const std::byte* from = recent_source(set, request.flags, sge);
        if (!from) [[unlikely]]
            return false;
        std::byte* to = set.find_recent(Use::write, lane.name(Use::write, request.remote.rkey),
                                        request.remote.address, sge.length);
        if (!to) [[unlikely]]
            return false;
        reached(Step::checked);
        order_after_earlier_writes();
        return write_piece(set_header, to, from, sge.length);
    }

    /// The message must also fit the first SGE of its receive.
    [[gnu::always_inline]] bool try_send(const SendRequest& request, Sge sge) noexcept {
        const MappingSet& set = lane.set();
        const std::byte* from = recent_source(set, request.flags, sge);
        std::byte* rq = set.find_recent(Use::peer_rq, lane.name(Use::peer_rq));
        std::byte* cq = set.find_recent(Use::peer_cq, lane.name(Use::peer_cq));
        if (!from || !rq || !cq) [[unlikely]]
            return false;

        std::byte* to = nullptr;
        PeerReceive receive(lane, rq, cq);
        if (receive.claim([&](std::span<const softhca_sge> sges) {
                if (sges.empty() || sge.length > load_relaxed(sges[0].length))
                    return false;
                to = set.find_recent(Use::receive,
                                     lane.name(Use::receive, load_relaxed(sges[0].lkey)),
                                     load_relaxed(sges[0].addr), sge.length);
                return to != nullptr;
            }) != SOFTHCA_REFUSAL_NONE)
            return false;
        order_after_earlier_writes();
        copy_bytes(to, from, sge.length);
        reached(Step::copied);
        return receive.complete(request, sge.length);
    }

    /// For each request that ran.
    [[gnu::always_inline]] void count(softhca_lane_counters& counters, Opcode opcode,
                                      std::uint32_t length) const noexcept {
        const bool fetched = is_in(fetching_opcodes, opcode);
        add(counters.requests, 1);
        add(fetched ? counters.bytes_fetched : counters.bytes_sent, length);
        if (length > to_bytes(Mtu::bytes_256))
            add(fetched ? counters.more_packets_fetched : counters.more_packets_sent,
                (length - 1) >> lane.mtu_shift);
    }

    /// For each of those that is signalled. It still holds its set, for which a resize waits.
    [[gnu::always_inline]] void complete(const SendRequest& request, std::uint32_t length,
                                         std::uint32_t sequence) noexcept {
        CompletionTarget& cq = *cq_;
        Result& result = results_[sequence & mask_];
        result.id = request.id;
        result.length = length;
        result.opcode = raw(completion_opcode(request.opcode));
        if (cq.timestamps) [[unlikely]]
            result.timestamp = lane.context().clock();
        const __u64 token = token_ | __u64{sequence} << 32;
        store_release(result.token, token);
        const softhca_ring_view ring = cq.ring.view();
        if (!cq.ring.push(ring, token))
            publish_through_kernel(sequence);
        else if (must_wake(ring, false)) [[unlikely]]
            lane.call(SOFTHCA_IOCTL_WAKE_SEND_CQ);
    }

    /// For the poller. False if the token is stale.
    [[gnu::always_inline]] bool take(__u64 token, Completion& completion) noexcept {
        Result& result = results_[SOFTHCA_TOKEN_POSITION(token) & mask_];
        if (load_acquire(result.token) != token) [[unlikely]]
            return false;
        completion = send_completion(result.id, static_cast<CompletionOpcode>(result.opcode),
                                     result.length, SOFTHCA_TOKEN_NUMBER(token));
        completion.timestamp = result.timestamp;
        store_relaxed(result.token, 0);
        return true;
    }

    /// After a purge.
    void forget_results() noexcept {
        if (results_)
            std::fill_n(results_.get(), mask_ + 1, Result{});
    }

private:
    struct alignas(32) Result {
        __u64 token; ///< Stored last, and 0 once it has been polled.
        std::uint64_t id;
        std::uint64_t timestamp;
        std::uint32_t length;
        std::uint32_t opcode; ///< As wide as the length, so that one store sets both.
    };

    /// The kernel may read a counter at any time, and must not see half of an addition.
    [[gnu::always_inline]] static void add(__u64& counter, std::uint32_t amount) noexcept {
        if constexpr (sizeof(counter) <= sizeof(void*))
            counter += amount;
        else
            store_relaxed(counter, counter + amount);
        // Or GCC adds two neighbours as a vector, in twice the instructions.
        asm("" : "+m"(counter));
    }

    /// If this fails the CQ has overrun or is gone, which it reports itself.
    [[gnu::noinline]] void publish_through_kernel(std::uint32_t sequence) const noexcept {
        softhca_publish token{lane.qp_number(), sequence};
        lane.context().driver->control(SOFTHCA_IOCTL_PUBLISH, address_of(&token));
    }

    CompletionTarget* cq_ = nullptr;
    std::unique_ptr<Result[]> results_;
    __u64 token_ = 0; ///< With position 0.
    std::uint32_t mask_ = 0;
};

} // namespace softhca::detail

// SPDX-License-Identifier: MIT
// The sending end of a QP's lanes: it counts the requests that ran, and keeps their completions.
#pragma once

#include <softhca/detail/lanes.hpp>
#include <softhca/detail/send_entry.hpp>

namespace softhca::detail {

/// Guarded by the send queue's lock, but for take(). Requests have passed that queue's checks.
class DirectSender {
public:
    explicit DirectSender(const Context& context) noexcept : lanes(context) {}

    Lanes lanes;

    void open(const SendRing& ring, const QpIdentity& qp, CompletionTarget* cq, bool has_lkeys) {
        lanes.bind(ring.header(), qp, cq, has_lkeys);
        cq_ = cq;
        token_ = SOFTHCA_TOKEN(SOFTHCA_TOKEN_DIRECT, qp.number, 0);
        mask_ = ring.mask();
        if (lanes.are_possible())
            results_.reset(new Result[ring.size()]());
    }

    /// For each datagram that was sent, beside count().
    [[gnu::always_inline]] static void tally(const Lane& lane, std::uint32_t length) noexcept {
        add(lane.tally->datagrams, 1);
        add(lane.tally->bytes, length);
    }

    /// For each request that ran.
    [[gnu::always_inline]] void count(softhca_lane_counters& counters, Opcode opcode,
                                      std::uint32_t length) const noexcept {
        const bool fetched = is_in(fetching_opcodes, opcode);
        add(counters.requests, 1);
        add(fetched ? counters.bytes_fetched : counters.bytes_sent, length);
        if (length > to_bytes(Mtu::bytes_256))
            add(fetched ? counters.more_packets_fetched : counters.more_packets_sent,
                (length - 1) >> lanes.current().mtu_shift);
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
            result.timestamp = lanes.context().clock();
        const __u64 token = token_ | __u64{sequence} << 32;
        store_release(result.token, token);
        const softhca_ring_view ring = cq.ring.view();
        if (!cq.ring.push(ring, token))
            publish_through_kernel(sequence);
        else if (must_wake(ring, false)) [[unlikely]]
            lanes.call(SOFTHCA_IOCTL_WAKE_SEND_CQ);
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
        softhca_publish token{lanes.qp_number(), sequence};
        lanes.context().driver->control(SOFTHCA_IOCTL_PUBLISH, address_of(&token));
    }

    CompletionTarget* cq_ = nullptr;
    std::unique_ptr<Result[]> results_;
    __u64 token_ = 0; ///< With position 0.
    std::uint32_t mask_ = 0;
};

} // namespace softhca::detail

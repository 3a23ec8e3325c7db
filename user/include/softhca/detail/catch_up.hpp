// SPDX-License-Identifier: MIT
// The way back to the lane for a send queue that is kept full.
#pragma once

#include <softhca/detail/ring.hpp>
#include <softhca/detail/sync.hpp>

#include <sched.h>

namespace softhca::detail {

/// A request may not overtake the engine, so under steady load one request that went there would
/// send all later ones after it. Now and then the poster therefore waits for the engine to finish,
/// for as long as it makes progress. The less that helps, the more rarely it is tried.
class CatchUp {
public:
    void engine_is_idle() noexcept { blocked_ = 0; }

    /// Called for each request that finds the engine busy. True if it is idle now.
    bool try_wait(const SendRing& ring, std::uint32_t tail, std::uint64_t direct_count) noexcept {
        if (std::exchange(direct_count_, direct_count) != direct_count)
            interval_ = shortest_interval;
        if (++blocked_ < interval_)
            return false;
        blocked_ = 0;
        interval_ = std::min(2 * interval_, longest_interval);
        return wait(ring, tail);
    }

private:
    static constexpr std::uint32_t shortest_interval = 8;
    static constexpr std::uint32_t longest_interval = 1024;

    /// How long a request may take if nothing holds it up, in nanoseconds.
    static std::uint64_t patience(softhca_send_entry& entry) noexcept {
        constexpr std::uint64_t least = 1'000'000;
        constexpr std::uint64_t per_byte = 8;
        return std::min(least + per_byte * total_length({sges_of(entry), entry.num_sge}),
                        100 * least);
    }

    static bool wait(const SendRing& ring, std::uint32_t tail) noexcept {
        const __u32& done = ring.header().done;
        for (std::uint32_t oldest = 0; (oldest = load_acquire(done)) != tail;) {
            const std::uint64_t deadline = monotonic_ns() + patience(ring[oldest]);
            while (load_acquire(done) == oldest) {
                if (monotonic_ns() > deadline)
                    return false;
                ::sched_yield();
            }
        }
        return true;
    }

    std::uint64_t direct_count_ = 0;
    std::uint32_t interval_ = shortest_interval;
    std::uint32_t blocked_ = 0;
};

} // namespace softhca::detail

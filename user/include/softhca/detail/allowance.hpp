// SPDX-License-Identifier: MIT
// How many keys a set may map, so that mappings that never pay cost little.
#pragma once

#include <algorithm>
#include <cstdint>

namespace softhca::detail {

/// Past use does not show that a key will be used again: a program may drop each key, or end, just
/// as it has been mapped. So beyond the first few, mappings are paid for with the time that direct
/// requests have saved, and with a sixteenth of the time that the others have taken.
class Allowance {
public:
    /// A mapping is taken to cost as much as `price` requests to the engine.
    explicit Allowance(std::uint32_t price) noexcept
        : price_(price * request), most_(most_mappings * price_), left_(most_) {}

    void count_misses(std::uint64_t count) noexcept { left_ = std::min(left_ + count, most_); }
    void count_hits(std::uint64_t count) noexcept { count_misses(count * request); }

    /// False if it does not cover another mapping.
    bool spend() noexcept {
        if (left_ < price_)
            return false;
        left_ -= price_;
        return true;
    }

private:
    static constexpr std::uint64_t request = 16;
    static constexpr std::uint64_t most_mappings = 32;

    std::uint64_t price_;
    std::uint64_t most_;
    std::uint64_t left_;
};

} // namespace softhca::detail

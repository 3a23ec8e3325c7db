// SPDX-License-Identifier: MIT
// How much of its address space a process gives to the direct path.
#pragma once

#include <softhca/detail/posix.hpp>

#include <sys/resource.h>

namespace softhca::detail {

/// A quarter of vm.max_map_count, and a sixth of the address space that the process may use. The
/// module has the budget for page tables, which processes share.
class MappingBudget {
public:
    static MappingBudget& instance() noexcept {
        static MappingBudget budget;
        // A child of fork() has none of its parent's mappings.
        if (budget.counted_in_.exchange(process_generation) != process_generation) {
            budget.count_ = 0;
            budget.bytes_ = 0;
        }
        return budget;
    }

    /// It is read each time, since a program may change its limit.
    static std::uint64_t most_bytes() noexcept {
        constexpr std::uint64_t all = sizeof(void*) == 4 ? 3ULL << 30 : 1ULL << 47;
        rlimit64 limit{all, all};
        ::getrlimit64(RLIMIT_AS, &limit);
        return std::min<std::uint64_t>(limit.rlim_cur, all) / 6;
    }

    /// The size of the largest mapping that take() would allow now.
    std::uint64_t room() const noexcept {
        const std::uint64_t most = most_bytes();
        return count_ < most_count ? most - std::min(most, bytes_.load()) : 0;
    }

    bool take(std::uint64_t bytes) noexcept {
        const bool fits = bytes_.fetch_add(bytes) + bytes <= most_bytes();
        if (++count_ <= most_count && fits)
            return true;
        give(bytes);
        return false;
    }

    void give(std::uint64_t bytes) noexcept {
        bytes_ -= bytes;
        --count_;
    }

    long count() const noexcept { return count_; }

    long most_count = read_number("/proc/sys/vm/max_map_count", 65530) / 4;

private:
    MappingBudget() = default;

    std::atomic<long> count_{0};
    std::atomic<std::uint64_t> bytes_{0};
    std::atomic<unsigned> counted_in_{process_generation.load()};
};

} // namespace softhca::detail

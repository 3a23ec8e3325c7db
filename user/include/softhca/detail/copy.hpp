// SPDX-License-Identifier: MIT
// The copying of payloads.
#pragma once

#include <softhca/abi.h>
#include <softhca/detail/posix.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace softhca::detail {

#ifdef __x86_64__

/// Copies 64 bytes or more with AVX2. Streaming stores go around the cache, and end with a fence.
template <bool Streaming>
[[gnu::target("avx2")]] void copy_vectors(std::byte* to, const std::byte* from,
                                          std::size_t length) noexcept {
    using Vector [[gnu::vector_size(32), gnu::may_alias]] = long long;
    constexpr std::size_t line = 64;
    std::size_t done = -reinterpret_cast<std::uintptr_t>(to) % line;
    std::memcpy(to, from, done);
    for (; length - done >= line; done += line) {
        Vector low;
        Vector high;
        std::memcpy(&low, from + done, sizeof(low));
        std::memcpy(&high, from + done + sizeof(low), sizeof(high));
        auto* target = reinterpret_cast<Vector*>(to + done);
        if constexpr (Streaming) {
            asm("vmovntdq %1, %0" : "=m"(target[0]) : "x"(low));
            asm("vmovntdq %1, %0" : "=m"(target[1]) : "x"(high));
        } else {
            // As assembly, or the compiler might turn the loop back into memcpy.
            asm("vmovdqa %1, %0" : "=m"(target[0]) : "x"(low));
            asm("vmovdqa %1, %0" : "=m"(target[1]) : "x"(high));
        }
    }
    if constexpr (Streaming)
        asm volatile("sfence" : : : "memory");
    __builtin_ia32_vzeroupper();
    std::memcpy(to + done, from + done, length - done);
}

/// The two cases in which the native benchmark shows libc's copy to be the slower.
struct CopyPolicy {
    /// From this length, source and target together do not fit the last-level cache.
    std::size_t streaming_from = SIZE_MAX;
    /// AMD's string instruction crawls if the target is less than this far ahead of the source,
    /// within their pages.
    std::size_t slow_distance = 0;

    static CopyPolicy for_this_cpu() noexcept {
        __builtin_cpu_init();
        if (!__builtin_cpu_supports("avx2"))
            return {};
        // Not sysconf(), which may add up caches that this core cannot use.
        const long kib = read_number("/sys/devices/system/cpu/cpu0/cache/index3/size", 0);
        return {kib > 0 ? static_cast<std::size_t>(kib) * 1024 / 2 : SIZE_MAX,
                __builtin_cpu_is("amd") ? 32U : 0U};
    }
};

[[gnu::noinline]] inline void copy_long(std::byte* to, const std::byte* from,
                                        std::size_t length) noexcept {
    static const CopyPolicy policy = CopyPolicy::for_this_cpu();
    const std::size_t distance =
        (reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from)) % 4096;
    if (length >= policy.streaming_from)
        copy_vectors<true>(to, from, length);
    else if (distance != 0 && distance < policy.slow_distance)
        copy_vectors<false>(to, from, length);
    else
        std::memcpy(to, from, length);
}

#else

inline void copy_long(std::byte* to, const std::byte* from, std::size_t length) noexcept {
    std::memcpy(to, from, length);
}

#endif

/// Every store is ordered before a later store with release.
[[gnu::always_inline]] inline void copy_bytes(std::byte* to, const std::byte* from,
                                              std::size_t length) noexcept {
    constexpr std::size_t word = 8;
    constexpr std::size_t shortest_long = 2048;
    if (length - word <= word) {
        std::memcpy(to, from, word);
        std::memcpy(to + length - word, from + length - word, word);
    } else if (length >= shortest_long) {
        copy_long(to, from, length);
    } else {
        std::memcpy(to, from, length);
    }
}

struct Piece {
    std::byte* data;
    std::uint32_t length;
};

/// A scatter or gather list in this process's addresses. No piece is empty.
class Pieces {
public:
    void add(std::byte* data, std::uint32_t length) noexcept { items_[count_++] = {data, length}; }
    /// There is room for one of these.
    void prepend(std::byte* data, std::uint32_t length) noexcept {
        std::copy_backward(begin(), end(), items_.data() + count_ + 1);
        items_[0] = {data, length};
        ++count_;
    }
    void clear() noexcept { count_ = 0; }
    const Piece* begin() const noexcept { return items_.data(); }
    const Piece* end() const noexcept { return begin() + count_; }

private:
    std::array<Piece, SOFTHCA_MAX_SGE + 1> items_;
    std::uint32_t count_ = 0;
};

/// The two lists must have the same total length.
inline void copy_pieces(const Pieces& to, const Pieces& from) noexcept {
    const Piece* source = from.begin();
    std::uint32_t taken = 0;
    for (Piece target : to) {
        while (target.length != 0) {
            const std::uint32_t length = std::min(target.length, source->length - taken);
            copy_bytes(target.data, source->data + taken, length);
            target = {target.data + length, target.length - length};
            taken += length;
            if (taken == source->length) {
                ++source;
                taken = 0;
            }
        }
    }
}

} // namespace softhca::detail

// SPDX-License-Identifier: MIT
// Access to shared words, and the lock of a queue.
#pragma once

#include <softhca/access.h>
#include <softhca/detail/posix.hpp>

#include <time.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

namespace softhca::detail {

inline constexpr std::size_t cache_line = 64;

template <class T>
[[gnu::always_inline]] inline std::atomic_ref<T> shared(const T& word) noexcept {
    return std::atomic_ref<T>(const_cast<T&>(word));
}

template <class T>
[[gnu::always_inline]] inline T load_relaxed(const T& word) noexcept {
    return SOFTHCA_LOAD(word);
}

template <class T>
[[gnu::always_inline]] inline T load_acquire(const T& word) noexcept {
    return SOFTHCA_LOAD_ACQUIRE(word);
}

/// After a read-modify-write, this is the second half of "store, full fence, load".
template <class T>
[[gnu::always_inline]] inline T load_ordered(const T& word) noexcept {
    return SOFTHCA_LOAD_ORDERED(word);
}

template <class T>
[[gnu::always_inline]] inline void store_relaxed(T& word, std::type_identity_t<T> value) noexcept {
    SOFTHCA_STORE(word, value);
}

template <class T>
[[gnu::always_inline]] inline void store_release(T& word, std::type_identity_t<T> value) noexcept {
    SOFTHCA_STORE_RELEASE(word, value);
}

/// Whether a relaxed load finds any of `bits`. Compilers keep an atomic load apart from its test.
[[gnu::always_inline]] inline bool has_bits(const __u32& word, __u32 bits) noexcept {
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
    asm goto("testl %1, %0; jnz %l2" : : "m"(word), "ir"(bits) : "cc" : found);
    return false;
found:
    return true;
#else
    return (load_relaxed(word) & bits) != 0;
#endif
}

/// Clears a bitmap in which others set bits, and passes the number of each to `action`.
template <class Action>
void take_bits(std::span<__u32> words, Action action) noexcept {
    for (std::uint32_t word = 0; word < words.size(); ++word) {
        if (load_relaxed(words[word]) == 0)
            continue;
        for (__u32 bits = shared(words[word]).exchange(0); bits != 0; bits &= bits - 1)
            action(word * 32 + static_cast<std::uint32_t>(std::countr_zero(bits)));
    }
}

/// Returns what the word held, which is `expected` if it was replaced.
template <class T>
[[gnu::always_inline]] inline T compare_swap(T& word, std::type_identity_t<T> expected,
                                             std::type_identity_t<T> value) noexcept {
    shared(word).compare_exchange_strong(expected, value, std::memory_order_seq_cst,
                                         std::memory_order_acquire);
    return expected;
}

[[gnu::always_inline]] inline void full_fence() noexcept {
    std::atomic_thread_fence(std::memory_order_seq_cst);
}

[[gnu::always_inline]] inline void prefetch_to_write(const void* line) noexcept {
#ifdef __x86_64__
    // Without -mprfchw the builtin would only read. Every x86-64 CPU accepts the instruction.
    asm volatile("prefetchw (%0)" : : "r"(line));
#else
    __builtin_prefetch(line, 1);
#endif
}

/// A load whose value nobody uses, so it races with nothing.
[[gnu::no_sanitize_thread]] inline void touch(const std::byte* place) noexcept {
    asm volatile("" : : "r"(*place));
}

inline void relax_cpu() noexcept {
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
}

inline std::uint64_t monotonic_ns() noexcept {
    timespec now{};
    ::clock_gettime(CLOCK_MONOTONIC, &now);
    return static_cast<std::uint64_t>(now.tv_sec) * 1'000'000'000 +
           static_cast<std::uint64_t>(now.tv_nsec);
}

/// One atomic operation when it is free, and none if it is disabled. A waiter spins and then
/// sleeps, so a holder that lost its CPU gets it back.
class Lock {
public:
    /// A child of fork() may inherit the lock of a mapped ring held by a thread that it lacks. It
    /// has no ring to guard, so it does not wait.
    explicit Lock(bool enabled, bool guards_ring = false) noexcept
        : enabled_(enabled), guards_ring_(guards_ring) {}

    [[gnu::always_inline]] void lock() noexcept {
        if (enabled_ && held_.exchange(true, std::memory_order_acquire)) [[unlikely]]
            wait();
    }

    bool try_lock() noexcept {
        return !enabled_ || !held_.exchange(true, std::memory_order_acquire);
    }

    [[gnu::always_inline]] void unlock() noexcept { held_.store(false, std::memory_order_release); }

private:
    static std::uint32_t now() noexcept { return static_cast<std::uint32_t>(monotonic_ns()); }

    [[gnu::cold, gnu::noinline]] void wait() noexcept {
        if (guards_ring_ && !birthplace_.is_here())
            return;
        stand_back();
        while (!spin())
            sleep();
        store_relaxed(last_handover_, now());
    }

    /// Moving a queue's cache lines to another CPU costs as much as many requests. So while the
    /// lock keeps changing hands, a waiter leaves the holder alone for longer, and at last sleeps.
    void stand_back() noexcept {
        constexpr std::uint32_t recent_ns = 20'000;
        constexpr std::uint32_t shortest_ns = 250;
        constexpr std::uint32_t most_doublings = 5;
        const std::uint32_t start = now();
        if (start - load_relaxed(last_handover_) > recent_ns) {
            store_relaxed(doublings_, 0);
            return;
        }
        const std::uint32_t doublings = load_relaxed(doublings_);
        if (doublings == most_doublings) {
            store_relaxed(doublings_, 0);
            sleep();
            return;
        }
        store_relaxed(doublings_, static_cast<std::uint8_t>(doublings + 1));
        while (now() - start < shortest_ns << doublings)
            relax_cpu();
    }

    bool spin() noexcept {
        constexpr unsigned tries = 128;
        for (unsigned i = 0; i < tries; ++i) {
            if (!held_.load(std::memory_order_relaxed) && try_lock())
                return true;
            relax_cpu();
        }
        return false;
    }

    /// Each sleeper that wakes may take the holder's CPU. The more there are, the longer they
    /// sleep, so that this happens no more often.
    void sleep() noexcept {
        constexpr long each_ns = 50'000;
        constexpr long most_counted = 64;
        const long others = sleepers_.fetch_add(1, std::memory_order_relaxed);
        const timespec nap{0, each_ns * (1 + 4 * std::min(others, most_counted))};
        const NoCancellation guard;
        ::nanosleep(&nap, nullptr);
        sleepers_.fetch_sub(1, std::memory_order_relaxed);
    }

    std::atomic<bool> held_{false};
    bool enabled_;
    bool guards_ring_;
    std::uint8_t doublings_ = 0;
    std::atomic<std::uint8_t> sleepers_{0};
    std::uint32_t last_handover_ = 0;
    Birthplace birthplace_;
};

} // namespace softhca::detail

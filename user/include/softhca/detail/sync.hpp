// SPDX-License-Identifier: MIT
// Access to shared words, and the lock of a queue.
#pragma once

#include <softhca/access.h>

#include <sched.h>
#include <time.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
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

/// One atomic operation when it is free, and none if it is disabled. A waiter spins, then yields,
/// then sleeps, so a holder that lost its CPU gets it back.
class Lock {
public:
    explicit Lock(bool enabled) noexcept : enabled_(enabled) {}

    [[gnu::always_inline]] void lock() noexcept {
        if (enabled_ && held_.exchange(true, std::memory_order_acquire)) [[unlikely]]
            wait();
    }

    bool try_lock() noexcept {
        return !enabled_ || !held_.exchange(true, std::memory_order_acquire);
    }

    [[gnu::always_inline]] void unlock() noexcept { held_.store(false, std::memory_order_release); }

private:
    [[gnu::cold, gnu::noinline]] void wait() noexcept {
        constexpr unsigned spins = 128;
        constexpr unsigned yields = 16;
        constexpr timespec nap{0, 50'000};
        unsigned tries = 0;
        while (held_.load(std::memory_order_relaxed) ||
               held_.exchange(true, std::memory_order_acquire)) {
            if (++tries < spins)
                relax_cpu();
            else if (tries < spins + yields)
                ::sched_yield();
            else
                ::nanosleep(&nap, nullptr);
        }
    }

    std::atomic<bool> held_{false};
    bool enabled_;
};

} // namespace softhca::detail

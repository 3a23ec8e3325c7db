// SPDX-License-Identifier: MIT
// Usage: memory_limits line | memcpy
//
// What the memory system allows: the microseconds in which a cache line crosses from one CPU to
// another, or the MiB a second at which 1 MiB is copied. A limit must not be beaten, so each is
// the best of many short runs.
#include "pin.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <string_view>
#include <thread>

namespace {

constexpr std::size_t mebibyte = 1 << 20;

constexpr int runs = 100;

template <class Step>
double seconds_each(int repeats, Step step) {
    auto best = std::chrono::steady_clock::duration::max();
    for (int run = 0; run < runs; ++run) {
        const auto start = std::chrono::steady_clock::now();
        for (int i = 0; i < repeats; ++i)
            step();
        best = std::min(best, std::chrono::steady_clock::now() - start);
    }
    return std::chrono::duration<double>(best).count() / repeats;
}

double line_microseconds() {
    constexpr int rounds = 2000;
    alignas(128) static std::atomic<int> ping;
    alignas(128) static std::atomic<int> pong;
    const std::jthread peer([] {
        pin(0);
        for (int round = 1; round <= rounds * runs; ++round) {
            while (ping.load(std::memory_order_acquire) != round) {
            }
            pong.store(round, std::memory_order_release);
        }
    });
    pin(1);
    int round = 0;
    return 1e6 / 2 * seconds_each(rounds, [&] {
               ping.store(++round, std::memory_order_release);
               while (pong.load(std::memory_order_acquire) != round) {
               }
           });
}

double copies_a_second() {
    alignas(4096) static std::array<char, mebibyte> from;
    alignas(4096) static std::array<char, mebibyte> to;
    from.fill(1);
    return 1 / seconds_each(10, [] {
               std::memcpy(to.data(), from.data(), mebibyte);
               // Each copy counts as used.
               asm volatile("" : : "r"(to.data()) : "memory");
           });
}

} // namespace

int main(int argc, char** argv) {
    const std::string_view what = argc == 2 ? argv[1] : "";
    double figure = 0;
    if (what == "line")
        figure = line_microseconds();
    else if (what == "memcpy")
        figure = copies_a_second();
    else
        std::fputs("usage: memory_limits line | memcpy\n", stderr);
    std::printf("%g\n", figure);
    return figure > 0 ? 0 : 1;
}

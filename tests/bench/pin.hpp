// SPDX-License-Identifier: MIT
// Keeping a benchmark's thread on one CPU.
#pragma once

#include <sched.h>

#include <cstddef>

inline void pin(std::size_t cpu) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    sched_setaffinity(0, sizeof(set), &set);
}

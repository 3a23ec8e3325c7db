// SPDX-License-Identifier: MIT
// How the benchmarks of the runtime wait.
#pragma once

#include <softhca/softhca.hpp>

/// Spins for one completion, and throws unless it is a success.
inline void await_completion(softhca::CompletionQueue& cq) {
    softhca::Completion done{};
    while (cq.poll({&done, 1}).count == 0) {
    }
    if (!done.ok())
        throw std::runtime_error(to_string(done));
}

// SPDX-License-Identifier: MIT
// The signals that ask us to end, held back so that there is time to put things right.
#pragma once

#include <chrono>
#include <csignal>
#include <optional>

#include <softhca/detail/posix.hpp>

namespace softhca::tools {

struct Wakeup {
    int signal = 0;
    /// The terminal sent it to the whole process group.
    bool from_keyboard = false;
    bool readable = false;
};

/// The signals stay blocked after it is gone, so that a second Ctrl-C cuts nothing short.
class Interruptions {
public:
    Interruptions();

    /// Sleeps until a signal comes, `fd` can be read, or the time is over.
    Wakeup wait(std::optional<std::chrono::nanoseconds> time, int fd = -1);
    /// The mask for the programs that we start.
    const sigset_t& original_mask() const noexcept { return original_; }

private:
    sigset_t original_{};
    detail::Fd signals_;
};

} // namespace softhca::tools

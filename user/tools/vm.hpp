// SPDX-License-Identifier: MIT
// softhca vm, which is a program of its own.
#pragma once

#include <span>

namespace softhca::tools {

/// Replaces this process with the guest runner. Throws if that cannot be started.
[[noreturn]] void become_guest_runner(std::span<char*> arguments);

} // namespace softhca::tools

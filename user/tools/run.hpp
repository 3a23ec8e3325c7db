// SPDX-License-Identifier: MIT
// The subcommand that runs a program with its middleware set to use softhca.
#pragma once

#include <optional>
#include <string>

#include "process.hpp"

namespace softhca::tools {

/// Reports the HCAs' traffic on standard error, and returns the command's status.
int run_on_softhca(const std::optional<std::string>& hca, const CommandLine& command);

} // namespace softhca::tools

// SPDX-License-Identifier: MIT
// The subcommand top.
#pragma once

#include "values.hpp"

namespace softhca::tools {

/// Takes name, port, interval, count and json, or none of them.
void top(const Options& options);

} // namespace softhca::tools

// SPDX-License-Identifier: MIT
// The subcommand capture.
#pragma once

#include "values.hpp"

namespace softhca::tools {

/// Takes write, and perhaps name, port, count and buffer. Runs until that count or a signal.
void capture(const Options& options);

} // namespace softhca::tools

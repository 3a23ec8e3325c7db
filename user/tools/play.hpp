// SPDX-License-Identifier: MIT
// The subcommand that plays a scenario.
#pragma once

#include "grammar.hpp"

namespace softhca::tools {

Subcommand scenario_subcommand();

} // namespace softhca::tools

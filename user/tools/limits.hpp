// SPDX-License-Identifier: MIT
// The subcommand limits, which lowers what an HCA allows its users' queues.
#pragma once

#include "grammar.hpp"
#include "sysfs.hpp"

namespace softhca::tools {

Subcommand limits_subcommand();

/// One for each limit.
Parameters limit_parameters();
/// Those among `options`, by their names in the control file.
Options parse_limits(const Options& options);
Options read_limits(const Hca& hca);
void write_limits(const Hca& hca, const Options& limits);

} // namespace softhca::tools

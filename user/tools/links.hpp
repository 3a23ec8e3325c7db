// SPDX-License-Identifier: MIT
// The subcommand link, and topo's listings.
#pragma once

#include "values.hpp"

namespace softhca::tools {

/// Takes name, and perhaps port. Applies state, counter and link_parameters(), if all are valid.
/// With none of those, or with json or counters, it shows the links. Returns the exit status.
int link(const Options& options);
void show_topology(bool json);

/// What --counter takes, for the help text.
std::string counter_names();

} // namespace softhca::tools

// SPDX-License-Identifier: MIT
// The subcommand that gives each HCA an IPoIB address, in a network namespace named after the HCA.
// Between two addresses of one namespace, the kernel would use a single HCA for both ends.
#pragma once

#include <string>

#include "values.hpp"

namespace softhca::tools {

/// Applies the option "state", if it is there, and shows the result.
void net(const Options& options);

/// Moves this process into the HCA's namespace, if it has one. False if that is not permitted.
bool enter_namespace(const std::string& hca);

} // namespace softhca::tools

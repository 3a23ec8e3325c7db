// SPDX-License-Identifier: MIT
// The subcommand that finds what keeps this user from using softhca on this host.
#pragma once

namespace softhca::tools {

/// Prints each finding, with the cure for each problem. Returns whether there was no problem.
bool examine_host();

} // namespace softhca::tools

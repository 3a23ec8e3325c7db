// SPDX-License-Identifier: MIT
// Generated topologies. Their CAs are described as host0 and up.
#pragma once

#include "topology.hpp"
#include "values.hpp"

namespace softhca::tools {

// Each also takes width and speed.

/// Takes hosts, radix and levels.
Topology make_fat_tree(const Options& options);
/// Takes size and hosts-per-switch.
Topology make_torus(const Options& options);
/// Takes groups, switches and hosts-per-switch.
Topology make_dragonfly(const Options& options);

} // namespace softhca::tools

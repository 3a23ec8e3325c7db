// SPDX-License-Identifier: MIT
// The subcommands of softhca topo that change the subnet or write files.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "topology.hpp"

namespace softhca::tools {

/// Each of `hcas` is NAME=NODE. With `check`, the subnet is left alone.
void load_topology(const std::string& path, const std::vector<std::string>& hcas, bool sm,
                   bool check);
void reset_topology();
/// To standard output if there is no path, or it is "-".
void write_topology(const Topology& topology, const std::optional<std::string>& path);

} // namespace softhca::tools

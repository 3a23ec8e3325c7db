// SPDX-License-Identifier: MIT
// A topology for Graphviz.
#pragma once

#include "topology.hpp"

namespace softhca::tools {

/// The larger the fabric, the more of its nodes and cables are drawn as one.
void print_graph(const Topology& topology);

} // namespace softhca::tools

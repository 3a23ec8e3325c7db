// SPDX-License-Identifier: MIT
// The opensm that "topo load --sm" starts. No other opensm is ever touched.
#pragma once

#include "topology.hpp"

namespace softhca::tools {

/// Throws if it is not installed.
void require_opensm();
/// Runs it on that port of an HCA, and returns once every port that it can reach is active.
void start_opensm(const Topology& topology, const Place& place);
/// Does nothing if it is not running.
void stop_opensm();

} // namespace softhca::tools

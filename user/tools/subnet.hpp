// SPDX-License-Identifier: MIT
// The module's subnet, read into a Topology or replaced by one.
#pragma once

#include "netlink.hpp"
#include "topology.hpp"

namespace softhca::tools {

/// Every node, port, cable and rule. It is no snapshot, if nodes come and go meanwhile.
Topology read_subnet();
/// Reads one node's ports again.
void read_ports(Node& node);
/// The same, with their counters.
void read_counters(Node& node);
void replace_subnet(const Topology& topology);

/// A command for one port.
Request port_request(std::uint8_t command, const Node& node, std::size_t port);

} // namespace softhca::tools

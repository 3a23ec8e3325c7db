// SPDX-License-Identifier: MIT
// Topologies as text: docs/guide/topologies.md describes the forms.
#pragma once

#include <string>

#include "topology.hpp"

namespace softhca::tools {

/// Of the comments that only softhca reads.
inline constexpr unsigned topology_file_version = 1;

/// Reads a file, or with "-" standard input. A bad one throws "FILE:LINE: cause".
Topology read_topology_file(const std::string& path);
/// In ibnetdiscover's default form.
std::string format_topology(const Topology& topology);

/// Whether the module takes it as an HCA's name.
bool is_hca_name(std::string_view name);

} // namespace softhca::tools

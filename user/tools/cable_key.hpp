// SPDX-License-Identifier: MIT
// The secret that the hosts of a subnet share.
#pragma once

#include <array>
#include <optional>
#include <string>

namespace softhca::tools {

using CableKey = std::array<unsigned char, 32>;

/// Into a new file that only its owner can read, or without one to standard output.
void generate_key(const std::optional<std::string>& path);
CableKey read_key(const std::string& path);

} // namespace softhca::tools

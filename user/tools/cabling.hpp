// SPDX-License-Identifier: MIT
// "cable listen" and "cable connect": they make sockets, prove the key, and hand them to the
// module.
#pragma once

#include "values.hpp"

namespace softhca::tools {

/// Each runs until it is stopped.
void listen_for_cables(const Options& options);
void connect_cable(const Options& options);

} // namespace softhca::tools

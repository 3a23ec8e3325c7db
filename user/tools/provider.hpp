// SPDX-License-Identifier: MIT
// Finding softhca's libibverbs provider. A provider is named as RDMAV_DRIVERS takes it: by its
// path without the final "-rdmavN.so".
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace softhca::tools {

/// The one that RDMAV_DRIVERS names, or else the system's libibverbs.d.
std::optional<std::string> configured_provider();

/// The one that was built or installed together with this command.
std::optional<std::string> bundled_provider();

bool provider_exists(const std::string& provider);

/// The devices that libibverbs finds, or nothing if it is not installed.
std::optional<std::vector<std::string>> libibverbs_devices();

} // namespace softhca::tools

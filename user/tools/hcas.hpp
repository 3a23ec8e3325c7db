// SPDX-License-Identifier: MIT
// The subcommands that list, add and remove HCAs and limit their features.
#pragma once

#include <string>
#include <vector>

namespace softhca::tools {

void list_hcas(bool json);
void add_hca(std::string name, const std::string& ports);
void remove_hca(const std::string& name);

/// Applies the changes ("-xrc", "+srq" or "all"), all or none, and prints the result.
void change_features(const std::string& name, const std::vector<std::string>& changes);

/// Every feature's name, for the help text.
std::string feature_names();

} // namespace softhca::tools

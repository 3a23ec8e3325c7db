// SPDX-License-Identifier: MIT
// "cable list" and "cable remove".
#pragma once

#include "values.hpp"

namespace softhca::tools {

void list_cables(const Options& options);
void remove_cables(const Options& options);

} // namespace softhca::tools

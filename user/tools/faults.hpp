// SPDX-License-Identifier: MIT
// The subcommands of softhca fault. Each takes name and port. Where the name is optional, none
// means every node.
#pragma once

#include <optional>
#include <string>

#include "grammar.hpp"

namespace softhca::tools {

/// The options of add_fault().
Parameters fault_parameters();
/// Adds a rule for each action among `options`, all or none; or else causes one error.
void add_fault(const Options& options);
/// A fault without a value hits every packet, and Options cannot tell that from an empty value.
void refuse_empty_rates(std::span<char*> words);
void list_faults(const Options& options);
void clear_faults(const Options& options);

} // namespace softhca::tools

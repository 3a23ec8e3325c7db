// SPDX-License-Identifier: MIT
// The subcommands of softhca fault. Where `name` is optional, none means every HCA.
#pragma once

#include <optional>
#include <string>

#include "values.hpp"

namespace softhca::tools {

/// Adds a rule for each action among `options`, all or none; or else causes one error.
void add_fault(const std::string& name, const Options& options);
/// A fault without a value hits every packet, and Options cannot tell that from an empty value.
void refuse_empty_rates(std::span<char*> words);
void list_faults(const std::optional<std::string>& name, bool json);
void clear_faults(const std::optional<std::string>& name);

/// What --opcode and --mad-class take, for the help text.
std::string filter_names();

} // namespace softhca::tools

// SPDX-License-Identifier: MIT
// The subcommands that name a program's bugs: check and explain.
#pragma once

#include <string>

namespace softhca::tools {

/// `action` is on, off, or clear for the reports.
void change_checks(const std::string& name, const std::string& action);
void show_checks(const std::string& name, bool json);
/// Throws if there are reports.
void fail_on_findings(const std::string& name);
void explain_error(const std::string& vendor_error);

} // namespace softhca::tools

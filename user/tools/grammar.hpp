// SPDX-License-Identifier: MIT
// Options and subcommands as plain tables. main.cpp hands them to CLI11, and the reader of scenario
// files takes its keys from them.
#pragma once

#include <string>
#include <vector>

#include "process.hpp"
#include "values.hpp"

namespace softhca::tools {

struct Parameter {
    /// "--option" or "POSITIONAL".
    const char* name;
    /// None for a switch. In brackets, the value may be left out.
    const char* type;
    const char* help;
    bool required = false;
};

using Parameters = std::vector<Parameter>;

struct Subcommand {
    const char* name;
    const char* summary;
    std::string examples;
    Parameters parameters;
    /// It takes a command line after "--".
    bool runs_program;
    /// Returns the exit status.
    int (*action)(const Options&, const CommandLine&);
};

/// Those that are not declared in main.cpp.
std::vector<Subcommand> tabled_subcommands();

} // namespace softhca::tools

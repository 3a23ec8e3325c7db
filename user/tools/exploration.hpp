// SPDX-License-Identifier: MIT
// What a search for the faults that break a command has found, and its reports.
#pragma once

#include "trial.hpp"

namespace softhca::tools {

struct ExploredRun {
    /// One of point_kinds; "none" for the first run, which has no fault.
    std::string_view kind;
    std::string fault;
    TrialResult result;
    /// For a bug, the files that replay it and hold its output.
    std::string scenario{};
    std::string log{};

    /// A run may differ from the first, and so miss its fault.
    bool reached() const { return result.idle_steps.empty(); }
};

struct Exploration {
    CommandLine command;
    std::uint64_t seed = 0;
    std::chrono::nanoseconds timeout{};
    /// By kind.
    std::map<std::string_view, std::uint64_t> points{};
    std::vector<ExploredRun> runs{};
    /// The signal that cut it short, or 0.
    int interruption = 0;

    std::size_t count_bugs() const;
};

/// As a shell would read it.
std::string quoted(const CommandLine& command);
/// The verdict, in a few words.
std::string summary_of(const ExploredRun& run);

void print_exploration(const Exploration& exploration, const std::optional<std::string>& verify);
void print_exploration_json(const Exploration& exploration);
std::string junit_text(const Exploration& exploration);

Subcommand explore_subcommand();

} // namespace softhca::tools

// SPDX-License-Identifier: MIT
// One run of a command under a scenario, and the verdict on it.
#pragma once

#include <set>

#include "interruptions.hpp"
#include "overlay.hpp"
#include "scenario.hpp"

namespace softhca::tools {

/// Those after `failure` are bugs.
enum class Verdict : std::uint8_t { success, failure, crash, hang, finding, wrong_result };

inline constexpr std::array<std::string_view, 6> verdict_names{
    "success", "clean failure", "crash", "hang", "finding", "wrong result"};

struct Trial {
    CommandLine command;
    /// For the shell. It runs after the command has succeeded.
    std::optional<std::string> verify{};
    /// A file for all output. Then nobody watches: no process outlives the run, and a signal
    /// ends it at once. With -1, the command has our streams and is passed our signals.
    int output = -1;
    /// Kinds of finding that count for nothing.
    std::set<std::string> known_findings{};
    /// These are called before anything changes, before the command starts, and after its end.
    std::function<void(Overlay&)> reserve{};
    std::function<void()> before{};
    std::function<void()> after{};
};

struct TrialResult {
    Verdict verdict = Verdict::success;
    std::string detail{};
    int status = 0;
    std::chrono::nanoseconds duration{};
    std::vector<std::string> findings{};
    std::vector<std::string> idle_steps{};
    bool restored = true;
    /// The signal that we were sent meanwhile, or 0.
    int interruption = 0;

    bool is_bug() const { return verdict > Verdict::failure; }
    std::string_view name() const { return verdict_names.at(static_cast<std::size_t>(verdict)); }
};

/// The first word of a finding.
std::string kind_of_finding(const std::string& finding);

/// Restores the subnet however it ends.
TrialResult run_trial(const Scenario& scenario, const Trial& trial, Interruptions& interruptions);

} // namespace softhca::tools

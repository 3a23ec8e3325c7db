// SPDX-License-Identifier: MIT
#include "play.hpp"

#include <algorithm>

#include "subnet.hpp"
#include "table.hpp"
#include "timeline.hpp"
#include "trial.hpp"

namespace softhca::tools {
namespace {

int play_scenario(const Options& options, const CommandLine& command) {
    const Scenario scenario = read_scenario(options.at("file"));
    if (options.contains("check")) {
        Overlay overlay(read_subnet());
        const Timeline fitted(scenario, overlay);
        return 0;
    }
    if (command.empty())
        throw std::runtime_error("give the command to run after --");

    Interruptions interruptions;
    const TrialResult result =
        run_trial(scenario, {command, option(options, "verify")}, interruptions);
    std::ranges::for_each(result.idle_steps, note);
    for (const std::string& finding : result.findings)
        note("finding: " + finding);
    if (result.is_bug() && result.verdict != Verdict::finding)
        note(fmt::format("{}: {}", result.name(), result.detail));
    if (result.status != 0)
        return result.status;
    return result.is_bug() || !result.restored ? 1 : 0;
}

} // namespace

Subcommand scenario_subcommand() {
    return {"scenario",
            "Run a command under a timeline of faults, and then restore the subnet",
            "  softhca scenario outage.yaml -- mpirun -n 2 ./app\n"
            "  softhca scenario outage.yaml --check\n\n"
            "The exit status is the command's, or 124 after the file's timeout. If the command\n"
            "succeeds, it is 1 for a finding of the checks or a failed --verify.",
            {{"FILE", "TEXT", "The scenario, in YAML", true},
             {"--verify", "COMMAND", "A shell command that tests the result of a successful run"},
             {"--check", nullptr, "Only say whether the file fits the subnet"}},
            true,
            play_scenario};
}

} // namespace softhca::tools

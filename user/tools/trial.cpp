// SPDX-License-Identifier: MIT
#include "trial.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "job.hpp"
#include "subnet.hpp"
#include "table.hpp"
#include "timeline.hpp"

namespace softhca::tools {
namespace {

using namespace std::literals;
using Clock = Timeline::Clock;

/// As timeout(1) has it.
constexpr int status_timed_out = 124;
/// Nothing wakes us for an orphan's end.
constexpr auto reaping_interval = 100ms;

/// Follows the processes of one trial.
struct Watch {
    const Scenario& scenario;
    const Trial& trial;
    Interruptions& interruptions;
    pid_t guardian;

    /// Fills in what the command's end tells. Any timeline is played meanwhile.
    TrialResult run(const CommandLine& command, Timeline* timeline) const {
        const bool unattended = trial.output >= 0;
        const auto start = Clock::now();
        const auto deadline =
            scenario.timeout ? start + *scenario.timeout : Clock::time_point::max();
        Job job(command, trial.output, interruptions.original_mask(), guardian);

        TrialResult result;
        std::optional<int> status;
        while (!(status = job.poll()) && Clock::now() < deadline &&
               !(unattended && result.interruption != 0)) {
            const auto next = std::min({timeline ? timeline->advance() : deadline, deadline,
                                        Clock::now() + reaping_interval});
            const Wakeup wakeup = interruptions.wait(next - Clock::now(), job.fd());
            if (wakeup.signal == 0)
                continue;
            result.interruption = wakeup.signal;
            if (!wakeup.from_keyboard && !unattended)
                job.signal(wakeup.signal);
        }
        result.duration = Clock::now() - start;
        result.status = status.value_or(status_timed_out);
        if (!status || unattended)
            job.kill();

        if (job.crash() != 0) {
            result.verdict = Verdict::crash;
            result.detail = ::strsignal(job.crash());
        } else if (!status) {
            result.verdict = Verdict::hang;
            result.detail = "still running after " + format_span(scenario.timeout.value_or(0s));
        } else if (*status != 0) {
            result.verdict = Verdict::failure;
            result.detail = fmt::format("status {}", *status);
        }
        return result;
    }
};

void weigh_findings(TrialResult& result, const Trial& trial) {
    std::erase_if(result.findings, [&](const std::string& finding) {
        return trial.known_findings.contains(kind_of_finding(finding));
    });
    if (result.is_bug() || result.findings.empty())
        return;
    result.verdict = Verdict::finding;
    result.detail = result.findings.front();
}

void verify(TrialResult& result, const Watch& watch) {
    if (!watch.trial.verify || result.verdict != Verdict::success || result.interruption != 0)
        return;
    const TrialResult check = watch.run({"/bin/sh", "-c", *watch.trial.verify}, nullptr);
    result.interruption = check.interruption;
    if (check.verdict == Verdict::success)
        return;
    result.verdict = Verdict::wrong_result;
    result.detail = fmt::format("the command succeeded, but --verify did not: {}", check.detail);
}

} // namespace

std::string kind_of_finding(const std::string& finding) {
    return finding.substr(0, finding.find(' '));
}

TrialResult run_trial(const Scenario& scenario, const Trial& trial, Interruptions& interruptions) {
    Overlay overlay(read_subnet());
    Timeline timeline(scenario, overlay);
    if (scenario.checks)
        overlay.reserve_checks();
    if (trial.reserve)
        trial.reserve(overlay);
    if (::access(module_file("remove").c_str(), W_OK) != 0)
        throw std::runtime_error("only root can change the subnet");

    const Guardian guardian(overlay);
    const Watch watch{scenario, trial, interruptions, guardian.pid()};
    TrialResult result;
    try {
        overlay.turn_checks_on();
        timeline.start(is_descendant);
        if (trial.before)
            trial.before();
        result = watch.run(trial.command, &timeline);
        if (trial.after)
            trial.after();
        result.idle_steps = timeline.idle_steps();
        result.findings = overlay.new_findings();
    } catch (...) {
        overlay.restore();
        throw;
    }
    result.restored = overlay.restore();
    if (result.restored)
        overlay.await_links();

    verify(result, watch);
    weigh_findings(result, trial);
    return result;
}

} // namespace softhca::tools

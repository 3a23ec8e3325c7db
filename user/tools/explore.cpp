// SPDX-License-Identifier: MIT
// The subcommand explore. Each run plays the very text that would be saved to replay it.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <sstream>

#include <fmt/ranges.h>

#include "exploration.hpp"
#include "fault_points.hpp"
#include "table.hpp"

namespace softhca::tools {
namespace {

using namespace std::literals;
namespace fs = std::filesystem;

/// Unless the user says otherwise, a run may take so many times the first, and so much more. A
/// CM that has lost a message waits for seconds.
constexpr int slowdown_allowed = 5;
constexpr auto time_for_retries = 20s;

struct Settings {
    std::uint64_t runs;
    std::uint64_t seed;
    std::optional<std::chrono::nanoseconds> timeout{};
    std::set<std::string_view> kinds{};
    bool checks;
    fs::path folder;
};

Settings parse_settings(const Options& options) {
    Settings settings{.runs = parse_number("--runs", option(options, "runs").value_or("100")),
                      .seed = parse_number("--seed", option(options, "seed").value_or("0")),
                      .checks = parse_switch("--checks", option(options, "checks").value_or("on")),
                      .folder = option(options, "output").value_or("softhca-explore")};
    if (const auto timeout = option(options, "timeout"))
        settings.timeout = parse_time("--timeout", *timeout, longest_wait);
    if (const auto only = option(options, "only")) {
        std::istringstream words(*only + ',');
        for (std::string word; std::getline(words, word, ',');)
            settings.kinds.insert(parse_choice("--only", word, point_kinds));
    } else {
        settings.kinds.insert(point_kinds.begin(), point_kinds.end());
    }
    return settings;
}

void save(const fs::path& file, const std::string& text) {
    std::ofstream stream(file);
    if (!(stream << text << std::flush))
        fail("write", file, errno);
}

class Explorer {
public:
    Explorer(Settings settings, Trial trial)
        : settings_(std::move(settings)), trial_(std::move(trial)),
          log_(settings_.folder / fmt::format("run-{}.log", ::getpid())), found_{trial_.command,
                                                                                 settings_.seed} {
        std::error_code error;
        made_folder_ = fs::create_directories(settings_.folder, error);
        if (error)
            fail("create", settings_.folder, error.value());
    }
    Explorer(const Explorer&) = delete;
    Explorer& operator=(const Explorer&) = delete;
    ~Explorer() {
        std::error_code ignored;
        fs::remove(log_, ignored);
        if (made_folder_)
            fs::remove(settings_.folder, ignored); // only if it is empty
    }

    Exploration explore() {
        const std::vector<Series> series = learn();
        Sampler sampler(series, settings_.seed);
        for (std::uint64_t done = 0;
             done < settings_.runs && sampler.left() != 0 && found_.interruption == 0;) {
            const auto total = done + std::min(settings_.runs - done, sampler.left());
            const FaultPoint point = sampler.next();
            const ExploredRun run = attempt(sampler.kind(), point, trial_);
            if (found_.interruption != 0)
                break;
            note(fmt::format("[{}/{}] {}: {}", ++done, total, run.fault, summary_of(run)));
            // Its neighbours would most likely show the same bug.
            if (run.result.is_bug())
                sampler.abandon();
        }
        return found_;
    }

private:
    /// Runs the command with no fault, and returns the points that are to be tried.
    std::vector<Series> learn() {
        Census census;
        Trial counted = trial_;
        counted.reserve = [&](Overlay& overlay) { census.reserve(overlay); };
        counted.before = [&] { census.start(); };
        counted.after = [&] { census.finish(); };
        const ExploredRun first = attempt("none", std::nullopt, counted);
        if (found_.interruption != 0)
            return {};

        const TrialResult& result = first.result;
        if (result.status != 0 || (result.is_bug() && result.verdict != Verdict::finding))
            throw std::runtime_error(
                fmt::format("the command fails with no fault ({}); its output is in {}",
                            result.detail, result.is_bug() ? first.log : keep_log("no-fault")));
        if (census.series().empty())
            throw std::runtime_error("the command used no softhca HCA; try 'softhca run' in front");
        for (const std::string& finding : result.findings)
            trial_.known_findings.insert(kind_of_finding(finding));
        found_.timeout = settings_.timeout.value_or(
            std::chrono::ceil<std::chrono::seconds>(slowdown_allowed * result.duration) +
            time_for_retries);
        settings_.timeout = std::min<std::chrono::nanoseconds>(found_.timeout, longest_wait);

        std::vector<Series> series = census.series();
        std::erase_if(series,
                      [&](const Series& each) { return !settings_.kinds.contains(each.kind); });
        for (const Series& each : series)
            found_.points[each.kind] += each.size;
        std::vector<std::string> counts;
        for (const auto kind : point_kinds)
            if (settings_.kinds.contains(kind))
                counts.push_back(fmt::format("{} {}", kind, found_.points[kind]));
        note(fmt::format("fault points: {}; a run may take {}", fmt::join(counts, ", "),
                         format_span(found_.timeout)));
        return series;
    }

    ExploredRun attempt(std::string_view kind, const std::optional<FaultPoint>& point,
                        Trial trial) {
        const std::string text = scenario_text(point, settings_.checks, settings_.timeout);
        const detail::Fd log(::open(log_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
        if (!log)
            fail("write", log_, errno);
        trial.output = log.get();

        ExploredRun run{kind, point ? point->description : "no fault",
                        run_trial(parse_scenario(text, "scenario"), trial, interruptions_)};
        if (!run.result.restored)
            throw std::runtime_error("cannot go on in a subnet that has changed");
        found_.interruption = run.result.interruption;
        if (found_.interruption != 0)
            return run;

        if (run.result.is_bug()) {
            run.log = keep_log(fmt::format("{} {}", run.result.name(), run.fault));
            run.scenario = fs::path(run.log).replace_extension(".yaml");
            save(run.scenario,
                 fmt::format("# {}: {}\n# {}\n{}", run.result.name(), printable(run.fault),
                             printable(quoted(trial.command)), text));
        }
        return found_.runs.emplace_back(run);
    }

    /// Gives the last run's output a name that no earlier file has, nor its scenario.
    std::string keep_log(std::string stem) const {
        std::ranges::replace_if(
            stem, [](unsigned char letter) { return !std::isalnum(letter); }, '-');
        fs::path file = settings_.folder / (stem + ".log");
        for (int copy = 2;
             fs::exists(file) || fs::exists(fs::path(file).replace_extension(".yaml"));)
            file = settings_.folder / fmt::format("{}-{}.log", stem, copy++);
        fs::rename(log_, file);
        return file;
    }

    Settings settings_;
    Trial trial_;
    fs::path log_;
    bool made_folder_ = false;
    Interruptions interruptions_;
    Exploration found_;
};

int explore(const Options& options, const CommandLine& command) {
    Settings settings = parse_settings(options);
    if (command.empty())
        throw std::runtime_error("give the command to run after --");
    require_module();
    const auto verify = option(options, "verify");
    Explorer explorer(std::move(settings), {command, verify});
    const auto junit = option(options, "junit");
    // Now, and not after an hour of runs.
    if (junit && !std::ofstream(*junit, std::ios::app))
        fail("write", *junit, errno);

    const Exploration found = explorer.explore();
    if (options.contains("json"))
        print_exploration_json(found);
    else
        print_exploration(found, verify);
    if (junit)
        save(*junit, junit_text(found));
    if (found.interruption != 0)
        return status_signalled + found.interruption;
    return found.count_bugs() == 0 ? 0 : 1;
}

} // namespace

Subcommand explore_subcommand() {
    return {
        "explore",
        "Run a command again and again, with one fault each time, to find its bugs",
        "  softhca explore -- ./test\n"
        "  softhca explore --runs 500 --verify 'cmp out expected' --junit out.xml -- ./copy\n"
        "  softhca explore --only cm,links --timeout 1min -- softhca run -- mpirun -n 2 ./app\n\n"
        "The exit status is 1 if there is a bug: a crash, a hang, a finding or a wrong result.",
        {{"--runs", "N", "The most runs with a fault (100)"},
         {"--timeout", "TIME", "A longer run is a hang (20s and 5 times the first run)"},
         {"--seed", "N", "Chooses the fault points, if there are more than runs (0)"},
         {"--verify", "COMMAND", "A shell command that tests the result of a successful run"},
         {"--only", "KINDS", "Some of packets, cm, objects, qps, cqs and links, with commas"},
         {"--checks", "on|off", "Whether the checks look for bugs that hardware hides (on)"},
         {"--output", "FOLDER", "For each bug's scenario and output (softhca-explore)"},
         {"--junit", "FILE", "Also write a JUnit report"},
         {"--json", nullptr, "Print the report as JSON"}},
        true,
        explore};
}

} // namespace softhca::tools

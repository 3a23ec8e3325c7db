// SPDX-License-Identifier: MIT
#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "exploration.hpp"
#include "table.hpp"

namespace softhca::tools {
namespace {

constexpr unsigned report_version = 1;

double seconds_of(std::chrono::nanoseconds span) {
    return std::chrono::duration<double>(span).count();
}

std::string shell_word(const std::string& word) {
    const auto is_plain = [](unsigned char letter) {
        return std::isalnum(letter) != 0 ||
               std::string_view("%+,-./:=@_").find(static_cast<char>(letter)) != std::string::npos;
    };
    if (!word.empty() && std::ranges::all_of(word, is_plain))
        return word;
    std::string text = "'";
    for (const char letter : word)
        text += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
    return text + "'";
}

std::string xml(std::string_view text) {
    std::string escaped;
    for (const char letter : printable(text))
        escaped += std::string_view("<>&\"").find(letter) == std::string::npos
                       ? std::string(1, letter)
                       : fmt::format("&#{};", static_cast<int>(letter));
    return escaped;
}

} // namespace

std::size_t Exploration::count_bugs() const {
    return static_cast<std::size_t>(
        std::ranges::count_if(runs, [](const ExploredRun& run) { return run.result.is_bug(); }));
}

std::string quoted(const CommandLine& command) {
    CommandLine words;
    std::ranges::transform(command, std::back_inserter(words), shell_word);
    return fmt::to_string(fmt::join(words, " "));
}

std::string summary_of(const ExploredRun& run) {
    if (!run.reached() && !run.result.is_bug())
        return "not reached";
    return std::string(run.result.name());
}

void print_exploration(const Exploration& exploration, const std::optional<std::string>& verify) {
    std::map<std::string, std::size_t> tally;
    for (const ExploredRun& run : exploration.runs) {
        ++tally[summary_of(run)];
        if (!run.result.is_bug())
            continue;
        CommandLine replay{"softhca", "scenario", run.scenario};
        if (verify)
            replay.insert(replay.end(), {"--verify", *verify});
        replay.emplace_back("--");
        replay.insert(replay.end(), exploration.command.begin(), exploration.command.end());
        fmt::print("{}: {}\n  {}\n  output: {}\n  replay: {}\n\n", run.result.name(),
                   printable(run.fault), printable(run.result.detail), printable(run.log),
                   printable(quoted(replay)));
    }

    std::vector<std::string> parts;
    parts.reserve(tally.size());
    for (const auto& [verdict, count] : tally)
        parts.push_back(fmt::format("{} {}", verdict, count));
    const std::size_t bugs = exploration.count_bugs();
    fmt::print("{} bug{} in {} runs: {}\n", bugs, bugs == 1 ? "" : "s", exploration.runs.size(),
               fmt::join(parts, ", "));
}

void print_exploration_json(const Exploration& exploration) {
    using Json = nlohmann::ordered_json;
    Json all{{"version", report_version},
             {"command", exploration.command},
             {"seed", std::to_string(exploration.seed)}, // many readers would round 64 bits
             {"timeout_seconds", seconds_of(exploration.timeout)},
             {"interrupted", exploration.interruption != 0},
             {"points", Json::object()},
             {"bugs", exploration.count_bugs()},
             {"runs", Json::array()}};
    for (const auto& [kind, count] : exploration.points)
        all["points"][std::string(kind)] = count;
    for (const ExploredRun& run : exploration.runs) {
        Json entry{{"kind", run.kind},
                   {"fault", run.fault},
                   {"reached", run.reached()},
                   {"verdict", run.result.name()},
                   {"bug", run.result.is_bug()},
                   {"detail", run.result.detail},
                   {"status", run.result.status},
                   {"seconds", seconds_of(run.result.duration)}};
        if (run.result.is_bug())
            entry.update({{"scenario", run.scenario}, {"log", run.log}});
        all["runs"].push_back(entry);
    }
    print_json(all);
}

std::string junit_text(const Exploration& exploration) {
    std::string cases;
    std::size_t skipped = 0;
    for (const ExploredRun& run : exploration.runs) {
        std::string body;
        if (run.result.is_bug()) {
            body = fmt::format(R"(<failure type="{}" message="{}">{}</failure>)", run.result.name(),
                               xml(run.result.detail), xml("replay with " + run.scenario));
        } else if (!run.reached()) {
            body = fmt::format(R"(<skipped message="{}"/>)", xml(run.result.idle_steps.front()));
            ++skipped;
        }
        cases += fmt::format(R"(  <testcase classname="{}" name="{}" time="{:.3f}">{}</testcase>)"
                             "\n",
                             run.kind, xml(run.fault), seconds_of(run.result.duration), body);
    }
    return fmt::format(R"(<?xml version="1.0" encoding="UTF-8"?>)"
                       "\n"
                       R"(<testsuite name="{}" tests="{}" failures="{}" skipped="{}">)"
                       "\n{}</testsuite>\n",
                       xml("softhca explore -- " + quoted(exploration.command)),
                       exploration.runs.size(), exploration.count_bugs(), skipped, cases);
}

} // namespace softhca::tools

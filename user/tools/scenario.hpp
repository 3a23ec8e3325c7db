// SPDX-License-Identifier: MIT
// A timeline of faults, as its file gives it: docs/reference/scenario-files.md.
#pragma once

#include <variant>

#include "injections.hpp"
#include "link_settings.hpp"

namespace softhca::tools {

inline constexpr unsigned scenario_version = 1;

/// A mapping of the file, with its keys spelled as the command's options.
struct Section {
    std::string file;
    int line = 0;
    Options options{};
    std::map<std::string, int, std::less<>> lines{};

    /// Calls `use`, and adds to its complaint the line of the key at fault.
    void blame(const std::function<void()>& use) const;
};

/// The packet that starts a step.
struct Trigger {
    Section section;
    Numbers filters{};
};

struct Step {
    using Rules = std::vector<Numbers>;
    using HcaLimits = Options;

    /// Its "name" is what the step acts on.
    Section section;
    std::variant<Rules, Injection, LinkChange, HcaLimits> action{};
    /// From the start of the command, unless there is a trigger.
    std::chrono::nanoseconds start{};
    std::optional<Trigger> trigger{};
    std::optional<std::chrono::nanoseconds> length{};
};

struct Scenario {
    bool checks = false;
    std::optional<std::chrono::nanoseconds> timeout{};
    std::vector<Step> steps{};
};

/// Checks all that can be checked without a subnet. A complaint starts with "FILE:LINE: ".
Scenario parse_scenario(const std::string& text, const std::string& file);
Scenario read_scenario(const std::string& file);

} // namespace softhca::tools

// SPDX-License-Identifier: MIT
// The layout of --help. The man page and the shell's completion are derived from it, so it must not
// follow CLI11's own, which differs between releases. Only main.cpp includes this file.
#pragma once

#include <string>

#include <CLI/CLI.hpp>
#include <fmt/format.h>

namespace softhca::tools {

class HelpLayout : public CLI::FormatterBase {
public:
    std::string make_help(const CLI::App* app, std::string name,
                          CLI::AppFormatMode /*mode*/) const override {
        std::string usage = name + " [OPTIONS]";
        std::string positionals;
        std::string options;
        for (const auto* option : app->get_options()) {
            if (option->nonpositional()) {
                options += entry(option->get_name(false, true), *option);
                continue;
            }
            const std::string word = option->get_name(true) + (repeats(*option) ? "..." : "");
            usage += option->get_required() ? " " + word : " [" + word + "]";
            positionals += entry(option->get_name(true), *option);
        }

        std::string subcommands;
        for (const auto* command : app->get_subcommands({}))
            subcommands += row(command->get_name(), command->get_description());
        if (!subcommands.empty())
            usage += app->get_require_subcommand_min() == 0 ? " [SUBCOMMAND]" : " SUBCOMMAND";

        return fmt::format("{}\nUsage: {}\n{}{}{}\n{}\n", app->get_description(), usage,
                           section("Positionals", positionals), section("Options", options),
                           section("Subcommands", subcommands), app->get_footer());
    }

private:
    static bool repeats(const CLI::Option& option) { return option.get_expected_max() > 1; }

    static std::string entry(std::string term, const CLI::Option& option) {
        if (option.get_expected_max() != 0 && !option.get_type_name().empty())
            term += " " + option.get_type_name();
        if (repeats(option))
            term += " ...";
        if (option.get_required())
            term += " REQUIRED";
        return row(term, option.get_description());
    }

    static std::string row(const std::string& term, const std::string& text) {
        return fmt::format("  {:26}  {}\n", term, text);
    }

    static std::string section(const char* heading, const std::string& rows) {
        return rows.empty() ? "" : fmt::format("\n{}:\n{}", heading, rows);
    }
};

} // namespace softhca::tools

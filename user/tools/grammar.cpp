// SPDX-License-Identifier: MIT
#include "grammar.hpp"

#include "exploration.hpp"
#include "limits.hpp"
#include "play.hpp"

namespace softhca::tools {

std::vector<Subcommand> tabled_subcommands() {
    return {limits_subcommand(), scenario_subcommand(), explore_subcommand()};
}

} // namespace softhca::tools

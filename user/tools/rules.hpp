// SPDX-License-Identifier: MIT
// Fault rules, from the options that describe them to the ports that hold them.
#pragma once

#include <array>
#include <string_view>

#include "grammar.hpp"
#include "topology.hpp"

namespace softhca::tools {

// These three are in the order of the module's enums. Users do not add its last two actions.
inline constexpr std::array<std::string_view, SOFTHCA_PAUSE + 1> action_names{
    "drop", "duplicate", "delay", "reorder", "corrupt", "slow-paging", "count", "pause"};
inline constexpr std::span fault_actions = std::span(action_names).first<SOFTHCA_COUNT>();
inline constexpr std::array<std::string_view, 2> direction_names{"tx", "rx"};
inline constexpr std::array<std::string_view, SOFTHCA_PKT_ATOMIC_ACK + 1> opcode_names{
    "send",  "write",        "read",          "cmp_swap", "fetch_add",
    "flush", "atomic_write", "read_response", "ack",      "atomic_ack"};
/// In the order of their AttributeIDs.
inline constexpr std::array<std::string_view, 11> cm_message_names{
    "req", "mra", "rej", "rep", "rtu", "dreq", "drep", "sidr_req", "sidr_rep", "lap", "apr"};

/// Of anything that is planned ahead.
inline constexpr std::chrono::hours longest_wait{24};

/// The options that choose packets.
Parameters filter_parameters();
/// The actions, and the options that say when they hit.
Parameters action_parameters();
/// What the filters take, for the help text.
std::string filter_names();

/// All but the peer, which only a subnet can tell.
Numbers parse_filters(const Options& options);
/// A rule for each action among `options`, likewise.
std::vector<Numbers> parse_rules(const Options& options);

using PlacedRules = std::map<Place, std::vector<Numbers>>;

/// Fits `rules` to the name, port and peer in `options`.
PlacedRules place_rules(const Topology& topology, const Options& options,
                        const std::vector<Numbers>& rules);
/// Whether a port can hold all of these.
bool rules_fit(const std::vector<Numbers>& rules);
/// Adds nothing unless every port has room, as far as `topology` knows.
void add_rules(const Topology& topology, const PlacedRules& placed);
inline bool has_tag(const Numbers& rule, std::uint64_t tag) {
    const auto found = rule.find(SOFTHCA_RULE_TAG);
    return found != rule.end() && found->second == tag;
}
/// From every port. What they hold is delivered.
void remove_tagged_rules(std::uint64_t tag);

} // namespace softhca::tools

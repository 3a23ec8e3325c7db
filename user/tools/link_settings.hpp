// SPDX-License-Identifier: MIT
// What can be set of a link, from the options to the module. Settings are Numbers, by SOFTHCA_A_*.
#pragma once

#include "grammar.hpp"
#include "topology.hpp"

namespace softhca::tools {

/// A link goes down `count` times.
struct Flap {
    std::chrono::nanoseconds down;
    std::chrono::nanoseconds up;
    std::uint64_t count;
};

struct LinkChange {
    Numbers settings{};
    std::optional<Flap> flap{};
    /// Of the whole subnet.
    std::optional<std::uint32_t> scale{};
};

/// The options that parse_link_change() reads, besides the state.
Parameters link_parameters();
LinkChange parse_link_change(const Options& options);
/// The ports that the name and port in `options` stand for. "all" gives one end of every cable.
std::vector<Place> choose_links(const Topology& topology, const Options& options);

/// The present values of the settings that `changed` would alter.
Numbers settings_before(const Port& port, const Numbers& changed);
/// Does to `settings` what the module would.
void overlay_settings(Numbers& settings, const Numbers& changed);
/// The ports of one node change together. `counters` are by their number.
void set_links(const Topology& topology, const std::vector<Place>& places, const Numbers& settings,
               const Numbers& counters = {});

std::uint32_t read_scale();
void write_scale(std::uint32_t scale);

} // namespace softhca::tools

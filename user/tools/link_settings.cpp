// SPDX-License-Identifier: MIT
#include "link_settings.hpp"

#include <algorithm>

#include "netlink.hpp"
#include "rules.hpp"
#include "subnet.hpp"

namespace softhca::tools {
namespace {

using namespace std::literals;

constexpr std::array states{"up"sv, "down"sv, "flap"sv};
constexpr std::array<unsigned, 3> timing_attributes{SOFTHCA_A_RATE, SOFTHCA_A_LATENCY,
                                                    SOFTHCA_A_JITTER};

std::uint64_t parse_latency(std::string_view what, std::string_view text) {
    constexpr auto most =
        std::chrono::floor<std::chrono::seconds>(std::chrono::nanoseconds(SOFTHCA_MAX_LATENCY));
    return static_cast<std::uint64_t>(parse_span(what, text, most).count());
}

Numbers parse_timing(const Options& options) {
    Numbers timing;
    if (const auto rate = option(options, "rate"))
        timing[SOFTHCA_A_RATE] =
            normalised(*rate) == "auto"
                ? 0
                : parse_bit_rate("--rate", *rate, SOFTHCA_MIN_RATE, SOFTHCA_MAX_RATE);
    if (const auto latency = option(options, "latency"))
        timing[SOFTHCA_A_LATENCY] = parse_latency("--latency", *latency);
    if (const auto jitter = option(options, "jitter"))
        timing[SOFTHCA_A_JITTER] = parse_latency("--jitter", *jitter);

    if (timing.empty() && !options.contains("timed"))
        return timing;
    const bool timed = parse_switch("--timed", option(options, "timed").value_or("on"));
    if (!timed && !timing.empty())
        throw BadValue("--timed", "only a timed link has a rate, a latency or jitter");
    timing[SOFTHCA_A_TIMED] = timed ? 1 : 0;
    return timing;
}

Flap parse_flap(const Options& options) {
    return {parse_time("--down", option(options, "down").value_or("1s"), longest_wait),
            parse_time("--up", option(options, "up").value_or("1s"), longest_wait),
            parse_number("--count", option(options, "count").value_or("1"), 1)};
}

} // namespace

Parameters link_parameters() {
    return {{"--width", "WIDTH", "1x, 2x, 4x, 8x or 12x"},
            {"--speed", "SPEED", "SDR, DDR, QDR, FDR10, FDR, EDR, HDR or NDR"},
            {"--mtu", "BYTES", "256, 512, 1024, 2048 or 4096"},
            {"--timed", "on|off", "Whether packets take time to cross it. The next three imply on"},
            {"--rate", "RATE", "As in 400Mb/s; auto follows the width and the speed (auto)"},
            {"--latency", "TIME", "One way, as in 500us (0)"},
            {"--jitter", "TIME", "The most that chance adds to the latency (0)"},
            {"--scale", "N", "With all: divide every rate that is auto, and static rates (1)"},
            {"--down", "TIME", "With flap: how long the link is down each time (1s)"},
            {"--up", "TIME", "With flap: how long it is up in between (1s)"},
            {"--count", "N", "With flap: how often it goes down (1)"}};
}

LinkChange parse_link_change(const Options& options) {
    LinkChange change{parse_timing(options)};
    if (const auto text = option(options, "state")) {
        const auto state = parse_choice("state", *text, states);
        if (state == "flap")
            change.flap = parse_flap(options);
        else
            change.settings[SOFTHCA_A_CUT] = state == "down" ? 1 : 0;
    }
    for (const std::string name : {"down", "up", "count"})
        if (!change.flap && options.contains(name))
            throw BadValue("--" + name, "it goes only with the state flap");

    if (const auto width = option(options, "width"))
        change.settings[SOFTHCA_A_WIDTH] = parse_link_choice("width", *width, link_widths);
    if (const auto speed = option(options, "speed"))
        change.settings[SOFTHCA_A_SPEED] = parse_link_choice("speed", *speed, link_speeds);
    if (const auto mtu = option(options, "mtu"))
        change.settings[SOFTHCA_A_MTU] = parse_link_choice("mtu", *mtu, link_mtus);
    if (const auto scale = option(options, "scale")) {
        if (normalised(options.at("name")) != "all")
            throw BadValue("--scale", "it is the whole subnet's, so name the link 'all'");
        change.scale =
            static_cast<std::uint32_t>(parse_number("--scale", *scale, 1, SOFTHCA_MAX_SCALE));
    }
    return change;
}

std::vector<Place> choose_links(const Topology& topology, const Options& options) {
    std::vector<Place> places;
    if (options.contains("port") || !topology.means_all(options.at("name"))) {
        const Selection chosen = topology.select(options.at("name"), option(options, "port"));
        for (const std::size_t port : chosen.ports)
            places.push_back({chosen.node, port});
        return places;
    }

    for (const Place& end : topology.cables()) {
        const Place other = topology.at(end).peer.value_or(end);
        const Node& near = topology.nodes[end.node];
        const Node& far = topology.nodes[other.node];
        // Users know a link by its HCA, and only this host's end can be changed.
        if (!near.hidden && !far.hidden)
            places.push_back(near.remote || (near.is_switch() && !far.is_switch()) ? other : end);
    }
    return places;
}

Numbers settings_before(const Port& port, const Numbers& changed) {
    Numbers before{{SOFTHCA_A_CUT, port.cut ? 1 : 0},
                   {SOFTHCA_A_WIDTH, port.limits.width},
                   {SOFTHCA_A_SPEED, port.limits.speed},
                   {SOFTHCA_A_MTU, port.limits.mtu}};
    std::erase_if(before, [&](const auto& setting) { return !changed.contains(setting.first); });
    if (changed.contains(SOFTHCA_A_TIMED)) {
        before[SOFTHCA_A_TIMED] = port.timing.empty() ? 0 : 1;
        for (const unsigned type : timing_attributes)
            before[type] = port.timing.empty() ? 0 : port.timing.at(type);
    }
    return before;
}

void overlay_settings(Numbers& settings, const Numbers& changed) {
    for (const auto& [type, value] : changed) {
        settings[type] = value;
        if (type == SOFTHCA_A_TIMED && value == 0)
            for (const unsigned forgotten : timing_attributes)
                settings[forgotten] = 0;
    }
}

void set_links(const Topology& topology, const std::vector<Place>& places, const Numbers& settings,
               const Numbers& counters) {
    std::map<std::size_t, std::vector<std::size_t>> ports_of;
    for (const Place& place : places)
        ports_of[place.node].push_back(place.port);

    for (const auto& [node, ports] : ports_of) {
        Request request(SOFTHCA_CMD_SET_PORT);
        request.number(SOFTHCA_A_NODE, topology.nodes[node].guid);
        for (const std::size_t port : ports)
            request.number(SOFTHCA_A_PORT, static_cast<std::uint8_t>(port));
        for (const auto& [type, value] : settings) {
            if (std::ranges::count(timing_attributes, type) == 0)
                request.number(type, static_cast<std::uint8_t>(value));
            else if (settings.at(SOFTHCA_A_TIMED) != 0)
                request.number(type, value);
        }
        if (!counters.empty())
            request.nest(SOFTHCA_A_COUNTERS, [&] {
                for (const auto& [counter, value] : counters)
                    request.number(SOFTHCA_A_FIRST_COUNTER + counter, value);
            });
        request.send("change the link");
    }
}

std::uint32_t read_scale() {
    std::uint32_t scale = 1;
    Request(SOFTHCA_CMD_GET_SCALE).ask([&](const Attributes& reply) {
        scale = reply.number<std::uint32_t>(SOFTHCA_A_SCALE);
    });
    return scale;
}

void write_scale(std::uint32_t scale) {
    Request(SOFTHCA_CMD_SET_SCALE).number(SOFTHCA_A_SCALE, scale).send("set the scale");
}

} // namespace softhca::tools

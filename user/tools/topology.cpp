// SPDX-License-Identifier: MIT
#include "topology.hpp"

#include <algorithm>
#include <charconv>
#include <functional>
#include <stdexcept>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "values.hpp"

namespace softhca::tools {
namespace {

constexpr std::size_t most_listed = 8;

/// Takes "0x2c9...", sixteen digits, or sysfs's four groups. 0 if it is none of those.
std::uint64_t guid_in(std::string text) {
    std::erase(text, ':');
    const bool prefixed = text.starts_with("0x");
    if (!prefixed && text.size() != 16)
        return 0;
    std::uint64_t guid = 0;
    const char* end = text.data() + text.size();
    return std::from_chars(text.data() + (prefixed ? 2 : 0), end, guid, 16).ptr == end ? guid : 0;
}

bool has_port_guid(const Node& node, std::uint64_t guid) {
    return std::ranges::find(node.ports, guid, &Port::guid) != node.ports.end();
}

[[noreturn]] void refuse_unknown(const Topology& topology, const std::string& text) {
    std::vector<std::string> hcas;
    for (const Node& node : topology.nodes)
        if (!node.hca.empty())
            hcas.push_back(node.hca);
    throw std::runtime_error(
        fmt::format("no softhca HCA or other node is named '{}'; {}, or see 'softhca topo'", text,
                    hcas.empty() ? "create one with 'softhca add'"
                                 : fmt::format("choose from {}", fmt::join(hcas, ", "))));
}

} // namespace

std::uint8_t parse_link_choice(std::string_view what, std::string_view text,
                               std::span<const LinkChoice> choices) {
    std::vector<std::string_view> names;
    for (const auto& choice : choices)
        names.push_back(choice.name);
    return std::ranges::find(choices, parse_choice(what, text, names), &LinkChoice::name)->code;
}

const LinkChoice& link_choice(std::uint8_t code, std::span<const LinkChoice> choices) {
    const auto found = std::ranges::find(choices, code, &LinkChoice::code);
    if (found == choices.end())
        throw std::runtime_error("the loaded module is newer than this command");
    return *found;
}

std::string_view Port::state_name() const {
    constexpr std::array<std::string_view, 5> names{"NOP", "DOWN", "INIT", "ARMED", "ACTIVE"};
    return names.at(state);
}

std::string Port::rate() const {
    const LinkChoice& width = link_choice(active.width, link_widths);
    const LinkChoice& speed = link_choice(active.speed, link_speeds);
    return fmt::format("{:g} Gb/sec ({:g}X {})", width.worth * speed.worth, width.worth,
                       speed.name);
}

std::string Node::usual_id() const {
    return fmt::format("{}-{:016x}", std::string_view("?HSR").at(type), guid);
}

std::string Node::name() const {
    if (!hca.empty())
        return hca;
    return description.empty() ? id() : description;
}

std::size_t Topology::count_switches() const {
    return static_cast<std::size_t>(std::ranges::count_if(
        nodes, [](const Node& node) { return node.is_switch() && !node.remote; }));
}

void Topology::connect(const Place& one, const Place& other, const Limits& limits) {
    at(one).peer = other;
    at(other).peer = one;
    at(one).limits = at(other).limits = limits;
}

std::vector<Place> Topology::cables() const {
    std::vector<Place> ends;
    for (Place place; place.node < nodes.size(); ++place.node)
        for (place.port = 1; place.port < nodes[place.node].ports.size(); ++place.port)
            if (const auto& peer = at(place).peer; peer && place < *peer)
                ends.push_back(place);
    return ends;
}

std::string Topology::name(const Place& place) const {
    const Node& node = nodes.at(place.node);
    if (node.remote || (!node.is_switch() && node.port_count() == 1))
        return node.name();
    return fmt::format("{}:{}", node.name(), place.port);
}

std::optional<std::size_t> Topology::find(std::string_view text) const {
    const std::string plain = normalised(text);
    const std::uint64_t guid = guid_in(plain);
    if (text.ends_with('\r'))
        text.remove_suffix(1);

    // The surest ways come first. A description usually starts with its host's name.
    const std::function<bool(const Node&)> ways[] = {
        [&](const Node& node) { return node.hca == text; },
        [&](const Node& node) { return node.label == text; },
        [&](const Node& node) { return guid != 0 && node.guid == guid; },
        [&](const Node& node) { return guid != 0 && has_port_guid(node, guid); },
        [&](const Node& node) { return node.description == text; },
        [&](const Node& node) {
            return normalised(node.label) == plain || normalised(node.usual_id()) == plain;
        },
        // An HCA's name keeps its case.
        [&](const Node& node) {
            return node.description != node.hca && normalised(node.description) == plain;
        },
        [&](const Node& node) { return normalised(node.description).starts_with(plain + ' '); },
        [&](const Node& node) { return plain == "switch" && node.is_switch() && !node.remote; },
    };

    for (const auto& fits : ways) {
        std::vector<std::size_t> found;
        for (std::size_t index = 0; index < nodes.size() && !plain.empty(); ++index)
            if (!nodes[index].hidden && fits(nodes[index]))
                found.push_back(index);
        if (found.size() == 1)
            return found.front();
        if (found.empty())
            continue;

        std::vector<std::string> ids;
        for (std::size_t at = 0; at < std::min(found.size(), most_listed); ++at)
            ids.push_back(nodes[found[at]].id());
        throw std::runtime_error(fmt::format("'{}' fits {} nodes; name one by its id, such as {}",
                                             text, found.size(), fmt::join(ids, ", ")));
    }
    return std::nullopt;
}

Selection Topology::select(const std::string& text, const std::optional<std::string>& port) const {
    std::optional<std::string> number = port;
    std::optional<std::size_t> index = find(text);
    if (const auto colon = text.rfind(':'); !index && !port && colon != std::string::npos) {
        index = find(text.substr(0, colon));
        number = text.substr(colon + 1);
    }
    if (!index)
        refuse_unknown(*this, text);

    const Node& node = nodes[*index];
    if (const auto& near = node.ports.at(1).peer; node.remote && near && !number)
        return {near->node, {near->port}};
    if (number)
        return {
            *index,
            {static_cast<std::size_t>(parse_number("the port of " + node.name(), *number,
                                                   node.is_switch() ? 0 : 1, node.port_count()))}};

    Selection selection{.node = *index, .whole = true};
    for (std::size_t at = 1; at < node.ports.size(); ++at)
        if (node.ports[at].peer)
            selection.ports.push_back(at);
    if (selection.ports.empty())
        selection.ports.push_back(1);
    return selection;
}

bool Topology::means_all(std::string_view text) const {
    return normalised(text) == "all" && !find(text);
}

std::vector<Selection> Topology::select_many(const std::string& text,
                                             const std::optional<std::string>& port) const {
    if (!means_all(text))
        return {select(text, port)};
    std::vector<Selection> selections;
    for (const Node& node : nodes)
        if (!node.hca.empty())
            selections.push_back(select(node.hca, port));
    if (selections.empty())
        throw std::runtime_error("there is no HCA; create one with 'softhca add'");
    return selections;
}

} // namespace softhca::tools

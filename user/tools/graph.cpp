// SPDX-License-Identifier: MIT
#include "graph.hpp"

#include <algorithm>
#include <deque>
#include <tuple>

#include <fmt/format.h>

#include "table.hpp"

namespace softhca::tools {
namespace {

/// Beyond these, the simulated CAs of a switch are one shape, and so are switches of one kind.
constexpr std::size_t most_cas = 32;
constexpr std::size_t most_switches = 48;
constexpr std::size_t none = SIZE_MAX;

/// For a quoted label, in which Graphviz expands escapes and HTML's entities.
std::string dot_text(const std::string& name) {
    std::string text;
    for (const char letter : printable(name)) {
        if (letter == '"' || letter == '\\')
            text += '\\';
        text += letter;
        if (letter == '&')
            text += "amp;";
    }
    return text;
}

std::vector<Place> peers_of(const Node& node) {
    std::vector<Place> peers;
    for (const Port& port : node.ports)
        if (port.peer)
            peers.push_back(*port.peer);
    return peers;
}

/// Each node's distance from the nearest CA.
std::vector<std::size_t> find_levels(const Topology& topology) {
    std::vector<std::size_t> levels(topology.nodes.size(), none);
    std::deque<std::size_t> pending;
    for (std::size_t index = 0; index < levels.size(); ++index) {
        if (!topology.nodes[index].is_switch()) {
            levels[index] = 0;
            pending.push_back(index);
        }
    }
    for (; !pending.empty(); pending.pop_front()) {
        for (const Place& peer : peers_of(topology.nodes[pending.front()])) {
            if (levels[peer.node] == none) {
                levels[peer.node] = levels[pending.front()] + 1;
                pending.push_back(peer.node);
            }
        }
    }
    return levels;
}

/// For each switch, the first one that it reaches without going above the second level.
std::vector<std::size_t> find_pods(const Topology& topology,
                                   const std::vector<std::size_t>& levels) {
    std::vector<std::size_t> pods(levels.size(), none);
    for (std::size_t first = 0; first < pods.size(); ++first) {
        for (std::vector pending{first}; !pending.empty();) {
            const std::size_t index = pending.back();
            pending.pop_back();
            if (pods[index] != none || levels[index] == 0 || levels[index] > 2)
                continue;
            pods[index] = first;
            for (const Place& peer : peers_of(topology.nodes[index]))
                pending.push_back(peer.node);
        }
    }
    return pods;
}

/// For each node, the one whose shape stands for it. HCAs and their switches stand for themselves.
std::vector<std::size_t> merge_nodes(const Topology& topology) {
    const auto& nodes = topology.nodes;
    const std::size_t switches = topology.count_switches();
    const auto levels = find_levels(topology);
    const auto pods = find_pods(topology, levels);
    std::map<std::pair<std::size_t, std::size_t>, std::size_t> kinds;
    std::vector<std::size_t> shapes(nodes.size());

    for (std::size_t index = 0; index < nodes.size(); ++index) {
        const bool merged = nodes[index].is_switch() && switches > most_switches &&
                            std::ranges::all_of(peers_of(nodes[index]), [&](const Place& peer) {
                                return nodes[peer.node].hca.empty();
                            });
        shapes[index] =
            merged ? kinds.try_emplace({levels[index], pods[index]}, index).first->second : index;
    }
    for (std::size_t index = 0; index < nodes.size(); ++index) {
        const Node& node = nodes[index];
        if (node.is_switch() || !node.hca.empty() || nodes.size() - switches <= most_cas)
            continue;
        const auto peers = peers_of(node);
        const std::size_t home = peers.empty() ? none : shapes[peers.front().node];
        shapes[index] = kinds.try_emplace({0, home}, index).first->second;
    }
    return shapes;
}

class Drawing {
public:
    explicit Drawing(const Topology& topology)
        : topology_(topology), shapes_(merge_nodes(topology)),
          lone_switch_(topology.count_switches() == 1) {
        for (const std::size_t shape : shapes_)
            ++sizes_[shape];
    }

    void print_shapes() const {
        for (const auto& [index, size] : sizes_) {
            const Node& node = topology_.nodes[index];
            if (!node.hidden)
                fmt::print("  {} [{}label=\"{}\"{}];\n", id(index),
                           node.is_switch() ? "shape=box, " : "", label(node, size),
                           size > 1 ? ", peripheries=2" : "");
        }
    }

    void print_cables() const {
        // By their two shapes, and whether they are active.
        std::map<std::tuple<std::size_t, std::size_t, bool>, std::vector<Place>> bundles;
        for (Place end : topology_.cables()) {
            Place other = topology_.at(end).peer.value_or(end);
            if (topology_.nodes[end.node].hidden || topology_.nodes[other.node].hidden)
                continue;
            if (rank(other) < rank(end))
                std::swap(end, other);
            bundles[{shapes_[end.node], shapes_[other.node],
                     topology_.at(other).is_active() && topology_.at(end).is_active()}]
                .push_back(end);
        }

        for (const auto& [key, ends] : bundles) {
            const auto& [from, to, active] = key;
            const Port& port = topology_.at(ends.front());
            std::string text = active ? port.rate() : std::string(port.state_name());
            if (ends.size() > 1)
                text = active ? fmt::format("{} cables", ends.size())
                              : fmt::format("{} cables, {}", ends.size(), text);
            else if (active && !lone_switch_)
                text.clear();
            const bool numbered = ends.size() == 1 && lone_switch_;
            fmt::print("  {} -- {} [{}label=\"{}\", style={}];\n", id(from), id(to),
                       numbered ? fmt::format("taillabel={}, ", ends.front().port) : "", text,
                       active ? "solid" : "dashed");
        }
    }

private:
    /// Graphviz puts a cable's first end higher.
    std::pair<std::size_t, std::size_t> rank(const Place& place) const {
        return {topology_.nodes[place.node].remote ? none : none - levels_[place.node],
                shapes_[place.node]};
    }

    std::string id(std::size_t index) const {
        const Node& node = topology_.nodes[index];
        const auto peers = peers_of(node);
        if (lone_switch_ && node.is_switch() && !node.remote)
            return "switch";
        if (lone_switch_ && !peers.empty() && topology_.nodes[peers.front().node].is_switch())
            return fmt::format("port{}", peers.front().port);
        return fmt::format("node{}", index);
    }

    std::string label(const Node& node, std::size_t size) const {
        if (size > 1)
            return fmt::format("{} {}\\nsuch as {}", size, node.is_switch() ? "switches" : "CAs",
                               dot_text(node.name()));
        if (node.remote)
            return fmt::format("{}\\nhost {}", dot_text(node.name()), node.remote->host);
        return fmt::format("{}\\nLID {}",
                           lone_switch_ && node.is_switch() ? "switch" : dot_text(node.name()),
                           node.end_port(1).lid);
    }

    const Topology& topology_;
    std::vector<std::size_t> levels_ = find_levels(topology_);
    std::vector<std::size_t> shapes_;
    std::map<std::size_t, std::size_t> sizes_;
    bool lone_switch_;
};

} // namespace

void print_graph(const Topology& topology) {
    const Drawing drawing(topology);
    fmt::print("graph subnet {{\n");
    drawing.print_shapes();
    drawing.print_cables();
    fmt::print("}}\n");
}

} // namespace softhca::tools

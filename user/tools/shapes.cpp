// SPDX-License-Identifier: MIT
#include "shapes.hpp"

#include <sstream>
#include <stdexcept>

#include <fmt/format.h>

namespace softhca::tools {
namespace {

using Count = std::size_t;

constexpr std::uint64_t generated_guids = 0x0253'48c0'0000'0000;
/// ib_srpt cannot use a node GUID whose first byte is 0x02.
constexpr std::uint64_t node_guid_bit = std::uint64_t{1} << 58;
constexpr Count usual_radix = 64;

Count count_option(const Options& options, const std::string& name, Count usual, Count least,
                   Count most = SOFTHCA_MAX_NODES) {
    const auto given = option(options, name);
    return given ? static_cast<Count>(parse_number("--" + name, *given, least, most)) : usual;
}

Count rounded_up(Count amount, Count each) {
    return (amount + each - 1) / each;
}

/// Gives each new cable the lowest free port at both ends.
class Builder {
public:
    explicit Builder(const Options& options) {
        if (const auto width = option(options, "width"))
            limits_.width = parse_link_choice("--width", *width, link_widths);
        if (const auto speed = option(options, "speed"))
            limits_.speed = parse_link_choice("--speed", *speed, link_speeds);
    }

    /// Returns the index of the first.
    Count add_switches(std::string_view name, Count count, Count ports) {
        if (ports > SOFTHCA_MAX_NODE_PORTS)
            throw std::runtime_error(
                fmt::format("a switch would need {} ports, and the limit is {}", ports,
                            +SOFTHCA_MAX_NODE_PORTS));
        const Count first = topology_.nodes.size();
        for (Count number = 0; number < count; ++number)
            add(SOFTHCA_NODE_SWITCH, fmt::format("{}{}", name, number), ports);
        return first;
    }

    /// Spreads them evenly over the first `switches` nodes.
    void add_hosts(Count hosts, Count switches) {
        for (Count number = 0; number < hosts; ++number)
            connect(add(SOFTHCA_NODE_CA, fmt::format("host{}", number), 1),
                    number * switches / hosts);
    }

    void connect(Count one, Count other, Count cables = 1) {
        for (; cables > 0; --cables)
            topology_.connect({one, ++used_[one]}, {other, ++used_[other]}, limits_);
    }

    Topology finish() { return std::move(topology_); }

private:
    Count add(softhca_node_type type, std::string description, Count ports) {
        const Count index = topology_.nodes.size();
        ports_ += ports;
        if (index == SOFTHCA_MAX_NODES || ports_ > SOFTHCA_MAX_SUBNET_PORTS)
            throw std::runtime_error(
                fmt::format("that would pass the limit of {} nodes or {} ports", +SOFTHCA_MAX_NODES,
                            +SOFTHCA_MAX_SUBNET_PORTS));

        const std::uint64_t guid = generated_guids | index << 8;
        Node node{.type = type, .guid = guid, .description = std::move(description)};
        node.ports.resize(ports + 1);
        if (node.is_switch()) {
            node.ports[0].guid = guid;
        } else {
            node.guid |= node_guid_bit;
            node.ports[1].guid = guid + 1;
        }
        topology_.nodes.push_back(std::move(node));
        used_.push_back(0);
        return index;
    }

    Topology topology_;
    std::vector<Count> used_;
    Count ports_ = 0;
    Limits limits_;
};

Count capacity(Count radix, Count levels) {
    return levels == 2 ? radix * radix / 2 : radix * radix * radix / 4;
}

/// How many cables may join each of `below` switches to each one above, which leaves two of those.
Count parallel_cables(Count radix, Count below) {
    Count cables = std::min(radix / below, radix / 4);
    while (radix / 2 % cables != 0)
        --cables;
    return cables;
}

void build_two_levels(Builder& builder, Count hosts, Count radix) {
    const Count leaves = std::max<Count>(rounded_up(hosts, radix / 2), 2);
    const Count cables = parallel_cables(radix, leaves);
    const Count spines = radix / 2 / cables;

    builder.add_switches("leaf", leaves, radix);
    const Count first_spine = builder.add_switches("spine", spines, radix);
    builder.add_hosts(hosts, leaves);
    for (Count leaf = 0; leaf < leaves; ++leaf)
        for (Count spine = 0; spine < spines; ++spine)
            builder.connect(leaf, first_spine + spine, cables);
}

/// A pod is a tree of two levels. The n-th spines of all pods share a plane of core switches.
void build_three_levels(Builder& builder, Count hosts, Count radix) {
    const Count half = radix / 2;
    const Count pods = std::max<Count>(rounded_up(hosts, half * half), 2);
    const Count cables = parallel_cables(radix, pods);
    const Count plane = half / cables;

    builder.add_switches("leaf", pods * half, radix);
    const Count first_spine = builder.add_switches("spine", pods * half, radix);
    const Count first_core = builder.add_switches("core", half * plane, radix);
    builder.add_hosts(hosts, pods * half);
    for (Count leaf = 0; leaf < pods * half; ++leaf)
        for (Count spine = 0; spine < half; ++spine)
            builder.connect(leaf, first_spine + leaf / half * half + spine);
    for (Count spine = 0; spine < pods * half; ++spine)
        for (Count core = 0; core < plane; ++core)
            builder.connect(first_spine + spine, first_core + spine % half * plane + core, cables);
}

std::vector<Count> parse_dimensions(const std::string& text) {
    std::vector<Count> sizes;
    std::istringstream parts(normalised(text) + 'x');
    Count switches = 1;
    for (std::string part; std::getline(parts, part, 'x');) {
        sizes.push_back(static_cast<Count>(parse_number("--size", part, 2, SOFTHCA_MAX_NODES)));
        switches *= sizes.back();
        if (switches > SOFTHCA_MAX_NODES)
            throw std::runtime_error(
                fmt::format("--size: that would pass the limit of {} nodes", +SOFTHCA_MAX_NODES));
    }
    return sizes;
}

} // namespace

Topology make_fat_tree(const Options& options) {
    const Count hosts = count_option(options, "hosts", 8, 2);
    Count radix = count_option(options, "radix", 0, 4, SOFTHCA_MAX_NODE_PORTS);
    if (radix % 2 != 0)
        throw std::runtime_error("--radix must be even: half of a switch's ports lead up");
    const bool low = hosts <= capacity(radix != 0 ? radix : usual_radix, 2);
    const Count levels = count_option(options, "levels", low ? 2 : 3, 2, 3);

    if (radix == 0)
        for (radix = 4; capacity(radix, levels) < hosts;)
            radix += 4;
    if (capacity(radix, levels) < hosts)
        throw std::runtime_error(fmt::format("{} levels of switches with {} ports hold {} hosts",
                                             levels, radix, capacity(radix, levels)));

    Builder builder(options);
    (levels == 2 ? build_two_levels : build_three_levels)(builder, hosts, radix);
    return builder.finish();
}

Topology make_torus(const Options& options) {
    const std::vector<Count> sizes = parse_dimensions(option(options, "size").value_or("4x4"));
    const Count each = count_option(options, "hosts-per-switch", 1, 1);
    Count switches = 1;
    for (const Count size : sizes)
        switches *= size;

    Builder builder(options);
    builder.add_switches("switch", switches, each + 2 * sizes.size());
    builder.add_hosts(switches * each, switches);
    Count stride = 1;
    for (const Count size : sizes) {
        for (Count index = 0; index < switches; ++index) {
            const bool wraps = index / stride % size == size - 1;
            builder.connect(index, wraps ? index - (size - 1) * stride : index + stride);
        }
        stride *= size;
    }
    return builder.finish();
}

Topology make_dragonfly(const Options& options) {
    const Count groups = count_option(options, "groups", 5, 2);
    const Count size = count_option(options, "switches", 4, 1);
    const Count each = count_option(options, "hosts-per-switch", 1, 1);

    Builder builder(options);
    builder.add_switches("switch", groups * size, each + size - 1 + rounded_up(groups - 1, size));
    builder.add_hosts(groups * size * each, groups * size);
    for (Count index = 0; index < groups * size; ++index)
        for (Count other = index + 1; other % size != 0; ++other)
            builder.connect(index, other);
    // One cable joins each pair of groups, and a group deals those out to its switches in turn.
    for (Count group = 0; group < groups; ++group)
        for (Count other = group + 1; other < groups; ++other)
            builder.connect(group * size + (other - 1) % size, other * size + group % size);
    return builder.finish();
}

} // namespace softhca::tools

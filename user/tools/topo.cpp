// SPDX-License-Identifier: MIT
#include "topo.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <set>

#include <fmt/format.h>

#include "opensm.hpp"
#include "subnet.hpp"
#include "table.hpp"
#include "topology_file.hpp"

namespace softhca::tools {
namespace {

std::optional<std::size_t> first_cabled_port(const Node& node) {
    for (std::size_t number = 1; number < node.ports.size(); ++number)
        if (node.ports[number].peer)
            return number;
    return std::nullopt;
}

bool can_be_hca(const Node& node) {
    return node.type == SOFTHCA_NODE_CA && node.port_count() <= SOFTHCA_MAX_HCA_PORTS;
}

/// Returns the HCAs' nodes, in the order in which they were named.
std::vector<std::size_t> name_hcas(Topology& topology, const std::vector<std::string>& choices) {
    for (Node& node : topology.nodes)
        node.hca.clear();

    std::vector<std::size_t> hcas;
    std::vector<std::string> names;
    for (const std::string& choice : choices) {
        const std::size_t equals = choice.find('=');
        if (equals == std::string::npos)
            throw std::runtime_error(fmt::format("--hca: '{}' is not NAME=NODE", choice));
        const std::string wanted = choice.substr(equals + 1);
        const auto index = topology.find(wanted);
        if (!index)
            throw std::runtime_error(fmt::format(
                "--hca: no node in the file has the id, GUID or description '{}'", wanted));
        if (std::ranges::find(hcas, *index) != hcas.end())
            throw std::runtime_error(fmt::format("--hca: the node '{}' is named twice", wanted));
        hcas.push_back(*index);
        names.push_back(choice.substr(0, equals));
        if (names.back().empty())
            throw std::runtime_error(fmt::format("--hca: '{}' has no NAME", choice));
    }
    // Only now, so that no NODE is taken for an earlier NAME.
    for (std::size_t at = 0; at < hcas.size(); ++at)
        topology.nodes[hcas[at]].hca = names[at];
    return hcas;
}

/// Those that a saved file names. Without any, no program could reach the fabric.
std::vector<std::size_t> usual_hcas(Topology& topology) {
    std::vector<std::size_t> hcas;
    for (std::size_t index = 0; index < topology.nodes.size(); ++index)
        if (!topology.nodes[index].hca.empty())
            hcas.push_back(index);

    for (std::size_t index = 0; index < topology.nodes.size() && hcas.empty(); ++index) {
        if (Node& node = topology.nodes[index]; can_be_hca(node) && first_cabled_port(node)) {
            node.hca = "softhca0";
            hcas.push_back(index);
        }
    }
    return hcas;
}

void check_hcas(const Topology& topology, const std::vector<std::size_t>& hcas) {
    if (hcas.size() > SOFTHCA_MAX_HCAS)
        throw std::runtime_error(fmt::format("a subnet has at most {} HCAs", +SOFTHCA_MAX_HCAS));

    std::set<std::string> names;
    for (const std::size_t index : hcas) {
        const Node& node = topology.nodes[index];
        if (!is_hca_name(node.hca))
            throw std::runtime_error(
                fmt::format("'{}' is not a valid name: start with a letter, and use up to 63 "
                            "letters, digits, '_', '-' and '.'",
                            node.hca));
        if (!can_be_hca(node))
            throw std::runtime_error(fmt::format(
                "\"{}\" cannot be an HCA: only a CA with one port or two can", node.id()));
        if (!names.insert(node.hca).second)
            throw std::runtime_error(fmt::format("two HCAs are named '{}'", node.hca));
        if (Hca::is_another_drivers(node.hca))
            throw std::runtime_error(
                fmt::format("an RDMA device named '{}' exists already", node.hca));
    }
}

Place place_for_sm(const Topology& topology, const std::vector<std::size_t>& hcas) {
    for (const std::size_t index : hcas)
        if (const auto port = first_cabled_port(topology.nodes[index]))
            return {index, *port};
    throw std::runtime_error("--sm needs an HCA that has a cable");
}

void describe(const Topology& topology, const std::vector<std::size_t>& hcas) {
    const std::size_t switches = topology.count_switches();
    fmt::print("switches: {}, other nodes: {}, cables: {}\n", switches,
               topology.nodes.size() - switches, topology.cables().size());
    for (const std::size_t index : hcas) {
        const Node& node = topology.nodes[index];
        fmt::print("{} is {} \"{}\"\n", node.hca, printable(node.id()),
                   printable(node.description));
    }
}

/// opensm is stopped before its HCA goes, so a refusal must come before that.
void require_right(std::string_view action) {
    require_module();
    if (::geteuid() != 0)
        throw std::runtime_error(fmt::format("cannot {}: run as root", action));
}

} // namespace

void load_topology(const std::string& path, const std::vector<std::string>& choices, bool sm,
                   bool check) {
    Topology topology = read_topology_file(path);
    const auto hcas = choices.empty() ? usual_hcas(topology) : name_hcas(topology, choices);
    check_hcas(topology, hcas);
    const Place sm_place = sm ? place_for_sm(topology, hcas) : Place{};
    if (sm)
        require_opensm();
    if (check) {
        describe(topology, hcas);
        return;
    }

    require_right("load a topology");
    stop_opensm();
    replace_subnet(topology);
    describe(topology, hcas);
    flush_output();
    if (sm)
        start_opensm(topology, sm_place);
    else if (read_file(module_file("mad/sm")) != "master")
        fmt::print("the ports stay in INIT: an SM is needed. Run opensm, or load with --sm\n");
}

void reset_topology() {
    require_right("reset the topology");
    stop_opensm();
    Request(SOFTHCA_CMD_RESET).send("reset the topology");
}

void write_topology(const Topology& topology, const std::optional<std::string>& path) {
    const std::string text = format_topology(topology);
    if (!path || *path == "-") {
        fmt::print("{}", text);
        return;
    }
    std::ofstream file(*path);
    file << text;
    file.close();
    if (!file)
        fail("write to", *path, errno);
}

} // namespace softhca::tools

// SPDX-License-Identifier: MIT
#include "opensm.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <thread>
#include <unordered_set>

#include <fmt/format.h>

#include "process.hpp"
#include "subnet.hpp"

namespace softhca::tools {
namespace {

namespace fs = std::filesystem;
using namespace std::literals;

constexpr const char* folder = "/run/softhca/opensm";
constexpr const char* log_file = "/run/softhca/opensm/log";
constexpr const char* pid_file = "/run/softhca/opensm/pid";
constexpr auto patience = 30min;

/// The GUIDs of the nodes that SMPs from `start` reach. Only a switch passes them on.
std::unordered_set<std::uint64_t> reachable(const Topology& topology, const Place& start) {
    std::unordered_set<std::uint64_t> found;
    std::vector<std::optional<Place>> pending{topology.at(start).peer};
    while (!pending.empty()) {
        const auto place = pending.back();
        pending.pop_back();
        if (!place || !found.insert(topology.nodes[place->node].guid).second)
            continue;
        if (const Node& node = topology.nodes[place->node]; node.is_switch())
            for (const Port& port : node.ports)
                pending.push_back(port.peer);
    }
    return found;
}

bool all_are_active(const std::unordered_set<std::uint64_t>& guids) {
    const Topology now = read_subnet();
    return std::ranges::all_of(now.nodes, [&](const Node& node) {
        return !node.is_switch() || !guids.contains(node.guid) ||
               std::ranges::all_of(node.ports, [&](const Port& port) {
                   return !port.peer || (port.is_active() && now.at(*port.peer).is_active());
               });
    });
}

} // namespace

void require_opensm() {
    if (try_tool({"opensm", "--version"}).status == status_not_found)
        throw std::runtime_error("--sm needs opensm, which is not installed");
}

void start_opensm(const Topology& topology, const Place& place) {
    // Its cache would give the LIDs of an earlier topology.
    fs::remove_all(folder);
    fs::create_directories(folder);
    ::setenv("OSM_CACHE_DIR", folder, 1);
    ::setenv("OSM_TMP_DIR", folder, 1);
    const std::string guid = fmt::format("{:#x}", topology.at(place).guid);
    // -d 2 writes each line of the log at once. On a busy host, 200 ms is too short for -t.
    const pid_t pid = start_daemon({"opensm", "-g", guid, "-f", log_file, "-d", "2", "-t", "2000"},
                                   fmt::format("{}/output", folder));
    std::ofstream(pid_file) << pid << '\n';

    const Hca hca = Hca::named(topology.nodes[place.node].hca);
    const auto guids = reachable(topology, place);
    const auto deadline = std::chrono::steady_clock::now() + patience;
    // A built-in SM has made the ports active already, and then opensm has yet to take over.
    const auto is_up = [&] {
        const auto lid = read_number(hca.port_file("lid", place.port));
        return lid == read_number(hca.port_file("sm_lid", place.port)) &&
               hca.state(place.port) == "ACTIVE" && all_are_active(guids);
    };
    while (!is_up()) {
        if (::waitpid(pid, nullptr, WNOHANG) != 0)
            throw std::runtime_error(fmt::format(
                "the topology is loaded, but opensm has ended; see the files in {}", folder));
        if (std::chrono::steady_clock::now() > deadline)
            throw std::runtime_error(fmt::format(
                "the topology is loaded, but its ports are not active; see {}", log_file));
        std::this_thread::sleep_for(50ms);
    }
    fmt::print("opensm is running on {}, and its log is {}\n", hca.name(), log_file);
}

void stop_opensm() {
    pid_t pid = 0;
    std::ifstream(pid_file) >> pid;
    end_process(pid, [pid] {
        std::string arguments;
        std::getline(std::ifstream(fmt::format("/proc/{}/cmdline", pid)), arguments);
        return arguments.find("\0-f\0"s + log_file + '\0') != std::string::npos;
    });
}

} // namespace softhca::tools

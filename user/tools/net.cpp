// SPDX-License-Identifier: MIT
#include "net.hpp"

#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <set>
#include <stdexcept>
#include <thread>

#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <softhca/detail/posix.hpp>

#include "process.hpp"
#include "sysfs.hpp"
#include "table.hpp"

namespace softhca::tools {
namespace {

namespace fs = std::filesystem;
using namespace std::literals;

/// Where iproute2 keeps named namespaces.
constexpr const char* namespace_directory = "/run/netns";
/// The alias of the loopback interface in each namespace of ours. Unlike a file, this mark cannot
/// outlive the namespace, and come to stand for somebody else's.
constexpr const char* mark = "softhca-net";
constexpr auto carrier_limit = 30s;

struct Interface {
    std::string name;
    std::string address;
    bool carrier = false;
};

struct Namespace {
    std::string name;
    /// Has no name once the HCA has been removed.
    Interface ipoib;
};

Interface parse_interface(const nlohmann::json& link) {
    Interface interface;
    interface.name = link.value("ifname", "");
    for (const auto& flag : link.at("flags"))
        interface.carrier |= flag == "LOWER_UP";
    for (const auto& address : link.at("addr_info"))
        if (interface.address.empty() && address.value("scope", "") == "global")
            interface.address = address.value("local", "");
    return interface;
}

/// Nothing, unless the namespace exists and is ours.
std::optional<Namespace> inspect(const std::string& name) {
    const Outcome shown = try_tool({"ip", "-n", name, "-json", "-details", "address", "show"});
    if (shown.status != 0)
        return std::nullopt;

    Namespace space{name, {}};
    bool ours = false;
    for (const auto& link : nlohmann::json::parse(shown.output)) {
        ours |= link.value("ifalias", "") == mark;
        // An interface for another partition names its parent in "link".
        if (link.value("link_type", "") == "infiniband" && !link.contains("link"))
            space.ipoib = parse_interface(link);
    }
    return ours ? std::optional(space) : std::nullopt;
}

std::vector<Namespace> our_namespaces() {
    std::vector<Namespace> spaces;
    for (const auto& name : detail::list_directory(namespace_directory))
        if (const auto space = inspect(name))
            spaces.push_back(*space);
    return spaces;
}

/// The HCA's IPoIB interface, which must be in this namespace and free to be taken.
std::string unused_interface(const Hca& hca) {
    for (const auto& name : detail::list_directory(hca.control_file("net"))) {
        const auto interface = hca.control_file("net") / name;
        if (fs::exists(interface / "parent") || read_number(interface / "dev_port") != 0)
            continue;
        const auto links =
            nlohmann::json::parse(run_tool({"ip", "-json", "address", "show", "dev", name}));
        if (const auto address = parse_interface(links.at(0)).address; !address.empty())
            throw std::runtime_error(
                fmt::format("{0} of {1} has the address {2}, which a move would remove; give it up "
                            "with 'ip address flush dev {0}'",
                            name, hca.name(), address));
        return name;
    }
    throw std::runtime_error(fmt::format(
        "the IPoIB interface of {} is in another network namespace; move it back", hca.name()));
}

/// The range is reserved for documentation, so it hides no real host.
std::string claim_address(std::set<std::string>& taken) {
    for (int host = 1; host < 255; ++host)
        if (auto address = fmt::format("192.0.2.{}", host); taken.insert(address).second)
            return address;
    throw std::runtime_error("no address is left; run 'softhca net down' first");
}

void require_shared_devices() {
    if (read_file("/sys/module/ib_core/parameters/netns_mode") == "N")
        throw std::runtime_error("RDMA devices are exclusive to one network namespace; "
                                 "share them with 'rdma system set netns shared'");
}

/// What is to be done for one HCA. An earlier, interrupted run may have done a part.
struct Plan {
    Namespace space;
    bool create = false;
    bool move = false;
};

Plan plan_for(const Hca& hca, const std::vector<Namespace>& existing) {
    const auto found = std::ranges::find(existing, hca.name(), &Namespace::name);
    Plan plan{.space = {hca.name(), {}}, .create = found == existing.end()};
    if (!plan.create)
        plan.space = *found;
    else if (fs::exists(fs::path(namespace_directory) / hca.name()))
        throw std::runtime_error(
            fmt::format("the network namespace {0} was not made by softhca net; "
                        "delete it with 'ip netns delete {0}'",
                        hca.name()));
    plan.move = plan.space.ipoib.name.empty();
    if (plan.move)
        plan.space.ipoib.name = unused_interface(hca);
    return plan;
}

void carry_out(const Plan& plan, std::set<std::string>& addresses) {
    const auto& [name, ipoib] = plan.space;
    if (plan.create) {
        run_tool({"ip", "netns", "add", name});
        run_tool({"ip", "-n", name, "link", "set", "dev", "lo", "up", "alias", mark});
    }
    if (plan.move)
        run_tool({"ip", "link", "set", "dev", ipoib.name, "netns", name});
    if (ipoib.address.empty())
        run_tool({"ip", "-n", name, "address", "add", claim_address(addresses) + "/24", "dev",
                  ipoib.name});
    run_tool({"ip", "-n", name, "link", "set", "dev", ipoib.name, "up"});
}

/// IPoIB has no carrier, and resolves no address, until it has joined its broadcast group.
void await_carrier(const Hca& hca) {
    const auto deadline = std::chrono::steady_clock::now() + carrier_limit;
    while (hca.state() == "ACTIVE") {
        if (const auto space = inspect(hca.name()); space && space->ipoib.carrier)
            return;
        if (std::chrono::steady_clock::now() > deadline)
            throw std::runtime_error(
                fmt::format("{} did not join IPoIB's broadcast group in {} s; check that the "
                            "subnet manager's default partition has the ipoib flag",
                            hca.name(), carrier_limit.count()));
        std::this_thread::sleep_for(50ms);
    }
}

void bring_up() {
    const auto hcas = Hca::all();
    if (hcas.empty())
        throw std::runtime_error("there is no HCA; create one with 'softhca add'");
    require_shared_devices();
    for (const char* module : {"ib_ipoib", "rdma_ucm"})
        if (!fs::exists(fs::path("/sys/module") / module))
            run_tool({"modprobe", module});

    const auto existing = our_namespaces();
    std::set<std::string> addresses;
    for (const auto& space : existing)
        addresses.insert(space.ipoib.address);

    // Every refusal comes before the first change.
    std::vector<Plan> plans;
    plans.reserve(hcas.size());
    for (const auto& hca : hcas)
        plans.push_back(plan_for(hca, existing));
    for (const auto& plan : plans)
        carry_out(plan, addresses);
    std::ranges::for_each(hcas, await_carrier);
}

/// The interfaces are moved out first, since a process that still runs keeps its namespace alive.
void take_down() {
    for (const auto& [name, ipoib] : our_namespaces()) {
        if (!ipoib.name.empty()) {
            CommandLine move{"ip",  "-n",       name,    "link",
                             "set", ipoib.name, "netns", std::to_string(::getpid())};
            // An HCA that was added meanwhile has been given the name that was free.
            if (::if_nametoindex(ipoib.name.c_str()) != 0)
                move.insert(move.end(), {"name", "ib%d"});
            run_tool(move);
        }
        run_tool({"ip", "netns", "delete", name});
    }
}

void show(bool json) {
    auto list = nlohmann::json::array();
    Table table{{"NAMESPACE", "INTERFACE", "ADDRESS", "CARRIER"}};
    for (const auto& [name, ipoib] : our_namespaces()) {
        if (ipoib.name.empty())
            continue;
        table.push_back({name, ipoib.name, ipoib.address, ipoib.carrier ? "yes" : "no"});
        list.push_back({{"namespace", name},
                        {"interface", ipoib.name},
                        {"address", ipoib.address},
                        {"carrier", ipoib.carrier}});
    }
    if (json)
        print_json(list);
    else
        print_table(table);
}

} // namespace

void net(const Options& options) {
    constexpr std::array states{"up"sv, "down"sv};
    const auto state =
        options.contains("state") ? parse_choice("STATE", options.at("state"), states) : ""sv;
    if (::geteuid() != 0)
        throw std::runtime_error("network namespaces are closed to this user; run as root");
    if (try_tool({"ip", "-Version"}).status != 0)
        throw std::runtime_error("the program ip is missing; install iproute2");

    if (state == "up")
        bring_up();
    else if (state == "down")
        take_down();
    if (state != "down" || options.contains("json"))
        show(options.contains("json"));
}

bool enter_namespace(const std::string& hca) {
    const fs::path path = fs::path(namespace_directory) / hca;
    const detail::Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (file ? ::setns(file.get(), CLONE_NEWNET) == 0 : errno == ENOENT)
        return true;
    if (errno != EPERM && errno != EACCES)
        fail("enter", path, errno);
    return false;
}

} // namespace softhca::tools

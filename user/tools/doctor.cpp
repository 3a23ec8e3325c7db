// SPDX-License-Identifier: MIT
#include "doctor.hpp"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <softhca/detail/posix.hpp>

#include "distribution.hpp"
#include "process.hpp"
#include "provider.hpp"
#include "sysfs.hpp"
#include "table.hpp"

namespace softhca::tools {
namespace {

using detail::read_line;

/// A problem is a finding that has a cure.
struct Finding {
    std::string text;
    std::string cure{};
};
using Findings = std::vector<Finding>;

struct Host {
    utsname kernel{};
    bool loaded = false;
    /// Whether modprobe knows the module.
    bool installed = false;
    std::vector<Hca> hcas;
};

bool exists(const std::string& path) {
    return ::access(path.c_str(), F_OK) == 0;
}

bool has_module(const std::string& name) {
    return exists("/sys/module/" + name) || try_tool({"modinfo", name}).status == 0;
}

Host survey() {
    Host host;
    ::uname(&host.kernel);
    host.loaded = exists("/sys/kernel/softhca");
    host.installed = has_module("softhca");
    if (host.loaded)
        Hca::for_each({}, [&](const Hca& hca) { host.hcas.push_back(hca); });
    return host;
}

Findings check_kernel(const Host& host) {
    const std::string_view machine = host.kernel.machine;
    const std::string_view release = host.kernel.release;
    const std::string name = fmt::format("Linux {} on {}", release, machine);
    // A module that was built has passed the build's own probes, whatever the version says.
    if (!host.installed) {
        if (machine.find("64") == std::string_view::npos && machine != "s390x")
            return {{name + " is not 64-bit", "boot a 64-bit kernel"}};
        const bool has_backports = release.find(".el9") != std::string_view::npos;
        if (::strverscmp(host.kernel.release, "6.1") < 0 && !has_backports)
            return {
                {name + " is older than 6.1", "boot a newer kernel, or use a guest: softhca vm"}};
    }
    if (!has_module("ib_core") || !has_module("ib_uverbs"))
        return {{name + " lacks the RDMA modules ib_core and ib_uverbs",
                 std::string(host_distribution().get_rdma_modules)}};
    return {{name}};
}

Findings check_headers(const Host& host) {
    const std::string tree = fmt::format("/lib/modules/{}/build", host.kernel.release);
    if (exists(tree + "/Makefile"))
        return {{tree}};
    if (host.installed)
        return {{"not installed, and not needed until the module is built again"}};
    return {{fmt::format("{} is missing, so the module cannot be built", tree),
             std::string(host_distribution().get_headers)}};
}

/// What counts is the kernel's policy, which most distributions derive from Secure Boot.
Findings check_secure_boot(const Host& host) {
    const std::string lockdown = read_line("/sys/kernel/security/lockdown");
    const bool locked_down = !lockdown.empty() && lockdown.find("[none]") == std::string::npos;
    if (!locked_down && read_line("/sys/module/module/parameters/sig_enforce") != "Y")
        return {{"the kernel accepts unsigned modules"}};
    if (host.loaded)
        return {{"the kernel accepts only signed modules, and has accepted softhca"}};
    return {{"the kernel accepts only modules signed with a key that it knows",
             fmt::format("unless DKMS's key is enrolled: sudo mokutil --import {}, then reboot",
                         host_distribution().dkms_certificate)}};
}

Findings check_modules(const Host& host) {
    if (!host.installed)
        return {{"softhca is neither loaded nor installed for this kernel",
                 "install softhca-dkms, then: sudo dkms autoinstall && sudo modprobe softhca; "
                 "in a checkout: make && sudo scripts/load"}};
    if (!host.loaded)
        return {{"softhca is not loaded", "sudo modprobe softhca"}};

    // What each one registers, which also shows when it is built into the kernel.
    constexpr std::array<std::array<const char*, 3>, 3> companions{{
        {"ib_uverbs", "/sys/class/infiniband_verbs", "every verbs program"},
        {"ib_umad", "/sys/class/infiniband_mad", "opensm and the diagnostic tools"},
        {"rdma_ucm", "/sys/class/misc/rdma_cm", "librdmacm and libfabric"},
    }};
    Findings problems;
    for (const auto& [name, sign, users] : companions)
        if (!exists(sign))
            problems.push_back({fmt::format("{} is not loaded; it is needed by {}", name, users),
                                fmt::format("sudo modprobe {}", name)});
    return problems.empty() ? Findings{{"softhca, ib_uverbs, ib_umad and rdma_ucm are loaded"}}
                            : problems;
}

Findings check_ports(const Host& host) {
    if (!host.loaded)
        return {};
    if (host.hcas.empty())
        return {{"there is no HCA in this network namespace", "sudo softhca add softhca0"}};

    Findings problems;
    for (const auto& hca : host.hcas) {
        const std::string state = hca.state();
        const std::string text = fmt::format("{} is {}", hca.name(), state);
        const std::string renewal =
            fmt::format("sudo softhca remove {0} && sudo softhca add {0}", hca.name());
        if (state == "FAILED")
            problems.push_back({text, renewal});
        else if (read_file(hca.control_file("link")) == "down")
            problems.push_back({text + ": its cable is pulled",
                                fmt::format("sudo softhca link {} up", hca.name())});
        else if (state == "DOWN")
            problems.push_back({text + ": its port has been disabled", renewal});
        else if (state != "ACTIVE")
            problems.push_back({text + ": no subnet manager has configured it",
                                "start opensm, or load the module without sm=0"});
    }
    return problems.empty() ? Findings{{fmt::format("{} active", host.hcas.size())}} : problems;
}

/// Empty while ib_uverbs is not loaded.
std::string uverbs_node(const Hca& hca) {
    const auto names = detail::list_directory(hca.control_file("infiniband_verbs"));
    return names.empty() ? "" : "/dev/infiniband/" + names.front();
}

Findings check_provider(const Host& host) {
    const auto devices = libibverbs_devices();
    if (!devices)
        return {{"libibverbs is not installed", std::string(host_distribution().get_libibverbs)}};

    const auto provider = configured_provider();
    if (!provider || !provider_exists(*provider)) {
        const auto bundled = bundled_provider();
        return {{provider ? fmt::format("libibverbs is told of {}, which is missing", *provider)
                          : "neither RDMAV_DRIVERS nor /etc/libibverbs.d names softhca's provider",
                 bundled ? "export RDMAV_DRIVERS=" + *bundled
                         : "install the package softhca; in a checkout: sudo make install"}};
    }

    // libibverbs passes over a device that has no node, which is another check's finding.
    for (const auto& hca : host.hcas)
        if (exists(uverbs_node(hca)) && std::ranges::find(*devices, hca.name()) == devices->end())
            return {{fmt::format("libibverbs does not find {} through {}", hca.name(), *provider),
                     "install a softhca that serves this rdma-core and the loaded module; "
                     "'IBV_SHOW_WARNINGS=1 SOFTHCA_DEBUG=provider ibv_devices' says more"}};
    return {{*provider}};
}

Findings check_permissions(const Host& host) {
    std::vector<std::string> nodes;
    for (const auto& hca : host.hcas)
        if (auto node = uverbs_node(hca); !node.empty())
            nodes.push_back(std::move(node));
    if (nodes.empty())
        return {};
    if (exists("/sys/class/misc/rdma_cm"))
        nodes.emplace_back("/dev/infiniband/rdma_cm");

    std::vector<std::string> missing;
    std::vector<std::string> closed;
    for (const auto& node : nodes)
        if (::access(node.c_str(), R_OK | W_OK) != 0)
            (errno == ENOENT ? missing : closed).push_back(node);

    Findings problems;
    if (!missing.empty())
        problems.push_back({fmt::format("there is no {}", fmt::join(missing, ", ")),
                            "start the container with --device /dev/infiniband; "
                            "on a host, mount devtmpfs on /dev"});
    if (!closed.empty())
        problems.push_back({fmt::format("this user may not open {}", fmt::join(closed, ", ")),
                            fmt::format("sudo chmod a+rw {}; rdma-core's udev rules keep them so",
                                        fmt::join(closed, " "))});
    return problems.empty() ? Findings{{"this user may open the HCAs"}} : problems;
}

/// mlock() follows the rule of memory registration: the limit, unless the caller has CAP_IPC_LOCK
/// outside any container's user namespace.
bool may_lock(std::size_t bytes) {
    detail::Mapping memory;
    return memory.map(-1, 0, bytes, false) == 0 &&
           ::mlock2(memory.get(), bytes, MLOCK_ONFAULT) == 0;
}

Findings check_memlock(const Host& /*host*/) {
    // The kernel's default of 8 MiB does not cover the buffers that UCX registers as it starts.
    constexpr std::size_t least = std::size_t{64} << 20;
    rlimit limit{};
    ::getrlimit(RLIMIT_MEMLOCK, &limit);
    if (limit.rlim_cur == RLIM_INFINITY)
        return {{"unlimited"}};

    const std::string amount = fmt::format("{} KiB", limit.rlim_cur / 1024);
    if (limit.rlim_cur >= least)
        return {{amount}};
    if (may_lock(least))
        return {{amount + ", which does not bind this user"}};
    return {
        {fmt::format("{} is too little for MPI, which wants {} MiB or more", amount, least >> 20),
         limit.rlim_max >= least
             ? "ulimit -l hard"
             : "put '* - memlock unlimited' in /etc/security/limits.conf and log in again; "
               "for a container, --ulimit memlock=-1; for a service, LimitMEMLOCK=infinity"}};
}

struct Check {
    const char* subject;
    /// Finds nothing if it depends on something that an earlier check found missing.
    Findings (*run)(const Host&);
};

constexpr std::array checks{
    Check{"kernel", check_kernel},
    Check{"headers", check_headers},
    Check{"Secure Boot", check_secure_boot},
    Check{"modules", check_modules},
    Check{"ports", check_ports},
    Check{"provider", check_provider},
    Check{"permissions", check_permissions},
    Check{"memlock", check_memlock},
};

} // namespace

bool examine_host() {
    const Host host = survey();
    const auto print = [](const char* verdict, const char* subject, std::string_view text) {
        fmt::print("{:9}{:13}{}\n", verdict, subject, printable(text));
    };
    bool healthy = true;
    for (const auto& [subject, run] : checks) {
        const Findings findings = run(host);
        if (findings.empty())
            print("skipped", subject, "needs the modules");
        for (const auto& [text, cure] : findings) {
            print(cure.empty() ? "ok" : "PROBLEM", subject, text);
            if (!cure.empty())
                print("", "cure:", cure);
            healthy &= cure.empty();
        }
    }
    return healthy;
}

} // namespace softhca::tools

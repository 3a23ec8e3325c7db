// SPDX-License-Identifier: MIT
#include "run.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <stdexcept>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "net.hpp"
#include "provider.hpp"
#include "sysfs.hpp"
#include "table.hpp"

namespace softhca::tools {
namespace {

using Variables = std::map<std::string, std::string>;

/// Each of these stacks prefers shared memory within a host, and falls back to it in silence.
Variables transport_variables() {
    Variables variables{
        {"UCX_TLS", "rc,self"},
        {"FI_PROVIDER", "verbs"},
        {"MPIR_CVAR_NOLOCAL", "1"},
        {"OMPI_MCA_pml", "ucx"},
        {"OMPI_MCA_osc", "ucx"},
        {"OMPI_MCA_btl", "self"},
        // Open MPI otherwise accepts UCX only on Mellanox's devices.
        {"OMPI_MCA_pml_ucx_tls", "any"},
        {"OMPI_MCA_pml_ucx_devices", "any"},
        // One host stands in for a cluster. The first is for Open MPI 4, the second for 5.
        {"OMPI_MCA_rmaps_base_oversubscribe", "1"},
        {"PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"},
    };
    // Guests, containers and the namespaces of softhca net are all entered as root.
    if (::geteuid() == 0) {
        variables.emplace("OMPI_ALLOW_RUN_AS_ROOT", "1");
        variables.emplace("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1");
    }
    return variables;
}

/// UCX opens every device that it is given, so it gets one. libfabric takes a prefix of the name,
/// and chooses among the matches by IP address.
Variables device_variables(const std::vector<Hca>& hcas) {
    std::string prefix = hcas.front().name();
    for (const auto& hca : hcas)
        while (!hca.name().starts_with(prefix))
            prefix.pop_back();
    return {{"UCX_NET_DEVICES", hcas.front().name() + ":1"}, {"FI_VERBS_DEVICE_NAME", prefix}};
}

std::vector<Hca> active_hcas(const std::optional<std::string>& name) {
    std::vector<Hca> hcas;
    Hca::for_each(name, [&](const Hca& hca) {
        if (hca.state() == "ACTIVE")
            hcas.push_back(hca);
    });
    if (hcas.empty())
        throw std::runtime_error(fmt::format("{}; 'softhca doctor' says why",
                                             name ? *name + " is not active" : "no HCA is active"));
    return hcas;
}

/// A libibverbs outside the system's directories, such as conda's, does not read /etc.
void name_provider() {
    auto provider = configured_provider();
    if (!provider || !provider_exists(*provider))
        provider = bundled_provider();
    if (!provider)
        return;
    const char* drivers = std::getenv("RDMAV_DRIVERS");
    std::string list = drivers ? drivers : "";
    if (list.find(*provider) == std::string::npos)
        list += (list.empty() ? "" : ":") + *provider;
    ::setenv("RDMAV_DRIVERS", list.c_str(), 1);
}

/// Sets those that are unset or empty, and returns the user's differing ones as NAME=VALUE.
std::vector<std::string> set_defaults(const Variables& variables) {
    std::vector<std::string> kept;
    for (const auto& [name, value] : variables) {
        const char* given = std::getenv(name.c_str());
        if (!given || *given == '\0')
            ::setenv(name.c_str(), value.c_str(), 1);
        else if (given != value)
            kept.push_back(fmt::format("{}={}", name, given));
    }
    return kept;
}

void raise_memlock() {
    rlimit limit{};
    if (::getrlimit(RLIMIT_MEMLOCK, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        ::setrlimit(RLIMIT_MEMLOCK, &limit);
    }
}

constexpr std::uint64_t bytes_per_word = 4;
constexpr std::array counter_files{"counters/port_xmit_data", "counters/port_rcv_data",
                                   "hw_counters/direct_requests", "hw_counters/engine_requests"};
using Counters = std::array<std::uint64_t, counter_files.size()>;

/// The RDMA core shows them only in the sysfs of the device's own network namespace.
bool has_counters(const Hca& hca) {
    return std::filesystem::exists(hca.port_file("counters"));
}

Counters read_counters(const Hca& hca) {
    if (!has_counters(hca))
        throw std::runtime_error("the counters are not visible in this network namespace");
    Counters counters{};
    std::ranges::transform(counter_files, counters.begin(),
                           [&](const char* file) { return read_number(hca.port_file(file)); });
    return counters;
}

/// Returns whether any HCA carried something.
bool report_traffic(std::map<std::string, Counters> before) {
    bool carried = false;
    Hca::for_each({}, [&](const Hca& hca) {
        Counters change = read_counters(hca);
        // A counter that has fallen was reset meanwhile, or belongs to a new HCA of the same name.
        std::ranges::transform(change, before[hca.name()], change.begin(),
                               [](auto now, auto then) { return now < then ? now : now - then; });
        if (change == Counters{})
            return;
        const auto [sent, received, direct, engine] = change;
        note(fmt::format("{} sent {} bytes and received {}; requests: {} direct, {} by the engine",
                         hca.name(), sent * bytes_per_word, received * bytes_per_word, direct,
                         engine));
        carried = true;
    });
    return carried;
}

} // namespace

int run_on_softhca(const std::optional<std::string>& hca, const CommandLine& command) {
    Variables variables = device_variables(active_hcas(hca));
    if (hca) {
        for (const auto& [name, value] : variables)
            ::setenv(name.c_str(), value.c_str(), 1);
        if (!enter_namespace(*hca))
            note(fmt::format("only root can enter the network namespace of {}; "
                             "the command runs without its IP address",
                             *hca));
    }
    variables.merge(transport_variables());
    const auto kept = set_defaults(variables);
    name_provider();
    raise_memlock();

    std::map<std::string, Counters> before;
    Hca::for_each({}, [&](const Hca& each) {
        if (has_counters(each))
            before[each.name()] = read_counters(each);
    });
    const Outcome outcome = run_in_foreground(command);
    if (!outcome.errors.empty()) {
        note(outcome.errors);
        return outcome.status;
    }

    try {
        if (!report_traffic(std::move(before)))
            note(kept.empty() ? "the HCAs carried no traffic"
                              : fmt::format("the HCAs carried no traffic; the environment had {}",
                                            fmt::join(kept, " ")));
    } catch (const std::runtime_error& error) {
        // The command may have unloaded the module. Its status must not be lost.
        note(fmt::format("cannot report the traffic: {}", error.what()));
    }
    return outcome.status;
}

} // namespace softhca::tools

// SPDX-License-Identifier: MIT
#include "hcas.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <iterator>
#include <sstream>
#include <stdexcept>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <softhca/abi.h>

#include "json.hpp"
#include "netlink.hpp"
#include "table.hpp"
#include "values.hpp"

namespace softhca::tools {
namespace {

#define FEATURE_NAME(id, bit, name, minor) std::string_view(name),
constexpr std::array known_features{SOFTHCA_FEATURE_LIST(FEATURE_NAME)};
#undef FEATURE_NAME

struct PortSummary {
    std::string guid;
    std::string state;
    std::string physical_state;
    unsigned long lid;
    unsigned long sm_lid;
    std::string rate;
};

SOFTHCA_DEFINE_TO_JSON(PortSummary, guid, state, physical_state, lid, sm_lid, rate)

struct Summary {
    std::string name;
    std::vector<PortSummary> ports;
    std::vector<std::string> features;
};

/// Those of port 1 are the HCA's own fields too.
void to_json(nlohmann::json& json, const Summary& hca) {
    json = hca.ports.front();
    json.update({{"name", hca.name}, {"ports", hca.ports}, {"features", hca.features}});
}

Summary summarise(const Hca& hca) {
    std::istringstream features(read_file(hca.control_file("features")));
    Summary summary{hca.name(), {}, {std::istream_iterator<std::string>(features), {}}};
    for (std::size_t port = 1; port <= hca.port_count(); ++port)
        summary.ports.push_back({
            .guid = hca.port_guid(port),
            .state = hca.state(port),
            .physical_state = read_label(hca.port_file("phys_state", port)),
            .lid = read_number(hca.port_file("lid", port)),
            .sm_lid = read_number(hca.port_file("sm_lid", port)),
            .rate = read_file(hca.port_file("rate", port)),
        });
    return summary;
}

void check_feature_change(std::string_view typed) {
    const std::string change = normalised(typed);
    if (change == "all")
        return;
    if (!change.starts_with('+') && !change.starts_with('-'))
        throw std::runtime_error(fmt::format(
            "'{}' is not a change: write +FEATURE to allow, -FEATURE to forbid, or all", change));
    if (std::ranges::find(known_features, change.substr(1)) == known_features.end())
        throw std::runtime_error(fmt::format("no feature is named '{}'; choose from {}",
                                             change.substr(1), feature_names()));
}

} // namespace

void list_hcas(bool json) {
    std::vector<Summary> summaries;
    Hca::for_each({}, [&](const Hca& hca) { summaries.push_back(summarise(hca)); });
    if (json) {
        print_json(nlohmann::json(summaries));
        return;
    }

    Table table{{"NAME", "STATE", "LID", "GUID", "RATE"}};
    for (const auto& [name, ports, features] : summaries) {
        for (std::size_t at = 0; at < ports.size(); ++at) {
            const PortSummary& port = ports[at];
            table.push_back({ports.size() > 1 ? fmt::format("{}:{}", name, at + 1) : name,
                             port.state, std::to_string(port.lid), port.guid, port.rate});
        }
    }
    print_table(table);
}

void add_hca(std::string name, const std::string& ports) {
    const auto count = parse_number("--ports", ports, 1, SOFTHCA_MAX_HCA_PORTS);
    name.erase(name.find_last_not_of("\r\n") + 1);
    Request(SOFTHCA_CMD_ADD_HCA)
        .text(SOFTHCA_A_HCA, name)
        .number(SOFTHCA_A_PORTS, static_cast<std::uint8_t>(count))
        .send("add the HCA",
              {
                  {EEXIST, fmt::format("an RDMA device named '{}' exists already", name)},
                  {EINVAL, fmt::format("'{}' is not a valid name: start with a letter, and use "
                                       "letters, digits, '_', '-' and '.'",
                                       name)},
                  {ENAMETOOLONG, fmt::format("the name '{}' is too long", name)},
                  {ENOSPC,
                   fmt::format("no switch has a free port, or there are {} HCAs; remove one first",
                               +SOFTHCA_MAX_HCAS)},
              });
}

void remove_hca(const std::string& name) {
    write_file(module_file("remove"), Hca::named(name).name(),
               {{ENODEV, fmt::format("{} has been removed already", name)}});
}

void change_features(const std::string& name, const std::vector<std::string>& changes) {
    const auto file = Hca::named(name).control_file("features");
    std::ranges::for_each(changes, check_feature_change);
    if (!changes.empty())
        write_file(file, fmt::to_string(fmt::join(changes, " ")),
                   {{EINVAL, "the loaded module is older than this command, and does not know "
                             "one of these features"},
                    {EOPNOTSUPP, "this kernel's RDMA core lacks one of these features: flush needs "
                                 "Linux 6.2"}});
    fmt::print("{}\n", read_file(file));
}

std::string feature_names() {
    return fmt::to_string(fmt::join(known_features, ", "));
}

} // namespace softhca::tools

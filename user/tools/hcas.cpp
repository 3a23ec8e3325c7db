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
#include "sysfs.hpp"
#include "table.hpp"
#include "values.hpp"

namespace softhca::tools {
namespace {

#define FEATURE_NAME(id, bit, name, minor) std::string_view(name),
constexpr std::array known_features{SOFTHCA_FEATURE_LIST(FEATURE_NAME)};
#undef FEATURE_NAME

struct Summary {
    std::string name;
    std::string guid;
    std::string state;
    std::string physical_state;
    unsigned long lid;
    unsigned long sm_lid;
    std::string rate;
    std::vector<std::string> features;
};

SOFTHCA_DEFINE_TO_JSON(Summary, name, guid, state, physical_state, lid, sm_lid, rate, features)

Summary summarise(const Hca& hca) {
    std::istringstream features(read_file(hca.control_file("features")));
    return {
        .name = hca.name(),
        .guid = hca.port_guid(),
        .state = hca.state(),
        .physical_state = read_label(hca.port_file("phys_state")),
        .lid = read_number(hca.port_file("lid")),
        .sm_lid = read_number(hca.port_file("sm_lid")),
        .rate = read_file(hca.port_file("rate")),
        .features = {std::istream_iterator<std::string>(features), {}},
    };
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
    for (const auto& hca : summaries)
        table.push_back({hca.name, hca.state, std::to_string(hca.lid), hca.guid, hca.rate});
    print_table(table);
}

void add_hca(const std::string& name) {
    write_file(module_file("add"), name,
               {
                   {EEXIST, fmt::format("an RDMA device named '{}' exists already", name)},
                   {EINVAL, fmt::format("'{}' is not a valid name: start with a letter, and use "
                                        "letters, digits, '_', '-' and '.'",
                                        name)},
                   {ENAMETOOLONG, fmt::format("the name '{}' is too long", name)},
                   {ENOSPC, "the switch has no free port; remove an HCA first"},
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

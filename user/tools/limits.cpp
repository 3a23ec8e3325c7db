// SPDX-License-Identifier: MIT
#include "limits.hpp"

#include <algorithm>
#include <array>

#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <softhca/abi.h>

#include "subnet.hpp"
#include "table.hpp"

namespace softhca::tools {
namespace {

struct Limit {
    Parameter parameter;
    std::uint64_t least;
    std::uint64_t most;
};

constexpr std::array known_limits{
    Limit{{"--max-inline", "BYTES", "The inline data of a request"}, 0, SOFTHCA_MAX_INLINE},
    Limit{{"--max-sge", "N", "The scatter/gather entries of a request"}, 1, SOFTHCA_MAX_SGE},
    Limit{{"--max-qp-wr", "N", "The depth of a send or receive queue"}, 1, SOFTHCA_MAX_WR},
    Limit{{"--max-srq-wr", "N", "The depth of a shared receive queue"}, 1, SOFTHCA_MAX_WR},
    Limit{{"--max-cqe", "N", "The depth of a CQ"}, 1, SOFTHCA_MAX_CQE},
    Limit{{"--max-rd-atomic", "N", "The outstanding READs of a QP"}, 1, SOFTHCA_MAX_RD_ATOMIC},
};

/// "max_sge" for "--max-sge".
std::string key_of(const Parameter& parameter) {
    std::string key = parameter.name + 2;
    std::ranges::replace(key, '-', '_');
    return key;
}

void show_limits(const std::vector<Hca>& hcas, bool json, bool as_array) {
    auto all = nlohmann::ordered_json::array();
    Table table{{"HCA", "INLINE", "SGE", "QP_WR", "SRQ_WR", "CQE", "RD_ATOMIC"}};
    for (const Hca& hca : hcas) {
        const Options limits = read_limits(hca);
        all.push_back({{"hca", hca.name()}});
        table.push_back({hca.name()});
        for (const Parameter& parameter : limit_parameters()) {
            const std::string key = key_of(parameter);
            all.back()[key] = parse_number(key, limits.at(key));
            table.back().push_back(limits.at(key));
        }
    }
    if (json)
        print_json(as_array ? all : all.front());
    else
        print_table(table);
}

int run_limits(const Options& options, const CommandLine& /*command*/) {
    const Options limits = parse_limits(options);
    const bool reset = options.contains("default");
    if (reset && !limits.empty())
        throw std::runtime_error("give limits or --default, not both");

    const bool all = read_subnet().means_all(options.at("name"));
    const auto hcas = all ? Hca::all() : std::vector{Hca::named(options.at("name"))};
    for (const Hca& hca : hcas) {
        if (reset)
            write_file(hca.control_file("limits"), "default");
        else if (!limits.empty())
            write_limits(hca, limits);
    }
    if (options.contains("json") || (!reset && limits.empty()))
        show_limits(hcas, options.contains("json"), all);
    return 0;
}

} // namespace

Parameters limit_parameters() {
    Parameters parameters;
    std::ranges::transform(known_limits, std::back_inserter(parameters), &Limit::parameter);
    return parameters;
}

Subcommand limits_subcommand() {
    Parameters parameters = limit_parameters();
    parameters.insert(parameters.end(), {{"NAME", "TEXT", "The HCA; all for every one", true},
                                         {"--default", nullptr, "Raise every limit again"},
                                         {"--json", nullptr, "Print the limits as JSON"}});
    return {"limits",
            "Show or lower the limits of queues that are created later",
            "  softhca limits softhca0\n"
            "  softhca limits all --max-inline 0 --max-sge 2 --max-rd-atomic 1\n"
            "  softhca limits all --default",
            parameters,
            false,
            run_limits};
}

Options parse_limits(const Options& options) {
    Options limits;
    for (const auto& [parameter, least, most] : known_limits)
        if (const auto value = option(options, parameter.name + 2))
            limits[key_of(parameter)] =
                std::to_string(parse_number(parameter.name, *value, least, most));
    return limits;
}

Options read_limits(const Hca& hca) {
    return parse_fields(read_file(hca.control_file("limits")));
}

void write_limits(const Hca& hca, const Options& limits) {
    std::string line;
    for (const auto& [key, value] : limits)
        line += fmt::format("{}{}={}", line.empty() ? "" : " ", key, value);
    write_file(hca.control_file("limits"), line);
}

} // namespace softhca::tools

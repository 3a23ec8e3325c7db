// SPDX-License-Identifier: MIT
#include "injections.hpp"

#include <algorithm>
#include <cerrno>
#include <sstream>

#include <fmt/format.h>

namespace softhca::tools {
namespace {

Injection parse_value(std::string_view name, const std::string& value) {
    const std::string flag = fmt::format("--{}", name);
    if (name == "fatal")
        return {name, 1};
    if (name == "fail-registration")
        return {name, parse_number(flag, value, 1, INT32_MAX)};
    if (name != "fail-creation") {
        const std::string word = normalised(value);
        for (const char* ending : {"st", "nd", "rd", "th"})
            if (word.ends_with(ending))
                return {name, parse_number(flag, word.substr(0, word.size() - 2), 1, max_qp_number),
                        "", true};
        return {name, parse_number(flag, value, 2, max_qp_number)};
    }

    const std::size_t colon = value.find(':');
    const auto object = parse_choice(flag, value.substr(0, colon), object_kinds);
    if (colon == std::string::npos)
        return {name, 1, object};
    return {name, parse_number(flag, value.substr(colon + 1), 1, INT32_MAX), object};
}

/// One field of each line such as "qp created=12 failing=0".
std::map<std::string_view, std::uint64_t> read_creations(const Hca& hca, const char* field) {
    std::map<std::string_view, std::uint64_t> values;
    std::istringstream lines(read_file(hca.control_file("fail_creation")));
    for (std::string line; std::getline(lines, line);)
        if (const auto kind = std::ranges::find(object_kinds, line.substr(0, line.find(' ')));
            kind != object_kinds.end())
            values[*kind] = parse_number(field, parse_fields(line).at(field));
    return values;
}

} // namespace

std::vector<std::uint64_t> list_qps(const Hca& hca, const Ownership& owns) {
    std::vector<std::uint64_t> numbers;
    std::map<pid_t, bool> meant{{0, false}}; // The kernel's QPs have no process.
    std::istringstream lines(read_file(hca.control_file("qps")));
    for (std::string line; std::getline(lines, line);) {
        std::uint64_t number = 0;
        std::string type;
        std::string state;
        pid_t pid = 0;
        std::istringstream(line) >> number >> type >> state >> pid;
        if (!meant.contains(pid))
            meant[pid] = !owns || owns(pid);
        if (meant[pid])
            numbers.push_back(number);
    }
    return numbers;
}

Parameters injection_parameters() {
    return {{"--fail-qp", "QP", "Move a QP to the error state, now. Give its number, or as in 2nd"},
            {"--overrun-send-cq", "QP", "Overrun the send CQ of a QP, now"},
            {"--overrun-recv-cq", "QP", "Overrun the receive CQ of a QP, now"},
            {"--fatal", nullptr, "Fail the HCA until it is removed"},
            {"--fail-registration", "N", "Fail the N-th memory registration from now"},
            {"--fail-creation", "KIND[:N]",
             "pd, cq, qp, srq, mr, mw, ah or xrcd: fail the N-th (1) from now"}};
}

std::optional<Injection> parse_injection(const Options& options) {
    for (const auto name : injection_names) {
        const auto value = option(options, name);
        if (!value)
            continue;
        if (options.size() > 1 + options.count("name"))
            throw std::runtime_error(fmt::format("--{} takes no other option", name));
        return parse_value(name, *value);
    }
    return std::nullopt;
}

std::vector<Hca> injection_targets(const Topology& topology, const std::string& name,
                                   const Injection& injection) {
    if (injection.names_qp() && topology.means_all(name))
        throw std::runtime_error(fmt::format("--{} is for one HCA", injection.name));
    std::vector<Hca> hcas;
    for (const Selection& chosen : topology.select_many(name, {})) {
        const Node& node = topology.nodes[chosen.node];
        if (node.hca.empty() || !chosen.whole)
            throw std::runtime_error(fmt::format("--{} is for an HCA as a whole", injection.name));
        hcas.push_back(Hca::named(node.hca));
    }
    return hcas;
}

void inject(const Hca& hca, const Injection& injection, const Ownership& owns) {
    std::string file(injection.name);
    std::ranges::replace(file, '-', '_');
    std::uint64_t number = injection.number;
    if (injection.ordinal) {
        const auto qps = list_qps(hca, owns);
        if (number > qps.size())
            throw std::runtime_error(fmt::format("{} has no {} QP of {}", hca.name(),
                                                 ordinal(number),
                                                 owns ? "the command" : "a program"));
        number = qps[number - 1];
    }

    Causes causes;
    if (injection.name == "fatal")
        causes = {{EALREADY, hca.name() + " has failed already"}};
    else if (injection.names_qp())
        causes = {
            {ESRCH, fmt::format("{} has no QP {}; 'softhca top' lists them", hca.name(), number)},
            {ENXIO, fmt::format("QP {} has no such CQ", number)},
            {EALREADY, injection.name == "fail-qp"
                           ? fmt::format("QP {} is in RESET or has failed already", number)
                           : fmt::format("the CQ of QP {} has overrun already", number)}};
    write_file(hca.control_file(file),
               fmt::format("{}{}{}", injection.object, injection.object.empty() ? "" : " ", number),
               causes);
}

std::vector<Injection> pending_injections(const Hca& hca) {
    std::vector<Injection> pending;
    if (const auto nth = read_number(hca.control_file("fail_registration")))
        pending.push_back({"fail-registration", nth});
    // The loaded module may be older than this command.
    if (std::filesystem::exists(hca.control_file("fail_creation")))
        for (const auto& [object, nth] : read_creations(hca, "failing"))
            if (nth != 0)
                pending.push_back({"fail-creation", nth, object});
    return pending;
}

std::map<std::string_view, std::uint64_t> count_creations(const Hca& hca) {
    return read_creations(hca, "created");
}

} // namespace softhca::tools

// SPDX-License-Identifier: MIT
#include "checks.hpp"

#include <array>
#include <sstream>

#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <softhca/device.hpp>

#include "sysfs.hpp"
#include "table.hpp"
#include "values.hpp"

namespace softhca::tools {
namespace {

/// From "kind pid=N comm=NAME qp=N wr_id=0xN key=0xN: text". The name may hold spaces.
nlohmann::json parse_report(const std::string& line) {
    constexpr std::string_view comm_key = " comm=";
    const auto comm = line.find(comm_key);
    const auto numbers = line.rfind(" qp=", line.find(" wr_id=0x"));
    const auto text = line.find(": ", numbers);
    if (comm == std::string::npos || text == std::string::npos)
        return {{"text", line}};

    const auto name = comm + comm_key.size();
    const Options fields =
        parse_fields(line.substr(0, comm) + line.substr(numbers, text - numbers));
    return {
        {"kind", line.substr(0, line.find(' '))},
        {"pid", std::stol(fields.at("pid"))},
        {"comm", line.substr(name, numbers - name)},
        {"qp", std::stoul(fields.at("qp"))},
        // As text, since many readers of JSON would round 64 bits.
        {"wr_id", fields.at("wr_id")},
        {"key", fields.at("key")},
        {"text", line.substr(text + 2)},
    };
}

/// Any HCA that can be opened gives the details, which the module keeps for them all.
std::string describe(std::uint32_t vendor_error) {
    for (const auto& name : Device::list()) {
        try {
            return Device::open(name).explain(vendor_error);
        } catch (const std::system_error&) {
            continue;
        }
    }
    return explain(vendor_error);
}

} // namespace

void change_checks(const std::string& name, const std::string& action) {
    constexpr std::array<std::string_view, 3> actions{"on", "off", "clear"};
    const Hca hca = Hca::named(name);
    const auto choice = parse_choice("check", action, actions);
    write_file(hca.control_file(choice == "clear" ? "check_reports" : "check"), choice);
}

void show_checks(const std::string& name, bool json) {
    const Hca hca = Hca::named(name);
    const std::string state = read_file(hca.control_file("check"));
    const std::string reports = read_file(hca.control_file("check_reports"));
    if (!json) {
        fmt::print("checks are {}\n{}\n", state, reports.empty() ? "no reports" : reports);
        return;
    }

    nlohmann::json all{
        {"hca", hca.name()}, {"on", state == "on"}, {"reports", nlohmann::json::array()}};
    std::istringstream lines(reports);
    for (std::string line; std::getline(lines, line);)
        all["reports"].push_back(parse_report(line));
    print_json(all);
}

void fail_on_findings(const std::string& name) {
    const Hca hca = Hca::named(name);
    if (!read_file(hca.control_file("check_reports")).empty())
        throw std::runtime_error(fmt::format("the checks of {} have findings", name));
}

void explain_error(const std::string& vendor_error) {
    const auto number = parse_number("VENDOR_ERR", vendor_error, 0, UINT32_MAX);
    fmt::print("{}\n", describe(static_cast<std::uint32_t>(number)));
}

} // namespace softhca::tools

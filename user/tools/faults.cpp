// SPDX-License-Identifier: MIT
#include "faults.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <sstream>
#include <stdexcept>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "sysfs.hpp"
#include "table.hpp"

namespace softhca::tools {
namespace {

using namespace std::literals;
using Json = nlohmann::ordered_json;

constexpr std::array actions{"drop"sv,    "duplicate"sv, "delay"sv,
                             "reorder"sv, "corrupt"sv,   "slow-paging"sv};
constexpr std::array one_shots{"fail-qp"sv, "overrun-send-cq"sv, "overrun-recv-cq"sv, "fatal"sv,
                               "fail-registration"sv};
constexpr std::array directions{"tx"sv, "rx"sv};
constexpr std::array opcodes{"send"sv,      "write"sv,     "read"sv,         "cmp_swap"sv,
                             "fetch_add"sv, "flush"sv,     "atomic_write"sv, "read_response"sv,
                             "ack"sv,       "atomic_ack"sv};
constexpr std::array class_names{"smp"sv, "smp_directed"sv, "sa"sv, "pma"sv, "cm"sv};
constexpr std::array<std::uint64_t, class_names.size()> class_numbers{0x01, 0x81, 0x03, 0x04, 0x07};

constexpr std::uint64_t max_qp_number = 0xffffff;
constexpr auto longest_hold = 60s;

std::uint64_t parse_mad_class(const std::string& text) {
    if (std::isdigit(static_cast<unsigned char>(normalised(text)[0])) != 0)
        return parse_number("--mad-class", text, 0, 0xff);
    const auto name = parse_choice("--mad-class", text, class_names);
    return class_numbers.at(
        static_cast<std::size_t>(std::ranges::find(class_names, name) - class_names.begin()));
}

/// The settings that all the rules of one command share.
std::string common_settings(const Options& options) {
    std::string text;
    for (const auto& [key, value] : options) {
        const std::string flag = "--" + key;
        if (key == "seed")
            text += fmt::format(" seed={}", parse_number(flag, value));
        else if (key == "nth")
            text += fmt::format(" nth={}", parse_number(flag, value, 1));
        else if (key == "qp")
            text += fmt::format(" qp={}", parse_number(flag, value, 0, max_qp_number));
        else if (key == "direction")
            text += fmt::format(" direction={}", parse_choice(flag, value, directions));
        else if (key == "opcode")
            text += fmt::format(" opcode={}", parse_choice(flag, value, opcodes));
        else if (key == "mad-class")
            text += fmt::format(" mad_class={}", parse_mad_class(value));
    }
    return text;
}

/// Its value is a time, so only --rate gives it a rate.
bool takes_time(std::string_view action) {
    return action == "delay" || action == "slow-paging";
}

std::string rule_for(const std::string& action, const Options& options) {
    const std::string flag = "--" + action;
    const std::string& value = options.at(action);
    std::string rule = action;
    std::ranges::replace(rule, '-', '_');

    if (takes_time(action))
        rule += fmt::format(" us={}", parse_time(flag, value, longest_hold).count());
    if (action == "reorder" && options.contains("wait"))
        rule +=
            fmt::format(" us={}", parse_time("--wait", options.at("wait"), longest_hold).count());

    std::optional<std::uint64_t> ppm;
    if (options.contains("rate"))
        ppm = parse_rate("--rate", options.at("rate"));
    if (!takes_time(action) && !value.empty())
        ppm = parse_rate(flag, value);
    if (ppm && options.contains("nth"))
        throw std::runtime_error("give a rate or --nth, not both");
    if (ppm)
        rule += fmt::format(" ppm={}", *ppm);
    return rule + common_settings(options);
}

void add_rules(const Hca& hca, const Options& options) {
    std::vector<std::string> rules;
    for (const auto action : actions)
        if (options.contains(action))
            rules.push_back(rule_for(std::string(action), options));
    if (rules.empty())
        throw std::runtime_error(fmt::format("name a fault: --{}, or --{}",
                                             fmt::join(actions, ", --"),
                                             fmt::join(one_shots, ", --")));
    if (options.contains("wait") && !options.contains("reorder"))
        throw std::runtime_error("--wait goes only with --reorder");
    for (const char* filter : {"direction", "opcode", "mad-class"})
        if (options.contains("slow-paging") && options.contains(filter))
            throw std::runtime_error(
                fmt::format("--{} chooses packets, and --slow-paging is for page faults", filter));
    const auto takes_shared_rate = [&](std::string_view action) {
        const auto value = option(options, action);
        return value && (takes_time(action) || value->empty());
    };
    if (options.contains("rate") && std::ranges::none_of(actions, takes_shared_rate))
        throw std::runtime_error("--rate would have no effect: each fault has a rate of its own");

    write_file(hca.control_file("faults"), fmt::to_string(fmt::join(rules, "\n")),
               {{ENOSPC, fmt::format("{0} has no room for more rules; remove them with "
                                     "'softhca fault clear {0}'",
                                     hca.name())}});
}

void cause_error(const Hca& hca, std::string kind, const std::string& value) {
    const std::string flag = "--" + kind;
    std::ranges::replace(kind, '-', '_');
    const auto file = hca.control_file(kind);

    if (kind == "fatal") {
        write_file(file, "1", {{EALREADY, hca.name() + " has failed already"}});
    } else if (kind == "fail_registration") {
        write_file(file, std::to_string(parse_number(flag, value, 1, INT32_MAX)));
    } else {
        const auto qp = parse_number(flag, value, 2, max_qp_number);
        write_file(
            file, std::to_string(qp),
            {{ESRCH, fmt::format("{} has no QP {}; 'softhca top' lists them", hca.name(), qp)},
             {ENXIO, fmt::format("QP {} has no such CQ", qp)},
             {EALREADY, kind == "fail_qp"
                            ? fmt::format("QP {} is in RESET or has failed already", qp)
                            : fmt::format("the CQ of QP {} has overrun already", qp)}});
    }
}

Json read_rule(const Hca& hca, const std::string& line) {
    Json rule{{"hca", hca.name()}, {"action", line.substr(0, line.find(' '))}};
    for (const auto& [key, value] : parse_fields(line)) {
        if (key == "direction" || key == "opcode")
            rule[key] = value;
        else if (key == "ppm")
            rule["rate"] = std::stod(value) / million;
        else
            rule[key] = std::stoull(value);
    }
    return rule;
}

void read_faults(const Hca& hca, Json& faults) {
    std::istringstream lines(read_file(hca.control_file("faults")));
    for (std::string line; std::getline(lines, line);)
        faults.push_back(read_rule(hca, line));

    if (const auto nth = std::stoull(read_file(hca.control_file("fail_registration"))))
        faults.push_back({{"hca", hca.name()}, {"action", "fail-registration"}, {"nth", nth}});
    if (read_file(hca.control_file("fatal")) == "1")
        faults.push_back({{"hca", hca.name()}, {"action", "fatal"}});
}

std::string cell(const Json& fault, const std::string& key) {
    if (!fault.contains(key))
        return "-";
    return fault[key].is_string() ? fault[key].get<std::string>() : fault[key].dump();
}

std::vector<std::string> row_of(const Json& fault) {
    std::string when = "-";
    if (fault.contains("rate"))
        when = fmt::format("{:g}%", fault["rate"].get<double>() * 100);
    else if (fault.contains("nth"))
        when = "nth=" + cell(fault, "nth");

    std::string settings;
    for (const char* key : {"us", "seed", "direction", "qp", "opcode", "mad_class"})
        if (fault.contains(key))
            settings += fmt::format("{}={} ", key, cell(fault, key));
    return {cell(fault, "hca"),     cell(fault, "action"), when,
            cell(fault, "matched"), cell(fault, "hits"),   settings};
}

} // namespace

void add_fault(const std::string& name, const Options& options) {
    const Hca hca = Hca::named(name);
    for (const auto kind : one_shots) {
        if (const auto given = options.find(kind); given != options.end()) {
            if (options.size() > 1)
                throw std::runtime_error(fmt::format("--{} takes no other option", kind));
            cause_error(hca, given->first, given->second);
            return;
        }
    }
    add_rules(hca, options);
}

void refuse_empty_rates(std::span<char*> words) {
    for (std::size_t at = 0; at < words.size(); ++at) {
        for (const auto action : actions) {
            const std::string flag = fmt::format("--{}", action);
            if (words[at] == flag + "=" ||
                (words[at] == flag && at + 1 < words.size() && *words[at + 1] == '\0'))
                throw std::runtime_error(
                    fmt::format("{}: the value is empty; is a variable unset?", flag));
        }
    }
}

void list_faults(const std::optional<std::string>& name, bool json) {
    Json faults = Json::array();
    Hca::for_each(name, [&](const Hca& hca) { read_faults(hca, faults); });
    if (json) {
        print_json(faults);
        return;
    }

    Table table{{"HCA", "FAULT", "WHEN", "MATCHED", "HITS", "SETTINGS"}};
    for (const auto& fault : faults)
        table.push_back(row_of(fault));
    print_table(table);
}

void clear_faults(const std::optional<std::string>& name) {
    Hca::for_each(name, [](const Hca& hca) {
        write_file(hca.control_file("faults"), "clear");
        write_file(hca.control_file("fail_registration"), "0");
    });
}

std::string filter_names() {
    return fmt::format("Opcodes: {}\n\nMAD classes: {}, or a number", fmt::join(opcodes, ", "),
                       fmt::join(class_names, ", "));
}

} // namespace softhca::tools

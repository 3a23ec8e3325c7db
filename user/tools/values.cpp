// SPDX-License-Identifier: MIT
#include "values.hpp"

#include <strings.h>

#include <charconv>
#include <cmath>
#include <sstream>
#include <stdexcept>

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace softhca::tools {
namespace {

[[noreturn]] void refuse(std::string_view what, std::string_view text, std::string_view advice) {
    throw std::runtime_error(fmt::format("{}: '{}' is not {}", what, text, advice));
}

/// The number in `text`, times the worth of the unit that follows it.
std::optional<double> parse_quantity(std::string_view text,
                                     const std::map<std::string_view, double>& units) {
    double value = 0;
    const auto [rest, error] = std::from_chars(text.begin(), text.end(), value);
    const auto unit = units.find(std::string_view(rest, text.end()));
    if (error != std::errc{} || unit == units.end() || !std::isfinite(value))
        return std::nullopt;
    return value * unit->second;
}

} // namespace

std::uint64_t parse_number(std::string_view what, std::string_view text, std::uint64_t least,
                           std::uint64_t most) {
    const bool hex = text.starts_with("0x") || text.starts_with("0X");
    std::uint64_t value = 0;
    const auto [rest, error] =
        std::from_chars(text.begin() + (hex ? 2 : 0), text.end(), value, hex ? 16 : 10);
    if (error != std::errc{} || rest != text.end() || value < least || value > most)
        refuse(what, text, fmt::format("a whole number from {} to {}", least, most));
    return value;
}

std::uint64_t parse_rate(std::string_view what, std::string_view text) {
    const auto ppm = parse_quantity(text, {{"", 1e6}, {"%", 1e4}});
    if (!ppm || *ppm < 0 || *ppm > million)
        refuse(what, text, "a rate from 0 to 100%; write 5% or 0.05");
    if (*ppm > 0 && std::llround(*ppm) == 0)
        refuse(what, text, "a rate of at least 0.0001%, the finest there is");
    return static_cast<std::uint64_t>(std::llround(*ppm));
}

std::chrono::microseconds parse_time(std::string_view what, std::string_view text,
                                     std::chrono::seconds most) {
    const auto us = parse_quantity(text, {{"us", 1}, {"ms", 1e3}, {"s", 1e6}});
    if (!us || *us < 1 || std::chrono::duration<double, std::micro>(*us) > most)
        refuse(what, text,
               fmt::format("a time from 1us to {}s; write 10ms or 10000us", most.count()));
    return std::chrono::microseconds(std::llround(*us));
}

std::string_view parse_choice(std::string_view what, std::string_view text,
                              std::span<const std::string_view> choices) {
    for (const auto choice : choices)
        if (::strcasecmp(std::string(choice).c_str(), std::string(text).c_str()) == 0)
            return choice;
    refuse(what, text, fmt::format("one of {}", fmt::join(choices, ", ")));
}

Options parse_fields(const std::string& line) {
    Options fields;
    std::istringstream words(line);
    for (std::string word; words >> word;)
        if (const auto equals = word.find('='); equals != std::string::npos)
            fields.emplace(word.substr(0, equals), word.substr(equals + 1));
    return fields;
}

} // namespace softhca::tools

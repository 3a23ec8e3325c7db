// SPDX-License-Identifier: MIT
#include "values.hpp"

#include <algorithm>
#include <cctype>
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
std::optional<double> parse_quantity(std::string_view typed,
                                     const std::map<std::string_view, double>& units) {
    const std::string text = normalised(typed);
    double value = 0;
    const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    const auto unit = units.find(normalised(rest));
    if (error != std::errc{} || unit == units.end() || !std::isfinite(value))
        return std::nullopt;
    return value * unit->second;
}

} // namespace

std::string normalised(std::string_view text) {
    constexpr std::string_view blanks = " \t\r\n";
    text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
    std::string plain(text.substr(0, text.find_last_not_of(blanks) + 1));
    std::ranges::transform(plain, plain.begin(),
                           [](unsigned char letter) { return std::tolower(letter); });
    return plain;
}

std::uint64_t parse_number(std::string_view what, std::string_view text, std::uint64_t least,
                           std::uint64_t most) {
    const std::string digits = normalised(text);
    const char* end = digits.data() + digits.size();
    const bool hex = digits.starts_with("0x");
    std::uint64_t value = 0;
    const auto [rest, error] =
        std::from_chars(digits.data() + (hex ? 2 : 0), end, value, hex ? 16 : 10);
    if (error != std::errc{} || rest != end || value < least || value > most)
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
        if (normalised(choice) == normalised(text))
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

// SPDX-License-Identifier: MIT
#include "values.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <sstream>

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace softhca::tools {
namespace {

[[noreturn]] void refuse(std::string_view what, std::string_view text, std::string_view advice) {
    throw BadValue(what, fmt::format("'{}' is not {}", text, advice));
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

/// Each of `units` is worth a thousand of the one before it.
std::string format_quantity(std::uint64_t value, std::span<const std::string_view> units) {
    std::size_t unit = 0;
    std::uint64_t worth = 1;
    for (; value / worth >= 1000 && unit + 1 < units.size(); ++unit)
        worth *= 1000;
    return fmt::format("{:.12g}{}", static_cast<double>(value) / static_cast<double>(worth),
                       units[unit]);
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
    const auto us = parse_quantity(text, {{"us", 1}, {"ms", 1e3}, {"s", 1e6}, {"min", 6e7}});
    if (!us || *us < 1 || std::chrono::duration<double, std::micro>(*us) > most)
        refuse(what, text,
               fmt::format("a time from 1us to {}s; write 10ms or 10000us", most.count()));
    return std::chrono::microseconds(std::llround(*us));
}

std::chrono::nanoseconds parse_span(std::string_view what, std::string_view text,
                                    std::chrono::seconds most) {
    if (normalised(text) == "0")
        return {};
    const auto ns =
        parse_quantity(text, {{"ns", 1}, {"us", 1e3}, {"ms", 1e6}, {"s", 1e9}, {"min", 6e10}});
    if (!ns || *ns < 0 || std::chrono::duration<double, std::nano>(*ns) > most)
        refuse(what, text, fmt::format("a time from 0 to {}s; write 500us or 1.5s", most.count()));
    return std::chrono::nanoseconds(std::llround(*ns));
}

std::string format_span(std::chrono::nanoseconds span) {
    constexpr std::array<std::string_view, 4> units{"ns", "us", "ms", "s"};
    return span.count() == 0 ? "0"
                             : format_quantity(static_cast<std::uint64_t>(span.count()), units);
}

std::uint64_t parse_bit_rate(std::string_view what, std::string_view text, std::uint64_t least,
                             std::uint64_t most) {
    // Here alone the case of a letter could change the meaning.
    if (text.find("B/") != std::string_view::npos || text.find("Bps") != std::string_view::npos)
        refuse(what, text, "clearly in bits, as B stands for bytes; write 400Mb/s or 400Mbit/s");

    std::optional<double> rate;
    const std::string plain = normalised(text);
    for (const std::string_view unit : {"b/s", "bit/s", "b/sec", "bps"})
        if (plain.ends_with(unit))
            rate = parse_quantity(plain.substr(0, plain.size() - unit.size()),
                                  {{"", 1}, {"k", 1e3}, {"m", 1e6}, {"g", 1e9}, {"t", 1e12}});
    if (!rate || *rate < static_cast<double>(least) || *rate > static_cast<double>(most))
        refuse(what, text,
               fmt::format("a rate from {} to {}; write 400Mb/s", format_bit_rate(least),
                           format_bit_rate(most)));
    return static_cast<std::uint64_t>(std::llround(*rate));
}

std::string format_bit_rate(std::uint64_t rate) {
    constexpr std::array<std::string_view, 5> units{"b/s", "kb/s", "Mb/s", "Gb/s", "Tb/s"};
    return format_quantity(rate, units);
}

std::string ordinal(std::uint64_t number) {
    constexpr std::array endings{"th", "st", "nd", "rd"};
    const bool special = number % 10 < endings.size() && number / 10 % 10 != 1;
    return fmt::format("{}{}", number, endings.at(special ? number % 10 : 0));
}

std::string_view parse_choice(std::string_view what, std::string_view text,
                              std::span<const std::string_view> choices) {
    for (const auto choice : choices)
        if (normalised(choice) == normalised(text))
            return choice;
    refuse(what, text, fmt::format("one of {}", fmt::join(choices, ", ")));
}

std::size_t parse_index(std::string_view what, std::string_view text,
                        std::span<const std::string_view> choices) {
    const auto found = std::ranges::find(choices, parse_choice(what, text, choices));
    return static_cast<std::size_t>(found - choices.begin());
}

bool parse_switch(std::string_view what, std::string_view text) {
    constexpr std::array<std::string_view, 2> states{"on", "off"};
    return parse_choice(what, text, states) == "on";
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

// SPDX-License-Identifier: MIT
// The values that users type. A bad one throws BadValue, which names `what` it was for.
// Letter case never matters, nor does white space around a value, CRLF included. The module reads
// its control files by the same rules.
#pragma once

#include <chrono>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

namespace softhca::tools {

/// The options that were given, by their long name without the dashes.
using Options = std::map<std::string, std::string, std::less<>>;

inline std::optional<std::string> option(const Options& options, std::string_view name) {
    const auto found = options.find(name);
    return found == options.end() ? std::nullopt : std::optional(found->second);
}

/// `subject` is what the value was for, so that a reader of files can find its line.
struct BadValue : std::runtime_error {
    BadValue(std::string_view what, const std::string& complaint)
        : std::runtime_error(std::string(what) + ": " + complaint), subject(what) {}

    std::string subject;
};

inline constexpr std::uint64_t million = 1'000'000;

/// In lower case, and without the white space around it.
std::string normalised(std::string_view text);

/// Decimal, or hexadecimal after 0x.
std::uint64_t parse_number(std::string_view what, std::string_view text, std::uint64_t least = 0,
                           std::uint64_t most = std::numeric_limits<std::uint64_t>::max());

/// "5%" or "0.05", in parts per million.
std::uint64_t parse_rate(std::string_view what, std::string_view text);

/// "10ms", "10000us", "0.01s" or "2min", from a microsecond to `most`.
std::chrono::microseconds parse_time(std::string_view what, std::string_view text,
                                     std::chrono::seconds most);

/// The same from 0, with "ns" too.
std::chrono::nanoseconds parse_span(std::string_view what, std::string_view text,
                                    std::chrono::seconds most);
/// In the largest unit that fits, as parse_span() reads it.
std::string format_span(std::chrono::nanoseconds span);

/// "400Mb/s", "400Mbit/s" or "400Mbps", in bits a second.
std::uint64_t parse_bit_rate(std::string_view what, std::string_view text, std::uint64_t least,
                             std::uint64_t most);
std::string format_bit_rate(std::uint64_t rate);

/// "1st", "22nd" and so on.
std::string ordinal(std::uint64_t number);

/// The one of `choices` that `text` spells, in either case.
std::string_view parse_choice(std::string_view what, std::string_view text,
                              std::span<const std::string_view> choices);

/// Its place among them.
std::size_t parse_index(std::string_view what, std::string_view text,
                        std::span<const std::string_view> choices);
/// "on" or "off".
bool parse_switch(std::string_view what, std::string_view text);

/// The "key=value" words of a line from a control file.
Options parse_fields(const std::string& line);

} // namespace softhca::tools

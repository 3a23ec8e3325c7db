// SPDX-License-Identifier: MIT
// The values that users type. A bad one throws std::runtime_error, which names `what` it was for.
// Letter case never matters, nor does white space around a value, CRLF included. The module reads
// its control files by the same rules.
#pragma once

#include <chrono>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace softhca::tools {

/// The options that were given, by their long name without the dashes.
using Options = std::map<std::string, std::string, std::less<>>;

inline std::optional<std::string> option(const Options& options, std::string_view name) {
    const auto found = options.find(name);
    return found == options.end() ? std::nullopt : std::optional(found->second);
}

inline constexpr std::uint64_t million = 1'000'000;

/// In lower case, and without the white space around it.
std::string normalised(std::string_view text);

/// Decimal, or hexadecimal after 0x.
std::uint64_t parse_number(std::string_view what, std::string_view text, std::uint64_t least = 0,
                           std::uint64_t most = std::numeric_limits<std::uint64_t>::max());

/// "5%" or "0.05", in parts per million.
std::uint64_t parse_rate(std::string_view what, std::string_view text);

/// "10ms", "10000us" or "0.01s", from a microsecond to `most`.
std::chrono::microseconds parse_time(std::string_view what, std::string_view text,
                                     std::chrono::seconds most);

/// The one of `choices` that `text` spells, in either case.
std::string_view parse_choice(std::string_view what, std::string_view text,
                              std::span<const std::string_view> choices);

/// The "key=value" words of a line from a control file.
Options parse_fields(const std::string& line);

} // namespace softhca::tools

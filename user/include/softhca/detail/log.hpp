// SPDX-License-Identifier: MIT
// Diagnostics: the log that SOFTHCA_DEBUG selects, and the making of exceptions.
#pragma once

#include <softhca/detail/posix.hpp>
#include <softhca/error.hpp>

#include <fmt/format.h>
#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <string>
#include <string_view>

namespace softhca::detail {

enum class Log : unsigned { device, error, qp, lane, window, provider };

inline constexpr std::array<std::string_view, 6> log_names{"device", "error",  "qp",
                                                           "lane",   "window", "provider"};

/// One write, so that lines from several threads do not mix. It allocates nothing.
[[gnu::cold, gnu::noinline]] inline void write_log(std::string_view category, fmt::string_view text,
                                                   fmt::format_args arguments) noexcept {
    const int saved = errno;
    const NoCancellation guard;
    std::array<char, 512> line{};
    char* const last = &line.back();
    char* end = fmt::format_to_n(line.data(), 64, "softhca[{}] {}: ", ::getpid(), category).out;
    end = fmt::vformat_to_n(end, static_cast<std::size_t>(last - end), text, arguments).out;
    *end++ = '\n';
    [[maybe_unused]] const auto written =
        ::write(STDERR_FILENO, line.data(), static_cast<std::size_t>(end - line.data()));
    errno = saved;
}

/// Whether `text` is `word`, in any letter case.
inline bool spells(std::string_view text, std::string_view word) noexcept {
    return text.size() == word.size() && ::strncasecmp(text.data(), word.data(), word.size()) == 0;
}

/// A bit for each category in a list such as "lane,window".
inline unsigned parse_log_categories(std::string_view list) noexcept {
    unsigned mask = 0;
    while (!list.empty()) {
        const std::string_view name = list.substr(0, list.find_first_of(", "));
        list.remove_prefix(std::min(name.size() + 1, list.size()));
        const auto* found = std::find_if(log_names.begin(), log_names.end(),
                                         [&](std::string_view word) { return spells(name, word); });
        if (found != log_names.end())
            mask |= 1U << (found - log_names.begin());
        else if (spells(name, "all") || name == "1")
            mask = ~0U;
        else if (!name.empty() && name != "0")
            write_log("SOFTHCA_DEBUG",
                      "no category '{}'; there are device, error, qp, lane, window, provider, all",
                      fmt::make_format_args(name));
    }
    return mask;
}

/// Without the white space around it. It allocates nothing.
inline std::string_view environment(const char* name) noexcept {
    constexpr std::string_view blanks = " \t\r\n";
    const char* value = ::secure_getenv(name);
    std::string_view text = value ? value : "";
    text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
    return text.substr(0, text.find_last_not_of(blanks) + 1);
}

inline bool logs(Log category) noexcept {
    static const unsigned mask = parse_log_categories(environment("SOFTHCA_DEBUG"));
    return (mask >> static_cast<unsigned>(category) & 1) != 0;
}

/// The text of a checked format string. fmt 9 has only the conversion, which fmt 12 deprecates.
template <class FormatString>
fmt::string_view unchecked(const FormatString& text) noexcept {
#if FMT_VERSION < 100000
    return text;
#else
    return text.get();
#endif
}

template <class... Arguments>
void debug(Log category, fmt::format_string<Arguments...> text, Arguments&&... arguments) noexcept {
    if (logs(category)) [[unlikely]]
        write_log(log_names[static_cast<unsigned>(category)], unchecked(text),
                  fmt::make_format_args(arguments...));
}

inline std::error_code to_code(int error) noexcept {
    return {error, std::generic_category()};
}

[[noreturn, gnu::cold, gnu::noinline]] inline void throw_error(int error, fmt::string_view text,
                                                               fmt::format_args arguments) {
    const std::system_error exception(to_code(error), fmt::vformat(text, arguments));
    debug(Log::error, "{}", exception.what());
    throw std::system_error(exception);
}

template <class... Arguments>
[[noreturn]] void fail(int error, fmt::format_string<Arguments...> text, Arguments&&... arguments) {
    throw_error(error, unchecked(text), fmt::make_format_args(arguments...));
}

} // namespace softhca::detail

// SPDX-License-Identifier: MIT
// Reading a line from left to right. Blanks between its parts never matter, nor does letter case.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

#include <fmt/format.h>

#include "values.hpp"

namespace softhca::tools {

/// What does not find what it expects throws std::runtime_error, which says so.
class Scanner {
public:
    explicit Scanner(std::string_view line) : rest_(line) {}

    std::string_view rest() {
        rest_.remove_prefix(std::min(rest_.find_first_not_of(blanks), rest_.size()));
        return rest_;
    }

    /// Passes `start`, which is in lower case, if it comes next.
    bool take(std::string_view start) {
        if (normalised(rest().substr(0, start.size())) != start)
            return false;
        rest_.remove_prefix(start.size());
        return true;
    }

    void expect(std::string_view start) {
        if (!take(start))
            refuse(fmt::format("'{}'", start));
    }

    /// Up to a blank, or to one of `ends`. It may be empty.
    std::string_view word(std::string_view ends = "") {
        const std::size_t blank = rest().find_first_of(blanks);
        const std::string_view found = rest_.substr(0, std::min(blank, rest_.find_first_of(ends)));
        rest_.remove_prefix(found.size());
        return found;
    }

    std::uint64_t number(std::string_view what, std::uint64_t least, std::uint64_t most) {
        return parse_number(what, word("[]\"#"), least, most);
    }

    /// With or without 0x.
    std::uint64_t hexadecimal(std::string_view what, std::uint64_t most = UINT64_MAX) {
        take("0x");
        std::uint64_t value = 0;
        const auto [end, error] =
            std::from_chars(rest_.data(), rest_.data() + rest_.size(), value, 16);
        if (error != std::errc{} || value > most)
            refuse(fmt::format("{} in hexadecimal, up to {:#x},", what, most));
        rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
        return value;
    }

    std::string_view quoted(std::string_view what) {
        const std::size_t end = rest().find('"', 1);
        if (!rest_.starts_with('"') || end == std::string_view::npos || end == 1)
            refuse(fmt::format("{} in double quotes", what));
        const std::string_view text = rest_.substr(1, end - 1);
        rest_.remove_prefix(end + 1);
        return text;
    }

    [[noreturn]] void refuse(std::string_view wanted) {
        constexpr std::size_t shown = 24;
        throw std::runtime_error(fmt::format(
            "expected {} {}", wanted,
            rest().empty() ? "at the end" : fmt::format("at '{}'", rest_.substr(0, shown))));
    }

private:
    static constexpr std::string_view blanks = " \t";
    std::string_view rest_;
};

} // namespace softhca::tools

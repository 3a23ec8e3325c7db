// SPDX-License-Identifier: MIT
// Listings for people.
#pragma once

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <string>
#include <system_error>
#include <vector>

#include <fmt/format.h>

namespace softhca::tools {

using Table = std::vector<std::vector<std::string>>;

/// Makes each column as wide as its widest cell. All rows have the length of the first.
inline void print_table(const Table& rows) {
    std::vector<std::size_t> widths(rows.front().size());
    for (const auto& row : rows)
        for (std::size_t column = 0; column < widths.size(); ++column)
            widths[column] = std::max(widths[column], row[column].size());

    for (const auto& row : rows) {
        std::string line;
        for (std::size_t column = 0; column < widths.size(); ++column)
            line += fmt::format("{:{}}  ", row[column], widths[column]);
        fmt::print("{}\n", line.substr(0, line.find_last_not_of(' ') + 1));
    }
}

inline void flush_output() {
    if (std::fflush(stdout) != 0)
        throw std::system_error(errno, std::generic_category(), "cannot write the output");
}

} // namespace softhca::tools

// SPDX-License-Identifier: MIT
// Listings, for people and for programs.
#pragma once

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include <fmt/format.h>

namespace softhca::tools {

using Table = std::vector<std::vector<std::string>>;

/// Text that users chose, such as a name, with escapes for control codes and for invalid UTF-8.
inline std::string printable(std::string_view text) {
    // fmt also quotes it, and so escapes quotes and backslashes, which do no harm here.
    const std::string quoted = fmt::format("{:?}", text);
    std::string plain;
    for (std::size_t at = 1; at + 1 < quoted.size(); ++at) {
        if (quoted[at] == '\\' && (quoted[at + 1] == '"' || quoted[at + 1] == '\\'))
            ++at;
        plain += quoted[at];
    }
    return plain;
}

/// A remark on standard error. It is no failure if nobody reads that.
inline void note(std::string_view text) {
    std::fputs(fmt::format("softhca: {}\n", printable(text)).c_str(), stderr);
}

/// Writes a JSON value in ASCII, whatever its strings hold. An `indent` of -1 makes one line.
template <class Json>
void print_json(const Json& value, int indent = 2) {
    fmt::print("{}\n", value.dump(indent, ' ', true, Json::error_handler_t::replace));
}

/// Makes each column as wide as its widest cell. All rows have the length of the first.
inline void print_table(Table rows) {
    for (auto& row : rows)
        std::ranges::transform(row, row.begin(), printable);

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

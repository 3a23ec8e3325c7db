// SPDX-License-Identifier: MIT
#include "cable_key.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sodium.h>
#include <softhca/detail/posix.hpp>

#include "sysfs.hpp"
#include "table.hpp"
#include "values.hpp"

namespace softhca::tools {
namespace {

/// It ends with the version of the file. The key follows, in hexadecimal.
constexpr std::string_view label = "softhca-cable-key-1:";
constexpr std::size_t longest_file = 4096;

void start_sodium() {
    if (sodium_init() < 0)
        throw std::runtime_error("libsodium cannot start");
}

} // namespace

void generate_key(const std::optional<std::string>& path) {
    start_sodium();
    CableKey key{};
    randombytes_buf(key.data(), key.size());
    const std::string text = fmt::format("{}{:02x}\n", label, fmt::join(key, ""));
    if (!path || *path == "-") {
        fmt::print("{}", text);
        return;
    }
    const detail::Fd file(::open(path->c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    if (!file || ::write(file.get(), text.data(), text.size()) != std::ssize(text))
        fail("create", *path, errno);
}

CableKey read_key(const std::string& path) {
    start_sodium();
    std::string text(longest_file, '\0');
    std::ifstream file(path);
    file.read(text.data(), longest_file);
    if (!file.is_open() || file.bad())
        fail("read the key", path, errno);
    text.resize(static_cast<std::size_t>(file.gcount()));
    text = normalised(text);

    CableKey key{};
    if (!text.starts_with(label) || text.size() != label.size() + 2 * key.size() ||
        sodium_hex2bin(key.data(), key.size(), &text[label.size()], 2 * key.size(), nullptr,
                       nullptr, nullptr) != 0)
        throw std::runtime_error(
            fmt::format("{} is not a key; make one with 'softhca cable keygen'", path));

    using std::filesystem::perms;
    if ((std::filesystem::status(path).permissions() & perms::others_read) != perms::none)
        fmt::print(stderr, "softhca: warning: every user can read {}\n", printable(path));
    return key;
}

} // namespace softhca::tools

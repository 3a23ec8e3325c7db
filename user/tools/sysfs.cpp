// SPDX-License-Identifier: MIT
#include "sysfs.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <stdexcept>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <softhca/abi.h>

namespace softhca::tools {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view module_directory = "/sys/kernel/softhca";
constexpr std::string_view class_directory = "/sys/class/infiniband";

} // namespace

void require_module() {
    if (!fs::exists(module_directory))
        throw std::runtime_error("the softhca module is not loaded; load it with "
                                 "'modprobe softhca', or scripts/load in a checkout");
}

void fail(std::string_view action, const fs::path& file, int error) {
    const bool forbidden = error == EACCES || error == EPERM;
    throw std::runtime_error(fmt::format("cannot {} {}: {}{}", action, file.native(),
                                         std::strerror(error), forbidden ? "; run as root" : ""));
}

std::string read_file(const fs::path& file) {
    const int fd = ::open(file.c_str(), O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        fail("read", file, errno);

    std::string text;
    std::array<char, 4096> block{};
    ssize_t length = 0;
    while ((length = ::read(fd, block.data(), block.size())) > 0)
        text.append(block.data(), static_cast<std::size_t>(length));
    const int error = errno;
    ::close(fd);
    if (length < 0)
        fail("read", file, error);

    if (text.ends_with('\n'))
        text.pop_back();
    return text;
}

std::uint64_t read_number(const fs::path& file) {
    return std::stoull(read_file(file), nullptr, 0);
}

std::string read_label(const fs::path& file) {
    const std::string text = read_file(file);
    return text.substr(text.find(' ') + 1);
}

void write_file(const fs::path& file, std::string_view text, const Causes& causes) {
    // The newline makes even an empty command reach the module.
    const std::string line = fmt::format("{}\n", text);
    // sysfs would pass a longer one on in pieces.
    if (line.size() > static_cast<std::size_t>(::sysconf(_SC_PAGESIZE)))
        fail("write to", file, E2BIG);

    const int fd = ::open(file.c_str(), O_WRONLY | O_CLOEXEC);
    if (fd < 0)
        fail("write to", file, errno);
    const int error = ::write(fd, line.data(), line.size()) < 0 ? errno : 0;
    ::close(fd);

    if (const auto cause = causes.find(error); cause != causes.end())
        throw std::runtime_error(cause->second);
    if (error != 0)
        fail("write to", file, error);
}

fs::path module_file(std::string_view name) {
    require_module();
    return fs::path(module_directory) / name;
}

std::vector<Hca> Hca::all() {
    require_module();
    std::vector<Hca> hcas;
    for (const auto& entry : fs::directory_iterator(class_directory))
        if (Hca hca(entry.path().filename()); hca.exists())
            hcas.push_back(std::move(hca));
    std::ranges::sort(hcas, [](const Hca& left, const Hca& right) {
        return ::strverscmp(left.name_.c_str(), right.name_.c_str()) < 0;
    });
    return hcas;
}

Hca Hca::named(const std::string& name) {
    std::vector<std::string> others;
    for (auto& hca : all()) {
        if (hca.name_ == name || hca.name_ + '\r' == name)
            return std::move(hca);
        others.push_back(hca.name_);
    }
    if (others.empty())
        throw std::runtime_error(
            fmt::format("no softhca HCA is named '{}'; create it with 'softhca add'", name));
    throw std::runtime_error(
        fmt::format("no softhca HCA is named '{}'; choose from {}", name, fmt::join(others, ", ")));
}

void Hca::for_each(const std::optional<std::string>& name,
                   const std::function<void(const Hca&)>& visit) {
    if (name) {
        visit(named(*name));
        return;
    }
    for (const auto& hca : all()) {
        try {
            visit(hca);
        } catch (const std::runtime_error&) {
            // The control files are the last to come and the first to go.
            if (fs::exists(hca.control_file("features")) && fs::exists(hca.control_file("cable")))
                throw;
        }
    }
}

bool Hca::is_another_drivers(const std::string& name) {
    return fs::exists(Hca(name).file("")) && !Hca(name).exists();
}

bool Hca::has_failed(const std::string& name) {
    int fatal = 0;
    std::ifstream(Hca(name).control_file("fatal")) >> fatal;
    return fatal != 0;
}

std::size_t Hca::port_count() const {
    return fs::exists(port_file("", 2)) ? 2 : 1;
}

std::string Hca::port_guid(std::size_t port) const {
    constexpr std::string_view prefix = "fe80:0000:0000:0000:";
    return read_file(port_file("gids/0", port)).substr(prefix.size());
}

std::string Hca::state(std::size_t port) const {
    return has_failed(name_) ? "FAILED" : read_label(port_file("state", port));
}

fs::path Hca::file(std::string_view name) const {
    return fs::path(class_directory) / name_ / name;
}

fs::path Hca::port_file(std::string_view name, std::size_t port) const {
    return file("ports") / std::to_string(port) / name;
}

fs::path Hca::control_file(std::string_view name) const {
    return file("device") / name;
}

bool Hca::exists() const {
    std::string alias;
    std::getline(std::ifstream(control_file("modalias")), alias);
    return alias == "platform:" SOFTHCA_DRIVER_NAME;
}

} // namespace softhca::tools

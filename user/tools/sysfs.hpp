// SPDX-License-Identifier: MIT
// The module's control files. Everything here throws std::runtime_error with a message for the
// user, which names the cause and, where there is one, the cure.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace softhca::tools {

/// What an errno from a control file means to the user.
using Causes = std::map<int, std::string>;

void require_module();

/// Throws "cannot ACTION FILE: ...".
[[noreturn]] void fail(std::string_view action, const std::filesystem::path& file, int error);

/// The contents of a file, without the final newline.
std::string read_file(const std::filesystem::path& file);
std::uint64_t read_number(const std::filesystem::path& file);
/// "ACTIVE" from a file that holds "4: ACTIVE".
std::string read_label(const std::filesystem::path& file);

/// Sends one command to a control file in a single write.
void write_file(const std::filesystem::path& file, std::string_view text,
                const Causes& causes = {});

/// A control file of the module as a whole.
std::filesystem::path module_file(std::string_view name);

/// A softhca HCA in this network namespace.
class Hca {
public:
    /// Every HCA, with softhca2 before softhca10.
    static std::vector<Hca> all();
    static Hca named(const std::string& name);
    /// Visits the one that is named, or else all but those being added or removed.
    static void for_each(const std::optional<std::string>& name,
                         const std::function<void(const Hca&)>& visit);

    /// Whether an RDMA device has that name, and is not ours.
    static bool is_another_drivers(const std::string& name);
    /// Whether the HCA of that name has had a fatal error.
    static bool has_failed(const std::string& name);

    const std::string& name() const noexcept { return name_; }
    std::size_t port_count() const;
    /// As sysfs writes GUIDs: "0253:4800:0000:0001".
    std::string port_guid(std::size_t port = 1) const;
    /// FAILED after a fatal error, and otherwise the state of that port, such as ACTIVE.
    std::string state(std::size_t port = 1) const;
    /// The RDMA core's files.
    std::filesystem::path file(std::string_view name) const;
    std::filesystem::path port_file(std::string_view name, std::size_t port = 1) const;
    /// The module's own files.
    std::filesystem::path control_file(std::string_view name) const;

private:
    explicit Hca(std::string name) : name_(std::move(name)) {}
    bool exists() const;

    std::string name_;
};

} // namespace softhca::tools

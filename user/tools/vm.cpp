// SPDX-License-Identifier: MIT
#include "vm.hpp"

#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <system_error>
#include <vector>

namespace softhca::tools {

// A build directory has the same layout as an installation's prefix.
void become_guest_runner(std::span<char*> arguments) {
    const auto prefix = std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
    std::string runner = prefix / "share/softhca/scripts/vm";
    if (!std::filesystem::exists(runner))
        throw std::runtime_error(runner + " is missing; install the package softhca-vm");

    std::vector<char*> words{runner.data()};
    words.insert(words.end(), arguments.begin(), arguments.end());
    words.push_back(nullptr);
    ::execv(runner.c_str(), words.data());
    throw std::system_error(errno, std::generic_category(), "cannot run " + runner);
}

} // namespace softhca::tools

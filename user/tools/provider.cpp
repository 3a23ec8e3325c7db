// SPDX-License-Identifier: MIT
#include "provider.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include <infiniband/verbs.h>

namespace softhca::tools {
namespace {

namespace fs = std::filesystem;

std::optional<std::string> provider_in_variable() {
    const char* value = std::getenv("RDMAV_DRIVERS");
    std::istringstream list(value ? value : "");
    for (std::string entry; std::getline(list, entry, ':');)
        if (entry.ends_with("/libsofthca"))
            return entry;
    return std::nullopt;
}

/// From the line "driver PATH" that make install writes.
std::optional<std::string> provider_in_directory(const fs::path& etc) {
    std::ifstream file(etc / "libibverbs.d/softhca.driver");
    for (std::string line; std::getline(file, line);) {
        std::string keyword;
        std::string path;
        if (std::istringstream(line) >> keyword >> path && keyword == "driver")
            return path;
    }
    return std::nullopt;
}

} // namespace

std::optional<std::string> configured_provider() {
    const auto named = provider_in_variable();
    return named ? named : provider_in_directory("/etc");
}

std::optional<std::string> bundled_provider() {
    const fs::path prefix = fs::read_symlink("/proc/self/exe").parent_path().parent_path();
    for (const char* place : {"lib/libsofthca", "lib/softhca/libsofthca"})
        if (provider_exists(prefix / place))
            return prefix / place;
    return provider_in_directory(prefix / "etc");
}

bool provider_exists(const std::string& provider) {
    std::error_code unreadable;
    return fs::exists(provider + "-rdmav34.so", unreadable);
}

// The library is loaded on demand, since nothing else in the command needs it.
std::optional<std::vector<std::string>> libibverbs_devices() {
    void* library = ::dlopen("libibverbs.so.1", RTLD_NOW | RTLD_GLOBAL);
    if (!library)
        return std::nullopt;
    const auto get_list =
        reinterpret_cast<ibv_device** (*)(int*)>(::dlsym(library, "ibv_get_device_list"));
    const auto free_list =
        reinterpret_cast<void (*)(ibv_device**)>(::dlsym(library, "ibv_free_device_list"));
    if (!get_list || !free_list)
        return std::nullopt;

    std::vector<std::string> names;
    if (ibv_device** devices = get_list(nullptr)) {
        for (ibv_device** device = devices; *device; ++device)
            names.emplace_back((*device)->name);
        free_list(devices);
    }
    return names;
}

} // namespace softhca::tools

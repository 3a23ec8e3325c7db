// SPDX-License-Identifier: MIT
// Usage: on_demand_costs time|memory
//
// Prints what registering 1 TiB on demand costs, as a percentage of what 1 MiB does.
#include <softhca/softhca.hpp>

#include <sys/mman.h>

#include <chrono>
#include <fstream>
#include <vector>

namespace {

constexpr std::size_t mib = 1 << 20;
constexpr std::size_t tib = mib << 20;
constexpr int regions_in_turn = 2000;
constexpr int turns = 3;

double seconds() {
    const auto now = std::chrono::steady_clock::now().time_since_epoch();
    return std::chrono::duration<double>(now).count();
}

double kernel_kib() {
    std::ofstream("/proc/sys/vm/stat_refresh") << 1;
    std::ifstream file("/proc/meminfo");
    double total = 0;
    for (std::string word; file >> word;)
        if (double kib = 0;
            (word == "SUnreclaim:" || word == "PageTables:" || word == "VmallocUsed:") &&
            file >> kib)
            total += kib;
    return total;
}

} // namespace

int main(int argc, char** argv) try {
    const std::string_view what = argc == 2 ? argv[1] : "";
    if (what != "time" && what != "memory")
        throw std::runtime_error("usage: on_demand_costs time|memory");
    const auto gauge = what == "time" ? seconds : kernel_kib;
    void* space = mmap(nullptr, tib, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (space == MAP_FAILED)
        throw std::system_error(errno, std::generic_category(), "mmap");

    const auto device = softhca::Device::open("softhca0");
    const softhca::ProtectionDomain pd{device};
    std::vector<softhca::MemoryRegion> regions;
    const auto cost = [&](std::size_t length) {
        const double before = gauge();
        for (int i = 0; i < regions_in_turn; ++i)
            regions.emplace_back(pd, space, length,
                                 softhca::Access::all | softhca::Access::on_demand);
        return gauge() - before;
    };

    // The first turn would find room in half-empty slabs.
    cost(mib);
    double small = 0;
    double large = 0;
    for (int turn = 0; turn < turns; ++turn) {
        small += cost(mib);
        large += cost(tib);
    }
    fmt::print("{:.1f}\n", 100 * large / small);
} catch (const std::exception& failure) {
    fmt::print(stderr, "{}\n", failure.what());
    return 1;
}

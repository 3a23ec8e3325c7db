// SPDX-License-Identifier: MIT
// Many objects, and one long message. The kernel's memory for each object must not grow from a
// tenth of their number to all of it. tests/bench/scale_costs.cpp times the same scenarios.
#include <support/stress/scale.hpp>

#include <numeric>

namespace {

using namespace stress;
using namespace stress::scale;

constexpr double most_memory_ratio = 2.5;
/// Caches hide some of the first objects' memory, and a few bytes each are no measure.
constexpr double fewest_bytes = 256;

double kernel_bytes() {
    write_file("/proc/sys/vm/stat_refresh", "1");
    std::int64_t total = 0;
    for (const char* label : {"SUnreclaim:", "VmallocUsed:", "PageTables:"})
        total += read_field("/proc/meminfo", label);
    return static_cast<double>(total) * kib;
}

void check_memory(std::string_view what, std::size_t count, bool allocates, const Action& action) {
    const auto [tenth, all] = costs(count, action, kernel_bytes);
    if (!allocates)
        return;
    fmt::print("{}: {:.1f} bytes each for a tenth, {:.1f} for all\n", what, tenth, all);
    expect(all <= most_memory_ratio * std::max(tenth, fewest_bytes), "the memory of {} grew", what);
}

void message(const Arguments&) {
    Node sender("softhca0", long_message);
    Node receiver("softhca1", long_message);
    const std::span words(reinterpret_cast<std::uint64_t*>(sender.memory.data()), long_message / 8);
    Wire wire(sender, receiver);
    warm_for_long_messages(wire);
    std::iota(words.begin(), words.end(), 1);

    const std::uint64_t direct = wire.out.direct_requests();
    wire.send(long_message);
    expect(std::memcmp(sender.memory.data(), receiver.memory.data(), long_message) == 0,
           "the data is wrong");
    expect((wire.out.direct_requests() != direct) == (sender.device.mode() == Mode::direct),
           "the messages took the wrong path");
}

/// Connections on both paths that have been used, and then wait until the process is ended.
void idle(const Arguments& arguments) {
    Node sender("softhca0", 8);
    Node direct("softhca1", 8);
    Node engine("softhca1", 8, Mode::doorbell);
    std::vector<Wire> wires;
    for (std::size_t i = 0; i < 100; ++i) {
        Wire& wire = wires.emplace_back(sender, i % 2 == 0 ? direct : engine);
        wire.send_number(i);
        wire.in.receive(wire.to->region.slice(0, 8)).check();
    }
    const Fd ready(must(::open(arguments.at(0).c_str(), O_WRONLY | O_CREAT, 0644), "open"));
    ::pause();
}

} // namespace

int main(int argc, char** argv) {
    return dispatch(argc, argv,
                    {{"hcas", [](const Arguments&) { many_hcas(check_memory); }},
                     {"qps", [](const Arguments&) { many_qps(check_memory); }},
                     {"regions", [](const Arguments&) { many_regions(check_memory); }},
                     {"message", message},
                     {"idle", idle}});
}

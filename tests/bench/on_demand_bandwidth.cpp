// SPDX-License-Identifier: MIT
// Usage: on_demand_bandwidth write|read|send
//
// Prints the engine's bandwidth between resident on-demand regions, as a percentage of that between
// pinned ones. Both kinds are of the same pages, since their layout in physical memory matters more
// than the kind. No two neighbours are contiguous, which is the worst case for a mirror.
#include "completion.hpp"
#include "support/host.hpp"

#include <softhca/softhca.hpp>

namespace {

using namespace softhca;

using Clock = std::chrono::steady_clock;

constexpr std::uint32_t mib = 1 << 20;
constexpr int turns = 32;
constexpr int messages_in_turn = 16;

struct End {
    explicit End(const char* hca) : device(Device::open(hca, {.mode = Mode::doorbell})) {
        const auto bytes = memory.span();
        for (const std::size_t first : {std::size_t{0}, host::page})
            for (std::size_t offset = first; offset < mib; offset += 2 * host::page)
                bytes[offset] = 1;
        for (const Access kind : {Access::none, Access::on_demand})
            regions.push_back(pd.register_memory(bytes, Access::all | kind));
    }

    Device device;
    ProtectionDomain pd{device};
    CompletionQueue cq{device, {.entries = 16}};
    QueuePair qp{pd, {.send_cq = &cq, .capacity = {4, 4, 1, 1, 0}}};
    host::Pages memory{mib};
    /// The pinned one first.
    std::vector<MemoryRegion> regions;
};

void transfer(std::string_view what, End& from, End& to, std::size_t kind) {
    const Sge local = from.regions[kind].slice(0, mib);
    const MemoryRegion& remote = to.regions[kind];
    if (what == "write") {
        from.qp.write(local, remote.remote(), {.id = 0}).check();
    } else if (what == "read") {
        from.qp.read(local, remote.remote(), {.id = 0}).check();
    } else {
        to.qp.receive(remote.slice(0, mib)).check();
        from.qp.send(local, {.id = 0}).check();
        await_completion(to.cq);
    }
    await_completion(from.cq);
}

} // namespace

int main(int argc, char** argv) try {
    const std::string_view what = argc == 2 ? argv[1] : "";
    if (what != "write" && what != "read" && what != "send")
        throw std::runtime_error("usage: on_demand_bandwidth write|read|send");
    End from("softhca0");
    End to("softhca1");
    from.qp.connect(to.qp.endpoint());
    to.qp.connect(from.qp.endpoint());
    // This one takes the page faults.
    transfer(what, from, to, 1);

    std::array<std::chrono::duration<double>, 2> times{};
    for (int turn = 0; turn < turns; ++turn) {
        for (std::size_t kind = 0; kind < times.size(); ++kind) {
            const auto start = Clock::now();
            for (int i = 0; i < messages_in_turn; ++i)
                transfer(what, from, to, kind);
            times[kind] += Clock::now() - start;
        }
    }
    fmt::print("{:.1f}\n", 100 * times[0] / times[1]);
} catch (const std::exception& failure) {
    fmt::print(stderr, "{}\n", failure.what());
    return 1;
}

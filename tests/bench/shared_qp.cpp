// SPDX-License-Identifier: MIT
// Usage: shared_qp DEVICE DEVICE
//
// Prints what an 8-byte WRITE costs when 16 threads share its QP and CQ, as a percentage of its
// cost with one thread. Each thread posts a request and then polls.
#include <softhca/queue_pair.hpp>

#include <algorithm>
#include <thread>

namespace {

struct End {
    explicit End(const char* name) : device(softhca::Device::open(name)) {}

    alignas(4096) std::array<std::uint64_t, 512> memory{};
    softhca::Device device;
    softhca::ProtectionDomain pd{device};
    softhca::CompletionQueue cq{device};
    softhca::MemoryRegion region = pd.register_memory(std::span{memory}, softhca::Access::all);
    softhca::QueuePair qp{pd, {.send_cq = &cq}};
};

double seconds_each(End& near, const End& far, int thread_count) {
    using Clock = std::chrono::steady_clock;
    const auto source = near.region.slice(0, 8);
    const auto target = far.region.remote();
    std::atomic<std::uint64_t> total = 0;
    std::atomic<bool> stop = false;

    const auto work = [&] {
        std::uint64_t completed = 0;
        while (!stop.load(std::memory_order_relaxed)) {
            // A full queue only means that the completions are still to be polled.
            std::ignore = near.qp.write(source, target, {.id = 1});
            for (const softhca::Completion& done : near.cq.poll())
                completed += done.ok() ? 1U : 0U;
        }
        total += completed;
    };

    const auto start = Clock::now();
    std::vector<std::jthread> threads;
    while (std::ssize(threads) < thread_count)
        threads.emplace_back(work);
    std::this_thread::sleep_for(std::chrono::milliseconds(400));
    stop = true;
    threads.clear();
    if (total == 0)
        throw std::runtime_error("no request succeeded");
    return std::chrono::duration<double>(Clock::now() - start).count() / static_cast<double>(total);
}

} // namespace

int main(int argc, char** argv) try {
    if (argc != 3)
        throw std::invalid_argument("usage: shared_qp DEVICE DEVICE");
    End near(argv[1]);
    End far(argv[2]);
    near.qp.connect(far.qp.endpoint());
    far.qp.connect(near.qp.endpoint());

    std::array<double, 5> ratios{};
    for (double& ratio : ratios)
        ratio = seconds_each(near, far, 16) / seconds_each(near, far, 1);
    std::ranges::sort(ratios);
    fmt::print("{:g}\n", 100 * ratios[ratios.size() / 2]);
    return 0;
} catch (const std::exception& error) {
    fmt::print(stderr, "shared_qp: {}\n", error.what());
    return 1;
}

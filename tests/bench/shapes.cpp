// SPDX-License-Identifier: MIT
// Usage: shapes scattered | qps COUNT | regions COUNT | uses COUNT | all-to-all PROCESSES
//
// The shapes of real middleware, in which mappings may not pay. Prints the microseconds that one
// step takes on the direct path, and on the engine. The two take turns in one run, so that a slow
// spell of the host falls on both.
//   scattered    once warm, 64 QPs write 8 bytes at random into 1 GiB
//   qps          once warm, that many QPs of one process send 8 bytes in turn
//   regions      from cold, one QP writes 8 bytes at random into that many regions
//   uses         register a buffer, write from it that many times, and deregister it
//   all-to-all   from cold, each process sends to every other, for 8 rounds; the step is all of it
#include "completion.hpp"
#include "support/host.hpp"

#include <softhca/softhca.hpp>

#include <deque>
#include <random>

namespace {

using namespace softhca;

using Clock = std::chrono::steady_clock;
/// For the direct path, and for the engine.
template <class T>
using Both = std::array<T, 2>;
constexpr Both<Mode> modes{Mode::direct, Mode::doorbell};

double microseconds(Clock::duration time) {
    return std::chrono::duration<double, std::micro>(time).count();
}

struct End {
    End(const char* hca, Mode mode, std::size_t size = host::page)
        : device(Device::open(hca, {.mode = mode})), memory(size) {}

    QueuePair make_qp() { return {pd, {.send_cq = &cq, .capacity = {16, 16, 1, 1, 0}}}; }
    MemoryRegion register_memory() const { return pd.register_memory(memory.span(), Access::all); }

    Device device;
    ProtectionDomain pd{device};
    CompletionQueue cq{device, {.entries = 4096}};
    host::Pages memory;
    MemoryRegion region = register_memory();
};

struct Sender : End {
    Sender(Mode mode, End& to, std::size_t count)
        : End("softhca0", mode), target(to), random(1 + static_cast<unsigned>(mode)) {
        while (qps.size() < count) {
            QueuePair& own = qps.emplace_back(make_qp());
            QueuePair& peer = peers.emplace_back(target.make_qp());
            own.connect(peer.endpoint());
            peer.connect(own.endpoint());
        }
    }

    std::size_t next_qp() { return turn++ % qps.size(); }

    void write(const MemoryRegion& from, RemoteAddress to) {
        qps[next_qp()].write(from.slice(0, 8), to, {.id = 0}).check();
        await_completion(cq);
    }

    void send() {
        const std::size_t index = next_qp();
        peers[index].receive(target.region.slice(0, 8)).check();
        qps[index].send(region.slice(0, 8), {.id = 0}).check();
        await_completion(cq);
        await_completion(target.cq);
    }

    End& target;
    std::vector<QueuePair> qps;
    std::vector<QueuePair> peers;
    std::size_t turn = 0;
    /// With the same numbers, the second sender would find its data in the cache.
    std::mt19937 random;
};

/// Two senders with the same connections to one target.
struct Race {
    explicit Race(std::size_t qps, std::size_t size = host::page)
        : target("softhca1", Mode::direct, size), senders{{{modes[0], target, qps},
                                                           {modes[1], target, qps}}} {}

    /// Every step counts, those that make a mapping too.
    template <class Step>
    Both<double> time(int steps, Step step) {
        constexpr int batch = 100;
        Both<double> times{};
        for (int done = 0; done < steps; done += batch) {
            for (std::size_t path = 0; path < senders.size(); ++path) {
                const auto start = Clock::now();
                for (int i = 0; i < batch; ++i)
                    step(senders[path]);
                times[path] += microseconds(Clock::now() - start) / steps;
            }
        }
        return times;
    }

    End target;
    Both<Sender> senders;
};

Both<double> scattered() {
    constexpr std::size_t size = 1 << 30;
    Race race(64, size);
    for (std::size_t offset = 0; offset < size; offset += host::page)
        race.senders[0].write(race.senders[0].region, race.target.region.remote(offset));
    return race.time(20'000, [&](Sender& sender) {
        sender.write(sender.region, race.target.region.remote(sender.random() % (size / 8) * 8));
    });
}

Both<double> many_qps(std::size_t count) {
    Race race(count);
    for (std::size_t i = 0; i < 36 * count; ++i)
        race.senders[0].send();
    for (std::size_t i = 0; i < count; ++i)
        race.senders[1].send();
    return race.time(24'000, [](Sender& sender) { sender.send(); });
}

Both<double> many_regions(std::size_t count) {
    Race race(1);
    std::vector<MemoryRegion> regions;
    while (regions.size() < count)
        regions.push_back(race.target.register_memory());
    return race.time(160'000, [&](Sender& sender) {
        sender.write(sender.region, regions[sender.random() % count].remote());
    });
}

Both<double> short_lived(std::size_t uses) {
    Race race(1);
    const auto step = [&](Sender& sender) {
        const MemoryRegion buffer = sender.register_memory();
        for (std::size_t use = 0; use < uses; ++use)
            sender.write(buffer, race.target.region.remote());
    };
    // Whichever path came first would pay for the first run of the code that they share.
    race.time(100, step);
    return race.time(3000, step);
}

constexpr std::size_t most_ranks = 64;

struct Job {
    void meet() { ::pthread_barrier_wait(&barrier); }

    pthread_barrier_t barrier;
    /// By rank, and then by peer.
    std::array<std::array<Endpoint, most_ranks>, most_ranks> endpoints;
    double time;
};

void run_rank(Job& job, Mode mode, std::size_t rank, std::size_t ranks) {
    constexpr std::size_t rounds = 8;
    End end(rank % 2 == 0 ? "softhca0" : "softhca1", mode);
    std::vector<QueuePair> qps;
    for (std::size_t step = 1; step < ranks; ++step)
        job.endpoints[rank][(rank + step) % ranks] = qps.emplace_back(end.make_qp()).endpoint();
    job.meet();
    for (std::size_t step = 1; step < ranks; ++step) {
        qps[step - 1].connect(job.endpoints[(rank + step) % ranks][rank]);
        for (std::size_t round = 0; round < rounds; ++round)
            qps[step - 1].receive(end.region.slice(8, 8)).check();
    }

    // Rank 0 reads the clock while all the others wait.
    job.meet();
    const auto start = Clock::now();
    job.meet();
    for (std::size_t round = 0; round < rounds; ++round) {
        for (QueuePair& qp : qps)
            qp.send(end.region.slice(0, 8), {.id = 0}).check();
        job.meet();
        for (std::size_t i = 0; i < 2 * qps.size(); ++i)
            await_completion(end.cq);
    }
    job.meet();
    if (rank == 0)
        job.time = microseconds(Clock::now() - start);
    job.meet();
}

Both<double> all_to_all(std::size_t ranks) {
    constexpr int jobs = 16;
    if (ranks > most_ranks)
        throw std::runtime_error(fmt::format("there can be at most {} processes", most_ranks));
    const host::Shared<Job> job;
    pthread_barrierattr_t shared;
    ::pthread_barrierattr_init(&shared);
    ::pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    ::pthread_barrier_init(&job->barrier, &shared, static_cast<unsigned>(ranks));

    Both<double> times{};
    // The first job, on the engine, only brings the code in.
    for (std::size_t run = 1; run < 2 + jobs * modes.size(); ++run) {
        std::deque<host::Child> children;
        for (std::size_t rank = 0; rank < ranks; ++rank)
            children.emplace_back(
                [&] { run_rank(*job.operator->(), modes[run % 2], rank, ranks); });
        for (host::Child& child : children) {
            if (child.wait() != 0)
                throw std::runtime_error("a process failed");
        }
        times[run % 2] += run > 1 ? job->time / jobs : 0;
    }
    return times;
}

Both<double> measure(std::string_view shape, std::size_t count) {
    if (shape == "scattered")
        return scattered();
    if (shape == "qps" && count != 0)
        return many_qps(count);
    if (shape == "regions" && count != 0)
        return many_regions(count);
    if (shape == "uses" && count != 0)
        return short_lived(count);
    if (shape == "all-to-all" && count != 0)
        return all_to_all(count);
    throw std::runtime_error(
        "usage: shapes scattered | qps COUNT | regions COUNT | uses COUNT | all-to-all PROCESSES");
}

} // namespace

int main(int argc, char** argv) try {
    const auto [direct, engine] =
        measure(argc > 1 ? argv[1] : "", argc > 2 ? std::stoul(argv[2]) : 0);
    fmt::print("{:g} {:g}\n", direct, engine);
    return 0;
} catch (const std::exception& error) {
    fmt::print(stderr, "shapes: {}\n", error.what());
    return 1;
}

// SPDX-License-Identifier: MIT
// Usage: buggy SCENARIO
//
// Small programs between softhca0 and softhca1, most with a bug that hardware would hide. Each
// prints its process, the QP concerned and whether the bug did any harm. A race can be lost by
// luck, so each tries a few times.
#include <softhca/softhca.hpp>

#include <atomic>
#include <cstring>
#include <map>
#include <sys/mman.h>
#include <thread>

namespace {

using namespace softhca;

constexpr std::uint32_t size = 8192;
constexpr std::uint64_t request_id = 0xb0b;
constexpr int tries = 50;

struct End {
    explicit End(const char* name) : device(Device::open(name)) {}

    MemoryRegion region(Access more = Access::none, const RegionOptions& options = {}) const {
        return {pd, map(nullptr), size, Access::local_write | Access::remote | more, options};
    }

    static void* map(void* over) {
        return mmap(over, size, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE | (over ? MAP_FIXED : 0), -1, 0);
    }

    Completion next() {
        for (;; std::this_thread::yield()) {
            Completion done{};
            if (CompletionQueue::Poller(cq).next(done).count != 0)
                return done;
        }
    }

    Device device;
    ProtectionDomain pd{device};
    CompletionQueue cq{device};
    QueuePair qp{pd, {.send_cq = &cq, .receive_cq = &cq}};
};

void fill(const MemoryRegion& region, int value) {
    std::memset(region.data(), value, size);
}

int byte_at(const MemoryRegion& region, std::size_t offset) {
    return std::to_integer<int>(std::atomic_ref(region.data()[offset]).load());
}

void await_byte(const MemoryRegion& region, std::size_t offset, int value) {
    while (byte_at(region, offset) != value)
        std::this_thread::yield();
}

// Each scenario returns whether harm was done in the round that it is given.
struct Scenarios {
    // An ACK timer would give the QP to a worker, and a post might then return before its request.
    Scenarios() {
        sender.qp.connect(target.qp.endpoint(), {.timeout = 0});
        target.qp.connect(sender.qp.endpoint(), {.timeout = 0});
    }

    void write(const MemoryRegion& to, int value) {
        fill(source, value);
        sender.qp.write(source.slice(0, size), to.remote(), {.id = request_id}).check();
    }

    bool correct(int round) {
        write(plain, round);
        const bool failed = !sender.next().ok();
        fill(source, 0);
        source = sender.region();
        return failed || byte_at(plain, 0) != round;
    }

    bool reuse_buffer(int round) {
        write(plain, round);
        fill(source, 0);
        sender.next();
        return byte_at(plain, 0) != round;
    }

    bool reuse_mad(int round) {
        constexpr std::uint32_t mad_size = 256;
        constexpr std::uint32_t qkey = 1;
        QueuePair sending(sender.pd,
                          {.type = QpType::ud, .send_cq = &sender.cq, .receive_cq = &sender.cq});
        sending.activate(qkey);
        const AddressHandle port(sender.pd, {.dlid = target.qp.endpoint().lid});
        fill(source, 0);
        sending.send_to(source.slice(0, mad_size), {&port, 1, qkey}, {.id = request_id}).check();
        fill(source, round);
        sender.next();
        concerned = sending.number();
        return false;
    }

    bool deregister_early(int round) {
        write(plain, round);
        source = {};
        source = sender.region();
        return !sender.next().ok();
    }

    bool remap_source(int round) {
        End::map(source.data());
        write(plain, round);
        sender.next();
        return byte_at(plain, 0) != round;
    }

    bool remap_receive(int round) {
        End::map(plain.data());
        fill(source, round);
        concerned = target.qp.number();
        target.qp.receive(plain.slice(0, size), request_id).check();
        sender.qp.send(source.slice(0, size), {.id = 1}).check();
        sender.next();
        target.next();
        return byte_at(plain, 0) != round;
    }

    // Reads the target's data, and passes it on.
    bool forward(int round, bool fence) {
        fill(plain, round);
        fill(source, 0);
        sender.qp.batch()
            .read(source.slice(0, size), plain.remote())
            .write(source.slice(0, size), synced.remote(), {.id = request_id, .fence = fence})
            .submit()
            .check();
        sender.next();
        return byte_at(synced, 0) != round;
    }

    bool forward_unfenced(int round) { return forward(round, false); }
    bool forward_fenced(int round) { return forward(round, true); }

    // Keeps a key and a QP number beyond the life of their objects.
    bool keep_numbers(int) {
        const auto numbers = [&] {
            const QueuePair qp(target.pd, {.send_cq = &target.cq, .receive_cq = &target.cq});
            return std::pair(qp.number(), target.region().remote().rkey);
        };
        return numbers() == numbers();
    }

    bool poll_last_byte(int round) {
        write(relaxed, round);
        await_byte(relaxed, size - 1, round);
        return finish(round);
    }

    bool poll_flag_in(const MemoryRegion& flag, int round) {
        fill(source, round);
        sender.qp.batch()
            .write(source.slice(0, size), relaxed.remote())
            .write(source.slice(0, 1), flag.remote(), {.id = request_id})
            .submit()
            .check();
        await_byte(flag, 0, round);
        return finish(round);
    }

    bool poll_plain_flag(int round) { return poll_flag_in(plain, round); }
    bool poll_dmasync_flag(int round) { return poll_flag_in(synced, round); }

    bool poll_completion(int round) {
        fill(source, round);
        target.qp.receive({}).check();
        sender.qp.write(source.slice(0, size), relaxed.remote(), {.id = 1, .immediate = 1}).check();
        target.next();
        return finish(round);
    }

    // Whether the write into the relaxed region was incomplete just now. It must land in the end.
    bool finish(int round) {
        const bool early = byte_at(relaxed, 0) != round;
        sender.next();
        await_byte(relaxed, 0, round);
        return early;
    }

    End sender{"softhca0"};
    End target{"softhca1"};
    MemoryRegion source = sender.region();
    MemoryRegion plain = target.region();
    MemoryRegion relaxed = target.region(Access::relaxed_ordering);
    MemoryRegion synced = target.region(Access::none, {.dmasync = true});
    std::uint32_t concerned = sender.qp.number();
};

} // namespace

int main(int argc, char** argv) try {
    const std::map<std::string_view, bool (Scenarios::*)(int)> known{
        {"correct", &Scenarios::correct},
        {"reuse-buffer", &Scenarios::reuse_buffer},
        {"reuse-mad", &Scenarios::reuse_mad},
        {"deregister-early", &Scenarios::deregister_early},
        {"remap-source", &Scenarios::remap_source},
        {"remap-receive", &Scenarios::remap_receive},
        {"forward-unfenced", &Scenarios::forward_unfenced},
        {"forward-fenced", &Scenarios::forward_fenced},
        {"keep-numbers", &Scenarios::keep_numbers},
        {"poll-last-byte", &Scenarios::poll_last_byte},
        {"poll-plain-flag", &Scenarios::poll_plain_flag},
        {"poll-dmasync-flag", &Scenarios::poll_dmasync_flag},
        {"poll-completion", &Scenarios::poll_completion},
    };
    const auto scenario = known.at(argc == 2 ? argv[1] : "");
    Scenarios scenarios;
    bool harmed = false;
    for (int round = 1; round <= tries && !harmed; ++round)
        harmed = (scenarios.*scenario)(round);
    fmt::print("{} {} {}\n", getpid(), scenarios.concerned, harmed ? "harmed" : "unharmed");
    return 0;
} catch (const std::exception& error) {
    fmt::print(stderr, "buggy: {}\n", error.what());
    return 1;
}

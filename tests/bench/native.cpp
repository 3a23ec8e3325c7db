// SPDX-License-Identifier: MIT
// The runtime's own post and poll on real cores, beside the limits of the memory system. There is
// no module: a fixture lays the rings and windows out in memory that two threads share.
//
//   native              prints the figures
//   native --json       the same as JSON
//   native --count WHAT runs 100,000 of write, write-unlocked, send or fetch-add inside
//                       counted(), for: valgrind --tool=callgrind --toggle-collect='*counted*)'
#include "unit/fixture/link.hpp"

#include <fmt/ranges.h>

#include <thread>

namespace {

using fixture::End;
using fixture::Link;

constexpr int samples = 21;
constexpr std::uint32_t mebibyte = 1 << 20;

/// Gives the nanoseconds that one operation takes.
using Measure = std::function<double()>;

struct Figure {
    std::string name;
    Measure measure;
    /// The figure that this one is compared with.
    std::string limit{};
    std::vector<double> times{};
    /// To the limit, in each sample.
    std::vector<double> ratios{};

    double median() const { return times[times.size() / 2]; }
};

[[noreturn]] void die(std::string_view message) {
    fmt::print(stderr, "native: {}\n", message);
    std::exit(1);
}

/// Pins the calling thread to the nth CPU that the process started with.
void pin(int nth) {
    static const cpu_set_t allowed = [] {
        cpu_set_t set;
        ::sched_getaffinity(0, sizeof(set), &set);
        return set;
    }();
    for (std::size_t cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
        if (CPU_ISSET(cpu, &allowed) && nth-- == 0) {
            cpu_set_t one;
            CPU_ZERO(&one);
            CPU_SET(cpu, &one);
            ::sched_setaffinity(0, sizeof(one), &one);
            return;
        }
    }
    die("it needs two CPUs");
}

/// The median over short runs, which leaves out those that were preempted.
template <class Step>
double time_each(int repeats, Step step) {
    const int run = std::max(repeats / 100, 1);
    std::vector<std::uint64_t> times(static_cast<std::size_t>(repeats / run));
    for (std::uint64_t& time : times) {
        const std::uint64_t start = softhca::detail::monotonic_ns();
        for (int i = 0; i < run; ++i) {
            step();
            asm volatile("" ::: "memory");
        }
        time = softhca::detail::monotonic_ns() - start;
    }
    std::ranges::sort(times);
    return static_cast<double>(times[times.size() / 2]) / run;
}

/// Half of a round trip in which `ping` runs on this CPU and `pong` on another.
template <class Ping, class Pong>
double time_one_way(Ping ping, Pong pong) {
    constexpr int rounds = 10'000;
    std::thread other([&] {
        pin(1);
        time_each(rounds, pong);
    });
    const double time = time_each(rounds, ping) / 2;
    other.join();
    return time;
}

double cache_line_ping_pong() {
    struct alignas(128) Line {
        std::atomic<unsigned> count{0};
    };
    Line there;
    Line back;
    return time_one_way(
        [&, round = 0U]() mutable {
            there.count.store(++round, std::memory_order_release);
            while (back.count.load(std::memory_order_acquire) != round) {
            }
        },
        [&, round = 0U]() mutable {
            ++round;
            while (there.count.load(std::memory_order_acquire) != round) {
            }
            back.count.store(round, std::memory_order_release);
        });
}

void require(bool condition) {
    if (!condition) [[unlikely]]
        die("a request was refused or failed");
}

/// Polls until one completion comes, which must be of the id 1.
[[gnu::always_inline]] inline void await(softhca::CompletionQueue& cq) {
    bool ok = false;
    while (cq.poll(1, [&](const softhca::Completion& done) {
                 ok = done.ok() && done.id == 1;
             }).count == 0) {
    }
    require(ok);
}

/// A link that is warm both ways, and that must make no system call from then on.
struct WarmLink : Link {
    explicit WarmLink(const fixture::Shape& shape) : Link(shape) {
        warm(b, a);
        warm();
    }
    ~WarmLink() {
        if (module.total_calls() != 0)
            die("a request left the direct path");
    }
};

/// One end of a ping-pong. It signals one send in eight, and keeps its receive queue full.
class Player {
public:
    explicit Player(End& end) : end_(end) {
        while (end_.receive(end_.mr.slice(inbox, 8))) {
        }
    }

    void send() {
        softhca::SendOptions options;
        if (++sent_ % 8 == 0)
            options.id = sent_;
        require(bool(end_.qp.send(softhca::inline_data(&sent_, 8), options)));
    }

    /// Waits for a message, and reads it.
    void receive() {
        bool arrived = false;
        while (!arrived)
            (void)end_.cq.poll(1, [&](const auto& done) { arrived = done.is_receive(); });
        std::uint64_t number = 0;
        std::memcpy(&number, &end_.memory[inbox], 8);
        require(number == ++received_);
    }

    void refill() { require(bool(end_.receive(end_.mr.slice(inbox, 8)))); }

private:
    static constexpr std::size_t inbox = 4096;

    alignas(128) End& end_;
    std::uint64_t sent_ = 0;
    std::uint64_t received_ = 0;
};

double send_ping_pong() {
    WarmLink link({.capacity = {128, 128, 1, 1, 64}, .cq_entries = 256});
    Player first(link.a);
    Player second(link.b);
    bool started = false;
    return time_one_way(
        [&] {
            first.send();
            if (std::exchange(started, true))
                first.refill();
            first.receive();
        },
        [&] {
            second.receive();
            second.send();
            second.refill();
        });
}

[[gnu::always_inline]] inline void write_and_poll(Link& link, const softhca::Sge& from,
                                                  softhca::RemoteAddress to) {
    require(bool(link.a.qp.write(from, to, {.id = 1})));
    await(link.a.cq);
}

void send_and_poll(Link& link, std::uint32_t length) {
    require(link.b.qp.receive(link.b.mr.slice(0, length), 1) &&
            link.a.qp.send(link.a.mr.slice(0, length), {.id = 1}));
    await(link.a.cq);
    await(link.b.cq);
}

void read_and_poll(Link& link, std::uint32_t length) {
    require(bool(link.a.qp.read(link.a.mr.slice(0, length), link.b.mr.remote(), {.id = 1})));
    await(link.a.cq);
}

void add_and_poll(Link& link) {
    require(bool(link.a.qp.fetch_add(link.a.mr.slice(0, 8), link.b.mr.remote(), 1, {.id = 1})));
    await(link.a.cq);
}

/// `step(link)`, on one CPU.
template <class Step>
Measure on_link(int repeats, Step step, std::size_t bytes = mebibyte) {
    return [=] {
        WarmLink link({.bytes = bytes});
        std::ranges::fill(link.a.memory, 1);
        std::ranges::fill(link.b.memory, 2);
        return time_each(repeats, [&] { step(link); });
    };
}

double write_among_idle_objects() {
    Link link;
    std::vector<softhca::QueuePair> qps;
    std::vector<softhca::MemoryRegion> regions;
    for (int i = 0; i < 1000; ++i) {
        qps.push_back(link.a.make_qp());
        regions.push_back(link.b.pd.register_memory(link.b.memory, softhca::Access::all));
        for (int use = 0; use < 2; ++use)
            write_and_poll(link, link.a.mr.slice(0, 8), regions.back().remote());
    }
    link.warm();
    return time_each(200'000,
                     [&] { write_and_poll(link, link.a.mr.slice(0, 8), link.b.mr.remote()); });
}

std::vector<Figure> figures() {
    const auto write = [](std::uint32_t length, std::size_t offset = 0) {
        return [=](Link& link) {
            write_and_poll(link, link.a.mr.slice(0, length), link.b.mr.remote(offset));
        };
    };
    const auto copy = [](std::uint32_t length, std::size_t offset = 0) {
        return
            [=](Link& link) { std::memcpy(&link.b.memory[offset], link.a.memory.data(), length); };
    };
    constexpr std::uint32_t huge = 64 * mebibyte;
    return {
        {"cache line, one way", cache_line_ping_pong},
        {"SEND 8 B, one way", send_ping_pong, "cache line, one way"},
        {"WRITE 8 B", on_link(200'000, write(8))},
        {"WRITE 8 B, 1,000 idle QPs and MRs", write_among_idle_objects, "WRITE 8 B"},
        {"READ 8 B", on_link(200'000, [](Link& link) { read_and_poll(link, 8); })},
        {"FETCH_ADD", on_link(200'000, add_and_poll)},
        {"memcpy 1 MiB", on_link(200, copy(mebibyte))},
        {"WRITE 1 MiB", on_link(200, write(mebibyte)), "memcpy 1 MiB"},
        {"READ 1 MiB", on_link(200, [](Link& link) { read_and_poll(link, mebibyte); }),
         "memcpy 1 MiB"},
        {"SEND 1 MiB", on_link(200, [](Link& link) { send_and_poll(link, mebibyte); }),
         "memcpy 1 MiB"},
        {"memcpy 64 KiB, shifted by 8", on_link(200, copy(65536, 8))},
        {"WRITE 64 KiB, shifted by 8", on_link(200, write(65536, 8)),
         "memcpy 64 KiB, shifted by 8"},
        {"memcpy 64 MiB", on_link(3, copy(huge), huge)},
        {"WRITE 64 MiB", on_link(3, write(huge), huge), "memcpy 64 MiB"},
    };
}

/// Samples are interleaved, so that a disturbance falls on all figures alike.
void report(std::vector<Figure> all, bool json) {
    pin(0);
    for (int sample = 0; sample < samples; ++sample) {
        for (Figure& figure : all)
            figure.times.push_back(figure.measure());
    }
    for (Figure& figure : all) {
        const auto limit = std::ranges::find(all, figure.limit, &Figure::name);
        for (std::size_t i = 0; limit != all.end() && i < figure.times.size(); ++i)
            figure.ratios.push_back(figure.times[i] / limit->times[i]);
    }
    for (Figure& figure : all) {
        std::ranges::sort(figure.times);
        std::ranges::sort(figure.ratios);
    }

    if (!json)
        fmt::print("{:<36}{:>12}{:>12}{:>12}\n", "nanoseconds", "median", "least", "most");
    for (const Figure& figure : all) {
        const double ratio = figure.ratios.empty() ? 0 : figure.ratios[figure.ratios.size() / 2];
        if (json)
            fmt::print(R"({}{{"name": "{}", "limit": "{}", "times_ns": [{}], "ratios": [{}]}})",
                       &figure == &all.front() ? "[\n" : ",\n", figure.name, figure.limit,
                       fmt::join(figure.times, ", "), fmt::join(figure.ratios, ", "));
        else
            fmt::print("{:<36}{:>12.1f}{:>12.1f}{:>12.1f}{}\n", figure.name, figure.median(),
                       figure.times.front(), figure.times.back(),
                       ratio > 0 ? fmt::format("  {:.2f} times {}", ratio, figure.limit) : "");
    }
    if (json)
        fmt::print("\n]\n");
}

enum class Counted { write, send, fetch_add };

template <Counted What>
[[gnu::noinline]] void counted(Link& link) {
    for (int i = 0; i < 100'000; ++i) {
        if constexpr (What == Counted::write)
            write_and_poll(link, link.a.mr.slice(0, 8), link.b.mr.remote());
        else if constexpr (What == Counted::send)
            send_and_poll(link, 8);
        else
            add_and_poll(link);
    }
}

void count(std::string_view what) {
    WarmLink link({.single_threaded = what == "write-unlocked"});
    if (what == "write" || what == "write-unlocked")
        counted<Counted::write>(link);
    else if (what == "send")
        counted<Counted::send>(link);
    else if (what == "fetch-add")
        counted<Counted::fetch_add>(link);
    else
        die("--count takes write, write-unlocked, send or fetch-add");
}

} // namespace

int main(int argc, char** argv) {
    const std::vector<std::string_view> arguments(argv + 1, argv + argc);
    if (arguments.empty() || (arguments.size() == 1 && arguments[0] == "--json"))
        report(figures(), !arguments.empty());
    else if (arguments.size() == 2 && arguments[0] == "--count")
        count(arguments[1]);
    else
        die("usage: native [--json  | --count WHAT]");
}

// SPDX-License-Identifier: MIT
// Usage: wake_ups
//
// Two threads, on a CPU each, pass 8 bytes back and forth and sleep in between. Prints the
// microseconds of a round trip by SENDs and completion channels on the direct path, by the same on
// the engine, and by pipes. The three take turns, and each figure is a median over short runs.
#include "pin.hpp"

#include <softhca/softhca.hpp>

#include <thread>

namespace {

using namespace softhca;

class ChannelEnd {
public:
    ChannelEnd(const char* hca, Mode mode) : device_(Device::open(hca, {.mode = mode})) {}

    void connect(const ChannelEnd& peer) {
        qp_.connect(peer.qp_.endpoint());
        expect();
    }

    void send() {
        SendOptions options;
        if (++sent_ % 16 == 0)
            options.id = sent_;
        qp_.send(inline_data(&sent_, sizeof(sent_)), options).check();
        (void)send_cq_.poll();
    }

    void receive() {
        Completion done{};
        if (!channel_.next_event() || receive_cq_.poll({&done, 1}).count != 1 || !done.ok())
            throw std::runtime_error("an event came without its message");
        expect();
    }

private:
    void expect() {
        qp_.receive(mr_.slice(0, 8)).check();
        if (receive_cq_.arm() != std::errc{})
            throw std::runtime_error("cannot arm a CQ");
    }

    Device device_;
    ProtectionDomain pd_{device_};
    CompletionChannel channel_{device_};
    CompletionQueue send_cq_{device_};
    CompletionQueue receive_cq_{device_, {.channel = channel_.fd()}};
    std::array<char, 8> inbox_{};
    MemoryRegion mr_ = pd_.register_memory(std::span(inbox_), Access::local_write);
    QueuePair qp_{pd_,
                  {.send_cq = &send_cq_, .receive_cq = &receive_cq_, .capacity = {64, 4, 1, 1, 8}}};
    std::uint64_t sent_ = 0;
};

struct PipeEnd {
    void send() {
        if (::write(out, &word, sizeof(word)) != sizeof(word))
            throw std::runtime_error("cannot write to a pipe");
    }

    void receive() {
        if (::read(in, &word, sizeof(word)) != sizeof(word))
            throw std::runtime_error("cannot read from a pipe");
    }

    int in;
    int out;
    std::uint64_t word = 0;
};

template <class End>
double round_trip(End& end, bool begins) {
    constexpr int trips = 100;
    const std::uint64_t start = detail::monotonic_ns();
    for (int trip = 0; trip < trips; ++trip) {
        if (begins)
            end.send();
        end.receive();
        if (!begins)
            end.send();
    }
    return static_cast<double>(detail::monotonic_ns() - start) / 1000 / trips;
}

} // namespace

int main() try {
    ChannelEnd direct[]{{"softhca0", Mode::direct}, {"softhca1", Mode::direct}};
    ChannelEnd engine[]{{"softhca0", Mode::doorbell}, {"softhca1", Mode::doorbell}};
    int there[2];
    int back[2];
    if (::pipe(there) != 0 || ::pipe(back) != 0)
        throw std::runtime_error("cannot make a pipe");
    PipeEnd pipes[]{{back[0], there[1]}, {there[0], back[1]}};
    for (std::size_t side = 0; side < 2; ++side) {
        direct[side].connect(direct[1 - side]);
        engine[side].connect(engine[1 - side]);
    }

    const auto play = [&](std::size_t side) {
        pin(side);
        std::array<std::array<double, 41>, 3> times{};
        for (std::size_t run = 0; run < times[0].size(); ++run) {
            times[0][run] = round_trip(direct[side], side == 0);
            times[1][run] = round_trip(engine[side], side == 0);
            times[2][run] = round_trip(pipes[side], side == 0);
        }
        return times;
    };
    const std::jthread other(play, 1U);
    for (auto& times : play(0)) {
        std::ranges::sort(times);
        fmt::print("{:g}\n", times[times.size() / 2]);
    }
    return 0;
} catch (const std::exception& error) {
    fmt::print(stderr, "wake_ups: {}\n", error.what());
    return 1;
}

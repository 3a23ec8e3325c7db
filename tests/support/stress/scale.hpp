// SPDX-License-Identifier: MIT
// Scenarios with many objects. The test watches their memory, and the benchmark their time.
#pragma once

#include <support/stress/harness.hpp>

#include <softhca/softhca.hpp>

namespace stress::scale {

using namespace softhca;

using Action = std::function<void(std::size_t)>;
/// Runs one step of a scenario: it calls `action` with each number below `count`.
using Measure = std::function<void(std::string_view what, std::size_t count, bool allocates,
                                   const Action& action)>;

/// Runs a step, and gives what `meter` rose by for each of its first tenth, and for each of all.
inline std::pair<double, double> costs(std::size_t count, const Action& action,
                                       const std::function<double()>& meter) {
    const double start = meter();
    std::size_t done = 0;
    const auto cost_up_to = [&](std::size_t goal) {
        for (; done < goal; ++done)
            action(done);
        return (meter() - start) / static_cast<double>(done);
    };
    const double tenth = cost_up_to(count / 10);
    return {tenth, cost_up_to(count)};
}

struct Node {
    Node(const std::string& hca, std::size_t size, std::optional<Mode> mode = {})
        : memory(size), device(Device::open(hca, {.mode = mode})), pd(device), cq(device),
          region(pd.register_memory(memory.span(), Access::all)) {}

    QueuePair create_qp() { return {pd, {.send_cq = &cq, .capacity = {4, 4}}}; }

    Completion next() {
        Completion done{};
        wait_until("a request completes", [&] { return cq.poll({&done, 1}).count == 1; });
        expect(done.ok(), "a request failed: {}", device.explain(done.vendor_error));
        return done;
    }

    Pages memory;
    Device device;
    ProtectionDomain pd;
    CompletionQueue cq;
    MemoryRegion region;
};

struct Wire {
    Wire(Node& sender, Node& receiver)
        : from(&sender), to(&receiver), out(sender.create_qp()), in(receiver.create_qp()) {
        out.connect(in.endpoint());
        in.connect(out.endpoint());
    }

    void reverse() {
        std::swap(from, to);
        std::swap(out, in);
    }

    void send(std::uint32_t length) {
        in.receive(to->region.slice(0, length)).check();
        out.send(from->region.slice(0, length), {.id = 0}).check();
        from->next();
        expect(to->next().length == length, "a message has the wrong length");
    }

    void send_number(std::size_t number) {
        std::memcpy(from->memory.data(), &number, sizeof(number));
        send(sizeof(number));
        expect(std::memcmp(to->memory.data(), &number, sizeof(number)) == 0, "the data is wrong");
    }

    Node* from;
    Node* to;
    QueuePair out;
    QueuePair in;
};

inline void many_hcas(const Measure& measure) {
    constexpr std::size_t count = 64;
    const auto name = [](std::size_t number) { return fmt::format("many{}", number % count); };
    measure("adding an HCA", count, true, [&](std::size_t i) { add_hca(name(i)); });
    for (std::size_t i = 0; i < count; ++i) {
        Node sender(name(i), 8);
        Node receiver(name(i + 1), 8, i % 2 == 0 ? Mode::direct : Mode::doorbell);
        Wire(sender, receiver).send_number(i + 1);
    }
    for (std::size_t i = 0; i < count; ++i)
        remove_hca(name(i));
}

inline void many_qps(const Measure& measure) {
    constexpr std::size_t pairs = 5000;
    Node one("softhca0", 8);
    Node other("softhca1", 8);
    std::vector<Wire> wires;
    wires.reserve(pairs);
    measure("connecting two QPs", pairs, true,
            [&](std::size_t) { wires.emplace_back(one, other); });
    measure("their first messages", pairs, false, [&](std::size_t i) {
        for (const std::size_t number : {2 * i, 2 * i + 1}) {
            wires[i].send_number(number);
            wires[i].reverse();
        }
    });
    measure("a later message", pairs, false, [&](std::size_t i) { wires[i].send_number(i); });
    measure("destroying them", pairs, false, [&](std::size_t) { wires.pop_back(); });
}

inline void many_regions(const Measure& measure) {
    constexpr std::size_t count = 100'000;
    Node sender("softhca0", sizeof(std::size_t));
    Node receiver("softhca1", count * sizeof(std::size_t));
    const std::span words(reinterpret_cast<std::size_t*>(receiver.memory.data()), count);
    Wire wire(sender, receiver);
    std::vector<MemoryRegion> all(count);
    measure("registering", count, true, [&](std::size_t i) {
        all[i] = receiver.pd.register_memory(words.subspan(i, 1), Access::all);
    });
    measure("writing to a region", count, false, [&](std::size_t i) {
        const std::size_t number = i + 1;
        std::memcpy(sender.memory.data(), &number, sizeof(number));
        wire.out.write(sender.region.slice(0, sizeof(number)), all[i].remote(), {.id = i}).check();
        sender.next();
        expect(words[i] == number, "the data is wrong");
    });
    measure("deregistering", count, false, [&](std::size_t) { all.pop_back(); });
}

inline constexpr std::uint32_t long_message = 1U << 30;

/// Windows are attached to keys that are used again, and their pages at the first touch.
inline void warm_for_long_messages(Wire& wire) {
    for (int i = 0; i < 8; ++i)
        wire.send(8);
    wire.send(long_message);
}

} // namespace stress::scale

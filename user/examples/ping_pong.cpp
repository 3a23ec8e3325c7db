// SPDX-License-Identifier: MIT
// Bounces a counter between two processes, and reports the time of a round trip.
#include <softhca/listener.hpp>

constexpr softhca::ServiceId service = 0x5001;
constexpr std::uint64_t rounds = 10'000;

// Unsignalled sends keep their place in the queue until a later completion is polled.
void send(softhca::Connection& link, std::uint64_t value) {
    softhca::SendOptions options;
    if (value % 32 == 0)
        options.id = value;
    link.qp().send(softhca::inline_data(&value, sizeof(value)), options).check();
}

void serve(const softhca::Device& hca) {
    const auto listener = softhca::listen(hca, service);
    fmt::print(stderr, "listening on {}\n", hca.name());
    // The client hears of us only at finish_handshake(), when the receive is in place.
    auto link = listener.next_request().begin_accept();

    std::uint64_t ball = 0;
    const auto memory =
        link.pd().register_memory(std::span{&ball, 1}, softhca::Access::local_write);
    link.qp().receive(memory.slice(0, sizeof(ball))).check();
    link.finish_handshake();
    while (const auto done = link.next_completion()) {
        if (!done->is_receive())
            continue;
        const std::uint64_t next = ball + 1;
        link.qp().receive(memory.slice(0, sizeof(ball))).check();
        send(link, next);
    }
}

void play(const softhca::Device& hca, const softhca::Peer& peer) {
    auto link = softhca::connect(hca, peer, service);
    std::uint64_t ball = 0;
    const auto memory =
        link.pd().register_memory(std::span{&ball, 1}, softhca::Access::local_write);

    const auto start = std::chrono::steady_clock::now();
    for (std::uint64_t round = 0; round < rounds; ++round) {
        link.qp().receive(memory.slice(0, sizeof(ball))).check();
        send(link, round);
        while (!link.wait().is_receive()) {
        }
        if (ball != round + 1)
            throw std::runtime_error("the answer is wrong");
    }
    const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
    fmt::print("{} round trips, {:.2f} us each; {} sends took the direct path\n", rounds,
               time.count() / rounds, link.qp().direct_requests());
}

int main(int argc, char** argv) try {
    if (argc == 2)
        serve(softhca::Device::open(argv[1]));
    else if (argc == 3)
        play(softhca::Device::open(argv[1]), argv[2]);
    else
        throw std::invalid_argument("usage: ping_pong HCA (the server), or ping_pong HCA PEER");
} catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
}

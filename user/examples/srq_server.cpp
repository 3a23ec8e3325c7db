// SPDX-License-Identifier: MIT
// A server whose connections share one receive queue, one CQ and one pool of buffers, and which
// sleeps in poll(2). Each client sends it numbers to add up, and waits for a receipt for each, so
// that the pool never runs dry. It ends when its last client has gone.
#include <softhca/listener.hpp>

#include <list>

constexpr softhca::ServiceId service = 0x5004;
constexpr std::uint32_t pool_size = 64;
constexpr std::uint32_t client_count = 8;
constexpr std::uint64_t messages = 100;
constexpr std::uint64_t receipt = pool_size; // The id of no buffer.

void serve(const softhca::Device& hca) {
    const softhca::ProtectionDomain pd(hca);
    const softhca::CompletionChannel channel(hca);
    softhca::CompletionQueue cq(hca, {.entries = 2 * pool_size, .channel = channel.fd()});
    softhca::SharedReceiveQueue srq(pd, {.max_wr = pool_size});

    std::array<std::uint64_t, pool_size> pool{};
    const auto memory = pd.register_memory(std::span{pool}, softhca::Access::local_write);
    const auto offer = [&](std::uint64_t index) {
        srq.receive(memory.slice(index * sizeof(pool[0]), sizeof(pool[0])), index).check();
    };
    for (std::uint64_t index = 0; index < pool_size; ++index)
        offer(index);

    const auto listener = softhca::listen(hca, service);
    fmt::print(stderr, "listening on {}\n", hca.name());
    std::list<softhca::Connection> clients;
    std::uint64_t accepted = 0, total = 0;

    while (accepted == 0 || !clients.empty()) {
        std::vector<pollfd> wanted{{channel.fd(), POLLIN, 0}, {listener.fd(), POLLIN, 0}};
        for (const auto& client : clients)
            wanted.push_back({client.fd(), POLLIN, 0});
        ::poll(wanted.data(), wanted.size(), 1000);
        channel.next_event({});

        while (auto request = listener.next_request({})) {
            clients.push_back(request.begin_accept({.pd = &pd, .cq = &cq, .srq = &srq}));
            ++accepted;
        }
        // A handshake that fails leaves its connection closed, too.
        for (auto& client : clients)
            if (const auto error = softhca::attempt([&] { client.update(); }))
                fmt::print(stderr, "{}: {}\n", client.peer(), error.message());

        // Arm first, so that no completion slips in unnoticed. Dropping a connection drops its
        // completions, so do that last.
        if (const std::errc error = cq.arm(); error != std::errc{})
            throw std::system_error(std::make_error_code(error), "cannot arm the CQ");
        for (auto found = cq.poll(); !found.empty(); found = cq.poll()) {
            for (const auto& done : found) {
                if (done.id == receipt)
                    continue;
                total += done.ok() ? pool[done.id] : 0;
                offer(done.id);
                for (auto& client : clients)
                    if (done.ok() && client.qp().number() == done.qp_number)
                        static_cast<void>(
                            client.qp().send({}, {.id = receipt})); // It may have gone.
            }
        }
        clients.remove_if([](const softhca::Connection& client) {
            return client.state() == softhca::ConnectionState::closed;
        });
    }
    fmt::print("{} clients sent a total of {}\n", accepted, total);
}

void send_numbers(const softhca::Device& hca, const softhca::Peer& peer) {
    std::vector<softhca::Connection> links(client_count);
    for (auto& link : links)
        link = softhca::connect(hca, peer, service);
    for (std::uint64_t number = 1; number <= messages; ++number) {
        for (auto& link : links) {
            link.qp().receive({}).check();
            link.qp().send(softhca::inline_data(&number, sizeof(number)), {.id = number}).check();
        }
        for (auto& link : links) {
            link.wait();
            link.wait();
        }
    }
    fmt::print("{} clients each sent the numbers from 1 to {}\n", client_count, messages);
}

int main(int argc, char** argv) try {
    if (argc != 2 && argc != 3)
        throw std::invalid_argument("usage: srq_server HCA, or srq_server HCA PEER (the clients)");
    const auto hca = softhca::Device::open(argv[1]);
    argc == 2 ? serve(hca) : send_numbers(hca, argv[2]);
} catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
}

// SPDX-License-Identifier: MIT
// Usage: rds_verify ADDRESS ADDRESS BYTES messages|rdma...
//
// Moves BYTES each way between RDS sockets at two link-local addresses of this host, and verifies
// them: as messages of many sizes, or by an RDMA write and an RDMA read.
#include "support/stress/harness.hpp"

#include <linux/rds.h>
#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>

using namespace stress;

namespace {

using Bytes = std::vector<std::uint8_t>;

Bytes random_bytes(Random& random, std::size_t size) {
    std::vector<std::uint64_t> words(size / 8 + 1);
    std::ranges::generate(words, [&] { return random.any(); });
    const auto* first = reinterpret_cast<const std::uint8_t*>(words.data());
    return {first, first + size};
}

class Socket {
public:
    explicit Socket(const char* name) {
        addrinfo hints{};
        addrinfo* found = nullptr;
        hints.ai_family = AF_INET6;
        hints.ai_flags = AI_NUMERICHOST;
        expect(::getaddrinfo(name, nullptr, &hints, &found) == 0, "'{}' is no address", name);
        std::memcpy(&address_, found->ai_addr, sizeof(address_));
        ::freeaddrinfo(found);

        const int transport = RDS_TRANS_IB;
        socklen_t size = sizeof(address_);
        auto* address = reinterpret_cast<sockaddr*>(&address_);
        must(::setsockopt(fd_.get(), SOL_RDS, SO_RDS_TRANSPORT, &transport, sizeof(transport)),
             "choose InfiniBand");
        must(::bind(fd_.get(), address, size), "bind");
        must(::getsockname(fd_.get(), address, &size), "getsockname");
    }

    void send(const Socket& peer, Bytes data) const { send(peer, std::move(data), nullptr, 0); }

    Bytes receive() const {
        Bytes data(largest_message);
        await();
        const auto size = must(::recv(fd_.get(), data.data(), data.size(), 0), "recv");
        data.resize(static_cast<std::size_t>(size));
        return data;
    }

    // Memory is registered on a connection, so it takes a message.
    rds_rdma_cookie_t expose(const Socket& peer, Bytes& memory) const {
        rds_rdma_cookie_t cookie = 0;
        command(
            peer, RDS_CMSG_RDMA_MAP,
            rds_get_mr_args{{address_of(memory.data()), memory.size()}, address_of(&cookie), 0});
        return cookie;
    }

    // Returns once the peer's memory has been written or read, and the peer has been told.
    void transfer(const Socket& peer, rds_rdma_cookie_t cookie, Bytes& memory, bool write) const {
        const rds_iovec local{address_of(memory.data()), memory.size()};
        const std::uint64_t flags =
            RDS_RDMA_NOTIFY_ME | (write ? RDS_RDMA_READWRITE : RDS_RDMA_FENCE);
        command(peer, RDS_CMSG_RDMA_ARGS,
                rds_rdma_args{cookie, {0, memory.size()}, address_of(&local), 1, flags, 0});

        Control control{};
        msghdr message{nullptr, 0, nullptr, 0, &control, sizeof(control), 0};
        rds_rdma_notify notice{};
        await();
        must(::recvmsg(fd_.get(), &message, 0), "recvmsg");
        expect(CMSG_FIRSTHDR(&message) != nullptr, "an RDMA operation has no status");
        std::memcpy(&notice, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof(notice));
        expect(notice.status == RDS_RDMA_SUCCESS, "an RDMA operation has status {}",
               int{notice.status});
    }

    static constexpr std::size_t largest_message = 64 * kib;

private:
    struct alignas(cmsghdr) Control {
        std::array<char, CMSG_SPACE(sizeof(rds_rdma_args))> bytes;
    };

    void send(const Socket& peer, Bytes data, Control* control, std::size_t control_size) const {
        sockaddr_in6 to = peer.address_;
        to.sin6_scope_id = address_.sin6_scope_id;
        iovec piece{data.data(), data.size()};
        const msghdr message{&to, sizeof(to), &piece, 1, control, control_size, 0};
        must(::sendmsg(fd_.get(), &message, 0), "sendmsg");
    }

    // Sends a message with a request to RDS, and has the peer receive it.
    template <class Request>
    void command(const Socket& peer, int type, const Request& request) const {
        const cmsghdr header{CMSG_LEN(sizeof(request)), SOL_RDS, type};
        Control control{};
        std::memcpy(control.bytes.data(), &header, sizeof(header));
        std::memcpy(&control.bytes[CMSG_LEN(0)], &request, sizeof(request));
        send(peer, {1}, &control, CMSG_SPACE(sizeof(request)));
        expect(peer.receive() == Bytes{1}, "the message that goes with a request is wrong");
    }

    void await() const {
        pollfd readable{fd_.get(), POLLIN, 0};
        wait_until("something arrives", [&] { return ::poll(&readable, 1, 1000) == 1; });
    }

    Fd fd_{must(::socket(AF_RDS, SOCK_SEQPACKET, 0), "socket")};
    sockaddr_in6 address_{};
};

// Two are under way at once, to show their order.
void exchange_messages(const Socket& from, const Socket& to, std::size_t total, Random& random) {
    for (std::size_t moved = 0; moved < total;) {
        const Bytes large = random_bytes(random, 1 + random.below(Socket::largest_message));
        const Bytes small = random_bytes(random, 1 + random.below(300));
        from.send(to, large);
        from.send(to, small);
        expect(to.receive() == large && to.receive() == small, "a message is wrong");
        moved += large.size() + small.size();
    }
}

void write_and_read(const Socket& from, const Socket& to, std::size_t total, Random& random) {
    constexpr std::size_t size = 512 * kib + 13;
    Bytes target(size), copy(size);
    const rds_rdma_cookie_t cookie = to.expose(from, target);
    for (std::size_t moved = 0; moved < total; moved += size) {
        Bytes source = random_bytes(random, size);
        from.transfer(to, cookie, source, true);
        expect(target == source, "an RDMA write is wrong");
        from.transfer(to, cookie, copy, false);
        expect(copy == source, "an RDMA read is wrong");
    }
}

} // namespace

int main(int argc, char** argv) try {
    expect(argc > 4, "usage: rds_verify ADDRESS ADDRESS BYTES messages|rdma...");
    const Socket near(argv[1]), far(argv[2]);
    const std::size_t total = std::stoul(argv[3]);
    Random random(static_cast<std::uint64_t>(::getpid()));

    for (const std::string& kind : Arguments(argv + 4, argv + argc)) {
        if (kind == "rdma") {
            write_and_read(near, far, total, random);
            continue;
        }
        expect(kind == "messages", "'{}' is neither messages nor rdma", kind);
        exchange_messages(near, far, total, random);
        exchange_messages(far, near, total, random);
    }
} catch (const std::exception& error) {
    fmt::print(stderr, "rds_verify: {}\n", error.what());
    return 1;
}

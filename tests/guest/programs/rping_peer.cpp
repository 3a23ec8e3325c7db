// SPDX-License-Identifier: MIT
// Either end of rdma-core's rping, written with the runtime, to meet the stock program.
//
//   rping_peer serve|call HCA HOST PORT
//
// For each ping the client describes a source, which the server reads, and then a sink, to which
// the server writes the same bytes. The server answers each description when it is done.
#define SOFTHCA_LIBIBVERBS
#include <softhca/listener.hpp>

#include <endian.h>

namespace {

using namespace softhca;

/// In network order.
struct Description {
    std::uint64_t address;
    std::uint32_t rkey;
    std::uint32_t size;

    RemoteAddress remote() const { return {be64toh(address), be32toh(rkey)}; }
};

struct Memory {
    Description inbox;
    std::array<char, 100> source;
    std::array<char, 100> sink;
};

constexpr std::uint32_t size = sizeof(Memory::source);

struct End {
    explicit End(Connection begun)
        : link(std::move(begun)),
          region(link.pd().register_memory(std::span{&memory, 1}, Access::all)) {
        expect();
        link.finish_handshake();
    }

    void expect() { link.qp().receive(region.slice(0, sizeof(Description))).check(); }

    void tell(const Description& description) {
        link.qp().send(inline_data(&description, sizeof(description))).check();
    }

    /// False once the peer has gone.
    bool hear() {
        if (!link.next_completion())
            return false;
        expect();
        return true;
    }

    Memory memory{};
    Connection link;
    MemoryRegion region;
};

int serve(const Device& hca, const SocketAddress& address) {
    const Listener listener = listen(hca, address);
    fmt::print(stderr, "listening on {}\n", address);
    End end(listener.next_request().begin_accept());
    const Sge buffer = end.region.slice(offsetof(Memory, source), size);
    int pings = 0;
    for (; end.hear(); ++pings) {
        end.link.qp().read(buffer, end.memory.inbox.remote(), {.id = 1}).check();
        end.link.wait();
        end.tell({});
        if (!end.hear())
            break;
        end.link.qp().write(buffer, end.memory.inbox.remote(), {.id = 2}).check();
        end.link.wait();
        end.tell({});
    }
    return pings;
}

int call(const Device& hca, const SocketAddress& address) {
    End end(begin_connect(hca, address));
    int pings = 0;
    for (; pings < 10; ++pings) {
        std::fill_n(end.memory.source.begin(), size - 1, static_cast<char>('a' + pings));
        for (const std::size_t offset : {offsetof(Memory, source), offsetof(Memory, sink)}) {
            const RemoteAddress place = end.region.remote(offset);
            end.tell({htobe64(place.address), htobe32(place.rkey), htobe32(size)});
            if (!end.hear())
                throw std::runtime_error("the server has gone");
        }
        if (end.memory.sink != end.memory.source)
            throw std::runtime_error("the bytes differ");
    }
    end.link.disconnect();
    return pings;
}

} // namespace

int main(int argc, char** argv) try {
    if (argc != 5)
        throw std::invalid_argument("usage: rping_peer serve|call HCA HOST PORT");
    const Device hca = Device::open(argv[2]);
    const SocketAddress address(argv[3], static_cast<std::uint16_t>(std::stoi(argv[4])));
    const bool serves = argv[1] == std::string_view("serve");
    fmt::print("{} pings\n", serves ? serve(hca, address) : call(hca, address));
} catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
}

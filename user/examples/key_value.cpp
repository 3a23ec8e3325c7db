// SPDX-License-Identifier: MIT
// A hash table that clients search with RDMA READs, and whose hits they count with an atomic, if
// the device has them. The server only accepts the connection.
#include <softhca/listener.hpp>

constexpr softhca::ServiceId service = 0x5003;
constexpr std::size_t bucket_count = 256;

struct Bucket {
    std::uint64_t hits;
    char key[24]; // empty if the bucket is free
    char value[96];
};

// The buckets that may hold a key, in the order in which to try them.
std::size_t probe(std::string_view key, std::size_t attempt) {
    std::size_t hash = 0;
    for (const char letter : key)
        hash = hash * 31 + static_cast<unsigned char>(letter);
    return (hash + attempt) % bucket_count;
}

void insert(std::span<Bucket> table, std::string_view pair) {
    const std::string_view key = pair.substr(0, pair.find('='));
    if (key.empty() || key == pair || key.size() >= sizeof(Bucket::key) ||
        pair.size() - key.size() > sizeof(Bucket::value))
        throw std::invalid_argument(
            fmt::format("'{}' is not KEY=VALUE, with up to 23 and 95 bytes", pair));
    for (std::size_t attempt = 0; attempt < bucket_count; ++attempt) {
        Bucket& bucket = table[probe(key, attempt)];
        if (bucket.key[0] == 0 || bucket.key == key) {
            bucket = {};
            key.copy(bucket.key, key.size());
            pair.substr(key.size() + 1).copy(bucket.value, sizeof(bucket.value));
            return;
        }
    }
    throw std::length_error("the table is full");
}

void serve(const softhca::Device& hca, std::span<char*> pairs) {
    std::vector<Bucket> table(bucket_count);
    for (const char* pair : pairs)
        insert(table, pair);

    using enum softhca::Access;
    const softhca::ProtectionDomain pd(hca);
    const auto memory =
        pd.register_memory(std::span{table}, local_write | remote_read | remote_atomic);
    const auto listener = softhca::listen(hca, service);
    fmt::print(stderr, "listening on {}\n", hca.name());

    // The reply tells the client where the table is.
    const std::array<std::uint64_t, 2> place{memory.iova(), memory.rkey()};
    auto link = listener.accept({.private_data = softhca::PrivateData::of(place), .pd = &pd});
    static_cast<void>(link.wait_for_disconnect());
    for (const Bucket& bucket : table)
        if (bucket.hits != 0)
            fmt::print("{}: {} hits\n", bucket.key, bucket.hits);
}

void look_up(const softhca::Device& hca, const softhca::Peer& peer, std::span<char*> keys) {
    auto link = softhca::connect(hca, peer, service);
    const auto [address, rkey] = link.private_data().as<std::array<std::uint64_t, 2>>();
    const softhca::RemoteAddress table{address, static_cast<std::uint32_t>(rkey)};
    Bucket bucket{};
    // On iWARP, the answer to a READ arrives as a remote write.
    using enum softhca::Access;
    const auto memory = link.pd().register_memory(
        std::span{&bucket, 1},
        hca.transport() == softhca::Transport::iwarp ? local_write | remote_write : local_write);

    const auto find = [&](std::string_view key) -> std::string {
        for (std::size_t attempt = 0; attempt < bucket_count; ++attempt) {
            const auto remote = table + probe(key, attempt) * sizeof(Bucket);
            link.qp().read(memory.slice(0, sizeof(Bucket)), remote, {.id = 1}).check();
            link.wait();
            bucket.key[sizeof(bucket.key) - 1] = bucket.value[sizeof(bucket.value) - 1] = 0;
            if (bucket.key[0] == 0)
                break;
            if (bucket.key == key) {
                if (!hca.supports(softhca::Opcode::fetch_add))
                    return bucket.value;
                link.qp().fetch_add(memory.slice(0, 8), remote, 1, {.id = 2}).check();
                link.wait();
                return fmt::format("{} (hit {})", bucket.value, bucket.hits + 1);
            }
        }
        return "not found";
    };
    for (const char* key : keys)
        fmt::print("{}: {}\n", key, find(key));
}

int main(int argc, char** argv) try {
    const std::span words(argv, static_cast<std::size_t>(argc));
    if (argc >= 4 && words[1] == std::string_view("serve"))
        serve(softhca::Device::open(words[2]), words.subspan(3));
    else if (argc >= 5 && words[1] == std::string_view("get"))
        look_up(softhca::Device::open(words[2]), words[3], words.subspan(4));
    else
        throw std::invalid_argument("usage: key_value serve HCA KEY=VALUE...\n"
                                    "       key_value get HCA PEER KEY...");
} catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
}

// SPDX-License-Identifier: MIT
// Point-to-point, collective and one-sided MPI, with every result verified. It is plain MPI:
// softhca appears only in the mpirun line, which puts rank N on softhcaN.
//
//   sudo modprobe softhca hcas=4
//   mpicxx -std=c++20 -O2 mpi_exchange.cpp -lfmt -o mpi_exchange
//   export OMPI_MCA_pml=ucx OMPI_MCA_osc=ucx OMPI_MCA_btl=self UCX_TLS=rc,self
//   export OMPI_MCA_pml_ucx_tls=any OMPI_MCA_pml_ucx_devices=any
//   mpirun -n 4 --oversubscribe sh -c 'UCX_NET_DEVICES=softhca$PMIX_RANK:1 exec ./mpi_exchange'
//
// An argument sets the largest message, in bytes; the default is 16 MiB.
#include <algorithm>
#include <charconv>
#include <cstdint>
#include <cstdio>
#include <string_view>
#include <vector>

#include <fmt/format.h>

#define OMPI_SKIP_MPICXX
#include <mpi.h>

namespace {

using Bytes = std::vector<std::uint8_t>;

struct World {
    int rank = 0;
    int size = 0;

    int left() const { return (rank + size - 1) % size; }
    int right() const { return (rank + 1) % size; }

    void verify(bool good, std::string_view what, int count) const {
        if (good)
            return;
        fmt::print(stderr, "rank {}: wrong data from {} (count {})\n", rank, what, count);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }

    void passed(std::string_view what) const {
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank == 0)
            fmt::print("{}: verified on {} ranks\n", what, size);
        std::fflush(stdout);
    }
};

// Differs with the sender, the receiver and the length.
Bytes message(int from, int to, int length) {
    Bytes bytes(static_cast<std::size_t>(length));
    auto state = static_cast<std::uint32_t>(length + 7919 * from + 104729 * to);
    for (auto& byte : bytes) {
        state = state * 1664525 + 1013904223;
        byte = static_cast<std::uint8_t>(state >> 24);
    }
    return bytes;
}

void pass_around(const World& world, int length) {
    const Bytes out = message(world.rank, world.right(), length);
    Bytes in(out.size());
    MPI_Sendrecv(out.data(), length, MPI_BYTE, world.right(), 0, in.data(), length, MPI_BYTE,
                 world.left(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    world.verify(in == message(world.left(), world.rank, length), "MPI_Sendrecv", length);
}

void allreduce(const World& world, int count) {
    std::vector<std::int64_t> values, sums;
    for (std::int64_t i = 1; i <= count; ++i) {
        values.push_back(i * (world.rank + 1));
        sums.push_back(i * world.size * (world.size + 1) / 2);
    }
    MPI_Allreduce(MPI_IN_PLACE, values.data(), count, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
    world.verify(values == sums, "MPI_Allreduce", count);
}

void alltoall(const World& world, int length) {
    Bytes out, expected;
    for (int peer = 0; peer < world.size; ++peer) {
        const Bytes to = message(world.rank, peer, length),
                    from = message(peer, world.rank, length);
        out.insert(out.end(), to.begin(), to.end());
        expected.insert(expected.end(), from.begin(), from.end());
    }
    Bytes in(out.size());
    MPI_Alltoall(out.data(), length, MPI_BYTE, in.data(), length, MPI_BYTE, MPI_COMM_WORLD);
    world.verify(in == expected, "MPI_Alltoall", length);
}

void put_and_get(const World& world, int length) {
    const Bytes out = message(world.rank, world.right(), length);
    Bytes exposed(out.size()), back(out.size());
    MPI_Win window = MPI_WIN_NULL;
    MPI_Win_create(exposed.data(), length, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(out.data(), length, MPI_BYTE, world.right(), 0, length, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    world.verify(exposed == message(world.left(), world.rank, length), "MPI_Put", length);
    MPI_Get(back.data(), length, MPI_BYTE, world.right(), 0, length, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    world.verify(back == out, "MPI_Get", length);
    MPI_Win_free(&window);
}

// Every rank draws tickets from a counter on rank 0. Each number must come up exactly once.
void draw_tickets(const World& world, int each) {
    std::int64_t counter = 0;
    const std::int64_t one = 1;
    std::vector<std::int64_t> mine(static_cast<std::size_t>(each));
    MPI_Win window = MPI_WIN_NULL;
    MPI_Win_create(&counter, sizeof counter, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_lock_all(0, window);
    for (auto& ticket : mine) {
        MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, 0, 0, MPI_SUM, window);
        MPI_Win_flush(0, window);
    }
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);

    std::vector<std::int64_t> all(mine.size() * static_cast<std::size_t>(world.size));
    MPI_Allgather(mine.data(), each, MPI_INT64_T, all.data(), each, MPI_INT64_T, MPI_COMM_WORLD);
    std::sort(all.begin(), all.end());
    std::int64_t expected = 0;
    for (const auto ticket : all)
        world.verify(ticket == expected++, "MPI_Fetch_and_op", each);
}

bool parse_length(std::string_view text, int& length) {
    const auto [end, error] = std::from_chars(text.begin(), text.end(), length);
    return error == std::errc{} && end == text.end() && length >= 8 && length <= 1 << 28;
}

} // namespace

int main(int argc, char** argv) {
    int largest = 16 << 20;
    if (argc > 2 || (argc == 2 && !parse_length(argv[1], largest))) {
        fmt::print(stderr, "usage: mpi_exchange [LARGEST-MESSAGE-IN-BYTES, from 8 to 2^28]\n");
        return 2;
    }

    World world;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &world.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &world.size);

    for (int length = 0; length < largest; length = 3 * length + 1)
        pass_around(world, length);
    pass_around(world, largest);
    world.passed(fmt::format("point-to-point, 0 to {} bytes", largest));

    const int large = std::min(largest, 1 << 20);
    for (const int length : {8, large / 64 + 8, large}) {
        allreduce(world, length / 8);
        alltoall(world, length);
    }
    world.passed("allreduce and alltoall");

    put_and_get(world, 8);
    put_and_get(world, large);
    draw_tickets(world, 50);
    world.passed("put, get and fetch-and-add");

    MPI_Finalize();
}

// SPDX-License-Identifier: MIT
// Usage: mpirun -n 2 mpi_until FILE
//
// Two ranks exchange messages of up to 4 MiB and verify them, until FILE exists and for one round
// more.
#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <numeric>
#include <vector>

namespace {

std::vector<std::uint64_t> message(int rank, std::uint32_t serial, int words) {
    std::vector<std::uint64_t> all(static_cast<std::size_t>(words));
    std::iota(all.begin(), all.end(), (2ULL * serial + static_cast<unsigned>(rank)) << 32);
    return all;
}

void exchange(int rank, std::uint32_t serial, int words) {
    const int peer = 1 - rank;
    const auto out = message(rank, serial, words);
    std::vector<std::uint64_t> in(out.size());
    MPI_Sendrecv(out.data(), words, MPI_UINT64_T, peer, 0, in.data(), words, MPI_UINT64_T, peer, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (in != message(peer, serial, words)) {
        std::fprintf(stderr, "rank %d: message %u is wrong\n", rank, serial);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

} // namespace

int main(int argc, char** argv) {
    if (argc != 2)
        return 2;
    MPI_Init(&argc, &argv);
    int rank = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);

    std::uint32_t serial = 0;
    for (bool last = false; !last;) {
        last = std::filesystem::exists(argv[1]);
        MPI_Allreduce(MPI_IN_PLACE, &last, 1, MPI_CXX_BOOL, MPI_LAND, MPI_COMM_WORLD);
        for (int words = 1; words <= 1 << 19; words *= 2)
            exchange(rank, ++serial, words);
    }
    return MPI_Finalize();
}

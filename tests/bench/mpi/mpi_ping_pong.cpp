// SPDX-License-Identifier: MIT
// Usage: mpirun -n 2 mpi_ping_pong
//
// Prints the microseconds that 8 bytes take one way: the median over short runs of round trips.
#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>

int main(int argc, char** argv) {
    constexpr int trips = 200;
    MPI_Init(&argc, &argv);
    int rank = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);

    std::uint64_t count = 0;
    const auto send = [&] { MPI_Send(&++count, 1, MPI_UINT64_T, 1 - rank, 0, MPI_COMM_WORLD); };
    std::array<double, 501> times{};
    for (double& time : times) {
        const double start = MPI_Wtime();
        for (int trip = 0; trip < trips; ++trip) {
            if (rank == 0)
                send();
            MPI_Recv(&count, 1, MPI_UINT64_T, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            if (rank == 1)
                send();
        }
        time = (MPI_Wtime() - start) * 1e6 / (2 * trips);
    }
    if (count != 2 * times.size() * trips)
        MPI_Abort(MPI_COMM_WORLD, 1);

    std::ranges::sort(times);
    if (rank == 0)
        std::printf("%g\n", times[times.size() / 2]);
    return MPI_Finalize();
}

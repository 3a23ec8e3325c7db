#!/bin/bash
# SPDX-License-Identifier: MIT
# softhca run alone puts Open MPI, MPICH, UCX and libfabric on softhca. The ports are the witness.
# shellcheck source=tests/support/middleware.sh
. "$(dirname "$0")/../../support/middleware.sh"
require_root
require_softhca
require softhca mpirun.openmpi mpiexec.mpich ucx_perftest fi_pingpong ss \
    "$BUILD/examples/mpi/mpi_exchange" "$BUILD/tests/guest/programs/mpich_exchange"
at_exit rmmod ib_ipoib
at_exit softhca net down

size=65536

fabric_listening() {
    ss -N softhca1 -Hltn 'sport = 47592' | grep -q .
}

plan 5
check "Open MPI" moves $((4 * size)) softhca0 softhca0 \
    softhca run -- mpirun.openmpi -n 2 "$BUILD/examples/mpi/mpi_exchange" $size
check "MPICH, on the HCA that is asked for" moves $((4 * size)) softhca1 softhca1 \
    softhca run --hca softhca1 -- mpiexec.mpich -n 2 "$BUILD/tests/guest/programs/mpich_exchange" $size
check "UCX" moves $((100 * size)) softhca0 softhca1 run_pair --port 13337 --timeout 120 \
    softhca run --hca softhca1 ucx_perftest -- \
    softhca run -- ucx_perftest 127.0.0.1 -f -w 10 -t tag_bw -s $size -n 100
check "the HCAs get addresses" softhca net up
check "libfabric" moves $((10 * size)) softhca0 softhca1 \
    run_pair --ready fabric_listening --timeout 120 \
    softhca run --hca softhca1 fi_pingpong -e msg -c -I 10 -S $size -- \
    softhca run --hca softhca0 -- fi_pingpong -e msg -c -I 10 -S $size 192.0.2.2

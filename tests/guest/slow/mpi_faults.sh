#!/bin/bash
# SPDX-License-Identifier: MIT
# The MPI example gets the right data over links that lose, repeat and reorder packets.
# shellcheck source=tests/support/middleware.sh
. "$(dirname "$0")/../../support/middleware.sh"
require_root
require_softhca
require mpirun softhca "$BUILD/examples/mpi/mpi_exchange"

mebibyte=1048576
hcas=(softhca{0..3})
# By default UCX waits a second for each lost ACK.
export UCX_RC_TIMEOUT=20ms

plan 6
check "there are four HCAs" have_hcas 4
at_exit softhca fault clear
for hca in "${hcas[@]}"; do
    softhca fault add "$hca" --direction tx --duplicate 5% --reorder 5% --seed "${hca: -1}"
    # No ACK is lost: a rank that has exited would not send its last one again.
    for opcode in send write read read_response; do
        softhca fault add "$hca" --direction tx --drop 5% --opcode $opcode --seed "${hca: -1}"
    done
done
check "four ranks over RC" mpi_moves $mebibyte 4 rc "$BUILD/examples/mpi/mpi_exchange" $mebibyte
for counter in retries ack_timeouts out_of_sequence duplicate_requests; do
    check "$counter were counted" test "$(port_total hw_counters/$counter "${hcas[@]}")" -gt 0
done

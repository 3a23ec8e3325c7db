# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# What the tests of middleware share. These stacks fall back to shared memory or TCP in silence, so
# a run counts only if the ports' counters show its traffic.

# shellcheck source=tests/guest/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/../guest/lib.sh"

# A prefix that runs a program with no privilege. The checkout may be closed to that user, so our
# own programs go through public_copy.
unprivileged=(env -C "$scratch" "HOME=$scratch")
((EUID)) || unprivileged+=(setpriv --reuid 65534 --regid 65534 --clear-groups)

# public_copy PROGRAM: prints the path of a copy that anyone can run.
public_copy() {
    install -m 755 "$(command -v "$1")" "$scratch" && echo "$scratch/${1##*/}"
}

# port_total FILE HCA...: sums a counter under ports/1.
port_total() {
    local hca total=0
    for hca in "${@:2}"; do
        total=$((total + $(<"/sys/class/infiniband/$hca/ports/1/$1")))
    done
    echo $total
}

# port_bytes xmit|rcv HCA
port_bytes() {
    echo $((4 * $(port_total "counters/port_$1_data" "$2")))
}

# moves BYTES FROM TO COMMAND...: COMMAND succeeds, and meanwhile the port of HCA FROM sends, and
# that of TO receives, at least BYTES.
moves() {
    local least=$1 from=$2 to=$3 sent received
    sent=$(port_bytes xmit "$from") received=$(port_bytes rcv "$to")
    "${@:4}" || return
    sent=$(($(port_bytes xmit "$from") - sent)) received=$(($(port_bytes rcv "$to") - received))
    echo "$from sent $sent bytes and $to received $received; at least $least were due"
    ((sent >= least && received >= least))
}

# mostly_direct COMMAND...: COMMAND succeeds with each key mapped at its first use, and the
# requests of softhca0 and softhca1 take the direct path.
mostly_direct() {
    local direct misses hcas=(softhca0 softhca1)
    direct=$(port_total hw_counters/direct_requests "${hcas[@]}")
    misses=$(port_total hw_counters/direct_misses "${hcas[@]}")
    SOFTHCA_MAP_AFTER=0 "$@" || return
    was_direct $(($(port_total hw_counters/direct_requests "${hcas[@]}") - direct)) \
        $(($(port_total hw_counters/direct_misses "${hcas[@]}") - misses))
}

# have_hcas COUNT: adds what is missing of softhca0 to softhcaCOUNT-1, until the script ends.
have_hcas() {
    local index
    for ((index = 0; index < $1; index++)); do
        if [[ ! -e /sys/class/infiniband/softhca$index ]]; then
            softhca add softhca$index || return
            at_exit softhca remove softhca$index
        fi
        wait_for 20 port_active softhca$index || return
    done
}

# mpi_run RANKS TRANSPORTS PROGRAM [ARGUMENT...]: runs an MPI program with no privilege, rank N on
# softhcaN, over UCX's TRANSPORTS (such as rc) and nothing else. UCX_* variables reach the ranks.
mpi_run() {
    local program
    program=$(public_copy "$3") || return
    # shellcheck disable=SC2016
    timeout -v -k 5 $((600 * ${SOFTHCA_TEST_SLOWDOWN:-1})) "${unprivileged[@]}" \
        mpirun -n "$1" --oversubscribe --mca mpi_yield_when_idle 1 \
        --mca pml ucx --mca osc ucx --mca btl self \
        --mca pml_ucx_tls any --mca pml_ucx_devices any -x "UCX_TLS=$2,self" \
        sh -c 'UCX_NET_DEVICES=softhca$PMIX_RANK:1 exec "$@"' sh "$program" "${@:4}"
}

# mpi_moves BYTES RANKS TRANSPORTS PROGRAM [ARGUMENT...]: mpi_run succeeds, and each rank's port
# sends and receives at least BYTES.
mpi_moves() {
    local rank command=(mpi_run "${@:2}")
    for ((rank = 0; rank < $2; rank++)); do
        command=(moves "$1" "softhca$rank" "softhca$rank" "${command[@]}")
    done
    "${command[@]}"
}

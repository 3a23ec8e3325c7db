#!/bin/bash
# SPDX-License-Identifier: MIT
# Usage: tests/bench/demo.sh [FILE]
#
# Boots a guest, sends FILE (by default QEMU's own program) from one process to another through the
# runtime, and compares softhca with Soft-RoCE, using stock perftest. make demo runs it.
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source=scripts/lib/common.sh
. "$(dirname "$0")/../../scripts/lib/common.sh"

enter_guest() {
    case ${1-} in -h | --help) usage && exit ;; esac
    (($# < 2)) || die "give one file at most; see --help"
    [[ -z ${1-} || (-f $1 && -r $1) ]] || die "'$1' is not a file that can be read"
    "$top/scripts/install-packages" demo
    say "building what is stale, then booting a guest"
    SOFTHCA_VM_BUILD="module provider command" exec "$top/scripts/vm" --timeout 1200 \
        --build examples/file_transfer -- "$top/tests/bench/demo.sh" \
        "${1:-$(command -v qemu-system-x86_64)}"
}

# pair READY SERVER... -- CLIENT...: runs each on a CPU of its own, the client once the command
# READY succeeds. The client's output is left in $work/client.
pair() {
    local ready=$1 server=() pid
    shift
    while [[ $1 != -- ]]; do
        server+=("$1")
        shift
    done
    : >"$work/server"
    taskset -c 0 "${server[@]}" >"$work/server" 2>&1 &
    pid=$!
    until $ready || [[ ! -d /proc/$pid ]]; do sleep 0.1; done
    if ! taskset -c 1 "${@:2}" >"$work/client" 2>&1 || ! wait "$pid"; then
        cat "$work/server" "$work/client" >&2
        die "failed: ${*:2}"
    fi
}

receiver_listens() {
    grep -q listening "$work/server"
}

perftest_listens() {
    ss -Hltn 'sport = 18515' | grep -q .
}

send_file() {
    echo "Sending $1 from softhca0 to softhca1:"
    pair receiver_listens file_transfer receive softhca1 "$work/copy" -- \
        file_transfer send softhca0 softhca1 "$1"
    sed 's/^/  /' "$work/client"
    cmp "$1" "$work/copy" || die "the copy differs"
    echo "  verified: the copy's $(stat -c %s "$work/copy") bytes are identical"
    rm "$work/copy"
}

# Both ends share one rxe device with the largest MTU: rxe's quickest arrangement.
add_rxe() {
    modprobe -a dummy rdma_rxe
    ip link add demo0 mtu 9000 type dummy
    ip address add 192.0.2.1/24 dev demo0
    ip link set demo0 up
    rdma link add rxe0 type rxe netdev demo0
}

# perftest PROGRAM SIZE COUNT [CLIENT-PREFIX...]: runs it on $device.
perftest() {
    local command=("$1" -F -s "$2" -n "$3") direct=1 ends=(softhca0 softhca1)
    [[ $device != engine ]] || direct=0
    [[ $device != rxe ]] || ends=(rxe0 rxe0)
    # When perftest is disturbed while it calibrates its clock, its figures are zero or infinite.
    for _ in {1..5}; do
        SOFTHCA_DIRECT=$direct pair perftest_listens "${command[@]}" -d "${ends[1]}" -- \
            "${@:4}" "${command[@]}" -d "${ends[0]}" 127.0.0.1
        grep -q 'Correlation coefficient' "$work/client" || return 0
    done
    die "perftest cannot calibrate its clock; this machine is too busy"
}

# result COLUMN [FACTOR]: prints a figure of the last perftest.
result() {
    awk -v column="$1" -v factor="${2:-1}" '/#bytes/ { getline; print $column * factor; found = 1 }
        END { exit !found }' "$work/client"
}

latency() {
    perftest ib_send_lat 8 5000
    result 5
}

message_rate() {
    perftest ib_write_bw 8 20000
    result 5 1000
}

bandwidth() {
    perftest ib_write_bw 1048576 300
    result 4
}

# Two runs of different lengths, so that set-up cancels out.
system_calls() {
    local count calls=()
    for count in 500 2500; do
        perftest ib_send_lat 8 $count strace -f -c -U calls -o "$work/calls"
        calls+=("$(awk '$NF == "total" { print $1 }' "$work/calls")")
    done
    awk "BEGIN { more = ${calls[1]} - ${calls[0]}; print (more > 0 ? more : 0) / 2000 }"
}

# row FUNCTION TITLE DECIMALS [lower|higher]: the last names what is better.
row() {
    local device figures=()
    for device in direct engine rxe; do
        say "measuring ${1//_/ }: $device"
        figures+=("$($1)")
    done
    awk -v title="$2" -v figure=" %10.$3f" -v better="${4-}" '{
        printf "%-32s" figure figure figure, title, $1, $2, $3
        if (better)
            printf " %6.1f times %s", better == "lower" ? $3 / $1 : $1 / $3, better
        print "" }' <<<"${figures[*]}" >>"$work/table"
}

[[ -n ${SOFTHCA_GUEST-} ]] || enter_guest "$@"

work=$(mktemp -d)
echo "Linux $(uname -r), with softhca loaded:"
softhca list | sed 's/^/  /'
send_file "$1"

add_rxe
row latency "latency, 8 B send (us)" 2 lower
row message_rate "message rate, 8 B write (k/s)" 0 higher
row bandwidth "bandwidth, 1 MiB write (MiB/s)" 0 higher
row system_calls "system calls per message" 2

echo
printf '%-32s %10s %10s %10s  %s\n' '' softhca softhca Soft-RoCE '' \
    '' direct engine rxe 'direct against rxe'
cat "$work/table"
echo
if dmesg | grep 'Hypervisor detected: KVM' >/dev/null; then
    echo "One run each, under KVM. make bench measures with more care."
else
    echo "One run each, on emulated CPUs: trust the ratios, not the figures."
fi

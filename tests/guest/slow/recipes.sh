#!/bin/bash
# SPDX-License-Identifier: MIT
# Usage: tests/guest/slow/recipes.sh [PAGE...]
#
# The guide's recipes print what the guide shows. A recipe is all the console blocks under one heading
# whose prompt is "# ". Numbers and spacing may differ, and a line of "..." stands for any output.
# Where a number matters, holds() checks it. With SHOW=1, each recipe's real output is printed.
# shellcheck source=tests/guest/lib.sh
. "$(dirname "$0")/../lib.sh"
require_root
require_softhca
require softhca ibv_rc_pingpong ib_send_lat perfquery opensm mpirun jq rdma ss buggy fragile \
    "$BUILD/examples/mpi/mpi_exchange"
at_exit reset_softhca
at_exit modprobe -r ib_ipoib
(($#)) || set -- "$top"/docs/guide/*.md
ln -s "$BUILD/examples/mpi/mpi_exchange" "$scratch"

# Writes each recipe to a numbered file, and its heading to the same line of "headings".
awk -v folder="$scratch" '
    /^```/ { fenced = !fenced; starts = $0 == "```console"; wanted = 0; next }
    !fenced && /^#/ { heading = $0; sub(/^#+ /, "", heading); file = ""; next }
    starts { wanted = /^# /; starts = 0 }
    wanted && !file { file = folder "/" ++count; print heading >(folder "/headings") }
    wanted { print >file }
' "$@"

# What a reader's "sleep 1" waits for, after starting the job JOB.
is_ready() {
    case $1 in
    *capture*) grep -q '^capturing on' real ;;
    *pingpong*) awk '$2 == "RC" && $9 > 100' /sys/class/infiniband/softhca0/device/qps | grep -q . ;;
    *) listening 18515 ;;
    esac
}

# as_script RECIPE: a script that prints each command, as the page does, and runs it.
as_script() {
    local command
    declare -f listening wait_for is_ready
    sed -n '/^pingpong() {$/,/^}$/p' "$top/docs/guide/faults.md"
    while read -r command; do
        echo "echo '#' ${command@Q}"
        # shellcheck disable=SC2016
        [[ $command != 'sleep 1' ]] || command='wait_for 60 is_ready "$(jobs)"'
        echo "$command"
    done < <(sed -n 's/^# //p' "$1")
}

without_numbers() {
    sed -E 's/0x[0-9a-f]+|[0-9][0-9a-f.]*[kMG]?/N/g; s/[[:space:]]+/ /g; s/^ //; s/ $//; /^$/d' "$1"
}

# above LEAST PATTERN: the output has the pattern, and the number in that is greater than LEAST.
above() {
    local number
    number=$(grep -oE -m 1 "$2" "$scratch/real" | grep -oE '[0-9]+' | head -n 1)
    ((${number:-0} > $1)) || ! echo "'$2' is not above $1"
}

holds() {
    local name
    case $1 in
    'Send something') above 900 'direct_requests:.*' ;;
    'Run an MPI program') above $((4 * 65536)) 'sent [0-9]+ bytes' ;;
    'A bad cable')
        for name in retries out_of_sequence duplicate_requests; do
            above 0 "^$name:.*" || return
        done
        grep -vx 0 /sys/class/infiniband/softhca[01]/ports/1/hw_counters/ack_timeouts
        ;;
    'A long cable' | 'A link that takes time') above 3999 '[0-9.]+ usec/iter' ;;
    'A pulled cable'*) grep -E 'softhca1 .* 1x +SDR +1024' "$scratch/real" ;;
    'A QP that fails'*) grep -E "Failed status|Couldn't post" "$scratch/real" ;;
    'A rule without'*) grep 'hits=1$' "$scratch/real" ;;
    'Capture packets') grep '^50 packets captured, 0 lost' "$scratch/real" ;;
    'Try a fat tree') above $((100 * 65536 / 4)) 'Port(Xmit|Rcv)Data +[0-9]{7,}' ;;
    esac
}

# follow RECIPE HEADING [TRY]. timeout makes a process group, by which the recipe's leftovers are ended.
follow() {
    local pattern pid status=0
    : >"$scratch/real"
    wait_for 10 reset_softhca || return
    as_script "$1" >"$scratch/script"
    env -C "$scratch" timeout -v $((200 * ${SOFTHCA_TEST_SLOWDOWN:-1})) bash script \
        >"$scratch/real" 2>&1 </dev/null &
    pid=$!
    wait "$pid" || status=$?
    kill -- "-$pid" 2>/dev/null
    cat "$scratch/real"
    # perftest was held up while it measured the CPU's clock, and has no figures.
    if grep -q 'Correlation coefficient' "$scratch/real" && ((${3:-1} < 5)); then
        follow "$1" "$2" $((${3:-1} + 1))
        return
    fi
    pattern=$(without_numbers "$1" | sed 's/[][\\*?()|]/\\&/g; s/^\.\.\.$/*/')
    pattern=${pattern//$'\n*'/*}
    # shellcheck disable=SC2053
    if [[ $(without_numbers "$scratch/real") != $pattern ]]; then
        [[ -n ${SHOW-} ]] || diff <(without_numbers "$1") <(without_numbers "$scratch/real")
        return 1
    fi
    ((status != 124)) && holds "$2"
}

mapfile -t headings <"$scratch/headings"
plan ${#headings[@]}
for index in "${!headings[@]}"; do
    check "${headings[index]}" follow "$scratch/$((index + 1))" "${headings[index]}"
    [[ -z ${SHOW-} ]] || cat "$scratch/real"
done

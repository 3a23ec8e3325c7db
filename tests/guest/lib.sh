# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# What test scripts share: KTAP output, clean-up, and running servers and clients. A script sources
# this file and makes checks. It exits with 0 if all passed, 1 if not, and 4 if it could not run.
# $top is the checkout, and $scratch a directory that is removed at the end.

set -u
top=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
export BUILD=${BUILD:-$top/build}
if [[ -z ${SOFTHCA_GUEST-} ]]; then
    PATH=$BUILD/bin:$PATH:/usr/sbin:$BUILD/examples:$BUILD/tests/guest/programs:$BUILD/tests/bench
    [[ ! -d $BUILD/lib ]] || export RDMAV_DRIVERS=${RDMAV_DRIVERS:-$BUILD/lib/libsofthca}
fi

scratch=$(mktemp -d)
chmod 1777 "$scratch"
ktap_planned='' ktap_count=0 ktap_failed=0
echo 'KTAP version 1'

# plan N: announces N results. Without it, the count is printed at the end.
plan() {
    ktap_planned=$1
    echo "1..$1"
}

ok() {
    echo "ok $((++ktap_count)) $*"
}

not_ok() {
    ktap_failed=1
    echo "not ok $((++ktap_count)) $*"
}

# diag [TEXT]: prints TEXT, or standard input, as a comment.
diag() {
    if (($#)); then diag <<<"$*"; else awk '{ print "# " $0 }'; fi
}

# skip_all REASON: ends a script that cannot run here. The test runner counts that as a failure.
skip_all() {
    echo "1..0 # SKIP $*"
    exit 4
}

# check NAME COMMAND...: passes if COMMAND, which may be a function, succeeds. Its output is left
# in $scratch/output, and shown on failure.
check() {
    local ktap_name=$1 ktap_status=0
    shift
    "$@" >"$scratch/output" 2>&1 || ktap_status=$?
    ktap_result "$ktap_name" $((ktap_status == 0)) "status $ktap_status from: $*"
}

# check_fails NAME PATTERN COMMAND...: passes if COMMAND fails and prints the regular expression.
check_fails() {
    local ktap_name=$1 ktap_pattern=$2 ktap_status=0 ktap_passed=0
    shift 2
    "$@" >"$scratch/output" 2>&1 || ktap_status=$?
    ((ktap_status)) && grep -qE -- "$ktap_pattern" "$scratch/output" && ktap_passed=1
    ktap_result "$ktap_name" $ktap_passed \
        "wanted a failure with '$ktap_pattern'; got status $ktap_status from: $*"
}

# check_equal NAME EXPECTED ACTUAL
check_equal() {
    if [[ $2 == "$3" ]]; then
        ok "$1"
    else
        diag "expected: $2"$'\n'"actual:   $3"
        not_ok "$1"
    fi
}

ktap_result() {
    if (($2)); then
        ok "$1"
    else
        tail -n 100 "$scratch/output" | diag
        diag "$3"
        not_ok "$1"
    fi
}

# require PROGRAM...
require() {
    local program
    for program; do
        command -v "$program" >/dev/null || skip_all "$program is missing"
    done
}

require_root() {
    ((EUID == 0)) || skip_all "needs root"
}

require_softhca() {
    if ! port_active softhca0 || ! port_active softhca1; then
        skip_all "needs softhca0 and softhca1; load the module with scripts/load"
    fi
}

# at_exit COMMAND...: runs COMMAND when the script ends, the latest first.
ktap_cleanup=
at_exit() {
    ktap_cleanup="${*@Q}; $ktap_cleanup"
}

# wait_for SECONDS COMMAND...: retries COMMAND until it succeeds.
wait_for() {
    local deadline=$((SECONDS + $1 * ${SOFTHCA_TEST_SLOWDOWN:-1}))
    shift
    until "$@"; do
        if ((SECONDS > deadline)); then
            echo "# gave up waiting for: $*" >&2
            return 1
        fi
        sleep 0.1
    done
}

# listening PORT: whether a TCP socket listens on PORT.
listening() {
    grep -qsE ":$(printf %04X "$1") 0+:0000 0A " /proc/net/tcp /proc/net/tcp6
}

port_active() {
    grep -qs ACTIVE "/sys/class/infiniband/$1/ports/1/state"
}

# on_demand COMMAND...: COMMAND succeeds, and the HCAs take page faults meanwhile.
on_demand() {
    local counters=(/sys/class/infiniband/softhca[01]/ports/1/hw_counters/page_faults) before
    before=$(cat "${counters[@]}")
    "$@" || return
    [[ $(cat "${counters[@]}") != "$before" ]] || ! echo "there was no page fault"
}

# was_direct DIRECT MISSES: at least 95% of the requests that could take a lane did.
was_direct() {
    echo "of the eligible requests, $1 took a lane and $(($2 > 0 ? $2 : 0)) did not"
    (($1 > 0 && $1 >= 19 * $2))
}

# Emulated guests load every program at the same address, which would hide a confusion between two
# processes' addresses.
randomise_addresses() {
    local setting=/proc/sys/kernel/randomize_va_space
    [[ -n ${SOFTHCA_GUEST-} ]] || return 0
    at_exit eval "echo $(<$setting) >$setting"
    echo 2 >$setting
}

# as_nobody COMMAND...
as_nobody() {
    setpriv --reuid 65534 --regid 65534 --clear-groups "$@"
}

# load_softhca [PARAMETER=VALUE...]
# shellcheck disable=SC2120
load_softhca() {
    # shellcheck disable=SC2086
    set -- ${SOFTHCA_TEST_PARAMETERS-} "$@"
    if [[ -n ${SOFTHCA_GUEST-} ]]; then
        modprobe -a ib_uverbs ib_umad rdma_ucm && modprobe --first-time softhca "$@"
    else
        "$top/scripts/load" "$@"
    fi
}

unload_softhca() {
    [[ ! -d /sys/module/softhca ]] || rmmod softhca
}

# Returns to a freshly loaded module with two active HCAs.
reset_softhca() {
    unload_softhca && load_softhca &&
        wait_for 20 port_active softhca0 && wait_for 20 port_active softhca1
}

# run_pair [--port PORT | --ready CONDITION] [--timeout SECONDS] SERVER... -- CLIENT...
# Starts the program SERVER, then CLIENT once the server listens on PORT (by default 18515, that of
# perftest and the pingpongs) or the shell command CONDITION holds. Succeeds if both do. Their
# output is printed, and left in $scratch/server and $scratch/client.
run_pair() {
    local ready='listening 18515' seconds=60 server=() pid server_status=0 client_status=0
    while :; do
        case $1 in
        --port) ready="listening $2" ;;
        --ready) ready=$2 ;;
        --timeout) seconds=$2 ;;
        *) break ;;
        esac
        shift 2
    done
    while [[ $1 != -- ]]; do
        server+=("$1")
        shift
    done
    shift
    local limit=(timeout -v -k 2 $((seconds * ${SOFTHCA_TEST_SLOWDOWN:-1})))

    : >"$scratch/server"
    : >"$scratch/client"
    "${limit[@]}" "${server[@]}" >"$scratch/server" 2>&1 &
    pid=$!
    wait_for "$seconds" eval "{ $ready; } || [[ ! -d /proc/$pid ]]" && [[ -d /proc/$pid ]] &&
        "${limit[@]}" "$@" >"$scratch/client" 2>&1 || client_status=$?
    ((client_status == 0)) || kill "$pid" 2>/dev/null
    wait "$pid" || server_status=$?

    sed 's/^/server: /' "$scratch/server"
    sed 's/^/client: /' "$scratch/client"
    echo "the server's status is $server_status and the client's $client_status"
    ((server_status == 0 && client_status == 0))
}

# A script that stops early must not pass. With a plan, the count tells; without one, the status.
ktap_finish() {
    local status=$? jobs
    mapfile -t jobs < <(jobs -p)
    ((${#jobs[@]} == 0)) || kill "${jobs[@]}" 2>/dev/null
    eval "$ktap_cleanup" 2>&1 | diag
    rm -rf "$scratch"
    ((status != 4 || ktap_count)) || exit 4
    [[ -n $ktap_planned ]] || plan "$ktap_count"
    exit $((status || ktap_failed || ktap_count == 0 || ktap_count != ktap_planned))
}
trap ktap_finish EXIT
trap 'exit 1' INT TERM

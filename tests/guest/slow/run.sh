#!/bin/bash
# SPDX-License-Identifier: MIT
# softhca run: what the program is given, what comes back from it, and the report of its traffic.
# shellcheck source=tests/support/middleware.sh
. "$(dirname "$0")/../../support/middleware.sh"
require_root
require_softhca
require softhca ibv_rc_pingpong unshare
at_exit reset_softhca

# status COMMAND...
status() {
    "$@" >/dev/null 2>&1
    echo $?
}

# given VARIABLE [OPTION...]
given() {
    softhca run "${@:2}" -- printenv "$1" 2>/dev/null
}

passes_on_sigterm() {
    local pid
    softhca run -- bash -c "trap 'exit 7' TERM; touch $scratch/ready; while sleep 0.1; do :; done" &
    pid=$!
    wait_for 20 test -e "$scratch/ready" && kill $pid
    wait $pid
    (($? == 7))
}

reports_the_counters() {
    local sent received
    sent=$(port_bytes xmit softhca0) received=$(port_bytes rcv softhca0)
    run_pair ibv_rc_pingpong -d softhca1 -n 50 -- \
        softhca run -- ibv_rc_pingpong -d softhca0 -n 50 127.0.0.1 || return
    sent=$(($(port_bytes xmit softhca0) - sent)) received=$(($(port_bytes rcv softhca0) - received))
    ((sent >= 50 * 4096)) &&
        grep "softhca0 sent $sent bytes and received $received;" "$scratch/client" &&
        awk '/softhca1 sent/ { requests = $10 + $12 } END { exit requests != 50 }' "$scratch/client"
}

# says PATTERN COMMAND...: COMMAND succeeds, and prints PATTERN on standard error.
says() {
    "${@:2}" 2>"$scratch/errors" && grep -E "$1" "$scratch/errors"
}

words=('' 'a b' '[a,b]' --hca -- --help list)
plan 19
check_equal "arguments arrive unchanged" "$(printf '<%s>' "${words[@]}")" \
    "$(softhca run -- printf '<%s>' "${words[@]}" 2>/dev/null)"
check_equal "the -- may be left out" "-h" "$(softhca run --hca softhca1 echo -h 2>/dev/null)"
check_equal "input reaches the program" hello "$(softhca run cat <<<hello 2>/dev/null)"
# shellcheck disable=SC2016
check_equal "the status is the program's, as a shell gives it" "3 137 127 126" "$({
    status softhca run -- sh -c 'exit 3'
    status softhca run -- sh -c 'kill -KILL $$'
    status softhca run -- no-such-program
    status softhca run -- /etc/passwd
} | xargs)"
check_fails "a missing program is named" "cannot run 'no-such-program'" softhca run no-such-program
check_fails "a program is required" 'PROGRAM is required' softhca run --hca softhca0
check "SIGTERM is passed on" passes_on_sigterm

# A MAD of the RDMA core's may come between our reading of the counters and the command's.
check "the report agrees with the port's counters" wait_for 10 reports_the_counters
check "a run with no traffic says so, and names what the user had set" \
    says 'carried no traffic.* UCX_TLS=sm' env UCX_TLS=sm softhca run true
check "in a container's own network namespace it runs, and says that it cannot count" \
    says 'counters are not visible' unshare --net --mount --pid --fork --mount-proc \
    sh -c 'mount -t sysfs sysfs /sys && softhca doctor && softhca run -- ibv_devinfo -d softhca0'
check_equal "the user's variables are kept" ud "$(UCX_TLS=ud given UCX_TLS)"
check_equal "but --hca overrides the choice of device" softhca1:1 \
    "$(UCX_NET_DEVICES=eth0 given UCX_NET_DEVICES --hca softhca1)"
check_equal "the provider is added to RDMAV_DRIVERS" "rxe:$RDMAV_DRIVERS" \
    "$(RDMAV_DRIVERS=rxe given RDMAV_DRIVERS)"
check_equal "memlock is raised to the hard limit" 4096 \
    "$(ulimit -l 4096 && ulimit -S -l 64 && softhca run bash -c 'ulimit -l' 2>/dev/null)"

check_fails "an unknown HCA is refused" "named 'mlx5_0'" softhca run --hca mlx5_0 true
softhca link softhca0 down
check_equal "the first active HCA is the default" softhca1:1 "$(given UCX_NET_DEVICES)"
check_fails "an inactive HCA is refused" 'softhca0 is not active' softhca run --hca softhca0 true
check "the status outlives the module" says 'cannot report' softhca run rmmod softhca
check_fails "it needs the module" 'module is not loaded' softhca run true

# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# What the scripts that test the subnet share, on top of ../lib.sh.

# shellcheck source=tests/guest/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/../lib.sh"
require_root
require_softhca

# shellcheck disable=SC2034
mad=/sys/kernel/softhca/mad

# port_file HCA NAME
port_file() {
    echo "$(<"/sys/class/infiniband/$1/ports/1/$2")"
}

lid_of() {
    echo $(($(port_file "$1" lid)))
}

# guid_of HCA: its port's.
guid_of() {
    local gid
    gid=$(port_file "$1" gids/0)
    gid=${gid//:/}
    echo "0x${gid:16}"
}

# set_link HCA FILE VALUE
set_link() {
    echo "$3" >"/sys/class/infiniband/$1/device/$2"
}

# holds FILE TEXT
holds() {
    [[ $(<"$1") == "$2" ]]
}

# prints PATTERN... -- COMMAND...: whether COMMAND succeeds and some line matches each PATTERN.
prints() {
    local patterns=() pattern output
    while [[ $1 != -- ]]; do
        patterns+=("$1")
        shift
    done
    shift
    output=$("$@" 2>&1) || { echo "$output" && return 1; }
    for pattern in "${patterns[@]}"; do
        grep -qE -- "$pattern" <<<"$output" || { echo "$output"$'\n'"no '$pattern'" && return 1; }
    done
}

# pingpong SERVER-HCA CLIENT-HCA
pingpong() {
    run_pair ibv_rc_pingpong -d "$1" -n 20 -c -- ibv_rc_pingpong -d "$2" -n 20 -c 127.0.0.1
}

# start_opensm [OPTION...]: runs it on softhca0 until the subnet is up.
start_opensm() {
    rm -f "$scratch/opensm.log"
    OSM_TMP_DIR=$scratch OSM_CACHE_DIR=$scratch opensm -g "$(guid_of softhca0)" -d 2 \
        -f "$scratch/opensm.log" -t 5000 "$@" >"$scratch/opensm.out" 2>&1 &
    opensm_pid=$!
    wait_for 60 grep -qs 'SUBNET UP' "$scratch/opensm.log" || ! cat "$scratch"/opensm.{out,log}
}

stop_opensm() {
    [[ -n ${opensm_pid-} ]] || return 0
    kill "$opensm_pid"
    wait "$opensm_pid"
    opensm_pid=
}

opensm_log_is_clean() {
    ! grep -E 'ERR [0-9A-F]{4}|Errors during' "$scratch/opensm.log"
}

# in_net NUMBER COMMAND...: runs COMMAND in the network namespace of that HCA's interface.
in_net() {
    ip netns exec "ipoib$1" "${@:2}"
}

# Gives softhca0 and softhca1 each a namespace, with the address 10.9.0.1 or 10.9.0.2 on ib0 or ib1.
start_ipoib() {
    local n interface
    modprobe ib_ipoib || return
    for n in 0 1; do
        interface=$(ls "/sys/class/infiniband/softhca$n/device/net") &&
            ip netns add "ipoib$n" &&
            ip link set "$interface" netns "ipoib$n" name "ib$n" &&
            ip -n "ipoib$n" address add "10.9.0.$((n + 1))/24" dev "ib$n" &&
            ip -n "ipoib$n" link set "ib$n" up || return
    done
}

has_no_connection() {
    ! rdma resource show qp | grep 'type RC'
}

# IPoIB frees a connection in a worker, and does not wait for that before it destroys its CQs.
disconnect_ipoib() {
    ip -n ipoib0 link set ib0 down && ip -n ipoib1 link set ib1 down &&
        wait_for 30 has_no_connection
}

stop_ipoib() {
    modprobe -r ib_ipoib
    ip netns delete ipoib0
    ip netns delete ipoib1
}

# reaches [PING-OPTION...]: pings, first finding the peer by broadcast.
reaches() {
    ip -n ipoib0 neighbour flush all && ip -n ipoib1 neighbour flush all &&
        in_net 0 busybox ping -c 1 -W 1 "$@" 10.9.0.2
}

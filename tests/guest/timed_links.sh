#!/bin/bash
# SPDX-License-Identifier: MIT
# Timed links lose nothing, push back, and are never quicker than they are set. That they are
# no slower is the business of the benchmark.
# timeout: 400
# shellcheck disable=SC2119
# shellcheck source=tests/guest/subnet/lib.sh
. "$(dirname "$0")/subnet/lib.sh"
# shellcheck source=tests/support/fabric.sh
. "$top/tests/support/fabric.sh"
require ib_write_bw ib_send_lat ib_send_bw ibv_ud_pingpong set_route
cd "$scratch" || exit
at_exit softhca link all --timed off --scale 1

# between SERVER CLIENT PROGRAM ARGUMENT...
between() {
    run_pair "${@:3}" -d "$1" -- "${@:3}" -d "$2" 127.0.0.1 && ! grep 'invalid data' server
}

# lasts MILLISECONDS COMMAND...: COMMAND succeeds, and takes at least so long.
lasts() {
    local start=${EPOCHREALTIME/./}
    "${@:2}" && (((${EPOCHREALTIME/./} - start) / 1000 >= $1))
}

trouble() {
    cat /sys/class/infiniband/softhca*/ports/1/{hw_counters/{retries,dropped_no_memory},counters/port_xmit_discards}
}

# lossless COMMAND...
lossless() {
    local before
    before=$(trouble) && "$@" && diff <(echo "$before") <(trouble)
}

exceeds() {
    (($("${@:2}") > $1))
}

# grows COMMAND...
grows() {
    wait_for 60 exceeds $(($("$@") + 1000)) "$@"
}

# start_flood SERVER CLIENT PORT [OPTION...]
floods=()
start_flood() {
    ib_write_bw -F -d "$1" -p "$3" --run_infinitely "${@:4}" >/dev/null 2>&1 &
    floods+=($!)
    wait_for 60 listening "$3" || return
    ib_write_bw -F -d "$2" -p "$3" --run_infinitely "${@:4}" 127.0.0.1 >/dev/null 2>&1 &
    floods+=($!)
    grows counter "$2" PortXmitData
}

stop_floods() {
    kill "${floods[@]}" 2>/dev/null
    wait "${floods[@]}" 2>/dev/null
    floods=()
}

softhca link softhca1 --rate 40Mb/s --latency 200us --jitter 2ms
check "with jitter, RC stays in order" lossless between softhca0 softhca1 \
    ibv_srq_pingpong -c -e -q 8 -n 64 -s 20000
check "UD crosses" between softhca0 softhca1 ibv_ud_pingpong -c -e -n 20
check "5 MB take a second at 40 Mb/s" lossless lasts 1000 between softhca0 softhca1 \
    ib_read_bw -F -s 1000000 -n 5
check "1,000 QPs share the link, and none times out" lossless between softhca1 softhca0 \
    ib_write_bw -F -q 1000 -s 1024 -n 5 -t 5 -Q 1 -u 10
softhca link softhca1 --latency 50ms --jitter 0
check "the latency is each way, and no ACK timer counts it" lossless lasts 1000 \
    between softhca0 softhca1 ib_read_lat -F -n 10 -u 8

softhca link softhca1 --timed off
softhca link all --timed on --scale 100
check "a scale divides the rate of every link" prints '1 ?Gb/s' -- softhca link softhca0
check "a static rate is kept, over that scale" lossless lasts 1600 between softhca0 softhca1 \
    ib_write_bw -F -s 1000000 -n 5 --rate_limit 2.5 --rate_units g --rate_limit_type HW

softhca add softhca2 && wait_for 60 port_active softhca2
softhca link all --rate 20Mb/s
congests() {
    start_flood softhca1 softhca0 18600 && start_flood softhca1 softhca2 18601 &&
        grows counter softhca0 PortXmitWait && grows counter softhca2 PortXmitWait
}
check "two senders into one port both wait for credits, and lose nothing" lossless congests
check "MADs pass meanwhile" perfquery -C softhca0 -t 10000 "$(link_field softhca1 lid)" 1
check "an HCA can be removed under that load" softhca remove softhca2
check "the other sender goes on" grows counter softhca1 PortRcvData
check "timing can be turned off under load" lossless softhca link all --timed off
stop_floods
direct=$(port_file softhca0 hw_counters/direct_requests)
between softhca0 softhca1 ibv_rc_pingpong -e -n 200 >/dev/null
check "the direct path returns" exceeds "$direct" port_file softhca0 hw_counters/direct_requests

# From leaf3 to one spine, down to leaf1, up to the other spine, and back to leaf3.
check "a tree comes up" load_tree --sm
softhca link all --timed on --scale 5000
check "verified data crosses its timed links" lossless pingpong softhca0 softhca1
opensm=$(</run/softhca/opensm/pid)
kill -STOP "$opensm"
at_exit kill -CONT "$opensm"
lid=$(link_field softhca0 lid)
loops() {
    local hop
    start_flood softhca0 softhca1 18602 -q 8 -s 4096 || return
    for hop in leaf3:3 spine0:2 leaf1:4 spine1:4; do
        set_route softhca1 "$(link_field "${hop%:*}" lid)" "$lid" "${hop#*:}" || return
    done
    # shellcheck disable=SC2016
    wait_for 60 eval 'for node in leaf1 leaf3 spine0 spine1; do
        softhca link $node --counters; done | grep -E "LifetimeLimitDiscards +[1-9]"'
}
check "a credit loop ends in drops at the head of a queue, which are counted" loops
kill -CONT "$opensm"
check "the tree can be unloaded with its queues full" softhca topo reset
stop_floods

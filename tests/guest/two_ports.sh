#!/bin/bash
# SPDX-License-Identifier: MIT
# Stock programs on HCAs that have two ports.
# shellcheck source=tests/guest/subnet/lib.sh
. "$(dirname "$0")/subnet/lib.sh"
require softhca jq ib_write_bw rping busybox
at_exit reset_softhca
class=/sys/class/infiniband

# on_second_port PROGRAM ARGUMENT...: it runs between the second ports, and the first stay idle.
on_second_port() {
    local first=$class/left/ports/1/counters/unicast_rcv_packets before
    before=$(<$first)
    run_pair "$@" -d left -i 2 -- "$@" -d right -i 2 127.0.0.1 &&
        ! grep 'invalid data' "$scratch/server" && (($(<$first) - before < 10))
}

# second_interface HCA: moves that IPoIB interface to a namespace, and gives it an address.
second_interface() {
    local name
    name=$(grep -lx 1 "$class/$1"/device/net/*/dev_port | cut -d / -f 8) &&
        ip netns add "$1" && at_exit ip netns delete "$1" && ip link set "$name" netns "$1" &&
        ip -n "$1" address add "$2/24" dev "$name" && ip -n "$1" link set "$name" up
}

check "two HCAs of two ports are added" eval 'softhca add left --ports 2 && softhca add right --ports 2'
check_fails "three ports are refused" 'from 1 to 2' softhca add wide --ports 3
check_equal "each port has its own LID and GUID" "ACTIVE 4 0253:4800:0000:0003 ACTIVE 5 0253:4802:0000:0003" \
    "$(softhca list --json | jq -r '.[] | select(.name == "left").ports[] | .state, .lid, .guid' | xargs)"
check "the SA knows both" prints 'port_num\.*2$' -- saquery -C left -P 2 -t 10000 NR 5
check "each has its own agents" prints '^Lid:\.*7$' '^LocalPort:\.*2$' -- \
    smpquery -C left -P 2 -t 10000 -D portinfo 0,2,6

check "RC runs on the second" on_second_port ibv_rc_pingpong -c -n 50 -g 0
check "and so does UD" on_second_port ibv_ud_pingpong -c -n 50
check "ib_write_bw -O runs" run_pair ib_write_bw -F -O -q 2 -n 100 -d left -- \
    ib_write_bw -F -O -q 2 -n 100 -d right 127.0.0.1
for port in 1 2; do
    check "and writes through port $port" \
        test $((4 * $(<$class/left/ports/$port/counters/port_rcv_data))) -ge $((100 * 65536))
done

softhca link left:1 down
softhca link right --port 1 down
check_equal "one cable can be pulled" "DOWN ACTIVE" "$(softhca link left --json | jq -r '.[].state' | xargs)"
modprobe ib_ipoib
at_exit rmmod ib_ipoib
check "each second port has an interface" eval 'second_interface left 10.9.0.1 && second_interface right 10.9.0.2'
check "IPoIB works there" wait_for 30 ip netns exec left busybox ping -c 1 -W 1 10.9.0.2
check "and so does rdma_cm" run_pair --ready 'ip netns exec right rdma resource show cm_id | grep -q LISTEN' \
    ip netns exec right rping -s -V -C 5 -a 10.9.0.2 -- ip netns exec left rping -c -V -C 5 -a 10.9.0.2

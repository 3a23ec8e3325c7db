#!/bin/bash
# SPDX-License-Identifier: MIT
# A loaded fat tree under opensm: discovery, routes, and faults, captures and counters at any port.
# timeout: 400
# shellcheck source=tests/guest/subnet/lib.sh
. "$(dirname "$0")/subnet/lib.sh"
# shellcheck source=tests/support/fabric.sh
. "$top/tests/support/fabric.sh"
require ibnetdiscover ibtracert perfquery set_route
cd "$scratch" || exit

# Prints each end of each cable, as stock discovery finds them, with no LIDs.
discovered() {
    ibnetdiscover -t 10000 -p | grep ' - ' | sed -E 's/(SW|CA) +[0-9]+/\1/g' | sort
}

direct_requests() {
    port_file softhca1 hw_counters/direct_requests
}

# more_than NUMBER COMMAND...
more_than() {
    (($("${@:2}") > $1))
}

# grows AMOUNT COMMAND...: the number that it prints does.
grows() {
    wait_for 30 more_than $(($("${@:2}") + $1)) "${@:2}"
}

check "a tree loads, and needs an SM" prints 'an SM is needed' -- load_tree
check_equal "the built-in one stands down" "standby 2: INIT" "$(<$mad/sm) $(port_file softhca0 state)"
printf 'Switch 4 "S"\n[1] "H"[1]\n' >bad.net
softhca topo save before.net
check_fails "a bad file is refused" 'bad.net:2' softhca topo load bad.net
check "and changes nothing" cmp before.net <(softhca topo save)
cp "$(command -v softhca)" .
check_fails "loading needs root" 'run as root' as_nobody ./softhca topo load before.net

check "with --sm the ports become active" load_tree --sm
check "opensm has brought the subnet up" wait_for 20 grep -q 'SUBNET UP' /run/softhca/opensm/log
check_fails "with no error" '^$' eval 'echo && grep -E "ERR [0-9A-F]{4}" /run/softhca/opensm/log'
check_equal "only the named nodes are RDMA devices" "softhca0 softhca1" "$(cd /sys/class/infiniband && echo *)"
check "a simulated CA has its agents" prints 'host4$' -- smpquery -t 10000 nodedesc "$(link_field host4 lid)"

first=$(spine_to softhca0) lid=$(lid_of softhca0)
second=spine$((1 - ${first: -1}))
check "verified traffic crosses a spine" crosses "$first:1" $((20 * 4096)) pingpong softhca0 softhca1

ibv_rc_pingpong -d softhca0 -e -n 1000000000 >/dev/null &
ends=($!)
wait_for 20 listening 18515
ibv_rc_pingpong -d softhca1 -e -n 1000000000 127.0.0.1 >/dev/null &
ends+=($!)
check "the direct path works across it" grows 200 direct_requests
check "top shows a switch's ports" wait_for 20 eval "softhca top $first --json -i 300ms |
    jq -e '.[0] | .peer == \"leaf0:$((3 + ${first: -1}))\" and .tx_bytes_per_second > 0'"

# opensm would put the routes right again.
opensm=$(</run/softhca/opensm/pid)
kill -STOP "$opensm"
at_exit kill -CONT "$opensm"
set_route softhca1 "$(link_field leaf3 lid)" "$lid" $((3 + ${second: -1}))
check "it follows a new route" grows 100000 counter "$second:1" PortXmitData
left=$(counter "$first:1" PortXmitData)
check "stays on it" grows 100000 counter "$second:1" PortXmitData
check_equal "and leaves the old one" "$left" "$(counter "$first:1" PortXmitData)"

softhca fault add "$second:4" --drop 20% --direction rx --opcode send --seed 1
check "a rule on a spine's port costs retries" grows 2 port_file softhca1 hw_counters/retries
check "and is listed" prints "^$second:4 +drop +20% +[1-9][0-9]* +[1-9]" -- softhca fault list
softhca fault clear "$second"
check "a capture there sees the traffic" prints '^20 packets captured' -- \
    timeout 30 softhca capture "$second" --port 1 -c 20 -w spine.pcap
check "then the direct path returns" grows 200 direct_requests
kill "${ends[@]}"
wait "${ends[@]}"

# From leaf3 to one spine, down to leaf1, up to the other spine, and back to leaf3.
victim=$(link_field host1 lid)
set_route softhca1 "$(link_field leaf3 lid)" "$victim" 3
set_route softhca1 "$(link_field spine0 lid)" "$victim" 2
set_route softhca1 "$(link_field leaf1 lid)" "$victim" 4
set_route softhca1 "$(link_field spine1 lid)" "$victim" 4
softhca fault add leaf1 --duplicate
check_fails "a routing loop drops a packet" failed smpquery -C softhca1 -t 200 nodedesc "$victim"
# shellcheck disable=SC2016
check "and counts it" prints 'PortLoopingErrors +[1-9]' -- \
    eval 'for node in leaf1 leaf3 spine0 spine1; do softhca link $node --counters; done'
softhca fault clear
kill -CONT "$opensm"

softhca link leaf2:3 --counter SymbolErrorCounter=70000 --counter locallinkintegrityerrors=9,PortXmitWait=5
check "error counters can be set" prints 'SymbolErrorCounter:\.*65535$' 'IntegrityErrors:\.*9$' \
    'OverrunErrors:\.*0$' 'XmitWait:\.*5$' -- perfquery -t 10000 "$(link_field leaf2 lid)" 3
check_fails "monitoring finds them" 'SymbolErrorCounter == 65535' ibqueryerrors -t 10000
perfquery -t 10000 -R "$(link_field leaf2 lid)" 3
check_equal "and resets them" 0 "$(counter leaf2:3 SymbolErrorCounter)"
check_fails "an unknown port is refused" 'from 0 to 4' softhca link leaf2:5 down

graph=$(discovered)
check_equal "ibnetdiscover finds every cable" 32 "$(wc -l <<<"$graph")"
ibnetdiscover -t 10000 >default.net
ibnetdiscover -t 10000 -g -s >chassis.net
ibnetdiscover -t 10000 -p >ports.net
softhca topo save saved.net
for form in default chassis ports saved; do
    softhca topo load $form.net >/dev/null
    check_equal "the $form form loads as the same graph" "$graph" "$(discovered)"
done
check_equal "a saved file keeps its HCAs and LIDs" "$lid" "$(link_field softhca0 lid)"
check_fails "loading has stopped our opensm" '^$' eval 'echo && pgrep -x opensm -r RSD'

softhca link spine0 flap --down 1ms --up 1ms --count 1000000 &
flapping=$!
check "a whole switch flaps" grows 2 counter spine0:4 LinkDownedCounter
check_equal "and its links are never seen to differ" '[1]' \
    "$(for _ in {1..15}; do softhca link spine0 --json; done | jq -sc 'map(map(.link) | unique | length) | unique')"
kill $flapping
wait $flapping

{
    echo 'vendid=0x2c9' && echo 'devid=0xc738' && echo 'Switch 8 "S"'
    port=0
    for rate in 1xSDR 2xHDR 4xFDR10 8xDDR 12xQDR 4xFDR 4xEDR 4xNDR; do
        echo "[$((++port))] \"$rate\"[1] # $rate"
        printf 'vendid=0x2c9\ndevid=0x1003\nCa 1 "%s"\n' $rate >>cas.net
    done
    cat cas.net
} >rates.net
softhca topo load rates.net --hca fast=4xNDR >/dev/null
check_equal "the built-in SM serves any one switch" "4: ACTIVE, 400 Gb/sec (4X NDR)" \
    "$(port_file fast state), $(port_file fast rate)"
check_equal "each width and speed is discovered" 8 \
    "$(ibnetdiscover -t 10000 | grep -cE '^\[[0-9]\]\s.*# "(.*)" lid [0-9]+ \1$')"

softhca topo fat-tree --hosts 4000 | softhca topo load - >/dev/null
check "a large fabric is drawn in few lines" more_than "$(softhca topo --dot | wc -l)" echo 150
check "seeded bad requests are refused" "$top/tests/support/fuzz_control.py" "${SOFTHCA_TEST_SEED:-1}" 1500

softhca topo reset
check_equal "reset returns to a fresh subnet" "master softhca0 2 softhca1 3 0253:4800:0000:0002" \
    "$(<$mad/sm) $(softhca list --json | jq -r '(.[] | .name, .lid), .[1].guid' | xargs)"
check "which carries traffic" pingpong softhca0 softhca1

#!/bin/bash
# SPDX-License-Identifier: MIT
# The subcommands that break and watch things: what they pass on, show, and refuse.
# shellcheck source=tests/guest/lib.sh
. "$(dirname "$0")/lib.sh"
require_root
require_softhca
require softhca jq rdma ibv_rc_pingpong buggy
at_exit reset_softhca

files=/sys/class/infiniband/softhca0/device
cp "$(command -v softhca)" "$scratch/softhca"

# rules_from OPTION...: prints the rules that they make, and clears them.
rules_from() {
    softhca fault add softhca0 "$@"
    sed 's/ matched=.*//' $files/faults
    echo clear >$files/faults
}

# refuses PATTERN ARGUMENT...
refuses() {
    check_fails "refused: ${*:2}" "$1" softhca "${@:2}"
}

# shows_qp PATH REASON: rdma and top agree that softhca0's RC QP has traffic that way.
shows_qp() {
    rdma -dd resource show qp link softhca0/1 type RC | grep "path $1 .*reason $2" &&
        softhca top softhca0 --json -i 200ms | jq -e --arg path "$1" --arg reason "$2" \
            --argjson pid "$client" '.[0] | select(.tx_bytes_per_second > 0).qps[] |
            select(.pid == $pid and .path == $path and .reason == $reason).bytes_per_second > 0'
}

interrupted_capture() {
    softhca capture -w - >"$scratch/pcap" 2>"$scratch/log" &
    wait_for 20 test -s "$scratch/pcap" && wait_for 20 shows_qp engine OBSERVED && kill -INT $! &&
        wait $! && grep -E '^[1-9][0-9]* packets captured, [0-9]+ lost' "$scratch/log"
}

check_equal "rates are percentages or fractions" \
    $'drop ppm=50000 seed=1\nduplicate ppm=50000 seed=1\ncorrupt ppm=1 seed=1' \
    "$(rules_from --drop 5% --duplicate 0.05 --corrupt --rate 0.0001% --seed 1)"
check_equal "times have units" $'delay us=10000 ppm=1000000\nreorder us=10000 ppm=5000' \
    "$(rules_from --delay 10ms --reorder .5% --wait 10000us)"
check_equal "page faults can be slow" "slow_paging us=5000 ppm=100000 qp=17" \
    "$(rules_from --slow-paging 5ms --rate 10% --qp 17)"
check_equal "filters are passed on" "drop nth=3 direction=rx qp=17 opcode=send mad_class=7" \
    "$(rules_from --drop --nth 3 --direction rx --qp 0x11 --opcode SEND --mad-class cm)"

softhca fault add softhca1 --drop 7% --qp 99
softhca fault add softhca1 --fail-registration 9
check_equal "list shows rules and pending errors" \
    "softhca1 drop 7% 0 0 qp=99 softhca1 fail-registration nth=9 - -" \
    "$(as_nobody "$scratch/softhca" fault list | sed 1d | xargs)"
softhca fault clear
check_equal "clear removes them all" '[]' "$(softhca fault list --json)"

refuses "named 'mlx5_0'" fault add mlx5_0 --drop 5%
refuses "--corrupt: '5' is not a rate" fault add softhca0 --drop 5% --corrupt 5
refuses "'nan' is not a rate" fault add softhca0 --drop nan
refuses "'10' is not a time" fault add softhca0 --delay 10
refuses "'-1' is not a whole number" fault add softhca0 --drop --seed -1
refuses "not one of send, write" fault add softhca0 --drop --opcode nak
refuses "is for page faults" fault add softhca0 --slow-paging 1ms --opcode send
refuses "not both" fault add softhca0 --drop 5% --nth 1
refuses "name a fault" fault add softhca0 --seed 1
refuses "takes no other option" fault add softhca0 --fatal --drop 1%
refuses "has no QP 99" fault add softhca0 --overrun-recv-cq 99
refuses "not one of SDR" link softhca0 down --speed XDR
refuses "not one of on, off" check softhca0 maybe
refuses "not a whole number" explain 0x100000000
refuses "No space left" capture -w /dev/full
echo precious >"$scratch/file"
chmod 666 "$scratch/file"
for command in 'fault add softhca0 --drop 5%' 'link softhca0 down' "capture -w $scratch/file"; do
    # shellcheck disable=SC2086
    check_fails "${command%% *} needs root" 'run as root' as_nobody "$scratch/softhca" $command
done
check_equal "refusals changed nothing" "0 up precious" \
    "$(cat $files/{faults,fatal,link} "$scratch/file" | xargs)"

ibv_rc_pingpong -d softhca1 -e -n 1000000000 >/dev/null &
responder=$!
wait_for 20 listening 18515
ibv_rc_pingpong -d softhca0 -e -n 1000000000 127.0.0.1 >/dev/null &
client=$!
check "a busy QP is shown on the direct path" wait_for 20 shows_qp direct NONE
check "a capture moves it to the engine, until a signal" interrupted_capture
check "then it goes back" wait_for 20 shows_qp direct NONE
check "top names the process" grep -E "RC +RTS +$client +ibv_rc_pingpong .* direct$" \
    <(softhca top -i 1ms)
kill $responder $client
wait

softhca check softhca0 on
read -r pid qp _ < <(buggy reuse-buffer)
check_equal "check shows a report" "true buffer-changed $pid buggy $qp 0xb0b" \
    "$(softhca check softhca0 --json | jq '.on, (.reports[0] | .kind, .pid, .comm, .qp, .wr_id)' |
        xargs)"
check_fails "--fail fails on it, and shows it" '^buffer-changed ' softhca check softhca0 --fail
softhca check softhca0 off
softhca check softhca0 clear
check_equal "and forgets it" "checks are off no reports" "$(softhca check softhca0 | xargs)"
check "--fail then succeeds" softhca check softhca0 --fail

softhca link softhca1 down
check_equal "topo shows the links" "softhca0 1 up ACTIVE softhca1 2 down DOWN" \
    "$(softhca topo --json | jq '.links[] | .hca, .switch_port, .link, .state' | xargs)"
softhca fault add softhca1 --fatal
check_equal "a failed HCA is listed" fatal "$(softhca fault list --json | jq -r '.[].action')"

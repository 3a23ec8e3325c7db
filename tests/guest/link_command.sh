#!/bin/bash
# SPDX-License-Identifier: MIT
# The command's options for timed links, flaps, limits, and rules that have a time or a peer.
# shellcheck source=tests/guest/lib.sh
. "$(dirname "$0")/lib.sh"
require_root
require_softhca
require softhca jq
at_exit reset_softhca

# field LINK FILTER
field() {
    softhca link "$1" --json | jq -r "$2" | xargs
}

is_down() {
    grep -qx down /sys/class/infiniband/softhca0/device/link
}

is_up() {
    ! is_down
}

# rules_from NAME OPTION...: prints the rules that they make, and clears them.
rules_from() {
    softhca fault add "$@"
    softhca fault list | awk 'NR > 1 { $4 = $5 = ""; print }' | xargs
    softhca fault clear all
}

# refuses PATTERN ARGUMENT...
refuses() {
    check_fails "refused: ${*:2}" "$1" softhca "${@:2}"
}

softhca link softhca0 --rate 2.5Gb/s --latency 500us
softhca link softhca0 --jitter 20ns
check_equal "a rate makes a link timed, and later options add to it" \
    "softhca0 up ACTIVE 4x EDR 4096 2.5Gb/s 500us 20ns softhca1 up ACTIVE 4x EDR 4096 - - -" \
    "$(softhca link all | sed 1d | xargs)"
check_equal "JSON has the same" "true 2500000000 false 500000 20" \
    "$(field softhca0 '.timed, .bits_per_second, .auto_rate, .latency_ns, .jitter_ns')"
softhca link all --rate auto --scale 100
check_equal "all links are timed and scaled" "1000000000 100 1000000000 100" \
    "$(field all '.[] | .bits_per_second, .scale')"
softhca link all --timed off
check_equal "untimed links are shown as ever, and the scale remains" \
    $'HCA LINK STATE WIDTH SPEED MTU\nThe scale is 100.' \
    "$(softhca link all | sed -n '1p; $p' | tr -s ' ')"

softhca link softhca0 flap --down 10ms --up 10ms --count 3
check_equal "a link flaps, and is left up" "3 up" "$(field softhca0 '.counters.LinkDownedCounter, .link')"
for signal in TERM KILL; do
    softhca link softhca0 flap --down 1000s &
    wait_for 20 is_down && kill -$signal $!
    wait $!
    check "so it is after SIG$signal" wait_for 20 is_up
done 2>/dev/null

check_equal "a rule has a range, a peer and a time" \
    "softhca0 drop nth=3-7 peer=softhca1 after_us=2000000 for_us=60000000" \
    "$(rules_from softhca0 --drop --nth 3-7 --peer softhca1 --after 2s --for 1min)"
check_equal "all HCAs get a rule, which a packet meets once" \
    "$(printf 'softhca%s drop nth=2- direction=tx mad_class=7 mad_attribute=19\n' 0 1 | xargs)" \
    "$(rules_from all --drop --nth 2- --cm-message REP)"
check_equal "all but the peer" "softhca0 drop 100% peer=softhca1" \
    "$(rules_from all --drop --peer softhca1)"
check_equal "a creation is to fail" "softhca1 fail-creation nth=3 object=qp" \
    "$(rules_from softhca1 --fail-creation qp:3)"
check_equal "clear cancels that" '[]' "$(softhca fault list --json)"
refuses "it is for an HCA" fault add switch --drop --peer softhca0
refuses "named 'nobody'" fault add softhca0 --drop --peer nobody
refuses "is for one HCA" fault add all --fail-qp 17
refuses "has no 1st QP" fault add softhca0 --fail-qp 1st

defaults=$(softhca limits all)
softhca limits all --max-inline 0 --max-rd-atomic 1
check_equal "limits are lowered" "0 32 1" \
    "$(softhca limits softhca1 --json | jq '.max_inline, .max_sge, .max_rd_atomic' | xargs)"
refuses "not both" limits softhca0 --default --max-sge 1
softhca limits all --default
check_equal "and raised again" "$defaults" "$(softhca limits all)"

softhca add all
check_equal "an HCA that is named all is only itself" "all drop 100% all" \
    "$(rules_from all --drop) $(field all .hca)"

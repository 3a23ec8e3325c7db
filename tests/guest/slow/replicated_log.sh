#!/bin/bash
# SPDX-License-Identifier: MIT
# The example replicated_log keeps two followers' copies right through each kind of fault.
# shellcheck source=tests/support/middleware.sh
. "$(dirname "$0")/../../support/middleware.sh"
# shellcheck source=tests/support/replicated_log.sh
. "$top/tests/support/replicated_log.sh"
require_root
require_softhca
require replicated_log

both_have_all() {
    wait_for 60 has_all softhca1 && wait_for 60 has_all softhca2
}

losses() {
    grep -c ^lost "$scratch/leader"
}

starts() {
    have_hcas 3 && follow softhca1 && follow softhca2 && lead softhca0 softhca1 softhca2 &&
        append 300 && both_have_all
}

# Each heartbeat is one packet to each follower. These span more than the longest silence.
idles() {
    local before
    before=$(port_total counters/port_xmit_packets softhca1)
    wait_for 60 eval "((\$(port_total counters/port_xmit_packets softhca1) > $before + 32))" &&
        (($(losses) == 0))
}

bad_cable() {
    softhca fault add softhca0 --drop 3% --duplicate 3% --reorder 3% --seed 1 && append 300 &&
        both_have_all && softhca fault clear &&
        (($(port_total hw_counters/retries softhca0) > 0))
}

# recovers BREAK... -- MEND...: the leader notices, and the follower catches up.
recovers() {
    local before fault=()
    while [[ $1 != -- ]]; do
        fault+=("$1")
        shift
    done
    before=$(losses)
    append 200 && "${fault[@]}" && append 50 && wait_for 60 eval "((\$(losses) > $before))" &&
        "${@:2}" && append 50 && both_have_all
}

fail_leaders_qps() {
    local qp
    for qp in $(rdma resource show qp link softhca0/1 | awk '/type RC/ { print $4 }'); do
        softhca fault add softhca0 --fail-qp "$qp" || return
    done
}

plan 8
check "two followers get the log" starts
check "heartbeats keep idle connections open" idles
check "lost, repeated and reordered packets" bad_cable
check "a pulled cable" recovers softhca link softhca1 down -- softhca link softhca1 up
check "failed QPs" recovers fail_leaders_qps -- true
check "a follower that hangs" \
    recovers kill -STOP "${followers[softhca2]}" -- kill -CONT "${followers[softhca2]}"
check "a follower that is killed" recovers stop_follower softhca1 -- follow softhca1
check "each copy has every line once" finish_log

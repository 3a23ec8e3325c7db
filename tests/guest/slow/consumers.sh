#!/bin/bash
# SPDX-License-Identifier: MIT
# Usage: consumers.sh [nvmeof|nfs|srp|iser|rds]...
# The kernel's consumers keep their data right under loss, and across a pulled cable. They meet each
# fault together, since most of the time goes in waiting for their timers.
# debug: too
# shellcheck source=tests/support/consumers/lib.sh
. "$(dirname "$0")/../../support/consumers/lib.sh"
require rds_verify

# With both its ends on one host, RDS takes rds_trans_sem and rdma_cm's handler_mutex in both
# orders. lockdep would report that, and then check nothing more for the others.
usual=(nfs nvmeof srp iser)
[[ -e /proc/lockdep ]] || usual+=(rds)
(($#)) || set -- "${usual[@]}"
for name; do
    # shellcheck disable=SC1090
    . "$top/tests/support/consumers/$name.sh"
done
declare -A workers

failed_qps() {
    port_total hw_counters/qp_errors softhca0 softhca1
}

# in_background NAME FUNCTION
in_background() {
    "${@:2}" >"$scratch/$1.log" 2>&1 &
    workers[$1]=$!
}

# ends_well NAME
ends_well() {
    wait "${workers[$1]}" || ! cat "$scratch/$1.log"
}

# Runs rounds until one has begun after the cable was put back.
across_outage() {
    until [[ -e $scratch/plugged ]]; do
        "$1_round" && : >"$scratch/$1.busy" || return
    done
    "$1_round"
}

all_are_busy() {
    local name
    for name in "${!workers[@]}"; do
        [[ -e $scratch/$name.busy || ! -d /proc/${workers[$name]} ]] || return
    done
}

# The cable stays out until as many QPs have run out of retries as there are consumers.
pull_cable() {
    local status=0 enough=$(($(failed_qps) + ${#workers[@]}))
    wait_for 120 all_are_busy && softhca link softhca1 down &&
        wait_for 120 eval "((\$(failed_qps) >= $enough))" || status=1
    softhca link softhca1 up && : >"$scratch/plugged" && return $status
}

plan $((4 + 4 * $#))
check "the HCAs have addresses" give_addresses
for name; do check "$name connects" "${name}_start"; done
for name; do
    check "$name moves the right data" \
        moves $round_bytes softhca0 softhca1 moves $round_bytes softhca1 softhca0 "${name}_round"
done

# shellcheck disable=SC2034
faulty=1
at_exit softhca fault clear
check "2% of packets are dropped" softhca fault add softhca0 --drop 2% --seed 1
retries=$(port_total hw_counters/retries softhca0 softhca1)
for name; do in_background "$name" "${name}_round"; done
for name; do check "$name survives the loss" ends_well "$name"; done
check "packets were sent again" test "$(port_total hw_counters/retries softhca{0,1})" -gt "$retries"
softhca fault clear

for name; do in_background "$name" across_outage "$name"; done
check "a pulled cable breaks their connections" pull_cable
for name; do check "$name recovers, with the right data" ends_well "$name"; done

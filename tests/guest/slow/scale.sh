#!/bin/bash
# SPDX-License-Identifier: MIT
# Many objects, a long message, and no work when there is none to do.
. "$(dirname "$0")/../lib.sh"
. "$top/tests/support/stress.sh"
require_softhca

take_baseline
check_aloud "64 HCAs" stress_scale hcas
check_aloud "10,000 connected QPs in one process" stress_scale qps
check_aloud "100,000 regions" stress_scale regions
for mode in direct doorbell; do
    check_aloud "a 1 GiB message in $mode mode" env SOFTHCA_MODE="$mode" stress_scale message
done
check "pins and objects are back at baseline" returns_to_baseline

# With no real-time program, whatever the module does of itself is a work item or a timer.
tracing=/sys/kernel/tracing/instances/softhca-test
mkdir "$tracing" && at_exit rmdir "$tracing"
for event in workqueue/workqueue_execute_start timer/{timer,hrtimer}_expire_entry; do
    echo 1 >"$tracing/events/$event/enable"
done

# runs_during COMMAND...: succeeds if any function of the module ran meanwhile.
runs_during() {
    : >"$tracing/trace"
    "$@"
    grep -F '[softhca]' "$tracing/trace"
}

rests() {
    ! runs_during sleep 3
}

stress_scale idle "$scratch/idle" &
check "100 connections are made and used" wait_for 60 test -e "$scratch/idle"
check "an idle subnet runs no work item and no timer" wait_for 20 rests
check "a busy one is seen to" runs_during stress_management queries "$seed" 100

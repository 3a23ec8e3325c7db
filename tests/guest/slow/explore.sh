#!/bin/bash
# SPDX-License-Identifier: MIT
# softhca explore finds each planted bug, its scenarios replay them, and a correct program passes.
# REPLAYS says how often each is replayed. At most one in ten may miss.
# shellcheck source=tests/guest/lib.sh
. "$(dirname "$0")/../lib.sh"
require_root
require_softhca
require softhca fragile buggy jq python3
at_exit reset_softhca
cd "$scratch" || exit
replays=${REPLAYS:-2}
timeout=$((4 * ${SOFTHCA_TEST_SLOWDOWN:-1}))s
verify="test -s got && ! grep -vx '$(echo {1..16})' got"

# explores STATUS BUG OPTION...
explores() {
    local status=0
    softhca explore --json --timeout $timeout --verify "$verify" --output "$2" "${@:3}" \
        -- fragile "$2" got >report || status=$?
    ((status == $1)) || ! echo "the status was $status"
}

# finds BUG KIND VERDICT RUNS. A program that is held up can miss a fault as short as 100 ms.
finds() {
    explores 1 "$1" --only "$2" --runs "$4" || return
    scenario=$(jq -er --arg verdict "$3" 'first(.runs[] |
        select(.verdict == $verdict and (.fault | contains("100ms") | not))).scenario' report)
}

# replayed BUG VERDICT
replayed() {
    local run misses=0
    for ((run = 0; run < replays; run++)); do
        softhca scenario "$scenario" --verify "$verify" -- fragile "$1" got 2>&1 |
            grep "^softhca: $2: " || misses=$((misses + 1))
    done
    ((misses <= replays / 10))
}

while read -r bug kind runs verdict; do
    scenario=
    check "$bug is found: a $verdict" finds "$bug" "$kind" "$verdict" "$runs"
    check "and replayed $replays times" replayed "$bug" "$verdict"
done <<'END'
unchecked-region objects 8 crash
unchecked-qp objects 8 crash
ignored-status qps 2 wrong result
ignored-poll-error cqs 4 hang
early-release links 4 finding
trusted-datagrams packets 4 wrong result
END

# No run is to hang from here on.
timeout=$((30 * ${SOFTHCA_TEST_SLOWDOWN:-1}))s
check "nothing is found in the correct program" explores 0 none --runs 36 --junit junit.xml
check "though faults of every kind that it meets made it fail" jq -e \
    '[.runs[] | select(.verdict == "clean failure").kind] | unique ==
     ["cqs", "links", "objects", "packets", "qps"]' report
check "and it leaves no folder" test ! -e none
check "its packets were counted" jq -e '.points.packets >= 4 * 3 * 16 and .points.objects == 17' report

faults() {
    explores 0 none --only packets --runs 14 --seed "$1" 2>/dev/null && jq -c '[.runs[].fault]' report
}
first=$(faults 5)
check_equal "a seed gives the same faults again" "$first" "$(faults 5)"

odd=$'<&"\e[1m\xff'
softhca explore --only objects --runs 8 --junit junit.xml -- fragile unchecked-qp "$odd" >text 2>&1
check_equal "JUnit is well formed, and has each run and bug" "9 2" "$(python3 -c '
import xml.etree.ElementTree as tree
suite = tree.parse("junit.xml")
print(len(suite.findall("testcase")), len(suite.findall("testcase/failure")))')"
check "the text shows progress, and how to replay" grep -zE \
    '\[8/8\] fail the creation.*replay: softhca scenario softhca-explore/crash-.*2 bugs in 9 runs' text
check "with no control code" test "$(grep -c $'\e' text)" = 0

check_fails "a finding that needs no fault is reported once" '^1 bug in 3 runs' \
    softhca explore --only objects --runs 2 -- buggy reuse-buffer
check_fails "a command that fails anyway is refused" 'fails with no fault \(status 1\)' \
    softhca explore -- false
check_fails "so is one that uses no HCA" 'used no softhca HCA' softhca explore -- true
check_equal "no fault or check is left" "[] off" \
    "$(softhca fault list --json) $(</sys/class/infiniband/softhca0/device/check)"

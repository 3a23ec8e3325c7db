#!/bin/bash
# SPDX-License-Identifier: MIT
# softhca scenario takes each step when its file says, and leaves the subnet as it found it.
# timeout: 300
# shellcheck source=tests/guest/lib.sh
. "$(dirname "$0")/lib.sh"
require_root
require_softhca
require softhca fragile buggy jq
at_exit reset_softhca
cd "$scratch" || exit
files=/sys/class/infiniband/softhca0/device

# steps STEP...: writes the file "s", with each STEP on a line from the third on.
steps() {
    printf 'version: 1\nsteps:\n' >s
    printf '  - {%s}\n' "$@" >>s
}

state() {
    softhca link all && softhca limits all && softhca fault list --json | jq -c 'map(del(.matched))' &&
        cat $files/check
}

as_before() {
    [[ $(state) == "$before" ]]
}

# plays STATUS PATTERN ARGUMENT...: under "s", with that status and output, and no trace left.
plays() {
    local status=0
    softhca scenario s "${@:3}" >out 2>&1 || status=$?
    cat out
    ((status == $1)) && grep -qE -- "$2" <<<"$(xargs -0 <out | tr '\n' ' ')" &&
        diff <(echo "$before") <(state)
}

# The user's own settings, which are to survive.
softhca link softhca1 --latency 3us
softhca limits softhca1 --max-sge 7
softhca fault add softhca0 --drop --opcode flush
softhca fault add softhca1 --fail-creation xrcd:5
before=$(state)

steps 'link: softhca0, width: 1x' 'link: all, rate: 1Gb/s, scale: 5' 'limits: all, max-sge: 2' \
    'fault: all, drop: yes, opcode: read' 'fault: all, fail-creation: xrcd'
check "first steps come before the command, whose status is passed on" plays 7 \
    '1x .* 1Gb/s .* scale is 5.* softhca1 +1024 +2 .*opcode=read' \
    -- sh -c 'softhca link all; softhca limits all; softhca fault list; exit 7'
check "the subnet is restored after a crash" plays 139 'crash: Segmentation' -- sh -c 'kill -SEGV $$'
check "and when the command is missing" plays 127 'cannot run' -- ./missing

steps 'at: 200ms, for: 2s, link: softhca0, state: down' 'at: 1min, link: softhca1, state: down'
check "a step starts and ends, and one that never started is named" plays 0 's:4: the command ended' \
    -- sh -c "for s in down up; do until grep -q \$s $files/link; do sleep 0.02; done; done"

# The command holds softhca up until the step should have ended.
steps 'at: 500ms, for: 2s, limits: softhca0, max-sge: 3'
check "a step that starts late lasts its time" plays 0 'max_sge=3 ' -- sh -c \
    "kill -STOP \$PPID; sleep 3; cat $files/limits; kill -CONT \$PPID
     for i in \$(seq 50); do sleep 0.2; grep 'max_sge=3 ' $files/limits && break; done; true"

steps 'limits: softhca0, max-sge: 3, for: 100ms' 'limits: softhca0, max-sge: 2, max-cqe: 9, for: 1min' \
    'limits: softhca0, max-cqe: 5, for: 1s'
check "the end of one step leaves the others in force" plays 0 'max_sge=2 .*max_cqe=9' \
    -- sh -c "until grep max_cqe=9 $files/limits; do sleep 0.1; done"

downed=/sys/class/infiniband/softhca0/ports/1/counters/link_downed
wanted=$(($(<$downed) + 3))
steps 'link: softhca0, state: flap, down: 10ms, up: 10ms, count: 3'
check "a link flaps" plays 0 "^$wanted " \
    -- sh -c "until [ \$(cat $downed) -ge $wanted ]; do sleep 0.1; done; cat $downed"

sixth='when: {packet: 6, node: softhca0, opcode: write}, fault: softhca0'
steps "$sixth, drop: yes, opcode: write"
check "the packet that starts a step is the first to meet it" plays 0 '' -- fragile ignored-status got
check_equal "so five writes arrived" "1 2 3 4 5 0 0 0 0 0 0 0 0 0 0 0" "$(<got)"
steps "$sixth, fail-qp: 1st"
check "a QP fails at a packet" plays 0 '' -- fragile ignored-status got
check "which has left it, and is the last that may arrive" grep -xE '1 2 3 4 5 [06]( 0){10}' got
check "a failed --verify fails the run" plays 1 'wrong result' --verify 'grep 16 got' \
    -- fragile ignored-status got

steps 'fault: softhca0, fail-qp: 1st, at: 1ms' 'fault: softhca0, drop: 5%'
check "a step that fails or hits nothing is named" plays 0 \
    's:3: the step failed: softhca0 has no 1st QP.*s:4: the fault hit nothing' -- sleep 1

printf 'version: 1\nchecks: on\n' >s
check "a finding fails the run" plays 1 'finding: buffer-changed' -- buggy reuse-buffer
check "an earlier one does not" plays 0 '' -- true
printf 'version: 1\ntimeout: 1s\n' >s
check "a timeout ends the command" plays 124 'hang: still running after 1s' \
    -- sh -c '(setsid sleep 1234 &); sleep 1234'
check "and its orphans" test -z "$(pgrep -f '^sleep 1234')"

steps 'link: softhca0, state: down' 'fault: all, delay: 1ms'
for signal in TERM KILL; do
    rm -f started
    setsid softhca scenario s -- sh -c ': >started; exec sleep 1000' &
    wait_for 20 test -e started && kill -$signal -- -$!
    wait $!
    check "the subnet is restored after SIG$signal to the whole group" wait_for 20 as_before
done 2>/dev/null

steps 'link: softhca0, state: down' 'at: 1s, fault: nobody, drop: yes'
downs=$(<$downed)
check "an unknown node is refused with its line" plays 1 "s:4: no softhca HCA .* 'nobody'" -- touch ran
check "before anything changes" test "$(<$downed)" = "$downs" -a ! -e ran
mapfile -t many < <(seq -f 'at: %gs, for: 500ms, fault: softhca1, drop: yes' 40)
steps "${many[@]}"
check "many faults fit one after another" softhca scenario s --check
steps "${many[@]/500ms/1min}"
check_fails "but not all at once" 's:19: softhca1 could have more than 16' softhca scenario s --check
steps 'link: softhca0, state: down'
check_fails "only root may play one" 'only root' as_nobody softhca scenario s -- true

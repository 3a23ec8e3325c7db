# SPDX-License-Identifier: MIT
# shellcheck shell=bash disable=SC2154
# Drives the example replicated_log. Source it after tests/guest/lib.sh.

declare -A followers=()

# follow HCA: starts a follower, whose copy of the log is $scratch/HCA.log.
follow() {
    : >"$scratch/$1.err"
    replicated_log follow "$1" "$scratch/$1.log" 2>>"$scratch/$1.err" 3>&- &
    followers[$1]=$!
    wait_for 20 grep -q ^listening "$scratch/$1.err"
}

stop_follower() {
    kill -KILL "${followers[$1]}"
    wait "${followers[$1]}" 2>/dev/null
    unset "followers[$1]"
}

# lead HCA FOLLOWER...: starts the leader, to which append then writes.
lead() {
    appended=0
    mkfifo "$scratch/input"
    timeout 200 replicated_log lead "$@" <"$scratch/input" >"$scratch/leader" 2>&1 &
    leader=$!
    exec 3>"$scratch/input"
}

append() {
    seq -f 'line %g' $((appended + 1)) $((appended += $1)) >&3
}

# has_all HCA: the follower's copy is the log so far.
has_all() {
    seq -f 'line %g' "$appended" | cmp -s - "$scratch/$1.log"
}

# Ends the log. The leader must succeed, and each follower must have every line once, in order.
finish_log() {
    local hca status=0
    exec 3>&-
    wait "$leader" || status=1
    for hca in "${!followers[@]}"; do
        has_all "$hca" || ! echo "the copy on $hca differs" || status=1
        stop_follower "$hca"
    done
    cat "$scratch/leader"
    return $status
}

# survives_restart LEADER-HCA FOLLOWER-HCA PEER
survives_restart() {
    follow "$2" && lead "$1" "$3" && append 200 && wait_for 60 has_all "$2" || return
    append 500
    stop_follower "$2"
    append 100
    follow "$2" && finish_log && grep -q ^lost "$scratch/leader"
}

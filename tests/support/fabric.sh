# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# What the tests of loaded topologies share. Source it after tests/guest/lib.sh.

require softhca jq opensm
at_exit softhca topo reset

# load_tree [OPTION...]: four leaves under two spines. softhca0 is on leaf0, and softhca1 on leaf3.
# A leaf's ports 1 and 2 lead to hosts, 3 to spine0 and 4 to spine1. A spine's port N+1 leads to leafN.
# shellcheck disable=SC2120
load_tree() {
    softhca topo fat-tree --hosts 8 --radix 4 |
        softhca topo load - --hca softhca0=host0 --hca softhca1=host7 "$@"
}

# link_field PORT FIELD
link_field() {
    softhca link "$1" --json | jq -r "if type == \"array\" then .[0] else . end | .$2"
}

# counter PORT NAME
counter() {
    link_field "$1" "counters.$2"
}

# spine_to HCA: the spine that leaf0, or for softhca0 leaf3, uses to reach it.
spine_to() {
    local other=softhca$((1 - ${1: -1}))
    ibtracert -C "$other" -t 10000 "$(link_field "$other" lid)" "$(link_field "$1" lid)" |
        grep -oE 'spine[01]'
}

# crosses PORT BYTES COMMAND...: COMMAND succeeds, and that port sends at least BYTES meanwhile.
crosses() {
    local before sent
    before=$(counter "$1" PortXmitData) && "${@:3}" || return
    sent=$((4 * ($(counter "$1" PortXmitData) - before)))
    echo "$1 sent $sent bytes; at least $2 were due"
    ((sent >= $2))
}

#!/bin/bash
# SPDX-License-Identifier: MIT
# Three hosts work as a star. One crashes under traffic, and rejoins when it has booted again.
# timeout: 1200
# shellcheck source=tests/support/hosts.sh
. "$(dirname "$0")/../../support/hosts.sh"
move_to_guests --hosts 3 --cable-timeout 15 --timeout 900 \
    --build examples/file_transfer --build tests/guest/programs/outlive_peer
# shellcheck source=tests/guest/lib.sh
. "$(dirname "$0")/../../guest/lib.sh"
require jq ibnetdiscover

loads=()

# start_load HOST HCA: from that host's softhca0 to that HCA of host2.
start_load() {
    local lid
    lid=$(on host2 cat "/sys/class/infiniband/$2/ports/1/lid") || return
    on host2 outlive_peer serve "$2" >"$scratch/$1.server" 2>&1 &
    wait_for 60 grep -qs listening "$scratch/$1.server" || return
    # It waits through the other load's start, the crash and the cable's timeout.
    on "$1" env SOFTHCA_TEST_SLOWDOWN=$((5 * ${SOFTHCA_TEST_SLOWDOWN:-1})) \
        outlive_peer load softhca0 $((lid)) >"$scratch/$1.load" 2>&1 &
    loads+=($!)
    wait_for 60 grep -qs flowing "$scratch/$1.load" || ! cat "$scratch/$1".{server,load}
}

is_still_flowing() {
    [[ $(cat "$scratch"/*.load) == $'flowing\nflowing' ]] || ! cat "$scratch"/*.load
}

# load_passes NUMBER
load_passes() {
    wait "${loads[$1]}" || ! cat "$scratch/host$1.load"
}

sees_hosts() {
    [[ $(ibnetdiscover -t 5000 -H | grep -oE '"host[0-9]+' | tr -d '"' | sort | xargs) == "$1" ]]
}

plan 14
check_equal "the cables make a star" "host1 host2, host0, host0" \
    "$(cables_up host0), $(cables_up host1), $(cables_up host2)"
check "the subnet has each host's HCAs, by name" sees_hosts "host0 host0 host1 host1 host2 host2"
check "a file goes from leaf to leaf" sends_file host1 host2

check "traffic flows from the centre to host2" start_load host0 softhca0
check "and from the other leaf" start_load host1 softhca1
check "nothing fails while host2 lives" is_still_flowing
check "host2 crashes" power off host2
check "each request of the centre ends exactly once" load_passes 0
check "and each of the other leaf" load_passes 1
check "its cable goes down" wait_for 60 has_cables host0 host1
check "the other hosts carry on" sends_file host1 host0

check "host2 boots again" power on host2
check "a new connection reaches it" sends_file host1 host2
check "and it makes one" sends_file host2 host0

#!/bin/bash
# SPDX-License-Identifier: MIT
# Three hosts work as a ring, and opensm routes around a cable that is removed.
# timeout: 900
# shellcheck source=tests/support/hosts.sh
. "$(dirname "$0")/../../support/hosts.sh"
move_to_guests --hosts 3 --cables ring --build examples/file_transfer
# shellcheck source=tests/guest/lib.sh
. "$(dirname "$0")/../../guest/lib.sh"
require jq ibtracert

# passes_switches COUNT: on the route from host1 to host2, and on the way back.
passes_switches() {
    local ends
    for ends in "$lid1 $lid2" "$lid2 $lid1"; do
        # shellcheck disable=SC2086
        ibtracert -t 2000 $ends >"$scratch/route" && grep -q '^To ca' "$scratch/route" &&
            (($(grep -c -- '-> switch' "$scratch/route") == $1)) || return
    done
}

lid1=$(lid_on host1) lid2=$(lid_on host2)

plan 8
check_equal "the cables make a ring" "host1 host2, host0 host2, host0 host1" \
    "$(cables_up host0), $(cables_up host1), $(cables_up host2)"
check "neighbours are routed over their own cable" wait_for 60 passes_switches 2
check "a file goes from host0 to host1" sends_file host0 host1
check "from host1 to host2" sends_file host1 host2
check "and from host2 to host0" sends_file host2 host0
check "the cable between host1 and host2 is removed" on host2 softhca cable remove host1:4790
check "the route goes the long way round" wait_for 60 passes_switches 3
check "and carries a file" sends_file host1 host2

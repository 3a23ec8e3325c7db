#!/bin/bash
# SPDX-License-Identifier: MIT
# A kernel that checks page tables would stop at a lane's first write, so it gives no lanes.
# timeout: 5400
# shellcheck source=tests/host/lib.sh
. "$(dirname "$0")/../lib.sh"

pingpong() {
    "$top/scripts/vm" --kernel debug --append page_table_check=on --env SOFTHCA_DEBUG=lane -- \
        bash -c 'ibv_rc_pingpong -d softhca1 -n 100 &
            until ss -Hltn | grep -q :18515; do sleep 0.1; done
            ibv_rc_pingpong -d softhca0 -n 100 127.0.0.1 && wait $!' >"$scratch/said" 2>&1
}

plan 2
check "RC works under page_table_check" pingpong
check "and is told why it has no lane" grep page_table_check "$scratch/said"

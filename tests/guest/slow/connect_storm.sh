#!/bin/bash
# SPDX-License-Identifier: MIT
# 8,000 rdma_cm connections at once. Their MADs wait for the SA and for each other; none is lost.
# shellcheck source=tests/support/consumers/lib.sh
. "$(dirname "$0")/../../support/consumers/lib.sh"
require connect_storm

lost() {
    echo $(($(</sys/kernel/softhca/mad/dropped_overload) +
        $(port_total hw_counters/dropped_no_receive softhca0 softhca1) +
        $(port_total hw_counters/dropped_no_memory softhca0 softhca1)))
}

plan 3
check "the HCAs have addresses" give_addresses
before=$(lost)
check "all connect" moves $((8000 * 256)) softhca0 softhca1 connect_storm "$to_server" 8000
check_equal "no MAD is dropped" "$before" "$(lost)"

#!/bin/bash
# SPDX-License-Identifier: MIT
# libfabric's verbs provider delivers the right data for a user without root.
# shellcheck source=tests/support/middleware.sh
. "$(dirname "$0")/../../support/middleware.sh"
# shellcheck source=tests/support/ipoib.sh
. "$top/tests/support/ipoib.sh"
require_root
require_softhca
require fi_pingpong ip nsenter ss

count=20
# Of the domain, after the name of its HCA.
suffix=

server_listening() {
    ss -N softhca1 -Hltn 'sport = 47592' | grep -q .
}

# pingpong SIZE OPTION...
pingpong() {
    local command=("${unprivileged[@]}" fi_pingpong -c -I "$count" -S "$@")
    moves $(($1 * count)) softhca0 softhca1 run_pair --ready server_listening --timeout 120 \
        nsenter --net=/run/netns/softhca1 "${command[@]}" -d "softhca1$suffix" -- \
        nsenter --net=/run/netns/softhca0 "${command[@]}" -d "softhca0$suffix" 192.0.2.2
}

plan 8
check "softhca0 has an address" ipoib_isolate softhca0 192.0.2.1
check "softhca1 has an address" ipoib_isolate softhca1 192.0.2.2
for size in 64 1048576; do
    check "msg endpoints, $size bytes" pingpong $size -p verbs -e msg
    check "rdm endpoints, $size bytes" pingpong $size -p 'verbs;ofi_rxm' -e rdm
done
check "rdm endpoints, tagged" pingpong 32768 -p 'verbs;ofi_rxm' -e rdm -m tagged
count=500 suffix=-dgram
check "dgram endpoints, on the direct path" mostly_direct pingpong 1024 -p verbs -e dgram

#!/bin/bash
# SPDX-License-Identifier: MIT
# Usage: old_release.sh BUILD-DIRECTORY, in a guest: runs what an earlier release has built there.
# shellcheck source=tests/support/stock/lib.sh
. "$(dirname "$0")/lib.sh"
require_softhca
old=$1
old_provider=(env "RDMAV_DRIVERS=$old/lib/libsofthca")

# mixed old|new COMMAND...: the server has the old provider, and the client the one named.
mixed() {
    local client=(env)
    [[ $1 != old ]] || client=("${old_provider[@]}")
    run_pair "${old_provider[@]}" "${@:2}" -d softhca0 -- \
        "${client[@]}" "${@:2}" -d softhca1 localhost &&
        ! grep 'invalid data' "$scratch"/{server,client}
}

example() {
    run_pair --ready "grep -q ^listening $scratch/server" "$@"
}

transfers_file() {
    head -c 1000001 /dev/urandom >"$scratch/original"
    example "$old/examples/file_transfer" receive softhca1 "$scratch/copy" -- \
        "$old/examples/file_transfer" send softhca0 softhca1 "$scratch/original" &&
        cmp "$scratch/original" "$scratch/copy"
}

# says PATTERN ARGUMENT...: the old command succeeds, and prints that.
says() {
    "$old/bin/softhca" "${@:2}" >"$scratch/said" && grep -E -- "$1" "$scratch/said"
}

loses_packets() {
    local retries
    retries=$(total retries)
    "$old/bin/softhca" fault add softhca0 --drop 5% --seed 1 && says drop fault list &&
        mixed old ibv_rc_pingpong -c -n 50 && "$old/bin/softhca" fault clear softhca0 &&
        (($(total retries) > retries))
}

check "the old provider is the one in use" grep 'ABI 1\.[0-9]' \
    <(SOFTHCA_DEBUG=device "${old_provider[@]}" ibv_devinfo -d softhca0 2>&1 |
        grep -v "ABI 1\.$(<"/sys/class/infiniband/softhca0/device/abi_minor"),")
for client in old new; do
    check "ibv_rc_pingpong, to a client with the $client provider" \
        mixed $client ibv_rc_pingpong -c -e -n 200
    check "ib_read_bw, to a client with the $client provider" mixed $client ib_read_bw -F -n 200
done
check "ibv_srq_pingpong" mixed old ibv_srq_pingpong -c -q 4 -n 200
check "ibv_ud_pingpong" mixed old ibv_ud_pingpong -c -n 200
SOFTHCA_MODE=kernel check "ibv_rc_pingpong, without rings" mixed old ibv_rc_pingpong -c -n 200

check "ping_pong" example "$old/examples/ping_pong" softhca1 -- \
    "$old/examples/ping_pong" softhca0 softhca1
check "file_transfer" transfers_file

check "softhca add" "$old/bin/softhca" add older
check "softhca list" says '^older .* ACTIVE' list
check "softhca remove" "$old/bin/softhca" remove older
check "softhca top" says '"direct_requests_per_second"' top --json --interval 10ms
check "softhca topo" says softhca1 topo
check "softhca features" says direct features softhca0
check "softhca fault" loses_packets

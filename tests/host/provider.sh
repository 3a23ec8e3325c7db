#!/bin/bash
# SPDX-License-Identifier: MIT
# The provider registers with a libibverbs whose layouts it knows, and declines any other.
# shellcheck source=tests/guest/lib.sh
. "$(dirname "$0")/../guest/lib.sh"
require cc nm readelf

provider=$BUILD/lib/libsofthca-rdmav34.so
[[ -e $provider ]] || skip_all "the provider is not built"
real=$(realpath "$(cc -print-file-name=libibverbs.so)")
number=$(nm -D "$real" | sed -n 's/.* verbs_register_driver_\([0-9]*\).*/\1/p')

# build_mock NUMBER: a library that gives its private ABI that number.
build_mock() {
    echo "IBVERBS_PRIVATE_$1 { global: *; };" >"$scratch/map"
    cc -shared -fPIC -Wl,-soname,libibverbs.so.1,--version-script="$scratch/map" \
        -DREAL_PATH="\"$real\"" -DREAL_VERSION="\"IBVERBS_PRIVATE_$number\"" \
        -DREGISTER_DRIVER="verbs_register_driver_$1" \
        "$top/tests/host/mock_libibverbs/mock.c" -o "$scratch/mock.so" -ldl
}

# loading_says PATTERN LIBRARY...: loading the provider after the libraries prints just one line.
loading_says() {
    local output
    output=$(env LD_PRELOAD="${*:2} $provider" true 2>&1)
    echo "$output"
    [[ $output =~ $1 && $output != *$'\n'* ]]
}

# resize_cq, at 71 in the shortest table, is the last op whose place the provider can see.
notices_every_insertion() {
    local index
    for index in {0..71}; do
        INSERT_OP_AT=$index loading_says 'declin.* is not where rdma-core' "$scratch/mock.so" ||
            return
    done
}

check_equal "it exports nothing" '' "$(nm -D --defined-only "$provider")"
check_equal "it needs neither libibverbs nor libfmt" '' \
    "$(readelf -d "$provider" | grep -E 'NEEDED.*(ibverbs|fmt)')"

build_mock "$number"
check "it registers with a known release" loading_says '^registered softhca$' "$scratch/mock.so"
check "it declines a backported op, wherever that is" notices_every_insertion
build_mock 999
check "it declines an unknown private ABI" \
    loading_says 'declin.*unknown number.*rdma-core 39 to' "$scratch/mock.so"
check "it declines when there is no shared libibverbs" loading_says 'declin.*not loaded'

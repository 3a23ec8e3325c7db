#!/bin/bash
# SPDX-License-Identifier: MIT
# The provider, the command and examples of each earlier release, built from its own sources, run
# against today's module. They are built once, into the cache.
# timeout: 1800
# shellcheck source=tests/host/lib.sh
. "$(dirname "$0")/../lib.sh"
require git
# shellcheck source=scripts/lib/common.sh
. "$top/scripts/lib/common.sh"

# Add each release's commit here, and remove none.
releases=(736eea8)

# build_release COMMIT DIRECTORY
build_release() (
    lock 9 "$2.lock" "building $1"
    [[ ! -e $2/.complete ]] || return 0
    rm -rf "$2"
    mkdir -p "$2"
    git -C "$top" archive "$1" | tar -x -C "$2" &&
        BUILD=$2/build "$2/scripts/build" CXXFLAGS=-O0 provider command \
            "$2"/build/examples/{ping_pong,file_transfer} && touch "$2/.complete"
)

for commit in "${releases[@]}"; do
    tree=$cache/release-$commit
    check "release $commit builds" build_release "$commit" "$tree"
    check "its programs run against this module" "$top/scripts/vm" --timeout 600 -- \
        "$top/tests/support/stock/old_release.sh" "$tree/build"
done

#!/bin/bash
# SPDX-License-Identifier: MIT
# One build of the provider works under conda-forge's rdma-core: a release for each private layout,
# and the newest. They are installed once, with micromamba, into the cache.
# timeout: 1800
# shellcheck source=tests/host/lib.sh
. "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/support/conda.sh
. "$top/tests/support/conda.sh"

for release in 56 57 61 63 64 newest; do
    prefix=$cache/rdma-core-$release
    spec=rdma-core=$release
    [[ $release != newest ]] || spec='rdma-core>=65'
    check "rdma-core $release installs" conda_install "$prefix" "$spec"
    diag "$(basename "$(realpath "$prefix/lib/libibverbs.so.1")")"
    check "stock programs run under rdma-core $release" \
        "$top/scripts/vm" --timeout 300 -- "$top/tests/support/stock/under_release.sh" "$prefix"
done

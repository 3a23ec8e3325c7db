#!/bin/bash
# SPDX-License-Identifier: MIT
# Usage: under_release.sh PREFIX
# In a guest, runs stock programs under the rdma-core that is installed in PREFIX.
# shellcheck source=tests/support/stock/lib.sh
. "$(dirname "$0")/lib.sh"
require_softhca

# Only libibverbs and its own programs are replaced, so Debian's perftest runs against it too.
mkdir "$scratch/bin"
ln -s "$1"/bin/ibv_* "$scratch/bin"
PATH=$scratch/bin:$PATH

check_devinfo
check_pingpong direct ibv_rc_pingpong -c -e
check_pingpong direct ibv_rc_pingpong -c --new_send
check_pingpong doorbell ibv_rc_pingpong -t
check_pingpong direct ibv_srq_pingpong -c -q 4
check_pingpong direct ibv_ud_pingpong -c
check_pingpong direct ibv_xsrq_pingpong

export LD_LIBRARY_PATH=$1/lib
check_equal "perftest uses that libibverbs" "$1/lib/libibverbs.so.1" \
    "$(ldd "$(command -v ib_write_bw)" | awk '$1 == "libibverbs.so.1" { print $3 }')"
check_perftest direct ib_write_bw

#!/bin/bash
# SPDX-License-Identifier: MIT
# libibverbs' own example programs run unmodified between two HCAs, in each mode.
# timeout: 300
# shellcheck source=tests/support/stock/lib.sh
. "$(dirname "$0")/../support/stock/lib.sh"
require_softhca
require ibv_devinfo ibv_rc_pingpong

check_devinfo
for mode in direct doorbell kernel; do
    check_pingpong $mode ibv_rc_pingpong -c -s 20000
    check_pingpong $mode ibv_rc_pingpong -c -e
    check_pingpong $mode ibv_rc_pingpong -t
    check_pingpong $mode ibv_srq_pingpong -c -q 4
done
# These transports have no direct path, so the doorbell mode would be the same again.
for mode in direct kernel; do
    check_pingpong $mode ibv_uc_pingpong -c
    check_pingpong $mode ibv_ud_pingpong -c
    check_pingpong $mode ibv_xsrq_pingpong
done
check_pingpong direct ibv_rc_pingpong -c --new_send -g 0
check_pingpong direct ibv_ud_pingpong -c -e -g 0
check_fails "a wrong setting is named, though the program cannot tell" \
    "softhca: SOFTHCA_MODE is 'fast'" env SOFTHCA_MODE=fast ibv_devinfo -d softhca0

#!/bin/bash
# SPDX-License-Identifier: MIT
# Stock perftest in kernel mode, on the other transports, and with the options that use other verbs.
# shellcheck source=tests/support/stock/lib.sh
. "$(dirname "$0")/../../support/stock/lib.sh"
require_softhca
require ib_send_lat

for program in ib_{send,write,read,atomic}_{lat,bw}; do
    check_perftest kernel "$program"
done
for mode in direct doorbell; do
    check_perftest $mode ib_send_lat --events
    check_perftest $mode ib_send_lat --inline_size 200 -s 200
    check_perftest $mode ib_send_bw --use-srq --post_list 8 -s 64
    check_perftest $mode ib_write_bw --bidirectional -s 1048576
    check_perftest $mode ib_atomic_bw --atomic_type CMP_AND_SWAP
done
check_perftest direct ib_send_lat -c UD
check_perftest direct ib_send_lat -c UC
check_perftest direct ib_write_bw -c UC

for program in ib_{send,write,read,atomic}_bw; do
    check_perftest direct "$program" -c XRC
done

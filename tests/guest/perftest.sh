#!/bin/bash
# SPDX-License-Identifier: MIT
# Stock perftest runs between two HCAs, with and without the direct path.
# timeout: 300
# shellcheck source=tests/support/stock/lib.sh
. "$(dirname "$0")/../support/stock/lib.sh"
require_softhca
require ib_send_lat
randomise_addresses

for mode in direct doorbell; do
    for program in ib_{send,write,read,atomic}_{lat,bw}; do
        check_perftest $mode "$program"
    done
done
check_perftest kernel ib_send_lat
check_perftest kernel ib_write_bw

# Its buffer is on demand, so nothing goes direct.
for program in ib_{send,write,read}_bw; do
    check "$program --odp" on_demand takes_path doorbell $perftest_rounds perftest "$program" --odp
done

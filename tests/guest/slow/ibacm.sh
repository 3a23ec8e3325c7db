#!/bin/bash
# SPDX-License-Identifier: MIT
# Stock ibacm joins its groups and resolves paths through the built-in SA.
# shellcheck source=tests/guest/subnet/lib.sh
. "$(dirname "$0")/../subnet/lib.sh"
require ibacm ib_acme saquery

printf '%s\n' "log_file $scratch/log" "lock_file $scratch/pid" 'route_prot sa' >"$scratch/options"
printf '%s\n' 'near softhca0 1 default' 'far softhca1 1 default' >"$scratch/addresses"
ibacm -P -O "$scratch/options" -A "$scratch/addresses" &

plan 3
check "both ports join its group" wait_for 30 prints 'fe80::253:4800:0:1$' 'fe80::253:4800:0:2$' -- \
    saquery -C softhca0 -t 10000 --smkey 1 MCMR --mgid ff15:4001:ffff:3:400::
check "it resolves a name" wait_for 30 prints "dlid: $(lid_of softhca1)$" -- \
    ib_acme -f n -s near -d far
check "its path to a LID is the SA's" prints 'SA verification: success' -- \
    ib_acme -f l -s "$(lid_of softhca0)" -d "$(lid_of softhca1)" -v

#!/bin/bash
# SPDX-License-Identifier: MIT
# A kernel consumer's event handler never runs inside that consumer's own verb.
# shellcheck source=tests/host/lib.sh
. "$(dirname "$0")/../lib.sh"

plan 2
check "a consumer that overruns its CQ builds" build_faulty 6.1 overrun
vm --kernel 6.1 -- insmod "$scratch/overrun.ko"
check "it hears of the overrun from another task" ended_with 0

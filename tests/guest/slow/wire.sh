#!/bin/bash
# SPDX-License-Identifier: MIT
# With wire=1 every packet is encoded and decoded, and loses its hints. The other tests still pass.
# timeout: 1800
# shellcheck source=tests/guest/lib.sh
. "$(dirname "$0")/../lib.sh"
require_root
require_softhca
# The scripts below need these.
require stress_fuzz stress_management stress_traffic

at_exit reset_softhca
at_exit unset SOFTHCA_TEST_PARAMETERS
export SOFTHCA_TEST_PARAMETERS=wire=1

# passes PROGRAM [ARGUMENT...]: only the failures are shown.
passes() {
    reset_softhca && [[ $(</sys/module/softhca/parameters/wire) == Y ]] || return
    "$@" | grep -vE '^(ok |Filters:|===|All tests passed|$)'
    ((PIPESTATUS[0] == 0))
}

SOFTHCA_TEST_ONLY_MODE=doorbell check "the verbs suite passes" \
    passes "$BUILD/tests/guest/verbs" --ktap $((120 * ${SOFTHCA_TEST_SLOWDOWN:-1}))
for script in fuzz pingpong perftest rdma_cm; do
    check "$script.sh passes" passes "$top/tests/guest/$script.sh"
done

#!/bin/bash
# SPDX-License-Identifier: MIT
# The verbs suite once more, in the direct mode alone, with every key mapped at its first use.
# shellcheck source=tests/support/stock/lib.sh
. "$(dirname "$0")/../../support/stock/lib.sh"
require_softhca

# Only the failures are shown.
passes() {
    "$BUILD/tests/guest/verbs" --ktap $((120 * ${SOFTHCA_TEST_SLOWDOWN:-1})) |
        grep -vE '^(ok |Filters:|===|All tests passed|$)'
    ((PIPESTATUS[0] == 0))
}

SOFTHCA_MAP_AFTER=0 SOFTHCA_TEST_ONLY_MODE=direct check "the verbs suite passes" passes
check "it ran on the direct path" was_direct "$(total direct_requests)" "$(total direct_misses)"
diag <"$scratch/output"

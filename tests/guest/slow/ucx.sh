#!/bin/bash
# SPDX-License-Identifier: MIT
# UCX delivers the right data over each transport for a user without root, and on the direct path.
# debug: too
# shellcheck source=tests/support/middleware.sh
. "$(dirname "$0")/../../support/middleware.sh"
require_softhca
require ucx_verify

verify=("${unprivileged[@]}" "$(public_copy ucx_verify)")

plan 4
check "tag, put, get and atomics over rc_verbs, on the direct path" mostly_direct \
    moves 3000000 softhca0 softhca1 "${verify[@]}" rc_v softhca0 softhca1
check "the same through the engine" \
    moves 3000000 softhca0 softhca1 env SOFTHCA_DIRECT=0 "${verify[@]}" rc_v softhca0 softhca1
check "the same over ud_verbs, on the direct path" mostly_direct \
    moves 3000000 softhca0 softhca1 "${verify[@]}" ud_v softhca0 softhca1
check "the same with on-demand registration" on_demand moves 3000000 softhca0 softhca1 \
    env UCX_IB_REG_METHODS=direct UCX_IB_ODP_MAX_SIZE=inf "${verify[@]}" rc_v softhca0 softhca1

#!/bin/bash
# SPDX-License-Identifier: MIT
# Each check catches a buggy program, and stays silent on correct ones.
# shellcheck source=tests/support/checks.sh
. "$(dirname "$0")/../support/checks.sh"
require buggy

# runs SCENARIO harmed|unharmed: sets $pid and $qp.
runs() {
    local outcome
    read -r pid qp outcome < <(buggy "$1")
    echo "$1 was $outcome"
    [[ $outcome == "$2" ]]
}

# caught HCA KIND SCENARIO OUTCOME: the report names the process, the QP and the request.
caught() {
    forget_reports
    runs "$3" "$4" || return
    reports "$1"
    # A scenario that makes a QP for each try names its last.
    [[ $3 != reuse-mad ]] || qp='[0-9]+'
    reports "$1" | grep -qE "^$2 pid=$pid comm=buggy qp=$qp wr_id=0xb0b key=0x[0-9a-f]+: "
}

# What checking adds is that the bug does harm, so that is what is compared.
check "unchecked, a buffer reused early does no harm" runs reuse-buffer unharmed
check "unchecked, the last byte lands last even with relaxed ordering" runs poll-last-byte unharmed
check "unchecked, QP numbers and keys are not reused soon" runs keep-numbers unharmed
check_fails "the control file takes only on and off" 'Invalid argument' \
    bash -c 'echo maybe >/sys/class/infiniband/softhca0/device/check'
check_fails "reports are for root" 'Permission denied' \
    as_nobody cat /sys/class/infiniband/softhca0/device/check_reports

set_checks on
check "a correct program is not reported" silent runs correct unharmed
check "a send buffer is read late, and its change reported" \
    caught softhca0 buffer-changed reuse-buffer harmed
check "so is a MAD's" caught softhca0 buffer-changed reuse-mad unharmed
check_fails "a run with a report is not silent" '^buffer-changed ' silent runs reuse-buffer harmed
check "a region deregistered under a request is reported" \
    caught softhca0 early-dereg deregister-early harmed
check "a send from remapped memory is reported" caught softhca0 stale-mapping remap-source harmed
check "a receive into remapped memory is reported" \
    caught softhca1 stale-mapping remap-receive harmed
check "a request that uses a READ's buffer with no fence gets the old data, and is reported" \
    caught softhca0 missing-fence forward-unfenced harmed
check "with a fence it is correct" silent runs forward-fenced unharmed
check "QP numbers and keys are reused at once" runs keep-numbers harmed
check "with relaxed ordering, the last byte overtakes the rest" runs poll-last-byte harmed
check "so does a flag in an ordinary region" runs poll-plain-flag harmed
check "a flag in a DMASYNC region does not" silent runs poll-dmasync-flag unharmed
check "nor does a completion" silent runs poll-completion unharmed
check "ib_write_lat is not reported" silent run_pair \
    ib_write_lat -F -n 50 -d softhca0 -- ib_write_lat -F -n 50 -d softhca1 localhost

# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# What the tests of the checks share.

# shellcheck source=tests/guest/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/../guest/lib.sh"
require_root
require_softhca

# set_checks on|off
set_checks() {
    echo "$1" | tee /sys/class/infiniband/softhca[01]/device/check >/dev/null
}
at_exit set_checks off

reports() {
    cat "/sys/class/infiniband/$1/device/check_reports"
}

forget_reports() {
    echo | tee /sys/class/infiniband/softhca[01]/device/check_reports >/dev/null
}

# silent COMMAND...: with checks on, COMMAND succeeds, and neither HCA reports anything.
silent() {
    local hca found
    forget_reports && "$@" || return
    for hca in softhca0 softhca1; do
        grep -qx on /sys/class/infiniband/$hca/device/check && found=$(reports $hca) || return
        [[ -z $found ]] || { echo "$found" && return 1; }
    done
}

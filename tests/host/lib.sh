# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# What the tests of scripts/vm share.

# shellcheck source=tests/guest/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/../guest/lib.sh"

# vm ARGUMENT...: runs scripts/vm, and leaves $status, $scratch/out and $scratch/err.
vm() {
    "$top/scripts/vm" "$@" >"$scratch/out" 2>"$scratch/err"
    status=$?
}

# bare_vm ARGUMENT...: likewise, for a guest that needs nothing of softhca.
bare_vm() {
    SOFTHCA_VM_BUILD=none vm --no-load "$@"
}

# ended_with STATUS [PATTERN...]: the last guest's status, and what its error output must hold.
ended_with() {
    local pattern
    cat "$scratch/err"
    echo "the status is $status"
    ((status == $1)) || return
    for pattern in "${@:2}"; do
        grep -qE -- "$pattern" "$scratch/err" || return
    done
}

# build_faulty KERNEL [NAME]: makes $scratch/NAME.ko from faulty/NAME.c; by default, faulty.ko.
build_faulty() {
    cp "$top/tests/host/faulty/${2:-faulty}.c" "$scratch"
    echo "obj-m := ${2:-faulty}.o" >"$scratch/Kbuild"
    MAKEFLAGS='' make -s -C "$("$top/scripts/guest-kernel" "$1")/build" M="$scratch" modules
}

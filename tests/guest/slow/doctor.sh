#!/bin/bash
# SPDX-License-Identifier: MIT
# softhca doctor passes a healthy host, and finds each fault that is staged for it.
# shellcheck source=tests/support/middleware.sh
. "$(dirname "$0")/../../support/middleware.sh"
require_root
require_softhca
require softhca unshare setarch
at_exit reset_softhca

# finds SUBJECT CURE [SETUP [PREFIX...]]: the doctor fails, with a problem whose cure matches. The
# shell commands SETUP run first, in a mount namespace that ends with the doctor.
finds() {
    local status=0
    unshare --mount bash -ec "${3-}"$'\n''exec "$@"' bash "${@:4}" "$doctor" doctor \
        >"$scratch/found" || status=$?
    cat "$scratch/found"
    ((status == 1)) && grep -A 1 "^PROBLEM  *$1" "$scratch/found" | grep -E -e "cure: .*$2"
}

# replace FILE TEXT: prints a SETUP.
replace() {
    local copy
    copy=$(mktemp -p "$scratch")
    printf '%b\n' "$2" >"$copy"
    echo "mount --bind $copy $1"
}

healthy() {
    "$@" "$doctor" doctor >"$scratch/found"
    local status=$?
    cat "$scratch/found"
    ((status == 0)) && [[ $(grep -c '^ok ' "$scratch/found") == 8 ]]
}

# The doctor looks for a provider beside itself.
mkdir "$scratch"/{bin,lib,broken}
doctor=$scratch/bin/softhca
cp "$(command -v softhca)" "$doctor"
cp -P "$RDMAV_DRIVERS"-rdmav*.so "$scratch/lib"
chmod -R a+rX "$scratch"/{bin,lib}
export RDMAV_DRIVERS=$scratch/lib/libsofthca
touch "$scratch/broken/libsofthca-rdmav34.so"
no_driver_file='mount -t tmpfs none /etc/libibverbs.d'
no_modules='mount -t tmpfs none /lib/modules'

plan 21
check "a healthy host passes" healthy
check "also for a user without root" healthy "${unprivileged[@]}"

check "memlock: a low hard limit" finds memlock limits.conf 'ulimit -l 8192' "${unprivileged[@]}"
check "memlock: a low soft limit" finds memlock 'ulimit -l hard' 'ulimit -S -l 8192' \
    "${unprivileged[@]}"
check "memlock does not bind root" healthy prlimit --memlock=65536

check "provider: not configured" finds provider "export RDMAV_DRIVERS=$RDMAV_DRIVERS" \
    "$no_driver_file; unset RDMAV_DRIVERS"
check "provider: does not load" finds provider IBV_SHOW_WARNINGS \
    "$no_driver_file; RDMAV_DRIVERS=$scratch/broken/libsofthca"

check "permissions: no device files" finds permissions '--device /dev/infiniband' \
    'mount -t tmpfs none /dev/infiniband'
check "permissions: a closed one" finds permissions 'chmod a\+rw /dev/infiniband/uverbs1;' \
    "$(replace /dev/infiniband/uverbs1 '')" "${unprivileged[@]}"

softhca link softhca1 down
check "ports: a pulled cable" finds ports 'softhca link softhca1 up'
rmmod rdma_ucm
check "modules: one of the core's" finds modules 'modprobe rdma_ucm'
unload_softhca
load_softhca sm=0
check "ports: no subnet manager" finds ports opensm

unload_softhca
check "modules: softhca is not loaded" finds modules 'sudo (modprobe softhca|scripts/load)$'
check "modules: nor installed" finds modules 'dkms autoinstall' "$no_modules"
check "Secure Boot: signatures are enforced" finds 'Secure Boot' 'mokutil --import /var/lib/dkms' \
    "$(replace /sys/module/module/parameters/sig_enforce Y)"
check "Secure Boot: lockdown, on Ubuntu" finds 'Secure Boot' 'mokutil --import .*MOK.der' \
    "mount -t tmpfs none /sys/kernel/security
    echo 'none [integrity] confidentiality' >/sys/kernel/security/lockdown
    $(replace /etc/os-release 'ID=ubuntu\nID_LIKE=debian')"
check "headers, on a relative of Fedora" finds headers 'dnf install kernel-devel' \
    "$no_modules; $(replace /etc/os-release 'ID="rocky"\nID_LIKE="rhel centos fedora"')"
check "headers, on an unknown distribution" finds headers 'install the headers' \
    "$no_modules; $(replace /etc/os-release ID=other)"
check "kernel: too old" finds kernel 'newer kernel' "$no_modules" setarch --uname-2.6
check "kernel: 32 bits" finds kernel '64-bit' "$no_modules" setarch linux32
check "kernel: no RDMA modules, on Ubuntu" finds kernel linux-modules-extra \
    "$no_modules; mount -t tmpfs none /sys/module; $(replace /etc/os-release ID=ubuntu)"

#!/bin/bash
# SPDX-License-Identifier: MIT
# The build refuses a kernel that cannot work, with one message, and prefers OFED's RDMA core. A
# module of one function stands for the real one, under the real Kbuild.
# shellcheck source=tests/host/lib.sh
. "$(dirname "$0")/../lib.sh"
unset MAKEFLAGS

kernel=$("$top/scripts/guest-kernel" 6.1)/build
dkms=$("$top/scripts/guest-kernel" dkms)/dkms
module=$scratch/softhca-1
mkdir -p "$module/kernel" "$scratch"/{dkms,modules}
cp "$top/Kbuild" "$module"
cp -r "$top/kernel/compat" "$module/kernel"
sed 's/@VERSION@/1/' "$top/scripts/dist/dkms.conf.in" >"$module/dkms.conf"
cat >"$module/kernel/main.c" <<'END'
#include <linux/module.h>
#include <rdma/ib_cm.h>
int listen(void);
int listen(void) { return ib_cm_listen(NULL, FROM_OFED); }
MODULE_LICENSE("GPL");
END
touch "$module"/kernel/{second,third}.c

build() {
    make -s -k -j "$(nproc)" -C "$1" M="$module" "${@:2}" modules
}

dkms_build() {
    "$dkms" --dkmstree "$scratch/dkms" --sourcetree "$scratch" --installtree "$scratch/modules" \
        build softhca/1 -k guest --kernelsourcedir "$1"
}

# refuses REASON COMMAND...: it fails, gives the reason once, and compiles nothing.
refuses() {
    ! "${@:2}" &>"$scratch/refusal"
    local status=$?
    cat "$scratch/refusal"
    ((status == 0)) && ! grep -q 'error:' "$scratch/refusal" &&
        [[ $(grep -c "^softhca: Linux .* cannot run this module: .*$1" "$scratch/refusal") == 1 ]]
}

# without OPTION: prints a copy of the kernel's tree that was configured so.
without() {
    local copy=$scratch/without-$1
    cp -a "$kernel/" "$copy"
    ln -sfn "$(realpath "$kernel/scripts")" "$copy/scripts"
    sed -i "/^$1=/d" "$copy/.config" "$copy/include/config/auto.conf"
    echo "$copy"
}

# ofed NAME SED-SCRIPT: prints a tree laid out as OFED's, with one header and its own versions.
ofed() {
    local tree=$scratch/$1
    mkdir -p "$tree"/include/{rdma,linux}
    sed "$2" "$(realpath "$kernel")"/../*-common/include/rdma/ib_cm.h >"$tree/include/rdma/ib_cm.h"
    echo '#define OFED_COMPAT 1' >"$tree/include/linux/compat-2.6.h"
    printf '0x0fed0fed\tib_cm_listen\t%s\tEXPORT_SYMBOL\t\n' "$tree/ib_cm" >"$tree/Module.symvers"
    echo "$tree"
}

plan 7
check "a 32-bit kernel is refused" refuses 'without CONFIG_64BIT' build "$(without CONFIG_64BIT)"
no_verbs=$(without CONFIG_INFINIBAND_USER_ACCESS)
check "so is one without user verbs" refuses 'without CONFIG_INFINIBAND_USER' build "$no_verbs"
check "DKMS gives the same reason" refuses 'without CONFIG_INFINIBAND_USER' dkms_build "$no_verbs"
dkms_build "$no_verbs" &>/dev/null
check_equal "and passes over that kernel, which is no error to its hooks" 77 $?

old=$(ofed old '/^int ib_cm_listen/s/service_id/&, __be64 service_mask/')
check "an old RDMA core is refused" refuses 'RDMA core is older' build "$kernel" OFA_DIR="$old"
new=$(ofed new '1i #define FROM_OFED OFED_COMPAT')
OFA_DIR=$new check "DKMS builds with OFED's headers, ahead of the kernel's" dkms_build "$kernel"
check "and with its symbol versions" grep -E '^0x0fed0fed\s+ib_cm_listen' \
    <(modprobe --dump-modversions "$scratch"/dkms/softhca/1/guest/*/module/softhca.ko*)

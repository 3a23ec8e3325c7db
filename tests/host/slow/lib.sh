# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# What the tests of installation share. Nothing is installed outside $scratch.

# shellcheck source=tests/host/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/../lib.sh"
require git cmake pkg-config
unset BUILD RDMAV_DRIVERS MAKEFLAGS PREFIX DESTDIR LIBDIR SYSCONFDIR DKMSDIR

url=file://$scratch/origin
clone=$scratch/clone

# Clones the checkout as it would be committed now.
make_clone() {
    local git=(git -C "$scratch/origin" -c user.name=test -c user.email=test@localhost)
    git init -q -b main "$scratch/origin" &&
        "${git[@]}" --work-tree="$top" add -A -- "$top" &&
        "${git[@]}" commit -q --no-gpg-sign -m snapshot && git clone -q "$url" "$clone"
}

# dkms_build SOURCES KERNEL: makes $scratch/softhca.ko with DKMS, in trees of its own. The kernel
# gets a name that this machine does not have, so that DKMS makes no signing key.
dkms_build() {
    local dkms=("$("$top/scripts/guest-kernel" dkms)/dkms" --dkmstree "$scratch/dkms"
        --sourcetree "${1%/*}" --installtree "$scratch/modules")
    mkdir -p "$scratch"/{dkms,modules}
    "${dkms[@]}" add "$1" || return
    if ! "${dkms[@]}" build "softhca/${1##*-}" -k guest \
        --kernelsourcedir "$("$top/scripts/guest-kernel" "$2")/build"; then
        cat "$scratch"/dkms/softhca/*/build/make.log
        return 1
    fi
    cp "$scratch/dkms/softhca/${1##*-}"/guest/*/module/softhca.ko "$scratch"
}

# cmake_example NAME SOURCE LINES [CMAKE-OPTION...]: builds $scratch/NAME/example in a project that
# gets softhca through LINES.
cmake_example() {
    local project=$scratch/$1
    mkdir -p "$project/source"
    cat >"$project/source/CMakeLists.txt" <<EOF
cmake_minimum_required(VERSION 3.18)
project(consumer CXX)
$3
add_executable(example $2)
target_link_libraries(example PRIVATE softhca::softhca)
EOF
    cmake -S "$project/source" -B "$project" "${@:4}" && cmake --build "$project"
}

# run_installed KERNEL ARGUMENT...: runs tests/support/installed.sh in a guest that has nothing
# from the checkout's build. An empty KERNEL is the default one.
run_installed() {
    BUILD=$scratch/empty SOFTHCA_VM_BUILD=none "$top/scripts/vm" ${1:+--kernel "$1"} --no-load -- \
        "$top/tests/support/installed.sh" "$scratch/softhca.ko" "${@:2}"
}

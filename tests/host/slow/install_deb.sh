#!/bin/bash
# SPDX-License-Identifier: MIT
# The Debian packages, unpacked into a scratch root, are all that a user needs.
# timeout: 1800
# shellcheck source=tests/host/slow/lib.sh
. "$(dirname "$0")/lib.sh"
require dh dh_dkms ctest tshark

root=$scratch/root
examples=$root/usr/share/doc/softhca/examples

unpack() {
    local package
    for package in softhca softhca-dkms softhca-vm libsofthca-dev; do
        dpkg-deb -x "$clone/build/deb/$package"_*.deb "$root" || return
    done
}

registers_with_dkms() {
    local package=("$clone"/build/deb/softhca-dkms_*.deb)
    dpkg-deb -f "${package[0]}" Depends | grep -w dkms &&
        dpkg-deb -I "${package[0]}" postinst | grep -x DKMS_NAME=softhca &&
        dpkg-deb -I "${package[0]}" prerm | grep 'dkms remove'
}

# A user's project: one test, which records a transfer between two HCAs.
own_project() {
    cat >"$scratch/record" <<'END'
set -e
softhca capture -w ib.pcap -c 10 2>capture.log &
until grep -qs capturing capture.log; do sleep 0.1; done
"$1" receive softhca1 /tmp/copy 2>server.log &
until grep -qs listening server.log; do sleep 0.1; done
"$1" send softhca0 softhca1 "$1"
wait
cmp "$1" /tmp/copy
END
    cmake_example found "$examples/file_transfer.cpp" "
        find_package(softhca 0.1 REQUIRED)
        enable_testing()
        add_test(NAME transfer COMMAND sh $scratch/record \$<TARGET_FILE:example>)"
}

# It builds the module from the packaged sources. Root first gives up its privileges.
ctest_in_guest() (
    local plain=()
    ((EUID)) || plain=(setpriv --securebits +noroot --bounding-set -all --inh-caps -all)
    cd "$scratch" && "${plain[@]}" "$root/usr/bin/softhca" vm --share . -- sh -c '
        cp /run/softhca/softhca.ko . &&
            ctest --test-dir found --output-on-failure --output-junit junit.xml' </dev/null
)

plan 11
check "the checkout can be cloned" make_clone
check "make deb builds the packages" make -C "$clone" deb
check "they unpack" unpack
check "the module's package registers with DKMS" registers_with_dkms
rm -rf "$clone"

check "man finds the page" man -M "$root/usr/share/man" softhca
export CMAKE_PREFIX_PATH=$root/usr
check "CMake finds the runtime and builds an example" own_project
check_fails "CMake refuses a version that is too old" 'compatible with requested version' \
    cmake_example newer unused.cpp 'find_package(softhca 99 REQUIRED)'
check "softhca vm runs the project's ctest" ctest_in_guest
check "its JUnit file is on the host" grep '<testcase name="transfer".*status="run"' \
    "$scratch/found/junit.xml"
check_equal "so is its capture" 10 "$(tshark -r "$scratch/found/ib.pcap" -Y infiniband | wc -l)"
check "all of it works in a guest" run_installed '' --root "$root" "$scratch/found/example"

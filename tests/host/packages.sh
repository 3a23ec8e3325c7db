#!/bin/bash
# SPDX-License-Identifier: MIT
# On other distributions, missing packages are named as they are called there, and none is
# installed. Stand-ins for the package managers say what the host has.
# shellcheck source=tests/guest/lib.sh
. "$(dirname "$0")/../guest/lib.sh"

# stand_in PROGRAM BODY
stand_in() {
    printf '#!/bin/bash\n%s\n' "$2" >"$scratch/$1"
    chmod +x "$scratch/$1"
}

# on 'OS-RELEASE LINES' ARGUMENT...
on() {
    printf '%b\n' "$1" >"$scratch/os-release"
    OS_RELEASE=$scratch/os-release PATH=$scratch:$PATH "$top/scripts/install-packages" "${@:2}" 2>&1
}

# advises PATTERN 'OS-RELEASE LINES' ARGUMENT...
advises() {
    on "${@:2}" >"$scratch/advice" && cat "$scratch/advice" && grep -qE -e "$1" "$scratch/advice"
}

stand_in uname 'echo 9.9.9'
stand_in apt-get "touch $scratch/installed"
stand_in sudo "touch $scratch/installed"
# shellcheck disable=SC2016
stand_in rpm '[[ ${*: -1} != @(fmt-devel|json-devel|nlohmann_json-devel|glibc-devel*) ]]'
stand_in pacman 'printf "%s\n" "$@" | grep -xE "fmt|cli11"; exit 127'
stand_in dpkg-query "grep -hvxE '#.*|libfmt-dev|libelf1' '$top'/scripts/packages/* |
    sed 's/^/installed /'; echo 'installed libelf1t64 libelf1 (= 0.192)'; echo 'config-files libfmt-dev'"

rocky='ID="rocky"\nID_LIKE="rhel centos fedora"'
plan 10
check "Fedora" advises 'dnf install fmt-devel json-devel kernel-devel-9.9.9$' ID=fedora demo
check "a relative of Fedora, with names quoted for the shell" \
    advises 'dnf install fmt-devel glibc-devel\\\(x86-32\\\) ' "$rocky" test
check "openSUSE" advises 'zypper install fmt-devel nlohmann_json-devel kernel-default-devel$' \
    'ID=opensuse-tumbleweed\nID_LIKE="opensuse suse"' demo
check "Arch" advises 'pacman -S cli11 fmt linux-headers$' ID=arch demo
check "what has no name there keeps Debian's" advises 'Debian calls:.* perftest' ID=arch demo
check "a derivative of Debian" advises 'apt install libfmt-dev linux-headers-9.9.9$' \
    'ID=kali\nID_LIKE=debian' demo
check "an unknown distribution" advises 'Debian calls:.* libfmt-dev' ID=other demo
check_fails "--check fails there" 'dnf install' on ID=fedora --check demo
check_fails "on Debian, a package that another provides is not missing" 'packages: libfmt-dev;' \
    on ID=debian --check demo
check "nothing was installed" test ! -e "$scratch/installed"

#!/bin/bash
# SPDX-License-Identifier: MIT
# An HCA moves into a network namespace, carries traffic there, and comes back.
# shellcheck source=tests/guest/lib.sh
. "$(dirname "$0")/lib.sh"
require_root
require_softhca
require softhca rdma ip coro_echo

inside=(ip netns exec box)
lid=$(($(</sys/class/infiniband/softhca1/ports/1/lid)))

# visible [PREFIX...]
visible() {
    "$@" softhca list | awk 'NR > 1 { print $1, $2 }' | xargs
}

# talks [PREFIX...]: a server on softhca1 serves a client on softhca0.
talks() {
    run_pair --ready "grep -qs listening $scratch/server" \
        "$@" coro_echo softhca1 -- coro_echo softhca0 "$lid" quit
}

# The mode cannot change until the namespaces of earlier tests have gone.
check "namespaces are made exclusive" wait_for 20 rdma system set netns exclusive
at_exit wait_for 20 rdma system set netns shared
ip netns add box
check "an HCA moves" rdma dev set softhca1 netns box
check_equal "it is seen inside, and only there" "softhca1 ACTIVE, softhca0 ACTIVE" \
    "$(visible "${inside[@]}"), $(visible)"

"${inside[@]}" softhca fault add softhca1 --duplicate --mad-class cm
check "it carries traffic there" talks "${inside[@]}"
check "its rules work there" grep -E 'duplicate +100% +[1-9]' <("${inside[@]}" softhca fault list)

ip netns delete box
check "it comes back with the end of the namespace" wait_for 20 port_active softhca1
softhca fault clear
# It is in sysfs before it has its device files.
check "and carries traffic again" wait_for 20 talks

#!/bin/bash
# SPDX-License-Identifier: MIT
# softhca net: rdma_cm programs work after one command, and nothing of the user's is disturbed.
# shellcheck source=tests/support/middleware.sh
. "$(dirname "$0")/../../support/middleware.sh"
require_root
require_softhca
require softhca rping ip rdma jq
at_exit rmmod ib_ipoib
at_exit softhca net down

addresses() {
    softhca net "$@" --json | jq -r '.[] | "\(.namespace) \(.address) \(.carrier)"' | xargs
}

cm_listening() {
    nsenter --net="/run/netns/$1" rdma resource show cm_id | grep -q LISTEN
}

# rpings SERVER-HCA ADDRESS PREFIX...: from softhca0. PREFIX and an HCA's name enter its namespace.
rpings() {
    moves 40000 softhca0 "$1" run_pair --ready "cm_listening $1" \
        "${@:3}" "$1" rping -s -S 4000 -C 10 -V -- \
        "${@:3}" softhca0 rping -c -a "$2" -S 4000 -C 10 -V
}

# The namespaces, and the number of IPoIB interfaces outside them.
state() {
    echo "$(ip netns list | cut -d ' ' -f 1 | sort | xargs):" \
        "$(find /sys/class/net -name 'ib*' | wc -l)"
}

two="softhca0 192.0.2.1 true softhca1 192.0.2.2 true"
plan 18
check_equal "up gives each HCA an address and a carrier" "$two" "$(addresses up)"
check "rping works at once, through softhca run" rpings softhca1 192.0.2.2 softhca run --hca
check "a user without root is told that the namespace is closed" eval \
    "as_nobody $(public_copy softhca) run --hca softhca0 true 2>&1 | grep 'only root can enter'"

softhca add softhca2
wait_for 20 port_active softhca2
check_equal "up again adds only the new HCA" "$two softhca2 192.0.2.3 true" "$(addresses up)"
check "rping reaches it, through ip netns exec" rpings softhca2 192.0.2.3 ip netns exec

ip netns add mine
at_exit ip netns delete mine
softhca remove softhca1
exec 3</run/netns/softhca0
check "down succeeds with an HCA gone, a name taken twice and a namespace in use" softhca net down
check_equal "it returns the interfaces, and leaves other namespaces" "mine: 2" "$(state)"
exec 3<&-

ip netns add softhca2
check_fails "up refuses a namespace that is not its own" 'softhca2 was not made by' softhca net up
check "down spares it" softhca net down
check_equal "neither changed anything" "mine softhca2: 2" "$(state)"
ip netns delete softhca2

interface=$(ls /sys/class/infiniband/softhca2/device/net)
ip address add 198.51.100.1/24 dev "$interface"
check_fails "up refuses an interface that has an address" '198\.51\.100\.1' softhca net up
check_equal "and changed nothing" "mine: 2" "$(state)"
ip address flush dev "$interface"
ip link set "$interface" netns mine
check_fails "up refuses an interface that is elsewhere" 'another network namespace' softhca net up
ip -n mine link set "$interface" netns $$

softhca link softhca2 down
check_equal "up does not wait for a pulled cable" \
    "softhca0 192.0.2.1 true softhca2 192.0.2.2 false" "$(addresses UP)"
check_fails "a bad state is refused" "'sideways' is not one of up, down" softhca net sideways
check_fails "it needs root" 'run as root' as_nobody "$(public_copy softhca)" net up

unload_softhca
check_fails "up needs the module" 'module is not loaded' softhca net up
softhca net down
check_equal "down does not" "mine: 0" "$(state)"

#!/bin/bash
# SPDX-License-Identifier: MIT
# Usage: adapters.sh rxe|siw|provider|native
# The guest's half of tests/host/slow/adapters.sh: runs the runtime's suites, its examples and stock
# librdmacm programs on one device. "provider" is softhca through libibverbs, and "native" is
# softhca's own back end with connections through rdma_cm.
# shellcheck source=tests/support/middleware.sh
. "$(dirname "$0")/middleware.sh"
# shellcheck source=tests/support/ipoib.sh
. "$top/tests/support/ipoib.sh"
# shellcheck source=tests/support/replicated_log.sh
. "$top/tests/support/replicated_log.sh"
[[ -n ${SOFTHCA_GUEST-} ]] || skip_all "changes /etc and the network, so it runs only in a guest"

kind=$1 address=192.0.2.1 device=softhca0
[[ $kind != rxe && $kind != siw ]] || device=${kind}0
[[ $kind != provider ]] || export SOFTHCA_MODE=libibverbs
export SOFTHCA_TEST_DEVICE=$device SOFTHCA_TEST_ADDRESS=$address

add_device() {
    if [[ $device == softhca0 ]]; then
        ipoib_interface softhca0 && ip address add $address/24 dev "$interface" &&
            ip link set "$interface" up && wait_for 20 has_carrier "$interface"
    else
        modprobe -a dummy "${kind/rxe/rdma_rxe}" && ip link add wire0 mtu 1500 type dummy &&
            ip address add $address/24 dev wire0 && ip link set wire0 up &&
            rdma link add "$device" type "$kind" netdev wire0
    fi
}

name_the_host() {
    echo "$address this-device" >"$scratch/hosts"
    echo "hosts: files" >"$scratch/nsswitch.conf"
    at_exit umount /etc/hosts /etc/nsswitch.conf
    mount --bind "$scratch/hosts" /etc/hosts &&
        mount --bind "$scratch/nsswitch.conf" /etc/nsswitch.conf
}

# suite NAME CASES...: passes if some cases ran, and all of those passed.
suite() {
    local IFS=,
    "$BUILD/tests/guest/$1" --ktap 60 "${*:2}" | tee "$scratch/cases" | grep -v '^ok\|^$\|^===\|^All\|^Filters'
    ((PIPESTATUS[0] == 0)) && grep -q '^ok' "$scratch/cases"
}

pair() {
    run_pair --ready "grep -q ^listening $scratch/server" "$@"
}

cm_listening() {
    rdma resource show cm_id | grep -q LISTEN
}

transfers() {
    head -c 1500001 /dev/urandom >"$scratch/original"
    pair file_transfer receive "$device" "$scratch/copy" -- \
        file_transfer send "$device" $address "$scratch/original" &&
        cmp "$scratch/original" "$scratch/copy"
}

# prints PATTERN COMMAND...
prints() {
    "${@:2}" && grep -E "$1" "$scratch/server" "$scratch/client"
}

check "$device has an address" add_device
check "and a name" name_the_host

cases=('[any]' '[rdma_cm]')
[[ $kind != siw ]] || cases[0]='[any]~[immediate]'
check "connections and coroutines" suite cm "${cases[@]}"

check "rping is served" prints '10 pings' \
    pair rping_peer serve "$device" $address 7174 -- rping -c -a $address -p 7174 -C 10 -S 100 -V
check "rping serves" prints '10 pings' run_pair --ready cm_listening \
    rping -s -a $address -p 7175 -C 10 -S 100 -- rping_peer call "$device" this-device 7175

[[ $kind != native ]] || exit 0

# The scenarios of the verbs suite connect their QPs by hand, which iWARP cannot.
if [[ $kind != siw ]]; then
    mapfile -t cases < <(sed -n "s/^\(any\|$kind\) //p" "$top/tests/support/verbs/adapter_cases.txt")
    check "the verbs suite" suite verbs "${cases[@]//,/\\,}"
    check_equal "has each case that is listed" ${#cases[@]} "$(grep -c '^ok' "$scratch/cases")"
fi

check "ping_pong" prints '10000 round trips' \
    pair ping_pong "$device" -- ping_pong "$device" $address
check "file_transfer" transfers
check "key_value" prints 'b: second' \
    pair key_value serve "$device" a=first b=second -- key_value get "$device" $address b
check "srq_server" prints '8 clients sent a total of 40400' \
    pair srq_server "$device" -- srq_server "$device" $address
check "coro_echo" prints '^quit$' pair coro_echo "$device" -- coro_echo "$device" $address quit

if [[ $kind == siw ]]; then
    check_fails "replicated_log says what iWARP lacks" "no WRITE with immediate" \
        replicated_log lead "$device" $address
else
    check "replicated_log outlives its follower" survives_restart "$device" "$device" $address
fi

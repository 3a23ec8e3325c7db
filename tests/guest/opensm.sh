#!/bin/bash
# SPDX-License-Identifier: MIT
# Stock opensm takes the subnet over, partitions it, and hands it back.
# shellcheck source=tests/guest/subnet/lib.sh
. "$(dirname "$0")/subnet/lib.sh"
require opensm ibv_rc_pingpong ibv_ud_pingpong

# softhca2 and softhca3 are limited members, who may talk to full ones but not to each other.
is_blocked() {
    local violations
    ! pingpong softhca2 softhca3 && grep -q 'retry counter exceeded' "$scratch/client" &&
        violations=$(smpquery -C softhca0 -t 10000 portinfo "$(lid_of softhca2)" 1 |
            sed -n 's/^PkeyViolations:\.*//p') && ((violations > 0))
}

# Prints the broadcast groups of both partitions. Nobody joins the second.
broadcast_groups() {
    saquery -C softhca1 -t 10000 MCMR --mgid ff12:401b:ffff::ffff:ffff &&
        saquery -C softhca1 -t 10000 MCMR --mgid ff12:401b:8010::ffff:ffff
}

at_exit reset_softhca
at_exit stop_ipoib
at_exit stop_opensm
check "IPoIB starts under the built-in SM" eval 'start_ipoib && wait_for 30 reaches'
echo softhca2 >/sys/kernel/softhca/add
echo softhca3 >/sys/kernel/softhca/add
switch=$(port_file softhca0 sm_lid)

cat >"$scratch/partitions" <<END
Default=0x7fff, ipoib, mtu=5 : ALL=limited, $(guid_of softhca0)=full, $(guid_of softhca1)=full;
Storage=0x0010, ipoib, mtu=3, sl=2, Q_Key=0x1234 : $(guid_of softhca1)=full, $(guid_of softhca2)=limited;
END
printf '%s 0x0040 0x0040\n\n' "$(guid_of softhca1)" >"$scratch/guid2lid"

check "opensm brings the subnet up" start_opensm -P "$scratch/partitions"
check_equal "the built-in SM has yielded" standby "$(<$mad/sm)"
check_equal "ports know the new SM" "$(port_file softhca0 lid)" "$(port_file softhca3 sm_lid)"
check_equal "it assigns LIDs" 64 "$(lid_of softhca1)"
check_equal "it applies partitions" "0xffff 0x8010 0x7fff 0x0010 0x7fff 0x0000" \
    "$(cat /sys/class/infiniband/softhca{1,2,3}/ports/1/pkeys/{0,1} | xargs)"
check "traffic flows" pingpong softhca1 softhca2
check "multicast flows" wait_for 60 reaches

echo softhca4 >/sys/kernel/softhca/add
check "it hears of a new HCA" wait_for 30 port_active softhca4
check "its log has no errors" opensm_log_is_clean
check "limited members are kept apart" is_blocked

groups=$(broadcast_groups)
check "it has the partitions' groups" prints 'mtu\.*0x85' 'mtu\.*0x83' 'qkey\.*0x1234' -- \
    echo "$groups"

stop_opensm
check_equal "a takeover keeps the groups as they were" "$groups" "$(broadcast_groups)"
check_equal "the built-in SM resumes" "master $switch" "$(<$mad/sm) $(port_file softhca3 sm_lid)"
check_equal "and keeps the LIDs" 64 "$(lid_of softhca1)"
check "traffic still flows" pingpong softhca1 softhca2
check "limited members are still kept apart" is_blocked
check "but reach the SA" prints "$(guid_of softhca1)" -- saquery -C softhca3 -t 10000 NR 64
check "IPoIB joins again" wait_for 60 prints 'fe80::253:4800:0:1$' 'fe80::253:4800:0:2$' -- \
    saquery -C softhca0 -t 10000 --smkey 1 -m
check "multicast still flows" wait_for 60 reaches
check "IPoIB keeps its MTU" prints 'mtu 4092 ' -- ip -n ipoib0 link show ib0

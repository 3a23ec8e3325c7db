#!/bin/bash
# SPDX-License-Identifier: MIT
# Stock diagnostics give right answers with no daemon running.
# shellcheck source=tests/guest/subnet/lib.sh
. "$(dirname "$0")/subnet/lib.sh"
require ibstat ibnetdiscover iblinkinfo ibroute ibtracert smpquery perfquery saquery ibping

at_exit reset_softhca
unload_softhca
check "32 HCAs load" load_softhca hcas=32
lid0=$(lid_of softhca0) lid1=$(lid_of softhca1) switch=$(($(port_file softhca0 sm_lid)))
guid0=$(guid_of softhca0) guid1=$(guid_of softhca1)
from=(-C softhca0 -t 10000)

node_guids() {
    sed 's/://g' /sys/class/infiniband/*/node_guid | sort
}

port_guids() {
    cut -d : -f 5- /sys/class/infiniband/*/ports/1/gids/0 | tr -d : | sort
}

# shows QUERY PATTERN...: whether saquery prints each PATTERN for that query.
shows() {
    local query
    read -r -a query <<<"$1"
    prints "${@:2}" -- saquery "${from[@]}" "${query[@]}"
}

# guids_in PATTERN COMMAND...: the GUIDs that end the lines matching PATTERN.
guids_in() {
    "${@:2}" | sed -n "s/$1.*0x//p" | while read -r guid; do printf '%016x\n' "0x$guid"; done | sort
}

# counter NAME PERFQUERY-ARGUMENT...
counter() {
    perfquery "${from[@]}" "${@:2}" | sed -n "s/^$1:\.*//p"
}

ibping_is_answered() {
    ibping -C softhca1 -S &
    wait_for 20 prints ' 3 received' -- ibping -C softhca0 -c 3 -f "$lid1"
    local status=$?
    kill $!
    return $status
}

check ibstat prints 'State: Active' 'Physical state: LinkUp' 'Rate: 100$' "Base lid: $lid1$" \
    "SM lid: $switch$" "Port GUID: $guid1" 'Link layer: InfiniBand' -- ibstat softhca1
check_equal "ibnetdiscover finds every HCA" "$(node_guids)" \
    "$(guids_in '^caguid' ibnetdiscover "${from[@]}")"
check iblinkinfo prints "$switch +2\[.*4X +25.78125 Gbps +Active/ +LinkUp\)==> +$lid1 +1\[" \
    "$switch +128\[.*Down/ *Polling" -- iblinkinfo "${from[@]}"
check ibroute prints "^$(printf 0x%04x "$lid1") 002 .*$guid1" '^33 valid lids' -- \
    ibroute "${from[@]}" "$switch"
check ibtracert prints "^From ca \{0x06${guid0:4}\}" '^\[1\] -> switch port .*\[1\]' \
    "^\[2\] -> ca port \{$guid1\}" -- ibtracert "${from[@]}" "$lid0" "$lid1"
check sminfo prints "sm lid $switch .*SMINFO_MASTER" -- sminfo "${from[@]}"

check "smpquery nodeinfo" prints "^PortGuid:\.*$guid1" 'Channel Adapter' -- \
    smpquery "${from[@]}" -D nodeinfo 0,1,2
echo 'the second' >/sys/class/infiniband/softhca1/node_desc
check "smpquery nodedesc" prints 'the second' -- smpquery "${from[@]}" nodedesc "$lid1"
check "smpquery portinfo" prints "^Lid:\.*$lid1$" '^NeighborMTU:\.*4096' IsClientRegistration -- \
    smpquery "${from[@]}" portinfo "$lid1" 1
check "smpquery switchinfo" prints '^LinearFdbTop:\.*33$' -- \
    smpquery "${from[@]}" switchinfo "$switch"
check "smpquery pkeys" prints '0: 0xffff 0x0000' -- smpquery "${from[@]}" pkeys "$lid1"
check "smpdump of GUIDInfo" prints "0253 4800 0000 0002" -- smpdump "${from[@]}" "$lid1" 0x14
check "smpquery sl2vl" prints 'in +0, out +0: (\| +0){16}' -- smpquery "${from[@]}" sl2vl "$lid1"
check "smpquery vlarb" prints 'LowCap 8 HighCap 8' -- smpquery "${from[@]}" vlarb "$lid1" 1

check_equal "saquery lists every node" "$(port_guids)" \
    "$(guids_in '^\s*port_guid' saquery "${from[@]}" | grep -v 0253480100000000)"
check_equal "saquery lists every path" $((33 * 33)) "$(saquery "${from[@]}" -p | grep -c PathRecord)"
check "saquery finds one path" prints "dlid\.*$lid1$" 'mtu\.*0x85' 'rate\.*0x90' -- \
    saquery "${from[@]}" --src-to-dst "$lid0:$lid1"
check "saquery finds a port" prints "EndPortLid\.*$lid1$" 'LinkState:\.*Active' -- \
    saquery "${from[@]}" PIR "$lid1"
check "saquery lists the broadcast group" prints 'ff12:401b:ffff::ffff:ffff' -- \
    saquery "${from[@]}" -g
check "saquery finds the SM" shows SMIR "LID\.*$switch$" 'GUID\.*0x0253480100000000' 'SMState\.*3'
check "saquery finds the SM's port" shows -s "EndPortLid\.*$switch$"
check_equal "saquery lists both ways of every cable" 64 \
    "$(saquery "${from[@]}" LR | grep -c LinkRecord)"
check "saquery finds one cable" shows "LR $switch/2" "ToLID\.*$lid1$" 'ToPort\.*1$'
check "saquery shows the switch" shows SWIR "LID\.*$switch$" 'LinearFDBTop\.*0x21'
check "saquery shows the routes" shows "LFTR $switch/0" "^\s*$lid1\s+2$"
check "saquery shows the multicast routes" shows "MFTR $switch/0" '0xc800\s+0x0001'
check "saquery shows GUIDs" shows "GIR $lid1" "GUID 0\.*$guid1"
check "saquery shows P_Keys" shows "PKTR $lid1" '0xffff 0x0000'
check "saquery shows an SL to VL table" shows "SL2VL $switch/1/2" 'InPort\.*1$' 'OutPort\.*2$'
check "saquery shows VL arbitration" shows "VLAR $lid1" 'Block\.*1$' 'Block\.*3$'
check "saquery finds no service or subscription" eval 'shows SR && shows IIR'

check ibping ibping_is_answered

# A MAD is 72 words on the wire, and the reply to a query leaves after the counters are read.
perfquery "${from[@]}" -x -R "$lid1" 1
check_equal "perfquery -x counts words" 144 "$(counter PortRcvData -x "$lid1" 1)"
check_equal "perfquery -x counts packets" 4 "$(counter PortXmitPkts -x "$lid1" 1)"
check "traffic flows" pingpong softhca0 softhca1
check "the switch counts it" test "$(counter PortXmitData -x "$switch" 2)" -ge $((20 * 4096 / 4))
check "sysfs counts it" test "$(port_file softhca1 counters/port_rcv_data)" -ge $((20 * 4096 / 4))

softhca fault add softhca1 --corrupt --mad-class pma >/dev/null
perfquery -C softhca0 -t 100 "$lid1" 1 &>/dev/null
softhca fault clear >/dev/null
check "perfquery -E explains a corrupt packet" prints '^PortLocalPhysicalErrors:\.*[1-9]' -- \
    perfquery "${from[@]}" -E "$lid1" 1

for name in cancel chain match modify repost; do
    check "the MAD layer passes its test of $name" eval "echo $name >$mad/selftest"
done
retries=$(<$mad/retries)
check "a MAD times out" eval "echo timeout >$mad/selftest"
check "after its retries" test "$(<$mad/retries)" -ge $((retries + 2))
check_equal "no send buffer has changed" 0 "$(<$mad/buffers_changed)"
check "one that is changed in flight fails" eval "echo tamper >$mad/selftest"
check_equal "and is counted" 1 "$(<$mad/buffers_changed)"
check_fails "an unknown test is refused" 'Invalid argument' eval "echo other >$mad/selftest"

#!/bin/bash
# SPDX-License-Identifier: MIT
# What an HCA says of itself in sysfs, to ibv_query_port and over netlink, as tools expect it.
# shellcheck source=tests/guest/lib.sh
. "$(dirname "$0")/lib.sh"
require_root
require_softhca
require ibv_devinfo smpquery rdma jq

hca=/sys/class/infiniband/softhca1

# holds PATTERN FILE...: each can be read, and its whole text matches.
holds() {
    local file text
    for file in "${@:2}"; do
        text=$(<"$file") && [[ $text =~ ^($1)$ ]] && continue
        echo "$file holds '$text'"
        return 1
    done
}

check "the files that name the adapter" holds '[[:graph:]]+' $hca/{board_id,hca_type,hw_rev,fw_ver}
check "its place in the machine" holds '[0-9a-f,-]+' \
    $hca/device/{numa_node,local_cpus,local_cpulist}
check_equal "every CPU is local to it" "$(</sys/devices/system/cpu/online)" \
    "$(<$hca/device/local_cpulist)"
# Exporters give up on a device if one of these is not a number without a sign.
check "every counter, and their lifespan" holds '[0-9]+' $hca/ports/1/{counters,hw_counters}/*

# field NAME FILE: the number after NAME.
field() {
    echo $(($(grep -m 1 -oP "^\s*$1:[\s.]*\K\w+" "$2")))
}

ibv_devinfo -v -d softhca1 >"$scratch/verbs"
smpquery -C softhca1 -t 10000 -D portinfo 0 >"$scratch/port_info"
for pair in port_lid:Lid sm_lid:SMLid subnet_timeout:SubnetTimeout; do
    check_equal "${pair%:*} is PortInfo's" "$(field "${pair#*:}" "$scratch/port_info")" \
        "$(field "${pair%:*}" "$scratch/verbs")"
done
# For every driver, ib_uverbs takes bit 26 to mean that GIDs are IP addresses.
check_equal "so is port_cap_flags" $(($(field CapMask "$scratch/port_info") & ~(1 << 26))) \
    "$(field port_cap_flags "$scratch/verbs")"
check_equal "port_cap_flags2 has the 2x width, HDR and NDR" $((0x430)) \
    "$(field port_cap_flags2 "$scratch/verbs")"
check "ibv_devinfo shows the board" grep -E "board_id:\s+$(<$hca/board_id)$" "$scratch/verbs"
check_equal "netlink agrees with sysfs" "$(cat $hca/{fw_ver,node_guid,sys_image_guid} | xargs)" \
    "$(rdma -j dev show softhca1 | jq -r '.[0] | "\(.fw) \(.node_guid) \(.sys_image_guid)"')"

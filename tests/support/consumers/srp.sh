# SPDX-License-Identifier: MIT
# shellcheck shell=bash disable=SC2154
# SCSI over SRP. See lib.sh. srp_daemon starts first, so it learns of the target from a Report.
require srp_daemon

# srp_gid HCA: its GID, as 32 digits.
srp_gid() {
    tr -d : <"/sys/class/infiniband/$1/ports/1/gids/0"
}

# srp_guid HCA: its port's GUID.
srp_guid() {
    cut -d : -f 5- "/sys/class/infiniband/$1/ports/1/gids/0"
}

# Sets $srp_target to the line that names the target to the initiator.
srp_discover() {
    local daemon status=0 log=$scratch/srp.log line
    line="^id_ext=.*dgid=$(srp_gid softhca1)"
    echo a >"$scratch/srp.rules"
    stdbuf -oL srp_daemon -V -c -i softhca0 -p 1 -f "$scratch/srp.rules" >"$log" &
    daemon=$!
    # It subscribes, and then scans the subnet once.
    wait_for 30 grep -q 'capability query' "$log" && use_modules ib_srpt &&
        wait_for 30 grep "$line" "$log" || status=1
    srp_target=$(grep -m 1 "$line" "$log")
    kill $daemon
    cat "$log"
    return $status
}

srp_serve() {
    local group initiator
    group=$targets/srpt/$(srp_guid softhca1)/tpgt_1
    initiator=$(srp_guid softhca0)
    make_folders "$targets/srpt" "${group%/*}" "$group" && make_lun 1 srp "$group" &&
        make_folders "$group/acls/$initiator" "$group/acls/$initiator/lun_0" &&
        make_link "$group/lun/lun_0" "$group/acls/$initiator/lun_0/disk" &&
        set_files "$group" enable=1 && at_exit set_files "$group" enable=0
}

srp_disconnect() {
    set_files /sys/class/srp_remote_ports/port-* delete=1 && wait_for 30 eval '! find_scsi_disk srp'
}

# SRP asks for 512 KiB, which SCSI halves for a device that might need bounce buffers.
srp_has_whole_requests() {
    local disk
    disk=$(readlink "$scratch/srp.device")
    grep -x 512 "/sys/block/${disk#/dev/}/queue/max_hw_sectors_kb"
}

# By default SRP fails requests after 15 s without a connection, for multipath to take over.
srp_start() {
    modprobe -a target_core_file sd_mod && use_modules ib_srp && srp_discover && srp_serve &&
        set_files /sys/class/infiniband_srp/srp-softhca0-1 "add_target=$srp_target" &&
        at_exit srp_disconnect && wait_for 30 find_scsi_disk srp &&
        set_files /sys/class/srp_remote_ports/port-* fast_io_fail_tmo=off &&
        srp_has_whole_requests
}

srp_round() {
    verify_storage srp
}

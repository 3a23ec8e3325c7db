# SPDX-License-Identifier: MIT
# shellcheck shell=bash disable=SC2154
# iSCSI over iSER. See lib.sh.
require iscsid iscsiadm

# Seconds for which the target keeps a broken session. If its timer fires, lockdep reports the order of
# the target's own locks.
iser_retain=3600

iser_name=iqn.2003-01.org.example:softhca-test

iser_serve() {
    local group=$targets/iscsi/$iser_name/tpgt_1
    make_folders "$targets/iscsi" "${group%/*}" "$group" && make_lun 2 iser "$group" &&
        set_files "$group/param" DefaultTime2Retain=$iser_retain &&
        set_files "$group/attrib" authentication=0 generate_node_acls=1 demo_mode_write_protect=0 &&
        make_folders "$group/np/[::]:3260" && set_files "$group/np/[::]:3260" iser=1 &&
        set_files "$group" enable=1
}

iser_node() {
    iscsiadm -m node -T "$iser_name" -p "[$to_server]:3260" "$@"
}

# The tools keep their records in /etc/iscsi.
iser_start_daemon() {
    mount -t tmpfs iscsi /etc/iscsi && at_exit umount -l /etc/iscsi &&
        echo "InitiatorName=$iser_name-client" >/etc/iscsi/initiatorname.iscsi &&
        echo "node.session.iscsi.DefaultTime2Retain = $iser_retain" >/etc/iscsi/iscsid.conf &&
        iscsid -p "$scratch/iscsid.pid" && at_exit iscsiadm -k 0 &&
        wait_for 30 grep -q @ISCSIADM /proc/net/unix
}

iser_start() {
    modprobe -a target_core_file sd_mod && use_modules ib_isert ib_iser && iser_serve &&
        iser_start_daemon && iser_node -I iser -o new &&
        iser_node --login && at_exit iser_node --logout && wait_for 30 find_scsi_disk iser
}

iser_round() {
    verify_storage iser
}

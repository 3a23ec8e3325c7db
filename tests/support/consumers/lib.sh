# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# What the tests of the kernel's consumers share. Clients are on softhca0, and servers on softhca1.
# Each of the other files here defines two functions for its NAME:
#   NAME_start   starts the server, connects the client, and arranges for both to end at exit
#   NAME_round   moves at least $round_bytes of new data each way, and verifies it

# shellcheck source=tests/support/middleware.sh
. "$(dirname "${BASH_SOURCE[0]}")/../middleware.sh"
# shellcheck source=tests/support/ipoib.sh
. "$top/tests/support/ipoib.sh"
require_root
require_softhca
require ip

round_bytes=$((1 << 20))
targets=/sys/kernel/config/target

# Sets $client_address and $server_address, and $to_server: the server as the client names it.
# shellcheck disable=SC2034
give_addresses() {
    ipoib_link_local softhca1 fe80::2 && server_address=fe80::2%$interface &&
        ipoib_link_local softhca0 fe80::1 && client_address=fe80::1%$interface &&
        to_server=fe80::2%$interface
}

# use_modules MODULE...: loads them until the script ends.
use_modules() {
    modprobe -a "$@" && at_exit rmmod "$@"
}

# make_folders DIRECTORY...: makes them in configfs, until the script ends.
make_folders() {
    local folder
    for folder; do
        mkdir "$folder" && at_exit rmdir "$folder" || return
    done
}

# make_link TARGET LINK
make_link() {
    ln -s "$1" "$2" && at_exit rm "$2"
}

# set_files DIRECTORY FILE=VALUE...
set_files() {
    local setting
    for setting in "${@:2}"; do
        printf %s "${setting#*=}" >"$1/${setting%%=*}" || return
    done
}

# make_lun NUMBER NAME PORTAL-GROUP: gives a SCSI target the file $scratch/NAME.disk as its LUN 0.
make_lun() {
    local store=$targets/core/fileio_$1/$2
    make_folders "${store%/*}" "$store" &&
        set_files "$store" "control=fd_dev_name=$scratch/$2.disk,fd_dev_size=$((16 << 20))" \
            enable=1 attrib/emulate_model_alias=1 &&
        make_folders "$3/lun/lun_0" && make_link "$store" "$3/lun/lun_0/disk"
}

# find_scsi_disk NAME: links $scratch/NAME.device to the disk that make_lun made.
find_scsi_disk() {
    local model
    model=$(grep -lsx "$1 *" /sys/block/sd*/device/model) || return 1
    model=${model#/sys/block/}
    [[ -b /dev/${model%%/*} ]] && ln -sf "/dev/${model%%/*}" "$scratch/$1.device"
}

# verify_storage NAME: writes to $scratch/NAME.device, which is the client's view of the server's
# $scratch/NAME.disk, and reads it back. Small writes travel in the command, and the large one needs
# a registration of many pages.
verify_storage() {
    local data=$scratch/$1.data device=$scratch/$1.device
    local write=(dd "if=$data" "of=$device" oflag=direct conv=notrunc status=none)
    head -c $((round_bytes + 16384)) /dev/urandom >"$data" &&
        "${write[@]}" bs=$round_bytes count=1 &&
        "${write[@]}" bs=4096 skip=$((round_bytes / 4096)) seek=$((round_bytes / 4096)) &&
        cmp -n $((round_bytes + 16384)) "$data" "$scratch/$1.disk" &&
        dd "if=$device" iflag=direct bs=$((round_bytes + 16384)) count=1 status=none | cmp - "$data"
}

#!/bin/bash
# SPDX-License-Identifier: MIT
# The kernel's NVMe-oF host on softhca0 keeps a file system on its target on softhca1.
# debug: too
# shellcheck source=tests/support/consumers/lib.sh
. "$(dirname "$0")/../../support/consumers/lib.sh"
# shellcheck source=tests/support/consumers/nvmeof.sh
. "$top/tests/support/consumers/nvmeof.sh"
require mkfs.ext4 e2fsck

disk=$scratch/nvmeof.device
mounted=$scratch/mounted
bytes=$((4 << 20))

connect() {
    nvmeof_connect --keep-alive-tmo 60
}

disconnect() {
    ! mountpoint -q "$mounted" || umount "$mounted" || return
    ! nvmeof_find_disk || nvmeof_disconnect
}

# One large file, for registrations of many pages, and small ones, which travel in the command.
write_files() {
    mkdir "$scratch/files" "$mounted" && head -c $bytes /dev/urandom >"$scratch/files/large" &&
        head -c 100000 /dev/urandom | split -b 3001 - "$scratch/files/" &&
        (cd "$scratch/files" && cksum -- *) >"$scratch/sums" &&
        modprobe ext4 && mkfs.ext4 -q "$disk" && mount "$disk" "$mounted" &&
        cp -r "$scratch/files" "$mounted" && umount "$mounted"
}

compare_files() {
    e2fsck -fn "$disk" && mount -o ro "$disk" "$mounted" &&
        (cd "$mounted/files" && cksum -- *) | diff "$scratch/sums" - && umount "$mounted"
}

read_disk() {
    dd if="$disk" bs=64K iflag=direct status=none | cmp - "$scratch/nvmeof.disk"
}

has_received() {
    (($(port_bytes rcv softhca0) >= $1))
}

# A reset drains the queue pairs with requests in flight, and connects again.
reset_while_reading() {
    local controller reader status=0 under_way=$(($(port_bytes rcv softhca0) + 1000000))
    controller=$(dirname "$(grep -lx "$nvme_name" /sys/class/nvme/*/subsysnqn)")
    until [[ -e $scratch/reset ]]; do
        read_disk || exit
    done &
    reader=$!
    wait_for 60 has_received $under_way && echo 1 >"$controller/reset_controller" || status=1
    touch "$scratch/reset"
    wait "$reader" && ((status == 0)) && grep -x live "$controller/state"
}

# On a first connection, the target's CQ for the queue of CPU 0 has the vector of CPU 1.
read_without_cpu1() {
    local online=/sys/devices/system/cpu/cpu1/online status=0
    echo 0 >$online || return
    read_disk || status=1
    echo 1 >$online && return $status
}

plan 9
check "the HCAs have addresses" give_addresses
check "the target starts" nvmeof_serve
at_exit disconnect
check "the host connects" connect
check "it writes a file system" moves $bytes softhca0 softhca1 write_files
check "a CQ whose CPU is offline still raises its events" \
    moves $bytes softhca1 softhca0 read_without_cpu1
check "it disconnects and connects again" eval 'disconnect && connect'
check "the file system is sound and the checksums match" \
    moves $bytes softhca1 softhca0 compare_files
check "reading survives a controller reset" moves $bytes softhca1 softhca0 reset_while_reading
check "it disconnects" disconnect

# SPDX-License-Identifier: MIT
# shellcheck shell=bash disable=SC2154
# NVMe over Fabrics. See lib.sh.
require nvme

nvme_name=nqn.2014-08.org.example:softhca-test

nvmeof_serve() {
    local subsystem=/sys/kernel/config/nvmet/subsystems/$nvme_name
    local port=/sys/kernel/config/nvmet/ports/4420 disk=$scratch/nvmeof.disk
    # nvmet goes too. If lockdep remembered the removal of a port, it would report a later connection
    # whose first command overtakes its RTU: it takes the listener's handler_mutex for that one's.
    use_modules nvmet-rdma nvme-rdma nvmet && truncate -s 16M "$disk" &&
        make_folders "$subsystem" "$subsystem/namespaces/1" "$port" &&
        set_files "$subsystem" attr_allow_any_host=1 &&
        set_files "$subsystem/namespaces/1" buffered_io=1 "device_path=$disk" enable=1 &&
        set_files "$port" addr_{trtype=rdma,adrfam=ipv6,"traddr=$server_address",trsvcid=4420} &&
        make_link "$subsystem" "$port/subsystems/$nvme_name"
}

# Links $scratch/nvmeof.device to the disk.
nvmeof_find_disk() {
    local path
    path=$(grep -lsx "$nvme_name" /sys/block/nvme*/device/subsysnqn | grep -E '/nvme[0-9]+n1/') &&
        path=/dev/$(cut -d / -f 4 <<<"$path") && [[ -b $path ]] &&
        ln -sf "$path" "$scratch/nvmeof.device"
}

# nvmeof_connect [OPTION...]
# shellcheck disable=SC2120
nvmeof_connect() {
    local id=00000000-0000-4000-8000-000000000001
    nvme connect -t rdma -a "$to_server" -s 4420 -n "$nvme_name" --hostid $id \
        --hostnqn nqn.2014-08.org.nvmexpress:uuid:$id "$@" && wait_for 30 nvmeof_find_disk
}

nvmeof_disconnect() {
    nvme disconnect -n "$nvme_name"
}

nvmeof_start() {
    nvmeof_serve && at_exit nvmeof_disconnect && nvmeof_connect
}

nvmeof_round() {
    verify_storage nvmeof
}

#!/bin/bash
# SPDX-License-Identifier: MIT
# Stock programs and the kernel's consumers work between two hosts that run different kernels.
# timeout: 1200
# shellcheck source=tests/support/hosts.sh
. "$(dirname "$0")/../../support/hosts.sh"
move_to_guests --hosts 2 --kernel 6.1,newest --timeout 900 \
    --build examples/mpi/mpi_exchange --build tests/guest/programs/mpich_exchange
# shellcheck source=tests/support/consumers/lib.sh
. "$(dirname "$0")/../../support/consumers/lib.sh"
# shellcheck source=tests/support/consumers/nvmeof.sh
. "$top/tests/support/consumers/nvmeof.sh"
require ibv_rc_pingpong ib_send_bw ucx_perftest mpirun.openmpi mpiexec.mpich rping mckey rdma

rounds=50
size=65536

check_pingpong() {
    check "${*:2}" crosses $((rounds * $1)) host1 host0 pingpong_with host1 $rounds "${@:2}" -s "$1"
}

# A row of results starts with the size and the number of iterations. Its times are "inf" if
# perftest was held up while it measured the CPU's clock.
perftest() {
    pair_with host1 "$@" -F -n $rounds && grep -qE "^ *[0-9]+ +[0-9]+ +([0-9.]+|inf) " "$scratch/client"
}

within_host() {
    run_pair ibv_rc_pingpong -d softhca0 -c -n 200 -- \
        ibv_rc_pingpong -d softhca1 -c -n 200 localhost
}

# address_host NUMBER: gives softhca0's interface there an address of each family.
address_host() {
    on "host$1" sh -ec "modprobe ib_ipoib
        ip address add 192.0.2.$(($1 + 1))/24 dev ib0
        ip address add 2001:db8::$(($1 + 1))/64 dev ib0 nodad
        ip link set ib0 up"
}

give_addresses() {
    address_host 0 && address_host 1 && wait_for 60 busybox ping -c 1 -W 1 192.0.2.2
}

cm_listening() {
    rdma resource show cm_id | grep -q LISTEN
}

# host1 writes what it is sent to the disk, and sends back what it then reads from there.
use_disk() {
    local id=00000000-0000-4000-8000-000000000001 data=$scratch/data
    head -c $round_bytes /dev/urandom >"$data" &&
        on host1 sh -ec "modprobe nvme-rdma
            nvme connect -t rdma -a $server_address -s 4420 -n $nvme_name --keep-alive-tmo 60 \
                --hostid $id --hostnqn nqn.2014-08.org.nvmexpress:uuid:$id >&2
            timeout 60 sh -c 'until [ -b /dev/nvme0n1 ]; do sleep 0.1; done'
            dd of=/dev/nvme0n1 bs=$round_bytes iflag=fullblock oflag=direct status=none
            dd if=/dev/nvme0n1 bs=$round_bytes count=1 iflag=direct status=none
            nvme disconnect -n $nvme_name >&2" <"$data" >"$data.back" &&
        cmp "$data" "$data.back" && cmp -n $round_bytes "$data" "$scratch/nvmeof.disk"
}

plan 20
check "the kernels differ" test "$(uname -r)" != "$(on host1 uname -r || uname -r)"
check_pingpong 20000 ibv_rc_pingpong -c -e
check_pingpong 4096 ibv_srq_pingpong -c -e -q 4
check_pingpong 20000 ibv_uc_pingpong -c -e
check_pingpong 2048 ibv_ud_pingpong -c -e
check_pingpong 4096 ibv_xsrq_pingpong -e
check "ib_send_lat" crosses $((rounds * 8)) host1 host0 perftest ib_send_lat -s 8
check "ib_write_bw" crosses $((rounds << 20)) host1 host0 perftest ib_write_bw -s $((1 << 20))
check "ib_read_bw" crosses $((rounds * size)) host0 host1 perftest ib_read_bw -s $size
check "ib_atomic_bw" crosses $((rounds * 8)) host0 host1 perftest ib_atomic_bw
check "ib_send_bw on 64 QPs, both ways" \
    crosses $((64 * rounds * 4096)) host0 host1 perftest ib_send_bw -q 64 -b -s 4096 -r 64
check "a connection within a host keeps the direct path" mostly_direct within_host

check "UCX" crosses $((rounds * size)) host1 host0 run_pair --port 13337 --timeout 120 \
    softhca run ucx_perftest -- \
    on host1 softhca run -- ucx_perftest host0 -f -w 10 -t tag_bw -s $size -n $rounds
check "Open MPI's messages, collectives and one-sided operations are verified" \
    crosses $((4 * size)) host1 host0 timeout 300 \
    softhca run -- mpirun.openmpi -H host0,host1 "$BUILD/examples/mpi/mpi_exchange" $size
check "and MPICH's" crosses $((4 * size)) host1 host0 timeout 300 \
    softhca run -- mpiexec.mpich -hosts host0,host1 -n 2 mpich_exchange $size

check "IPoIB carries ping" give_addresses
check "rping validates its data" crosses $((rounds * 4000)) host1 host0 \
    run_pair --ready cm_listening rping -s -a 192.0.2.1 -S 4000 -C $rounds -V -- \
    on host1 rping -c -a 192.0.2.1 -S 4000 -C $rounds -V
check "a member of a multicast group receives" crosses 10000 host1 host0 \
    run_pair --ready "grep -q joined $scratch/server" \
    stdbuf -oL mckey -m 239.1.2.3 -b 192.0.2.1 -C 10 -S 1000 -- \
    on host1 mckey -m 239.1.2.3 -b 192.0.2.2 -C 10 -S 1000 -s
server_address=2001:db8::1
check "an NVMe-oF target starts" nvmeof_serve
check "the other host writes to it and reads back" crosses $round_bytes host1 host0 use_disk

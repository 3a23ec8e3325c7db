# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# What the tests of stock libibverbs programs share. Each runs a server on softhca0 and a client on
# softhca1, and asks the HCAs' counters which way the traffic went.

# shellcheck source=tests/guest/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/../../guest/lib.sh"
# shellcheck source=tests/support/ipoib.sh
. "$top/tests/support/ipoib.sh"
unset SOFTHCA_DIRECT SOFTHCA_MODE

# The environment that selects each mode.
declare -A mode_setting=([direct]='' [doorbell]=SOFTHCA_DIRECT=0 [kernel]=SOFTHCA_MODE=kernel)

# in_mode MODE COMMAND...
in_mode() (
    [[ -z ${mode_setting[$1]} ]] || export "${mode_setting[$1]}"
    "${@:2}"
)

# total COUNTER: its sum over both HCAs.
total() {
    local first second
    read -r first <"/sys/class/infiniband/softhca0/ports/1/hw_counters/$1"
    read -r second <"/sys/class/infiniband/softhca1/ports/1/hw_counters/$1"
    echo $((first + second))
}

# takes_path PATH REQUESTS COMMAND...: COMMAND runs a pair that posts at least REQUESTS requests.
#   direct     they take a lane, as was_direct judges; each QP's first 32 earn its mappings
#   doorbell   all go through mapped rings to the engine
#   kernel     all go to the engine, and the contexts have no mapped rings
takes_path() {
    local path=$1 requests=$2 direct engine mapped misses lanes
    direct=$(total direct_requests) engine=$(total engine_requests)
    misses=$(total direct_misses) lanes=$(total lanes_granted)
    SOFTHCA_DEBUG=device,lane,error "${@:3}" || return
    direct=$(($(total direct_requests) - direct))
    engine=$(($(total engine_requests) - engine))
    misses=$(($(total direct_misses) - misses - 32 * ($(total lanes_granted) - lanes)))
    mapped=$(cat "$scratch"/{server,client} | grep -c 'features:.*mapped_rings')
    echo "wanted $requests requests on the $path path;" \
        "counted $direct direct and $engine in the engine, and $mapped contexts with rings"
    case $path in
    direct) ((direct + engine >= requests)) && was_direct "$direct" "$misses" ;;
    doorbell) ((direct == 0 && engine >= requests && mapped > 0)) ;;
    kernel) ((direct == 0 && engine >= requests && mapped == 0)) ;;
    *) false ;;
    esac
}

# between_hcas PROGRAM ARGUMENT...
between_hcas() {
    run_pair "$@" -d softhca0 -- "$@" -d softhca1 localhost
}

# check_pair MODE REQUESTS COMMAND...
check_pair() {
    check "${*:4} ($1 mode)" in_mode "$1" takes_path "$@"
}

pingpong_rounds=200

# The programs exit with 0 even if they see wrong data.
pingpong() {
    between_hcas "$@" -n $pingpong_rounds &&
        grep -qE "^($pingpong_rounds iters in|success$)" "$scratch/client" &&
        ! grep 'invalid data' "$scratch/server"
}

# check_pingpong MODE PROGRAM ARGUMENT...
check_pingpong() {
    check_pair "$1" $((2 * pingpong_rounds)) pingpong "${@:2}"
}

perftest_rounds=200

# A row of results starts with the size and the number of iterations. Its times are "inf" if
# perftest was held up while it measured the CPU's clock.
perftest() {
    between_hcas "$@" -F -n $perftest_rounds &&
        grep -qE "^ *[0-9]+ +$perftest_rounds +([0-9.]+|inf) " "$scratch/client"
}

# check_perftest MODE PROGRAM ARGUMENT...: a full queue earns its mappings late, since
# requests that wait behind the engine do not count. So a direct run is longer.
check_perftest() {
    [[ $1 != direct ]] || local perftest_rounds=4000
    # With fewer receives, a server that is held up would send the client to the engine.
    [[ $1/$2 != direct/ib_send_bw ]] || set -- "$@" -r $perftest_rounds
    check_pair "$1" $perftest_rounds perftest "${@:2}"
}

# devinfo_shows PATTERN...: in the description of softhca1.
devinfo_shows() {
    local pattern
    ibv_devinfo -v -d softhca1 >"$scratch/devinfo" || return
    for pattern; do
        if ! grep -qE -- "$pattern" "$scratch/devinfo"; then
            cat "$scratch/devinfo"
            echo "no line matches: $pattern"
            return 1
        fi
    done
}

check_devinfo() {
    local hca=/sys/class/infiniband/softhca1
    check "ibv_devinfo describes an active InfiniBand port" devinfo_shows \
        'transport:\s+InfiniBand' 'link_layer:\s+InfiniBand' 'state:\s+PORT_ACTIVE' \
        "node_guid:\s+$(<$hca/node_guid)" "port_lid:\s+$(($(<$hca/ports/1/lid)))$" \
        "GID\[ +0\]:\s+$(<$hca/ports/1/gids/0)" 'atomic_cap:\s+ATOMIC_HCA' 'max_sge:\s+32$' \
        'hca_core_clock:\s+1000000kHZ' 'completion timestamp_mask:\s+0xf{16}'
}

# One test of rdma-core's suite needs them.
reserve_huge_pages() {
    local pages=/proc/sys/vm/nr_hugepages
    at_exit sysctl -q vm.nr_hugepages="$(<$pages)"
    echo $(($(<$pages) + 8)) >$pages
}

# Once the HCA has an interface, nearly every test of the suite starts two programs to look at it.
# So this comes just before the tests that need it.
give_ip_address() {
    ipoib_interface softhca0 && ip address replace 192.0.2.1/24 dev "$interface" &&
        ip link set "$interface" up && wait_for 30 has_carrier "$interface"
}

# check_rdma_core_suite MODE...
check_rdma_core_suite() {
    local mode suite=("$top/tests/support/stock/rdma_core_suite.py" softhca0)
    reserve_huge_pages
    for mode; do
        check "rdma-core's verbs tests pass, and only the pinned ones are skipped ($mode mode)" \
            in_mode "$mode" "${suite[@]}" --passes 120
        tail -n 1 "$scratch/output" | diag
    done
    check "softhca0 gets an IP address" give_ip_address
    for mode; do
        check "rdma-core's rdma_cm tests pass ($mode mode)" \
            in_mode "$mode" "${suite[@]}" --rdma-cm --passes 10
        tail -n 1 "$scratch/output" | diag
    done
}

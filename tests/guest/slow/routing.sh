#!/bin/bash
# SPDX-License-Identifier: MIT
# opensm's routing engines on a fat tree, its partitions at switch ports, and the loss of a spine.
# debug: too
# shellcheck disable=SC2119
# shellcheck source=tests/guest/subnet/lib.sh
. "$(dirname "$0")/../subnet/lib.sh"
# shellcheck source=tests/support/fabric.sh
. "$top/tests/support/fabric.sh"
require ibtracert mpirun busybox mpi_until
at_exit stop_opensm
cd "$scratch" || exit

# routes ENGINE [OPTION...]: no_fallback keeps another engine from standing in.
routes() {
    rm -f guid2lid
    load_tree && start_opensm -R "$1,no_fallback" "${@:2}" &&
        grep "$1 tables configured on all switches" opensm.log && opensm_log_is_clean &&
        crosses "$(spine_to softhca0):1" $((20 * 4096)) pingpong softhca0 softhca1
}

# survives_spine COMMAND...: it succeeds, though the spine that carries its traffic is lost. It must
# still have over 1 MB to send when the file "lost" appears.
survives_spine() {
    local spine before job status=0
    spine=$(spine_to softhca1)
    before=$(counter "$spine:4" PortXmitData)
    rm -f lost
    "$@" &
    job=$!
    wait_for 120 eval "((\$(counter $spine:4 PortXmitData) > $before + 250000))" &&
        softhca link "$spine" down && before=$(counter softhca1 PortRcvData) || status=1
    touch lost
    wait $job && ((status == 0)) || return
    echo "after $spine was lost, softhca1 received $((4 * ($(counter softhca1 PortRcvData) - before))) bytes"
    (($(counter softhca1 PortRcvData) > before + 250000)) && softhca link "$spine" up &&
        wait_for 60 eval "[[ \$(softhca link $spine --json | jq -r '.[].state' | uniq) == ACTIVE ]]"
}

# A sweep that is under way can lose an SMP in the spine. opensm then waits for four timeouts, which
# UCX's eight must outlast.
mpi() {
    # shellcheck disable=SC2016
    timeout 300 mpirun --allow-run-as-root -n 2 --oversubscribe --mca mpi_yield_when_idle 1 \
        --mca pml ucx --mca osc ucx --mca btl self --mca pml_ucx_tls any --mca pml_ucx_devices any \
        -x UCX_TLS=rc,self -x UCX_RC_TIMEOUT=4s \
        sh -c 'UCX_NET_DEVICES=softhca$PMIX_RANK:1 exec "$@"' sh mpi_until lost
}

# One connection, which carries the file again and again until the spine is lost, and then once more.
tcp() {
    local send='echo >>sent; cat data'
    run_pair --timeout 200 --ready 'in_net 0 grep -qsi ":1388 0*:0000 0A" /proc/net/tcp /proc/net/tcp6' \
        ip netns exec ipoib0 busybox nc -l -p 5000 -e sh -c "until [ -e lost ]; do $send; done; $send" -- \
        ip netns exec ipoib1 bash -c \
        'split -a 5 -b 4M --filter "cmp - data && echo >>received" </dev/tcp/10.9.0.1/5000' &&
        cmp sent received
}

for engine in minhop updn ftree dfsssp; do
    options=()
    [[ $engine != dfsssp ]] || options=(-Q)
    if [[ $engine == updn ]]; then
        softhca topo --json | jq -r '.nodes[] | select(.description | startswith("spine")).guid' >roots
        options=(-a roots)
    fi
    check "$engine routes the tree" routes $engine "${options[@]}"
    stop_opensm
done

load_tree >/dev/null
guid=$(link_field softhca0 guid | tr -d :)
printf '%s\n' 'Default=0x7fff : ALL=full;' "own=0x1, indx0 : 0x${guid#0x}=full;" >partitions
check "opensm gives one port a partition of its own" start_opensm -P partitions
check_fails "its packets do not reach the others" failed \
    perfquery -C softhca0 -t 200 "$(link_field softhca1 lid)" 1
check "since the last switch keeps them in" test "$(counter leaf3:2 PortXmitConstraintErrors)" -gt 0
stop_opensm

load_tree >/dev/null
echo 'Default=0x7fff, ipoib : ALL=full;' >partitions
check "opensm starts again" start_opensm -P partitions -t 1000
check "MPI gets the right data while a spine is lost" survives_spine mpi
at_exit stop_ipoib
head -c 4M /dev/urandom >data
check "IPoIB finds its peer through a multicast tree" eval 'start_ipoib && wait_for 60 reaches'
check "and carries the right data while a spine is lost" survives_spine tcp
check "multicast still works" wait_for 60 reaches

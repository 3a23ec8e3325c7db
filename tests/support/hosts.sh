# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# What the tests of several hosts share. Such a script is started natively. It sources this file,
# calls move_to_guests, and only then sources tests/guest/lib.sh or a file that is built on it.
# Servers run on host0, where it is cheap to see that they listen.

# move_to_guests OPTION...: runs the script again on host0 of scripts/vm with these options.
move_to_guests() {
    [[ -n ${SOFTHCA_HOSTS-} ]] ||
        exec "$(dirname "${BASH_SOURCE[0]}")/../../scripts/vm" --memory 1G "$@" -- "$0" </dev/null
}

# port_files HOST FILE...: prints on one line those files of softhca0's port on that host.
port_files() {
    local where=() paths=("${@:2}") values
    [[ $1 == host0 ]] || where=(on "$1")
    values=$("${where[@]}" cat "${paths[@]/#//sys/class/infiniband/softhca0/ports/1/}") &&
        echo "${values//$'\n'/ }"
}

lid_on() {
    echo $(($(port_files "$1" lid)))
}

# crosses BYTES FROM TO COMMAND...: COMMAND succeeds, and meanwhile softhca0 of host FROM sends, and
# that of host TO receives, at least BYTES.
crosses() {
    local least=$1 from=$2 to=$3 sent received
    sent=$(port_files "$from" counters/port_xmit_data) &&
        received=$(port_files "$to" counters/port_rcv_data) && "${@:4}" || return
    sent=$((4 * ($(port_files "$from" counters/port_xmit_data) - sent)))
    received=$((4 * ($(port_files "$to" counters/port_rcv_data) - received)))
    echo "$from sent $sent bytes and $to received $received; at least $least were due"
    ((sent >= least && received >= least))
}

# pair_with HOST PROGRAM ARGUMENT...: a pingpong or perftest, with its client on HOST.
pair_with() {
    run_pair "${@:2}" -d softhca0 -- on "$@" -d softhca0 host0
}

# pingpong_with HOST ROUNDS PROGRAM ARGUMENT...: they exit with 0 even if they see wrong data.
# shellcheck disable=SC2154
pingpong_with() {
    pair_with "$1" "${@:3}" -n "$2" && grep -qE "^($2 iters in|success$)" "$scratch/client" &&
        ! grep 'invalid data' "$scratch/server"
}

# sends_file FROM TO: a MiB goes over a connection that the CM makes, and its checksum is verified.
sends_file() {
    local file=/run/hosts-test lid
    lid=$(lid_on "$2") && on "$1" sh -c "head -c 1M /dev/urandom >$file" &&
        crosses $((1 << 20)) "$1" "$2" run_pair --ready "grep -q listening $scratch/server" \
            on "$2" file_transfer receive softhca0 $file.copy -- \
            on "$1" file_transfer send softhca0 "$lid" $file
}

# cables_up HOST: prints the names of the peers to which that host has a cable that is up.
cables_up() {
    on "$1" softhca cable list --json |
        jq -r '[.[] | select(.state == "up").name] | sort | join(" ")'
}

# has_cables HOST PEERS
has_cables() {
    [[ $(cables_up "$1") == "$2" ]]
}

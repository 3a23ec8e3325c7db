#!/bin/bash
# SPDX-License-Identifier: MIT
# The command and the control files read values alike, names stay text, and errors name their cause.
# shellcheck source=tests/guest/lib.sh
. "$(dirname "$0")/lib.sh"
require_root
require_softhca
require softhca jq rdma iconv ibv_devinfo ibv_srq_pingpong coro_echo
at_exit reset_softhca

files=/sys/class/infiniband/softhca0/device

# put FILE TEXT: in one write, which the shell's own printf would split at each line.
put() {
    env printf %b "$2" >"$1"
}

# rules_after COMMAND...: prints the rules that it makes, or "refused", and clears them.
rules_after() {
    "$@" 2>/dev/null || echo refused
    sed 's/ matched=.*//' $files/faults
    put $files/faults 'CLEAR\r\n'
}

# reads_number TEXT RESULT
reads_number() {
    check_equal "both read ${1@Q} as: $2" "$2, $2" \
        "$(rules_after put $files/faults "drop nth=$1\n"), $(
            rules_after softhca fault add softhca0 --drop --nth "$1")"
}

reads_number 010 'drop nth=10'
reads_number $'0X1f \r' 'drop nth=31'
reads_number 18446744073709551615 'drop nth=18446744073709551615'
for text in '' 0x +1 -1 1e3 '1 2' 18446744073709551616; do
    reads_number "$text" refused
done

check_equal "a file of rules may have a byte order mark, CRLF, capitals and blank lines" \
    $'drop ppm=10000 opcode=ack\ndelay us=5 ppm=1000000 direction=rx' \
    "$(rules_after put $files/faults \
        '\xef\xbb\xbfDROP PPM=010000\tOpcode=ACK \r\n\r\n  delay us=5 direction=RX\r\n\r\n')"
check_equal "units may be capitals" $'drop ppm=50000\ndelay us=10000 ppm=1000000' \
    "$(rules_after softhca fault add softhca0 --drop $'5 %\r' --delay 10MS)"

for setting in link:DOWN:down link:Up:up link_speed:hdr:HDR link_width:1X:1x check:ON:on \
    check:Off:off abi_minor:01:1 fail_registration:010:10 fail_registration:0:0; do
    IFS=: read -r file typed shown <<<"$setting"
    put "$files/$file" " $typed\r\n"
    check_equal "$file takes $typed" "$shown" "$(<"$files/$file")"
done
for file in faults features link link_mtu check abi_minor fail_registration fail_qp fatal; do
    check_fails "$file refuses an empty line" 'Invalid argument' put $files/$file '\r\n'
done

put $files/features '-XRC -Srq\r\n'
masked=$(<$files/features)
check_equal "features are masked in either case" "$masked" \
    "$(softhca features softhca0 ALL -XRC $'-srq\r' | grep -vwE 'xrc|srq')"
put /sys/kernel/softhca/add 'Spare\r\n'
check "a name keeps its case, and not its CRLF" softhca remove $'Spare\r'

for empty in --drop= --reorder=; do
    check_fails "$empty is refused" 'value is empty' softhca fault add softhca0 $empty
done
check_fails "so is an unset variable" 'value is empty' softhca fault add softhca0 --drop ''
check_fails "and a rate that nothing would use" 'no effect' \
    softhca fault add softhca0 --drop 5% --rate 50%
check_equal "they added no rule" '' "$(<$files/faults)"
check "--help may follow the name" grep '^Usage: softhca features' \
    <(softhca features softhca0 --help)
check_equal "--version is the project's" \
    "softhca $(grep -oP 'project\(softhca VERSION \K[0-9.]+' "$top/user/CMakeLists.txt")" \
    "$(softhca --version)"

check_equal "the name of a subcommand may be capitals" 'a --b' \
    "$(softhca RUN -- echo a --b 2>/dev/null)"
check_equal "that of the runner too" "$(softhca vm --help 2>&1)" "$(softhca VM --help 2>&1)"
check_equal "variables are read like other values" '1 0' "$(
    SOFTHCA_MODE=$'Kernel\r' SOFTHCA_DIRECT=$' 1\r' SOFTHCA_MAP_AFTER=$'3\r' SOFTHCA_DEBUG=$'DEVICE\r' \
        ibv_devinfo -d softhca0 2>&1 | awk '/features:/ { n++; m += /mapped_rings/ } END { print n, m }'
)"

# is_text COMMAND...: it prints valid UTF-8 with no ESC.
is_text() {
    "$@" >"$scratch/text" && iconv -f UTF-8 -t UTF-8 "$scratch/text" &&
        ! grep -q $'\e' "$scratch/text"
}

odd=$'a\e[2J\xff"&lt;é'
rdma dev set softhca1 name "$odd"
softhca fault add "$odd" --drop --qp 99
for listing in list topo 'topo --dot' 'fault list' 'top -i 1ms'; do
    # shellcheck disable=SC2086
    check "$listing shows an odd name as text" is_text softhca $listing
    check "with its bytes escaped" grep -E 'a\\+x1b\[2J\\+xff\\?"&(amp;)?lt;é' "$scratch/text"
done
check "so does the report of run" is_text eval "softhca run --hca ${odd@Q} true 2>&1"
check_equal "JSON has it too" 4 "$(
    { softhca list --json && softhca topo --json && softhca fault list --json &&
        softhca top -i 1ms --json; } | jq -c . | grep -cF 'a\u001b[2J�\"&lt;é')"
check_fails "and so do errors" 'a\\x1b\[2J\\xff' softhca remove nothing
softhca fault clear
rdma dev set "$odd" name softhca1

softhca link softhca0 down
check_fails "connecting names a pulled cable" 'cable is pulled' coro_echo softhca0 1 quit
softhca link softhca0 up

group=/sys/fs/cgroup/softhca-limited
echo +rdma >/sys/fs/cgroup/cgroup.subtree_control
mkdir $group && at_exit rmdir $group

# limited LIMIT COMMAND...
limited() (
    echo "softhca1 $1" >$group/rdma.max && echo $BASHPID >$group/cgroup.procs && "${@:2}"
)
check_fails "a limit on contexts names the cgroup" 'rdma cgroup' \
    limited hca_handle=0 ibv_devinfo -d softhca1
check_fails "so does one on objects" 'rdma cgroup' \
    limited 'hca_handle=max hca_object=1' env SOFTHCA_DEBUG=error ibv_srq_pingpong -d softhca1

# Allows a program 50 more mappings than it needs with one QP, and has it ask for 200 QPs.
with_few_mappings() {
    local limit needed
    ibv_srq_pingpong -d softhca1 -q 1 &
    wait_for 20 listening 18515 && needed=$(wc -l <"/proc/$!/maps")
    kill $!
    wait $!
    limit=$(sysctl -n vm.max_map_count)
    sysctl -q vm.max_map_count=$((needed + 50))
    SOFTHCA_DEBUG=error ibv_srq_pingpong -d softhca1 -q 200
    sysctl -q vm.max_map_count="$limit"
}
with_few_mappings >"$scratch/text" 2>&1
check "too many queues name vm.max_map_count" grep 'sysctl vm.max_map_count' "$scratch/text"

softhca fault add softhca1 --fatal
check_equal "a failed HCA is listed so" 'FAILED FAILED' \
    "$(softhca list | awk '$1 == "softhca1" { print $2 }') $(
        softhca link softhca1 --json | jq -r .state)"
check_fails "and programs are told" 'the HCA has failed' ibv_devinfo -d softhca1
check_fails "the doctor finds it" 'PROBLEM.*softhca1 is FAILED' softhca doctor
check_fails "and run does not use it" 'softhca1 is not active' softhca run --hca softhca1 true

#!/bin/bash
# SPDX-License-Identifier: MIT
# scripts/vm keeps its contract for several guests: the network, "on", "power" and the verdict.
# timeout: 900
# shellcheck disable=SC2016
# shellcheck source=tests/host/lib.sh
. "$(dirname "$0")/../lib.sh"

# said NAME TITLE EXPECTED: checks what the guest's script printed after that name.
said() {
    check_equal "$2" "$3" "$(sed -n "s/^$1: //p" "$scratch/out")"
}

plan 30

check "a module builds against the guest's kernel" build_faulty 6.1
mkdir "$scratch/a directory" && cd "$scratch/a directory" || exit
head -c 1000000 /dev/urandom >input
cat >script <<'END'
await() { until "$@"; do sleep 0.1; done; }
show=(sh -c 'printf "<%s>" "$@" "$PWD" "$PROBE" "$(umask)"; cat' sh
    'two words' '' "it's" '"$HOME" `id` \n *' $'line\nbreak\n' --help $'\xff')

echo names: "$(hostname)" "$(on host1 hostname)" "$(on host1 on host0 hostname)" "$SOFTHCA_HOSTS"
echo network: $(on host1 sh -c 'ls /sys/class/net; ip route | cut -d " " -f 1')
umask 027
export PROBE=$'a \'b\'\n'
echo intact: "$(cmp <("${show[@]}" <input) <(on host1 "${show[@]}" <input) 2>&1; echo $?)"
on host1 sh -c 'echo out; echo error >/dev/stderr; exit 42' >/run/out 2>/run/error
echo status: $? "$(</run/out)" "$(</run/error)"
echo missing: $(on host1 nothing 2>&1; echo $?)
echo stranger: $(on host2 true 2>&1; echo $?)
echo user: "$(cd / && setpriv --reuid 65534 --regid 65533 --clear-groups \
    on host1 sh -c 'id -u; id -g' | xargs)"
echo shell: "$(rsh host1 hostname '|' tr a-z A-Z)"
echo pipe: $(on host1 yes | head -n 1; echo "${PIPESTATUS[0]}")

on host1 sh -c 'trap "echo caught; exit 7" TERM; echo ready; while :; do sleep 0.1; done' \
    >/run/signal 2>/dev/null &
await grep -qs ready /run/signal
kill $! && wait $!
echo signal: $? $(</run/signal)
on host1 sh -c 'echo $$; exec sleep 1000' >/run/pid &
await test -s /run/pid
kill -KILL $!
await on host1 test ! -d "/proc/$(</run/pid)"
echo killed: gone

on host1 sh -c "insmod $1/faulty.ko fault=warn && dmesg -C"
END
bare_vm --hosts 2 --memory 512M --timeout 300 -- bash script "$scratch" </dev/null
check "a kernel warning on another guest fails the run, and is shown" \
    ended_with 125 'host1: .*a deliberate warning' 'host1: the kernel reported a fault'
said names "guests have names, and each reaches the other" "host0 host1 host0 2"
said network "there is no route out" "eth0 lo 198.51.100.0/24"
said intact "arguments, directory, variables, umask, input and output arrive intact" 0
said status "the status is the command's, and error output is separate" "42 out error"
said missing "a missing program is named" "on: host1: nothing: No such file or directory 127"
said stranger "so is an unknown host" "on: there is no host 'host2'; there are: host0 host1 255"
said user "the command runs as the same user" "65534 65533"
said shell "rsh gives its words to a shell" HOST1
said pipe "a command whose output is closed gets SIGPIPE" "y 141"
said signal "a signal reaches the command" "7 ready caught"
said killed "the command ends with a client that is killed" gone

cat >script <<'END'
hca=/sys/class/infiniband/softhca0
echo apart: $(softhca cable list --json) $(on host1 cat $hca/ports/1/state) \
    "$( (cat $hca/node_guid && on host1 cat $hca/node_guid) | sort -u | wc -l)"
on host1 sh -c 'touch /run/mark && echo ready && sleep 1000' >/run/waiting 2>&1 &
until grep -qs ready /run/waiting; do sleep 0.1; done
power off host1
wait $!
echo crash: $? $(</run/waiting)
echo off: $(on host1 true 2>&1; echo $?)
echo first: $(power off host0 2>&1; echo $?)
power cycle host1
echo again: $? $(on host1 ls /run/mark 2>&1; echo $?)
on host1 insmod "$1/faulty.ko" fault=warn && power off host1
END
vm --hosts 2 --cables none --memory 512M --timeout 300 -- bash script "$scratch" </dev/null
check "a crash does not hide an earlier warning" ended_with 125 'host1: .*a deliberate warning'
said apart "with no cables, each host is a subnet, with GUIDs of its own" "[] 4: ACTIVE 2"
said crash "a crash ends the commands on that host" "255 ready on: host1 went down"
said off "a host that is off runs nothing" "on: host1 is off 255"
said first "host0 stays on" "power: host0 runs the command, so it stays on 1"
said again "a host boots afresh" "0 ls: cannot access '/run/mark': No such file or directory 2"

bare_vm --hosts 2 --memory 512M --timeout 5 -- on host1 sleep 1234 </dev/null
check "a timeout shows what was running on every guest" \
    ended_with 124 'host0: timed out' 'host1: .* sleep 1234'

while IFS=: read -r options complaint; do
    # shellcheck disable=SC2086
    check_fails "$options is refused" "$complaint" "$top/scripts/vm" $options
done <<'END'
--hosts 0:from 1 to 16
--kernel 6.1,6.12:needs --hosts 2
--hosts 2 --kernel 6.1,6.1,6.1:needs --hosts 3
--hosts 2 --cables mesh:invalid choice
--hosts 2 --cables ring:3 or more
--hosts 2 --hcas 0:an HCA for opensm
--hosts 2 --no-load --cables star:needs softhca loaded
--hosts 2 --cable-timeout 0:1 to 3600
--hosts 2 --arch arm64:architecture
--cables ring:need --hosts
END

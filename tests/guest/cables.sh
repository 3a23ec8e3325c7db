#!/bin/bash
# SPDX-License-Identifier: MIT
# softhca cable and the module's end of it, against a mock of another host.
# timeout: 400
# shellcheck source=tests/guest/subnet/lib.sh
. "$(dirname "$0")/subnet/lib.sh"
require softhca jq ibportstate
at_exit reset_softhca
at_exit softhca cable remove --all
cd "$scratch" || exit
local=unix:$scratch/socket

# peer ROLE ADDRESS NUMBER BEHAVIOUR [ARGUMENT...]
peer() {
    timeout $((100 * ${SOFTHCA_TEST_SLOWDOWN:-1})) "$top/tests/support/cable_peer.py" "${KEY:-key}" "$@"
}

# listed FILTER: some cable or listener fits it.
listed() {
    softhca cable list --json | jq -e "any($1)" >/dev/null
}

# noted TEXT
noted() {
    wait_for 20 listed ".note // \"\" | test(\"$1\")" || { softhca cable list && false; }
}

# ends_as BEHAVIOUR CAUSE
ends_as() {
    peer connect "$local" 2 "$1" && noted "mock2 .host 2. is down: $2"
}

# refused_by_peer NUMBER BEHAVIOUR
refused_by_peer() {
    peer listen 127.0.0.1:7000 "$@" &
    wait_for 20 listening 7000
    softhca cable connect 127.0.0.1:7000 --key key
}

check "a key is made, for its owner only" prints '^600$' -- eval 'softhca cable keygen key && stat -c %a key'
check_fails "and is never overwritten" 'File exists' softhca cable keygen key
softhca cable keygen other
check_fails "another file is no key" 'not a key' softhca cable listen "$local" --key /etc/passwd
for address in '' ::1:7 '[::1' host: host:0 host:65536 vsock:x:1 a/b:1; do
    check_fails "the address '$address' is refused" 'is not|from 1 to' softhca cable listen "$address" --key key
done
check_fails "nothing listens unless asked" '^$' eval 'echo && ss -Hltn | grep .'

(umask 077 && sed 's/.*/\r\n\U&\r/' key >saved)
modprobe -a vsock_loopback
for address in 127.0.0.1:7001 '[::1]:7001' vsock:1:7001; do
    check "a listener starts on $address" softhca cable listen "$address" --key saved
    check "its switch answers over the cable, with the host's name" \
        prints "^$(uname -n) softhca switch\$" -- peer connect "$address" 1 ask
done
check_equal "each listens only there" "127.0.0.1:7001 [::1]:7001" "$(ss -Hltn | awk '{ print $4 }' | LC_ALL=C sort | xargs)"
check_equal "an HCA has the name too" "$(uname -n) softhca1" "$(</sys/class/infiniband/softhca1/node_desc)"
check_fails "a second listener there is refused" already softhca cable listen 127.0.0.1:7001 --key key
softhca cable remove --all
check_equal "they can be removed" "[]" "$(softhca cable list --json)$(ss -Hltn)"

softhca cable listen "$local" --key key --timeout $((3 * ${SOFTHCA_TEST_SLOWDOWN:-1}))s >/dev/null
peer connect "$local" 1 stay &
check "a cable is listed" wait_for 20 listed '.name == "mock1" and .host == 1 and .port == 128'
check "its link comes up" wait_for 20 prints '^ *`-- port 128 +mock1 +host 1 +0253:4801:0001:0000 +INIT' -- softhca topo
check_equal "the built-in SM stands by" standby "$(<$mad/sm)"
check "the host's name stands for its port" prints '^[^ ].*switch:128 +up +INIT' -- softhca link mock1
check "a saved topology leaves it out" prints 'switches: 1,' -- eval 'softhca topo save | softhca topo load --check -'

KEY=other check_fails "a wrong key is refused, and learns nothing" 'and 0 of' peer connect "$local" 2 stay
check "with the cause" noted "different keys"
peer connect "$local" 0 stay 2>/dev/null
check "so is an equal host number" noted "both hosts have the host number 0"
check_fails "or one that has a cable" refused peer connect "$local" 1 stay
check "with that cause" noted "cable to host number 1 already"
check "and another version" eval "peer connect $local 2 other_version && noted 'version 2'"
check "silent strangers keep nobody out" peer connect "$local" 2 crowd
check "a host that falls silent loses its link" ends_as fall_silent "that host fell silent"
check "so does one that sends a malformed frame" ends_as garble ".*malformed"
check "one that overruns its window" ends_as overrun ".*more than its credits"
check "one that repays what it does not owe" ends_as repay_nothing ".*malformed"
check "and one that stops reading" ends_as stop_reading ".*stopped taking"
check "no damaged handshake is accepted" \
    peer connect "$local" 2 fuzz_handshake "${SOFTHCA_TEST_SEED:-1}" $((300 * ${SOFTHCA_TEST_EFFORT:-1}))

# These two stay connected, whatever the noise does to them.
ibv_rc_pingpong -d softhca0 -e -n 1000000000 >server 2>&1 &
victims=$!
wait_for 20 listening 18515
stdbuf -oL ibv_rc_pingpong -d softhca1 -e -n 1000000000 127.0.0.1 >client 2>&1 &
victims+=" $!"
wait_for 20 grep -q remote client
kill -STOP $!
mapfile -t targets < <(grep -oE '0x\w+' client | xargs printf '%d:%d:%d\n')
export ACTIVATE='ibportstate -C softhca0 -t 10000 -D 0,1 127 arm >/dev/null'
check "seeded frames reach live QPs, and do no harm" \
    peer connect "$local" 2 fuzz_frames "${SOFTHCA_TEST_SEED:-1}" $((8 * ${SOFTHCA_TEST_EFFORT:-1})) "${targets[@]}"
check "some were theirs" test "$(port_file softhca0 hw_counters/dropped_invalid)" -gt 0
# shellcheck disable=SC2086
kill -KILL $victims 2>/dev/null
check "the first cable has outlived all that" listed '.name == "mock1"'
softhca cable remove "$local"
check_equal "without cables the built-in SM returns" "master []" "$(<$mad/sm) $(softhca cable list --json)"
check "and traffic flows" pingpong softhca0 softhca1
wait

KEY=other check_fails "connecting names a wrong key" 'different keys' refused_by_peer 1 stay
check_fails "an equal number" 'host number 0' refused_by_peer 0 stay
check_fails "and another version" 'version 2' refused_by_peer 1 other_version
wait
check "with nobody there, it keeps trying" prints 'refused; trying again' -- softhca cable connect 127.0.0.1:7000 --key key
check "until somebody is" peer listen 127.0.0.1:7000 1 ask
check "it connects again after a break" peer listen 127.0.0.1:7000 1 ask
peer listen 127.0.0.1:7000 1 stay >stayer &
wait_for 20 test -s stayer
check "the module unloads with a cable, which ends" eval 'unload_softhca && wait $!'
load_softhca host=513
check "and the cable returns with it" prints "^$(uname -n) softhca switch" -- peer listen 127.0.0.1:7000 1 ask
check_equal "the host's number is in its GUIDs" 0x0253480002010001 "$(guid_of softhca0)"
check_fails "an unknown cable cannot be removed" 'no cable' softhca cable remove nobody

#!/bin/bash
# SPDX-License-Identifier: MIT
# scripts/vm keeps its contract.
# timeout: 1200
# shellcheck disable=SC2016
# shellcheck source=tests/host/lib.sh
. "$(dirname "$0")/../lib.sh"

plan 31

arguments=('two words' '' "it's" '"$HOME" `id` \n *' $'line\nbreak\n' --timeout $'\xff')
mkdir "$scratch/a directory" && cd "$scratch/a directory" || exit
head -c 1000000 /dev/urandom >input
{ printf '<%s>' "${arguments[@]}" "$PWD" "a 'b'" unset 0 2 lo && cat input; } >expected
mark=${scratch##*/}-written
SOFTHCA_MARK=$mark SOFTHCA_PROBE="a 'b'" OTHER_PROBE=1 bare_vm -- sh -c '
    printf "<%s>" "$@" "$PWD" "$SOFTHCA_PROBE" "${OTHER_PROBE-unset}" "$(id -u)" "$(nproc)" \
        "$(ls /sys/class/net)"
    cat
    echo >input && mv expected created && touch ~/"$SOFTHCA_MARK" /tmp/"$SOFTHCA_MARK" || exit
    [ ! -d /sys/module/softhca ] && touch /dev/shm/file "$TMPDIR/file" && printf error >/dev/stderr
    sleep 1000 &
    exit 42' sh "${arguments[@]}" <input
check "the exit status is the command's, though it left a process running" ended_with 42
check "arguments, directory, variables, input and output arrive intact" cmp expected "$scratch/out"
check_equal "error output is separate, and the command's alone" error "$(<"$scratch/err")"
check_equal "what the guest writes is discarded" "expected input 1000000" \
    "$(echo * "$(stat -c %s input)"; ls ~/"$mark" "/tmp/$mark" 2>/dev/null)"

# A kernel as a distribution installs it: its modules are beside /boot, and may be compressed.
kernel=$("$top/scripts/guest-kernel" 6.12)
release=$(<"$kernel/release")
mkdir -p root/{boot,lib/modules} 'a share, with a comma'
cp -rs "$kernel/modules" "root/lib/modules/$release"
xz -f "root/lib/modules/$release/kernel/fs/9p/9p.ko"
cp "$kernel/image" "root/boot/vmlinuz-$release"
echo old >'a share, with a comma/old'
KEPT='from here' bare_vm --kernel "root/boot/vmlinuz-$release" --cpus 3 --memory 1G \
    --share 'a share, with a comma' --env GIVEN='a=b c' --env KEPT <<'END'
echo "$(uname -r) $(nproc) $GIVEN $KEPT $(awk '/^MemTotal/ { print int($2 / 2^19) }' /proc/meminfo)"
cd 'a share, with a comma' && mkdir new && mv old new && echo more >>new/old
exit 3
END
check "with no command, a shell reads the input" ended_with 3
check_equal "options choose the kernel, the CPUs, variables and the memory" \
    "$release 3 a=b c from here 1" "$(<"$scratch/out")"
check_equal "a shared directory is written through" "new old more" \
    "$(cd 'a share, with a comma' && echo * "$(xargs <new/old)")"

bare_vm --timeout 8 --share . -- sh -c 'echo before; exec >open; echo kept; sleep 1000' </dev/null
check "a timeout fails the run, and shows what was running" ended_with 124 'timed out' 'sleep 1000'
check_equal "output from before a timeout is kept" "before kept" "$(cat "$scratch/out" open | xargs)"

check "a module builds against the guest's kernel" build_faulty 6.1
bare_vm -- sh -c "insmod $scratch/faulty.ko fault=warn && dmesg -C" </dev/null
check "a kernel warning fails the run, and is shown" ended_with 125 'a deliberate warning'

bare_vm -- sh -c 'echo c >/proc/sysrq-trigger' </dev/null
check "a panic fails the run, and is shown" ended_with 125 'Kernel panic'

vm --hcas 4 -- bash -ec '
    setpriv --reuid 65534 --regid 65534 --clear-groups ibv_devinfo | grep -c PORT_ACTIVE
    ls -d /sys/module/{ib_uverbs,ib_umad,rdma_ucm} >/dev/null
    softhca list >/dev/null
    modprobe -r softhca
    ! "$0" colour=red
    "$0" hcas=3
    ! "$0"
    ls /sys/class/infiniband' "$top/scripts/load" </dev/null
check "a guest has the module, the provider and the command" ended_with 0
check_equal "any user sees the active ports, and scripts/load passes parameters on" \
    "4 softhca0 softhca1 softhca2" "$(xargs <"$scratch/out")"
check "scripts/load names what is wrong" ended_with 0 "unknown parameter 'colour'" 'already loaded'

check_fails "an unknown kernel is refused" "unknown kernel '5.4'" "$top/scripts/vm" --kernel 5.4
check_fails "a bad timeout is refused" "whole seconds" "$top/scripts/vm" --timeout soon
check_fails "a missing value is refused" "needs a value" "$top/scripts/vm" --timeout
check_fails "an unknown option is refused" "unknown option" "$top/scripts/vm" --fast
check_fails "a file that is no kernel is refused" "not a kernel image" "$top/scripts/vm" --kernel input
check_fails "so is a directory" "not a tree" "$top/scripts/vm" --kernel root
check_fails "a kernel for another architecture is refused" "arm64 has" \
    "$top/scripts/guest-kernel" 6.1 arm64
while read -r option value complaint; do
    check_fails "$option $value is refused" "$complaint" "$top/scripts/vm" "$option" "$value"
done <<'END'
--arch mips invalid choice
--cpus 0 from 1 to 255
--hcas 129 from 0 to 128
--memory 4 256M or more
--memory lots 256M or more
--share input not a directory
--share / of its own
--env =value NAME=VALUE
--env NOT_SET_HERE is not set
END

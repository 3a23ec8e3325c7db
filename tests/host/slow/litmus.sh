#!/bin/bash
# SPDX-License-Identifier: MIT
# The fences of the ring protocols, in Arm's own memory model: emulation on x86 never reorders enough
# to show a missing one. Each test in tests/host/litmus/ names an outcome that must never happen, and
# that must become possible when any one instruction marked (* fence *) loses its ordering.
# shellcheck source=tests/guest/lib.sh
. "$(dirname "$0")/../../guest/lib.sh"

herd=$("$top/scripts/guest-kernel" herd) || skip_all "herd7 is missing"

# observed Never|Sometimes FILE
observed() {
    "$herd/herd7" -set-libdir "$herd/models" -model aarch64.cat "$2" >"$scratch/verdict"
    cat "$2" "$scratch/verdict"
    grep -q "^Observation [a-z_]* $1 " "$scratch/verdict"
}

# weaken FILE N: prints FILE with a plain instruction in place of its N-th fence.
weaken() {
    perl -0777 -pe '
        BEGIN {
            $chosen = pop;
            %plain = (LDAR => "LDR", STLR => "STR", STLXR => "STXR", CASAL => "CAS",
                      LDSETAL => "LDSET");
        }
        s{([A-Z]+) (\S+) \(\* fence \*\)}{
            ++$seen != $chosen ? $& : $1 eq "DMB" ? "NOP" : "$plain{$1} $2"
        }ge' "$1" "$2"
}

for file in "$top"/tests/host/litmus/*.litmus; do
    name=$(basename "$file" .litmus) number=0
    check "$name holds" observed Never "$file"
    while read -r instruction _; do
        weaken "$file" $((++number)) >"$scratch/weak.litmus"
        check "$name fails without fence $number, $instruction" \
            observed Sometimes "$scratch/weak.litmus"
    done < <(grep -oE '[A-Z]+ \S+ \(\* fence \*\)' "$file")
    ((number)) || not_ok "$name marks its fences"
done

#!/bin/bash
# SPDX-License-Identifier: MIT
# The shape of the module that is loaded, from the symbols of its object files.
# shellcheck source=tests/guest/lib.sh
. "$(dirname "$0")/lib.sh"
require nm tsort
shopt -s extglob

cd "$top" || exit
sources=(kernel/*.c kernel/!(compat)/*.c)
cd "$BUILD/module/$(uname -r)" || skip_all "the module was not built in this checkout"
nm -A --portability "${sources[@]/%.c/.o}" >"$scratch/symbols" || exit

# Prints each file with each other one whose symbols it uses.
calls() {
    awk '$3 == "U" { users[$2] = users[$2] " " $1 } $3 ~ /[A-TV-Z]/ { homes[$2] = $1 }
        END { for (name in homes) for (n = split(users[name], list); n; n--) print list[n], homes[name] }
    ' "$scratch/symbols"
}

plan 3
check "the files call each other" test "$(calls | sort -u | wc -l)" -gt "${#sources[@]}"
check "but never in a circle" tsort <(calls)
# The compiler's own names, and those that the kernel's macros make, have a dot or two underscores.
check_equal "the subnet has no variable outside its structures" "" \
    "$(awk '$1 ~ "/(fabric|faults|mad|remote|timing)/" && $3 ~ /[bBdD]/ && $2 !~ /\.|^__/' "$scratch/symbols")"

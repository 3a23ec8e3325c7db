#!/bin/bash
# SPDX-License-Identifier: MIT
# The softhca command: list, add, remove and features, and what it says to bad input.
# shellcheck source=tests/guest/lib.sh
. "$(dirname "$0")/lib.sh"
require_root
require_softhca
require softhca jq
at_exit reset_softhca

class=/sys/class/infiniband
# A user without root may be unable to reach the checkout.
cp "$(command -v softhca)" "$scratch/softhca"

names() {
    softhca list | awk 'NR > 1 { print $1 }' | xargs
}

# allows HCA FEATURE
allows() {
    grep -qw "$2" "$class/$1/device/features"
}

help_has_examples() {
    softhca "$@" --help | grep -A1 '^Examples:' | grep -q "^  softhca $*"
}

masks_only_what_is_named() {
    softhca features softhca0 -xrc -srq && softhca features softhca0 +srq -ud &&
        ! allows softhca0 xrc && ! allows softhca0 ud && allows softhca0 srq && allows softhca1 xrc
}

list_to_full_disk() {
    softhca list >/dev/full
}

check "--help has examples" help_has_examples
for subcommand in list add remove features; do
    check "$subcommand --help has examples" help_has_examples $subcommand
done
check_fails "no subcommand prints the usage" '^Usage: softhca' softhca
check_fails "an unknown subcommand is named" 'not expected: lsit' softhca lsit
check_fails "a missing name is reported" 'NAME is required' softhca add

lid=$(($(<$class/softhca1/ports/1/lid)))
guid=0253:4800:0000:0002
check_equal "list shows state, LID and GUID" "ACTIVE $lid $guid" \
    "$(softhca list | awk '$1 == "softhca1" { print $2, $3, $4 }')"
check_equal "list --json agrees with sysfs" \
    "softhca1 ACTIVE $lid $guid $(<$class/softhca1/device/features)" \
    "$(softhca list --json | jq -r '.[1] | [.name, .state, .lid, .guid, .features[]] | join(" ")')"
check "list needs no root" as_nobody "$scratch/softhca" list
check_fails "lost output is an error" 'cannot write the output' list_to_full_disk

check "add creates an HCA" softhca add softhca10
check "a new HCA becomes active" wait_for 20 port_active softhca10
check "add takes a subcommand's name" softhca add list
softhca add softhca2
check_equal "list sorts by number" "list softhca0 softhca1 softhca2 softhca10" "$(names)"
for name in list softhca2 softhca10; do
    check "remove takes $name away" softhca remove $name
done

every_feature=$(softhca features softhca0)
check "features masks only what is named" masks_only_what_is_named
check_equal "features all restores them" "$every_feature" "$(softhca features softhca0 all)"

check_fails "add refuses a name in use" "'softhca0' exists already" softhca add softhca0
for name in '' 'a/b' 'a b' 'hca%d' '..'; do
    check_fails "add refuses the name '$name'" 'not a valid name' softhca add "$name"
done
check_fails "add refuses a long name" 'too long' softhca add "$(printf 'x%.0s' {1..64})"
check_fails "remove names the HCAs that exist" "named 'mlx5_0'.*softhca0, softhca1" \
    softhca remove mlx5_0
check_fails "features refuses an unknown HCA" "named 'mlx5_0'" softhca features mlx5_0 -xrc
check_fails "features refuses an unknown feature" "named 'dct'.*xrc" \
    softhca features softhca0 -xrc -dct
check_fails "features refuses a change with no sign" "'xrc' is not a change" \
    softhca features softhca0 -srq xrc
check_fails "add needs root" 'run as root' as_nobody "$scratch/softhca" add softhca2
check_fails "remove needs root" 'run as root' as_nobody "$scratch/softhca" remove softhca0
check_fails "a change of features needs root" 'run as root' \
    as_nobody "$scratch/softhca" features softhca0 -xrc
check_equal "refusals changed nothing" "softhca0 softhca1: $every_feature" \
    "$(names): $(softhca features softhca0)"

softhca remove softhca0
softhca remove softhca1
check_equal "with no HCA the JSON is an empty array" '[]' "$(softhca list --json)"

unload_softhca
for subcommand in list 'add softhca0' 'remove softhca0' 'features softhca0'; do
    # shellcheck disable=SC2086
    check_fails "$subcommand says that the module is not loaded" 'module is not loaded' \
        softhca $subcommand
done

#!/bin/bash
# SPDX-License-Identifier: MIT
# The man page and the shell completion cover every subcommand and option that --help shows.
# shellcheck source=tests/guest/lib.sh
. "$(dirname "$0")/../guest/lib.sh"
# shellcheck source=scripts/dist/completion.bash
. "$top/scripts/dist/completion.bash"
require man softhca

render() {
    "$top/scripts/dist/man-page" "$BUILD/bin/softhca" >"$scratch/softhca.1" &&
        MANWIDTH=1000 LC_ALL=C man --warnings -l "$scratch/softhca.1" 2>&1 >"$scratch/page" |
        diff /dev/null -
}

# offers WORD...: prints the completions of the last word, one a line.
offers() {
    COMP_WORDS=(softhca "$@") COMP_CWORD=$# COMPREPLY=()
    _softhca
    printf '%s\n' "${COMPREPLY[@]}"
}

# covered [SUBCOMMAND...]: checks one level of the command, and all below it.
covered() {
    local help word section=''
    help=$(softhca "$@" --help) || return
    if (($#)); then
        section=$(sed -n "/^   softhca $*\$/,/^   [^ ]/p" "$scratch/page")
        grep -F -e "$(head -n 1 <<<"$help")" <<<"$section" || return
    fi
    for word in $(sed '/^Examples:/,$d' <<<"$help" | grep -oE -e '^  -[^ ]+' | tr , ' '); do
        [[ $word == --* ]] || continue
        echo "softhca $* ${word%%\{*}"
        offers "$@" -- | grep -x -e "${word%%\{*}" || return
        [[ $word == --help ]] || ((!$#)) || grep -F -e "$word" <<<"$section" || return
    done
    while read -r word _; do
        offers "$@" '' | grep -x "$word" && covered "$@" "$word" || return
    done < <(sed -n '/^Subcommands:/,/^$/{/^  [^ ]/p}' <<<"$help")
}

plan 12
check "the man page renders with no warning" render
check "both have every subcommand and option" covered
check "the man page has a subcommand's examples" grep -E '^ +softhca add softhca2' "$scratch/page"
check_equal "a subcommand is completed" remove "$(offers rem)"
check_equal "an option is completed" --json "$(offers list --j)"
check_equal "a positional's choices are offered" "up down" "$(offers link softhca0 '' | xargs)"
check_equal "an option's choices are offered" "tx rx" "$(offers fault add --direction '' | xargs)"
check_equal "an option's value is no positional" down "$(offers link --mtu 256 softhca0 d)"
check_equal "a feature is completed" -xrc "$(offers features softhca0 +srq -xr)"
check_equal "a program to run is completed" printenv "$(offers run --hca a -- printen | sort -u)"
check_equal "its options are not ours" "" "$(offers run -- mpirun --h)"
_softhca_hcas() { echo softhca7; }
check_equal "an option that takes an HCA is completed" softhca7 "$(offers run --hca '')"

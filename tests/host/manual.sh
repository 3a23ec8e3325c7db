#!/bin/bash
# SPDX-License-Identifier: MIT
# The man page and the shell completion cover every subcommand and option that --help shows.
# The manual's links lead somewhere, and its page on the command is current.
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

is_current() {
    "$top/scripts/dist/command-reference" "$BUILD/bin/softhca" >"$scratch/command.md" || return
    diff "$top/docs/reference/command.md" "$scratch/command.md" || ! echo "run: make manual"
}

# links_in DIRECTORY [PAGE...]
links_in() {
    find "$1" -name '*.md' -exec "$top/tests/support/manual_links.py" "$1/README.md" "${@:2}" {} +
}

mkdir "$scratch/broken"
printf '%s\n' '[a](gone.md) [b](#absent)' '```' '# absent' '```' >"$scratch/broken/README.md"
touch "$scratch/broken/unlisted.md"

plan 18
check "the command's reference is current" is_current
check "the manual's links and anchors exist" links_in "$top/docs" "$top/README.md"
check_fails "a link to no file is found" 'gone.md: no such file' links_in "$scratch/broken"
check_fails "so is one to no heading" '#absent: no such heading' links_in "$scratch/broken"
check_fails "and a page that the index lacks" 'unlisted.md: not in' links_in "$scratch/broken"
check_equal "the pages that sources name exist" "" "$(cd "$top" &&
    grep -rhoE 'docs/[a-z/-]+\.md' Makefile kernel scripts tests uapi user | sort -u |
    xargs ls 2>&1 >/dev/null)"
check "the man page renders with no warning" render
check "both have every subcommand and option" covered
check "the man page has a subcommand's examples" grep -E '^ +softhca add softhca2' "$scratch/page"
check_equal "a subcommand is completed" remove "$(offers rem)"
check_equal "an option is completed" --json "$(offers list --j)"
check_equal "a positional's choices are offered" "up down flap" "$(offers link softhca0 '' | xargs)"
check_equal "an option's choices are offered" "tx rx" "$(offers fault add --direction '' | xargs)"
check_equal "an option's value is no positional" down "$(offers link --mtu 256 softhca0 d)"
check_equal "a feature is completed" -xrc "$(offers features softhca0 +srq -xr)"
check_equal "a program to run is completed" printenv "$(offers run --hca a -- printen | sort -u)"
check_equal "its options are not ours" "" "$(offers run -- mpirun --h)"
_softhca_hcas() { echo softhca7; }
check_equal "an option that takes an HCA is completed" softhca7 "$(offers run --hca '')"

# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# Completion for the softhca command. It takes the grammar from --help.

# _softhca_entries SECTION: prints the entries of a section of $help.
_softhca_entries() {
    sed -n "/^$1:\$/I,/^\$/s/^  \([^ ]\)/\1/p" <<<"$help"
}

_softhca_hcas() {
    local path
    for path in /sys/class/infiniband/*; do
        ! grep -qsx platform:softhca "$path/device/modalias" || echo "${path##*/}"
    done
}

# _softhca_values ENTRY: prints the choices for an option's value or a positional argument.
_softhca_values() {
    local listed='  ([[:alnum:]]+(, [[:alnum:]]+)*),? or ([[:alnum:]]+)'
    if [[ $1 =~ [a-z]+(\|[a-z]+)+ ]]; then
        echo "${BASH_REMATCH[0]//|/ }"
    elif [[ $1 =~ $listed ]]; then
        echo "${BASH_REMATCH[1]//,/} ${BASH_REMATCH[3]}"
    elif [[ $1 == CHANGE\ * ]]; then
        echo all
        sed -n '/^Features: /{s///; s/\([a-z_]\+\),\?/+\1 -\1/gp}' <<<"$help"
    elif [[ $1 =~ FILE|PATH ]]; then
        return 1
    elif [[ $1 == PROGRAM\ * ]]; then
        [[ $current != */* ]] || return 1
        compgen -c -- "$current"
    elif [[ ${1#--hca } == NAME\ * && $1 != *"new HCA"* ]]; then
        _softhca_hcas
    fi
}

_softhca() {
    local current=${COMP_WORDS[COMP_CWORD]} command=("${COMP_WORDS[0]}") position=0
    local help word option='' entry choices
    help=$("${command[@]}" --help 2>/dev/null) || return

    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        if [[ $word == -?* ]]; then
            # An option that takes a value is followed by the value's type.
            option=$(_softhca_entries Options | grep -E -e "^([^ ]*,)?$word(,[^ ]*)? [^ :]+( |$)")
        elif [[ -n $option ]]; then
            [[ $word == = ]] || option=
        elif _softhca_entries Subcommands | cut -d ' ' -f 1 | grep -qxF -e "$word"; then
            command+=("$word")
            help=$("${command[@]}" --help 2>/dev/null)
        elif _softhca_entries Positionals | grep -q '^PROGRAM '; then
            # The rest of the line is that program's.
            compopt -o default 2>/dev/null
            return
        else
            position=$((position + 1))
        fi
    done

    [[ $current != -* ]] || option=
    entry=${option:-$(_softhca_entries Positionals |
        awk -v n=$position 'NR == n + 1 || (NR <= n && / \.\.\.( |$)/)')}
    [[ $current != = ]] || current=
    if ! choices=$(_softhca_values "$entry"); then
        [[ $current == -* ]] || { compopt -o default 2>/dev/null; return; }
    fi
    if [[ -z $option ]]; then
        choices+=" $(_softhca_entries Subcommands | cut -d ' ' -f 1)"
        [[ $current != -* ]] ||
            choices+=" $(_softhca_entries Options | cut -d ' ' -f 1 | grep -oE -e '--[a-z0-9-]+')"
    fi
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$current")
}

complete -F _softhca softhca

# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# Packages from conda-forge, installed once. Source it after tests/guest/lib.sh.

require micromamba
# shellcheck source=scripts/lib/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/../../scripts/lib/common.sh"

# conda_install PREFIX SPEC...: the stamp tells a whole installation of these from any other.
conda_install() (
    lock 9 "$1.lock" "installing $2"
    ! grep -qsxF -e "${*:2}" "$1/.complete" || return 0
    rm -rf "$1"
    micromamba create --quiet --yes --prefix "$1" --override-channels --channel conda-forge \
        "${@:2}" && echo "${*:2}" >"$1/.complete"
)

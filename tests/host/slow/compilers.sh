#!/bin/bash
# SPDX-License-Identifier: MIT
# The runtime, the provider and the command compile with no warning at both ends of the supported
# ranges. Every other test builds them with the system's GCC and fmt, the oldest on Debian 12.
# timeout: 1800
# shellcheck source=tests/guest/lib.sh
. "$(dirname "$0")/../../guest/lib.sh"
# shellcheck source=tests/support/conda.sh
. "$top/tests/support/conda.sh"
require clang++
cd "$top" || exit

newest=$cache/compilers
newest_gcc=("$newest/bin/x86_64-conda-linux-gnu-g++" -isystem "$newest/include")
strict=(-std=c++20 -pthread -Wall -Wextra -Wconversion -Wshadow -Werror -Iuapi -Iuser/include)
# Those compilers do not look in /usr/include, and libmnl comes only from there.
ln -s /usr/include/libmnl "$scratch"
strict+=(-isystem "$scratch")

# compiles COMPILER [FLAG...]: stops before generating code. Most of the remaining time would go
# into the same few headers, which are therefore precompiled.
compiles() {
    local compile=("$@" "${strict[@]}") common
    common=$(mktemp -d -p "$scratch")/common.hpp
    {
        grep -hE '^#include <([a-z_]+|nlohmann/.*)>' user/{provider,tools}/*pp | sort -u
        echo '#define SOFTHCA_LIBIBVERBS'
        printf '#include <%s>\n' user/include/softhca/*.hpp | sed 's|user/include/||'
    } >"$common"
    "${compile[@]}" -c -x c++-header "$common" -o "$common.gch" &&
        printf '%s\n' user/{provider,tools}/*.cpp |
        xargs -P "$(nproc)" -n 1 "${compile[@]}" -include "$common" -fsyntax-only
}

# Some of GCC's warnings come only from its optimiser.
optimises() {
    printf '%s\n' user/examples/{"replicated_log.cpp -DSOFTHCA_LIBIBVERBS",file_transfer.cpp} \
        user/provider/{cq,post}.cpp | xargs -P "$(nproc)" -L 1 "$@" "${strict[@]}" -O2 -S -o /dev/null
}

plan 5
check "the newest compilers and libraries install" conda_install "$newest" \
    gxx_linux-64=16 clangxx=23 fmt=12 cli11 libsodium nlohmann_json rdma-core yaml-cpp
check "the newest GCC and fmt" compiles "${newest_gcc[@]}"
check "the same with optimisation" optimises "${newest_gcc[@]}"
check "the newest Clang and fmt" compiles "$newest/bin/clang++" -fpch-instantiate-templates
check "the system's Clang and fmt" compiles clang++ -fpch-instantiate-templates

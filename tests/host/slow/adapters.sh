#!/bin/bash
# SPDX-License-Identifier: MIT
# One build of the runtime's suites and examples runs on rxe, on siw, and on softhca through
# libibverbs and through rdma_cm. The guest has Linux 6.1, for which siw is built.
# shellcheck source=tests/host/lib.sh
. "$(dirname "$0")/../lib.sh"
require rping rdma ip cmake pkg-config

cat >"$scratch/main.cpp" <<'END'
#include <rdma/rdma_cma.h>
#include <softhca/version.hpp>
int main() { return SOFTHCA_LIBIBVERBS && rdma_create_event_channel() && ibv_fork_init(); }
END

# with_cmake NAME LINE: builds a project that gets softhca through LINE.
with_cmake() {
    mkdir "$scratch/$1"
    printf '%s\n' 'cmake_minimum_required(VERSION 3.18)' 'project(consumer CXX)' "$2" \
        'add_executable(main ../main.cpp)' \
        'target_link_libraries(main PRIVATE softhca::libibverbs)' >"$scratch/$1/CMakeLists.txt"
    cmake -S "$scratch/$1" -B "$scratch/$1/build" -DCMAKE_PREFIX_PATH="$prefix" &&
        cmake --build "$scratch/$1/build"
}

with_pkg_config() {
    local flags
    read -r -a flags < <(PKG_CONFIG_PATH=$prefix/share/pkgconfig pkg-config --cflags --libs \
        softhca-libibverbs) && g++ -std=c++20 "$scratch/main.cpp" "${flags[@]}" -o "$scratch/main"
}

prefix=$scratch/prefix
check "the runtime installs" env -u DESTDIR -u LIBDIR -u SYSCONFDIR -u DKMSDIR PREFIX="$prefix" \
    "$top/scripts/install"
check "CMake finds softhca::libibverbs there" with_cmake found 'find_package(softhca REQUIRED)'
check "and in the sources" with_cmake added "add_subdirectory($top/user softhca)"
check "pkg-config knows softhca-libibverbs" with_pkg_config

check "the programs build" "$top/scripts/build" examples \
    "$BUILD"/tests/guest/{cm,verbs,programs/rping_peer}
check "siw builds" "$top/scripts/guest-kernel" siw
for kind in rxe siw provider native; do
    check "the runtime on $kind" "$top/scripts/vm" --kernel 6.1 --timeout 400 -- \
        "$top/tests/support/adapters.sh" $kind
done

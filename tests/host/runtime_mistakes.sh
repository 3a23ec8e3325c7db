#!/bin/bash
# SPDX-License-Identifier: MIT
# What only a compiler can show of the runtime: its version macro, and its warning of a lost batch.
# shellcheck source=tests/host/lib.sh
. "$(dirname "$0")/lib.sh"
require g++

IFS=. read -r major minor patch < <(sed -n 's/^project(softhca VERSION \([0-9.]*\).*/\1/p' \
    "$top/user/CMakeLists.txt")

cat >"$scratch/program.cpp" <<END
#include <softhca/queue_pair.hpp>
using namespace softhca;
static_assert(SOFTHCA_VERSION == $major * 10000 + $minor * 100 + $patch);
PostResult finish(Batch& batch) { return batch.submit(); }
void use(QueuePair& qp, Sge data, RemoteAddress to) {
    qp.batch().write(data, to);
    qp.batch().write(data, to).send(data, {.id = 1}).set_data(data);
    qp.batch().write(data, to).send(data).submit().check();
    finish(qp.batch().write(data, to)).check();
    Batch named = std::move(qp.batch().send(data));
    named.write(data, to).send(data);
}
END

plan 2
check "the version macro is the project's, and each use of a batch compiles" g++ -std=c++20 -Wall \
    -fsyntax-only -I"$top/uapi" -I"$top/user/include" "$scratch/program.cpp"
check_equal "just the two chains that lack submit() draw a warning" "6 7" \
    "$(sed -n 's/.*program.cpp:\([0-9]*\):.* warning: .*/\1/p' "$scratch/output" | xargs)"

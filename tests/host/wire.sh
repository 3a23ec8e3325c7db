#!/bin/bash
# SPDX-License-Identifier: MIT
# The module's parsers of packets and of a cable's frames, built as programs, under seeded fuzzers
# and the sanitizers.
# shellcheck source=tests/guest/lib.sh
. "$(dirname "$0")/../guest/lib.sh"
require cc

# build NAME
build() {
    mkdir -p "$scratch"/{linux,rdma} && touch "$scratch"/{linux/crc32,rdma/ib_verbs}.h &&
        cc -O1 -g -Wall -Werror -fsanitize=address,undefined -fno-sanitize-recover=all \
            -I"$scratch" -I"$top/kernel" -I"$top/uapi" -include "$top/tests/host/wire/kernel.h" \
            "$top"/kernel/{fabric/wire,remote/frame}.c "$top/tests/host/wire/$1.c" -o "$scratch/$1"
}

plan 5
check "the decoder builds" build fuzz
check "it reads nothing out of bounds, and what it accepts encodes to the same" \
    "$scratch/fuzz" "${SOFTHCA_TEST_SEED:-1}" $((200000 * ${SOFTHCA_TEST_EFFORT:-1}))
# RC, UC, UD and XRC.
check_equal "it accepts exactly the opcodes that the module has" \
    "$(echo {0..20} 22 23 28 29 {32..43} 100 101 {160..180} 182 183 188 189)" \
    "$(xargs <"$scratch/output")"
check "the parser of frames builds" build frames
check "it reads nothing out of bounds, and accepts only what a sender could make" \
    "$scratch/frames" "${SOFTHCA_TEST_SEED:-1}" $((100000 * ${SOFTHCA_TEST_EFFORT:-1}))

// SPDX-License-Identifier: MIT
// What the fuzzers of the module's parsers share.
#pragma once

#include <stdio.h>
#include <stdlib.h>

#define EXPECT(condition)                                                                          \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "line %d: not %s\n", __LINE__, #condition);                            \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

static inline u32 below(u32 limit) {
    return (u32)random() % limit;
}

/// In a block of just that size, so that the sanitizer sees any read beyond it.
static inline u8* exact_copy(const u8* bytes, u32 size) {
    return memcpy(malloc(size ? size : 1), bytes, size);
}

/* SPDX-License-Identifier: MIT */
/* What the parsers use of the kernel, for a program. */
#pragma once

#include <endian.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;

#define ib_grh ibv_grh
#define IB_MTU_4096 IBV_MTU_4096
#define __packed __attribute__((packed))
#define U8_MAX UINT8_MAX
#define U32_MAX UINT32_MAX
#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define ALIGN(value, unit) (((value) + (unit)-1) / (unit) * (unit))
#define min_t(type, a, b) ((type)(a) < (type)(b) ? (type)(a) : (type)(b))
#define cpu_to_be16 htobe16
#define cpu_to_be32 htobe32
#define cpu_to_be64 htobe64
#define cpu_to_le32 htole32
#define be16_to_cpu be16toh
#define be32_to_cpu be32toh
#define be64_to_cpu be64toh

static inline u32 crc32_le(u32 crc, const u8* bytes, size_t size) {
    while (size--) {
        crc ^= *bytes++;
        for (int bit = 0; bit < 8; ++bit)
            crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
    }
    return crc;
}

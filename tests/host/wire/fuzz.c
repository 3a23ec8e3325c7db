// SPDX-License-Identifier: MIT
// Usage: fuzz SEED ROUNDS. Feeds the module's decoder good packets, damaged ones and noise.
#include "fabric/wire.h"

#include "fuzzing.h"

enum { room = SOFTHCA_MAX_HEADER_BYTES + SOFTHCA_MAX_MTU + 64 };

/// Whatever is accepted must encode to something that decodes to the same.
static int decode(const u8* bytes, u32 size, struct softhca_headers* hdr, u32* length) {
    u8* exact = exact_copy(bytes, size);
    const int start = softhca_wire_decode(exact, size, hdr, length);
    free(exact);
    EXPECT(start > 0 || start == -EPROTO || start == -EBADMSG);
    if (start < 0)
        return start;

    EXPECT(start <= SOFTHCA_MAX_HEADER_BYTES && start + *length + SOFTHCA_ICRC_BYTES <= size);
    EXPECT(*length <= SOFTHCA_MAX_MTU && softhca_wire_bytes(hdr, *length, 1) == size);
    u8 again[room];
    struct softhca_headers second;
    u32 second_length = 0;
    EXPECT(softhca_wire_put_headers(again, hdr, *length) == (u32)start);
    memcpy(again + start, bytes + start, *length);
    EXPECT(softhca_wire_seal(again, start + *length) == size);
    EXPECT(softhca_wire_decode(again, size, &second, &second_length) == start);
    EXPECT(second_length == *length && memcmp(hdr, &second, sizeof(second)) == 0);
    return start;
}

/// Noise with the lengths, versions and ICRC of a packet, so that only its opcode can be wrong.
static u32 make_plausible(u8* bytes) {
    static const u32 extras[] = {0, 4, 8, 12, 16, 20, 24, 28, 32};
    const bool global = below(4) == 0;
    const u32 bth = global ? 48 : 8;
    const u32 payload = below(2) ? 0 : below(64) ? 4 * below(16) : SOFTHCA_MAX_MTU;
    const u32 size = bth + 12 + extras[below(ARRAY_SIZE(extras))] + payload + 4;
    for (u32 at = 0; at < size; ++at)
        bytes[at] = (u8)random();

    bytes[0] &= 0xf0;
    bytes[1] = (bytes[1] & 0xf0) | (global ? 3 : 2);
    bytes[4] = size / 4 >> 8;
    bytes[5] = size / 4;
    bytes[bth + 1] &= payload ? 0xf0 : 0xc0;
    if (global) {
        bytes[8] = 0x60 | (bytes[8] & 0xf);
        bytes[12] = (size - 48) >> 8;
        bytes[13] = size - 48;
        bytes[14] = SOFTHCA_GRH_NEXT_HEADER;
    }
    return softhca_wire_seal(bytes, size - 4);
}

static void damage(u8* bytes, u32 size, u32 start) {
    struct softhca_headers hdr;
    u32 length = 0;

    // Nothing after the BTH's variant byte can change unseen.
    const u32 invariant = bytes[1] & 1 ? 53 : 13, at = invariant + below(size - invariant);
    const u8 bit = 1 << below(8);
    bytes[at] ^= bit;
    EXPECT(decode(bytes, size, &hdr, &length) < 0);
    bytes[at] ^= bit;
    EXPECT(decode(bytes, below(size), &hdr, &length) < 0);
    EXPECT(decode(bytes, size + 4, &hdr, &length) < 0);

    // With a good ICRC again, the headers' own checks are reached.
    for (u32 count = 1 + below(3); count > 0; --count)
        bytes[below(start)] = (u8)random();
    if (size >= 64)
        softhca_wire_seal(bytes, size - 4);
    decode(bytes, size, &hdr, &length);
}

int main(int argc, char** argv) {
    EXPECT(argc == 3);
    srandom(strtoul(argv[1], NULL, 0));
    bool seen[256] = {false};
    static u8 bytes[room];

    for (unsigned long round = strtoul(argv[2], NULL, 0); round > 0; --round) {
        struct softhca_headers hdr;
        u32 length = 0;
        const u32 size = make_plausible(bytes);
        const int start = decode(bytes, size, &hdr, &length);
        if (start > 0) {
            seen[bytes[hdr.flags & SOFTHCA_PKT_GRH ? 48 : 8]] = true;
            damage(bytes, size, start);
        }
        for (u32 at = 0; at < 128; ++at)
            bytes[at] = (u8)random();
        decode(bytes, below(128), &hdr, &length);
    }

    for (unsigned opcode = 0; opcode < ARRAY_SIZE(seen); ++opcode)
        if (seen[opcode])
            printf("%u\n", opcode);
    return 0;
}

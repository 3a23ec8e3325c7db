// SPDX-License-Identifier: MIT
// Usage: frames SEED ROUNDS. Feeds the parser of a cable's frames good ones, damaged ones and
// noise.
#include "remote/frame.h"

#include "fuzzing.h"

enum { prefix_size = sizeof(struct softhca_frame_prefix), room = SOFTHCA_MAX_FRAME_HEAD + 8 };

static unsigned long accepted[SOFTHCA_FRAME_PACKET + 1], bursts;

static int parse(const u8* bytes, u32 size, struct softhca_frame* frame) {
    u8* exact = exact_copy(bytes, size);
    const int result = softhca_frame_parse(exact, size, frame);
    free(exact);
    EXPECT(result == -EPROTO || (result >= 0 && result <= (int)size));
    // The receiver's buffer would fill with no frame in it.
    EXPECT(result != 0 || size < SOFTHCA_MAX_FRAME_HEAD);
    return result;
}

/// What the receiver and the engine count on.
static void check_accepted(const u8* bytes, int size, const struct softhca_frame* frame) {
    struct softhca_frame part;
    EXPECT(frame->prefix.type <= SOFTHCA_FRAME_PACKET);
    ++accepted[frame->prefix.type];
    // A stream may be cut anywhere.
    EXPECT(parse(bytes, below(size), &part) == 0);
    EXPECT(parse(bytes, size, &part) == size);
    if (frame->prefix.type != SOFTHCA_FRAME_PACKET) {
        EXPECT((u32)size == prefix_size + frame->length);
        return;
    }

    const bool reliable =
        frame->hdr.service == SOFTHCA_SERVICE_RC || frame->hdr.service == SOFTHCA_SERVICE_XRC;
    EXPECT(frame->length <= SOFTHCA_MAX_FRAME_PAYLOAD);
    EXPECT(frame->mtu == 0 || (frame->mtu >= 256 && frame->mtu <= SOFTHCA_MAX_MTU));
    if (frame->length > (frame->mtu ?: SOFTHCA_MAX_MTU)) {
        EXPECT(reliable && frame->mtu && frame->slot != SOFTHCA_NO_SLOT);
        EXPECT(frame->hdr.flags & SOFTHCA_PKT_LAST || frame->length % frame->mtu == 0);
        ++bursts;
    }
    // A third host takes what the second passes on.
    u8 again[room];
    memcpy(again, bytes, prefix_size);
    EXPECT(softhca_wire_put_headers(again + prefix_size, &frame->hdr, frame->length) ==
           frame->prefix.header_bytes);
    EXPECT(parse(again, size, &part) == size);
}

static void make_plausible(u8* bytes) {
    static const u32 lengths[] = {0, 3, 8, 256, 2048, 2050, 4096, 4097, 65536, 65537, ~0U};
    struct softhca_frame_prefix prefix = {
        .type = below(2) ? SOFTHCA_FRAME_PACKET : below(5),
        .length = cpu_to_be32(lengths[below(ARRAY_SIZE(lengths))]),
    };
    for (u32 at = 0; at < prefix_size + SOFTHCA_MAX_HEADER_BYTES; ++at)
        bytes[at] = (u8)random();

    if (prefix.type == SOFTHCA_FRAME_PACKET) {
        u8* headers = bytes + prefix_size;
        struct softhca_headers hdr;
        headers[0] &= 0xf0;
        headers[1] = (headers[1] & 0xf0) | 2;
        headers[9] &= 0xf0;
        prefix.header_bytes = softhca_wire_get_headers(headers, SOFTHCA_MAX_HEADER_BYTES, &hdr);
        prefix.mtu = below(7);
        prefix.slot = below(2) ? SOFTHCA_NO_SLOT : random();
    }
    memcpy(bytes, &prefix, prefix_size);
}

int main(int argc, char** argv) {
    EXPECT(argc == 3);
    srandom(strtoul(argv[1], NULL, 0));
    static u8 bytes[room];

    for (unsigned long round = strtoul(argv[2], NULL, 0); round > 0; --round) {
        make_plausible(bytes);
        for (int damage = 0; damage < 4; ++damage) {
            struct softhca_frame frame;
            const int size = parse(bytes, room, &frame);
            if (size > 0)
                check_accepted(bytes, size, &frame);
            parse(bytes, below(64), &frame);
            bytes[below(prefix_size + 24)] ^= 1 << below(8);
        }
    }
    for (unsigned type = 0; type < ARRAY_SIZE(accepted); ++type)
        EXPECT(accepted[type] > 0);
    EXPECT(bursts > 0);
    return 0;
}

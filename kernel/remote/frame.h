/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What two modules send each other over a stream: version SOFTHCA_CABLE_VERSION, which
 * the commands have agreed on. This part needs only fabric/wire.c, so that its fuzzer
 * can run in user space.
 */
#ifndef SOFTHCA_REMOTE_FRAME_H
#define SOFTHCA_REMOTE_FRAME_H

#include "fabric/wire.h"

enum softhca_frame_type {
	SOFTHCA_FRAME_BEAT,		/* nothing follows */
	SOFTHCA_FRAME_LINK,		/* the sender's port has retrained: softhca_frame_link */
	SOFTHCA_FRAME_CREDITS,		/* the slots, each a __be16, of packets now consumed */
	SOFTHCA_FRAME_PACKET,		/* headers from the LRH on, and a payload; no ICRC */
};

#define SOFTHCA_FRAME_DUPLICATE 1	/* a fault rule made the packet */

struct softhca_frame_prefix {
	u8 type;
	/* These six are 0 in all but a packet. */
	u8 flags;
	u8 header_bytes;
	u8 hops;
	u8 mtu;				/* enum ib_mtu, by which a burst is cut; or 0 */
	u8 cause;			/* of a NAK */
	__be16 slot;			/* names the sender's credit, or SOFTHCA_NO_SLOT */
	__be32 length;			/* of the payload, or of what else follows */
} __packed;

struct softhca_frame_link {
	u8 willing;
	u8 widths;
	u8 speeds;
};

/*
 * A request's credit comes back only when its responses have left, and they need credits
 * too. So each of these has a window of its own, which no sender may exceed.
 */
enum softhca_channel_id {
	SOFTHCA_CHANNEL_SMPS,
	SOFTHCA_CHANNEL_RESPONSES,
	SOFTHCA_CHANNEL_REQUESTS,
	SOFTHCA_CHANNELS
};

#define SOFTHCA_WINDOW_SLOTS 4096U
#define SOFTHCA_WINDOW_BYTES (32U << 20)
#define SOFTHCA_NO_SLOT 0xffffU
#define SOFTHCA_MAX_FRAME_CREDITS 1024U
#define SOFTHCA_MAX_FRAME_PAYLOAD 65536U
/* The longest frame, without a packet's payload. */
#define SOFTHCA_MAX_FRAME_HEAD \
	(sizeof(struct softhca_frame_prefix) + SOFTHCA_MAX_FRAME_CREDITS * sizeof(__be16))

static inline enum softhca_channel_id softhca_channel_of(const struct softhca_headers *hdr)
{
	if (hdr->vl == SOFTHCA_MANAGEMENT_VL)
		return SOFTHCA_CHANNEL_SMPS;
	return softhca_is_response(hdr) ? SOFTHCA_CHANNEL_RESPONSES : SOFTHCA_CHANNEL_REQUESTS;
}

struct softhca_frame {
	struct softhca_frame_prefix prefix;
	u32 length;
	const u8 *body;			/* of any other frame than a packet */
	/* Of a packet: */
	u16 slot;
	u16 mtu;			/* in bytes */
	struct softhca_headers hdr;
};

/*
 * Read a frame from the first of @size bytes, and trust none of them. Returns its size
 * without a packet's payload; 0 if those bytes are too few to tell; or -EPROTO.
 */
int softhca_frame_parse(const u8 *bytes, u32 size, struct softhca_frame *frame);

#endif /* SOFTHCA_REMOTE_FRAME_H */

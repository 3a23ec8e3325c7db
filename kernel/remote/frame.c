// SPDX-License-Identifier: GPL-2.0

#include "remote/frame.h"

static bool body_fits(const struct softhca_frame *frame)
{
	const struct softhca_frame_prefix *prefix = &frame->prefix;

	if (prefix->flags || prefix->header_bytes || prefix->hops || prefix->mtu || prefix->cause ||
	    prefix->slot)
		return false;

	switch (prefix->type) {
	case SOFTHCA_FRAME_BEAT:
		return !frame->length;
	case SOFTHCA_FRAME_LINK:
		return frame->length == sizeof(struct softhca_frame_link);
	case SOFTHCA_FRAME_CREDITS:
		return frame->length % sizeof(__be16) == 0 &&
		       frame->length <= SOFTHCA_MAX_FRAME_CREDITS * sizeof(__be16);
	default:
		return false;
	}
}

/* The engine counts on a burst being what a reliable QP could have sent, with a credit. */
static bool payload_fits(const struct softhca_frame *frame)
{
	const struct softhca_headers *hdr = &frame->hdr;

	if (!softhca_wire_allows(hdr, frame->length))
		return false;
	if (!frame->mtu)
		return frame->length <= SOFTHCA_MAX_MTU;
	if (hdr->service == SOFTHCA_SERVICE_UD ||
	    (!(hdr->flags & SOFTHCA_PKT_LAST) && frame->length % frame->mtu))
		return false;
	if (hdr->service == SOFTHCA_SERVICE_UC || frame->slot == SOFTHCA_NO_SLOT)
		return frame->length <= frame->mtu;
	return frame->length <= SOFTHCA_MAX_FRAME_PAYLOAD;
}

static int parse_packet(const u8 *bytes, u32 size, struct softhca_frame *frame)
{
	const struct softhca_frame_prefix *prefix = &frame->prefix;

	if (prefix->flags & ~SOFTHCA_FRAME_DUPLICATE || prefix->mtu > IB_MTU_4096 ||
	    !prefix->header_bytes || prefix->header_bytes > SOFTHCA_MAX_HEADER_BYTES)
		return -EPROTO;
	if (size < prefix->header_bytes)
		return 0;

	frame->slot = be16_to_cpu(prefix->slot);
	frame->mtu = prefix->mtu ? 128U << prefix->mtu : 0;
	if (softhca_wire_get_headers(bytes, size, &frame->hdr) != prefix->header_bytes ||
	    !payload_fits(frame))
		return -EPROTO;
	return sizeof(*prefix) + prefix->header_bytes;
}

int softhca_frame_parse(const u8 *bytes, u32 size, struct softhca_frame *frame)
{
	if (size < sizeof(frame->prefix))
		return 0;
	memcpy(&frame->prefix, bytes, sizeof(frame->prefix));
	frame->length = be32_to_cpu(frame->prefix.length);
	frame->body = bytes + sizeof(frame->prefix);
	size -= sizeof(frame->prefix);

	if (frame->prefix.type == SOFTHCA_FRAME_PACKET)
		return parse_packet(frame->body, size, frame);
	if (!body_fits(frame))
		return -EPROTO;
	return size < frame->length ? 0 : sizeof(frame->prefix) + frame->length;
}

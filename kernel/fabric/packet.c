// SPDX-License-Identifier: GPL-2.0
/* Allocating, copying and measuring packets. */

#include <linux/slab.h>
#include <rdma/ib_pack.h>

#include "fabric/packet.h"

#define GRH_VERSION 6
#define GRH_NEXT_HEADER_BTH 0x1b

enum header_bytes {
	AETH_BYTES = 4,
	ATOMIC_ACK_ETH_BYTES = 8,
	ATOMIC_ETH_BYTES = 28,
	FETH_BYTES = 4,
	IMM_BYTES = 4,
	RETH_BYTES = 16,
	XRCETH_BYTES = 4,
};

struct softhca_packet *softhca_packet_alloc(u32 length, gfp_t gfp)
{
	struct softhca_packet *packet;

	packet = kmalloc(sizeof(*packet) + length, gfp | __GFP_NOWARN);
	if (!packet)
		return NULL;

	memset(packet, 0, sizeof(*packet));
	packet->data = packet + 1;
	packet->length = length;
	return packet;
}

int softhca_packet_read(struct softhca_packet *packet, u32 offset, void *to,
			u32 length)
{
	if (!length)
		return 0;
	if (!packet->data)
		return packet->ops->read(packet, offset, to, length);

	memcpy(to, packet->data + offset, length);
	return 0;
}

struct softhca_packet *softhca_packet_copy(struct softhca_packet *packet,
					   gfp_t gfp)
{
	struct softhca_packet *copy = softhca_packet_alloc(packet->length, gfp);

	if (!copy)
		return NULL;

	if (softhca_packet_read(packet, 0, copy->data, packet->length)) {
		kfree(copy);
		return NULL;
	}
	copy->mtu = packet->mtu;
	copy->headers = packet->headers;
	return copy;
}

struct slice {
	struct softhca_packet packet;
	struct softhca_packet *whole;
	u8 payload[];			/* if that of the whole is borrowed */
};

static void free_slice(struct softhca_packet *packet)
{
	struct slice *slice = container_of(packet, struct slice, packet);

	softhca_packet_free(slice->whole);
	kfree(slice);
}

struct softhca_packet *softhca_packet_slice(struct softhca_packet *whole, u32 offset,
					    u32 length, gfp_t gfp)
{
	static const struct softhca_packet_ops ops = { .free = free_slice };
	u32 copied = whole->data ? 0 : length;
	struct slice *slice;

	slice = kmalloc(struct_size(slice, payload, copied), gfp | __GFP_NOWARN);
	if (!slice || softhca_packet_read(whole, offset, slice->payload, copied)) {
		kfree(slice);
		return NULL;
	}

	/* Before the first slice, only the caller knows of the packet. */
	if (refcount_read(&whole->users))
		refcount_inc(&whole->users);
	else
		refcount_set(&whole->users, 2);

	slice->whole = whole;
	slice->packet = (struct softhca_packet){
		.ops = &ops,
		.data = whole->data ? whole->data + offset : slice->payload,
		.length = length,
		.mtu = whole->mtu,
		.headers = whole->headers,
	};
	return &slice->packet;
}

struct softhca_packet *softhca_packet_clone(struct softhca_packet *packet, gfp_t gfp)
{
	/* A slice would pass for a packet that some sender's credits limit. */
	if (!packet->ops)
		return softhca_packet_copy(packet, gfp);
	return softhca_packet_slice(packet, 0, packet->length, gfp);
}

void softhca_packet_free(struct softhca_packet *packet)
{
	if (refcount_read(&packet->users) && !refcount_dec_and_test(&packet->users))
		return;

	if (packet->ops)
		packet->ops->free(packet);
	else
		kfree(packet);
}

/* The size of the headers after the BTH, in all of a run's @count packets. */
static __always_inline u32 extended_header_bytes(const struct softhca_packet *packet, u32 count)
{
	bool first = packet->flags & SOFTHCA_PKT_FIRST;
	bool last = packet->flags & SOFTHCA_PKT_LAST;
	u32 bytes = 0;

	if (packet->service == SOFTHCA_SERVICE_UD)
		bytes += IB_DETH_BYTES;
	else if (packet->service == SOFTHCA_SERVICE_XRC &&
		 !softhca_packet_is_response(packet))
		bytes += XRCETH_BYTES * count;

	if (packet->flags & (SOFTHCA_PKT_IMM | SOFTHCA_PKT_INVALIDATE))
		bytes += IMM_BYTES;

	switch (packet->op) {
	case SOFTHCA_PKT_WRITE:
		return bytes + first * RETH_BYTES;
	case SOFTHCA_PKT_READ:
	case SOFTHCA_PKT_ATOMIC_WRITE:
		return bytes + RETH_BYTES;
	case SOFTHCA_PKT_FLUSH:
		return bytes + FETH_BYTES + RETH_BYTES;
	case SOFTHCA_PKT_CMP_SWAP:
	case SOFTHCA_PKT_FETCH_ADD:
		return bytes + ATOMIC_ETH_BYTES;
	case SOFTHCA_PKT_READ_RESPONSE:
		return bytes + min_t(u32, first + last, count) * AETH_BYTES;
	case SOFTHCA_PKT_ACK:
		return bytes + AETH_BYTES;
	case SOFTHCA_PKT_ATOMIC_ACK:
		return bytes + AETH_BYTES + ATOMIC_ACK_ETH_BYTES;
	default:
		return bytes;
	}
}

u32 softhca_packet_wire_bytes(const struct softhca_packet *packet)
{
	u32 each = IB_LRH_BYTES + IB_BTH_BYTES + SOFTHCA_ICRC_BYTES;
	u32 count = softhca_packet_count(packet);

	if (packet->flags & SOFTHCA_PKT_GRH)
		each += IB_GRH_BYTES;

	return each * count + extended_header_bytes(packet, count) +
	       ALIGN(packet->length, 4);
}

void softhca_packet_set_grh(struct softhca_packet *packet,
			    const union ib_gid *sgid, const union ib_gid *dgid,
			    u32 flow_label, u8 traffic_class, u8 hop_limit)
{
	struct ib_grh *grh = &packet->grh;

	grh->version_tclass_flow =
		cpu_to_be32(GRH_VERSION << 28 | traffic_class << 20 |
			    (flow_label & IB_GRH_FLOWLABEL_MASK));
	/* Only a lone packet's length is ever seen: a run is cut up first. */
	grh->paylen = cpu_to_be16(IB_BTH_BYTES + extended_header_bytes(packet, 1) +
				  ALIGN(packet->length, 4) + SOFTHCA_ICRC_BYTES);
	grh->next_hdr = GRH_NEXT_HEADER_BTH;
	grh->hop_limit = hop_limit;
	grh->sgid = *sgid;
	grh->dgid = *dgid;
	packet->flags |= SOFTHCA_PKT_GRH;
}

// SPDX-License-Identifier: GPL-2.0
/* Allocating, copying and cutting packets. */

#include <linux/mm.h>
#include <linux/slab.h>

#include "fabric/packet.h"
#include "fabric/wire.h"

/* A queue may take one part in so many of the memory. */
#define QUEUE_SHARE 8

/* What only the last packet of a burst keeps. */
#define ENDING_FLAGS (SOFTHCA_PKT_LAST | SOFTHCA_PKT_IMM | SOFTHCA_PKT_INVALIDATE | \
		      SOFTHCA_PKT_SOLICITED | SOFTHCA_PKT_ACK_REQUEST)

/* Together with its packet, a whole burst's payload would take twice its size. */
static bool is_apart(u32 length)
{
	return unlikely(length > SOFTHCA_MAX_MTU);
}

struct softhca_packet *softhca_packet_alloc(u32 length, gfp_t gfp)
{
	size_t room = is_apart(length) ? 0 : max_t(size_t, length, SOFTHCA_SMALL_PAYLOAD);
	struct softhca_packet *packet;

	BUILD_BUG_ON(SOFTHCA_SMALL_PAYLOAD > 256);

	packet = kmalloc(sizeof(*packet) + room, gfp | __GFP_NOWARN);
	if (!packet)
		return NULL;
	softhca_packet_init(packet, length);
	if (!is_apart(length))
		return packet;

	/* A burst is never allocated by a caller that cannot sleep. */
	packet->data = kvmalloc(length, gfp | __GFP_NOWARN);
	if (packet->data)
		return packet;
	kfree(packet);
	return NULL;
}

static void free_payload(void *data)
{
	struct { struct rcu_head rcu; } *spent = data;

	/* vfree() may sleep. */
	if (is_vmalloc_addr(data))
		kvfree_rcu(spent, rcu);
	else
		kfree(data);
}

void softhca_packet_free(struct softhca_packet *packet, struct softhca_run *run)
{
	if (packet->lender)
		packet->lender->release(packet);
	softhca_packet_discharge(packet, run);

	if (is_apart(packet->length) && packet->data)
		free_payload(packet->data);
	kfree(packet);
}

void softhca_packet_free_list(struct list_head *packets, struct softhca_run *run)
{
	struct softhca_packet *packet, *next;

	list_for_each_entry_safe(packet, next, packets, node)
		softhca_packet_free(packet, run);
	INIT_LIST_HEAD(packets);
}

int softhca_packet_read(struct softhca_packet *packet, u32 offset, void *to, u32 length)
{
	if (!length)
		return 0;
	if (!packet->data)
		return packet->lender->read(packet, offset, to, length);
	memcpy(to, packet->data + offset, length);
	return 0;
}

static struct softhca_packet *copy_part(struct softhca_packet *packet, u32 offset, u32 length,
					gfp_t gfp)
{
	struct softhca_packet *copy = softhca_packet_alloc(length, gfp);

	if (!copy)
		return ERR_PTR(-ENOMEM);
	if (softhca_packet_read(packet, offset, copy->data, length)) {
		softhca_packet_free(copy, NULL);
		return ERR_PTR(-EFAULT);
	}
	copy->place = packet->place;
	copy->hints = packet->hints;
	copy->hdr = packet->hdr;
	if (packet->credits)
		softhca_packet_charge(copy, packet->credits);
	return copy;
}

struct softhca_packet *softhca_packet_copy(struct softhca_packet *packet, gfp_t gfp)
{
	return copy_part(packet, 0, packet->length, gfp);
}

int softhca_packet_cut(struct softhca_packet *burst, struct list_head *packets)
{
	u32 count = softhca_packet_count(burst), index, offset = 0;
	struct softhca_packet *packet;

	for (index = 0; index < count; index++, offset += packet->length) {
		bool last = index == count - 1;

		packet = copy_part(burst, offset, last ? burst->length - offset : burst->hints.mtu,
				   GFP_NOIO);
		if (IS_ERR(packet)) {
			softhca_packet_free_list(packets, NULL);
			return PTR_ERR(packet);
		}
		packet->hdr.psn = (burst->hdr.psn + index) & SOFTHCA_PSN_MASK;
		if (index)
			packet->hdr.flags &= ~SOFTHCA_PKT_FIRST;
		if (!last)
			packet->hdr.flags &= ~ENDING_FLAGS;
		list_add_tail(&packet->node, packets);
	}
	return 0;
}

int softhca_packet_encode(struct softhca_packet *packet, u8 *bytes)
{
	u32 start = softhca_wire_put_headers(bytes, &packet->hdr, packet->length);

	if (softhca_packet_read(packet, 0, bytes + start, packet->length))
		return -EFAULT;
	return softhca_wire_seal(bytes, start + packet->length);
}

int softhca_packet_recode(struct softhca_packet *packet)
{
	u8 *bytes = kmalloc(softhca_packet_wire_bytes(packet), GFP_NOIO | __GFP_NOWARN);
	u32 length;
	int start;

	if (!bytes)
		return -ENOMEM;
	start = softhca_wire_decode(bytes, softhca_packet_encode(packet, bytes), &packet->hdr,
				    &length);
	if (start >= 0 && WARN_ON_ONCE(length != packet->length))
		start = -EPROTO;
	if (start >= 0)
		memcpy(packet->data, bytes + start, length);
	packet->hints = (struct softhca_hints){
		.origin = packet->hints.origin,
		.not_before = packet->hints.not_before,
	};
	kfree(bytes);
	return min(start, 0);
}

void softhca_packet_set_grh(struct softhca_packet *packet,
			    const union ib_gid *sgid, const union ib_gid *dgid,
			    u32 flow_label, u8 traffic_class, u8 hop_limit)
{
	struct ib_grh *grh = &packet->hdr.grh;

	packet->hdr.flags |= SOFTHCA_PKT_GRH;
	grh->version_tclass_flow = cpu_to_be32(SOFTHCA_GRH_VERSION << 28 | traffic_class << 20 |
					       (flow_label & IB_GRH_FLOWLABEL_MASK));
	/* Only a lone packet's length is ever seen: a burst is cut up first. */
	grh->paylen = cpu_to_be16(softhca_wire_bytes(&packet->hdr, packet->length, 1) -
				  SOFTHCA_LRH_BYTES - SOFTHCA_GRH_BYTES);
	grh->next_hdr = SOFTHCA_GRH_NEXT_HEADER;
	grh->hop_limit = hop_limit;
	grh->sgid = *sgid;
	grh->dgid = *dgid;
}

size_t softhca_packet_footprint(const struct softhca_packet *packet)
{
	/* For the packet, its keeper's record of it, and a share of its sender. */
	return SZ_1K + (packet->data ? packet->length : 0);
}

bool softhca_queue_has_room(size_t footprints)
{
	return footprints >> PAGE_SHIFT < totalram_pages() / QUEUE_SHARE;
}

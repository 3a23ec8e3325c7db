/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A packet in memory: its headers, its payload, and hints that a wire would not
 * carry. The engine is right without the hints, which the parameter "wire" removes.
 */
#ifndef SOFTHCA_FABRIC_PACKET_H
#define SOFTHCA_FABRIC_PACKET_H

#include <linux/ktime.h>
#include <linux/list.h>
#include <linux/llist.h>
#include <linux/uidgid.h>

#include "fabric/headers.h"

/* The most payload that one packet stands for. */
#define SOFTHCA_MAX_BURST 65536U

struct softhca_packet;
struct softhca_port;
struct softhca_run;

/*
 * Link-level flow control. A packet holds one of its sender's credits until it is
 * consumed where it ends, however long it has waited on the way.
 * A sender that has none left waits. Each copy of a packet takes one more.
 */
struct softhca_credits {
	atomic_t taken;
	/* Lower ->taken by one. A sender that was waiting joins @run. Does not sleep. */
	void (*give_back)(struct softhca_credits *credits, struct softhca_run *run);
};

/* For a payload that is still in its sender's memory. Neither sleeps. */
struct softhca_lender {
	/* Fails once the sender has withdrawn it. The packet then counts as never sent. */
	int (*read)(struct softhca_packet *packet, u32 offset, void *to, u32 length);
	void (*release)(struct softhca_packet *packet);
};

/* Which QP of this host sent a packet. It keeps users apart, so only a remote cable drops it. */
struct softhca_origin {
	u32 qp;
	kuid_t user;			/* invalid for a kernel consumer */
	bool known;
};

/* All zero if nothing is known. */
struct softhca_hints {
	/*
	 * The sender's path MTU. A longer payload makes the packet a burst: it stands
	 * for the packets, with consecutive PSNs, into which it would be cut.
	 */
	u16 mtu;
	u32 vendor_err;			/* why a NAK was sent */
	struct softhca_origin origin;
	ktime_t not_before;		/* when its static rate lets it onto a timed link */
};

/* Where a packet is. This is the fabric's own. */
struct softhca_place {
	struct softhca_port *port;
	u8 ingress;			/* the port by which it entered that port's node */
	u8 hops;
	bool leaving : 1;		/* by that port; otherwise it has arrived there */
	bool seen : 1;			/* by that port's rules and captures */
	bool waited : 1;		/* for that port's link, which is timed */
	bool loopback : 1;		/* it turns round at the next port */
	bool duplicate : 1;		/* a rule made it, and none copies it again */
};

struct softhca_packet {
	union {				/* its current holder's */
		struct list_head node;
		struct llist_node link;
	};
	struct softhca_credits *credits;	/* or NULL */
	const struct softhca_lender *lender;	/* if it has no data */
	void *data;
	u32 length;
	struct softhca_place place;
	struct softhca_hints hints;
	struct softhca_headers hdr;
};

/* Every packet that owns its payload has room for so much. */
#define SOFTHCA_SMALL_PAYLOAD (256 - sizeof(struct softhca_packet))

/* Whether it has just that room. Once its credit is back, it can serve as a new packet. */
static inline bool softhca_packet_is_small(const struct softhca_packet *packet)
{
	return packet->length <= SOFTHCA_SMALL_PAYLOAD && !packet->lender;
}

/* Zero it, for @length bytes that follow it. */
static inline void softhca_packet_init(struct softhca_packet *packet, u32 length)
{
	*packet = (struct softhca_packet){ .data = packet + 1, .length = length };
}

/* How many packets @length bytes make at @mtu, a power of two. */
static inline u32 softhca_packets_in(u32 length, u32 mtu)
{
	return length ? ((length - 1) >> __ffs(mtu)) + 1 : 1;
}

/* How many packets on the wire @packet stands for. */
static inline u32 softhca_packet_count(const struct softhca_packet *packet)
{
	return packet->hints.mtu ? softhca_packets_in(packet->length, packet->hints.mtu) : 1;
}

/* Their total size, LRH to ICRC. */
static __always_inline u32 softhca_packet_wire_bytes(const struct softhca_packet *packet)
{
	return softhca_wire_bytes(&packet->hdr, packet->length, softhca_packet_count(packet));
}

static inline bool softhca_packet_is_smp(const struct softhca_packet *packet)
{
	return packet->hdr.vl == SOFTHCA_MANAGEMENT_VL;
}

/* @credits is its sender's, or that of a packet that the caller holds. */
static inline void softhca_packet_charge(struct softhca_packet *packet,
					 struct softhca_credits *credits)
{
	atomic_inc(&credits->taken);
	packet->credits = credits;
}

/*
 * Credits do not bound a queue: packets outlive their QPs, and a multicast multiplies. So
 * whoever keeps packets for long adds up their footprints, and drops what would not fit.
 */
size_t softhca_packet_footprint(const struct softhca_packet *packet);
bool softhca_queue_has_room(size_t footprints);

/* Copy out payload, be it owned or borrowed. */
int softhca_packet_read(struct softhca_packet *packet, u32 offset, void *to, u32 length);

/* Zeroed, with @length bytes at ->data for the caller to fill. */
struct softhca_packet *softhca_packet_alloc(u32 length, gfp_t gfp);
/* A sender that waits for the credit joins @run, which may be NULL. Does not sleep. */
void softhca_packet_free(struct softhca_packet *packet, struct softhca_run *run);
void softhca_packet_free_list(struct list_head *packets, struct softhca_run *run);

/* Give its credit back early. */
static inline void softhca_packet_discharge(struct softhca_packet *packet, struct softhca_run *run)
{
	struct softhca_credits *credits = packet->credits;

	packet->credits = NULL;
	if (credits)
		credits->give_back(credits, run);
}

/*
 * Whoever keeps a packet beyond the call that sent it keeps a copy, which owns its
 * payload. These fail with -ENOMEM, or with -EFAULT if the payload was withdrawn.
 */
struct softhca_packet *softhca_packet_copy(struct softhca_packet *packet, gfp_t gfp);
/* Add to the empty list @packets a copy of each packet that @burst stands for, or of none. */
int softhca_packet_cut(struct softhca_packet *burst, struct list_head *packets);
/* Write the bytes of a packet that is no burst. Returns their number. */
int softhca_packet_encode(struct softhca_packet *packet, u8 *bytes);
/* Encode a packet that owns its payload, and replace it by what decoding gives. */
int softhca_packet_recode(struct softhca_packet *packet);

/* Fill in the GRH and set its flag, once the other headers and the length are set. */
void softhca_packet_set_grh(struct softhca_packet *packet,
			    const union ib_gid *sgid, const union ib_gid *dgid,
			    u32 flow_label, u8 traffic_class, u8 hop_limit);

#endif /* SOFTHCA_FABRIC_PACKET_H */

/* SPDX-License-Identifier: GPL-2.0 */
/* An InfiniBand packet as parsed headers and a payload. */
#ifndef SOFTHCA_FABRIC_PACKET_H
#define SOFTHCA_FABRIC_PACKET_H

#include <linux/list.h>
#include <linux/llist.h>
#include <linux/refcount.h>
#include <linux/types.h>
#include <rdma/ib_verbs.h>

#define SOFTHCA_PSN_MASK 0xffffffU
#define SOFTHCA_MULTICAST_QPN 0xffffffU
#define SOFTHCA_PERMISSIVE_LID 0xffffU
#define SOFTHCA_MANAGEMENT_VL 15
#define SOFTHCA_ICRC_BYTES 4
/* The most payload that one packet stands for. */
#define SOFTHCA_MAX_RUN 65536U

/* The top three bits of a BTH opcode. */
enum softhca_service {
	SOFTHCA_SERVICE_RC = 0x00,
	SOFTHCA_SERVICE_UC = 0x20,
	SOFTHCA_SERVICE_UD = 0x60,
	SOFTHCA_SERVICE_XRC = 0xa0,
};

/* With the flags, these give the other five. Responses come last. */
enum softhca_packet_op {
	SOFTHCA_PKT_SEND,
	SOFTHCA_PKT_WRITE,
	SOFTHCA_PKT_READ,
	SOFTHCA_PKT_CMP_SWAP,
	SOFTHCA_PKT_FETCH_ADD,
	SOFTHCA_PKT_FLUSH,
	SOFTHCA_PKT_ATOMIC_WRITE,
	SOFTHCA_PKT_READ_RESPONSE,
	SOFTHCA_PKT_ACK,
	SOFTHCA_PKT_ATOMIC_ACK,
};

enum softhca_packet_flags {
	SOFTHCA_PKT_FIRST = BIT(0),	/* starts a message */
	SOFTHCA_PKT_LAST = BIT(1),	/* ends one; the next four need it */
	SOFTHCA_PKT_IMM = BIT(2),
	SOFTHCA_PKT_INVALIDATE = BIT(3),
	SOFTHCA_PKT_SOLICITED = BIT(4),
	SOFTHCA_PKT_ACK_REQUEST = BIT(5),	/* also ends a run without LAST */
	SOFTHCA_PKT_GRH = BIT(6),
};

struct softhca_packet;

/* For packets that their sender allocates and wants back. */
struct softhca_packet_ops {
	/*
	 * Copy out part of a borrowed payload; does not sleep. Fails once the
	 * sender has withdrawn it, and the packet then counts as never sent.
	 */
	int (*read)(struct softhca_packet *packet, u32 offset, void *to,
		    u32 length);
	void (*free)(struct softhca_packet *packet);
};

/*
 * A payload longer than @mtu makes the packet a run: it stands for the packets
 * of @mtu bytes, with consecutive PSNs, into which it would be cut.
 *
 * A packet with @ops uses up one of its sender's credits, and holds up the
 * sender's destruction. Whoever wants to keep it for long keeps a copy.
 */
struct softhca_packet {
	union {				/* its current holder's */
		struct list_head node;
		struct llist_node link;
	};
	const struct softhca_packet_ops *ops;
	void *data;			/* the payload, or NULL if borrowed */
	u32 length;
	u16 mtu;
	refcount_t users;		/* its holder and its slices; 0 until it is sliced */

	/* From here on, what softhca_packet_copy() copies. */
	struct_group(headers,
		u8 ingress;		/* the fabric's: the sender's switch port */
		u8 egress;		/* the fabric's: a directed route's next hop */
		u16 slid;
		u16 dlid;
		u16 pkey;
		u8 sl;
		u8 vl;
		u8 service;
		u8 op;
		u8 flags;
		u8 syndrome;		/* AETH */
		u32 msn;		/* AETH */
		u32 dest_qp;
		u32 psn;
		/* In the DETH; otherwise off the wire, for filters and traces. */
		u32 src_qp;
		u32 qkey;		/* DETH */
		u32 srq_num;		/* XRCETH */
		u32 imm;		/* ImmDt in network order; the IETH; the FETH */
		u32 vendor_err;		/* off the wire: why a NAK was sent */
		u32 rkey;		/* RETH, AtomicETH */
		u32 dma_length;		/* RETH */
		u64 va;			/* RETH, AtomicETH */
		u64 swap_add;		/* AtomicETH; the value in an AtomicAckETH */
		u64 compare;		/* AtomicETH */
		struct ib_grh grh;	/* complete, if SOFTHCA_PKT_GRH */
	);
};

static inline bool softhca_packet_is_response(const struct softhca_packet *packet)
{
	return packet->op >= SOFTHCA_PKT_READ_RESPONSE;
}

/* How many packets @length bytes make at @mtu, a power of two. */
static inline u32 softhca_packets_in(u32 length, u32 mtu)
{
	return length ? ((length - 1) >> __ffs(mtu)) + 1 : 1;
}

/* How many packets on the wire @packet stands for. */
static inline u32 softhca_packet_count(const struct softhca_packet *packet)
{
	return packet->mtu ? softhca_packets_in(packet->length, packet->mtu) : 1;
}

/* Their total size, LRH to ICRC. */
u32 softhca_packet_wire_bytes(const struct softhca_packet *packet);
/* Copy out payload, be it owned or borrowed. */
int softhca_packet_read(struct softhca_packet *packet, u32 offset, void *to,
			u32 length);

/* Zeroed headers, and @length bytes at ->data for the caller to fill. */
struct softhca_packet *softhca_packet_alloc(u32 length, gfp_t gfp);
/* A copy that owns its payload; NULL if out of memory or withdrawn. */
struct softhca_packet *softhca_packet_copy(struct softhca_packet *packet,
					   gfp_t gfp);
/*
 * A packet with the headers of @whole and part of its payload. Until it is freed it
 * keeps @whole, and so its sender's credit. NULL if out of memory or withdrawn.
 */
struct softhca_packet *softhca_packet_slice(struct softhca_packet *whole, u32 offset,
					    u32 length, gfp_t gfp);
/* For one more receiver of a multicast. Its sender waits for the slowest of them. */
struct softhca_packet *softhca_packet_clone(struct softhca_packet *packet, gfp_t gfp);
void softhca_packet_free(struct softhca_packet *packet);
/* Fill in ->grh and set the flag, once the other headers and length are set. */
void softhca_packet_set_grh(struct softhca_packet *packet,
			    const union ib_gid *sgid, const union ib_gid *dgid,
			    u32 flow_label, u8 traffic_class, u8 hop_limit);

#endif /* SOFTHCA_FABRIC_PACKET_H */

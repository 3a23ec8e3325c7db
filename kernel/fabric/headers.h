/* SPDX-License-Identifier: GPL-2.0 */
/* The header fields of an InfiniBand packet, and nothing else. */
#ifndef SOFTHCA_FABRIC_HEADERS_H
#define SOFTHCA_FABRIC_HEADERS_H

#include <linux/types.h>
#include <rdma/ib_verbs.h>
#include <softhca/control.h>

#define SOFTHCA_PSN_MASK 0xffffffU
#define SOFTHCA_MULTICAST_QPN 0xffffffU
#define SOFTHCA_MULTICAST_LID_BASE 0xc000U
#define SOFTHCA_UNICAST_LIDS SOFTHCA_MULTICAST_LID_BASE
#define SOFTHCA_PERMISSIVE_LID 0xffffU
#define SOFTHCA_MANAGEMENT_VL 15
#define SOFTHCA_MAX_MTU 4096U

enum softhca_header_bytes {
	SOFTHCA_LRH_BYTES = 8,
	SOFTHCA_GRH_BYTES = 40,
	SOFTHCA_BTH_BYTES = 12,
	SOFTHCA_DETH_BYTES = 8,
	SOFTHCA_XRCETH_BYTES = 4,
	SOFTHCA_FETH_BYTES = 4,
	SOFTHCA_RETH_BYTES = 16,
	SOFTHCA_ATOMIC_ETH_BYTES = 28,
	SOFTHCA_AETH_BYTES = 4,
	SOFTHCA_ATOMIC_ACK_ETH_BYTES = 8,
	SOFTHCA_IMM_BYTES = 4,
	SOFTHCA_ICRC_BYTES = 4,
	/* An XRC atomic with a GRH has the longest headers. */
	SOFTHCA_MAX_HEADER_BYTES = SOFTHCA_LRH_BYTES + SOFTHCA_GRH_BYTES + SOFTHCA_BTH_BYTES +
				   SOFTHCA_XRCETH_BYTES + SOFTHCA_ATOMIC_ETH_BYTES,
};

/* The top three bits of a BTH opcode. */
enum softhca_service {
	SOFTHCA_SERVICE_RC = 0x00,
	SOFTHCA_SERVICE_UC = 0x20,
	SOFTHCA_SERVICE_UD = 0x60,
	SOFTHCA_SERVICE_XRC = 0xa0,
};

/* With enum softhca_packet_op, the first four give the other five bits. */
enum softhca_packet_flags {
	SOFTHCA_PKT_FIRST = 1 << 0,		/* starts a message */
	SOFTHCA_PKT_LAST = 1 << 1,		/* ends one; the next three need it */
	SOFTHCA_PKT_IMM = 1 << 2,
	SOFTHCA_PKT_INVALIDATE = 1 << 3,
	SOFTHCA_PKT_SOLICITED = 1 << 4,
	SOFTHCA_PKT_PAGING = SOFTHCA_PKT_SOLICITED,	/* in an RNR NAK: a page is on its way */
	SOFTHCA_PKT_ACK_REQUEST = 1 << 5,
	SOFTHCA_PKT_GRH = 1 << 6,
	SOFTHCA_PKT_ARMED = 1 << 7,		/* MigReq is clear */
};

/* A field of a header that the packet does not have is 0. */
struct softhca_headers {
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
	u32 src_qp;		/* DETH */
	u32 qkey;		/* DETH */
	u32 srq_num;		/* XRCETH */
	u32 imm;		/* ImmDt in network order; the IETH; the FETH */
	u32 rkey;		/* RETH, AtomicETH */
	u32 dma_length;		/* RETH */
	u64 va;			/* RETH, AtomicETH */
	u64 swap_add;		/* AtomicETH; the value in an AtomicAckETH */
	u64 compare;		/* AtomicETH */
	struct ib_grh grh;	/* complete, if SOFTHCA_PKT_GRH */
};

static inline bool softhca_is_multicast(u16 lid)
{
	return lid >= SOFTHCA_MULTICAST_LID_BASE && lid != SOFTHCA_PERMISSIVE_LID;
}

static inline bool softhca_is_response(const struct softhca_headers *hdr)
{
	return hdr->op >= SOFTHCA_PKT_READ_RESPONSE;
}

/* A SEND or a WRITE, which may have several packets. */
static inline bool softhca_is_message(const struct softhca_headers *hdr)
{
	return hdr->op == SOFTHCA_PKT_SEND || hdr->op == SOFTHCA_PKT_WRITE;
}

/* The size of the headers after the BTH, in all of a burst's @count packets. */
static __always_inline u32 softhca_extended_bytes(const struct softhca_headers *hdr, u32 count)
{
	bool first = hdr->flags & SOFTHCA_PKT_FIRST;
	bool last = hdr->flags & SOFTHCA_PKT_LAST;
	u32 bytes = 0;

	if (hdr->service == SOFTHCA_SERVICE_UD)
		bytes += SOFTHCA_DETH_BYTES;
	else if (hdr->service == SOFTHCA_SERVICE_XRC && !softhca_is_response(hdr))
		bytes += SOFTHCA_XRCETH_BYTES * count;
	if (hdr->flags & (SOFTHCA_PKT_IMM | SOFTHCA_PKT_INVALIDATE))
		bytes += SOFTHCA_IMM_BYTES;

	switch (hdr->op) {
	case SOFTHCA_PKT_WRITE:
		return bytes + first * SOFTHCA_RETH_BYTES;
	case SOFTHCA_PKT_READ:
	case SOFTHCA_PKT_ATOMIC_WRITE:
		return bytes + SOFTHCA_RETH_BYTES;
	case SOFTHCA_PKT_FLUSH:
		return bytes + SOFTHCA_FETH_BYTES + SOFTHCA_RETH_BYTES;
	case SOFTHCA_PKT_CMP_SWAP:
	case SOFTHCA_PKT_FETCH_ADD:
		return bytes + SOFTHCA_ATOMIC_ETH_BYTES;
	case SOFTHCA_PKT_READ_RESPONSE:
		return bytes + min_t(u32, first + last, count) * SOFTHCA_AETH_BYTES;
	case SOFTHCA_PKT_ACK:
		return bytes + SOFTHCA_AETH_BYTES;
	case SOFTHCA_PKT_ATOMIC_ACK:
		return bytes + SOFTHCA_AETH_BYTES + SOFTHCA_ATOMIC_ACK_ETH_BYTES;
	default:
		return bytes;
	}
}

/* The size, LRH to ICRC, of the @count packets that carry @length bytes. */
static __always_inline u32 softhca_wire_bytes(const struct softhca_headers *hdr, u32 length,
					      u32 count)
{
	u32 each = SOFTHCA_LRH_BYTES + SOFTHCA_BTH_BYTES + SOFTHCA_ICRC_BYTES;

	if (hdr->flags & SOFTHCA_PKT_GRH)
		each += SOFTHCA_GRH_BYTES;
	return each * count + softhca_extended_bytes(hdr, count) + ALIGN(length, 4);
}

#endif /* SOFTHCA_FABRIC_HEADERS_H */

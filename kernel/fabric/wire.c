// SPDX-License-Identifier: GPL-2.0
/* InfiniBand's headers and the ICRC: volume 1, chapters 5, 7.8 and 9.2 of the specification. */

#include <linux/crc32.h>

#include "fabric/wire.h"

#define NEXT_HEADER_MASK 3
#define NEXT_HEADER_BTH 2
#define NEXT_HEADER_GRH 3
#define LRH_WORDS_MASK 0x7ff

#define BTH_SERVICE_MASK 0xe0
#define BTH_SOLICITED 0x80
#define BTH_MIGRATED 0x40
#define BTH_PAD_SHIFT 4
#define BTH_VERSION_MASK 0xf
#define BTH_ACK_REQUEST 0x80000000U
#define BTH_VARIANT_BYTE 4

#define FIRST SOFTHCA_PKT_FIRST
#define LAST SOFTHCA_PKT_LAST
#define ONLY (FIRST | LAST)
#define OPCODE_FLAGS (ONLY | SOFTHCA_PKT_IMM | SOFTHCA_PKT_INVALIDATE)

/* Each of these has the opcodes of those after it too. */
enum opcode_set { NOBODY, RELIABLE, CONNECTED, EVERYBODY };

static const struct opcode {
	u8 op;
	u8 flags;
	u8 set;
} opcodes[32] = {
	[0x00] = { SOFTHCA_PKT_SEND, FIRST, CONNECTED },
	[0x01] = { SOFTHCA_PKT_SEND, 0, CONNECTED },
	[0x02] = { SOFTHCA_PKT_SEND, LAST, CONNECTED },
	[0x03] = { SOFTHCA_PKT_SEND, LAST | SOFTHCA_PKT_IMM, CONNECTED },
	[0x04] = { SOFTHCA_PKT_SEND, ONLY, EVERYBODY },
	[0x05] = { SOFTHCA_PKT_SEND, ONLY | SOFTHCA_PKT_IMM, EVERYBODY },
	[0x06] = { SOFTHCA_PKT_WRITE, FIRST, CONNECTED },
	[0x07] = { SOFTHCA_PKT_WRITE, 0, CONNECTED },
	[0x08] = { SOFTHCA_PKT_WRITE, LAST, CONNECTED },
	[0x09] = { SOFTHCA_PKT_WRITE, LAST | SOFTHCA_PKT_IMM, CONNECTED },
	[0x0a] = { SOFTHCA_PKT_WRITE, ONLY, CONNECTED },
	[0x0b] = { SOFTHCA_PKT_WRITE, ONLY | SOFTHCA_PKT_IMM, CONNECTED },
	[0x0c] = { SOFTHCA_PKT_READ, ONLY, RELIABLE },
	[0x0d] = { SOFTHCA_PKT_READ_RESPONSE, FIRST, RELIABLE },
	[0x0e] = { SOFTHCA_PKT_READ_RESPONSE, 0, RELIABLE },
	[0x0f] = { SOFTHCA_PKT_READ_RESPONSE, LAST, RELIABLE },
	[0x10] = { SOFTHCA_PKT_READ_RESPONSE, ONLY, RELIABLE },
	[0x11] = { SOFTHCA_PKT_ACK, ONLY, RELIABLE },
	[0x12] = { SOFTHCA_PKT_ATOMIC_ACK, ONLY, RELIABLE },
	[0x13] = { SOFTHCA_PKT_CMP_SWAP, ONLY, RELIABLE },
	[0x14] = { SOFTHCA_PKT_FETCH_ADD, ONLY, RELIABLE },
	[0x16] = { SOFTHCA_PKT_SEND, LAST | SOFTHCA_PKT_INVALIDATE, RELIABLE },
	[0x17] = { SOFTHCA_PKT_SEND, ONLY | SOFTHCA_PKT_INVALIDATE, RELIABLE },
	[0x1c] = { SOFTHCA_PKT_FLUSH, ONLY, RELIABLE },
	[0x1d] = { SOFTHCA_PKT_ATOMIC_WRITE, ONLY, RELIABLE },
};

static bool service_has(u8 service, const struct opcode *opcode)
{
	switch (service) {
	case SOFTHCA_SERVICE_RC:
	case SOFTHCA_SERVICE_XRC:
		return opcode->set >= RELIABLE;
	case SOFTHCA_SERVICE_UC:
		return opcode->set >= CONNECTED;
	case SOFTHCA_SERVICE_UD:
		return opcode->set >= EVERYBODY;
	default:
		return false;
	}
}

/* If there is none, the result is a reserved opcode, which the receiver refuses. */
static u8 opcode_of(const struct softhca_headers *hdr)
{
	u8 code;

	for (code = 0; code < ARRAY_SIZE(opcodes) - 1; code++) {
		if (opcodes[code].set && opcodes[code].op == hdr->op &&
		    opcodes[code].flags == (hdr->flags & OPCODE_FLAGS))
			break;
	}
	return hdr->service | code;
}

/* A place in a packet's bytes. The same walk over the headers writes them, or reads them. */
struct cursor {
	u8 *to;
	const u8 *from;
};

static void move(struct cursor *cursor, void *field, size_t size)
{
	if (cursor->to) {
		memcpy(cursor->to, field, size);
		cursor->to += size;
	} else {
		memcpy(field, cursor->from, size);
		cursor->from += size;
	}
}

static u32 move32(struct cursor *cursor, u32 value)
{
	__be32 big = cpu_to_be32(value);

	move(cursor, &big, sizeof(big));
	return be32_to_cpu(big);
}

static u64 move64(struct cursor *cursor, u64 value)
{
	__be64 big = cpu_to_be64(value);

	move(cursor, &big, sizeof(big));
	return be64_to_cpu(big);
}

static void move_request_headers(struct cursor *cursor, struct softhca_headers *hdr)
{
	if (hdr->service == SOFTHCA_SERVICE_UD) {
		hdr->qkey = move32(cursor, hdr->qkey);
		hdr->src_qp = move32(cursor, hdr->src_qp) & SOFTHCA_MULTICAST_QPN;
	} else if (hdr->service == SOFTHCA_SERVICE_XRC) {
		hdr->srq_num = move32(cursor, hdr->srq_num);
	}
	if (hdr->op == SOFTHCA_PKT_FLUSH)
		hdr->imm = move32(cursor, hdr->imm);

	if (hdr->op != SOFTHCA_PKT_SEND && hdr->flags & FIRST) {
		hdr->va = move64(cursor, hdr->va);
		hdr->rkey = move32(cursor, hdr->rkey);
		if (hdr->op == SOFTHCA_PKT_CMP_SWAP || hdr->op == SOFTHCA_PKT_FETCH_ADD) {
			hdr->swap_add = move64(cursor, hdr->swap_add);
			hdr->compare = move64(cursor, hdr->compare);
		} else {
			hdr->dma_length = move32(cursor, hdr->dma_length);
		}
	}

	if (hdr->flags & SOFTHCA_PKT_IMM)
		move(cursor, &hdr->imm, sizeof(hdr->imm));
	else if (hdr->flags & SOFTHCA_PKT_INVALIDATE)
		hdr->imm = move32(cursor, hdr->imm);
}

static void move_response_headers(struct cursor *cursor, struct softhca_headers *hdr)
{
	u32 aeth = (u32)hdr->syndrome << 24 | hdr->msn;

	/* Only the middle of a READ's responses has no AETH. */
	if (hdr->flags & ONLY) {
		aeth = move32(cursor, aeth);
		hdr->syndrome = aeth >> 24;
		hdr->msn = aeth & SOFTHCA_PSN_MASK;
	}
	if (hdr->op == SOFTHCA_PKT_ATOMIC_ACK)
		hdr->swap_add = move64(cursor, hdr->swap_add);
}

/* softhca_extended_bytes() says how many bytes this takes. */
static void move_extended_headers(struct cursor *cursor, struct softhca_headers *hdr)
{
	if (softhca_is_response(hdr))
		move_response_headers(cursor, hdr);
	else
		move_request_headers(cursor, hdr);
}

u32 softhca_wire_put_headers(u8 *bytes, const struct softhca_headers *headers, u32 length)
{
	u32 size = softhca_wire_bytes(headers, length, 1);
	u32 bth_flags = (-length & 3) << BTH_PAD_SHIFT;
	bool global = headers->flags & SOFTHCA_PKT_GRH;
	struct softhca_headers hdr = *headers;
	struct cursor cursor = { .to = bytes };

	move32(&cursor, (u32)hdr.vl << 28 | (hdr.sl & 0xf) << 20 |
			(global ? NEXT_HEADER_GRH : NEXT_HEADER_BTH) << 16 | hdr.dlid);
	move32(&cursor, (size / 4 & LRH_WORDS_MASK) << 16 | hdr.slid);
	if (global) {
		/* A packet that was cut from a burst still has the burst's length there. */
		hdr.grh.paylen = cpu_to_be16(size - SOFTHCA_LRH_BYTES - SOFTHCA_GRH_BYTES);
		move(&cursor, &hdr.grh, sizeof(hdr.grh));
	}

	if (hdr.flags & SOFTHCA_PKT_SOLICITED)
		bth_flags |= BTH_SOLICITED;
	if (!(hdr.flags & SOFTHCA_PKT_ARMED))
		bth_flags |= BTH_MIGRATED;
	move32(&cursor, (u32)opcode_of(&hdr) << 24 | bth_flags << 16 | hdr.pkey);
	move32(&cursor, hdr.dest_qp);
	move32(&cursor, hdr.psn | (hdr.flags & SOFTHCA_PKT_ACK_REQUEST ? BTH_ACK_REQUEST : 0));

	move_extended_headers(&cursor, &hdr);
	return cursor.to - bytes;
}

/* Where the BTH starts, by the LRH. */
static u32 bth_offset(const u8 *bytes)
{
	bool global = (bytes[1] & NEXT_HEADER_MASK) == NEXT_HEADER_GRH;

	return SOFTHCA_LRH_BYTES + global * SOFTHCA_GRH_BYTES;
}

/* What a switch or a router may change counts as all ones. */
static __le32 icrc(const u8 *bytes, u32 size)
{
	u8 headers[SOFTHCA_LRH_BYTES + SOFTHCA_GRH_BYTES + SOFTHCA_BTH_BYTES];
	u32 bth = bth_offset(bytes), masked = bth + SOFTHCA_BTH_BYTES;
	u8 *grh = headers + SOFTHCA_LRH_BYTES;

	memcpy(headers, bytes, masked);
	headers[0] |= 0xf0;
	headers[bth + BTH_VARIANT_BYTE] = U8_MAX;
	if (masked == sizeof(headers)) {
		memset(headers, U8_MAX, SOFTHCA_LRH_BYTES);
		/* The traffic class and the flow label follow the version. */
		grh[0] |= 0x0f;
		memset(grh + 1, U8_MAX, 3);
		grh[offsetof(struct ib_grh, hop_limit)] = U8_MAX;
	}
	return cpu_to_le32(~crc32_le(crc32_le(U32_MAX, headers, masked), bytes + masked,
				     size - masked));
}

u32 softhca_wire_seal(u8 *bytes, u32 size)
{
	u32 padded = ALIGN(size, 4);
	__le32 crc;

	memset(bytes + size, 0, padded - size);
	crc = icrc(bytes, padded);
	memcpy(bytes + padded, &crc, sizeof(crc));
	return padded + sizeof(crc);
}

static int get_route_headers(struct cursor *cursor, struct softhca_headers *hdr)
{
	u32 word = move32(cursor, 0), next_header = word >> 16 & NEXT_HEADER_MASK;

	hdr->vl = word >> 28;
	hdr->sl = word >> 20 & 0xf;
	hdr->dlid = word;
	hdr->slid = move32(cursor, 0);
	/* The link version is 0, and raw packets are not carried. */
	if (word >> 24 & 0xf || next_header < NEXT_HEADER_BTH)
		return -EPROTO;
	if (next_header == NEXT_HEADER_BTH)
		return 0;

	move(cursor, &hdr->grh, sizeof(hdr->grh));
	hdr->flags = SOFTHCA_PKT_GRH;
	if (be32_to_cpu(hdr->grh.version_tclass_flow) >> 28 != SOFTHCA_GRH_VERSION ||
	    hdr->grh.next_hdr != SOFTHCA_GRH_NEXT_HEADER)
		return -EPROTO;
	return 0;
}

static int get_bth(struct cursor *cursor, struct softhca_headers *hdr)
{
	u32 word = move32(cursor, 0), code = word >> 24, bth_flags = word >> 16;
	const struct opcode *opcode = &opcodes[code & ~BTH_SERVICE_MASK];

	hdr->service = code & BTH_SERVICE_MASK;
	hdr->op = opcode->op;
	hdr->flags |= opcode->flags;
	hdr->pkey = word;
	if (bth_flags & BTH_SOLICITED && opcode->flags & LAST)
		hdr->flags |= SOFTHCA_PKT_SOLICITED;
	if (!(bth_flags & BTH_MIGRATED))
		hdr->flags |= SOFTHCA_PKT_ARMED;
	hdr->dest_qp = move32(cursor, 0) & SOFTHCA_MULTICAST_QPN;

	word = move32(cursor, 0);
	hdr->psn = word & SOFTHCA_PSN_MASK;
	if (word & BTH_ACK_REQUEST)
		hdr->flags |= SOFTHCA_PKT_ACK_REQUEST;
	return service_has(hdr->service, opcode) && !(bth_flags & BTH_VERSION_MASK) ? 0 : -EPROTO;
}

int softhca_wire_get_headers(const u8 *bytes, u32 size, struct softhca_headers *hdr)
{
	struct cursor cursor = { .from = bytes };

	memset(hdr, 0, sizeof(*hdr));
	if (size < SOFTHCA_LRH_BYTES || size < bth_offset(bytes) + SOFTHCA_BTH_BYTES ||
	    get_route_headers(&cursor, hdr) || get_bth(&cursor, hdr) ||
	    size - (cursor.from - bytes) < softhca_extended_bytes(hdr, 1))
		return -EPROTO;

	move_extended_headers(&cursor, hdr);
	return cursor.from - bytes;
}

bool softhca_wire_allows(const struct softhca_headers *hdr, u32 length)
{
	if (hdr->service == SOFTHCA_SERVICE_UD)
		return length <= SOFTHCA_MAX_MTU;
	if (softhca_is_message(hdr) || hdr->op == SOFTHCA_PKT_READ_RESPONSE)
		return length || hdr->flags & LAST;
	return length == (hdr->op == SOFTHCA_PKT_ATOMIC_WRITE ? sizeof(u64) : 0);
}

int softhca_wire_decode(const u8 *bytes, u32 size, struct softhca_headers *hdr, u32 *length)
{
	int start = softhca_wire_get_headers(bytes, size, hdr);
	u32 trailer, words;
	__le32 crc;

	if (start < 0)
		return start;
	trailer = (bytes[bth_offset(bytes) + 1] >> BTH_PAD_SHIFT & 3) + SOFTHCA_ICRC_BYTES;
	words = (bytes[4] << 8 | bytes[5]) & LRH_WORDS_MASK;
	if (size != words * 4 || size - start < trailer)
		return -EPROTO;
	if (hdr->flags & SOFTHCA_PKT_GRH &&
	    be16_to_cpu(hdr->grh.paylen) != size - SOFTHCA_LRH_BYTES - SOFTHCA_GRH_BYTES)
		return -EPROTO;

	memcpy(&crc, bytes + size - sizeof(crc), sizeof(crc));
	if (crc != icrc(bytes, size - sizeof(crc)))
		return -EBADMSG;
	*length = size - start - trailer;
	return *length <= SOFTHCA_MAX_MTU && softhca_wire_allows(hdr, *length) ? start : -EPROTO;
}

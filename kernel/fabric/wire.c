// SPDX-License-Identifier: GPL-2.0
/* InfiniBand's headers and checksums. */

#include <linux/crc32.h>
#include <rdma/ib_pack.h>

#include "fabric/wire.h"

#define NEXT_HEADER_BTH 2
#define NEXT_HEADER_GRH 3
#define BTH_SOLICITED 0x80
#define BTH_MIGRATED 0x40
#define BTH_ACK_REQUEST BIT(31)
#define BTH_VARIANT_BYTE 4
/* x^16 + x^12 + x^3 + x + 1, lowest bit first. */
#define VCRC_POLYNOMIAL 0xd008

static u16 vcrc_table[256] __ro_after_init;

void softhca_wire_init(void)
{
	unsigned int byte, bit;

	for (byte = 0; byte < ARRAY_SIZE(vcrc_table); byte++) {
		u16 crc = byte;

		for (bit = 0; bit < BITS_PER_BYTE; bit++)
			crc = crc >> 1 ^ (crc & 1 ? VCRC_POLYNOMIAL : 0);
		vcrc_table[byte] = crc;
	}
}

static __le16 vcrc(const u8 *bytes, const u8 *end)
{
	u16 crc = U16_MAX;

	for (; bytes < end; bytes++)
		crc = crc >> 8 ^ vcrc_table[(u8)(crc ^ *bytes)];
	return cpu_to_le16(crc ^ U16_MAX);
}

/* What a switch or a router may change counts as all ones. */
static __le32 icrc(const u8 *bytes, const u8 *after_bth, const u8 *end)
{
	u8 headers[IB_LRH_BYTES + IB_GRH_BYTES + IB_BTH_BYTES];
	size_t size = after_bth - bytes;
	u8 *grh = headers + IB_LRH_BYTES;

	memcpy(headers, bytes, size);
	headers[0] |= 0xf0;
	headers[size - IB_BTH_BYTES + BTH_VARIANT_BYTE] = U8_MAX;
	if (size == sizeof(headers)) {
		memset(headers, U8_MAX, IB_LRH_BYTES);
		/* The traffic class and the flow label follow the version. */
		grh[0] |= 0x0f;
		memset(grh + 1, U8_MAX, 3);
		grh[offsetof(struct ib_grh, hop_limit)] = U8_MAX;
	}
	return cpu_to_le32(~crc32_le(crc32_le(U32_MAX, headers, size), after_bth, end - after_bth));
}

static u8 *put(u8 *at, const void *data, size_t size)
{
	memcpy(at, data, size);
	return at + size;
}

static u8 *put32(u8 *at, u32 value)
{
	__be32 big = cpu_to_be32(value);

	return put(at, &big, sizeof(big));
}

static u8 *put64(u8 *at, u64 value)
{
	return put32(put32(at, upper_32_bits(value)), lower_32_bits(value));
}

/* The opcodes of a SEND or a WRITE are in the same order, from @first on. */
static u8 message_opcode(u8 first, u8 flags)
{
	if (!(flags & SOFTHCA_PKT_LAST))
		return first + (flags & SOFTHCA_PKT_FIRST ? 0 : IB_OPCODE_SEND_MIDDLE);
	if (flags & SOFTHCA_PKT_INVALIDATE)
		return flags & SOFTHCA_PKT_FIRST ? IB_OPCODE_SEND_ONLY_WITH_INVALIDATE :
						   IB_OPCODE_SEND_LAST_WITH_INVALIDATE;
	return first + (flags & SOFTHCA_PKT_FIRST ? IB_OPCODE_SEND_ONLY : IB_OPCODE_SEND_LAST) +
	       !!(flags & SOFTHCA_PKT_IMM);
}

static u8 opcode_of(const struct softhca_packet *packet)
{
	bool first = packet->flags & SOFTHCA_PKT_FIRST;

	switch (packet->op) {
	case SOFTHCA_PKT_SEND:
		return message_opcode(IB_OPCODE_SEND_FIRST, packet->flags);
	case SOFTHCA_PKT_WRITE:
		return message_opcode(IB_OPCODE_RDMA_WRITE_FIRST, packet->flags);
	case SOFTHCA_PKT_READ:
		return IB_OPCODE_RDMA_READ_REQUEST;
	case SOFTHCA_PKT_CMP_SWAP:
		return IB_OPCODE_COMPARE_SWAP;
	case SOFTHCA_PKT_FETCH_ADD:
		return IB_OPCODE_FETCH_ADD;
	case SOFTHCA_PKT_FLUSH:
		return IB_OPCODE_FLUSH;
	case SOFTHCA_PKT_ATOMIC_WRITE:
		return IB_OPCODE_ATOMIC_WRITE;
	case SOFTHCA_PKT_READ_RESPONSE:
		if (packet->flags & SOFTHCA_PKT_LAST)
			return first ? IB_OPCODE_RDMA_READ_RESPONSE_ONLY :
				       IB_OPCODE_RDMA_READ_RESPONSE_LAST;
		return first ? IB_OPCODE_RDMA_READ_RESPONSE_FIRST :
			       IB_OPCODE_RDMA_READ_RESPONSE_MIDDLE;
	case SOFTHCA_PKT_ACK:
		return IB_OPCODE_ACKNOWLEDGE;
	default:
		return IB_OPCODE_ATOMIC_ACKNOWLEDGE;
	}
}

/* The LRH, and any GRH. */
static u8 *put_route(u8 *at, const struct softhca_packet *packet)
{
	bool global = packet->flags & SOFTHCA_PKT_GRH;
	u32 size = softhca_packet_wire_bytes(packet);
	struct ib_grh grh = packet->grh;

	at = put32(at, (u32)packet->vl << 28 | (packet->sl & 0xf) << 20 |
		       (global ? NEXT_HEADER_GRH : NEXT_HEADER_BTH) << 16 | packet->dlid);
	at = put32(at, size / 4 << 16 | packet->slid);
	if (!global)
		return at;

	/* A packet that was cut from a run still has the run's length there. */
	grh.paylen = cpu_to_be16(size - IB_LRH_BYTES - IB_GRH_BYTES);
	return put(at, &grh, sizeof(grh));
}

static u8 *put_bth(u8 *at, const struct softhca_packet *packet, u32 padding)
{
	u32 flags = BTH_MIGRATED | padding << 4;

	if (packet->flags & SOFTHCA_PKT_SOLICITED)
		flags |= BTH_SOLICITED;
	at = put32(at, (u32)(packet->service | opcode_of(packet)) << 24 | flags << 16 |
		       packet->pkey);
	at = put32(at, packet->dest_qp);
	return put32(at, packet->psn |
			 (packet->flags & SOFTHCA_PKT_ACK_REQUEST ? BTH_ACK_REQUEST : 0));
}

static u8 *put_request_headers(u8 *at, const struct softhca_packet *packet)
{
	if (packet->service == SOFTHCA_SERVICE_UD)
		at = put32(put32(at, packet->qkey), packet->src_qp);
	else if (packet->service == SOFTHCA_SERVICE_XRC)
		at = put32(at, packet->srq_num);

	if (packet->op == SOFTHCA_PKT_CMP_SWAP || packet->op == SOFTHCA_PKT_FETCH_ADD) {
		at = put32(put64(at, packet->va), packet->rkey);
		return put64(put64(at, packet->swap_add), packet->compare);
	}
	if (packet->op == SOFTHCA_PKT_FLUSH)
		at = put32(at, packet->imm);
	if (packet->op != SOFTHCA_PKT_SEND && packet->flags & SOFTHCA_PKT_FIRST)
		at = put32(put32(put64(at, packet->va), packet->rkey), packet->dma_length);

	if (packet->flags & SOFTHCA_PKT_IMM)
		return put(at, &packet->imm, sizeof(packet->imm));
	return packet->flags & SOFTHCA_PKT_INVALIDATE ? put32(at, packet->imm) : at;
}

static u8 *put_response_headers(u8 *at, const struct softhca_packet *packet)
{
	if (packet->op != SOFTHCA_PKT_READ_RESPONSE ||
	    packet->flags & (SOFTHCA_PKT_FIRST | SOFTHCA_PKT_LAST))
		at = put32(at, (u32)packet->syndrome << 24 | packet->msn);
	return packet->op == SOFTHCA_PKT_ATOMIC_ACK ? put64(at, packet->swap_add) : at;
}

int softhca_wire_encode(struct softhca_packet *packet, u8 *bytes, const u32 *noise)
{
	u32 padding = -packet->length & 3;
	u8 *after_bth, *at;
	__le32 invariant;
	__le16 variant;

	after_bth = put_bth(put_route(bytes, packet), packet, padding);
	at = softhca_packet_is_response(packet) ? put_response_headers(after_bth, packet) :
						  put_request_headers(after_bth, packet);
	if (softhca_packet_read(packet, 0, at, packet->length))
		return -EFAULT;
	memset(at + packet->length, 0, padding);
	at += packet->length + padding;

	invariant = icrc(bytes, after_bth, at);
	at = put(at, &invariant, sizeof(invariant));
	if (noise)
		after_bth[reciprocal_scale(*noise, at - after_bth)] ^= BIT(*noise % BITS_PER_BYTE);
	variant = vcrc(bytes, at);
	put(at, &variant, sizeof(variant));
	return 0;
}

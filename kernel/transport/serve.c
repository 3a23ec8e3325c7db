// SPDX-License-Identifier: GPL-2.0
/* What a connected QP's requests do to memory, once their turn has come. */

#include "check/check.h"
#include "objects/loan.h"
#include "transport/paging.h"
#include "transport/transport.h"

static struct softhca_key_use remote_use(struct softhca_qp *qp,
					 const struct softhca_target *target, u32 access)
{
	return (struct softhca_key_use){ qp->hca, target->pd, access, qp->number };
}

static enum softhca_outcome refuse_key(struct softhca_verdict *verdict)
{
	return softhca_refuse(verdict, SOFTHCA_NAK_ACCESS, IB_WC_SUCCESS);
}

/* Whether @packet is to come again after a page fault. It uses @buffer up to @end. */
static noinline bool pages_in(struct softhca_qp *qp, const struct softhca_packet *packet,
			      const struct softhca_buffer *buffer, u32 end,
			      const struct softhca_verdict *verdict)
{
	struct softhca_attempt attempt = { buffer, end, packet->hdr.psn };

	return softhca_page_in(qp, &qp->resp.fault, &attempt, &verdict->why);
}

/* If a reliable WRITE has an immediate and finds a receive, that receive reports the bad key. */
static enum softhca_outcome refuse_write(struct softhca_qp *qp,
					 const struct softhca_target *target, bool imm,
					 struct softhca_verdict *verdict)
{
	if (imm && softhca_qp_is_reliable(qp) && !softhca_receive_hold(qp, target, 0))
		return softhca_refuse(verdict, SOFTHCA_NAK_ACCESS, IB_WC_LOC_ACCESS_ERR);
	return refuse_key(verdict);
}

static enum softhca_outcome serve_send(struct softhca_qp *qp,
				       const struct softhca_target *target,
				       struct softhca_packet *packet, u32 skip,
				       struct softhca_verdict *verdict)
{
	u64 end = (u64)qp->resp.offset + packet->length - skip;
	struct softhca_buffer buffer;
	struct softhca_key_use use;

	if (softhca_receive_hold(qp, target, 0))
		return SOFTHCA_NOT_READY;
	if (unlikely(softhca_receive_buffer(qp, target, qp->resp.offset, packet->length - skip,
					    &buffer, &verdict->why)))
		return softhca_refuse(verdict, SOFTHCA_NAK_OPERATION, IB_WC_LOC_QP_OP_ERR);
	if (unlikely(end > min_t(u64, qp->sges.length, SOFTHCA_MAX_MESSAGE))) {
		softhca_because(&verdict->why, SOFTHCA_CAUSE_RECV_TOO_SMALL, 0, qp->sges.length);
		return softhca_refuse(verdict, SOFTHCA_NAK_INVALID, IB_WC_LOC_LEN_ERR);
	}

	switch (softhca_packet_place(packet, skip, &buffer, qp->resp.offset, &verdict->why)) {
	case SOFTHCA_COPIED:
		break;
	case SOFTHCA_BAD_SOURCE:
		return SOFTHCA_WITHDRAWN;
	case SOFTHCA_BAD_TARGET:
		if (pages_in(qp, packet, &buffer, end, verdict))
			return SOFTHCA_PAGING;
		return softhca_refuse(verdict, SOFTHCA_NAK_OPERATION, IB_WC_LOC_PROT_ERR);
	}

	if (packet->hdr.flags & SOFTHCA_PKT_INVALIDATE) {
		use = remote_use(qp, target, SOFTHCA_REMOTE_ACCESS);
		if (softhca_key_invalidate(&use, packet->hdr.imm, &verdict->why))
			return softhca_refuse(verdict, SOFTHCA_NAK_ACCESS, IB_WC_LOC_ACCESS_ERR);
	}
	return SOFTHCA_SERVED;
}

static enum softhca_outcome serve_write(struct softhca_qp *qp,
					const struct softhca_target *target,
					struct softhca_packet *packet, u32 skip,
					struct softhca_verdict *verdict)
{
	struct softhca_responder *resp = &qp->resp;
	u64 end = (u64)resp->offset + packet->length - skip;
	bool last = packet->hdr.flags & SOFTHCA_PKT_LAST;
	bool imm = packet->hdr.flags & SOFTHCA_PKT_IMM;
	struct softhca_buffer buffer = {
		.sges = &resp->remote,
		.count = 1,
		.use = remote_use(qp, target, IB_ACCESS_REMOTE_WRITE),
	};
	enum softhca_copy_result result;

	if (!resp->in_message) {
		if (unlikely(!(qp->attr.qp_access_flags & IB_ACCESS_REMOTE_WRITE)))
			return softhca_refuse_invalid(verdict, SOFTHCA_CAUSE_QP_ACCESS,
						      IB_ACCESS_REMOTE_WRITE);
		resp->remote = (struct softhca_sge){ packet->hdr.va, packet->hdr.dma_length, packet->hdr.rkey };
		/* A bad key changes no byte. A single copy checks by itself. */
		if ((!last || imm) && softhca_buffer_check(&buffer, &verdict->why))
			return refuse_write(qp, target, imm, verdict);
	}
	if (unlikely(last ? end != resp->remote.length : end >= resp->remote.length))
		return softhca_refuse_invalid(verdict, SOFTHCA_CAUSE_BAD_PACKET, 0);
	if (imm && softhca_receive_hold(qp, target, 0))
		return SOFTHCA_NOT_READY;

	if (softhca_is_checking(qp->hca)) {
		softhca_check_mapping(qp, 0, &buffer, resp->offset, packet->length - skip);
		result = softhca_place_late(packet, skip, &buffer, resp->offset, &verdict->why);
	} else {
		result = softhca_packet_place(packet, skip, &buffer, resp->offset, &verdict->why);
	}
	if (unlikely(result == SOFTHCA_BAD_TARGET))
		return pages_in(qp, packet, &buffer, resp->remote.length, verdict) ?
			SOFTHCA_PAGING : refuse_write(qp, target, imm, verdict);
	return result == SOFTHCA_COPIED ? SOFTHCA_SERVED : SOFTHCA_WITHDRAWN;
}

/* Take a SEND or WRITE packet, of which the first @skip bytes have been taken before. */
enum softhca_outcome softhca_serve_message(struct softhca_qp *qp,
					   const struct softhca_target *target,
					   struct softhca_packet *packet, u32 skip,
					   struct softhca_verdict *verdict)
{
	struct softhca_responder *resp = &qp->resp;
	bool first = packet->hdr.flags & SOFTHCA_PKT_FIRST && !skip;
	enum softhca_outcome outcome;

	if (unlikely(first == resp->in_message || (!first && packet->hdr.op != resp->op) ||
		     (resp->has_receive && packet->hdr.srq_num != resp->srq_num)))
		return softhca_refuse_invalid(verdict, SOFTHCA_CAUSE_BAD_PACKET, 0);
	if (first) {
		resp->op = packet->hdr.op;
		resp->offset = 0;
		resp->srq_num = packet->hdr.srq_num;
	}

	outcome = packet->hdr.op == SOFTHCA_PKT_SEND ? serve_send(qp, target, packet, skip, verdict) :
						   serve_write(qp, target, packet, skip, verdict);
	if (outcome != SOFTHCA_SERVED)
		return outcome;

	resp->offset += packet->length - skip;
	resp->in_message = !(packet->hdr.flags & SOFTHCA_PKT_LAST);
	if (!resp->in_message &&
	    (packet->hdr.op == SOFTHCA_PKT_SEND || packet->hdr.flags & SOFTHCA_PKT_IMM))
		softhca_receive_complete(qp, target, packet, resp->offset);
	return SOFTHCA_SERVED;
}

/* Only checks: the data is read for each response. */
enum softhca_outcome softhca_serve_read(struct softhca_qp *qp,
					const struct softhca_target *target,
					const struct softhca_packet *packet,
					struct softhca_verdict *verdict)
{
	struct softhca_sge sge = { packet->hdr.va, packet->hdr.dma_length, packet->hdr.rkey };
	struct softhca_buffer buffer = {
		.sges = &sge,
		.count = 1,
		.use = remote_use(qp, target, IB_ACCESS_REMOTE_READ),
	};

	if (unlikely(!(qp->attr.qp_access_flags & IB_ACCESS_REMOTE_READ)))
		return softhca_refuse_invalid(verdict, SOFTHCA_CAUSE_QP_ACCESS,
					      IB_ACCESS_REMOTE_READ);
	if (softhca_buffer_check(&buffer, &verdict->why))
		return refuse_key(verdict);
	if (softhca_buffer_check_pages(&buffer, 0, min(sge.length, SOFTHCA_MAX_BURST), &verdict->why))
		return pages_in(qp, packet, &buffer, sge.length, verdict) ? SOFTHCA_PAGING :
									     refuse_key(verdict);
	if (softhca_is_checking(qp->hca))
		softhca_check_mapping(qp, 0, &buffer, 0, sge.length);
	qp->resp.read_pd = target->pd;
	return SOFTHCA_SERVED;
}

static void keep_result(struct softhca_atomic_results *kept, u32 psn, u64 value)
{
	unsigned int index = kept->next++ % SOFTHCA_MAX_RD_ATOMIC;

	kept->psn[index] = psn;
	kept->value[index] = value;
	kept->count = min_t(u32, kept->count + 1, SOFTHCA_MAX_RD_ATOMIC);
}

/* Compare-and-swap, fetch-and-add and ATOMIC WRITE. */
enum softhca_outcome softhca_serve_atomic(struct softhca_qp *qp,
					  const struct softhca_target *target,
					  struct softhca_packet *packet,
					  struct softhca_verdict *verdict)
{
	bool write = packet->hdr.op == SOFTHCA_PKT_ATOMIC_WRITE;
	u32 access = write ? IB_ACCESS_REMOTE_WRITE : IB_ACCESS_REMOTE_ATOMIC;
	struct softhca_sge sge = { packet->hdr.va, sizeof(u64), packet->hdr.rkey };
	struct softhca_buffer word = { .sges = &sge, .count = 1 };
	u64 operand = packet->hdr.swap_add, original;

	word.use = remote_use(qp, target, access);
	if (unlikely(!(qp->attr.qp_access_flags & access) ||
		     !(qp->features & (write ? SOFTHCA_FEATURE_ATOMIC_WRITE :
					       SOFTHCA_FEATURE_ATOMICS))))
		return softhca_refuse_invalid(verdict, SOFTHCA_CAUSE_QP_ACCESS, access);
	if (write && (packet->length != sizeof(operand) ||
		      softhca_packet_read(packet, 0, &operand, sizeof(operand))))
		return softhca_refuse_invalid(verdict, SOFTHCA_CAUSE_BAD_PACKET, 0);

	if (softhca_key_atomic(&word.use, packet->hdr.rkey, packet->hdr.va,
			       packet->hdr.op == SOFTHCA_PKT_CMP_SWAP ? &packet->hdr.compare : NULL,
			       operand, write ? NULL : &original, &verdict->why)) {
		if (verdict->why.cause == SOFTHCA_CAUSE_MISALIGNED)
			return softhca_refuse(verdict, SOFTHCA_NAK_INVALID, IB_WC_SUCCESS);
		return pages_in(qp, packet, &word, sge.length, verdict) ? SOFTHCA_PAGING :
									   refuse_key(verdict);
	}
	if (softhca_is_checking(qp->hca))
		softhca_check_mapping(qp, 0, &word, 0, sge.length);
	if (!write)
		keep_result(&qp->resp.atomics, packet->hdr.psn, original);
	return SOFTHCA_SERVED;
}

/* Earlier writes are in coherent memory already, so only the rights are left to check. */
enum softhca_outcome softhca_serve_flush(struct softhca_qp *qp,
					 const struct softhca_target *target,
					 const struct softhca_packet *packet,
					 struct softhca_verdict *verdict)
{
	u32 types = SOFTHCA_FLUSH_GLOBAL | SOFTHCA_FLUSH_PERSISTENT, feth = packet->hdr.imm;
	u32 access = (feth & SOFTHCA_FLUSH_GLOBAL ? IB_ACCESS_FLUSH_GLOBAL : 0) |
		     (feth & SOFTHCA_FLUSH_PERSISTENT ? IB_ACCESS_FLUSH_PERSISTENT : 0);
	struct softhca_key_use use = remote_use(qp, target, access);
	struct softhca_region *region;
	int err = 0;

	if (!access || feth & ~(types | SOFTHCA_FLUSH_WHOLE_REGION))
		return softhca_refuse_invalid(verdict, SOFTHCA_CAUSE_BAD_FLUSH, feth);
	if (access & ~qp->attr.qp_access_flags || !(qp->features & SOFTHCA_FEATURE_FLUSH))
		return softhca_refuse_invalid(verdict, SOFTHCA_CAUSE_QP_ACCESS, access);

	region = softhca_key_enter(&use, packet->hdr.rkey, &verdict->why);
	if (!region)
		return refuse_key(verdict);
	if (!(feth & SOFTHCA_FLUSH_WHOLE_REGION))
		err = softhca_region_check_range(region, packet->hdr.va, packet->hdr.dma_length,
						 &verdict->why);
	softhca_gate_leave(&region->gate);
	/* Whoever sees the response must see those writes. */
	smp_mb();
	return err ? refuse_key(verdict) : SOFTHCA_SERVED;
}

// SPDX-License-Identifier: GPL-2.0
/*
 * A borrowed payload is a list of keys, looked up when it is copied. It can be
 * withdrawn at any time: by deregistering a region, or by stopping the QP, which
 * gives the memory back to its owner. The packet's credit keeps the QP's own memory.
 */

#include "objects/loan.h"

struct loan {
	struct softhca_packet packet;	/* first, since it is freed as one */
	struct softhca_qp *qp;
	bool response;
	u32 epoch;
	u32 offset;
	struct softhca_buffer source;
	struct softhca_sge sges[];
};

static struct loan *to_loan(struct softhca_packet *packet)
{
	return container_of(packet, struct loan, packet);
}

static enum softhca_copy_result loan_copy(struct loan *loan, u32 offset, u32 length,
					  const struct softhca_buffer *to, u32 to_offset,
					  struct softhca_why *why)
{
	enum softhca_copy_result result = SOFTHCA_BAD_SOURCE;
	struct softhca_loans *loans = &loan->qp->loans;

	if (!softhca_gate_enter(&loans->gate))
		return result;
	if (loan->epoch == loans->epoch) {
		result = softhca_buffer_copy(to, to_offset, &loan->source, loan->offset + offset,
					     length, why);
		if (unlikely(result == SOFTHCA_BAD_SOURCE) && loan->response)
			atomic_cmpxchg(&loans->withdrawn_response, 0,
				       loan->packet.hdr.psn | SOFTHCA_WITHDRAWN_PSN);
		else if (unlikely(result == SOFTHCA_BAD_SOURCE))
			atomic_set(&loans->withdrawn_request, 1);
	}
	softhca_gate_leave(&loans->gate);
	return result;
}

enum softhca_copy_result softhca_packet_place(struct softhca_packet *packet, u32 skip,
					      const struct softhca_buffer *to, u32 to_offset,
					      struct softhca_why *why)
{
	struct softhca_buffer owned = { .data = packet->data };
	u32 length = packet->length - skip;

	if (!length)
		return SOFTHCA_COPIED;
	if (packet->data)
		return softhca_buffer_copy(to, to_offset, &owned, skip, length, why);
	return loan_copy(to_loan(packet), skip, length, to, to_offset, why);
}

static int loan_read(struct softhca_packet *packet, u32 offset, void *to, u32 length)
{
	struct softhca_buffer buffer = { .data = to };
	struct softhca_why why;

	return loan_copy(to_loan(packet), offset, length, &buffer, 0, &why) ? -EFAULT : 0;
}

static void loan_release(struct softhca_packet *packet)
{
	struct loan *loan = to_loan(packet);

	/* Pairs with the responder's acquire: the copy, or its failure, is behind us. */
	if (loan->response)
		atomic_dec_return_release(&loan->qp->loans.responses);
}

struct softhca_packet *softhca_lend(struct softhca_qp *qp, const struct softhca_buffer *source,
				    u32 offset, u32 length, bool response)
{
	static const struct softhca_lender lender = { loan_read, loan_release };
	struct loan *loan;

	loan = kmalloc(struct_size(loan, sges, source->count), GFP_KERNEL | __GFP_NOWARN);
	if (!loan)
		return NULL;
	loan->packet = (struct softhca_packet){ .lender = &lender, .length = length };
	loan->qp = qp;
	loan->response = response;
	loan->epoch = qp->loans.epoch;
	loan->offset = offset;
	loan->source = *source;
	loan->source.sges = memcpy(loan->sges, source->sges, flex_array_size(loan, sges,
									     source->count));
	if (response)
		atomic_inc(&qp->loans.responses);
	return &loan->packet;
}

// SPDX-License-Identifier: GPL-2.0
/*
 * Starting a request. Its WQE is copied out of the ring, which user space can
 * write at any time, and only that copy is checked and used from then on.
 */

#include "check/check.h"
#include "transport/transport.h"

#define KNOWN_FLAGS (SOFTHCA_SEND_FENCE | SOFTHCA_SEND_SIGNALED | SOFTHCA_SEND_SOLICITED | \
		     SOFTHCA_SEND_INLINE | SOFTHCA_SEND_EXECUTED)

/* Copy what follows the WQE's header, by the copy of that header, and find its *@length. */
static int copy_payload(struct softhca_qp *qp, struct softhca_send_entry *wqe,
			struct softhca_send_entry *entry, u64 *length)
{
	bool is_inline = wqe->flags & SOFTHCA_SEND_INLINE;
	u32 size = is_inline ? wqe->inline_length : wqe->num_sge * sizeof(struct softhca_sge);

	*length = 0;
	if (!softhca_op_has_buffer(wqe->opcode))
		return 0;
	if (is_inline ? size > qp->sq.max_inline || softhca_op_fetches(wqe->opcode) :
			wqe->num_sge > qp->sq.max_sge)
		return -EINVAL;

	memcpy(softhca_send_payload(wqe), softhca_send_payload(entry), size);
	barrier();
	*length = is_inline ? size : softhca_sges_length(softhca_send_payload(wqe), wqe->num_sge);
	return 0;
}

int softhca_request_start(struct softhca_qp *qp, struct softhca_why *why)
{
	struct softhca_requester *req = &qp->req;
	struct softhca_send_entry *entry = softhca_sq_entry(qp, req->started);
	struct softhca_send_entry *wqe = softhca_sq_copy(qp, req->started);
	struct softhca_track *track = softhca_sq_track(qp, req->started);
	u64 length, limit = SOFTHCA_MAX_MESSAGE;

	*wqe = *entry;
	/* The compiler may not go back to the ring for what is in the copy. */
	barrier();
	track->opcode = wqe->opcode;
	track->flags = wqe->flags;

	if (unlikely(wqe->opcode >= SOFTHCA_OP_COUNT || !(qp->sq.opcodes & BIT(wqe->opcode))))
		return softhca_because(why, SOFTHCA_CAUSE_BAD_OPCODE, 0, wqe->opcode);
	if (unlikely(wqe->flags & ~KNOWN_FLAGS ||
		     (wqe->flags & SOFTHCA_SEND_EXECUTED && !softhca_op_is_atomic(wqe->opcode)) ||
		     copy_payload(qp, wqe, entry, &length)))
		return softhca_because(why, SOFTHCA_CAUSE_BAD_RING, 0, 0);

	if (qp->service == SOFTHCA_SERVICE_UD)
		limit = softhca_port_mtu(qp->port);
	if (unlikely(length > limit))
		return softhca_because(why, SOFTHCA_CAUSE_TOO_LONG, 0, length - limit);
	if (softhca_op_is_atomic(wqe->opcode) && length != sizeof(u64))
		return softhca_because(why, SOFTHCA_CAUSE_ATOMIC_LENGTH, 0, length);
	if (softhca_op_has_response(wqe->opcode) && !qp->attr.max_rd_atomic)
		return softhca_because(why, SOFTHCA_CAUSE_NO_RD_ATOMIC, 0, 0);

	if (unlikely(req->held))
		softhca_check_release(qp);
	track->length = length;
	track->psn = req->unused;
	if (!softhca_request_is_local(track))
		req->unused += softhca_packets_in(length, qp->mtu);
	req->started++;
	return 0;
}

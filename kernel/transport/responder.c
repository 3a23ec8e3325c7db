// SPDX-License-Identifier: GPL-2.0
/*
 * The sequence of a connected QP's requests. They are executed in order, one at a
 * time, however many the requester has outstanding.
 */

#include "check/check.h"
#include "objects/loan.h"
#include "transport/paging.h"
#include "transport/transport.h"

/* Then other QPs get their turn, the requester among them. */
#define RESPONSES_PER_STEP 8
/* Far more than one requester has outstanding. But each new QP brings credits of its own. */
#define MAX_BACKLOG 4096

/* How far @psn is ahead of @base; negative for a duplicate. */
static s32 psn_distance(u32 psn, u32 base)
{
	return sign_extend32(psn - base, 23);
}

/* The bytes for which a request takes PSNs. */
static u32 extent(const struct softhca_packet *packet)
{
	return packet->hdr.op == SOFTHCA_PKT_READ ? packet->hdr.dma_length : packet->length;
}

/* A message that fits one packet at both MTUs gives nothing away. Nor, on a wire, does a READ. */
static bool mtu_differs(const struct softhca_qp *qp, const struct softhca_packet *packet)
{
	bool last = packet->hdr.flags & SOFTHCA_PKT_LAST;
	u32 mtu = packet->hints.mtu;

	if (!mtu)
		return last ? packet->length > qp->mtu : packet->length != qp->mtu;
	return mtu != qp->mtu && (!last || extent(packet) > min(mtu, qp->mtu));
}

static __always_inline enum softhca_outcome serve(struct softhca_qp *qp,
						  struct softhca_packet *packet, u32 skip,
						  struct softhca_verdict *verdict)
{
	const struct softhca_headers *hdr = &packet->hdr;
	enum softhca_outcome outcome;
	struct softhca_target target;

	if (unlikely(mtu_differs(qp, packet)))
		return softhca_refuse_invalid(verdict, SOFTHCA_CAUSE_MTU_MISMATCH,
					      packet->hints.mtu ?: packet->length);
	if (unlikely(!softhca_target_enter(qp, hdr->srq_num, &target)))
		return softhca_refuse_invalid(verdict, SOFTHCA_CAUSE_NO_SRQ, hdr->srq_num);

	/* Only writes may overtake writes. */
	if (hdr->op != SOFTHCA_PKT_WRITE)
		softhca_flush_late(qp->hca);

	if (softhca_is_message(hdr))
		outcome = softhca_serve_message(qp, &target, packet, skip, verdict);
	else if (hdr->op == SOFTHCA_PKT_READ)
		outcome = softhca_serve_read(qp, &target, packet, verdict);
	else if (unlikely(hdr->op == SOFTHCA_PKT_FLUSH))
		outcome = softhca_serve_flush(qp, &target, packet, verdict);
	else
		outcome = softhca_serve_atomic(qp, &target, packet, verdict);

	softhca_target_leave(&target);
	return outcome;
}

static void fail(struct softhca_qp *qp, const struct softhca_verdict *verdict, u32 vendor_err)
{
	qp->resp.status = verdict->status;
	softhca_qp_fail(qp, vendor_err);
	/* An error that a receive reports needs no event. */
	if (verdict->status == IB_WC_SUCCESS)
		softhca_qp_raise(qp, verdict->syndrome == SOFTHCA_NAK_ACCESS ?
				     IB_EVENT_QP_ACCESS_ERR : IB_EVENT_QP_REQ_ERR);
}

static void take_duplicate(struct softhca_qp *qp, struct softhca_packet *packet,
			   struct softhca_run *run)
{
	enum softhca_outcome outcome = SOFTHCA_SERVED;
	struct softhca_responder *resp = &qp->resp;
	struct softhca_verdict verdict;
	u32 psn = packet->hdr.psn;

	softhca_count(qp->hca, SOFTHCA_COUNT_DUPLICATES);
	if (packet->hdr.op == SOFTHCA_PKT_READ)
		outcome = serve(qp, packet, 0, &verdict);
	if (outcome == SOFTHCA_SERVED) {
		softhca_answer(qp, packet, run);
		return;
	}

	if (outcome == SOFTHCA_PAGING ||
	    (resp->interruption && softhca_read_covers(qp, &packet->hdr, resp->interrupted_psn)))
		softhca_interrupt_read(qp, psn);
	/* The key may rightly be gone by now: only the requester knows if it matters. */
	if (outcome == SOFTHCA_PAGING)
		softhca_send_rnr_nak(qp, psn, SOFTHCA_CAUSE_NOT_MAPPED, run);
	else
		softhca_send_nak(qp, psn, verdict.syndrome,
				 softhca_cause_record(qp->uid, &verdict.why), run);
	softhca_consume(qp, packet, run);
}

static void reject(struct softhca_qp *qp, struct softhca_packet *packet,
		   enum softhca_outcome outcome, const struct softhca_verdict *verdict,
		   struct softhca_run *run)
{
	struct softhca_responder *resp = &qp->resp;
	u32 vendor_err;

	/* What follows this packet is dropped in silence until it comes again. */
	resp->nak_sent = true;
	if (outcome == SOFTHCA_NOT_READY) {
		softhca_send_rnr_nak(qp, resp->psn, SOFTHCA_CAUSE_NONE, run);
	} else if (outcome == SOFTHCA_PAGING) {
		softhca_send_rnr_nak(qp, resp->psn, SOFTHCA_CAUSE_NOT_MAPPED, run);
	} else if (outcome == SOFTHCA_REFUSED) {
		/* Failed first, so that whoever learns of the NAK finds it so. */
		vendor_err = softhca_cause_record(qp->uid, &verdict->why);
		fail(qp, verdict, vendor_err);
		softhca_send_nak(qp, resp->psn, verdict->syndrome, vendor_err, run);
	}
	softhca_consume(qp, packet, run);
}

static void ask_for_expected(struct softhca_qp *qp, struct softhca_packet *packet,
			     struct softhca_run *run)
{
	struct softhca_responder *resp = &qp->resp;

	if (!resp->nak_sent)
		softhca_send_nak(qp, resp->psn, SOFTHCA_NAK_SEQUENCE, 0, run);
	resp->nak_sent = true;
	softhca_consume(qp, packet, run);
}

/* Whether a READ response still borrows its payload. One that was withdrawn comes again. */
static bool is_lending(struct softhca_qp *qp)
{
	/* Pairs with the end of a loan. */
	bool lending = atomic_read_acquire(&qp->loans.responses);
	atomic_t *withdrawn = &qp->loans.withdrawn_response;

	if (unlikely(atomic_read(withdrawn)))
		softhca_interrupt_read(qp, atomic_xchg(withdrawn, 0) & SOFTHCA_PSN_MASK);
	return lending;
}

/* @reads counts those that the requester had outstanding at once. */
static enum softhca_outcome serve_next(struct softhca_qp *qp, struct softhca_packet *packet,
				       u32 skip, unsigned int reads, struct softhca_verdict *verdict)
{
	u8 depth = qp->attr.max_dest_rd_atomic;

	if (softhca_is_message(&packet->hdr))
		return serve(qp, packet, skip, verdict);
	if (unlikely(qp->resp.in_message || extent(packet) > SOFTHCA_MAX_MESSAGE))
		return softhca_refuse_invalid(verdict, SOFTHCA_CAUSE_BAD_PACKET, 0);
	if (unlikely(!depth))
		return softhca_refuse_invalid(verdict, SOFTHCA_CAUSE_NO_RD_ATOMIC, 0);
	if (unlikely(packet->hdr.op == SOFTHCA_PKT_READ && reads >= depth))
		return softhca_refuse_invalid(verdict, SOFTHCA_CAUSE_TOO_MANY_READS, depth);
	return serve(qp, packet, 0, verdict);
}

/*
 * False if the packet must wait for the READs before it. Their responses may not have
 * read their payload yet, which any other request could change, and failing would withdraw.
 */
static bool take_reliable(struct softhca_qp *qp, struct softhca_packet *packet,
			  unsigned int *reads, struct softhca_run *run)
{
	struct softhca_responder *resp = &qp->resp;
	const struct softhca_headers *hdr = &packet->hdr;
	u32 mtu = packet->hints.mtu ?: qp->mtu;
	s32 psns = softhca_packets_in(extent(packet), mtu);
	s32 ahead = psn_distance(hdr->psn, resp->psn);
	bool read = hdr->op == SOFTHCA_PKT_READ, lending = is_lending(qp);
	enum softhca_outcome outcome;
	struct softhca_verdict verdict;

	if (unlikely(ahead > 0)) {
		softhca_count(qp->hca, SOFTHCA_COUNT_OUT_OF_SEQUENCE);
		ask_for_expected(qp, packet, run);
		return true;
	}
	if (unlikely(ahead < 0) && (!softhca_is_message(hdr) || ahead + psns <= 0)) {
		take_duplicate(qp, packet, run);
		return true;
	}
	if (unlikely(resp->interruption == SOFTHCA_INTERRUPTED)) {
		resp->interruption = SOFTHCA_RESUMING;
		ask_for_expected(qp, packet, run);
		return true;
	}
	if (lending && !read)
		return false;

	outcome = serve_next(qp, packet, -ahead * mtu, *reads, &verdict);
	if (unlikely(outcome != SOFTHCA_SERVED)) {
		if (lending && outcome == SOFTHCA_REFUSED)
			return false;
		reject(qp, packet, outcome, &verdict, run);
		return true;
	}

	/* Sent later, that ACK would also cover this request, and read as a lost response. */
	if (!softhca_is_message(hdr))
		softhca_send_ack(qp, run);
	*reads += read;
	resp->nak_sent = false;
	WRITE_ONCE(resp->psn, (hdr->psn + psns) & SOFTHCA_PSN_MASK);
	if (hdr->flags & SOFTHCA_PKT_LAST)
		resp->msn = (resp->msn + 1) & SOFTHCA_PSN_MASK;
	softhca_answer(qp, packet, run);
	return true;
}

/* UC drops the rest of a message that has a gap, and keeps the receive for the next. */
static bool take_unreliable(struct softhca_qp *qp, struct softhca_packet *packet)
{
	struct softhca_responder *resp = &qp->resp;
	struct softhca_verdict verdict;

	if (packet->hdr.psn != resp->psn) {
		softhca_count(qp->hca, SOFTHCA_COUNT_OUT_OF_SEQUENCE);
		resp->in_message = false;
	}
	resp->psn = (packet->hdr.psn + 1) & SOFTHCA_PSN_MASK;
	if (packet->hdr.flags & SOFTHCA_PKT_FIRST)
		resp->in_message = false;
	else if (!resp->in_message)
		return true;

	switch (serve(qp, packet, 0, &verdict)) {
	case SOFTHCA_SERVED:
		return true;
	case SOFTHCA_PAGING:
		resp->psn = packet->hdr.psn;
		return false;
	case SOFTHCA_NOT_READY:
		softhca_count(qp->hca, SOFTHCA_COUNT_DROP_NO_RECEIVE);
		break;
	case SOFTHCA_REFUSED:
		if (verdict.status != IB_WC_SUCCESS)
			fail(qp, &verdict, softhca_cause_record(qp->uid, &verdict.why));
		fallthrough;
	case SOFTHCA_WITHDRAWN:
		softhca_count(qp->hca, SOFTHCA_COUNT_DROP_INVALID);
	}
	resp->in_message = false;
	return true;
}

/* Whether the QP will be kicked when its last loan has ended. If not, that has happened. */
static bool await_loans(struct softhca_qp *qp)
{
	WRITE_ONCE(qp->resp.awaits_loans, true);
	/* [LOANS]: whoever gives the credit back sees that we wait, or we see no loan. */
	smp_mb();
	return atomic_read(&qp->loans.responses);
}

/* Take the first packet of the backlog. False if the backlog must wait. */
static bool take(struct softhca_qp *qp, unsigned int *reads, struct softhca_run *run)
{
	struct softhca_responder *resp = &qp->resp;
	struct softhca_packet *packet = list_first_entry(&resp->backlog, typeof(*packet), node);
	bool datagram = qp->service == SOFTHCA_SERVICE_UD;

	if (unlikely(!resp->established) && !datagram) {
		WRITE_ONCE(resp->established, true);
		if (qp->state == IB_QPS_RTR)
			softhca_qp_raise(qp, IB_EVENT_COMM_EST);
	}

	list_del(&packet->node);
	if (softhca_qp_is_reliable(qp)) {
		resp->waiting--;
		if (likely(take_reliable(qp, packet, reads, run)))
			return true;
		resp->waiting++;
		list_add(&packet->node, &resp->backlog);
		return !await_loans(qp);
	}
	if (datagram ? softhca_take_datagram(qp, packet) : take_unreliable(qp, packet)) {
		softhca_consume(qp, packet, run);
		return true;
	}
	list_add(&packet->node, &resp->backlog);
	softhca_keep_backlog(qp, run);
	return false;
}

void softhca_responder_enqueue(struct softhca_qp *qp, struct softhca_packet *packet,
			       struct softhca_run *run)
{
	struct softhca_responder *resp = &qp->resp;

	if (unlikely(qp->type == IB_QPT_XRC_INI || resp->waiting == MAX_BACKLOG)) {
		softhca_count(qp->hca, SOFTHCA_COUNT_DROP_INVALID);
		softhca_consume(qp, packet, run);
		return;
	}

	/* If the requester has gone back, it would discard the rest of this answer. */
	if (unlikely(resp->read) && packet->hdr.op == SOFTHCA_PKT_READ &&
	    softhca_read_covers(qp, &resp->read->hdr, packet->hdr.psn)) {
		softhca_interrupt_read(qp, packet->hdr.psn);
		softhca_end_read(qp, run);
	}
	list_add_tail(&packet->node, &resp->backlog);
	resp->waiting += softhca_qp_is_reliable(qp);
}

void softhca_responder_clear(struct softhca_qp *qp, struct softhca_run *run)
{
	struct softhca_responder *resp = &qp->resp;
	struct softhca_packet *packet, *next;

	list_for_each_entry_safe(packet, next, &resp->backlog, node)
		softhca_consume(qp, packet, run);
	INIT_LIST_HEAD(&resp->backlog);
	resp->waiting = 0;
	if (resp->read)
		softhca_end_read(qp, run);
}

void softhca_responder_run(struct softhca_qp *qp, struct softhca_run *run)
{
	struct softhca_responder *resp = &qp->resp;
	unsigned int reads = 0, responses = 0;

	WRITE_ONCE(resp->awaits_loans, false);
	while (resp->read || !list_empty(&resp->backlog)) {
		if (unlikely(!softhca_qp_receives(qp))) {
			softhca_responder_clear(qp, run);
		} else if (!resp->read) {
			if (unlikely(!take(qp, &reads, run)))
				break;
		} else if (!softhca_has_credit(&qp->sched.responses)) {
			break;
		} else if (responses++ < RESPONSES_PER_STEP) {
			softhca_send_read_response(qp, run);
		} else {
			softhca_kick(qp, SOFTHCA_EVENT_WORK, run);
			break;
		}
		if (need_resched())
			cond_resched();
	}
	softhca_send_ack(qp, run);
}

// SPDX-License-Identifier: GPL-2.0
/* The sequence of a connected QP's requests, and the answers to them. */

#include "transport/check.h"
#include "transport/paging.h"
#include "transport/transport.h"

/* Then other QPs get their turn, the requester among them. */
#define RESPONSES_PER_STEP 8

/* How far @psn is ahead of @base; negative for a duplicate. */
static s32 psn_distance(u32 psn, u32 base)
{
	return sign_extend32(psn - base, 23);
}

static bool is_message(const struct softhca_packet *packet)
{
	return packet->op == SOFTHCA_PKT_SEND || packet->op == SOFTHCA_PKT_WRITE;
}

/* The bytes for which a request takes PSNs. */
static u32 extent(const struct softhca_packet *packet)
{
	return packet->op == SOFTHCA_PKT_READ ? packet->dma_length : packet->length;
}

static struct softhca_packet *make_answer(struct softhca_qp *qp, u32 psn, u8 syndrome)
{
	struct softhca_packet *answer = softhca_packet_alloc(0, GFP_KERNEL | __GFP_NOWARN);

	if (!answer) {
		softhca_count(qp->hca, SOFTHCA_COUNT_DROP_NO_MEMORY);
		return NULL;
	}
	answer->op = SOFTHCA_PKT_ACK;
	answer->flags = SOFTHCA_PKT_FIRST | SOFTHCA_PKT_LAST;
	answer->psn = psn & SOFTHCA_PSN_MASK;
	answer->msn = qp->resp.msn;
	answer->syndrome = syndrome;
	return answer;
}

/* One ACK covers all the messages that were served together. */
static void send_ack(struct softhca_qp *qp, struct softhca_run *run)
{
	struct softhca_responder *resp = &qp->resp;
	struct softhca_packet *ack;

	if (!resp->unacked)
		return;
	ack = make_answer(qp, resp->psn - 1, SOFTHCA_AETH_ACK);
	if (ack)
		softhca_send_to_peer(qp, ack, run);
	softhca_consume(qp, resp->unacked, run);
	resp->unacked = NULL;
}

static void send_nak(struct softhca_qp *qp, u32 psn, u8 syndrome, u32 vendor_err,
		     struct softhca_run *run)
{
	struct softhca_packet *nak;

	send_ack(qp, run);
	nak = make_answer(qp, psn, syndrome);
	if (!nak)
		return;
	nak->vendor_err = vendor_err;
	softhca_send_to_peer(qp, nak, run);
}

/* The cause is off the wire. It tells the requester that no program is late. */
static void send_paging_nak(struct softhca_qp *qp, u32 psn, struct softhca_run *run)
{
	softhca_count(qp->hca, SOFTHCA_COUNT_RNR_NAKS_SENT);
	send_nak(qp, psn, SOFTHCA_AETH_RNR | qp->attr.min_rnr_timer, SOFTHCA_CAUSE_NOT_MAPPED, run);
}

/* Of a READ whose PSNs are behind us. It comes again, and so does all that follows it. */
static void interrupt_read(struct softhca_qp *qp, u32 psn, struct softhca_run *run)
{
	qp->resp.read_interrupted = true;
	qp->resp.interrupted_psn = psn;
	send_paging_nak(qp, psn, run);
}

static void send_empty_response(struct softhca_qp *qp, u32 psn, struct softhca_run *run)
{
	struct softhca_packet *answer = make_answer(qp, psn, SOFTHCA_AETH_ACK);

	if (!answer)
		return;
	answer->op = SOFTHCA_PKT_READ_RESPONSE;
	softhca_send_to_peer(qp, answer, run);
}

static void send_atomic_result(struct softhca_qp *qp, struct softhca_run *run)
{
	struct softhca_packet *answer = make_answer(qp, qp->resp.atomic_psn, SOFTHCA_AETH_ACK);

	if (!answer)
		return;
	answer->op = SOFTHCA_PKT_ATOMIC_ACK;
	answer->swap_add = qp->resp.atomic_result;
	softhca_send_to_peer(qp, answer, run);
}

static bool covers(const struct softhca_qp *qp, const struct softhca_packet *read, u32 psn)
{
	return ((psn - read->psn) & SOFTHCA_PSN_MASK) <
	       softhca_packets_in(read->dma_length, qp->mtu);
}

static void end_read(struct softhca_qp *qp, struct softhca_run *run)
{
	softhca_consume(qp, qp->resp.read, run);
	qp->resp.read = NULL;
}

/* Send the next run of the READ being answered. */
static void send_read_response(struct softhca_qp *qp, struct softhca_run *run)
{
	struct softhca_responder *resp = &qp->resp;
	const struct softhca_packet *read = resp->read;
	u32 length = min(read->dma_length - resp->read_offset, SOFTHCA_MAX_RUN);
	struct softhca_sge sge = { read->va, read->dma_length, read->rkey };
	struct softhca_buffer source = {
		.sges = &sge,
		.count = 1,
		.use = { qp->hca, resp->read_pd, IB_ACCESS_REMOTE_READ, qp->number },
	};
	u32 psn = (read->psn + (resp->read_offset >> __ffs(qp->mtu))) & SOFTHCA_PSN_MASK;
	struct softhca_packet *packet;
	struct softhca_why why;

	/* The requester asks for the rest again, and serving that request brings the page in. */
	if (resp->read_offset &&
	    softhca_buffer_check_pages(&source, resp->read_offset, length, &why) &&
	    why.cause == SOFTHCA_CAUSE_NOT_MAPPED) {
		interrupt_read(qp, psn, run);
		end_read(qp, run);
		return;
	}

	packet = length ? softhca_loan_borrowing(qp, SOFTHCA_POOL_RESPONSES, &source,
						 resp->read_offset, length) :
			  softhca_loan_owning(qp, SOFTHCA_POOL_RESPONSES, 0);
	if (!packet) {
		softhca_count(qp->hca, SOFTHCA_COUNT_DROP_NO_MEMORY);
		end_read(qp, run);
		return;
	}

	packet->op = SOFTHCA_PKT_READ_RESPONSE;
	packet->psn = psn;
	packet->msn = resp->msn;
	packet->syndrome = SOFTHCA_AETH_ACK;
	if (!resp->read_offset)
		packet->flags |= SOFTHCA_PKT_FIRST;
	resp->read_offset += length;
	if (resp->read_offset == read->dma_length)
		packet->flags |= SOFTHCA_PKT_LAST;
	softhca_send_to_peer(qp, packet, run);
	if (resp->read_offset < read->dma_length)
		return;
	if (unlikely(resp->read_interrupted) && covers(qp, read, resp->interrupted_psn))
		resp->read_interrupted = false;
	end_read(qp, run);
}

/* Answer a request that has been served, now or before. Consumes it. */
static void answer(struct softhca_qp *qp, struct softhca_packet *packet,
		   struct softhca_run *run)
{
	struct softhca_responder *resp = &qp->resp;

	if (packet->op == SOFTHCA_PKT_READ) {
		send_ack(qp, run);
		resp->read = packet;
		resp->read_offset = 0;
		return;
	}

	if (!is_message(packet)) {
		send_ack(qp, run);
		if (packet->op == SOFTHCA_PKT_FLUSH || packet->op == SOFTHCA_PKT_ATOMIC_WRITE)
			send_empty_response(qp, packet->psn, run);
		else if (resp->atomic_valid && resp->atomic_psn == packet->psn)
			send_atomic_result(qp, run);
	} else if (packet->flags & SOFTHCA_PKT_ACK_REQUEST) {
		swap(resp->unacked, packet);
	}
	if (packet)
		softhca_consume(qp, packet, run);
}

/* On a wire, a message that fits one packet at both MTUs gives nothing away. */
static bool mtu_differs(const struct softhca_qp *qp, const struct softhca_packet *packet)
{
	return packet->mtu != qp->mtu &&
	       (!(packet->flags & SOFTHCA_PKT_LAST) ||
		extent(packet) > min_t(u32, packet->mtu, qp->mtu));
}

static enum softhca_outcome serve(struct softhca_qp *qp, struct softhca_packet *packet,
				  u32 skip, struct softhca_verdict *verdict)
{
	enum softhca_outcome outcome;
	struct softhca_target target;

	if (unlikely(mtu_differs(qp, packet)))
		return softhca_refuse_invalid(verdict, SOFTHCA_CAUSE_MTU_MISMATCH, packet->mtu);
	if (unlikely(!softhca_target_enter(qp, packet->srq_num, &target)))
		return softhca_refuse_invalid(verdict, SOFTHCA_CAUSE_NO_SRQ, packet->srq_num);

	/* Only writes may overtake writes. */
	if (packet->op != SOFTHCA_PKT_WRITE)
		softhca_flush_late(qp->hca);

	if (is_message(packet))
		outcome = softhca_serve_message(qp, &target, packet, skip, verdict);
	else if (packet->op == SOFTHCA_PKT_READ)
		outcome = softhca_serve_read(qp, &target, packet, verdict);
	else if (unlikely(packet->op == SOFTHCA_PKT_FLUSH))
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
	struct softhca_verdict verdict;

	softhca_count(qp->hca, SOFTHCA_COUNT_DUPLICATES);
	if (packet->op == SOFTHCA_PKT_READ)
		outcome = serve(qp, packet, 0, &verdict);
	if (outcome == SOFTHCA_SERVED) {
		answer(qp, packet, run);
		return;
	}

	/* The key may rightly be gone by now: only the requester knows if it matters. */
	if (outcome == SOFTHCA_PAGING)
		interrupt_read(qp, packet->psn, run);
	else
		send_nak(qp, packet->psn, verdict.syndrome,
			 softhca_cause_record(qp->uid, &verdict.why), run);
	softhca_consume(qp, packet, run);
}

static void refuse(struct softhca_qp *qp, const struct softhca_verdict *verdict, u32 vendor_err,
		   struct softhca_run *run)
{
	/* Failed first, so that whoever learns of the NAK finds it so. */
	fail(qp, verdict, vendor_err);
	send_nak(qp, qp->resp.psn, verdict->syndrome, vendor_err, run);
}

/* Failing withdraws the responses to earlier READs, which must succeed. */
static bool refuse_when_answered(struct softhca_qp *qp, struct softhca_run *run)
{
	struct softhca_verdict verdict = { .syndrome = qp->resp.refusal };

	/* Pairs with loan_end(): it sees the refusal and kicks us, or we see 0. */
	smp_mb();
	if (atomic_read(&qp->sched.in_flight[SOFTHCA_POOL_RESPONSES]))
		return false;
	refuse(qp, &verdict, qp->resp.refusal_vendor_err, run);
	return true;
}

static void reject(struct softhca_qp *qp, struct softhca_packet *packet,
		   enum softhca_outcome outcome, const struct softhca_verdict *verdict,
		   struct softhca_run *run)
{
	struct softhca_responder *resp = &qp->resp;

	/* What follows this packet is dropped in silence until it comes again. */
	resp->nak_sent = true;
	if (outcome == SOFTHCA_NOT_READY) {
		softhca_count(qp->hca, SOFTHCA_COUNT_RNR_NAKS_SENT);
		send_nak(qp, resp->psn, SOFTHCA_AETH_RNR | qp->attr.min_rnr_timer, 0, run);
	} else if (outcome == SOFTHCA_PAGING) {
		send_paging_nak(qp, resp->psn, run);
	} else if (outcome == SOFTHCA_REFUSED && is_message(packet)) {
		refuse(qp, verdict, softhca_cause_record(qp->uid, &verdict->why), run);
	} else if (outcome == SOFTHCA_REFUSED && resp->read_interrupted) {
		/* Failing now would fail that READ, so this is refused when it comes again. */
		resp->read_interrupted = false;
	} else if (outcome == SOFTHCA_REFUSED) {
		/* It stays in the backlog, and so in flight, until it has its NAK. */
		resp->refusal_vendor_err = softhca_cause_record(qp->uid, &verdict->why);
		WRITE_ONCE(resp->refusal, verdict->syndrome);
		list_add(&packet->node, &resp->backlog);
		return;
	}
	softhca_consume(qp, packet, run);
}

/* @fetches counts READs and atomics that the requester had outstanding at once. */
static void take_reliable(struct softhca_qp *qp, struct softhca_packet *packet,
			  unsigned int *fetches, struct softhca_run *run)
{
	struct softhca_responder *resp = &qp->resp;
	s32 psns = softhca_packets_in(extent(packet), packet->mtu);
	s32 ahead = psn_distance(packet->psn, resp->psn);
	enum softhca_outcome outcome;
	struct softhca_verdict verdict;

	if (unlikely(ahead > 0)) {
		softhca_count(qp->hca, SOFTHCA_COUNT_OUT_OF_SEQUENCE);
		if (!resp->nak_sent)
			send_nak(qp, resp->psn, SOFTHCA_NAK_SEQUENCE, 0, run);
		resp->nak_sent = true;
		softhca_consume(qp, packet, run);
		return;
	}
	if (unlikely(ahead < 0) && (!is_message(packet) || ahead + psns <= 0)) {
		take_duplicate(qp, packet, run);
		return;
	}

	if (is_message(packet))
		outcome = serve(qp, packet, -ahead * packet->mtu, &verdict);
	else if (unlikely(resp->in_message))
		outcome = softhca_refuse_invalid(&verdict, SOFTHCA_CAUSE_BAD_PACKET, 0);
	else if (unlikely(++*fetches > qp->attr.max_dest_rd_atomic))
		outcome = softhca_refuse_invalid(&verdict, qp->attr.max_dest_rd_atomic ?
						 SOFTHCA_CAUSE_TOO_MANY_READS :
						 SOFTHCA_CAUSE_NO_RD_ATOMIC,
						 qp->attr.max_dest_rd_atomic);
	else
		outcome = serve(qp, packet, 0, &verdict);

	if (unlikely(outcome != SOFTHCA_SERVED)) {
		/* A request that comes again counts once. */
		*fetches -= !is_message(packet);
		reject(qp, packet, outcome, &verdict, run);
		return;
	}

	/* Sent later, that ACK would also cover this request, and read as a lost response. */
	if (!is_message(packet))
		send_ack(qp, run);
	resp->nak_sent = false;
	WRITE_ONCE(resp->psn, (packet->psn + psns) & SOFTHCA_PSN_MASK);
	if (packet->flags & SOFTHCA_PKT_LAST)
		resp->msn = (resp->msn + 1) & SOFTHCA_PSN_MASK;
	answer(qp, packet, run);
}

/* UC drops the rest of a message that has a gap, and keeps the receive for the next. */
static bool take_unreliable(struct softhca_qp *qp, struct softhca_packet *packet)
{
	struct softhca_responder *resp = &qp->resp;
	struct softhca_verdict verdict;

	if (packet->psn != resp->psn) {
		softhca_count(qp->hca, SOFTHCA_COUNT_OUT_OF_SEQUENCE);
		resp->in_message = false;
	}
	resp->psn = (packet->psn + 1) & SOFTHCA_PSN_MASK;
	if (packet->flags & SOFTHCA_PKT_FIRST)
		resp->in_message = false;
	else if (!resp->in_message)
		return true;

	switch (serve(qp, packet, 0, &verdict)) {
	case SOFTHCA_SERVED:
		return true;
	case SOFTHCA_PAGING:
		resp->psn = packet->psn;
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

/* False if the packet is back in the backlog, to wait for a page fault. */
static bool take(struct softhca_qp *qp, struct softhca_packet *packet,
		 unsigned int *fetches, struct softhca_run *run)
{
	bool datagram = qp->service == SOFTHCA_SERVICE_UD;

	if (unlikely(!qp->resp.established) && !datagram) {
		WRITE_ONCE(qp->resp.established, true);
		if (qp->state == IB_QPS_RTR)
			softhca_qp_raise(qp, IB_EVENT_COMM_EST);
	}
	if (softhca_qp_is_reliable(qp)) {
		take_reliable(qp, packet, fetches, run);
		return true;
	}

	if (datagram ? softhca_take_datagram(qp, packet) : take_unreliable(qp, packet)) {
		softhca_consume(qp, packet, run);
		return true;
	}
	list_add(&packet->node, &qp->resp.backlog);
	return false;
}

void softhca_responder_enqueue(struct softhca_qp *qp, struct softhca_packet *packet,
			       struct softhca_run *run)
{
	struct softhca_responder *resp = &qp->resp;

	if (unlikely(qp->type == IB_QPT_XRC_INI)) {
		softhca_count(qp->hca, SOFTHCA_COUNT_DROP_INVALID);
		softhca_consume(qp, packet, run);
		return;
	}

	/* If the requester has gone back, it would discard the rest of this answer. */
	if (unlikely(resp->read) && packet->op == SOFTHCA_PKT_READ &&
	    covers(qp, resp->read, packet->psn))
		end_read(qp, run);
	list_add_tail(&packet->node, &resp->backlog);
}

void softhca_responder_clear(struct softhca_qp *qp, struct softhca_run *run)
{
	struct softhca_responder *resp = &qp->resp;
	struct softhca_packet *packet, *next;

	list_for_each_entry_safe(packet, next, &resp->backlog, node)
		softhca_consume(qp, packet, run);
	INIT_LIST_HEAD(&resp->backlog);
	WRITE_ONCE(resp->refusal, 0);
	if (resp->read)
		end_read(qp, run);
}

void softhca_responder_run(struct softhca_qp *qp, struct softhca_run *run)
{
	struct softhca_responder *resp = &qp->resp;
	unsigned int fetches = 0, responses = 0;
	struct softhca_packet *packet;

	while (resp->read || !list_empty(&resp->backlog)) {
		if (unlikely(!softhca_qp_receives(qp))) {
			softhca_responder_clear(qp, run);
		} else if (unlikely(resp->refusal)) {
			if (!refuse_when_answered(qp, run))
				break;
		} else if (!resp->read) {
			packet = list_first_entry(&resp->backlog, struct softhca_packet, node);
			list_del(&packet->node);
			if (unlikely(!take(qp, packet, &fetches, run))) {
				softhca_keep_backlog(qp, run);
				break;
			}
		} else if (!softhca_has_credit(qp, SOFTHCA_POOL_RESPONSES)) {
			break;
		} else if (responses++ < RESPONSES_PER_STEP) {
			send_read_response(qp, run);
		} else {
			softhca_kick(qp, SOFTHCA_EVENT_WORK, run);
			break;
		}
		if (need_resched())
			cond_resched();
	}
	send_ack(qp, run);
}

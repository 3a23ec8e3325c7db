// SPDX-License-Identifier: GPL-2.0
/* What a reliable requester does with responses, and when none come. */

#include "objects/loan.h"
#include "transport/paging.h"
#include "transport/transport.h"

#define RNR_RETRY_FOR_EVER 7
#define ACK_TIMEOUT_UNIT_NS 4096ULL
/* A requester that waits for ever comes to retry no more often than this. */
#define RNR_BACKOFF_MIN_US 10U
#define RNR_BACKOFF_STEPS 7U
/* Likewise for one that waits for a page fault at its responder. */
#define PAGING_MIN_US 40U
#define PAGING_STEPS 7

/* The RNR timer's codes: 1 and 2 are 10 and 20 us, and each second one doubles. */
static u32 rnr_microseconds(u32 code)
{
	if (code == 1)
		return 10;
	code = code ?: 32;
	return (code & 1 ? 30 : 20) << (code / 2 - 1);
}

void softhca_expect_ack(struct softhca_qp *qp)
{
	struct softhca_requester *req = &qp->req;

	if (!qp->attr.timeout)
		return;
	/* The timer is never put off: when it fires, it looks at the deadline. */
	req->deadline = jiffies + DIV_ROUND_UP(ACK_TIMEOUT_UNIT_NS << qp->attr.timeout, TICK_NSEC);
	timer_reduce(&req->ack_timer, req->deadline);
}

static void give_up(struct softhca_qp *qp)
{
	struct softhca_requester *req = &qp->req;
	struct softhca_why why;

	if (req->stray)
		softhca_because(&why, SOFTHCA_CAUSE_PSN_MISMATCH, req->acked & SOFTHCA_PSN_MASK,
				req->stray_psn);
	else
		softhca_because(&why, SOFTHCA_CAUSE_NO_ANSWER, qp->attr.dest_qp_num, qp->av.dlid);
	softhca_request_fail(qp, IB_WC_RETRY_EXC_ERR, softhca_cause_record(qp->uid, &why));
}

static void retry(struct softhca_qp *qp)
{
	if (qp->req.retries++ >= qp->attr.retry_cnt) {
		if (qp->attr.path_mig_state != IB_MIG_ARMED) {
			give_up(qp);
			return;
		}
		softhca_engine_migrate(qp);
	}
	softhca_count(qp->hca, SOFTHCA_COUNT_RETRIES);
	qp->req.retrying = true;
	softhca_rewind(qp);
}

/* Each packet after a lost one shows the same gap, which costs one retry. */
static void close_gap(struct softhca_qp *qp)
{
	if (!qp->req.retrying && !qp->req.paused)
		retry(qp);
}

void softhca_ack_timer_fired(struct softhca_qp *qp, bool quiet)
{
	struct softhca_requester *req = &qp->req;

	if (req->psn == req->acked || !qp->attr.timeout)
		return;

	if (time_before(jiffies, req->deadline)) {
		mod_timer(&req->ack_timer, req->deadline);
	} else if (!quiet) {
		/* A responder that has not had the CPU yet has lost nothing. */
		softhca_expect_ack(qp);
	} else {
		softhca_count(qp->hca, SOFTHCA_COUNT_TIMEOUTS);
		retry(qp);
	}
}

/* Everything below @psn, which is within the oldest request or its end, has arrived. */
static void make_progress(struct softhca_qp *qp, const struct softhca_track *track, u64 psn)
{
	struct softhca_requester *req = &qp->req;

	if (!softhca_op_has_response(track->opcode))
		req->message_psns -= min_t(u64, req->message_psns, psn - req->acked);
	req->acked = psn;
	/* An answer to an earlier try can overtake a rewind. */
	req->psn = max(req->psn, psn);
	req->retries = 0;
	req->rnr_retries = 0;
	req->paging_retries = 0;
	req->retrying = false;
	req->withdrawn = false;
	req->stray = false;
	if (req->psn != psn)
		softhca_expect_ack(qp);
	if (psn != track->psn + softhca_packets_in(track->length, qp->mtu))
		return;

	if (req->next == req->done)
		req->next++;
	else
		req->fetches -= softhca_op_has_response(track->opcode);
	softhca_request_complete(qp);
}

/* False if a request below @psn is still without its response. */
static bool acknowledge_below(struct softhca_qp *qp, u64 psn)
{
	const struct softhca_track *track;

	while (qp->req.acked < psn) {
		track = softhca_sq_track(qp, qp->req.done);
		if (softhca_op_has_response(track->opcode))
			return false;
		make_progress(qp, track,
			      min(psn, track->psn + softhca_packets_in(track->length, qp->mtu)));
	}
	return true;
}

static void wait_for_receive(struct softhca_qp *qp, u8 code)
{
	struct softhca_requester *req = &qp->req;
	u32 delay = rnr_microseconds(code);
	struct softhca_why why;

	if (req->paused)
		return;
	softhca_count(qp->hca, SOFTHCA_COUNT_RNR_NAKS_RECEIVED);

	if (qp->attr.rnr_retry == RNR_RETRY_FOR_EVER) {
		delay = max(delay, RNR_BACKOFF_MIN_US << req->rnr_retries);
		req->rnr_retries = min(req->rnr_retries + 1, RNR_BACKOFF_STEPS);
	} else if (req->rnr_retries++ >= qp->attr.rnr_retry) {
		softhca_because(&why, SOFTHCA_CAUSE_NO_RECEIVE, 0, qp->attr.rnr_retry);
		softhca_request_fail(qp, IB_WC_RNR_RETRY_EXC_ERR,
				     softhca_cause_record(qp->uid, &why));
		return;
	}
	req->retries = 0;
	req->retrying = false;
	softhca_rewind(qp);
	softhca_requester_pause(qp, delay);
}

/* As with a responder that has not had the CPU yet, this wait uses up no retry. */
static void wait_for_page(struct softhca_qp *qp)
{
	struct softhca_requester *req = &qp->req;

	if (req->paused)
		return;
	softhca_count(qp->hca, SOFTHCA_COUNT_RNR_NAKS_RECEIVED);

	req->retries = 0;
	/* The responses to later READs may still come. */
	req->retrying = true;
	softhca_rewind(qp);
	softhca_requester_pause(qp, PAGING_MIN_US << req->paging_retries);
	req->paging_retries = min(req->paging_retries + 1, PAGING_STEPS);
}

static void take_nak(struct softhca_qp *qp, const struct softhca_packet *packet)
{
	enum ib_wc_status status = IB_WC_REM_OP_ERR;

	if ((packet->hdr.syndrome & SOFTHCA_AETH_KIND) == SOFTHCA_AETH_RNR) {
		if (packet->hdr.flags & SOFTHCA_PKT_PAGING)
			wait_for_page(qp);
		else
			wait_for_receive(qp, packet->hdr.syndrome & SOFTHCA_AETH_VALUE);
		return;
	}
	if (packet->hdr.syndrome == SOFTHCA_NAK_SEQUENCE) {
		close_gap(qp);
		return;
	}

	if (packet->hdr.syndrome == SOFTHCA_NAK_INVALID)
		status = IB_WC_REM_INV_REQ_ERR;
	else if (packet->hdr.syndrome == SOFTHCA_NAK_ACCESS)
		status = IB_WC_REM_ACCESS_ERR;
	softhca_request_fail(qp, status, packet->hints.vendor_err | SOFTHCA_CAUSE_REMOTE);
}

static bool answers(struct softhca_qp *qp, const struct softhca_packet *packet,
		    const struct softhca_track *track, u32 left)
{
	if (packet->hdr.op == SOFTHCA_PKT_ATOMIC_ACK)
		return softhca_op_is_atomic(track->opcode);
	if (unlikely(softhca_op_has_empty_response(track->opcode)))
		return !packet->length;
	return track->opcode == SOFTHCA_OP_READ &&
	       (packet->length == left ||
		(packet->length && packet->length < left && IS_ALIGNED(packet->length, qp->mtu)));
}

static void take_data(struct softhca_qp *qp, struct softhca_packet *packet)
{
	struct softhca_requester *req = &qp->req;
	const struct softhca_track *track = softhca_sq_track(qp, req->done);
	struct softhca_buffer original = { .data = &packet->hdr.swap_add };
	struct softhca_buffer buffer = softhca_request_buffer(qp, req->done);
	u32 offset = (req->acked - track->psn) * qp->mtu;
	struct softhca_attempt attempt = { &buffer, track->length, req->done };
	enum softhca_copy_result result;
	struct softhca_why why;

	if (unlikely(!answers(qp, packet, track, track->length - offset))) {
		softhca_request_fail(qp, IB_WC_BAD_RESP_ERR, SOFTHCA_CAUSE_BAD_PACKET);
		return;
	}

	if (packet->hdr.op == SOFTHCA_PKT_ATOMIC_ACK)
		result = softhca_buffer_copy(&buffer, 0, &original, 0, sizeof(u64), &why);
	else
		result = softhca_packet_place(packet, 0, &buffer, offset, &why);

	if (likely(result == SOFTHCA_COPIED)) {
		make_progress(qp, track, req->acked + softhca_packets_in(packet->length, qp->mtu));
	} else if (result == SOFTHCA_BAD_TARGET &&
		   !softhca_page_in(qp, &req->fault, &attempt, &why)) {
		softhca_request_fail(qp, IB_WC_LOC_PROT_ERR, softhca_cause_record(qp->uid, &why));
	} else {
		/*
		 * It is asked for again. The responder repeats an atomic's result, and says so
		 * if a READ's key is gone.
		 */
		req->retrying = true;
		req->withdrawn = result == SOFTHCA_BAD_SOURCE;
		softhca_rewind(qp);
	}
}

/* A responder that has refused a later READ has failed, and will not be asked again. */
static bool explains_gap(struct softhca_qp *qp, const struct softhca_packet *packet)
{
	return qp->req.withdrawn && packet->hdr.op == SOFTHCA_PKT_ACK &&
	       packet->hdr.syndrome > SOFTHCA_NAK_SEQUENCE;
}

void softhca_take_response(struct softhca_qp *qp, struct softhca_packet *packet)
{
	struct softhca_requester *req = &qp->req;
	u64 psn = req->acked + ((packet->hdr.psn - req->acked) & SOFTHCA_PSN_MASK);
	bool ack = packet->hdr.op == SOFTHCA_PKT_ACK && !(packet->hdr.syndrome & SOFTHCA_AETH_KIND);
	u32 expected = (packet->hdr.psn + ack) & SOFTHCA_PSN_MASK;

	if (unlikely(!softhca_qp_sends(qp) || !qp->sq.ring))
		return;
	if (unlikely(psn >= req->sent)) {
		/* Usually a late copy. If nothing else comes, it is the explanation. */
		if (packet->hdr.op == SOFTHCA_PKT_ACK && expected != (req->acked & SOFTHCA_PSN_MASK)) {
			req->stray = true;
			req->stray_psn = expected;
		}
		return;
	}

	if (unlikely(!acknowledge_below(qp, psn + ack)) && !explains_gap(qp, packet))
		close_gap(qp);
	else if (packet->hdr.op != SOFTHCA_PKT_ACK)
		take_data(qp, packet);
	else if (unlikely(!ack))
		take_nak(qp, packet);
}

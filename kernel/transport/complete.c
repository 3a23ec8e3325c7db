// SPDX-License-Identifier: GPL-2.0
/* Taking receives, and writing the completions of both queues. */

#include <linux/sched/clock.h>

#include "direct/direct.h"
#include "check/check.h"
#include "transport/trace.h"
#include "transport/transport.h"

/* How long a lane may keep its turn at a UD QP's receives, and how often that is enforced. */
#define TURN_WAIT_NS (20 * NSEC_PER_USEC)
#define MAX_EVICTIONS 4

bool softhca_xrc_target_enter(struct softhca_qp *qp, u32 srq_num, struct softhca_target *target)
{
	struct softhca_srq *srq = softhca_srq_enter(qp->hca, srq_num, qp->xrcd);

	if (!srq)
		return false;
	*target = (struct softhca_target){
		.rq = &srq->rq,
		.cq = to_cq(srq->ibsrq.ext.cq),
		.xrc_srq = srq,
		.pd = srq->rq.pd,
	};
	return true;
}

static void publish(struct softhca_qp *qp, struct softhca_cq *cq, u64 token, bool solicited)
{
	if (unlikely(softhca_cq_publish(cq, token, solicited)) && qp->state != IB_QPS_ERR)
		softhca_engine_abort(qp, SOFTHCA_CAUSE_CQ_OVERRUN);
}

static noinline bool adopt_receive(struct softhca_qp *qp, const struct softhca_rq *rq)
{
	struct softhca_responder *resp = &qp->resp;
	struct softhca_target target;
	u32 srq_num;

	while (!resp->has_receive && softhca_direct_adopt(qp, rq, &srq_num, &resp->receive)) {
		if (!softhca_target_enter(qp, srq_num, &target))
			continue;
		if (softhca_rq_is(target.rq, resp->receive, qp->number, SOFTHCA_PHASE_CLAIMED)) {
			resp->srq_num = srq_num;
			WRITE_ONCE(resp->has_receive, true);
		}
		softhca_target_leave(&target);
	}
	return resp->has_receive;
}

/* A receive that a lane claimed and could not finish comes before all others. @rq may be NULL. */
static bool holds_receive(struct softhca_qp *qp, const struct softhca_rq *rq)
{
	return qp->resp.has_receive || (softhca_direct_has_orphans(qp) && adopt_receive(qp, rq));
}

static int try_receive(struct softhca_qp *qp, struct softhca_rq *rq, u32 min_length)
{
	int err;

	if (holds_receive(qp, rq))
		return 0;
	err = softhca_rq_claim(rq, qp->number, min_length, &qp->resp.receive);
	WRITE_ONCE(qp->resp.has_receive, !err);
	return err;
}

/* A lane has the turn. Its sender may have lost the CPU, or be stopped for good. */
static noinline int await_turn(struct softhca_qp *qp, struct softhca_rq *rq, u32 min_length)
{
	bool open = qp->direct.open;
	unsigned int evictions;
	u64 end;
	int err;

	for (evictions = 0; open && evictions < MAX_EVICTIONS; evictions++) {
		end = local_clock() + TURN_WAIT_NS;
		do {
			err = try_receive(qp, rq, min_length);
			if (err != -EBUSY)
				return err;
			cpu_relax();
		} while (local_clock() < end);
		softhca_direct_evict(qp);
	}

	softhca_direct_close(qp);
	if (!holds_receive(qp, rq))
		softhca_rq_mend_head(rq);
	err = try_receive(qp, rq, min_length);
	if (open)
		softhca_direct_open(qp);
	/* Only its owner can still be moving the head. */
	return err == -EBUSY ? -EAGAIN : err;
}

int softhca_receive_hold(struct softhca_qp *qp, const struct softhca_target *target,
			 u32 min_length)
{
	int err = try_receive(qp, target->rq, min_length);

	return unlikely(err == -EBUSY) ? await_turn(qp, target->rq, min_length) : err;
}

int softhca_receive_buffer(struct softhca_qp *qp, const struct softhca_target *target,
			   u32 offset, u32 length, struct softhca_buffer *buffer,
			   struct softhca_why *why)
{
	if (unlikely(softhca_rq_read(target->rq, qp->resp.receive, &qp->sges)))
		return softhca_because(why, SOFTHCA_CAUSE_BAD_RING, 0, 0);

	*buffer = (struct softhca_buffer){
		.sges = qp->sges.sges,
		.count = qp->sges.count,
		.use = { qp->hca, target->rq->pd, IB_ACCESS_LOCAL_WRITE },
	};
	if (softhca_is_checking(qp->hca))
		softhca_check_mapping(qp, softhca_rq_entry(target->rq, qp->resp.receive)->wr_id,
				      buffer, offset, length);
	return 0;
}

/* Finish the held receive, whose result is otherwise filled in. */
static void finish_receive(struct softhca_qp *qp, const struct softhca_target *target,
			   enum ib_wc_status status, u32 byte_len, bool solicited)
{
	u32 position = qp->resp.receive;
	struct softhca_recv_entry *entry = softhca_rq_entry(target->rq, position);

	softhca_flush_late(qp->hca);
	if (unlikely(status))
		softhca_cq_expect_error(target->cq);
	entry->status = status;
	entry->byte_len = byte_len;
	entry->timestamp = softhca_cq_timestamp(target->cq);
	trace_softhca_recv_done(qp, entry->wr_id, status, byte_len);
	/* Pairs with the poller's acquire: the data and the result are there. */
	smp_store_release(&entry->slot, SOFTHCA_SLOT(position, qp->number, SOFTHCA_PHASE_DONE));
	WRITE_ONCE(qp->resp.has_receive, false);
	publish(qp, target->cq, softhca_rq_token(target->rq, position), solicited);
	if (target->rq->in_turn)
		softhca_rq_ring_pass(softhca_ring_view(target->rq->ring), position);
}

void softhca_receive_complete(struct softhca_qp *qp, const struct softhca_target *target,
			      const struct softhca_packet *packet, u32 byte_len)
{
	struct softhca_recv_entry *entry = softhca_rq_entry(target->rq, qp->resp.receive);
	bool datagram = qp->service == SOFTHCA_SERVICE_UD;
	struct softhca_port *port = qp->port;
	u8 flags = 0;

	if (packet->hdr.flags & SOFTHCA_PKT_IMM)
		flags |= SOFTHCA_RECV_WITH_IMM;
	if (packet->hdr.flags & SOFTHCA_PKT_INVALIDATE)
		flags |= SOFTHCA_RECV_WITH_INV;
	if (packet->hdr.flags & SOFTHCA_PKT_GRH && datagram)
		flags |= SOFTHCA_RECV_GRH;

	entry->opcode = packet->hdr.op == SOFTHCA_PKT_SEND ? SOFTHCA_RECV : SOFTHCA_RECV_WRITE_IMM;
	entry->flags = flags;
	entry->imm = packet->hdr.imm;
	entry->pkey_index = qp->type == IB_QPT_GSI ?
		max(softhca_port_find_pkey(port, packet->hdr.pkey), 0) : 0;
	entry->src_qp = datagram ? packet->hdr.src_qp : qp->attr.dest_qp_num;
	entry->slid = packet->hdr.slid;
	entry->sl = packet->hdr.sl;
	entry->dlid_path_bits = softhca_port_path_bits(port, packet->hdr.dlid);
	finish_receive(qp, target, IB_WC_SUCCESS, byte_len, packet->hdr.flags & SOFTHCA_PKT_SOLICITED);
}

static void flush_receive(struct softhca_qp *qp, const struct softhca_target *target)
{
	struct softhca_recv_entry *entry = softhca_rq_entry(target->rq, qp->resp.receive);
	enum ib_wc_status status = qp->resp.status ?: IB_WC_WR_FLUSH_ERR;

	qp->resp.status = IB_WC_SUCCESS;
	entry->opcode = SOFTHCA_RECV;
	entry->flags = 0;
	entry->imm = qp->vendor_err;
	entry->pkey_index = 0;
	entry->src_qp = 0;
	entry->slid = 0;
	entry->sl = 0;
	entry->dlid_path_bits = 0;
	finish_receive(qp, target, status, 0, true);
}

void softhca_flush_receives(struct softhca_qp *qp)
{
	struct softhca_target target;
	u32 left;

	while (holds_receive(qp, NULL)) {
		if (softhca_target_enter(qp, qp->resp.srq_num, &target)) {
			flush_receive(qp, &target);
			softhca_target_leave(&target);
		}
		WRITE_ONCE(qp->resp.has_receive, false);
	}
	if (qp->rq != &qp->own_rq)
		return;

	/* Whoever posts more meanwhile also rings the doorbell. */
	softhca_target_enter(qp, 0, &target);
	for (left = qp->rq->max_wr; left && !softhca_receive_hold(qp, &target, 0); left--) {
		flush_receive(qp, &target);
		cond_resched();
	}
}

void softhca_receive_abandon(struct softhca_qp *qp)
{
	struct softhca_target target;

	while (holds_receive(qp, NULL)) {
		if (softhca_target_enter(qp, qp->resp.srq_num, &target)) {
			softhca_rq_free(target.rq, qp->resp.receive);
			softhca_target_leave(&target);
		}
		WRITE_ONCE(qp->resp.has_receive, false);
	}
}

static void report_request(struct softhca_qp *qp, enum ib_wc_status status, u32 byte_len)
{
	u32 position = qp->req.done;
	struct softhca_send_entry *entry = softhca_sq_entry(qp, position);

	softhca_flush_late(qp->hca);
	if (unlikely(status))
		softhca_cq_expect_error(qp->send_cq);
	entry->status = status;
	entry->byte_len = byte_len;
	entry->vendor_err = status == IB_WC_SUCCESS ? 0 : qp->vendor_err;
	entry->timestamp = softhca_cq_timestamp(qp->send_cq);
	trace_softhca_send_done(qp, entry->wr_id, status, byte_len);
	/* Pairs with the poller's acquire: any data and the result are there. */
	smp_store_release(&entry->slot, SOFTHCA_SLOT(position, qp->number, SOFTHCA_PHASE_DONE));
	publish(qp, qp->send_cq, SOFTHCA_TOKEN(SOFTHCA_TOKEN_SEND, qp->number, position),
		status != IB_WC_SUCCESS);
}

static void announce_done(struct softhca_qp *qp)
{
	/* Pairs with the poster's acquire, before it takes a lane. */
	smp_store_release(&softhca_sq_header(qp)->done, qp->req.done);
}

/* An unreliable request completes when it is sent. A lane must not overtake its packets. */
static void retire_request(struct softhca_qp *qp)
{
	qp->req.done++;
	if (softhca_qp_is_reliable(qp) || !softhca_direct_has_lanes(qp))
		announce_done(qp);
	else
		WRITE_ONCE(qp->req.lagging, true);
}

void softhca_requests_catch_up(struct softhca_qp *qp)
{
	/* [LAG]: whoever gives the last credit back sees that we lag, or we see it back. */
	smp_mb();
	if (!softhca_has_all_credits(&qp->sched.requests))
		return;
	WRITE_ONCE(qp->req.lagging, false);
	softhca_direct_rejoin(qp);
	announce_done(qp);
}

void softhca_request_complete(struct softhca_qp *qp)
{
	const struct softhca_track *track = softhca_sq_track(qp, qp->req.done);

	qp->requests++;
	qp->bytes += track->length;
	softhca_count(qp->hca, SOFTHCA_COUNT_ENGINE_REQUESTS);
	if (qp->direct.creator.cred && track->opcode <= SOFTHCA_OP_FETCH_ADD)
		softhca_count(qp->hca, SOFTHCA_COUNT_DIRECT_MISSES);
	if (track->flags & SOFTHCA_SEND_SIGNALED || qp->sq.signal_all)
		report_request(qp, IB_WC_SUCCESS, track->length);
	retire_request(qp);
}

void softhca_flush_requests(struct softhca_qp *qp)
{
	struct softhca_requester *req = &qp->req;
	u32 posted, started = req->started - req->done;

	softhca_sq_set_running(qp, false);
	/* Pairs with the poster's release. Whoever posts later rings the doorbell. */
	posted = smp_load_acquire(&softhca_sq_header(qp)->tail) - req->done;
	if (posted > softhca_ring_entries(qp->sq.ring) || posted < started)
		posted = started;

	for (; posted; posted--) {
		report_request(qp, req->status ?: IB_WC_WR_FLUSH_ERR, 0);
		req->status = IB_WC_SUCCESS;
		retire_request(qp);
		cond_resched();
	}
	req->status = IB_WC_SUCCESS;
	req->next = req->done;
	req->started = req->done;
	req->acked = req->sent;
	req->psn = req->sent;
	req->unused = req->sent;
	req->held = 0;
	req->fetches = 0;
	req->message_psns = 0;
	req->paused = false;
	req->draining = false;
}

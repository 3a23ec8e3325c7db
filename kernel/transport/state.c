// SPDX-License-Identifier: GPL-2.0
/* What each change of a QP's state does to the work in progress. */

#include "direct/direct.h"
#include "objects/poll.h"
#include "transport/paging.h"
#include "transport/transport.h"

/* The poller of mapped rings purges its own completions. */
static void purge(struct softhca_qp *qp)
{
	if (softhca_maps_rings(qp->owner))
		return;
	if (qp->send_cq)
		softhca_cq_purge_qp(qp->send_cq, qp->number);
	if (qp->recv_cq && qp->recv_cq != qp->send_cq)
		softhca_cq_purge_qp(qp->recv_cq, qp->number);
}

static void reset(struct softhca_qp *qp)
{
	struct softhca_requester *req = &qp->req;
	struct softhca_responder *resp = &qp->resp;

	softhca_recall_buffers(qp);
	softhca_enter_state(qp, IB_QPS_RESET);
	softhca_responder_clear(qp, NULL);
	softhca_receive_abandon(qp);
	softhca_forget_fault(&req->fault);
	softhca_forget_fault(&resp->fault);

	/* The timers' callbacks take no lock of ours. */
	timer_delete_sync(&req->ack_timer);
	hrtimer_cancel(&req->pause_timer);
	softhca_forget_events(qp);

	purge(qp);
	if (qp->sq.ring)
		softhca_sq_reset(qp);
	if (qp->rq == &qp->own_rq)
		softhca_rq_reset(qp->rq);

	qp->vendor_err = 0;
	memset(qp->paced, 0, sizeof(qp->paced));
	atomic_set(&qp->loans.withdrawn_response, 0);
	memset(&req->progress, 0, sizeof(req->progress));
	memset(resp, 0, sizeof(*resp));
	INIT_LIST_HEAD(&resp->backlog);
}

static void start_sending(struct softhca_qp *qp)
{
	struct softhca_requester *req = &qp->req;

	req->acked = qp->attr.sq_psn;
	req->psn = req->acked;
	req->sent = req->acked;
	req->unused = req->acked;
}

static void start_receiving(struct softhca_qp *qp)
{
	qp->resp.psn = qp->attr.rq_psn;
	softhca_gate_open(&qp->loans.gate);
}

void softhca_engine_transit(struct softhca_qp *qp, enum ib_qp_state state)
{
	enum ib_qp_state from = qp->state;

	lockdep_assert_held(&qp->lock);

	if (state == IB_QPS_RESET) {
		reset(qp);
		return;
	}
	if (state == IB_QPS_ERR) {
		softhca_qp_fail(qp, SOFTHCA_CAUSE_MODIFIED);
		return;
	}

	if (from == IB_QPS_INIT && state == IB_QPS_RTR)
		start_receiving(qp);
	else if (from == IB_QPS_RTR && state == IB_QPS_RTS)
		start_sending(qp);
	else if (from == IB_QPS_SQE)
		softhca_flush_requests(qp);
	if (from != state)
		qp->req.draining = state == IB_QPS_SQD && qp->sq.ring;
	softhca_enter_state(qp, state);

	if (softhca_qp_receives(qp))
		softhca_direct_open(qp);
	if (from == IB_QPS_SQD || state == IB_QPS_SQD)
		softhca_engine_wake(qp);
}

void softhca_engine_fail_all(struct softhca_hca *hca, bool kernel_too)
{
	struct softhca_qp *qp;
	unsigned long number;

	softhca_for_each_qp(hca, number, qp) {
		mutex_lock(&qp->lock);
		if ((softhca_qp_is_users(qp) || kernel_too) && qp->state != IB_QPS_RESET)
			softhca_qp_fail(qp, SOFTHCA_CAUSE_REMOVED);
		mutex_unlock(&qp->lock);
	}
}

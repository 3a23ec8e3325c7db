// SPDX-License-Identifier: GPL-2.0
/* Stopping a QP after an error. */

#include "check/check.h"
#include "direct/direct.h"
#include "transport/trace.h"
#include "transport/transport.h"

void softhca_enter_state(struct softhca_qp *qp, enum ib_qp_state state)
{
	trace_softhca_qp_state(qp, state);
	softhca_qp_set_state(qp, state);
}

void softhca_recall_buffers(struct softhca_qp *qp)
{
	softhca_direct_close(qp);
	softhca_flush_late(qp->hca);
	softhca_gate_close(&qp->loans.gate);
	qp->loans.epoch++;
}

void softhca_qp_fail(struct softhca_qp *qp, u32 vendor_err)
{
	lockdep_assert_held(&qp->lock);

	if (qp->state == IB_QPS_ERR)
		return;
	if (vendor_err != SOFTHCA_CAUSE_MODIFIED)
		softhca_count(qp->hca, SOFTHCA_COUNT_QP_ERRORS);

	qp->vendor_err = vendor_err;
	softhca_recall_buffers(qp);
	softhca_enter_state(qp, IB_QPS_ERR);

	/* The entry at fault is the first that its owner sees. */
	if (qp->resp.status != IB_WC_SUCCESS)
		softhca_flush_receives(qp);
	if (qp->sq.ring)
		softhca_flush_requests(qp);
	softhca_flush_receives(qp);
	if (qp->type != IB_QPT_XRC_TGT && !(qp->rq && qp->rq->shared))
		return;

	/* A kernel consumer's handler may not run within that consumer's own call. */
	if (softhca_qp_is_users(qp))
		softhca_qp_raise(qp, IB_EVENT_QP_LAST_WQE_REACHED);
	else
		softhca_kick(qp, SOFTHCA_EVENT_LAST_WQE, NULL);
}

void softhca_request_fail(struct softhca_qp *qp, enum ib_wc_status status, u32 vendor_err)
{
	qp->req.status = status;
	if (softhca_qp_is_reliable(qp)) {
		softhca_qp_fail(qp, vendor_err);
		return;
	}
	qp->vendor_err = vendor_err;
	softhca_direct_release_all(qp);
	softhca_enter_state(qp, IB_QPS_SQE);
	softhca_flush_requests(qp);
}

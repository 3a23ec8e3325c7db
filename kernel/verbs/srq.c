// SPDX-License-Identifier: GPL-2.0
/* Shared receive queues, plain and XRC. */

#include "direct/direct.h"
#include "objects/poll.h"
#include "verbs/verbs.h"

static int softhca_create_srq(struct ib_srq *ibsrq, struct ib_srq_init_attr *init,
			      struct ib_udata *udata)
{
	struct softhca_hca *hca = to_hca(ibsrq->device);
	struct softhca_srq *srq = to_srq(ibsrq);
	bool xrc = init->srq_type == IB_SRQT_XRC;
	struct softhca_srq_resp resp = {};
	int err;

	if (init->srq_type != IB_SRQT_BASIC && !(xrc && udata))
		return -EOPNOTSUPP;
	if (!init->attr.max_wr || init->attr.max_wr > softhca_limit(hca, udata, SOFTHCA_LIMIT_SRQ_WR) ||
	    init->attr.max_sge > softhca_limit(hca, udata, SOFTHCA_LIMIT_SGE))
		return -EINVAL;

	srq->owner = softhca_owner_of(udata);
	err = softhca_udata_none(udata) ?:
	      softhca_admit(hca, srq->owner, SOFTHCA_QUOTA_SRQ,
			    SOFTHCA_FEATURE_SRQ | (xrc ? SOFTHCA_FEATURE_XRC : 0));
	if (err)
		return err;
	err = softhca_table_reserve(hca, &hca->srqs, &srq->number);
	if (err)
		goto err_refund;

	srq->rq.pd = to_pd(ibsrq->pd)->id;
	srq->rq.token = SOFTHCA_TOKEN(SOFTHCA_TOKEN_SRQ, srq->number, 0);
	srq->rq.shared = true;
	mutex_init(&srq->modify_lock);
	err = softhca_rq_init(&srq->rq, srq->owner, init->attr.max_wr, init->attr.max_sge);
	if (err)
		goto err_number;

	softhca_ring_describe(srq->rq.ring, &resp.ring);
	resp.srq_num = srq->number;
	err = softhca_udata_out(udata, &resp, sizeof(resp));
	if (err)
		goto err_ring;

	init->attr.max_wr = srq->rq.max_wr;
	if (xrc) {
		ibsrq->ext.xrc.srq_num = srq->number;
		softhca_direct_enrol_srq(srq);
	}
	softhca_gate_open(&srq->gate);
	softhca_table_publish(&hca->srqs, srq->number, srq);
	return 0;

err_ring:
	softhca_rq_cleanup(&srq->rq);
err_number:
	softhca_table_remove(&hca->srqs, srq->number);
err_refund:
	softhca_refund(hca, srq->owner, SOFTHCA_QUOTA_SRQ);
	return err;
}

static int softhca_destroy_srq(struct ib_srq *ibsrq, struct ib_udata *udata)
{
	struct softhca_hca *hca = to_hca(ibsrq->device);
	struct softhca_srq *srq = to_srq(ibsrq);

	softhca_gate_close(&srq->gate);
	softhca_direct_dismiss_srq(srq);
	/* The events and completions of a plain SRQ went with the QPs that used it. */
	if (ibsrq->srq_type == IB_SRQT_XRC && !softhca_maps_rings(srq->owner)) {
		flush_work(&to_cq(ibsrq->ext.cq)->event_work);
		softhca_cq_purge_srq(to_cq(ibsrq->ext.cq), srq->number);
	}
	softhca_table_remove(&hca->srqs, srq->number);
	softhca_rq_cleanup(&srq->rq);
	softhca_refund(hca, srq->owner, SOFTHCA_QUOTA_SRQ);
	return 0;
}

/* A queue that is large enough stays as it is. The response has the newest ring. */
static int grow(struct softhca_srq *srq, u32 max_wr, struct ib_udata *udata)
{
	struct softhca_srq_resp resp = { .srq_num = srq->number };
	struct softhca_ring *ring = NULL;
	int err;

	if (max_wr > srq->rq.max_wr) {
		ring = softhca_rq_ring_create(&srq->rq, srq->owner, max_wr);
		if (!ring)
			return -ENOMEM;
	}
	softhca_ring_describe(ring ?: srq->rq.ring, &resp.ring);
	err = softhca_udata_out(udata, &resp, sizeof(resp));
	if (err)
		softhca_ring_destroy(ring);
	else if (ring)
		softhca_direct_add_srq_ring(srq, ring);
	return err;
}

static int modify_locked(struct softhca_srq *srq, const struct ib_srq_attr *attr, int mask,
			 struct ib_udata *udata)
{
	u32 max_wr = mask & IB_SRQ_MAX_WR ? attr->max_wr : srq->rq.max_wr;
	u32 most = softhca_limit(to_hca(srq->ibsrq.device), srq->owner, SOFTHCA_LIMIT_SRQ_WR);
	int err;

	if (!max_wr || max_wr > max(most, srq->rq.max_wr) ||
	    (mask & IB_SRQ_LIMIT && attr->srq_limit > max_wr))
		return -EINVAL;
	err = mask & IB_SRQ_MAX_WR ? grow(srq, max_wr, udata) : 0;
	if (!err && mask & IB_SRQ_LIMIT)
		softhca_srq_set_limit(srq, attr->srq_limit);
	return err;
}

static int softhca_modify_srq(struct ib_srq *ibsrq, struct ib_srq_attr *attr,
			      enum ib_srq_attr_mask mask, struct ib_udata *udata)
{
	struct softhca_srq *srq = to_srq(ibsrq);
	u64 features = softhca_features(to_hca(ibsrq->device), srq->owner);
	int err = softhca_udata_none(udata);

	if (err)
		return err;
	if (mask & ~(IB_SRQ_MAX_WR | IB_SRQ_LIMIT))
		return -EINVAL;
	if (mask & IB_SRQ_MAX_WR && !(features & SOFTHCA_FEATURE_RESIZE_SRQ))
		return -EOPNOTSUPP;

	mutex_lock(&srq->modify_lock);
	err = modify_locked(srq, attr, mask, udata);
	mutex_unlock(&srq->modify_lock);
	return err;
}

static int softhca_query_srq(struct ib_srq *ibsrq, struct ib_srq_attr *attr)
{
	struct softhca_srq *srq = to_srq(ibsrq);

	attr->max_wr = READ_ONCE(srq->rq.max_wr);
	attr->max_sge = srq->rq.max_sge;
	attr->srq_limit = READ_ONCE(srq->limit);
	return 0;
}

const struct ib_device_ops softhca_srq_verbs = {
	.create_srq = softhca_create_srq,
	.destroy_srq = softhca_destroy_srq,
	.modify_srq = softhca_modify_srq,
	.query_srq = softhca_query_srq,
	INIT_RDMA_OBJ_SIZE(ib_srq, softhca_srq, ibsrq),
};

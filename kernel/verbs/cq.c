// SPDX-License-Identifier: GPL-2.0
/* Completion queues. */

#include "direct/direct.h"
#include "objects/poll.h"
#include "verbs/verbs.h"

/* A ring of at least @entries, of which user space has been told. */
static struct softhca_ring *create_ring(struct softhca_owner *owner, int entries,
					struct ib_udata *udata)
{
	struct softhca_cq_resp resp = {};
	struct softhca_ring *ring;
	int err;

	if (entries < 1 || entries > SOFTHCA_MAX_CQE ||
	    (owner && entries > softhca_limit(owner->hca, true, SOFTHCA_LIMIT_CQE)))
		return ERR_PTR(-EINVAL);
	err = softhca_udata_none(udata);
	if (err)
		return ERR_PTR(err);

	ring = softhca_cq_ring_create(owner, entries);
	if (!ring)
		return ERR_PTR(-ENOMEM);
	softhca_ring_describe(ring, &resp.ring);
	err = softhca_udata_out(udata, &resp, sizeof(resp));
	if (err) {
		softhca_ring_destroy(ring);
		return ERR_PTR(err);
	}
	return ring;
}

/* Serves the basic and the extended command, and the kernel. */
static int softhca_create_cq(struct ib_cq *ibcq, const struct ib_cq_init_attr *attr,
			     struct softhca_create_cq_arg *arg)
{
	struct ib_udata *udata = softhca_create_cq_udata(arg);
	struct softhca_hca *hca = to_hca(ibcq->device);
	struct softhca_cq *cq = to_cq(ibcq);
	struct softhca_ring *ring;
	int err;

	if (attr->flags & ~(IB_UVERBS_CQ_FLAGS_TIMESTAMP_COMPLETION |
			    IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN) ||
	    attr->comp_vector >= ibcq->device->num_comp_vectors)
		return -EINVAL;
	if (attr->flags & IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN)
		return -EOPNOTSUPP;

	cq->owner = softhca_owner_of(udata);
	cq->timestamps = attr->flags & IB_UVERBS_CQ_FLAGS_TIMESTAMP_COMPLETION;
	err = softhca_admit(hca, cq->owner, SOFTHCA_QUOTA_CQ,
			    cq->timestamps ? SOFTHCA_FEATURE_TIMESTAMPS : 0);
	if (err)
		return err;

	if (cq->owner && !softhca_maps_rings(cq->owner)) {
		cq->stand_in = kzalloc(sizeof(*cq->stand_in), SOFTHCA_GFP);
		if (!cq->stand_in) {
			err = -ENOMEM;
			goto err_refund;
		}
	}
	ring = create_ring(cq->owner, attr->cqe, udata);
	if (IS_ERR(ring)) {
		err = PTR_ERR(ring);
		goto err_free;
	}
	softhca_cq_init(cq, ring, attr->comp_vector);
	return 0;

err_free:
	kfree(cq->stand_in);
err_refund:
	softhca_refund(hca, cq->owner, SOFTHCA_QUOTA_CQ);
	return err;
}

static int softhca_destroy_cq(struct ib_cq *ibcq, struct ib_udata *udata)
{
	struct softhca_cq *cq = to_cq(ibcq);

	softhca_cq_cleanup(cq);
	kfree(cq->stand_in);
	softhca_refund(to_hca(ibcq->device), cq->owner, SOFTHCA_QUOTA_CQ);
	return 0;
}

static int softhca_resize_cq(struct ib_cq *ibcq, softhca_cq_size entries, struct ib_udata *udata)
{
	struct softhca_cq *cq = to_cq(ibcq);
	struct softhca_ring *ring;
	int err;

	if (!(softhca_features(to_hca(ibcq->device), cq->owner) & SOFTHCA_FEATURE_RESIZE_CQ))
		return -EOPNOTSUPP;
	ring = create_ring(cq->owner, entries, udata);
	if (IS_ERR(ring))
		return PTR_ERR(ring);

	err = softhca_direct_swap_cq_ring(cq, &ring);
	softhca_ring_destroy(ring);
	return err;
}

/* Whoever maps the rings is their only poller. */
static int softhca_poll_cq(struct ib_cq *ibcq, int count, struct ib_wc *wc)
{
	struct softhca_cq *cq = to_cq(ibcq);

	return softhca_maps_rings(cq->owner) ? -EOPNOTSUPP : softhca_cq_poll(cq, count, wc);
}

static int softhca_req_notify_cq(struct ib_cq *ibcq, enum ib_cq_notify_flags flags)
{
	bool solicited = (flags & IB_CQ_SOLICITED_MASK) == IB_CQ_SOLICITED;
	struct softhca_cq *cq = to_cq(ibcq);

	if (softhca_maps_rings(cq->owner))
		return -EOPNOTSUPP;
	return softhca_cq_arm(cq, solicited ? SOFTHCA_ARM_SOLICITED : SOFTHCA_ARM_NEXT) &&
	       flags & IB_CQ_REPORT_MISSED_EVENTS;
}

const struct ib_device_ops softhca_cq_verbs = {
	.create_cq = softhca_create_cq,
	.destroy_cq = softhca_destroy_cq,
	.poll_cq = softhca_poll_cq,
	.req_notify_cq = softhca_req_notify_cq,
	.resize_user_cq = softhca_resize_cq,
	INIT_RDMA_OBJ_SIZE(ib_cq, softhca_cq, ibcq),
};

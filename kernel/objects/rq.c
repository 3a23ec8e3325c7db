// SPDX-License-Identifier: GPL-2.0

#include "objects/rq.h"

/* Steps allowed for races with lanes, beyond those for one lap. */
#define SPARE_CLAIM_STEPS 256

int softhca_rq_init(struct softhca_rq *rq, struct softhca_owner *owner,
		    u32 max_wr, u32 max_sge)
{
	u32 stride = sizeof(struct softhca_recv_entry) + max_sge * sizeof(struct softhca_sge);

	spin_lock_init(&rq->post_lock);
	rq->max_wr = roundup_pow_of_two(max(max_wr, 1U));
	rq->max_sge = max_sge;
	rq->ring = softhca_ring_create(owner, sizeof(struct softhca_rq_header),
				       rq->shared ? 2 * rq->max_wr : rq->max_wr,
				       ALIGN(stride, SOFTHCA_LINE));
	if (!rq->ring)
		return -ENOMEM;
	softhca_rq_reset(rq);
	return 0;
}

void softhca_rq_reset(struct softhca_rq *rq)
{
	unsigned long flags;

	spin_lock_irqsave(&rq->post_lock, flags);
	softhca_rq_ring_start(softhca_ring_view(rq->ring));
	spin_unlock_irqrestore(&rq->post_lock, flags);
}

/* Only for rings that nobody maps, so their headers can be trusted. */
static int post_one(struct softhca_rq *rq, const struct ib_recv_wr *wr)
{
	struct softhca_ring_view ring = softhca_ring_view(rq->ring);
	struct softhca_rq_header *header = softhca_rq_ring_header(ring);
	u32 position = header->tail, posted = header->posted;
	struct softhca_recv_entry *entry;

	BUILD_BUG_ON(sizeof(struct ib_sge) != sizeof(struct softhca_sge));

	if ((u32)wr->num_sge > rq->max_sge)
		return -EINVAL;
	if (!softhca_rq_ring_reserve(ring, rq->shared, posted, &position))
		return -ENOMEM;

	entry = softhca_rq_ring_entry(ring, position);
	entry->wr_id = wr->wr_id;
	entry->num_sge = wr->num_sge;
	if (wr->num_sge)
		memcpy(softhca_recv_sges(entry), wr->sg_list,
		       wr->num_sge * sizeof(struct ib_sge));
	softhca_rq_ring_post(ring, rq->shared, &posted, position);
	return 0;
}

int softhca_rq_post(struct softhca_rq *rq, const struct ib_recv_wr *wr,
		    const struct ib_recv_wr **bad_wr)
{
	int err;

	lockdep_assert_held(&rq->post_lock);

	for (; wr; wr = wr->next) {
		err = post_one(rq, wr);
		if (err) {
			*bad_wr = wr;
			return err;
		}
	}
	return 0;
}

int softhca_rq_read(const struct softhca_rq *rq, u32 position,
		    struct softhca_sge_list *list)
{
	struct softhca_recv_entry *entry = softhca_rq_entry(rq, position);
	u32 count = READ_ONCE(entry->num_sge);

	if (count > rq->max_sge)
		return -EINVAL;
	softhca_sges_copy(list, softhca_recv_sges(entry), count);
	return 0;
}

static bool too_short(const struct softhca_rq *rq, u32 position, u32 min_length)
{
	struct softhca_recv_entry *entry = softhca_rq_entry(rq, position);
	u32 count = READ_ONCE(entry->num_sge);

	/* Only a hint, and a corrupt entry is for its claimer to report. */
	return count <= rq->max_sge &&
	       softhca_sges_length(softhca_recv_sges(entry), count) < min_length;
}

static void check_limit(struct softhca_srq *srq, u32 position)
{
	struct softhca_rq_header *header = srq->rq.ring->header;
	u32 limit = READ_ONCE(srq->limit);
	struct ib_event event = {
		.device = srq->ibsrq.device,
		.element.srq = &srq->ibsrq,
		.event = IB_EVENT_SRQ_LIMIT_REACHED,
	};

	if (!softhca_rq_ring_is_low(softhca_ring_view(srq->rq.ring), position, limit) ||
	    cmpxchg(&srq->limit, limit, 0) != limit)
		return;
	/* Not a plain store, which could undo a new arming. */
	cmpxchg(&header->limit, limit, READ_ONCE(srq->limit));
	if (srq->ibsrq.event_handler)
		srq->ibsrq.event_handler(&event, srq->ibsrq.srq_context);
}

int softhca_rq_claim(struct softhca_rq *rq, u32 qp_num, u32 min_length, u32 *position)
{
	struct softhca_ring_view ring = softhca_ring_view(rq->ring);
	u32 steps = softhca_ring_entries(rq->ring) + SPARE_CLAIM_STEPS;
	u32 at = READ_ONCE(softhca_rq_ring_header(ring)->head);

	for (; softhca_rq_ring_find(ring, &at, &steps); steps--) {
		if (min_length && too_short(rq, at, min_length))
			return -EMSGSIZE;
		if (!softhca_rq_ring_claim(ring, at, qp_num))
			continue;

		softhca_rq_ring_pass(ring, at);
		if (rq->shared)
			check_limit(container_of(rq, struct softhca_srq, rq), at);
		*position = at;
		return 0;
	}
	return -EAGAIN;
}

void softhca_rq_free(struct softhca_rq *rq, u32 position)
{
	softhca_rq_ring_free(softhca_ring_view(rq->ring), rq->shared, position);
}

void softhca_srq_set_limit(struct softhca_srq *srq, u32 limit)
{
	struct softhca_rq_header *header = srq->rq.ring->header;

	xchg(&srq->limit, limit);
	WRITE_ONCE(header->limit, limit);
}

struct softhca_srq *softhca_srq_enter(struct softhca_hca *hca, u32 number,
				      struct ib_xrcd *xrcd)
{
	struct softhca_srq *srq;

	/* Not RCU: the core frees an SRQ as soon as it is destroyed. */
	xa_lock(&hca->srqs.objects);
	srq = xa_load(&hca->srqs.objects, number);
	if (srq && (srq->ibsrq.srq_type != IB_SRQT_XRC || srq->ibsrq.ext.xrc.xrcd != xrcd ||
		    !softhca_gate_enter(&srq->gate)))
		srq = NULL;
	xa_unlock(&hca->srqs.objects);
	return srq;
}

// SPDX-License-Identifier: GPL-2.0

#include "objects/rq.h"

/* Steps allowed for races with lanes, beyond those for one lap. */
#define SPARE_CLAIM_STEPS 256

struct softhca_ring *softhca_rq_ring_create(const struct softhca_rq *rq,
					    struct softhca_owner *owner, u32 max_wr)
{
	u32 stride = sizeof(struct softhca_recv_entry) + rq->max_sge * sizeof(struct softhca_sge);

	return softhca_ring_create(owner, sizeof(struct softhca_rq_header),
				   roundup_pow_of_two(max_wr) * (rq->shared ? 2 : 1),
				   ALIGN(stride, SOFTHCA_LINE));
}

int softhca_rq_init(struct softhca_rq *rq, struct softhca_owner *owner,
		    u32 max_wr, u32 max_sge)
{
	spin_lock_init(&rq->post_lock);
	rq->max_wr = roundup_pow_of_two(max(max_wr, 1U));
	rq->max_sge = max_sge;
	rq->ring = softhca_rq_ring_create(rq, owner, rq->max_wr);
	if (!rq->ring)
		return -ENOMEM;
	softhca_rq_reset(rq);
	return 0;
}

void softhca_rq_cleanup(struct softhca_rq *rq)
{
	struct softhca_ring *ring, *older;

	for (ring = rq->ring; ring; ring = older) {
		older = ring->older;
		softhca_ring_destroy(ring);
	}
}

void softhca_rq_reset(struct softhca_rq *rq)
{
	unsigned long flags;

	spin_lock_irqsave(&rq->post_lock, flags);
	softhca_rq_ring_start(softhca_ring_view(rq->ring));
	spin_unlock_irqrestore(&rq->post_lock, flags);
}

static u32 in_use(const struct softhca_ring *ring)
{
	u32 count = 0;

	for (; ring; ring = ring->older)
		count += softhca_rq_ring_in_use(softhca_ring_view(ring));
	return count;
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
	if ((unlikely(rq->ring->older) && in_use(rq->ring) >= rq->max_wr) ||
	    !softhca_rq_ring_reserve(ring, rq->shared, posted, &position))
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
	struct softhca_rq_header *header = softhca_rq_newest(&srq->rq)->header;
	u16 ordinal = READ_ONCE(softhca_rq_entry(&srq->rq, position)->ordinal);
	u32 limit = READ_ONCE(srq->limit);
	struct ib_event event = {
		.device = srq->ibsrq.device,
		.element.srq = &srq->ibsrq,
		.event = IB_EVENT_SRQ_LIMIT_REACHED,
	};

	if (!softhca_rq_is_low(header, ordinal, limit) || cmpxchg(&srq->limit, limit, 0) != limit)
		return;
	/* Not a plain store, which could undo a new arming. */
	cmpxchg(&header->limit, limit, READ_ONCE(srq->limit));
	if (srq->ibsrq.event_handler)
		srq->ibsrq.event_handler(&event, srq->ibsrq.srq_context);
}

static bool find_receive(const struct softhca_ring *memory, u32 *position)
{
	struct softhca_ring_view ring = softhca_ring_view(memory);
	u32 steps = softhca_ring_entries(memory) + SPARE_CLAIM_STEPS;

	*position = READ_ONCE(softhca_rq_ring_header(ring)->head);
	return softhca_rq_ring_find(ring, position, &steps);
}

void softhca_rq_mend_head(struct softhca_rq *rq)
{
	u32 position;

	if (find_receive(rq->ring, &position))
		softhca_rq_ring_pass(softhca_ring_view(rq->ring), position - 1);
}

bool softhca_rq_has_older_receives(const struct softhca_rq *rq)
{
	const struct softhca_ring *ring;
	u32 position;

	for (ring = softhca_rq_newest(rq)->older; ring; ring = ring->older) {
		if (find_receive(ring, &position))
			return true;
	}
	return false;
}

static int claim_in(struct softhca_rq *rq, const struct softhca_ring *memory, u32 qp_num,
		    u32 min_length, u32 *position)
{
	struct softhca_ring_view ring = softhca_ring_view(memory);
	u32 steps = softhca_ring_entries(memory) + SPARE_CLAIM_STEPS;
	u32 head = READ_ONCE(softhca_rq_ring_header(ring)->head), at = head;

	for (; softhca_rq_ring_find(ring, &at, &steps); steps--) {
		if (unlikely(at != head) && rq->in_turn)
			return -EBUSY;
		if (min_length && too_short(rq, at, min_length))
			return -EMSGSIZE;
		if (!softhca_rq_ring_claim(ring, at, qp_num))
			continue;

		if (!rq->in_turn)
			softhca_rq_ring_pass(ring, at);
		if (rq->shared)
			check_limit(container_of(rq, struct softhca_srq, rq), at);
		*position = at;
		return 0;
	}
	/* Its owner may post no more until the receive that is under way has completed. */
	return rq->in_turn && softhca_rq_ring_holds(ring, head) ? -EBUSY : -EAGAIN;
}

static int claim_oldest(struct softhca_rq *rq, const struct softhca_ring *ring,
			u32 qp_num, u32 min_length, u32 *position)
{
	/* Each ring is at least twice the one before, so this recurses 15 times at most. */
	int err = ring->older ? claim_oldest(rq, ring->older, qp_num, min_length, position) : -EAGAIN;

	return err == -EAGAIN ? claim_in(rq, ring, qp_num, min_length, position) : err;
}

int softhca_rq_claim(struct softhca_rq *rq, u32 qp_num, u32 min_length, u32 *position)
{
	return claim_oldest(rq, softhca_rq_newest(rq), qp_num, min_length, position);
}

void softhca_rq_free(struct softhca_rq *rq, u32 position)
{
	softhca_rq_ring_free(softhca_rq_view(rq, position), rq->shared, position);
}

void softhca_srq_add_ring(struct softhca_srq *srq, struct softhca_ring *ring)
{
	struct softhca_rq *rq = &srq->rq;
	struct softhca_rq_header *before = rq->ring->header, *header = ring->header;
	unsigned long flags;

	lockdep_assert_held(&srq->modify_lock);

	spin_lock_irqsave(&rq->post_lock, flags);
	softhca_rq_ring_go_on(softhca_ring_view(ring), READ_ONCE(before->tail),
			      READ_ONCE(before->posted));
	WRITE_ONCE(header->limit, READ_ONCE(srq->limit));
	ring->older = rq->ring;
	WRITE_ONCE(rq->max_wr, softhca_ring_entries(ring) / 2);
	/* Pairs with softhca_rq_newest(). */
	smp_store_release(&rq->ring, ring);
	spin_unlock_irqrestore(&rq->post_lock, flags);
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

// SPDX-License-Identifier: GPL-2.0
/*
 * A sender may be stopped or killed at any instruction. Whatever it has begun is found
 * through the claim word of its send queue, and finished here or by the engine. Several
 * senders may claim one receive: the ticket in the entry, and then WON, tell whose it is.
 */

#include "direct/claim.h"

static bool is_done(const struct softhca_lane *lane, u32 position)
{
	return softhca_rq_is(lane->rq, position, lane->to->number, SOFTHCA_PHASE_DONE);
}

bool softhca_claim_publish(struct softhca_lane *lane, u64 claim)
{
	u32 position = SOFTHCA_CLAIM_POSITION(claim);
	u64 token = softhca_rq_token(lane->rq, position);

	if (!(claim & SOFTHCA_CLAIM_WON) || !is_done(lane, position))
		return true;
	/* Whether it was solicited is lost, and a spare event is harmless. */
	if (softhca_cq_ring_holds(softhca_ring_view(lane->cq->ring), token)) {
		softhca_cq_wake(lane->cq);
		return true;
	}
	/* If the poller took the token during the search, the entry is no longer DONE. */
	return !is_done(lane, position) || !softhca_cq_publish(lane->cq, token, true);
}

bool softhca_claim_seize(struct softhca_lane *lane, u64 claim)
{
	u32 position = SOFTHCA_CLAIM_POSITION(claim);

	if (!claim || !softhca_rq_is(lane->rq, position, lane->ticket, SOFTHCA_PHASE_HELD))
		return false;
	WRITE_ONCE(softhca_rq_entry(lane->rq, position)->slot,
		   SOFTHCA_SLOT(position, lane->to->number, SOFTHCA_PHASE_CLAIMED));
	lane->orphan = position;
	return true;
}

void softhca_claim_end_turn(struct softhca_lane *lane, u64 claim)
{
	struct softhca_rq_header *header = lane->rq->ring->header;
	u32 position = SOFTHCA_CLAIM_POSITION(claim);

	if (claim & SOFTHCA_CLAIM_WON && lane->rq->in_turn)
		cmpxchg(&header->head, position, position + 1);
}

bool softhca_direct_adopt(struct softhca_qp *qp, const struct softhca_rq *rq, u32 *srq_num,
			  u32 *position)
{
	struct softhca_lane *lane, *found = NULL;

	spin_lock(&qp->direct.lock);
	list_for_each_entry(lane, &qp->direct.orphans, node) {
		if (!rq || lane->rq == rq) {
			found = lane;
			list_del(&lane->node);
			break;
		}
	}
	spin_unlock(&qp->direct.lock);
	if (!found)
		return false;

	*srq_num = found->srq_num;
	*position = found->orphan;
	softhca_lane_put(found);
	return true;
}

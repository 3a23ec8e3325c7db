/* SPDX-License-Identifier: GPL-2.0 */
/* The receive that a lane's sender is working on. */
#ifndef SOFTHCA_DIRECT_CLAIM_H
#define SOFTHCA_DIRECT_CLAIM_H

#include "direct/lane.h"

static inline u64 softhca_claim_word(const struct softhca_qp *qp)
{
	return READ_ONCE(softhca_sq_header(qp)->claim);
}

/* The sender's claim, if it is about @lane; or 0. */
static inline u64 softhca_claim_of(const struct softhca_lane *lane)
{
	u64 claim = softhca_claim_word(lane->from);

	return SOFTHCA_CLAIM_LANE(claim) == lane->index ? claim : 0;
}

/* Publish a receive that the sender has committed, unless it did. False: the CQ has overrun. */
bool softhca_claim_publish(struct softhca_lane *lane, u64 claim);
/* For a sender that can touch it no more: whether it holds the receive, which is now its QP's. */
bool softhca_claim_seize(struct softhca_lane *lane, u64 claim);
/* Likewise, after publishing: let the next consumer have its turn. */
void softhca_claim_end_turn(struct softhca_lane *lane, u64 claim);

#endif /* SOFTHCA_DIRECT_CLAIM_H */

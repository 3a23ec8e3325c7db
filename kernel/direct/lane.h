/* SPDX-License-Identifier: GPL-2.0 */
/* A lane: one QP's permission to run its requests in user space. */
#ifndef SOFTHCA_DIRECT_LANE_H
#define SOFTHCA_DIRECT_LANE_H

#include "direct/direct.h"

struct softhca_scope;

/*
 * Closing a QP revokes its lanes, and waits for a revocation that is under way. So
 * while a lane is live both of its QPs exist, and their attributes stand still.
 */
struct softhca_lane {
	struct kref kref;
	/* Held over the grant, each attachment, and the revocation, which can be long. */
	struct mutex lock;
	/* For what must not wait for that: wake-ups and counters. */
	spinlock_t use_lock;
	bool live;			/* changes under both locks */

	struct softhca_qp *from;
	struct softhca_qp *to;
	const void *cq, *rq;		/* the peer's; only ever compared */
	struct softhca_scope *scopes[SOFTHCA_WINDOW_KINDS];
	u32 number;			/* in the table of all lanes */
	struct rcu_head rcu;
};

/* The lane from @qp, live and locked; or NULL. */
struct softhca_lane *softhca_lane_lock_out(struct softhca_qp *qp);
void softhca_lane_unlock(struct softhca_lane *lane);

#endif /* SOFTHCA_DIRECT_LANE_H */

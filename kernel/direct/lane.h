/* SPDX-License-Identifier: GPL-2.0 */
/* A lane: one QP's permission to run its requests to one destination in user space. */
#ifndef SOFTHCA_DIRECT_LANE_H
#define SOFTHCA_DIRECT_LANE_H

#include "direct/direct.h"

struct softhca_scope;

/* What the ports make of a request. The sender is told once, so a change ends the lane. */
struct softhca_arrival {
	struct ib_grh grh;		/* of an empty datagram, if it has one */
	u32 mtu;
	u16 slid;
	u16 dlid_path_bits;
};

/*
 * Closing a QP revokes its lanes, and waits for a revocation that is under way. So does
 * destroying an XRC SRQ. While a lane is live, all that it points to therefore exists,
 * and the attributes of its QPs stand still.
 */
struct softhca_lane {
	struct kref kref;
	/* Held over the grant, each attachment, and the revocation, which can be long. */
	struct mutex lock;
	/* For what must not wait for that: wake-ups and counters. */
	spinlock_t use_lock;
	bool live;			/* changes under both locks */
	u32 ticket;			/* in the table of all lanes */

	/* What the sender has asked for. */
	struct softhca_qp *from;
	u32 index;
	struct softhca_av av;
	u32 dest_qp;
	u32 qkey;			/* UD */
	u32 srq_num;			/* XRC */

	/* Where that leads. A walk over all lanes may compare the two queues at any time. */
	struct softhca_qp *to;
	struct softhca_rq *rq;
	struct softhca_cq *cq;
	u64 pd;				/* of remote keys */
	const struct softhca_identity *peer;	/* who made the receive queue's QP, or XRC SRQ */
	struct softhca_arrival arrival;

	struct softhca_scope *scopes[SOFTHCA_WINDOW_KINDS];
	struct softhca_lane_tally collected;	/* UD: as far as it is counted; use_lock */
	struct list_head node;		/* among the lanes to its peer, or then its orphans */
	u32 orphan;			/* the position of the receive that it has left */
	struct rcu_head rcu;
};

static inline void softhca_lane_release(struct kref *kref)
{
	struct softhca_lane *lane = container_of(kref, struct softhca_lane, kref);

	kfree_rcu(lane, rcu);
}

static inline void softhca_lane_put(struct softhca_lane *lane)
{
	kref_put(&lane->kref, softhca_lane_release);
}

static inline bool softhca_lane_is_datagram(const struct softhca_lane *lane)
{
	return lane->from->type == IB_QPT_UD;
}

static inline u32 softhca_most_lanes(const struct softhca_qp *qp)
{
	return qp->type == IB_QPT_UD || qp->type == IB_QPT_XRC_INI ? SOFTHCA_QP_LANES : 1;
}

#endif /* SOFTHCA_DIRECT_LANE_H */

/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Granting and revoking lanes and mappings: docs/internals/direct-path.md. Unless it says otherwise,
 * a function may sleep. None waits for a user process, and none takes a sleeping lock
 * that contexts with no connection to each other share.
 */
#ifndef SOFTHCA_DIRECT_DIRECT_H
#define SOFTHCA_DIRECT_DIRECT_H

#include "objects/qp.h"

/* @abort fails a QP later, in a worker: one of its CQs has overrun. */
void softhca_direct_init(void (*abort)(struct softhca_qp *qp, enum softhca_cause cause));
void softhca_direct_exit(void);

/* Record who creates a QP, and forget it. */
void softhca_direct_enrol(struct softhca_qp *qp);
void softhca_direct_dismiss(struct softhca_qp *qp);
/* The same for an XRC SRQ. The second, once its gate is closed, revokes the lanes to it. */
void softhca_direct_enrol_srq(struct softhca_srq *srq);
void softhca_direct_dismiss_srq(struct softhca_srq *srq);

/* Under the QP's lock. While it is open, its state and attributes stand still. */
void softhca_direct_open(struct softhca_qp *qp);
/* Revokes the lanes from it and to it. */
void softhca_direct_close(struct softhca_qp *qp);
/* Likewise. The engine is done with a UC QP's requests: revoke a lane that they have outdated. */
void softhca_direct_rejoin(struct softhca_qp *qp);
/* Likewise. Revoke the lanes to a QP that is closed, or that keeps packets for a page fault. */
void softhca_direct_turn_away(struct softhca_qp *qp);
/* Likewise. Revoke a lane that claims the receive at the head of @qp's own queue. */
void softhca_direct_evict(struct softhca_qp *qp);

static inline bool softhca_direct_has_lanes(const struct softhca_qp *qp)
{
	return !xa_empty(&qp->direct.out);
}

/* The queue file's requests. @mount is that file's. */
struct file *softhca_direct_new_set(struct softhca_owner *owner, struct softhca_new_set *request,
				    struct vfsmount *mount);
int softhca_direct_resume_set(struct softhca_owner *owner, unsigned long number);
/* For these the caller is inside the QP's gate, or is the engine. */
int softhca_direct_grant(struct softhca_qp *qp, struct softhca_grant *grant);
struct file *softhca_direct_attach(struct softhca_qp *qp, struct softhca_attach *attach,
				   struct vfsmount *mount);
void softhca_direct_release(struct softhca_qp *qp, u32 index);
void softhca_direct_release_all(struct softhca_qp *qp);
void softhca_direct_settle(struct softhca_qp *qp);
/* Does not sleep. */
void softhca_direct_wake_peer(struct softhca_qp *qp);

/* Whether a lane has claimed a receive for @qp, and left it unfinished. */
static inline bool softhca_direct_has_orphans(const struct softhca_qp *qp)
{
	return unlikely(!list_empty(&qp->direct.orphans));
}

/*
 * Take over such a receive that is in @rq, or with NULL in any queue. It does not sleep.
 * Its queue may have gone since, and its entry is for the caller to check.
 */
bool softhca_direct_adopt(struct softhca_qp *qp, const struct softhca_rq *rq, u32 *srq_num,
			  u32 *position);

/* Revoke the mappings of closed regions, which are linked by their node. */
void softhca_direct_revoke_regions(struct list_head *regions);
/* softhca_cq_swap_ring(), with no lane onto the CQ. */
int softhca_direct_swap_cq_ring(struct softhca_cq *cq, struct softhca_ring **ring);
/* softhca_srq_add_ring(), with no lane onto the SRQ. */
void softhca_direct_add_srq_ring(struct softhca_srq *srq, struct softhca_ring *ring);
/* Revoke every lane that would no longer be granted. */
void softhca_direct_recheck(void);
/* Add the lanes' traffic to the counters of their HCAs and ports. Waits for no revocation. */
void softhca_direct_collect(void);

struct softhca_lane_status {
	enum softhca_refusal refusal;	/* NONE if the QP's requests take a lane */
	struct softhca_lane_counters counters;
};

/* Does not sleep. */
void softhca_direct_status(struct softhca_qp *qp, struct softhca_lane_status *status);

#endif /* SOFTHCA_DIRECT_DIRECT_H */

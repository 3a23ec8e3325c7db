/* SPDX-License-Identifier: GPL-2.0 */
/* What the parts of the direct path share. */
#ifndef SOFTHCA_DIRECT_LANE_H
#define SOFTHCA_DIRECT_LANE_H

#include "direct/direct.h"

/*
 * Guards every lane, every QP's direct state and all lists of windows. Lanes
 * join QPs of different HCAs, and change far more rarely than they are used.
 */
extern struct mutex softhca_direct_lock;

/* Both QPs are open, and so alive, as long as the lane is. */
struct softhca_lane {
	struct softhca_qp *from;
	struct softhca_qp *to;
	struct list_head node;
	struct list_head windows;
	unsigned int window_count;
};

static inline void softhca_raise_alarm(struct softhca_ring *sq, enum softhca_alarm alarm)
{
	struct softhca_sq_header *header = sq->header;

	/* A full fence: the sender that takes the alarm sees what it is about. */
	atomic_fetch_or(alarm, (atomic_t *)&header->alarm);
}

/* Revoke the lane of the QP whose send ring is @sq, if it has one. */
void softhca_lane_abandon(const struct softhca_ring *sq);

/* policy.c, under the direct lock. */

/* Why @from's own side can have no lane now. Needs its lock too. */
enum softhca_refusal softhca_check_sender(struct softhca_qp *from);
/* The open QP that @from is connected to, or NULL. */
struct softhca_qp *softhca_find_peer(struct softhca_qp *from);
/* What must hold when a lane is granted, */
enum softhca_refusal softhca_check_pair(struct softhca_qp *from, struct softhca_qp *to);
/* ...each time that the current process is given more of the peer's memory, */
enum softhca_refusal softhca_check_trust(struct softhca_qp *from, struct softhca_qp *to);
/* ...and for as long as the lane lasts. */
enum softhca_refusal softhca_check_path(struct softhca_qp *from, struct softhca_qp *to);

/* window.c, under the direct lock. */

void softhca_lane_revoke_windows(struct softhca_lane *lane);

#endif /* SOFTHCA_DIRECT_LANE_H */

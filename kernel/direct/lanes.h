/* SPDX-License-Identifier: GPL-2.0 */
/* Finding lanes, and ending them. */
#ifndef SOFTHCA_DIRECT_LANES_H
#define SOFTHCA_DIRECT_LANES_H

#include "direct/lane.h"

/* The lane from @qp that has @index, live and locked; or NULL. */
struct softhca_lane *softhca_lane_lock_out(struct softhca_qp *qp, u32 index);
/* It also drops the caller's reference. */
void softhca_lane_unlock(struct softhca_lane *lane);

/* The rest needs the lane's lock. */

/* Enter it in the table of all lanes and in its QP's. -EBUSY: there are too many. */
int softhca_lane_list(struct softhca_lane *lane);
void softhca_lane_unlist(struct softhca_lane *lane);
/* For one that is listed, and has joined its peer. */
void softhca_lane_start(struct softhca_lane *lane);
void softhca_lane_revoke(struct softhca_lane *lane, enum softhca_refusal reason);

#endif /* SOFTHCA_DIRECT_LANES_H */

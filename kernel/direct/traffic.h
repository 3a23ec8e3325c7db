/* SPDX-License-Identifier: GPL-2.0 */
#ifndef SOFTHCA_DIRECT_TRAFFIC_H
#define SOFTHCA_DIRECT_TRAFFIC_H

#include "direct/lane.h"

/* Before a lane is granted, under its QP's lock. */
int softhca_traffic_prepare(struct softhca_lane *lane);
/* Count what has been sent on a live lane since the last call. Under its use_lock. */
void softhca_traffic_collect(struct softhca_lane *lane);

#endif /* SOFTHCA_DIRECT_TRAFFIC_H */

/* SPDX-License-Identifier: GPL-2.0 */
#ifndef SOFTHCA_DIRECT_TRAFFIC_H
#define SOFTHCA_DIRECT_TRAFFIC_H

#include "objects/qp.h"

/* Count what @from has sent on its lane to @to since the last call. Under the lane's use_lock. */
void softhca_traffic_collect(struct softhca_qp *from, struct softhca_qp *to);

#endif /* SOFTHCA_DIRECT_TRAFFIC_H */

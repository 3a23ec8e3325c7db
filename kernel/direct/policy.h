/* SPDX-License-Identifier: GPL-2.0 */
/* Who gets a lane. Nothing here sleeps, and the QPs' attributes must stand still. */
#ifndef SOFTHCA_DIRECT_POLICY_H
#define SOFTHCA_DIRECT_POLICY_H

#include "objects/qp.h"

/* Why @from's own side can have no lane now. Under its lock. */
enum softhca_refusal softhca_check_sender(struct softhca_qp *from);
/* The QP that @from is addressed to, or NULL. Under RCU. */
struct softhca_qp *softhca_find_peer(struct softhca_qp *from);
/* What must hold when a lane is granted, */
enum softhca_refusal softhca_check_pair(struct softhca_qp *from, struct softhca_qp *to);
/* ...each time that the current process is given more of the peer's memory, */
enum softhca_refusal softhca_check_trust(struct softhca_qp *from, struct softhca_qp *to);
/* ...and for as long as the lane lasts. */
enum softhca_refusal softhca_check_path(struct softhca_qp *from, struct softhca_qp *to);

#endif /* SOFTHCA_DIRECT_POLICY_H */

/* SPDX-License-Identifier: GPL-2.0 */
/* Who gets a lane. Nothing here sleeps, and the QPs' attributes must stand still. */
#ifndef SOFTHCA_DIRECT_POLICY_H
#define SOFTHCA_DIRECT_POLICY_H

#include "direct/lane.h"

void softhca_identity_forget(struct softhca_identity *identity);
void softhca_find_arrival(const struct softhca_lane *lane, struct softhca_arrival *arrival);

/* Why @from's own side can have no lane now. Under its lock. */
enum softhca_refusal softhca_check_sender(struct softhca_qp *from);
/* What must hold when a lane is granted, whose receive queue is @owner's, */
enum softhca_refusal softhca_check_pair(const struct softhca_lane *lane,
					const struct softhca_owner *owner);
/* ...each time that the current process is given more of the peer's memory, */
enum softhca_refusal softhca_check_trust(const struct softhca_lane *lane);
/* ...whenever a connected QP goes from the engine to the lane, */
enum softhca_refusal softhca_check_sequence(const struct softhca_lane *lane);
/* ...and for as long as the lane lasts. */
enum softhca_refusal softhca_check_path(const struct softhca_lane *lane);

#endif /* SOFTHCA_DIRECT_POLICY_H */

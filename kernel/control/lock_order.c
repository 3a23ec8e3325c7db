// SPDX-License-Identifier: GPL-2.0
/*
 * The order of the module's sleeping locks, as docs/internals/architecture.md gives it.
 * Many of these pairs nest only on rare paths. Taking them all once makes lockdep
 * report an inversion without waiting for such a path to run.
 */

#include "control/host.h"
#include "objects/qp.h"

void softhca_assert_lock_order(struct softhca_hca *hca)
{
	struct softhca_qp *qp;
	struct softhca_pd *pd;

	/* Any QP will do for its class, and the core has just made QP0. */
	qp = IS_ENABLED(CONFIG_PROVE_LOCKING) ? softhca_qp_enter(hca, 0) : NULL;
	if (!qp)
		return;
	pd = to_pd(qp->ibqp->pd);

	softhca_subnet_lock(hca->fabric_node->subnet);
	mutex_lock(&pd->lock);
	mutex_lock(&qp->lock);
	mutex_lock(&hca->late.lock);
	might_lock(&hca->key_lock);
	mutex_unlock(&hca->late.lock);
	mutex_unlock(&qp->lock);
	mutex_unlock(&pd->lock);
	softhca_subnet_unlock(hca->fabric_node->subnet);
	softhca_gate_leave(&qp->gate);
}

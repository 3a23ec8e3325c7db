// SPDX-License-Identifier: GPL-2.0

#include "fabric/subnet.h"

int softhca_subnet_init(struct softhca_subnet *subnet, const struct softhca_host_ops *host,
			bool wire)
{
	subnet->host = host;
	subnet->wire = wire;
	mutex_init(&subnet->lock);
	xa_init_flags(&subnet->nodes, XA_FLAGS_ALLOC);
	return init_srcu_struct(&subnet->srcu);
}

void softhca_subnet_cleanup(struct softhca_subnet *subnet)
{
	srcu_barrier(&subnet->srcu);
	cleanup_srcu_struct(&subnet->srcu);
	xa_destroy(&subnet->nodes);
}

void softhca_subnet_recheck(struct softhca_subnet *subnet)
{
	if (subnet->paths_changed) {
		subnet->paths_changed = false;
		subnet->host->recheck();
	}
}

void softhca_subnet_unlock(struct softhca_subnet *subnet)
{
	softhca_subnet_recheck(subnet);
	mutex_unlock(&subnet->lock);
}

void softhca_subnet_change_paths(struct softhca_subnet *subnet)
{
	lockdep_assert_held(&subnet->lock);

	/* What has bypassed the fabric so far is counted on the way that it took. */
	if (!subnet->paths_changed)
		subnet->host->collect();
	subnet->paths_changed = true;
}

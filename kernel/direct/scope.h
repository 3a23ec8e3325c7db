/* SPDX-License-Identifier: GPL-2.0 */
/* A scope: one PD or ring, as far as the lanes of one context may map it. */
#ifndef SOFTHCA_DIRECT_SCOPE_H
#define SOFTHCA_DIRECT_SCOPE_H

#include <softhca/queue_file.h>

#include "objects/region.h"

struct softhca_scope {
	struct rb_node node;		/* in its owner's scopes, whose lock also guards lanes */
	unsigned int lanes;
	enum softhca_window_kind kind;
	u64 target;			/* the PD's id, or the ring's address */
	u32 number;
	struct softhca_mappings mappings;
	struct rcu_head rcu;
};

/* For one more lane. NULL if memory is short. */
struct softhca_scope *softhca_scope_get(struct softhca_owner *owner,
					enum softhca_window_kind kind, u64 target);
/* The last lane revokes its mappings. */
void softhca_scope_put(struct softhca_owner *owner, struct softhca_scope *scope);

#endif /* SOFTHCA_DIRECT_SCOPE_H */

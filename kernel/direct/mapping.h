/* SPDX-License-Identifier: GPL-2.0 */
/* A mapping of someone's pinned pages or ring, in a sender's set. */
#ifndef SOFTHCA_DIRECT_MAPPING_H
#define SOFTHCA_DIRECT_MAPPING_H

#include "objects/region.h"

struct softhca_set;

/* Either a region's pages, or else a ring. */
struct softhca_contents {
	const unsigned long *pages;
	void *ring;
	unsigned long page_count;
	bool writable;
};

/* The file of a mapping that shows nothing yet. -EBUSY: @index is in use. */
struct file *softhca_mapping_create(struct softhca_set *set, u32 index, struct vfsmount *mount);
/*
 * Let it show @contents until either list is revoked, which must not happen meanwhile.
 * @region is NULL for a ring. Does not sleep.
 */
int softhca_mapping_show(struct file *file, const struct softhca_contents *contents,
			 struct softhca_mappings *scope, struct softhca_mappings *region);
/* For a list that gains no more. When this returns, none of them reaches its contents. */
void softhca_mappings_revoke(struct softhca_mappings *list);

#endif /* SOFTHCA_DIRECT_MAPPING_H */

/* SPDX-License-Identifier: GPL-2.0 */
/* What the verbs of all kinds of memory region share. */
#ifndef SOFTHCA_VERBS_MR_H
#define SOFTHCA_VERBS_MR_H

#include "verbs/verbs.h"

struct softhca_mr {
	struct ib_mr ibmr;
	struct softhca_region *region;
	u64 start;			/* in its process */
	bool relaxed;
	u32 page_count;			/* these two for fast registration */
	u32 max_pages;
};

static inline struct softhca_mr *to_mr(struct ib_mr *ibmr)
{
	return container_of(ibmr, struct softhca_mr, ibmr);
}

/* With a key that is not yet valid. */
struct softhca_mr *softhca_mr_create(struct ib_pd *ibpd, enum softhca_region_kind kind);
void softhca_kernel_mr_destroy(struct softhca_mr *mr);

/* Whether the PD's owner may register one more region. If so, the next function is due. */
int softhca_user_mr_admit(struct ib_pd *ibpd, u64 features, int access);

struct softhca_user_memory {
	struct softhca_backing backing;
	u64 iova;
	u64 length;
	int access;
	u8 attrs;
};

/*
 * Make a region of @memory, and take over its backing. @err is the result of getting that
 * backing, so that every failure is undone here.
 */
struct ib_mr *softhca_user_mr_finish(struct ib_pd *ibpd, const struct softhca_user_memory *memory,
				     int err);

#endif /* SOFTHCA_VERBS_MR_H */

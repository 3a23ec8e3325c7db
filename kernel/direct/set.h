/* SPDX-License-Identifier: GPL-2.0 */
/* A set: mappings that one thread at a time uses, for any lane of their context. */
#ifndef SOFTHCA_DIRECT_SET_H
#define SOFTHCA_DIRECT_SET_H

#include <softhca/rings.h>

#include "objects/context.h"
#include "objects/ring.h"

struct softhca_set {
	struct kref kref;		/* its header's file, and each mapping */
	struct softhca_owner *owner;
	u32 number;
	struct mm_struct *mm;		/* the only one that may map it */
	struct inode *inode;		/* of all its mappings */
	struct softhca_ring *page;	/* its struct softhca_set_header */
	struct page *scratch;
	DECLARE_BITMAP(indexes, SOFTHCA_SET_MAPPINGS);	/* those in use */

	/* Held to make a page table entry. Guards stopped, and each mapping's dead. */
	struct mutex lock;
	bool stopped;			/* no entry shows anything but the scratch page */
};

static inline struct softhca_set_header *softhca_set_header(const struct softhca_set *set)
{
	return set->page->header;
}

/* A full fence: whoever takes the alarm sees what it is about, and for [HOLD]. */
static inline void softhca_raise_alarm(u32 *word, enum softhca_alarm alarm)
{
	atomic_fetch_or(alarm, (atomic_t *)word);
}

/* The current process's set of that number, or NULL. */
struct softhca_set *softhca_set_get(struct softhca_owner *owner, unsigned long number);
void softhca_set_put(struct softhca_set *set);

/* Under its lock. Until it is resumed, no access to any of its mappings reaches real memory. */
void softhca_set_stop(struct softhca_set *set);
/* Stop the set, if any, that is held for a request of @qp_num, whose alarm has been raised. */
void softhca_sets_stop_holder(struct softhca_owner *owner, u32 qp_num);

#endif /* SOFTHCA_DIRECT_SET_H */

/* SPDX-License-Identifier: GPL-2.0 */
/*
 * On-demand paging: a mirror of part of a process's page tables. It pins nothing.
 * The mm takes a page out of the mirror, and waits for the copies under way, before
 * it does anything to that page. Offsets count from the start of the first page.
 */
#ifndef SOFTHCA_OBJECTS_ODP_H
#define SOFTHCA_OBJECTS_ODP_H

#include <linux/kref.h>
#include <linux/mmu_notifier.h>
#include <linux/workqueue.h>
#include <linux/xarray.h>

#include "objects/gate.h"

enum softhca_odp_flags {
	SOFTHCA_ODP_WRITE = BIT(0),
	SOFTHCA_ODP_PREFETCH = BIT(1),	/* on advice, not for a request */
	SOFTHCA_ODP_NO_FAULT = BIT(2),	/* only the pages that the process has already */
};

struct softhca_odp {
	struct softhca_gate gate;	/* copies are inside; an invalidation closes it briefly */
	struct xarray pages;
	struct mutex lock;		/* guards changes to pages; reclaim takes it */
	bool closed;			/* its region is gone */
	bool implicit;			/* it is of the whole address space */

	struct mmu_interval_notifier notifier;
	struct kref kref;		/* its region's, and that of each work item */
	/* Its user's. Work on it may wait for ever, so nothing else may wait for that work. */
	struct workqueue_struct *wq;
	struct work_struct free_work;

	/* In pages, as `rdma stat show mr` gives them. */
	atomic64_t faults;
	atomic64_t invalidations;
	atomic64_t prefetches;

	/* Advice that has yet to be followed. The lock guards the first two. */
	struct list_head advice;
	unsigned int advice_count;
	struct work_struct advice_work;
};

/* Of the current process. A @start of 0 with a @length of U64_MAX is implicit. */
struct softhca_odp *softhca_odp_create(u64 start, u64 length);
/* Drops the region's reference. It waits for no fault. */
void softhca_odp_close(struct softhca_odp *odp);
void softhca_odp_put(struct softhca_odp *odp);
int softhca_odp_init(void);
void softhca_odp_exit(void);

/*
 * The kernel addresses of some consecutive pages, which spare a copy a search of the
 * mirror for each. They are good until the gate is left.
 */
struct softhca_odp_batch {
	unsigned long first;
	unsigned long count;
	unsigned long pages[16];
};

/* Inside the gate: fill @batch with the pages from @first to @last, up to an absent one. */
void softhca_odp_find(struct softhca_odp *odp, unsigned long first, unsigned long last, bool write,
		      struct softhca_odp_batch *batch);

/*
 * Bring pages in. It waits for the disk, or for whoever serves the process's faults, so
 * the caller holds no lock and is in no gate. Returns how many of the bytes have pages:
 * fewer than @length if the next has none, or lacks the permission.
 */
u32 softhca_odp_fault(struct softhca_odp *odp, u64 offset, u32 length, unsigned int flags);
/* The same in a worker, as far as there is room to remember it. */
void softhca_odp_fault_later(struct softhca_odp *odp, u64 offset, u32 length, unsigned int flags);

#endif /* SOFTHCA_OBJECTS_ODP_H */

/* SPDX-License-Identifier: GPL-2.0 */
/* The memory of a ring. Whatever is in it, user space may have written. */
#ifndef SOFTHCA_OBJECTS_RING_H
#define SOFTHCA_OBJECTS_RING_H

#include <linux/kref.h>
#include <softhca/abi.h>
#include <softhca/access.h>

struct softhca_owner;
struct vm_area_struct;

/* Entries start on a cache line and are whole lines long, in any ABI. */
#define SOFTHCA_LINE 64

struct softhca_ring {
	void *header;
	void *entries;
	u32 mask;
	u32 stride;
	u32 size;			/* in bytes: whole pages */
	bool read_only;			/* to user space */
	struct softhca_ring *older;	/* of an SRQ that has grown */

	struct kref kref;		/* its object's, and one per mapping */
	struct mm_struct *charged;
	struct softhca_owner *owner;	/* while it can be mapped */
	u32 map_id;
};

static inline u32 softhca_ring_entries(const struct softhca_ring *ring)
{
	return ring->mask + 1;
}

static inline struct softhca_ring_view softhca_ring_view(const struct softhca_ring *ring)
{
	return (struct softhca_ring_view){ ring->header, ring->entries, ring->mask, ring->stride };
}

static inline void *softhca_ring_entry(const struct softhca_ring *ring, u32 position)
{
	return ring->entries + (size_t)(position & ring->mask) * ring->stride;
}

/* One lap below the wrap, so that nothing can depend on never wrapping. */
static inline u32 softhca_ring_start(const struct softhca_ring *ring)
{
	return -softhca_ring_entries(ring);
}

/* A zeroed ring, charged to the caller unless @owner is NULL (the kernel). */
struct softhca_ring *softhca_ring_create(struct softhca_owner *owner,
					 u32 header_size, u32 entries, u32 stride);
/* Let @owner's queue file map it. */
int softhca_ring_offer(struct softhca_ring *ring, struct softhca_owner *owner);
/* Withdraw the offer and drop the object's reference. NULL is allowed. */
void softhca_ring_destroy(struct softhca_ring *ring);
void softhca_ring_put(struct softhca_ring *ring);
void softhca_ring_describe(const struct softhca_ring *ring,
			   struct softhca_ring_info *info);
int softhca_ring_map(struct softhca_ring *ring, struct vm_area_struct *vma);
/* The same for the ring that @owner was offered at the VMA's offset. */
int softhca_ring_mmap(struct softhca_owner *owner, struct vm_area_struct *vma);

#endif /* SOFTHCA_OBJECTS_RING_H */

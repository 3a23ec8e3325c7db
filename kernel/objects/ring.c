// SPDX-License-Identifier: GPL-2.0

#include <linux/sched/mm.h>
#include <linux/sched/signal.h>
#include <linux/vmalloc.h>

#include "objects/context.h"
#include "objects/ring.h"

/* Keeps offsets within a 32-bit off_t where pages are 4 KiB. */
#define MAX_MAP_ID (BIT(19) - 1)

/* Rings cannot be swapped out, so they count as registered memory does. */
static int charge(struct softhca_ring *ring)
{
	struct mm_struct *mm = current->mm;
	long pages = ring->size >> PAGE_SHIFT;

	if (atomic64_add_return(pages, &mm->pinned_vm) >
	    rlimit(RLIMIT_MEMLOCK) >> PAGE_SHIFT && !capable(CAP_IPC_LOCK)) {
		atomic64_sub(pages, &mm->pinned_vm);
		return -ENOMEM;
	}
	mmgrab(mm);
	ring->charged = mm;
	return 0;
}

static void release_ring(struct kref *kref)
{
	struct softhca_ring *ring = container_of(kref, struct softhca_ring, kref);

	if (ring->charged) {
		atomic64_sub(ring->size >> PAGE_SHIFT, &ring->charged->pinned_vm);
		mmdrop(ring->charged);
	}
	vfree(ring->header);
	kfree(ring);
}

void softhca_ring_put(struct softhca_ring *ring)
{
	kref_put(&ring->kref, release_ring);
}

struct softhca_ring *softhca_ring_create(struct softhca_owner *owner,
					 u32 header_size, u32 entries, u32 stride)
{
	u32 first_entry = ALIGN(header_size, SOFTHCA_LINE);
	struct softhca_ring *ring;

	ring = kzalloc(sizeof(*ring), SOFTHCA_GFP);
	if (!ring)
		return NULL;

	kref_init(&ring->kref);
	ring->mask = entries - 1;
	ring->stride = stride;
	ring->size = PAGE_ALIGN(first_entry + entries * stride);
	if (owner && charge(ring))
		goto err_put;

	ring->header = __vmalloc(ring->size, SOFTHCA_GFP | __GFP_ZERO);
	if (!ring->header)
		goto err_put;
	ring->entries = ring->header + first_entry;

	if (softhca_maps_rings(owner) && softhca_ring_offer(ring, owner))
		goto err_put;
	return ring;

err_put:
	softhca_ring_put(ring);
	return NULL;
}

int softhca_ring_offer(struct softhca_ring *ring, struct softhca_owner *owner)
{
	if (xa_alloc_cyclic(&owner->rings, &ring->map_id, ring,
			    XA_LIMIT(1, MAX_MAP_ID), &owner->next_map_id,
			    GFP_KERNEL | __GFP_NOWARN) < 0)
		return -ENOMEM;
	ring->owner = owner;
	return 0;
}

void softhca_ring_destroy(struct softhca_ring *ring)
{
	if (!ring)
		return;
	if (ring->owner)
		xa_erase(&ring->owner->rings, ring->map_id);
	softhca_ring_put(ring);
}

void softhca_ring_describe(const struct softhca_ring *ring,
			   struct softhca_ring_info *info)
{
	if (!ring)
		return;
	info->mmap_offset = (u64)ring->map_id << PAGE_SHIFT;
	info->mmap_size = ring->size;
	info->entries = softhca_ring_entries(ring);
	info->stride = ring->stride;
	info->first_entry = ring->entries - ring->header;
}

static void ring_vma_open(struct vm_area_struct *vma)
{
	struct softhca_ring *ring = vma->vm_private_data;

	kref_get(&ring->kref);
}

static void ring_vma_close(struct vm_area_struct *vma)
{
	softhca_ring_put(vma->vm_private_data);
}

/* A mapping keeps the pages, so it also keeps the charge for them. */
static const struct vm_operations_struct ring_vm_ops = {
	.open = ring_vma_open,
	.close = ring_vma_close,
};

int softhca_ring_map(struct softhca_ring *ring, struct vm_area_struct *vma)
{
	u32 offset;
	int err;

	if (!(vma->vm_flags & VM_SHARED) || vma->vm_end - vma->vm_start != ring->size)
		return -EINVAL;
	if (ring->read_only) {
		if (vma->vm_flags & VM_WRITE)
			return -EPERM;
		vm_flags_clear(vma, VM_MAYWRITE);
	}
	vm_flags_set(vma, VM_IO | VM_DONTCOPY | VM_DONTEXPAND);

	for (offset = 0; offset < ring->size; offset += PAGE_SIZE) {
		err = vm_insert_page(vma, vma->vm_start + offset,
				     vmalloc_to_page(ring->header + offset));
		if (err)
			return err;
	}
	kref_get(&ring->kref);
	vma->vm_private_data = ring;
	vma->vm_ops = &ring_vm_ops;
	return 0;
}

int softhca_ring_mmap(struct softhca_owner *owner, struct vm_area_struct *vma)
{
	struct softhca_ring *ring;
	int err;

	xa_lock(&owner->rings);
	ring = xa_load(&owner->rings, vma->vm_pgoff);
	if (ring)
		kref_get(&ring->kref);
	xa_unlock(&owner->rings);
	if (!ring)
		return -EINVAL;

	err = softhca_ring_map(ring, vma);
	softhca_ring_put(ring);
	return err;
}

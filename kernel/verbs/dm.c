// SPDX-License-Identifier: GPL-2.0
/* Device memory: kernel pages that a context maps from its queue file, as it does a ring. */

#include "verbs/mr.h"

/* An HCA's memory is given out in blocks of this size. */
#define BLOCK 64

struct softhca_dm {
	struct ib_dm ibdm;
	struct softhca_ring *memory;
};

static struct softhca_dm *to_dm(struct ib_dm *ibdm)
{
	return container_of(ibdm, struct softhca_dm, ibdm);
}

static int take_blocks(struct softhca_hca *hca, u32 length)
{
	int used = atomic_read(&hca->dm_used), size = ALIGN(length, BLOCK);

	do {
		if (used + size > SOFTHCA_MAX_DM)
			return -ENOMEM;
	} while (!atomic_try_cmpxchg(&hca->dm_used, &used, used + size));
	return 0;
}

static void return_blocks(struct softhca_hca *hca, u32 length)
{
	atomic_sub(ALIGN(length, BLOCK), &hca->dm_used);
}

static struct ib_dm *softhca_alloc_dm(struct ib_device *ibdev, struct ib_ucontext *ibcontext,
				      struct ib_dm_alloc_attr *attr,
				      struct uverbs_attr_bundle *attrs)
{
	struct softhca_owner *owner = to_context(ibcontext)->owner;
	struct softhca_hca *hca = to_hca(ibdev);
	struct softhca_dm *dm;

	if (!(owner->features & SOFTHCA_FEATURE_DM))
		return ERR_PTR(-EOPNOTSUPP);
	if (READ_ONCE(hca->dead))
		return ERR_PTR(-EIO);
	/* The alignment is a logarithm. Each allocation starts a page. */
	if (!attr->length || attr->length > SOFTHCA_MAX_DM || attr->alignment > PAGE_SHIFT)
		return ERR_PTR(-EINVAL);
	if (take_blocks(hca, attr->length))
		return ERR_PTR(-ENOMEM);

	dm = kzalloc(sizeof(*dm), SOFTHCA_GFP);
	if (!dm)
		goto err_blocks;
	dm->memory = softhca_ring_create(owner, attr->length, 1, 0);
	if (!dm->memory)
		goto err_free;
	if (!softhca_maps_rings(owner) && softhca_ring_offer(dm->memory, owner))
		goto err_memory;
	return &dm->ibdm;

err_memory:
	softhca_ring_destroy(dm->memory);
err_free:
	kfree(dm);
err_blocks:
	return_blocks(hca, attr->length);
	return ERR_PTR(-ENOMEM);
}

static int softhca_dealloc_dm(struct ib_dm *ibdm, struct uverbs_attr_bundle *attrs)
{
	struct softhca_dm *dm = to_dm(ibdm);

	softhca_ring_destroy(dm->memory);
	return_blocks(to_hca(ibdm->device), ibdm->length);
	kfree(dm);
	return 0;
}

void softhca_dm_describe(struct ib_dm *ibdm, struct softhca_dm_resp *resp)
{
	struct softhca_ring_info info;

	softhca_ring_describe(to_dm(ibdm)->memory, &info);
	*resp = (struct softhca_dm_resp){ info.mmap_offset, info.mmap_size, ibdm->length };
}

/* The core has checked the range, and keeps the memory for as long as the region. */
static struct ib_mr *softhca_reg_dm_mr(struct ib_pd *ibpd, struct ib_dm *ibdm,
				       struct ib_dm_mr_attr *attr, struct uverbs_attr_bundle *attrs)
{
	struct softhca_user_memory memory = {
		.backing.offset = (uintptr_t)to_dm(ibdm)->memory->header + attr->offset,
		.length = attr->length,
		.access = attr->access_flags,
	};
	int err;

	if (memory.access & IB_ACCESS_ON_DEMAND)
		return ERR_PTR(-EINVAL);
	err = softhca_user_mr_admit(ibpd, SOFTHCA_FEATURE_DM, memory.access);
	return err ? ERR_PTR(err) : softhca_user_mr_finish(ibpd, &memory, 0);
}

const struct ib_device_ops softhca_dm_verbs = {
	.alloc_dm = softhca_alloc_dm,
	.dealloc_dm = softhca_dealloc_dm,
	.reg_dm_mr = softhca_reg_dm_mr,
};

// SPDX-License-Identifier: GPL-2.0

#include <linux/cred.h>

#include "objects/context.h"

u64 softhca_features_of_minor(u16 minor)
{
#define FEATURE_MINOR(id, bit, name, first_minor) \
	[bit] = (first_minor),
	static const u16 first_minors[] = { SOFTHCA_FEATURE_LIST(FEATURE_MINOR) };
	u64 features = 0;
	unsigned int bit;

	for (bit = 0; bit < ARRAY_SIZE(first_minors); bit++) {
		if (first_minors[bit] <= minor)
			features |= BIT_ULL(bit);
	}
	if (!__is_defined(SOFTHCA_HAVE_FLUSH))
		features &= ~SOFTHCA_FEATURE_FLUSH;
	return features;
}

u64 softhca_default_features(void)
{
	/*
	 * NCCL takes dma-buf regions for a sign that a GPU's memory can be registered.
	 * And only root can say whether containers may see each other's memory.
	 */
	return softhca_features_of_minor(SOFTHCA_ABI_MINOR) &
	       ~(SOFTHCA_FEATURE_DMABUF | SOFTHCA_FEATURE_CONTAINERS);
}

struct softhca_owner *softhca_owner_create(struct softhca_hca *hca, u64 features, u16 abi_minor)
{
	struct softhca_owner *owner = kzalloc(sizeof(*owner), SOFTHCA_GFP);

	if (!owner)
		return NULL;

	kref_init(&owner->kref);
	get_device(&hca->ibdev.dev);
	owner->hca = hca;
	owner->features = features;
	owner->abi_minor = abi_minor;
	owner->uid = current_euid();
	xa_init_flags(&owner->rings, XA_FLAGS_ALLOC1);
	xa_init_flags(&owner->sets, XA_FLAGS_ALLOC1);
	spin_lock_init(&owner->scope_lock);
	ida_init(&owner->scope_numbers);
	return owner;
}

static void release_owner(struct kref *kref)
{
	struct softhca_owner *owner = container_of(kref, struct softhca_owner, kref);

	softhca_xa_retire(&owner->rings);
	softhca_xa_retire(&owner->sets);
	ida_destroy(&owner->scope_numbers);
	put_device(&owner->hca->ibdev.dev);
	kfree(owner);
}

void softhca_owner_put(struct softhca_owner *owner)
{
	kref_put(&owner->kref, release_owner);
}

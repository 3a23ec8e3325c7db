/* SPDX-License-Identifier: GPL-2.0 */
/* A user context, and the part of it that its queue file keeps alive. */
#ifndef SOFTHCA_OBJECTS_CONTEXT_H
#define SOFTHCA_OBJECTS_CONTEXT_H

#include <rdma/uverbs_ioctl.h>

#include "objects/hca.h"

/* For memory that user space can ask for. */
#define SOFTHCA_GFP (GFP_KERNEL_ACCOUNT | __GFP_NOWARN)

/* Objects of kernel consumers have no owner: NULL stands for the kernel. */
struct softhca_owner {
	struct kref kref;
	struct softhca_hca *hca;	/* its memory, not its registration */
	u64 features;
	u16 abi_minor;
	kuid_t uid;
	bool dead;			/* the context is gone */
	struct xarray rings;		/* those that can be mapped */
	u32 next_map_id;

	/* What its lanes share: see direct/set.h and direct/scope.h. */
	struct xarray sets;
	spinlock_t scope_lock;
	struct rb_root scopes;
	struct ida scope_numbers;
};

/* The process that created a QP or an XRC SRQ. Lanes go by their trust in it. */
struct softhca_identity {
	const struct cred *cred;	/* NULL if the object can never have a lane */
	struct pid_namespace *pid_ns;
	struct pid *process;
	struct mm_struct *mm;
};

struct softhca_context {
	struct ib_ucontext ibcontext;
	u64 features;			/* enum softhca_feature */
	struct softhca_owner *owner;
	struct softhca_ring *device_page;
};

static inline struct softhca_context *to_context(struct ib_ucontext *ibcontext)
{
	return container_of(ibcontext, struct softhca_context, ibcontext);
}

static inline struct softhca_owner *softhca_owner_of(struct ib_udata *udata)
{
	struct softhca_context *context;

	if (!udata)
		return NULL;
	context = rdma_udata_to_drv_context(udata, struct softhca_context, ibcontext);
	return context->owner;
}

static inline bool softhca_maps_rings(const struct softhca_owner *owner)
{
	return owner && (owner->features & SOFTHCA_FEATURE_MAPPED_RINGS);
}

/* What a consumer may use: a context keeps what it was granted. */
static inline u64 softhca_features(struct softhca_hca *hca,
				   const struct softhca_owner *owner)
{
	return owner ? owner->features : READ_ONCE(hca->features);
}

/* The features that exist in a minor version of the ABI, on this kernel. */
u64 softhca_features_of_minor(u16 minor);
/* What a new HCA allows. */
u64 softhca_default_features(void);
struct softhca_owner *softhca_owner_create(struct softhca_hca *hca, u64 features, u16 abi_minor);
void softhca_owner_put(struct softhca_owner *owner);

#endif /* SOFTHCA_OBJECTS_CONTEXT_H */

// SPDX-License-Identifier: GPL-2.0
/* Registering a user's memory, changing its region, and taking it back. */

#include "direct/direct.h"
#include "check/check.h"
#include "verbs/mr.h"

static u64 features_of_access(int access)
{
	return (access & IB_ACCESS_ON_DEMAND ? SOFTHCA_FEATURE_ODP : 0) |
	       (access & IB_ACCESS_FLUSH_GLOBAL ? SOFTHCA_FEATURE_FLUSH : 0);
}

static bool fails_on_request(struct softhca_hca *hca)
{
	return !atomic_dec_if_positive(&hca->failing_registration);
}

static int check_extent(u64 start, u64 length, u64 iova, int access)
{
	bool implicit = access & IB_ACCESS_ON_DEMAND && !start && !iova && length == U64_MAX;

	if ((length > SOFTHCA_MAX_MR_SIZE && !implicit) || (length && iova + (length - 1) < iova))
		return -EINVAL;
	return 0;
}

static int get_process_memory(struct softhca_user_memory *memory, struct softhca_hca *hca,
			      u64 start)
{
	int err = check_extent(start, memory->length, memory->iova, memory->access);

	if (err)
		return err;
	if (fails_on_request(hca))
		return -ENOMEM;
	return softhca_backing_of_process(&memory->backing, hca, start, memory->length,
					  memory->access);
}

/*
 * An empty region stays closed, so whoever is inside a user's region finds memory.
 * Requests of no length, the only ones that it could serve, use no key.
 */
static void open_region(struct softhca_region *region, const struct softhca_user_memory *memory)
{
	region->backing = memory->backing;
	region->iova = memory->access & IB_ZERO_BASED ? 0 : memory->iova;
	region->length = memory->length;
	region->access = memory->access;
	region->attrs = memory->attrs;
	if (region->length)
		softhca_gate_open(&region->gate);
}

int softhca_user_mr_admit(struct ib_pd *ibpd, u64 features, int access)
{
	struct softhca_owner *owner = to_pd(ibpd)->owner;

	if (!owner)
		return -EOPNOTSUPP;
	return softhca_admit(to_hca(ibpd->device), owner, SOFTHCA_QUOTA_MR,
			     features | features_of_access(access));
}

struct ib_mr *softhca_user_mr_finish(struct ib_pd *ibpd, const struct softhca_user_memory *memory,
				     int err)
{
	struct softhca_mr *mr = err ? NULL : softhca_mr_create(ibpd, SOFTHCA_REGION_USER);
	struct softhca_hca *hca = to_hca(ibpd->device);

	if (!mr) {
		softhca_backing_release(&memory->backing, hca);
		softhca_refund(hca, true, SOFTHCA_QUOTA_MR);
		return ERR_PTR(err ?: -ENOMEM);
	}
	mr->ibmr.iova = memory->iova;
	mr->ibmr.length = memory->length;
	open_region(mr->region, memory);
	return &mr->ibmr;
}

/* The features that a registration's driver data needs, or an error. */
static s64 features_needed(const struct softhca_reg_mr_req *req)
{
	if (req->reserved || req->flags & ~SOFTHCA_MR_RELAXED ||
	    req->attrs & ~SOFTHCA_MR_ATTR_DMASYNC)
		return -EINVAL;
	return (req->flags ? SOFTHCA_FEATURE_RELAXED_MR : 0) |
	       (req->attrs ? SOFTHCA_FEATURE_DMASYNC : 0);
}

static struct ib_mr *softhca_reg_user_mr(struct ib_pd *ibpd, u64 start, u64 length, u64 iova,
					 int access, struct ib_dmah *dmah, struct ib_udata *udata)
{
	struct softhca_user_memory memory = { .iova = iova, .length = length, .access = access };
	struct softhca_reg_mr_req req;
	struct ib_mr *ibmr;
	s64 features;
	int err;

	err = softhca_udata_in(udata, &req, sizeof(req)) ?: softhca_udata_out(udata, NULL, 0);
	if (err)
		return ERR_PTR(err);
	features = features_needed(&req);
	err = features < 0 ? features : softhca_user_mr_admit(ibpd, features, access);
	if (err)
		return ERR_PTR(err);

	memory.attrs = req.attrs;
	err = get_process_memory(&memory, to_hca(ibpd->device), start);
	ibmr = softhca_user_mr_finish(ibpd, &memory, err);
	if (!IS_ERR(ibmr)) {
		to_mr(ibmr)->start = start;
		to_mr(ibmr)->relaxed = req.flags & SOFTHCA_MR_RELAXED;
	}
	return ibmr;
}

static struct ib_mr *softhca_reg_dmabuf_mr(struct ib_pd *ibpd, u64 offset, u64 length, u64 iova,
					   int fd, int access, struct ib_dmah *dmah,
					   struct uverbs_attr_bundle *attrs)
{
	struct softhca_user_memory memory = { .iova = iova, .length = length, .access = access };
	int err;

	err = softhca_user_mr_admit(ibpd, SOFTHCA_FEATURE_DMABUF, access);
	if (err)
		return ERR_PTR(err);

	err = access & IB_ACCESS_ON_DEMAND ? -EINVAL : check_extent(offset, length, iova, access);
	if (!err && fails_on_request(to_hca(ibpd->device)))
		err = -ENOMEM;
	if (!err)
		err = softhca_backing_of_dmabuf(&memory.backing, fd, offset, length, access);
	return softhca_user_mr_finish(ibpd, &memory, err);
}

/* When this returns, neither the engine nor a lane touches their pages. */
static void revoke_regions(struct softhca_hca *hca, struct list_head *regions)
{
	struct softhca_region *region;

	if (softhca_is_checking(hca))
		softhca_check_dereg(hca, regions);
	softhca_flush_late(hca);

	list_for_each_entry(region, regions, node)
		softhca_region_close(hca, region);
	softhca_direct_revoke_regions(regions);
	softhca_count(hca, SOFTHCA_COUNT_REVOCATIONS);
}

static void release_regions(struct softhca_hca *hca, struct list_head *regions)
{
	struct softhca_region *region, *next;

	revoke_regions(hca, regions);
	list_for_each_entry_safe(region, next, regions, node) {
		softhca_backing_release(&region->backing, hca);
		softhca_region_destroy(hca, region);
		softhca_refund(hca, true, SOFTHCA_QUOTA_MR);
		cond_resched();
	}
}

void softhca_pd_flush(struct softhca_pd *pd)
{
	mutex_lock(&pd->lock);
	if (!list_empty(&pd->deferred))
		release_regions(to_hca(pd->ibpd.device), &pd->deferred);
	INIT_LIST_HEAD(&pd->deferred);
	mutex_unlock(&pd->lock);
}

/* The core is undoing a registration that it could not report, and that must not fail. */
static bool is_aborted(struct ib_mr *ibmr)
{
	return list_empty(&ibmr->uobject->list);
}

static int destroy_user_mr(struct softhca_mr *mr)
{
	struct softhca_hca *hca = to_hca(mr->ibmr.device);
	struct softhca_pd *pd = to_pd(mr->ibmr.pd);
	struct softhca_region *region = mr->region;
	LIST_HEAD(regions);

	if (softhca_region_retire(hca, region, is_aborted(&mr->ibmr)))
		return -EBUSY;
	if (mr->relaxed) {
		mutex_lock(&pd->lock);
		list_add_tail(&region->node, &pd->deferred);
		mutex_unlock(&pd->lock);
	} else {
		list_add(&region->node, &regions);
		release_regions(hca, &regions);
	}
	kfree(mr);
	return 0;
}

static int softhca_dereg_mr(struct ib_mr *ibmr, struct ib_udata *udata)
{
	struct softhca_mr *mr = to_mr(ibmr);

	if (mr->region->kind == SOFTHCA_REGION_USER)
		return destroy_user_mr(mr);
	softhca_kernel_mr_destroy(mr);
	return 0;
}

/* Memory that was taken for reading must be taken again, by its own process, for writing. */
static bool suits_access(const struct softhca_region *region, int access)
{
	const struct softhca_backing *backing = &region->backing;
	bool read_only = backing->umem ? !backing->umem->writable :
					 backing->odp && !ib_access_writable(region->access);

	return !region->length || !((region->access ^ access) & IB_ACCESS_ON_DEMAND ||
				    (read_only && ib_access_writable(access)));
}

/* The keys stay. On failure the region is as it was. */
static struct ib_mr *softhca_rereg_user_mr(struct ib_mr *ibmr, int flags, u64 start, u64 length,
					   u64 iova, int access, struct ib_pd *ibpd,
					   struct ib_udata *udata)
{
	struct softhca_hca *hca = to_hca(ibmr->device);
	struct softhca_mr *mr = to_mr(ibmr);
	struct softhca_region *region = mr->region;
	bool moves = flags & IB_MR_REREG_TRANS;
	struct softhca_user_memory memory = {
		.iova = moves ? iova : ibmr->iova,
		.length = moves ? length : region->length,
		.access = flags & IB_MR_REREG_ACCESS ? access : region->access,
		.attrs = region->attrs,
	};
	u64 needed = SOFTHCA_FEATURE_REREG_MR | features_of_access(memory.access);
	bool renews = moves || !suits_access(region, memory.access);
	struct softhca_backing unused;
	LIST_HEAD(regions);
	int err;

	if (needed & ~to_pd(ibpd)->owner->features || region->backing.dmabuf)
		return ERR_PTR(-EOPNOTSUPP);
	if (renews && !moves && softhca_backing_mm(&region->backing) != current->mm)
		return ERR_PTR(-EINVAL);
	if (!moves)
		start = mr->start;
	err = softhca_udata_none(udata) ?: softhca_udata_out(udata, NULL, 0);
	if (!err && renews)
		err = get_process_memory(&memory, hca, start);
	if (err)
		return ERR_PTR(err);

	unused = memory.backing;
	err = softhca_region_retire(hca, region, false);
	if (err)
		goto out;
	list_add(&region->node, &regions);
	revoke_regions(hca, &regions);

	mutex_lock(&hca->key_lock);
	if (renews)
		unused = region->backing;
	else
		memory.backing = region->backing;
	mr->start = start;
	region->pd = to_pd(ibpd)->id;
	region->retiring = false;
	open_region(region, &memory);
	mutex_unlock(&hca->key_lock);
out:
	softhca_backing_release(&unused, hca);
	return ERR_PTR(err);
}

const struct ib_device_ops softhca_user_mr_verbs = {
	.dereg_mr = softhca_dereg_mr,
	.reg_user_mr = softhca_reg_user_mr,
	.reg_user_mr_dmabuf = softhca_reg_dmabuf_mr,
	.rereg_user_mr = softhca_rereg_user_mr,
};

// SPDX-License-Identifier: GPL-2.0
/* Memory regions of every kind, and memory windows. */

#include <linux/vmalloc.h>
#include <rdma/ib_umem.h>

#include "direct/direct.h"
#include "transport/check.h"
#include "verbs/verbs.h"

struct softhca_mr {
	struct ib_mr ibmr;
	struct softhca_region *region;
	bool relaxed;
	u32 page_count;			/* these two for fast registration */
	u32 max_pages;
};

struct softhca_mw {
	struct ib_mw ibmw;
	struct softhca_region *region;
};

/* User pages, pinned, and their kernel addresses. Both are NULL for a length of 0. */
struct pinning {
	struct ib_umem *umem;
	unsigned long *pages;
};

static struct softhca_mr *to_mr(struct ib_mr *ibmr)
{
	return container_of(ibmr, struct softhca_mr, ibmr);
}

static struct softhca_mw *to_mw(struct ib_mw *ibmw)
{
	return container_of(ibmw, struct softhca_mw, ibmw);
}

/* The list of the largest region is just over what kvmalloc() allows. */
static unsigned long *alloc_page_list(size_t count)
{
	size_t size = array_size(count, sizeof(unsigned long));

	return size > INT_MAX ? __vmalloc(size, SOFTHCA_GFP) : kvmalloc(size, SOFTHCA_GFP);
}

static int pin(struct pinning *pinning, struct ib_device *ibdev, u64 start, u64 length,
	       u64 iova, int access)
{
	struct sg_page_iter iter;
	unsigned long *page;

	if (length > SOFTHCA_MAX_MR_SIZE || (length && iova + (length - 1) < iova))
		return -EINVAL;
	if (!atomic_dec_if_positive(&to_hca(ibdev)->failing_registration))
		return -ENOMEM;
	if (!length)
		return 0;
	pinning->umem = ib_umem_get_va(ibdev, start, length, access);
	if (IS_ERR(pinning->umem))
		return PTR_ERR(pinning->umem);

	pinning->pages = alloc_page_list(ib_umem_num_pages(pinning->umem));
	if (!pinning->pages) {
		ib_umem_release(pinning->umem);
		return -ENOMEM;
	}
	page = pinning->pages;
	for_each_sgtable_page(&pinning->umem->sgt_append.sgt, &iter, 0)
		*page++ = (unsigned long)page_address(sg_page_iter_page(&iter));
	return 0;
}

static void unpin(const struct pinning *pinning)
{
	kvfree(pinning->pages);
	ib_umem_release(pinning->umem);
}

/* Give a closed region the pages of @pinning, and leave its old ones there. */
static void swap_pages(struct softhca_region *region, struct pinning *pinning)
{
	swap(region->umem, pinning->umem);
	swap(region->pages, pinning->pages);
	region->length = region->umem ? region->umem->length : 0;
	region->offset = region->umem ? ib_umem_offset(region->umem) : 0;
}

/*
 * An empty region stays closed, so whoever is inside a user region finds pages.
 * Requests of no length, the only ones that it could serve, use no key.
 */
static void open_user_region(struct softhca_region *region)
{
	if (region->length)
		softhca_gate_open(&region->gate);
}

static struct softhca_mr *create_mr(struct ib_pd *ibpd, enum softhca_region_kind kind)
{
	struct softhca_mr *mr = kzalloc(sizeof(*mr), SOFTHCA_GFP);

	if (!mr)
		return NULL;
	mr->region = softhca_region_create(to_hca(ibpd->device), to_pd(ibpd)->id, kind);
	if (!mr->region) {
		kfree(mr);
		return NULL;
	}
	mr->ibmr.lkey = mr->region->key;
	mr->ibmr.rkey = mr->region->key;
	return mr;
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
	struct softhca_hca *hca = to_hca(ibpd->device);
	struct softhca_owner *owner = to_pd(ibpd)->owner;
	struct softhca_reg_mr_req req;
	struct pinning pinning = {};
	struct softhca_mr *mr;
	s64 features;
	int err;

	err = softhca_udata_in(udata, &req, sizeof(req)) ?: softhca_udata_out(udata, NULL, 0);
	if (err)
		return ERR_PTR(err);
	features = features_needed(&req);
	if (features < 0)
		return ERR_PTR(features);
	if (!owner)
		return ERR_PTR(-EOPNOTSUPP);
	err = softhca_admit(hca, owner, SOFTHCA_QUOTA_MR, features);
	if (err)
		return ERR_PTR(err);

	err = pin(&pinning, ibpd->device, start, length, iova, access);
	if (err)
		goto err_refund;
	mr = create_mr(ibpd, SOFTHCA_REGION_USER);
	if (!mr) {
		err = -ENOMEM;
		goto err_unpin;
	}

	mr->relaxed = req.flags & SOFTHCA_MR_RELAXED;
	swap_pages(mr->region, &pinning);
	mr->region->iova = access & IB_ZERO_BASED ? 0 : iova;
	mr->region->access = access;
	mr->region->attrs = req.attrs;
	open_user_region(mr->region);
	return &mr->ibmr;

err_unpin:
	unpin(&pinning);
err_refund:
	softhca_refund(hca, true, SOFTHCA_QUOTA_MR);
	return ERR_PTR(err);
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
		unpin(&(struct pinning){ region->umem, region->pages });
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

static int softhca_dereg_mr(struct ib_mr *ibmr, struct ib_udata *udata)
{
	struct softhca_hca *hca = to_hca(ibmr->device);
	struct softhca_pd *pd = to_pd(ibmr->pd);
	struct softhca_mr *mr = to_mr(ibmr);
	struct softhca_region *region = mr->region;
	unsigned long *pages = region->pages;
	LIST_HEAD(regions);

	if (region->kind != SOFTHCA_REGION_USER) {
		softhca_region_destroy(hca, region);
		kvfree(pages);
	} else if (softhca_region_retire(hca, region, is_aborted(ibmr))) {
		return -EBUSY;
	} else if (mr->relaxed) {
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

/* The keys stay. On failure the region is as it was. */
static struct ib_mr *softhca_rereg_user_mr(struct ib_mr *ibmr, int flags, u64 start, u64 length,
					   u64 iova, int access, struct ib_pd *ibpd,
					   struct ib_udata *udata)
{
	struct softhca_region *region = to_mr(ibmr)->region;
	struct softhca_hca *hca = to_hca(ibmr->device);
	struct pinning pinning = {};
	LIST_HEAD(regions);
	int err;

	if (!(to_pd(ibpd)->owner->features & SOFTHCA_FEATURE_REREG_MR))
		return ERR_PTR(-EOPNOTSUPP);
	err = softhca_udata_none(udata) ?: softhca_udata_out(udata, NULL, 0);
	if (err)
		return ERR_PTR(err);

	if (!(flags & IB_MR_REREG_ACCESS))
		access = region->access;
	if (flags & IB_MR_REREG_TRANS) {
		err = pin(&pinning, ibmr->device, start, length, iova, access);
	} else {
		iova = ibmr->iova;
		/* Pages pinned for reading must be pinned again before they are written. */
		if (region->umem && ib_access_writable(access) && !region->umem->writable)
			err = region->umem->owning_mm != current->mm ? -EINVAL :
			      pin(&pinning, ibmr->device, region->umem->address, region->length,
				  iova, access);
	}
	if (err)
		return ERR_PTR(err);

	err = softhca_region_retire(hca, region, false);
	if (err)
		goto out;
	list_add(&region->node, &regions);
	revoke_regions(hca, &regions);

	mutex_lock(&hca->key_lock);
	if (pinning.umem || flags & IB_MR_REREG_TRANS)
		swap_pages(region, &pinning);
	region->iova = access & IB_ZERO_BASED ? 0 : iova;
	region->access = access;
	region->pd = to_pd(ibpd)->id;
	region->retiring = false;
	open_user_region(region);
	mutex_unlock(&hca->key_lock);
out:
	unpin(&pinning);
	return ERR_PTR(err);
}

static struct ib_mr *softhca_get_dma_mr(struct ib_pd *ibpd, int access)
{
	struct softhca_mr *mr = create_mr(ibpd, SOFTHCA_REGION_DMA);

	if (!mr)
		return ERR_PTR(-ENOMEM);
	mr->region->length = U64_MAX;
	mr->region->access = access;
	softhca_gate_open(&mr->region->gate);
	return &mr->ibmr;
}

static struct ib_mr *softhca_alloc_mr(struct ib_pd *ibpd, enum ib_mr_type type, u32 max_pages)
{
	struct softhca_mr *mr;
	unsigned long *pages;

	if (type != IB_MR_TYPE_MEM_REG)
		return ERR_PTR(-EOPNOTSUPP);
	if (!max_pages || max_pages > ibpd->device->attrs.max_fast_reg_page_list_len)
		return ERR_PTR(-EINVAL);

	pages = kvcalloc(max_pages, sizeof(*pages), GFP_KERNEL);
	if (!pages)
		return ERR_PTR(-ENOMEM);
	mr = create_mr(ibpd, SOFTHCA_REGION_FAST);
	if (!mr) {
		kvfree(pages);
		return ERR_PTR(-ENOMEM);
	}
	mr->region->pages = pages;
	mr->max_pages = max_pages;
	return &mr->ibmr;
}

/* With virtual DMA, a DMA address is a kernel address. */
static int add_page(struct ib_mr *ibmr, u64 address)
{
	struct softhca_mr *mr = to_mr(ibmr);

	if (mr->page_count == mr->max_pages)
		return -ENOMEM;
	mr->region->pages[mr->page_count++] = address;
	return 0;
}

static int softhca_map_mr_sg(struct ib_mr *ibmr, struct scatterlist *sg, int nents,
			     unsigned int *offset)
{
	to_mr(ibmr)->page_count = 0;
	return ib_sg_to_pages(ibmr, sg, nents, offset, add_page);
}

static int softhca_alloc_mw(struct ib_mw *ibmw, struct ib_udata *udata)
{
	struct softhca_hca *hca = to_hca(ibmw->device);
	struct softhca_pd *pd = to_pd(ibmw->pd);
	struct softhca_region *region;
	int err;

	err = softhca_udata_none(udata) ?: softhca_udata_out(udata, NULL, 0) ?:
	      softhca_admit(hca, pd->owner, SOFTHCA_QUOTA_MW, SOFTHCA_FEATURE_MW);
	if (err)
		return err;

	region = softhca_region_create(hca, pd->id, ibmw->type == IB_MW_TYPE_1 ?
				       SOFTHCA_REGION_WINDOW_1 : SOFTHCA_REGION_WINDOW_2);
	if (!region) {
		softhca_refund(hca, true, SOFTHCA_QUOTA_MW);
		return -ENOMEM;
	}
	to_mw(ibmw)->region = region;
	ibmw->rkey = region->key;
	return 0;
}

static int softhca_dealloc_mw(struct ib_mw *ibmw)
{
	struct softhca_hca *hca = to_hca(ibmw->device);

	softhca_region_destroy(hca, to_mw(ibmw)->region);
	softhca_refund(hca, true, SOFTHCA_QUOTA_MW);
	return 0;
}

const struct ib_device_ops softhca_memory_verbs = {
	.alloc_mr = softhca_alloc_mr,
	.alloc_mw = softhca_alloc_mw,
	.dealloc_mw = softhca_dealloc_mw,
	.dereg_mr = softhca_dereg_mr,
	.get_dma_mr = softhca_get_dma_mr,
	.map_mr_sg = softhca_map_mr_sg,
	.reg_user_mr = softhca_reg_user_mr,
	.rereg_user_mr = softhca_rereg_user_mr,
	INIT_RDMA_OBJ_SIZE(ib_mw, softhca_mw, ibmw),
};

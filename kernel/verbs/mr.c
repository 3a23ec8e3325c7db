// SPDX-License-Identifier: GPL-2.0
/* What all regions share; those of kernel consumers; and memory windows. */

#include "verbs/mr.h"

struct softhca_mw {
	struct ib_mw ibmw;
	struct softhca_region *region;
};

static struct softhca_mw *to_mw(struct ib_mw *ibmw)
{
	return container_of(ibmw, struct softhca_mw, ibmw);
}

struct softhca_mr *softhca_mr_create(struct ib_pd *ibpd, enum softhca_region_kind kind)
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

void softhca_kernel_mr_destroy(struct softhca_mr *mr)
{
	unsigned long *pages = mr->region->backing.pages;

	softhca_region_destroy(to_hca(mr->ibmr.device), mr->region);
	kvfree(pages);
	kfree(mr);
}

static struct ib_mr *softhca_get_dma_mr(struct ib_pd *ibpd, int access)
{
	struct softhca_mr *mr = softhca_mr_create(ibpd, SOFTHCA_REGION_DMA);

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
	mr = softhca_mr_create(ibpd, SOFTHCA_REGION_FAST);
	if (!mr) {
		kvfree(pages);
		return ERR_PTR(-ENOMEM);
	}
	mr->region->backing.pages = pages;
	mr->max_pages = max_pages;
	return &mr->ibmr;
}

/* With virtual DMA, a DMA address is a kernel address. */
static int add_page(struct ib_mr *ibmr, u64 address)
{
	struct softhca_mr *mr = to_mr(ibmr);

	if (mr->page_count == mr->max_pages)
		return -ENOMEM;
	mr->region->backing.pages[mr->page_count++] = address;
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
	.get_dma_mr = softhca_get_dma_mr,
	.map_mr_sg = softhca_map_mr_sg,
	INIT_RDMA_OBJ_SIZE(ib_mw, softhca_mw, ibmw),
};

// SPDX-License-Identifier: GPL-2.0

#include <linux/dma-buf.h>
#include <linux/module.h>
#include <linux/vmalloc.h>
#include <rdma/ib_umem.h>

#include "objects/backing.h"
#include "objects/context.h"
#include "objects/odp.h"

/* MODULE_IMPORT_NS() takes a string on some kernels, and a bare name on others. */
MODULE_INFO(import_ns, "DMA_BUF");

/* The core's helper attaches a DMA device. We have none, and need the CPU's view. */
struct softhca_dmabuf {
	struct dma_buf *buffer;
	struct iosys_map map;
};

/* The list of the largest region is just over what kvmalloc() allows. */
static unsigned long *alloc_page_list(size_t count)
{
	size_t size = array_size(count, sizeof(unsigned long));

	return size > INT_MAX ? __vmalloc(size, SOFTHCA_GFP) : kvmalloc(size, SOFTHCA_GFP);
}

static int pin(struct softhca_backing *backing, struct softhca_hca *hca, u64 start, u64 length,
	       int access)
{
	struct ib_umem *umem = ib_umem_get_va(&hca->ibdev, start, length, access);
	struct sg_page_iter iter;
	unsigned long *page;

	if (IS_ERR(umem))
		return PTR_ERR(umem);
	page = alloc_page_list(ib_umem_num_pages(umem));
	if (!page) {
		ib_umem_release(umem);
		return -ENOMEM;
	}

	backing->umem = umem;
	backing->pages = page;
	for_each_sgtable_page(&umem->sgt_append.sgt, &iter, 0)
		*page++ = (unsigned long)page_address(sg_page_iter_page(&iter));
	return 0;
}

int softhca_backing_of_process(struct softhca_backing *backing, struct softhca_hca *hca, u64 start,
			       u64 length, int access)
{
	struct softhca_odp *odp;

	*backing = (struct softhca_backing){ .offset = offset_in_page(start) };
	if (!length)
		return 0;
	if (!(access & IB_ACCESS_ON_DEMAND))
		return pin(backing, hca, start, length, access);

	if (start + (length - 1) < start)
		return -EINVAL;
	odp = softhca_odp_create(start, length);
	if (IS_ERR(odp))
		return PTR_ERR(odp);
	backing->odp = odp;
	atomic_inc(&hca->on_demand_regions);
	return 0;
}

/* A GPU's driver may move a buffer that no device has attached, even while it is mapped. */
static bool stays_in_place(const struct dma_buf *buffer)
{
	static const char *const exporters[] = { "udmabuf", "system" };

	return match_string(exporters, ARRAY_SIZE(exporters), buffer->exp_name) >= 0;
}

static int map_for_cpu(struct softhca_dmabuf *dmabuf)
{
	int err;

	if (!stays_in_place(dmabuf->buffer))
		return -EOPNOTSUPP;
	err = dma_buf_vmap_unlocked(dmabuf->buffer, &dmabuf->map);
	/* An exporter with no such mapping gives EINVAL. */
	if (err)
		return err == -ENOMEM ? err : -EOPNOTSUPP;
	err = dmabuf->map.is_iomem ? -EOPNOTSUPP :
				     dma_buf_begin_cpu_access(dmabuf->buffer, DMA_BIDIRECTIONAL);
	if (err)
		dma_buf_vunmap_unlocked(dmabuf->buffer, &dmabuf->map);
	return err;
}

int softhca_backing_of_dmabuf(struct softhca_backing *backing, int fd, u64 offset, u64 length,
			      int access)
{
	struct softhca_dmabuf *dmabuf = kzalloc(sizeof(*dmabuf), SOFTHCA_GFP);
	struct dma_buf *buffer;
	int err;

	if (!dmabuf)
		return -ENOMEM;
	buffer = dma_buf_get(fd);
	if (IS_ERR(buffer)) {
		err = PTR_ERR(buffer);
		goto err_free;
	}

	dmabuf->buffer = buffer;
	if (offset > buffer->size || length > buffer->size - offset)
		err = -EINVAL;
	else if (ib_access_writable(access) && !(buffer->file->f_mode & FMODE_WRITE))
		err = -EACCES;
	else
		err = map_for_cpu(dmabuf);
	if (err)
		goto err_put;

	*backing = (struct softhca_backing){
		.offset = (uintptr_t)dmabuf->map.vaddr + offset,
		.dmabuf = dmabuf,
	};
	return 0;

err_put:
	dma_buf_put(buffer);
err_free:
	kfree(dmabuf);
	return err;
}

void softhca_backing_release(const struct softhca_backing *backing, struct softhca_hca *hca)
{
	struct softhca_dmabuf *dmabuf = backing->dmabuf;

	kvfree(backing->pages);
	ib_umem_release(backing->umem);
	if (backing->odp) {
		softhca_odp_close(backing->odp);
		atomic_dec(&hca->on_demand_regions);
	}
	if (dmabuf) {
		dma_buf_end_cpu_access(dmabuf->buffer, DMA_BIDIRECTIONAL);
		dma_buf_vunmap_unlocked(dmabuf->buffer, &dmabuf->map);
		dma_buf_put(dmabuf->buffer);
		kfree(dmabuf);
	}
}

struct mm_struct *softhca_backing_mm(const struct softhca_backing *backing)
{
	if (backing->odp)
		return backing->odp->notifier.mm;
	return backing->umem ? backing->umem->owning_mm : NULL;
}

// SPDX-License-Identifier: GPL-2.0
/* User contexts: the ABI handshake, and the methods that uverbs lacks. */

#include <linux/file.h>
#include <linux/time_namespace.h>

#include "cm/cm.h"
#include "verbs/verbs.h"

#define UVERBS_MODULE_NAME softhca
#include <rdma/uverbs_named_ioctl.h>

static struct softhca_ring *create_device_page(struct softhca_owner *owner)
{
	struct timespec64 offset = {};
	struct softhca_device_page *page;
	struct softhca_ring *ring;

	/* Like the context itself, it is not held against the memlock limit. */
	ring = softhca_ring_create(NULL, sizeof(*page), 1, 0);
	if (!ring)
		return NULL;

	ring->read_only = true;
	page = ring->header;
	timens_add_monotonic(&offset);
	page->clock_offset = -timespec64_to_ns(&offset);
	page->clock_khz = USEC_PER_SEC;
	page->max_qp_wr = softhca_limit(owner->hca, true, SOFTHCA_LIMIT_QP_WR);
	page->max_srq_wr = softhca_limit(owner->hca, true, SOFTHCA_LIMIT_SRQ_WR);
	page->max_cqe = softhca_limit(owner->hca, true, SOFTHCA_LIMIT_CQE);
	page->max_sge = softhca_limit(owner->hca, true, SOFTHCA_LIMIT_SGE);
	page->max_rd_atomic = softhca_limit(owner->hca, true, SOFTHCA_LIMIT_RD_ATOMIC);
	if (softhca_ring_offer(ring, owner)) {
		softhca_ring_destroy(ring);
		return NULL;
	}
	return ring;
}

static void softhca_dealloc_ucontext(struct ib_ucontext *ibcontext)
{
	struct softhca_context *context = to_context(ibcontext);
	struct softhca_device_page *page = context->device_page->header;

	WRITE_ONCE(context->owner->dead, true);
	WRITE_ONCE(page->removed, 1);
	softhca_ring_destroy(context->device_page);
	softhca_owner_put(context->owner);
}

static void describe(const struct softhca_context *context, struct softhca_context_resp *terms)
{
	struct softhca_ring_info page;

	softhca_ring_describe(context->device_page, &page);
	*terms = (struct softhca_context_resp){
		.abi_major = SOFTHCA_ABI_MAJOR,
		.abi_minor = context->owner->abi_minor,
		.max_inline = softhca_limit(context->owner->hca, true, SOFTHCA_LIMIT_INLINE),
		.features = context->features,
		.device_page_offset = page.mmap_offset,
		.device_page_size = page.mmap_size,
	};
}

static int softhca_alloc_ucontext(struct ib_ucontext *ibcontext, struct ib_udata *udata)
{
	struct softhca_context *context = to_context(ibcontext);
	struct softhca_hca *hca = to_hca(ibcontext->device);
	struct softhca_context_resp resp;
	struct softhca_context_req req;
	u16 minor;
	int err;

	err = softhca_udata_in(udata, &req, sizeof(req));
	if (err)
		return err;
	if (req.abi_major != SOFTHCA_ABI_MAJOR)
		return -EPROTO;
	if (req.reserved)
		return -EINVAL;
	if (READ_ONCE(hca->dead))
		return -EIO;

	minor = min_t(u16, req.abi_minor, READ_ONCE(hca->abi_minor));
	context->features = req.features & READ_ONCE(hca->features) &
			    softhca_features_of_minor(minor);
	if (!(context->features & SOFTHCA_FEATURE_MAPPED_RINGS))
		context->features &= ~SOFTHCA_FEATURE_DIRECT;

	context->owner = softhca_owner_create(hca, context->features, minor);
	if (!context->owner)
		return -ENOMEM;
	context->device_page = create_device_page(context->owner);
	if (!context->device_page) {
		softhca_owner_put(context->owner);
		return -ENOMEM;
	}

	describe(context, &resp);
	err = softhca_udata_out(udata, &resp, sizeof(resp));
	if (err)
		softhca_dealloc_ucontext(ibcontext);
	return err;
}

/* Having this op lets the core remove an HCA in use. Rings simply stay mapped. */
static void softhca_disassociate_ucontext(struct ib_ucontext *ibcontext)
{
}

const struct ib_device_ops softhca_context_verbs = {
	.alloc_ucontext = softhca_alloc_ucontext,
	.dealloc_ucontext = softhca_dealloc_ucontext,
	.disassociate_ucontext = softhca_disassociate_ucontext,
	INIT_RDMA_OBJ_SIZE(ib_ucontext, softhca_context, ibcontext),
};

static int UVERBS_HANDLER(SOFTHCA_METHOD_OPEN_QUEUE_FILE)(struct uverbs_attr_bundle *attrs)
{
	struct ib_ucontext *ibcontext = ib_uverbs_get_ucontext(attrs);
	struct file *file;
	int err;
	s32 fd;

	if (IS_ERR(ibcontext))
		return PTR_ERR(ibcontext);
	fd = get_unused_fd_flags(O_CLOEXEC);
	if (fd < 0)
		return fd;

	err = uverbs_copy_to(attrs, SOFTHCA_ATTR_OPEN_QUEUE_FILE_FD, &fd, sizeof(fd));
	if (err)
		goto err_fd;
	file = softhca_queue_file_create(to_context(ibcontext)->owner);
	if (IS_ERR(file)) {
		err = PTR_ERR(file);
		goto err_fd;
	}
	fd_install(fd, file);
	return 0;

err_fd:
	put_unused_fd(fd);
	return err;
}

static int UVERBS_HANDLER(SOFTHCA_METHOD_FLUSH_PD)(struct uverbs_attr_bundle *attrs)
{
	struct softhca_pd *pd = to_pd(uverbs_attr_get_obj(attrs, SOFTHCA_ATTR_FLUSH_PD_HANDLE));

	if (!(pd->owner->features & SOFTHCA_FEATURE_RELAXED_MR))
		return -EOPNOTSUPP;
	softhca_pd_flush(pd);
	return 0;
}

static int UVERBS_HANDLER(SOFTHCA_METHOD_CQ_TIMESTAMP)(struct uverbs_attr_bundle *attrs)
{
	struct softhca_cq *cq = to_cq(uverbs_attr_get_obj(attrs, SOFTHCA_ATTR_CQ_TIMESTAMP_HANDLE));
	u64 timestamp = READ_ONCE(cq->last_timestamp);

	if (!cq->timestamps || softhca_maps_rings(cq->owner))
		return -EOPNOTSUPP;
	return uverbs_copy_to(attrs, SOFTHCA_ATTR_CQ_TIMESTAMP_VALUE, &timestamp,
			      sizeof(timestamp));
}

static int UVERBS_HANDLER(SOFTHCA_METHOD_IMPORT_CONTEXT)(struct uverbs_attr_bundle *attrs)
{
	struct ib_ucontext *ibcontext = ib_uverbs_get_ucontext(attrs);
	struct softhca_context_resp terms;
	u32 vectors;

	if (IS_ERR(ibcontext))
		return PTR_ERR(ibcontext);
	if (!(to_context(ibcontext)->features & SOFTHCA_FEATURE_IMPORT))
		return -EOPNOTSUPP;

	describe(to_context(ibcontext), &terms);
	vectors = ibcontext->device->num_comp_vectors;
	return uverbs_copy_to_struct_or_zero(attrs, SOFTHCA_ATTR_IMPORT_CONTEXT_TERMS, &terms,
					     sizeof(terms)) ?:
	       uverbs_copy_to(attrs, SOFTHCA_ATTR_IMPORT_CONTEXT_VECTORS, &vectors,
			      sizeof(vectors));
}

/* The core has looked the handle up. */
static int UVERBS_HANDLER(SOFTHCA_METHOD_CHECK_PD)(struct uverbs_attr_bundle *attrs)
{
	return 0;
}

static int UVERBS_HANDLER(SOFTHCA_METHOD_QUERY_DM)(struct uverbs_attr_bundle *attrs)
{
	struct softhca_dm_resp resp;

	softhca_dm_describe(uverbs_attr_get_obj(attrs, SOFTHCA_ATTR_QUERY_DM_HANDLE), &resp);
	return uverbs_copy_to_struct_or_zero(attrs, SOFTHCA_ATTR_QUERY_DM_RESP, &resp, sizeof(resp));
}

DECLARE_UVERBS_NAMED_METHOD(SOFTHCA_METHOD_OPEN_QUEUE_FILE,
			    UVERBS_ATTR_PTR_OUT(SOFTHCA_ATTR_OPEN_QUEUE_FILE_FD,
						UVERBS_ATTR_TYPE(__s32), UA_MANDATORY));

DECLARE_UVERBS_NAMED_METHOD(SOFTHCA_METHOD_FLUSH_PD,
			    UVERBS_ATTR_IDR(SOFTHCA_ATTR_FLUSH_PD_HANDLE, UVERBS_OBJECT_PD,
					    UVERBS_ACCESS_READ, UA_MANDATORY));

DECLARE_UVERBS_NAMED_METHOD(SOFTHCA_METHOD_CQ_TIMESTAMP,
			    UVERBS_ATTR_IDR(SOFTHCA_ATTR_CQ_TIMESTAMP_HANDLE, UVERBS_OBJECT_CQ,
					    UVERBS_ACCESS_READ, UA_MANDATORY),
			    UVERBS_ATTR_PTR_OUT(SOFTHCA_ATTR_CQ_TIMESTAMP_VALUE,
						UVERBS_ATTR_TYPE(__u64), UA_MANDATORY));

DECLARE_UVERBS_NAMED_METHOD(SOFTHCA_METHOD_IMPORT_CONTEXT,
			    UVERBS_ATTR_PTR_OUT(SOFTHCA_ATTR_IMPORT_CONTEXT_TERMS,
						UVERBS_ATTR_STRUCT(struct softhca_context_resp,
								   reserved), UA_MANDATORY),
			    UVERBS_ATTR_PTR_OUT(SOFTHCA_ATTR_IMPORT_CONTEXT_VECTORS,
						UVERBS_ATTR_TYPE(__u32), UA_MANDATORY));

DECLARE_UVERBS_NAMED_METHOD(SOFTHCA_METHOD_CHECK_PD,
			    UVERBS_ATTR_IDR(SOFTHCA_ATTR_CHECK_PD_HANDLE, UVERBS_OBJECT_PD,
					    UVERBS_ACCESS_READ, UA_MANDATORY));

DECLARE_UVERBS_NAMED_METHOD(SOFTHCA_METHOD_QUERY_DM,
			    UVERBS_ATTR_IDR(SOFTHCA_ATTR_QUERY_DM_HANDLE, UVERBS_OBJECT_DM,
					    UVERBS_ACCESS_READ, UA_MANDATORY),
			    UVERBS_ATTR_PTR_OUT(SOFTHCA_ATTR_QUERY_DM_RESP,
						UVERBS_ATTR_STRUCT(struct softhca_dm_resp, length),
						UA_MANDATORY));

DECLARE_UVERBS_GLOBAL_METHODS(SOFTHCA_OBJECT_DEVICE,
			      &UVERBS_METHOD(SOFTHCA_METHOD_OPEN_QUEUE_FILE),
			      &UVERBS_METHOD(SOFTHCA_METHOD_FLUSH_PD),
			      &UVERBS_METHOD(SOFTHCA_METHOD_CQ_TIMESTAMP),
			      &UVERBS_METHOD(SOFTHCA_METHOD_IMPORT_CONTEXT),
			      &UVERBS_METHOD(SOFTHCA_METHOD_CHECK_PD),
			      &UVERBS_METHOD(SOFTHCA_METHOD_QUERY_DM));

const struct uapi_definition softhca_uapi[] = {
	UAPI_DEF_CHAIN_OBJ_TREE_NAMED(SOFTHCA_OBJECT_DEVICE),
	UAPI_DEF_CHAIN(softhca_cm_uapi),
	{}
};

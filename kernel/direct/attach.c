// SPDX-License-Identifier: GPL-2.0
/* What a lane lets its sender map, and with which rights. */

#include <linux/file.h>
#include <rdma/ib_umem.h>

#include "direct/lanes.h"
#include "direct/mapping.h"
#include "direct/policy.h"
#include "direct/scope.h"
#include "direct/set.h"

static int show(struct file *file, const struct softhca_contents *contents,
		struct softhca_lane *lane, struct softhca_mappings *region,
		struct softhca_attach *attach)
{
	attach->mmap_size = (u64)contents->page_count << PAGE_SHIFT;
	attach->writable = contents->writable;
	return softhca_mapping_show(file, contents, &lane->scopes[attach->kind]->mappings, region);
}

static int show_ring(struct file *file, struct softhca_lane *lane, const struct softhca_ring *ring,
		     struct softhca_attach *attach)
{
	struct softhca_contents contents = {
		.ring = ring->header,
		.page_count = ring->size >> PAGE_SHIFT,
		.writable = true,
	};

	return show(file, &contents, lane, NULL, attach);
}

/* @rights are those that can matter to the sender. It gets no page that it has no use for. */
static int show_region(struct file *file, struct softhca_lane *lane, u32 rights,
		       struct softhca_attach *attach)
{
	bool local = attach->kind == SOFTHCA_WINDOW_LOCAL_KEY;
	struct softhca_hca *hca = local ? lane->from->hca : lane->to->hca;
	struct mm_struct *mm = local ? lane->from->direct.creator.mm : lane->peer->mm;
	struct softhca_key_use use = { .hca = hca, .pd = lane->scopes[attach->kind]->target };
	struct softhca_contents contents = {};
	struct softhca_region *region;
	struct softhca_why why;
	int err = -ENOKEY;

	region = softhca_key_enter(&use, attach->key, &why);
	if (!region)
		return err;

	/* Only pinned pages. The trust is in the queue's creator, who may share the PD with others. */
	if (region->backing.umem && region->backing.umem->owning_mm == mm &&
	    (region->access & rights || local)) {
		contents.pages = region->backing.pages;
		contents.page_count = ib_umem_num_pages(region->backing.umem);
		contents.writable = region->access & rights & ~IB_ACCESS_REMOTE_READ;

		attach->iova = region->iova;
		attach->length = region->length;
		attach->offset = region->backing.offset;
		attach->access = region->access & (rights | IB_ACCESS_RELAXED_ORDERING);
		attach->attrs = region->attrs;
		err = show(file, &contents, lane, &region->mappings, attach);
	}
	softhca_gate_leave(&region->gate);
	return err;
}

static int show_kind(struct file *file, struct softhca_lane *lane, struct softhca_attach *attach)
{
	if (softhca_check_trust(lane))
		return -ENOLINK;

	switch (attach->kind) {
	case SOFTHCA_WINDOW_PEER_RQ:
		return show_ring(file, lane, lane->rq->ring, attach);
	case SOFTHCA_WINDOW_PEER_CQ:
		return show_ring(file, lane, lane->cq->ring, attach);
	case SOFTHCA_WINDOW_LOCAL_KEY:
		return show_region(file, lane, IB_ACCESS_LOCAL_WRITE, attach);
	case SOFTHCA_WINDOW_REMOTE_KEY:
		if (softhca_lane_is_datagram(lane))
			return -ENOKEY;
		return show_region(file, lane, SOFTHCA_REMOTE_ACCESS, attach);
	case SOFTHCA_WINDOW_RECV_KEY:
		return show_region(file, lane, IB_ACCESS_LOCAL_WRITE, attach);
	default:
		return -EINVAL;
	}
}

struct file *softhca_direct_attach(struct softhca_qp *qp, struct softhca_attach *attach,
				   struct vfsmount *mount)
{
	struct softhca_lane *lane;
	struct softhca_set *set;
	struct file *file;
	int err = -ENOLINK;

	if (attach->lane >= softhca_most_lanes(qp))
		return ERR_PTR(-EINVAL);
	/* Without a set, as in the contexts of minor 1, there is nothing to attach to. */
	set = softhca_set_get(qp->owner, attach->set);
	if (!set)
		return ERR_PTR(err);
	file = softhca_mapping_create(set, attach->index, mount);
	softhca_set_put(set);
	if (IS_ERR(file))
		return file;

	*attach = (struct softhca_attach){
		.qp_num = attach->qp_num,
		.kind = attach->kind,
		.key = attach->key,
		.index = attach->index,
		.set = attach->set,
		.lane = attach->lane,
	};
	lane = softhca_lane_lock_out(qp, attach->lane);
	if (lane) {
		err = show_kind(file, lane, attach);
		softhca_lane_unlock(lane);
	}
	if (err) {
		fput(file);
		return ERR_PTR(err);
	}
	softhca_count(qp->hca, SOFTHCA_COUNT_WINDOWS_ATTACHED);
	return file;
}

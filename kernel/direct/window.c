// SPDX-License-Identifier: GPL-2.0
/*
 * A window is a file, with an inode of its own, that maps someone's pinned
 * pages or ring into a lane's sender. It holds no reference to those pages:
 * their owner revokes it before letting them go.
 *
 * Page table entries are made only by the fault handler, under the window's
 * lock. So once the window is marked dead under that lock and unmapped, every
 * access faults, is reported to the sender, and lands in a scratch page.
 */

#include <linux/file.h>
#include <linux/module.h>
#include <linux/mount.h>
#include <linux/sched/mm.h>
#include <linux/vmalloc.h>
#include <rdma/ib_umem.h>

#include "direct/lane.h"

#define FAULT_AROUND 64UL

struct window {
	/* The direct lock guards these. The lane is NULL once it is revoked. */
	struct softhca_lane *lane;
	struct list_head lane_node;
	struct list_head region_node;

	struct address_space *mapping;
	struct mm_struct *mm;		/* the only one that may map it */
	struct softhca_ring *sq;	/* the sender's, for alarms */
	u32 index;

	/* What it shows until it is dead: a region's pages, or else a ring. */
	const unsigned long *pages;
	void *ring;
	unsigned long page_count;
	bool writable;

	struct mutex lock;
	bool dead;
	bool alone;			/* the rest of its lane is gone too */
	struct page *scratch;
};

static unsigned long pfn_at(const struct window *window, pgoff_t page)
{
	lockdep_assert_held(&window->lock);

	if (window->dead)
		return page_to_pfn(window->scratch);
	if (window->pages)
		return page_to_pfn(virt_to_page((void *)window->pages[page]));
	return vmalloc_to_pfn(window->ring + (page << PAGE_SHIFT));
}

static vm_fault_t insert_page(struct window *window, struct vm_area_struct *vma, pgoff_t page)
{
	return vmf_insert_pfn(vma, vma->vm_start + ((page - vma->vm_pgoff) << PAGE_SHIFT),
			      pfn_at(window, page));
}

static vm_fault_t fault_locked(struct window *window, struct vm_fault *vmf)
{
	struct vm_area_struct *vma = vmf->vma;
	pgoff_t page = max(round_down(vmf->pgoff, FAULT_AROUND), vma->vm_pgoff);
	pgoff_t end = min(round_up(vmf->pgoff + 1, FAULT_AROUND), vma->vm_pgoff + vma_pages(vma));

	if (window->dead) {
		if (!window->scratch)
			window->scratch = alloc_page(GFP_KERNEL_ACCOUNT | __GFP_ZERO);
		if (!window->scratch)
			return VM_FAULT_OOM;
		softhca_raise_alarm(window->sq, SOFTHCA_ALARM_FAULTED);
	}

	for (; page < end; page++) {
		if (page != vmf->pgoff && insert_page(window, vma, page) != VM_FAULT_NOPAGE)
			break;
	}
	return insert_page(window, vma, vmf->pgoff);
}

static vm_fault_t window_fault(struct vm_fault *vmf)
{
	struct window *window = vmf->vma->vm_file->private_data;
	unsigned int noio;
	vm_fault_t result;

	/* The engine, on which writeback may depend, takes this lock to revoke. */
	noio = memalloc_noio_save();
	mutex_lock(&window->lock);
	/* The rest of this copy must not take scratch into a live window. */
	if (window->dead && !window->alone) {
		mutex_unlock(&window->lock);
		softhca_lane_abandon(window->sq);
		mutex_lock(&window->lock);
		window->alone = true;
	}
	result = fault_locked(window, vmf);
	mutex_unlock(&window->lock);
	memalloc_noio_restore(noio);
	return result;
}

static const struct vm_operations_struct window_vm_ops = {
	.fault = window_fault,
};

static int window_mmap(struct file *file, struct vm_area_struct *vma)
{
	struct window *window = file->private_data;

	if (!(vma->vm_flags & VM_SHARED) || vma->vm_pgoff || vma_pages(vma) != window->page_count)
		return -EINVAL;
	if (vma->vm_mm != window->mm || (vma->vm_flags & VM_WRITE && !window->writable))
		return -EPERM;

	if (!window->writable)
		vm_flags_clear(vma, VM_MAYWRITE);
	vm_flags_set(vma, VM_IO | VM_PFNMAP | VM_DONTCOPY | VM_DONTEXPAND | VM_DONTDUMP);
	vma->vm_ops = &window_vm_ops;
	return 0;
}

static void unlink_window(struct window *window)
{
	lockdep_assert_held(&softhca_direct_lock);

	window->lane->window_count--;
	window->lane = NULL;
	list_del(&window->lane_node);
	/* Pairs with has_windows(): it is unmapped, and the region may go. */
	list_del_init_careful(&window->region_node);
}

static int window_release(struct inode *inode, struct file *file)
{
	struct window *window = file->private_data;

	mutex_lock(&softhca_direct_lock);
	if (window->lane)
		unlink_window(window);
	mutex_unlock(&softhca_direct_lock);

	if (window->scratch)
		__free_page(window->scratch);
	if (window->sq)
		softhca_ring_put(window->sq);
	mmdrop(window->mm);
	kfree(window);
	return 0;
}

static const struct file_operations window_fops = {
	.owner = THIS_MODULE,
	.mmap = window_mmap,
	.release = window_release,
};

static void revoke(struct window *window)
{
	mutex_lock(&window->lock);
	window->dead = true;
	/* Under the lock: a sender that gets a scratch page has lost all the real ones. */
	unmap_mapping_range(window->mapping, 0, 0, 1);
	mutex_unlock(&window->lock);
	unlink_window(window);
}

void softhca_lane_revoke_windows(struct softhca_lane *lane)
{
	struct window *window, *next;

	list_for_each_entry_safe(window, next, &lane->windows, lane_node)
		revoke(window);
}

static atomic_t *revoked_word(struct window *window)
{
	struct softhca_sq_header *header = window->sq->header;

	return (atomic_t *)&header->revoked[window->index / 32];
}

/* A closed region gains no windows, so most need not wait for the lock. */
static bool has_windows(struct list_head *regions)
{
	struct softhca_region *region;

	list_for_each_entry(region, regions, node) {
		if (!list_empty_careful(&region->windows))
			return true;
	}
	return false;
}

void softhca_direct_revoke_regions(struct list_head *regions)
{
	struct softhca_region *region;
	struct window *window, *next;

	if (!has_windows(regions))
		return;

	mutex_lock(&softhca_direct_lock);
	list_for_each_entry(region, regions, node) {
		list_for_each_entry_safe(window, next, &region->windows, region_node) {
			atomic_or(BIT(window->index % 32), revoked_word(window));
			softhca_raise_alarm(window->sq, SOFTHCA_ALARM_WINDOW);
			revoke(window);
		}
	}
	mutex_unlock(&softhca_direct_lock);
}

static void show_ring(struct window *window, const struct softhca_ring *ring)
{
	window->ring = ring->header;
	window->page_count = ring->size >> PAGE_SHIFT;
	window->writable = true;
}

/* @rights are those that can matter to the sender. It gets no page that it has no use for. */
static int show_region(struct window *window, struct softhca_qp *qp, u64 pd, u32 rights,
		       struct softhca_attach *attach)
{
	struct softhca_key_use use = { .hca = qp->hca, .pd = pd };
	struct softhca_region *region;
	struct softhca_why why;
	int err = -ENOKEY;

	region = softhca_key_enter(&use, attach->key, &why);
	if (!region)
		return err;

	/* The trust is in the QP's creator, who may share the PD with others. */
	if (region->kind == SOFTHCA_REGION_USER && region->umem->owning_mm == qp->direct.mm &&
	    (region->access & rights || attach->kind == SOFTHCA_WINDOW_LOCAL_KEY)) {
		window->pages = region->pages;
		window->page_count = ib_umem_num_pages(region->umem);
		window->writable = region->access & rights & ~IB_ACCESS_REMOTE_READ;
		list_add(&window->region_node, &region->windows);

		attach->iova = region->iova;
		attach->length = region->length;
		attach->offset = region->offset;
		attach->access = region->access & (rights | IB_ACCESS_RELAXED_ORDERING);
		attach->attrs = region->attrs;
		err = 0;
	}
	softhca_gate_leave(&region->gate);
	return err;
}

static int show(struct window *window, struct softhca_lane *lane, struct softhca_attach *attach)
{
	struct softhca_qp *from = lane->from, *to = lane->to;

	switch (attach->kind) {
	case SOFTHCA_WINDOW_PEER_RQ:
		show_ring(window, to->rq->ring);
		return 0;
	case SOFTHCA_WINDOW_PEER_CQ:
		show_ring(window, to->recv_cq->ring);
		return 0;
	case SOFTHCA_WINDOW_LOCAL_KEY:
		return show_region(window, from, from->pd, IB_ACCESS_LOCAL_WRITE, attach);
	case SOFTHCA_WINDOW_REMOTE_KEY:
		return show_region(window, to, to->pd, SOFTHCA_REMOTE_ACCESS, attach);
	case SOFTHCA_WINDOW_RECV_KEY:
		return show_region(window, to, to->rq->pd, IB_ACCESS_LOCAL_WRITE, attach);
	default:
		return -EINVAL;
	}
}

static int link_window(struct window *window, struct softhca_qp *qp,
		       struct softhca_attach *attach)
{
	struct softhca_lane *lane = qp->direct.out;
	int err;

	if (!lane || softhca_check_trust(qp, lane->to))
		return -ENOLINK;
	if (lane->window_count == SOFTHCA_LANE_WINDOWS)
		return -ENOSPC;
	err = show(window, lane, attach);
	if (err)
		return err;

	window->sq = qp->sq.ring;
	kref_get(&window->sq->kref);
	window->index = attach->index;
	atomic_andnot(BIT(window->index % 32), revoked_word(window));

	window->lane = lane;
	list_add(&window->lane_node, &lane->windows);
	lane->window_count++;
	attach->mmap_size = (u64)window->page_count << PAGE_SHIFT;
	attach->writable = window->writable;
	softhca_count(qp->hca, SOFTHCA_COUNT_WINDOWS_ATTACHED);
	return 0;
}

/* A window that shows nothing yet. */
static struct file *create_file(struct vfsmount *mount)
{
	struct window *window = kzalloc(sizeof(*window), SOFTHCA_GFP);
	struct inode *inode;
	struct file *file;

	if (!window)
		return ERR_PTR(-ENOMEM);

	inode = alloc_anon_inode(mount->mnt_sb);
	if (IS_ERR(inode)) {
		file = ERR_CAST(inode);
		goto err_free;
	}
	file = alloc_file_pseudo(inode, mount, "[softhca-window]", O_RDWR, &window_fops);
	if (IS_ERR(file))
		goto err_inode;

	/* The last fput() drops this. The queue file in use holds another. */
	__module_get(THIS_MODULE);
	mutex_init(&window->lock);
	INIT_LIST_HEAD(&window->region_node);
	window->mapping = file->f_mapping;
	window->mm = current->mm;
	mmgrab(window->mm);
	file->private_data = window;
	return file;

err_inode:
	iput(inode);
err_free:
	kfree(window);
	return file;
}

struct file *softhca_direct_attach(struct softhca_qp *qp, struct softhca_attach *attach,
				   struct vfsmount *mount)
{
	struct file *file;
	int err;

	if (attach->index >= SOFTHCA_LANE_WINDOWS)
		return ERR_PTR(-EINVAL);
	memset_after(attach, 0, index);

	file = create_file(mount);
	if (IS_ERR(file))
		return file;

	mutex_lock(&softhca_direct_lock);
	err = link_window(file->private_data, qp, attach);
	mutex_unlock(&softhca_direct_lock);
	if (err) {
		fput(file);
		return ERR_PTR(err);
	}
	return file;
}

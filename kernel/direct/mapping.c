// SPDX-License-Identifier: GPL-2.0
/*
 * A mapping is a file on the inode of its set. It holds no reference to the pages
 * that it shows: their owner revokes it before letting them go.
 *
 * Page table entries are made only by the fault handler, under the set's lock. So once
 * a mapping has been marked dead under that lock and unmapped, every access faults.
 * The handler then stops the whole set, tells the sender, and gives it a scratch page,
 * on which its copy runs to the end harmlessly.
 */

#include <linux/file.h>
#include <linux/module.h>
#include <linux/sched/mm.h>
#include <linux/vmalloc.h>

#include "direct/budget.h"
#include "direct/direct.h"
#include "direct/mapping.h"
#include "direct/pause.h"
#include "direct/set.h"

/* Each index has this many pages of the inode, which is room for the largest region. */
#define INDEX_SHIFT 29
/* Pages for each fault. The few cost about as much as one request to the engine. */
#define FEW_PAGES 8UL
#define MANY_PAGES 64UL

/* A mapping's place in one list. */
struct hook {
	struct list_head node;
	struct softhca_mappings *list;	/* NULL once it has left; freed through RCU */
	struct mapping *mapping;
};

struct mapping {
	struct kref kref;		/* its file's, and each revoker's */
	struct softhca_set *set;
	u32 index;
	struct hook in_scope;
	struct hook in_region;
	struct softhca_contents contents;
	struct softhca_charge charge;
	atomic_t mapped;		/* the charge pays for one mmap() */
	atomic_long_t faults;
	bool dead;			/* the set's lock guards it */
};

static pgoff_t first_page(const struct mapping *mapping)
{
	return (pgoff_t)mapping->index << INDEX_SHIFT;
}

static unsigned long pfn_at(const struct mapping *mapping, pgoff_t page)
{
	lockdep_assert_held(&mapping->set->lock);

	page -= first_page(mapping);
	if (mapping->set->stopped)
		return page_to_pfn(mapping->set->scratch);
	if (mapping->contents.pages)
		return page_to_pfn(virt_to_page((void *)mapping->contents.pages[page]));
	return vmalloc_to_pfn(mapping->contents.ring + (page << PAGE_SHIFT));
}

static unsigned long address_of(const struct vm_area_struct *vma, pgoff_t page)
{
	return vma->vm_start + ((page - vma->vm_pgoff) << PAGE_SHIFT);
}

static vm_fault_t insert_page(struct mapping *mapping, struct vm_area_struct *vma, pgoff_t page)
{
	return vmf_insert_pfn(vma, address_of(vma, page), pfn_at(mapping, page));
}

/* Map the pages from @page to @end, among which is the one that faulted. */
static vm_fault_t fault_locked(struct mapping *mapping, struct vm_fault *vmf, pgoff_t page,
			       pgoff_t end)
{
	struct vm_area_struct *vma = vmf->vma;
	struct softhca_set *set = mapping->set;

	if (mapping->dead)
		softhca_set_stop(set);
	if (set->stopped)
		softhca_raise_alarm(&softhca_set_header(set)->alarm, SOFTHCA_ALARM_FAULTED);

	for (; page < end; page++) {
		if (page != vmf->pgoff && insert_page(mapping, vma, page) != VM_FAULT_NOPAGE)
			break;
	}
	return insert_page(mapping, vma, vmf->pgoff);
}

static int leave_pte(pte_t *pte, unsigned long address, void *data)
{
	return 0;
}

static vm_fault_t mapping_fault(struct vm_fault *vmf)
{
	struct vm_area_struct *vma = vmf->vma;
	struct mapping *mapping = vma->vm_file->private_data;
	/* Scattered accesses to a large region are cheap until they have covered much of it. */
	pgoff_t span = atomic_long_inc_return(&mapping->faults) * MANY_PAGES <
		       mapping->contents.page_count ? FEW_PAGES : MANY_PAGES;
	pgoff_t page = max(round_down(vmf->pgoff, span), vma->vm_pgoff);
	pgoff_t end = min(round_up(vmf->pgoff + 1, span), vma->vm_pgoff + vma_pages(vma));
	unsigned int noio;
	vm_fault_t result;

	/* The page tables come first, while a full cgroup may still swap to make room for them. */
	if (apply_to_page_range(vma->vm_mm, address_of(vma, page), (end - page) << PAGE_SHIFT,
				leave_pte, NULL))
		return VM_FAULT_OOM;

	/* The engine, on which writeback may depend, takes this lock to revoke. */
	noio = memalloc_noio_save();
	mutex_lock(&mapping->set->lock);
	result = fault_locked(mapping, vmf, page, end);
	mutex_unlock(&mapping->set->lock);
	memalloc_noio_restore(noio);
	return result;
}

static const struct vm_operations_struct mapping_vm_ops = {
	.fault = mapping_fault,
};

static int mapping_mmap(struct file *file, struct vm_area_struct *vma)
{
	struct mapping *mapping = file->private_data;
	bool writable = mapping->contents.writable;

	if (!(vma->vm_flags & VM_SHARED) || vma->vm_pgoff ||
	    vma_pages(vma) != mapping->contents.page_count)
		return -EINVAL;
	if (vma->vm_mm != mapping->set->mm || (vma->vm_flags & VM_WRITE && !writable))
		return -EPERM;
	if (atomic_xchg(&mapping->mapped, 1))
		return -EBUSY;

	if (!writable)
		vm_flags_clear(vma, VM_MAYWRITE);
	vm_flags_set(vma, VM_IO | VM_PFNMAP | VM_DONTCOPY | VM_DONTEXPAND | VM_DONTDUMP);
	/* A 32-bit program could not name this offset itself. */
	vma->vm_pgoff = first_page(mapping);
	vma->vm_ops = &mapping_vm_ops;
	return 0;
}

static void hook_up(struct hook *hook, struct mapping *mapping, struct softhca_mappings *list)
{
	hook->mapping = mapping;
	hook->list = list;
	spin_lock(&list->lock);
	list_add(&hook->node, &list->head);
	spin_unlock(&list->lock);
}

/* The list's owner outlives its members, so it is still there in this RCU section. */
static void unhook(struct hook *hook)
{
	struct softhca_mappings *list;

	rcu_read_lock();
	list = READ_ONCE(hook->list);
	if (list) {
		spin_lock(&list->lock);
		list_del_init(&hook->node);
		WRITE_ONCE(hook->list, NULL);
		spin_unlock(&list->lock);
	}
	rcu_read_unlock();
}

static void release_mapping(struct kref *kref)
{
	struct mapping *mapping = container_of(kref, struct mapping, kref);

	softhca_set_put(mapping->set);
	kfree(mapping);
}

static int mapping_release(struct inode *inode, struct file *file)
{
	struct mapping *mapping = file->private_data;

	unhook(&mapping->in_scope);
	unhook(&mapping->in_region);
	softhca_budget_return(&mapping->charge);
	clear_bit(mapping->index, mapping->set->indexes);
	kref_put(&mapping->kref, release_mapping);
	return 0;
}

static const struct file_operations mapping_fops = {
	.owner = THIS_MODULE,
	.mmap = mapping_mmap,
	.release = mapping_release,
};

static atomic_t *revoked_word(const struct mapping *mapping)
{
	return (atomic_t *)&softhca_set_header(mapping->set)->revoked[mapping->index / 32];
}

/* It stays on its lists until it is unmapped, so that a second revoker cannot return early. */
static void revoke(struct mapping *mapping)
{
	struct softhca_set *set = mapping->set;

	/*
	 * The sender is told first, so that it seldom faults. If its index has been reused
	 * meanwhile, the sender drops a good mapping, which is harmless.
	 */
	atomic_or(BIT(mapping->index % 32), revoked_word(mapping));
	softhca_raise_alarm(&softhca_set_header(set)->alarm, SOFTHCA_ALARM_WINDOW);
	softhca_pause_point();

	mutex_lock(&set->lock);
	mapping->dead = true;
	mutex_unlock(&set->lock);
	softhca_pause_point();

	/* This can be long, and the set's other mappings may fault meanwhile. */
	unmap_mapping_range(set->inode->i_mapping, (loff_t)first_page(mapping) << PAGE_SHIFT,
			    (loff_t)mapping->contents.page_count << PAGE_SHIFT, 1);
	softhca_pause_point();

	unhook(&mapping->in_scope);
	unhook(&mapping->in_region);
}

static struct mapping *get_first(struct softhca_mappings *list)
{
	struct mapping *mapping = NULL;

	spin_lock(&list->lock);
	if (!list_empty(&list->head)) {
		mapping = list_first_entry(&list->head, struct hook, node)->mapping;
		kref_get(&mapping->kref);
	}
	spin_unlock(&list->lock);
	return mapping;
}

void softhca_mappings_revoke(struct softhca_mappings *list)
{
	struct mapping *mapping;

	while ((mapping = get_first(list))) {
		revoke(mapping);
		kref_put(&mapping->kref, release_mapping);
	}
}

void softhca_direct_revoke_regions(struct list_head *regions)
{
	struct softhca_region *region;

	list_for_each_entry(region, regions, node)
		softhca_mappings_revoke(&region->mappings);
}

int softhca_mapping_show(struct file *file, const struct softhca_contents *contents,
			 struct softhca_mappings *scope, struct softhca_mappings *region)
{
	struct mapping *mapping = file->private_data;
	int err;

	BUILD_BUG_ON(SOFTHCA_MAX_MR_SIZE >> PAGE_SHIFT >= BIT(INDEX_SHIFT));

	err = softhca_budget_take(&mapping->charge, contents->page_count);
	if (err)
		return err;

	mapping->contents = *contents;
	atomic_andnot(BIT(mapping->index % 32), revoked_word(mapping));
	hook_up(&mapping->in_scope, mapping, scope);
	if (region)
		hook_up(&mapping->in_region, mapping, region);
	return 0;
}

struct file *softhca_mapping_create(struct softhca_set *set, u32 index, struct vfsmount *mount)
{
	struct mapping *mapping;
	struct file *file;

	if (index >= SOFTHCA_SET_MAPPINGS)
		return ERR_PTR(-EINVAL);
	if (test_and_set_bit(index, set->indexes))
		return ERR_PTR(-EBUSY);

	mapping = kzalloc(sizeof(*mapping), SOFTHCA_GFP);
	if (!mapping) {
		file = ERR_PTR(-ENOMEM);
		goto err_index;
	}
	ihold(set->inode);
	file = alloc_file_pseudo(set->inode, mount, "[softhca-window]", O_RDWR, &mapping_fops);
	if (IS_ERR(file))
		goto err_inode;

	/* The last fput() drops this. The queue file in use holds another. */
	__module_get(THIS_MODULE);
	kref_init(&mapping->kref);
	kref_get(&set->kref);
	mapping->set = set;
	mapping->index = index;
	file->private_data = mapping;
	return file;

err_inode:
	iput(set->inode);
	kfree(mapping);
err_index:
	clear_bit(index, set->indexes);
	return file;
}

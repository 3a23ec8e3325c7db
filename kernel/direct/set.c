// SPDX-License-Identifier: GPL-2.0
/*
 * Lanes share the mappings of a set, so revoking one lane cannot simply unmap them.
 * It need not: the sender looks at the lane's alarm each time it has taken a set.
 * Only a set that is held for that lane at the time has to be stopped.
 *
 * A sender that lies about the holder can go on using the mappings that its other
 * lanes to the same PD entitle it to anyway. The last such lane takes them with it.
 */

#include <linux/anon_inodes.h>
#include <linux/module.h>
#include <linux/mount.h>
#include <linux/sched/mm.h>

#include "direct/direct.h"
#include "direct/pause.h"
#include "direct/set.h"

/* For one context, which children of fork() may share. */
#define MAX_SETS 4096

static void free_set(struct softhca_set *set)
{
	if (set->scratch)
		__free_page(set->scratch);
	softhca_ring_destroy(set->page);
	iput(set->inode);
	kfree(set);
}

static void release_set(struct kref *kref)
{
	struct softhca_set *set = container_of(kref, struct softhca_set, kref);

	xa_erase(&set->owner->sets, set->number);
	softhca_owner_put(set->owner);
	mmdrop(set->mm);
	free_set(set);
}

void softhca_set_put(struct softhca_set *set)
{
	kref_put(&set->kref, release_set);
}

/* The first set whose number is from *@number to @last, which is left in *@number. */
static struct softhca_set *get_first(struct softhca_owner *owner, unsigned long *number,
				     unsigned long last)
{
	struct softhca_set *set;

	xa_lock(&owner->sets);
	while ((set = xa_find(&owner->sets, number, last, XA_PRESENT)) &&
	       !kref_get_unless_zero(&set->kref))
		++*number;
	xa_unlock(&owner->sets);
	return set;
}

struct softhca_set *softhca_set_get(struct softhca_owner *owner, unsigned long number)
{
	struct softhca_set *set = get_first(owner, &number, number);

	if (set && set->mm != current->mm) {
		softhca_set_put(set);
		return NULL;
	}
	return set;
}

static void unmap_all(struct softhca_set *set)
{
	unmap_mapping_range(set->inode->i_mapping, 0, 0, 1);
}

void softhca_set_stop(struct softhca_set *set)
{
	lockdep_assert_held(&set->lock);

	if (set->stopped)
		return;
	softhca_raise_alarm(&softhca_set_header(set)->alarm, SOFTHCA_ALARM_STOPPED);
	softhca_pause_point();
	/* All of it before any scratch page, or a copy could take scratch into real memory. */
	unmap_all(set);
	set->stopped = true;
}

void softhca_sets_stop_holder(struct softhca_owner *owner, u32 qp_num)
{
	struct softhca_set *set;
	unsigned long number;

	for (number = 0; (set = get_first(owner, &number, MAX_SETS)); number++) {
		/* [HOLD]. It also pairs with the release that ends a request. */
		if (smp_load_acquire(&softhca_set_header(set)->holder) == qp_num) {
			softhca_pause_point();
			mutex_lock(&set->lock);
			softhca_set_stop(set);
			mutex_unlock(&set->lock);
		}
		softhca_set_put(set);
	}
}

int softhca_direct_resume_set(struct softhca_owner *owner, unsigned long number)
{
	struct softhca_set *set = softhca_set_get(owner, number);

	if (!set)
		return -ENOENT;

	mutex_lock(&set->lock);
	if (set->stopped)
		unmap_all(set);
	set->stopped = false;
	atomic_andnot(SOFTHCA_ALARM_STOPPED | SOFTHCA_ALARM_FAULTED,
		      (atomic_t *)&softhca_set_header(set)->alarm);
	mutex_unlock(&set->lock);
	softhca_set_put(set);
	return 0;
}

static int header_mmap(struct file *file, struct vm_area_struct *vma)
{
	struct softhca_set *set = file->private_data;

	return vma->vm_mm == set->mm ? softhca_ring_map(set->page, vma) : -EPERM;
}

static int header_release(struct inode *inode, struct file *file)
{
	softhca_set_put(file->private_data);
	return 0;
}

static const struct file_operations header_fops = {
	.owner = THIS_MODULE,
	.mmap = header_mmap,
	.release = header_release,
};

static struct softhca_set *alloc_set(struct vfsmount *mount)
{
	struct softhca_set *set = kzalloc(sizeof(*set), SOFTHCA_GFP);
	struct inode *inode;

	if (!set)
		return NULL;
	kref_init(&set->kref);
	mutex_init(&set->lock);

	inode = alloc_anon_inode(mount->mnt_sb);
	set->inode = IS_ERR(inode) ? NULL : inode;
	set->scratch = alloc_page(SOFTHCA_GFP | __GFP_ZERO);
	/* A program must not run out of locked memory because it took the direct path. */
	set->page = softhca_ring_create(NULL, sizeof(struct softhca_set_header), 1, 0);
	if (set->inode && set->scratch && set->page)
		return set;
	free_set(set);
	return NULL;
}

struct file *softhca_direct_new_set(struct softhca_owner *owner, struct softhca_new_set *request,
				    struct vfsmount *mount)
{
	struct softhca_set *set;
	struct file *file;
	int err;

	if (!(owner->features & SOFTHCA_FEATURE_DIRECT))
		return ERR_PTR(-EOPNOTSUPP);
	set = alloc_set(mount);
	if (!set)
		return ERR_PTR(-ENOMEM);

	set->owner = owner;
	set->mm = current->mm;
	err = xa_alloc(&owner->sets, &set->number, set, XA_LIMIT(1, MAX_SETS), SOFTHCA_GFP);
	if (err) {
		free_set(set);
		return ERR_PTR(err == -EBUSY ? -ENOSPC : err);
	}
	kref_get(&owner->kref);
	mmgrab(set->mm);

	request->number = set->number;
	request->mmap_size = set->page->size;
	file = anon_inode_getfile("[softhca-set]", &header_fops, set, O_RDWR);
	if (IS_ERR(file))
		softhca_set_put(set);
	return file;
}

// SPDX-License-Identifier: GPL-2.0

#include <linux/cred.h>
#include <linux/memcontrol.h>
#include <linux/module.h>
#include <linux/sched/mm.h>

#include "objects/context.h"
#include "objects/odp.h"

/* Faults of one user that can wait at once. Further ones queue behind them. */
#define FAULTS_PER_USER 256
#define PAGES_AT_ONCE 64
#define MAX_ADVICE 4096

/* An entry of the mirror is a value: the page's frame number, above this bit. */
#define WRITABLE 1UL

struct advice {
	struct list_head node;
	u64 offset;
	u32 length;
	unsigned int flags;
};

/* A workqueue for each user who has had such a region, so that none can use up another's. */
static DEFINE_XARRAY(workqueues);
static DEFINE_MUTEX(workqueues_lock);
/* Mirrors are freed on one that no fault can fill. */
static struct workqueue_struct *free_wq;

static struct workqueue_struct *workqueue_of(kuid_t uid)
{
	struct workqueue_struct *wq;

	mutex_lock(&workqueues_lock);
	wq = xa_load(&workqueues, __kuid_val(uid));
	if (!wq) {
		wq = alloc_workqueue("softhca_odp", WQ_UNBOUND, FAULTS_PER_USER);
		if (wq && xa_insert(&workqueues, __kuid_val(uid), wq, GFP_KERNEL)) {
			destroy_workqueue(wq);
			wq = NULL;
		}
	}
	mutex_unlock(&workqueues_lock);
	return wq;
}

int softhca_odp_init(void)
{
	free_wq = alloc_workqueue("softhca_odp_free", WQ_UNBOUND, 0);
	return free_wq ? 0 : -ENOMEM;
}

void softhca_odp_exit(void)
{
	struct workqueue_struct *wq;
	unsigned long uid;

	xa_for_each(&workqueues, uid, wq)
		destroy_workqueue(wq);
	xa_destroy(&workqueues);
	destroy_workqueue(free_wq);
}

static unsigned long first_address(const struct softhca_odp *odp)
{
	return odp->notifier.interval_tree.start;
}

static bool allows(const void *entry, bool write)
{
	return xa_is_value(entry) && (!write || xa_to_value(entry) & WRITABLE);
}

void softhca_odp_find(struct softhca_odp *odp, unsigned long first, unsigned long last, bool write,
		      struct softhca_odp_batch *batch)
{
	unsigned long count = 0, most = min(last - first + 1, ARRAY_SIZE(batch->pages));
	XA_STATE(xas, &odp->pages, first);
	void *entry;

	rcu_read_lock();
	while (count < most) {
		entry = xas_next(&xas);
		if (!allows(entry, write))
			break;
		batch->pages[count++] = (unsigned long)pfn_to_kaddr(xa_to_value(entry) >> 1);
	}
	rcu_read_unlock();
	batch->first = first;
	batch->count = count;
}

static bool invalidate(struct mmu_interval_notifier *notifier,
		       const struct mmu_notifier_range *range, unsigned long sequence)
{
	struct softhca_odp *odp = container_of(notifier, struct softhca_odp, notifier);
	unsigned long start = max(range->start, first_address(odp)) - first_address(odp);
	unsigned long last = range->end - 1 - first_address(odp);
	unsigned long index, count = 0;
	void *entry;

	if (!mmu_notifier_range_blockable(range))
		return false;

	mutex_lock(&odp->lock);
	mmu_interval_set_seq(notifier, sequence);
	xa_for_each_range(&odp->pages, index, entry, start >> PAGE_SHIFT, last >> PAGE_SHIFT) {
		xa_erase(&odp->pages, index);
		count++;
		cond_resched();
	}
	if (count) {
		/* A copy that found one of them is still inside. It waits for nothing. */
		softhca_gate_close(&odp->gate);
		softhca_gate_open(&odp->gate);
		atomic64_add(count, &odp->invalidations);
	}
	mutex_unlock(&odp->lock);
	return true;
}

static const struct mmu_interval_notifier_ops notifier_ops = { .invalidate = invalidate };

/*
 * Enter @count pages in the mirror, from @index on. -EAGAIN: an invalidation has come
 * since @sequence. Reclaim takes the lock, so nodes are allocated outside it.
 */
static int mirror(struct softhca_odp *odp, unsigned long sequence, unsigned long index,
		  struct page **pages, long count, unsigned int flags)
{
	atomic64_t *counter = flags & SOFTHCA_ODP_PREFETCH ? &odp->prefetches : &odp->faults;
	bool write = flags & SOFTHCA_ODP_WRITE, stale;
	XA_STATE(xas, &odp->pages, index);
	long i = 0;

	do {
		mutex_lock(&odp->lock);
		stale = mmu_interval_read_retry(&odp->notifier, sequence);
		xas_lock(&xas);
		for (; !stale && i < count; i++) {
			xas_set(&xas, index + i);
			if (allows(xas_load(&xas), write))
				continue;
			xas_store(&xas, xa_mk_value(page_to_pfn(pages[i]) << 1 | write));
			if (xas_error(&xas))
				break;
			atomic64_inc(counter);
		}
		xas_unlock(&xas);
		mutex_unlock(&odp->lock);
	} while (xas_nomem(&xas, SOFTHCA_GFP));

	return stale ? -EAGAIN : xas_error(&xas);
}

/*
 * Not hmm_range_fault(): that keeps mmap_lock while it waits, so one slow page would hold
 * up all of the process's other faults, and it cannot wait for userfaultfd at all.
 */
static long get_pages(struct mm_struct *mm, unsigned long address, long count,
		      unsigned int flags, struct page **pages)
{
	unsigned int how = (flags & SOFTHCA_ODP_WRITE ? FOLL_WRITE : 0) |
			   (flags & SOFTHCA_ODP_NO_FAULT ? FOLL_NOFAULT : 0);
	int locked = 1;

	/* The mm would drop an address's tag, and then not tell us when that page goes. */
	if (address >= TASK_SIZE_MAX)
		return -EFAULT;
	if (mmap_read_lock_killable(mm))
		return -EINTR;
	count = get_user_pages_remote(mm, address, count, how, pages, &locked);
	if (locked)
		mmap_read_unlock(mm);
	return count ?: -EFAULT;
}

/* Returns how many pages from @index on were brought in, at most @count; or an error. */
static long fault_some(struct softhca_odp *odp, unsigned long index, long count, unsigned int flags)
{
	unsigned long sequence = mmu_interval_read_begin(&odp->notifier);
	struct page *pages[PAGES_AT_ONCE];
	long got, i;
	int err;

	got = get_pages(odp->notifier.mm, first_address(odp) + (index << PAGE_SHIFT), count, flags,
			pages);
	if (got < 0)
		return got;
	err = mirror(odp, sequence, index, pages, got, flags);
	for (i = 0; i < got; i++)
		put_page(pages[i]);
	return err ?: got;
}

u32 softhca_odp_fault(struct softhca_odp *odp, u64 offset, u32 length, unsigned int flags)
{
	unsigned long index = offset >> PAGE_SHIFT, end = ((offset + length - 1) >> PAGE_SHIFT) + 1;
	struct mm_struct *mm = odp->notifier.mm;
	struct mem_cgroup *payer, *previous;
	long done;

	if (!length || !mmget_not_zero(mm))
		return 0;
	/* The page tables and the mirror are the process's to pay for. */
	payer = get_mem_cgroup_from_mm(mm);
	previous = set_active_memcg(payer);

	while (index < end && !READ_ONCE(odp->closed) && !fatal_signal_pending(current)) {
		done = fault_some(odp, index, min_t(long, end - index, PAGES_AT_ONCE), flags);
		/* Breaking copy-on-write is itself an invalidation, so retries are usual. */
		if (done > 0)
			index += done;
		else if (done == -EFAULT && flags & SOFTHCA_ODP_NO_FAULT)
			index++;
		else if (done != -EAGAIN)
			break;
		cond_resched();
	}

	set_active_memcg(previous);
	mem_cgroup_put(payer);
	mmput(mm);
	return index == end ? length : max_t(u64, (u64)index << PAGE_SHIFT, offset) - offset;
}

static struct advice *next_advice(struct softhca_odp *odp)
{
	struct advice *advice;

	mutex_lock(&odp->lock);
	advice = list_first_entry_or_null(&odp->advice, struct advice, node);
	if (advice) {
		list_del(&advice->node);
		odp->advice_count--;
	}
	mutex_unlock(&odp->lock);
	return advice;
}

static void follow_advice(struct work_struct *work)
{
	struct softhca_odp *odp = container_of(work, struct softhca_odp, advice_work);
	struct advice *advice;

	while ((advice = next_advice(odp))) {
		softhca_odp_fault(odp, advice->offset, advice->length, advice->flags);
		kfree(advice);
	}
	softhca_odp_put(odp);
	module_put(THIS_MODULE);
}

void softhca_odp_fault_later(struct softhca_odp *odp, u64 offset, u32 length, unsigned int flags)
{
	struct advice *advice = kmalloc(sizeof(*advice), SOFTHCA_GFP);

	if (!advice)
		return;
	*advice = (struct advice){ .offset = offset, .length = length, .flags = flags };

	mutex_lock(&odp->lock);
	if (odp->advice_count < MAX_ADVICE) {
		list_add_tail(&advice->node, &odp->advice);
		odp->advice_count++;
		advice = NULL;
	}
	mutex_unlock(&odp->lock);
	kfree(advice);

	/* Unloading must be refused, and not wait, while a fault is stuck. */
	__module_get(THIS_MODULE);
	kref_get(&odp->kref);
	if (!queue_work(odp->wq, &odp->advice_work)) {
		softhca_odp_put(odp);
		module_put(THIS_MODULE);
	}
}

/* Removing a notifier waits for the mm's invalidations, which the engine must not do. */
static void free_odp(struct work_struct *work)
{
	struct softhca_odp *odp = container_of(work, struct softhca_odp, free_work);

	mmu_interval_notifier_remove(&odp->notifier);
	xa_destroy(&odp->pages);
	kfree(odp);
}

static void release_odp(struct kref *kref)
{
	struct softhca_odp *odp = container_of(kref, struct softhca_odp, kref);

	queue_work(free_wq, &odp->free_work);
}

void softhca_odp_put(struct softhca_odp *odp)
{
	kref_put(&odp->kref, release_odp);
}

void softhca_odp_close(struct softhca_odp *odp)
{
	WRITE_ONCE(odp->closed, true);
	softhca_odp_put(odp);
}

struct softhca_odp *softhca_odp_create(u64 start, u64 length)
{
	struct softhca_odp *odp;
	int err = -ENOMEM;

	odp = kzalloc(sizeof(*odp), SOFTHCA_GFP);
	if (!odp)
		return ERR_PTR(err);

	odp->implicit = !start && length == U64_MAX;
	kref_init(&odp->kref);
	mutex_init(&odp->lock);
	xa_init_flags(&odp->pages, XA_FLAGS_ACCOUNT);
	INIT_LIST_HEAD(&odp->advice);
	INIT_WORK(&odp->advice_work, follow_advice);
	INIT_WORK(&odp->free_work, free_odp);
	softhca_gate_open(&odp->gate);

	odp->wq = workqueue_of(current_euid());
	if (odp->wq)
		err = mmu_interval_notifier_insert(&odp->notifier, current->mm, start & PAGE_MASK,
						   offset_in_page(start) + length, &notifier_ops);
	if (err) {
		kfree(odp);
		return ERR_PTR(err);
	}
	return odp;
}

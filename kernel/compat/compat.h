/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The module is written for the newest kernel. Kbuild includes this file ahead
 * of each source, to give older kernels what probes.c found them to lack.
 */
#ifndef SOFTHCA_COMPAT_H
#define SOFTHCA_COMPAT_H

#include "probed.h"

#include <linux/hrtimer.h>
#include <linux/kthread.h>
#include <linux/mm.h>
#include <linux/random.h>
#include <linux/sched/coredump.h>
#include <linux/sched/signal.h>
#include <linux/string.h>
#include <linux/timer.h>
#include <linux/workqueue.h>
#include <rdma/ib_umem.h>
#include <rdma/ib_verbs.h>
#include <rdma/uverbs_ioctl.h>

/* Helpers that are missing, or were renamed. */

/* Creating a worker used to start it. */
#ifndef kthread_run_worker
#define kthread_run_worker kthread_create_worker
#endif

#ifndef __uninitialized
#define __uninitialized
#endif

#ifndef memset_after
#define memset_after(object, value, member)					\
	memset((u8 *)(object) + offsetofend(typeof(*(object)), member), value,	\
	       sizeof(*(object)) - offsetofend(typeof(*(object)), member))
#endif

/* Without it a page is faulted in, which gives the same answer more slowly. */
#ifndef SOFTHCA_HAVE_FOLL_NOFAULT
#define FOLL_NOFAULT 0
#endif

#ifndef SOFTHCA_HAVE_GET_RANDOM_U8
#define get_random_u8() ((u8)get_random_u32())
#endif

#ifndef SOFTHCA_HAVE_TIMER_DELETE_SYNC
#define timer_delete_sync(timer) del_timer_sync(timer)
#endif

/* Such a core lets no region have these rights, so the feature is not offered. */
#ifndef SOFTHCA_HAVE_FLUSH
#define IB_ACCESS_FLUSH_GLOBAL BIT(8)
#define IB_ACCESS_FLUSH_PERSISTENT BIT(9)
#define IB_DEVICE_FLUSH_GLOBAL 0
#define IB_WC_FLUSH 8
#define IB_WC_ATOMIC_WRITE 9
#define IB_OPCODE_FLUSH 0x1c
#define IB_OPCODE_ATOMIC_WRITE 0x1d
#endif

/* The plain functions used to take the lock themselves. */
#ifndef SOFTHCA_HAVE_DMA_BUF_VMAP_UNLOCKED
#define dma_buf_vmap_unlocked dma_buf_vmap
#define dma_buf_vunmap_unlocked dma_buf_vunmap
#endif

#ifndef SOFTHCA_HAVE_VM_FLAGS_SET
static inline void vm_flags_set(struct vm_area_struct *vma, vm_flags_t flags)
{
	vma->vm_flags |= flags;
}

static inline void vm_flags_clear(struct vm_area_struct *vma, vm_flags_t flags)
{
	vma->vm_flags &= ~flags;
}
#endif

#ifndef SOFTHCA_HAVE_GUP_WITHOUT_VMAS
#define get_user_pages_remote(mm, start, count, flags, pages, locked) \
	get_user_pages_remote(mm, start, count, flags, pages, NULL, locked)
#endif

#ifndef SOFTHCA_HAVE_HRTIMER_SETUP
static inline void hrtimer_setup(struct hrtimer *timer,
				 enum hrtimer_restart (*function)(struct hrtimer *),
				 clockid_t clock, enum hrtimer_mode mode)
{
	hrtimer_init(timer, clock, mode);
	timer->function = function;
}
#endif

/* It used to be the default. */
#ifndef SOFTHCA_HAVE_WQ_PERCPU
#define WQ_PERCPU 0
#endif

#ifndef SOFTHCA_HAVE_UMEM_GET_VA
#define ib_umem_get_va(device, start, length, access) ib_umem_get(device, start, length, access)
#endif

/*
 * Callbacks whose parameters have changed. A macro with the name of one of the
 * module's functions rewrites the head of its definition.
 */

#ifndef SOFTHCA_HAVE_REG_MR_DMAH
#define softhca_reg_user_mr(pd, start, length, iova, access, dmah, udata) \
	softhca_reg_user_mr(pd, start, length, iova, access, udata)
#endif

#ifdef SOFTHCA_HAVE_DMABUF_MR_UDATA
#define softhca_reg_dmabuf_mr(pd, offset, length, iova, fd, access, dmah, attrs) \
	softhca_reg_dmabuf_mr(pd, offset, length, iova, fd, access, struct ib_udata *udata)
#elif !defined(SOFTHCA_HAVE_REG_MR_DMAH)
#define softhca_reg_dmabuf_mr(pd, offset, length, iova, fd, access, dmah, attrs) \
	softhca_reg_dmabuf_mr(pd, offset, length, iova, fd, access, attrs)
#endif

#ifndef SOFTHCA_HAVE_RESIZE_USER_CQ
#define resize_user_cq resize_cq
#endif

#ifdef SOFTHCA_HAVE_UNSIGNED_CQ_SIZE
#define softhca_cq_size unsigned int
#else
#define softhca_cq_size int
#endif

/* The third argument of ib_sa_path_rec_get()'s callback. */
#ifdef SOFTHCA_HAVE_UNSIGNED_PATH_COUNT
#define softhca_path_count unsigned int
#else
#define softhca_path_count int
#endif

/* The last argument of the create_cq op, and the driver data in it. */
#ifdef SOFTHCA_HAVE_CREATE_CQ_ATTRS
#define softhca_create_cq_arg uverbs_attr_bundle
static inline struct ib_udata *softhca_create_cq_udata(struct uverbs_attr_bundle *attrs)
{
	return attrs ? &attrs->driver_udata : NULL;
}
#else
#define softhca_create_cq_arg ib_udata
#define softhca_create_cq_udata(arg) (arg)
#endif

/* "const" for a bin_attribute: in its read callback, and in a group's list. */
#ifdef SOFTHCA_HAVE_CONST_BIN_READ
#define __bin_read_const const
#else
#define __bin_read_const
#endif

#ifdef SOFTHCA_HAVE_CONST_BIN_ATTRS
#define __bin_list_const const
#else
#define __bin_list_const
#endif

/* Whether its own user may trace @process, a thread group that had @mm. */
#ifdef SOFTHCA_HAVE_EXEC_STATE
#include <linux/sched/exec_state.h>

/*
 * The flag is reached through a task. Any thread may have exited, the leader
 * too, and after an exec the flag is that of another address space. The task's
 * lock keeps the two together.
 */
static inline bool softhca_dumpable(struct pid *process, struct mm_struct *mm)
{
	struct task_struct *leader, *thread;

	guard(rcu)();
	leader = pid_task(process, PIDTYPE_TGID);
	if (!leader)
		return false;
	for_each_thread(leader, thread) {
		guard(spinlock)(&thread->alloc_lock);
		if (thread->mm == mm)
			return READ_ONCE(rcu_dereference(thread->exec_state)->dumpable) ==
			       TASK_DUMPABLE_OWNER;
	}
	return false;
}
#else
static inline bool softhca_dumpable(struct pid *process, struct mm_struct *mm)
{
	return get_dumpable(mm) == SUID_DUMP_USER;
}
#endif

#endif /* SOFTHCA_COMPAT_H */

// SPDX-License-Identifier: GPL-2.0
/*
 * What a kernel has. This file is compiled once for each PROBE_NAME, and is
 * not part of the module. Where that succeeds, probed.h defines
 * SOFTHCA_HAVE_NAME. Version numbers cannot tell, since distributions
 * backport; those given here are where mainline changed.
 */

#include <linux/module.h>

#define HAS_TYPE(object, type) static_assert(__same_type(object, type))
#define HAS(name) HAS_TYPE(name, name)
#define OP(name) (((const struct ib_device_ops *)NULL)->name)

#if defined(PROBE_RDMA_CORE)			/* 6.1: the oldest that works */
#include <rdma/ib_cm.h>
HAS_TYPE(ib_cm_listen, int (struct ib_cm_id *, __be64));

#elif defined(PROBE_FOLL_NOFAULT)		/* 5.16 */
#include <linux/mm.h>
static_assert(FOLL_NOFAULT);

#elif defined(PROBE_GET_RANDOM_U8)		/* 6.1 */
#include <linux/random.h>
HAS(get_random_u8);

#elif defined(PROBE_TIMER_DELETE_SYNC)		/* 6.2 */
#include <linux/timer.h>
HAS(timer_delete_sync);

#elif defined(PROBE_FLUSH)			/* 6.2 */
#include <rdma/ib_verbs.h>
static_assert(IB_ACCESS_FLUSH_GLOBAL);

#elif defined(PROBE_DMA_BUF_VMAP_UNLOCKED)	/* 6.2 */
#include <linux/dma-buf.h>
HAS(dma_buf_vmap_unlocked);

#elif defined(PROBE_VM_FLAGS_SET)		/* 6.3 */
#include <linux/mm.h>
HAS(vm_flags_set);

#elif defined(PROBE_UNSIGNED_PATH_COUNT)	/* 6.3 */
#include <rdma/ib_sa.h>
typedef void path_callback(int, struct sa_path_rec *, unsigned int, void *);
static_assert(sizeof(ib_sa_path_rec_get(NULL, NULL, 0, NULL, 0, 0, 0, (path_callback *)NULL,
					NULL, NULL)));

#elif defined(PROBE_GUP_WITHOUT_VMAS)		/* 6.5 */
#include <linux/mm.h>
static_assert(sizeof(get_user_pages_remote(NULL, 0, 0, 0, NULL, NULL)));

#elif defined(PROBE_CREATE_CQ_ATTRS)		/* 6.11 */
#include <rdma/uverbs_ioctl.h>
HAS_TYPE(*OP(create_cq),
	 int (struct ib_cq *, const struct ib_cq_init_attr *, struct uverbs_attr_bundle *));

#elif defined(PROBE_DMABUF_MR_UDATA)		/* until 6.12 */
#include <rdma/ib_verbs.h>
HAS_TYPE(*OP(reg_user_mr_dmabuf),
	 struct ib_mr *(struct ib_pd *, u64, u64, u64, int, int, struct ib_udata *));

#elif defined(PROBE_HRTIMER_SETUP)		/* 6.13 */
#include <linux/hrtimer.h>
HAS(hrtimer_setup);

#elif defined(PROBE_CONST_BIN_READ)		/* 6.16 */
#include <linux/sysfs.h>
HAS_TYPE(*((struct bin_attribute *)NULL)->read,
	 ssize_t (struct file *, struct kobject *, const struct bin_attribute *, char *, loff_t,
		  size_t));

#elif defined(PROBE_CONST_BIN_ATTRS)		/* 6.16 */
#include <linux/sysfs.h>
HAS_TYPE(((struct attribute_group *)NULL)->bin_attrs, const struct bin_attribute *const *);

#elif defined(PROBE_REG_MR_DMAH)		/* 6.17 */
#include <rdma/ib_verbs.h>
static_assert(sizeof(OP(reg_user_mr)(NULL, 0, 0, 0, 0, NULL, NULL)));

#elif defined(PROBE_WQ_PERCPU)			/* 6.17 */
#include <linux/workqueue.h>
static_assert(WQ_PERCPU);

#elif defined(PROBE_RESIZE_USER_CQ)		/* 7.1 */
#include <rdma/ib_verbs.h>
static_assert(sizeof(OP(resize_user_cq)));

#elif defined(PROBE_UNSIGNED_CQ_SIZE)		/* 7.1 or later */
#include <rdma/ib_verbs.h>
HAS_TYPE(*OP(resize_user_cq), int (struct ib_cq *, unsigned int, struct ib_udata *));

#elif defined(PROBE_UMEM_GET_VA)		/* 7.2 */
#include <rdma/ib_umem.h>
HAS(ib_umem_get_va);

#elif defined(PROBE_EXEC_STATE)			/* 7.2 */
#include <linux/sched/exec_state.h>
static_assert(sizeof(current->exec_state->dumpable));

#else						/* whether anything compiles */
#include <rdma/ib_cm.h>
#endif

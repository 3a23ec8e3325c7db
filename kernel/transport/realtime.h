/* SPDX-License-Identifier: GPL-2.0 */
/* The worker that runs the QPs of real-time programs. */
#ifndef SOFTHCA_TRANSPORT_REALTIME_H
#define SOFTHCA_TRANSPORT_REALTIME_H

#include <linux/kthread.h>
#include <linux/sched/rt.h>

int softhca_realtime_init(void);
void softhca_realtime_exit(void);

/* Put the worker above every real-time task, until the module is unloaded. May sleep. */
void softhca_realtime_start(void);
/* From any context. */
void softhca_realtime_queue(struct kthread_work *work);

/* Whether the caller could keep an ordinary worker off its CPU. If so, ours is ready. */
static inline bool softhca_realtime_caller(void)
{
	if (likely(READ_ONCE(current->normal_prio) >= MAX_RT_PRIO))
		return false;

	softhca_realtime_start();
	return true;
}

#endif /* SOFTHCA_TRANSPORT_REALTIME_H */

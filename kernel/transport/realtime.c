// SPDX-License-Identifier: GPL-2.0
/*
 * A real-time thread that polls a CQ never gives its CPU to a workqueue. With one
 * on every CPU, whatever a doorbell leaves to a worker would wait for them, while
 * they wait for it. Only SCHED_DEADLINE outranks every such thread. It also limits
 * the worker to half a CPU, whoever manages to keep it busy.
 */

#include <uapi/linux/sched/types.h>

#include "transport/realtime.h"

#define PERIOD_NS (10 * NSEC_PER_MSEC)

static struct kthread_worker *worker;
static DEFINE_MUTEX(start_lock);
static bool started;

/* The policy reserves its share of a CPU, so a host with no such programs is spared it. */
void softhca_realtime_start(void)
{
	const struct sched_attr policy = {
		.size = sizeof(policy),
		.sched_policy = SCHED_DEADLINE,
		.sched_runtime = PERIOD_NS / 2,
		.sched_deadline = PERIOD_NS,
		.sched_period = PERIOD_NS,
	};

	if (READ_ONCE(started))
		return;

	mutex_lock(&start_lock);
	/* This fails if other tasks have reserved too much. */
	if (!started && sched_setattr_nocheck(worker->task, &policy))
		sched_set_fifo(worker->task);
	WRITE_ONCE(started, true);
	mutex_unlock(&start_lock);
}

void softhca_realtime_queue(struct kthread_work *work)
{
	kthread_queue_work(worker, work);
}

int softhca_realtime_init(void)
{
	worker = kthread_run_worker(0, "softhca_rt");
	return PTR_ERR_OR_ZERO(worker);
}

void softhca_realtime_exit(void)
{
	kthread_destroy_worker(worker);
}

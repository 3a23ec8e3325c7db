/* SPDX-License-Identifier: GPL-2.0 */
/* What the fault rules and the captures of a subnet share. */
#ifndef SOFTHCA_FAULTS_FAULTS_H
#define SOFTHCA_FAULTS_FAULTS_H

#include <linux/hrtimer.h>
#include <linux/miscdevice.h>
#include <linux/rwsem.h>
#include <linux/timerqueue.h>

#include "fabric/forward.h"

struct softhca_faults {
	struct softhca_subnet *subnet;
	/* Guards every port's rules. Whoever adds or removes holds the subnet lock too. */
	spinlock_t rules_lock;
	/*
	 * Read from a packet's judgment until it is held. Written from the removal of rules
	 * until what they held has gone on, so that no packet is missed, and none overtakes.
	 */
	struct rw_semaphore judging;
	struct task_struct *flusher;	/* its writer */

	struct {
		spinlock_t lock;	/* guards the next three, and starting the timer */
		struct timerqueue_head queue;
		struct list_head yielding;
		size_t footprints;
		struct softhca_credits credits;	/* lent in place of the senders' */
		struct hrtimer timer;
		struct work_struct work;
		struct workqueue_struct *wq;
	} held;

	struct {
		spinlock_t lock;	/* whoever changes the list holds the subnet lock too */
		struct list_head list;
		struct miscdevice device;
		u16 vcrc_table[256];
	} captures;
};

/* Where a packet is watched: see struct softhca_watch_ops. */
struct softhca_sighting {
	struct softhca_port *from;
	struct softhca_port *to;
	bool entering;
};

int softhca_faults_init(struct softhca_faults *faults, struct softhca_subnet *subnet);
/* Once the subnet has no node. */
void softhca_faults_exit(struct softhca_faults *faults);

/*
 * Count one more watcher of @port, or one fewer, under the subnet lock. With no port,
 * it watches every end port. A QP that was refused a lane asks again by itself.
 */
static inline void softhca_add_watchers(struct softhca_subnet *subnet, struct softhca_port *port,
					int change)
{
	unsigned int *count = port ? &port->watchers : &subnet->global_watchers;

	lockdep_assert_held(&subnet->lock);

	if (change > 0)
		softhca_subnet_change_paths(subnet);
	WRITE_ONCE(*count, *count + change);
	WRITE_ONCE(subnet->watchers, subnet->watchers + change);
}

#endif /* SOFTHCA_FAULTS_FAULTS_H */

// SPDX-License-Identifier: GPL-2.0
/*
 * A revoker can be preempted between any two of its steps, while its sender runs on.
 * To rehearse that, root writes N to softhca_pause_revocation in debugfs. The file
 * counts steps down. The revoker that reaches the Nth sets it to -1, and waits until
 * something else is written there.
 */

#include <linux/debugfs.h>
#include <linux/jiffies.h>
#include <linux/sched.h>

#include "direct/pause.h"

#define PAUSED -1
/* In case whoever asked for it has died. */
#define LONGEST_PAUSE (20 * HZ)

static atomic_t steps_left;
static struct dentry *file;

static int get_steps(void *data, u64 *value)
{
	*value = atomic_read(&steps_left);
	return 0;
}

static int set_steps(void *data, u64 value)
{
	if (value > INT_MAX)
		return -ERANGE;
	atomic_set(&steps_left, value);
	return 0;
}
DEFINE_DEBUGFS_ATTRIBUTE(steps_fops, get_steps, set_steps, "%lld\n");

void softhca_pause_init(void)
{
	file = debugfs_create_file_unsafe("softhca_pause_revocation", 0600, NULL, NULL,
					  &steps_fops);
}

void softhca_pause_exit(void)
{
	debugfs_remove(file);
}

void softhca_pause_point(void)
{
	unsigned long end;

	cond_resched();
	if (likely(atomic_dec_if_positive(&steps_left) != 0))
		return;

	atomic_set(&steps_left, PAUSED);
	end = jiffies + LONGEST_PAUSE;
	while (atomic_read(&steps_left) == PAUSED && time_before(jiffies, end))
		schedule_timeout_uninterruptible(1);
	atomic_cmpxchg(&steps_left, PAUSED, 0);
}

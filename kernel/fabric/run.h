/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The QPs that a call into the fabric has given work. The fabric only hands the list
 * on. The outermost caller runs them once it holds no lock, so nothing recurses.
 */
#ifndef SOFTHCA_FABRIC_RUN_H
#define SOFTHCA_FABRIC_RUN_H

#include <linux/list.h>
#include <linux/sizes.h>
#include <linux/uidgid.h>

/* What one caller does before it leaves the rest to workers. */
#define SOFTHCA_RUN_BUDGET SZ_8M

/* A cable that the run has given something to send. It is flushed once, at the end. */
struct softhca_outlet {
	void (*flush)(struct softhca_outlet *outlet);
};

struct softhca_run {
	struct list_head qps;
	struct softhca_outlet *outlet;
	long budget;			/* in bytes copied, or their worth in time */
	kuid_t user;			/* whose QPs may join; invalid: anyone's */
	bool realtime;			/* a real-time task waits for it */
};

static inline void softhca_run_init(struct softhca_run *run, kuid_t user)
{
	INIT_LIST_HEAD(&run->qps);
	run->outlet = NULL;
	run->budget = SOFTHCA_RUN_BUDGET;
	run->user = user;
	run->realtime = false;
}

#endif /* SOFTHCA_FABRIC_RUN_H */

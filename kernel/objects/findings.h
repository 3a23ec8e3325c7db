/* SPDX-License-Identifier: GPL-2.0 */
/* The bugs that an HCA's checks have found in its users: the latest few. */
#ifndef SOFTHCA_OBJECTS_FINDINGS_H
#define SOFTHCA_OBJECTS_FINDINGS_H

#include <linux/sched.h>
#include <linux/spinlock.h>

/* Their text must fit one sysfs page. */
#define SOFTHCA_FINDINGS 16

enum softhca_bug {
	SOFTHCA_BUG_BUFFER_CHANGED,
	SOFTHCA_BUG_EARLY_DEREG,
	SOFTHCA_BUG_STALE_MAPPING,
	SOFTHCA_BUG_MISSING_FENCE,
};

/* The process that created a QP; 0 for the kernel. */
struct softhca_creator {
	pid_t pid;
	char comm[TASK_COMM_LEN];
};

struct softhca_finding {
	enum softhca_bug bug;
	struct softhca_creator creator;
	u32 qp_num;
	u32 key;
	u64 wr_id;
};

struct softhca_findings {
	spinlock_t lock;
	u64 count;			/* since they were cleared */
	struct softhca_finding latest[SOFTHCA_FINDINGS];
};

void softhca_findings_add(struct softhca_findings *findings,
			  const struct softhca_finding *finding);
void softhca_findings_clear(struct softhca_findings *findings);
/* One to a line, oldest first, into a sysfs buffer. Returns the length. */
int softhca_findings_show(struct softhca_findings *findings, char *buf);

#endif /* SOFTHCA_OBJECTS_FINDINGS_H */

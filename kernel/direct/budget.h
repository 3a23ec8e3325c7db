/* SPDX-License-Identifier: GPL-2.0 */
#ifndef SOFTHCA_DIRECT_BUDGET_H
#define SOFTHCA_DIRECT_BUDGET_H

#include <linux/atomic.h>

/* The kernel memory that one mapping may come to need, page tables included. */
struct softhca_charge {
	atomic_long_t *account;
	long bytes;
};

/* For a mapping of @pages in the current process. -ENOSPC: its budget is spent. */
int softhca_budget_take(struct softhca_charge *charge, unsigned long pages);
/* Does nothing if nothing was taken. */
void softhca_budget_return(struct softhca_charge *charge);

#endif /* SOFTHCA_DIRECT_BUDGET_H */

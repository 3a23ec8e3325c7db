// SPDX-License-Identifier: GPL-2.0
/*
 * Page tables are charged to the sender's memory cgroup and cannot be reclaimed, so
 * too many mappings would get a program killed that runs well on the engine. All the
 * processes under one limit therefore share a fraction of it.
 */

#include <linux/memcontrol.h>
#include <linux/mm.h>
#include <linux/sizes.h>

#include "direct/budget.h"

#define SHARE_OF_LIMIT 8
/* A file, its dentry, a VMA and our own struct. */
#define FIXED_COST SZ_1K

/*
 * The first is the whole machine's, and the others go by a cgroup's id. Cgroups whose
 * ids collide share one, which errs towards the engine, and no account has a lifetime.
 */
static atomic_long_t accounts[1024];

/* The tightest limit above the current process, in pages, and its account. */
static atomic_long_t *find_account(unsigned long *limit)
{
	atomic_long_t *account = &accounts[0];
#ifdef CONFIG_MEMCG
	struct mem_cgroup *memcg;
	unsigned long own;

	if (mem_cgroup_disabled())
		return account;

	rcu_read_lock();
	for (memcg = mem_cgroup_from_task(current); memcg; memcg = parent_mem_cgroup(memcg)) {
		own = min(READ_ONCE(memcg->memory.max), READ_ONCE(memcg->memory.high));
		if (own <= *limit) {
			*limit = own;
			account = &accounts[1 + memcg->css.id % (ARRAY_SIZE(accounts) - 1)];
		}
	}
	rcu_read_unlock();
#endif
	return account;
}

int softhca_budget_take(struct softhca_charge *charge, unsigned long pages)
{
	unsigned long limit = totalram_pages();
	atomic_long_t *account = find_account(&limit);
	long bytes = FIXED_COST + pages * sizeof(pte_t);

	if (atomic_long_add_return(bytes, account) > limit * (PAGE_SIZE / SHARE_OF_LIMIT)) {
		atomic_long_sub(bytes, account);
		return -ENOSPC;
	}
	*charge = (struct softhca_charge){ account, bytes };
	return 0;
}

void softhca_budget_return(struct softhca_charge *charge)
{
	if (charge->account)
		atomic_long_sub(charge->bytes, charge->account);
}

// SPDX-License-Identifier: GPL-2.0

#include "objects/hca.h"

#define DEFAULT_LIMIT(id, name, least, most) (most),
const u32 softhca_default_limits[SOFTHCA_LIMITS] = { SOFTHCA_LIMIT_LIST(DEFAULT_LIMIT) };

int softhca_hca_init(struct softhca_hca *hca)
{
	hca->counters = alloc_percpu(struct softhca_counters);
	if (!hca->counters)
		return -ENOMEM;

	memcpy(hca->limits, softhca_default_limits, sizeof(hca->limits));
	xa_init_flags(&hca->qps.objects, XA_FLAGS_ALLOC);
	xa_init_flags(&hca->srqs.objects, XA_FLAGS_ALLOC);
	xa_init_flags(&hca->keys.objects, XA_FLAGS_ALLOC);
	spin_lock_init(&hca->findings.lock);
	mutex_init(&hca->key_lock);
	mutex_init(&hca->mcast_lock);
	INIT_LIST_HEAD(&hca->mcast_groups);
	return 0;
}

void softhca_xa_retire(struct xarray *xa)
{
	unsigned long index = 0;

	WARN_ON(xa_find(xa, &index, ULONG_MAX, XA_PRESENT));
	/* A failed allocation can leave empty nodes behind. */
	xa_destroy(xa);
}

void softhca_hca_cleanup(struct softhca_hca *hca)
{
	WARN_ON(memchr_inv(hca->used, 0, sizeof(hca->used)));
	softhca_xa_retire(&hca->qps.objects);
	softhca_xa_retire(&hca->srqs.objects);
	softhca_xa_retire(&hca->keys.objects);
	/* A doorbell may still be counting for a QP that it found. */
	synchronize_rcu();
	free_percpu(hca->counters);
}

u64 softhca_counter_read(struct softhca_hca *hca, enum softhca_counter counter)
{
	u64 sum = 0;
	int cpu;

	for_each_possible_cpu(cpu)
		sum += READ_ONCE(per_cpu_ptr(hca->counters, cpu)->value[counter]);
	return sum;
}

int softhca_quota_take(struct softhca_hca *hca, enum softhca_quota kind)
{
	static const int limits[SOFTHCA_QUOTAS] = {
		[SOFTHCA_QUOTA_PD] = SOFTHCA_MAX_PD,
		[SOFTHCA_QUOTA_CQ] = SOFTHCA_MAX_CQ,
		[SOFTHCA_QUOTA_QP] = SOFTHCA_MAX_QP,
		[SOFTHCA_QUOTA_SRQ] = SOFTHCA_MAX_SRQ,
		[SOFTHCA_QUOTA_MR] = SOFTHCA_MAX_MR,
		[SOFTHCA_QUOTA_MW] = SOFTHCA_MAX_MW,
		[SOFTHCA_QUOTA_AH] = SOFTHCA_MAX_AH,
		[SOFTHCA_QUOTA_XRCD] = SOFTHCA_MAX_XRCD,
	};

	atomic64_inc(&hca->creations[kind]);
	if (!atomic_dec_if_positive(&hca->failing_creation[kind]))
		return -ENOMEM;
	return atomic_add_unless(&hca->used[kind], 1, limits[kind]) ? 0 : -ENOMEM;
}

void softhca_quota_return(struct softhca_hca *hca, enum softhca_quota kind)
{
	atomic_dec(&hca->used[kind]);
}

int softhca_table_reserve(struct softhca_hca *hca, struct softhca_table *table, u32 *number)
{
	const struct xa_limit range = XA_LIMIT(2, SOFTHCA_LAST_NUMBER);
	const gfp_t gfp = GFP_KERNEL | __GFP_NOWARN;
	int err;

	if (softhca_is_checking(hca))
		err = xa_alloc(&table->objects, number, NULL, range, gfp);
	else
		err = xa_alloc_cyclic(&table->objects, number, NULL, range, &table->next, gfp);
	return err < 0 ? -ENOMEM : 0;
}

void softhca_table_publish(struct softhca_table *table, u32 number, void *object)
{
	xa_lock(&table->objects);
	/* The slot exists, so this allocates nothing. */
	WARN_ON_ONCE(__xa_store(&table->objects, number, object, GFP_NOWAIT));
	rcu_assign_pointer(table->newest[number % SOFTHCA_NEWEST], object);
	xa_unlock(&table->objects);
}

void softhca_table_remove(struct softhca_table *table, u32 number)
{
	void __rcu **newest = &table->newest[number % SOFTHCA_NEWEST];

	xa_lock(&table->objects);
	if (__xa_erase(&table->objects, number) == rcu_access_pointer(*newest))
		RCU_INIT_POINTER(*newest, NULL);
	xa_unlock(&table->objects);
}

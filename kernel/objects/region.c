// SPDX-License-Identifier: GPL-2.0

#include <linux/random.h>

#include "objects/region.h"

#define KEY_TAG_BITS 8

static bool is_window(const struct softhca_region *region)
{
	return region->kind == SOFTHCA_REGION_WINDOW_1 ||
	       region->kind == SOFTHCA_REGION_WINDOW_2;
}

struct softhca_region *softhca_region_create(struct softhca_hca *hca, u64 pd,
					     enum softhca_region_kind kind)
{
	struct softhca_region *region = kzalloc(sizeof(*region), SOFTHCA_GFP);
	u32 index;

	if (!region)
		return NULL;
	if (softhca_table_reserve(hca, &hca->keys, &index)) {
		kfree(region);
		return NULL;
	}

	softhca_gate_init(&region->gate);
	region->key = index << KEY_TAG_BITS | (softhca_is_checking(hca) ? 0 : get_random_u8());
	region->pd = pd;
	region->kind = kind;
	region->page_shift = PAGE_SHIFT;
	softhca_mappings_init(&region->mappings);
	softhca_table_publish(&hca->keys, index, region);
	return region;
}

static void close_locked(struct softhca_hca *hca, struct softhca_region *region)
{
	lockdep_assert_held(&hca->key_lock);

	softhca_gate_close(&region->gate);
	if (region->parent) {
		region->parent->bound--;
		region->parent = NULL;
	}
}

static void unbind_all(struct softhca_hca *hca, struct softhca_region *parent)
{
	struct softhca_region *window;
	unsigned long index;

	xa_for_each(&hca->keys.objects, index, window) {
		if (window->parent == parent)
			close_locked(hca, window);
	}
}

int softhca_region_retire(struct softhca_hca *hca, struct softhca_region *region, bool force)
{
	int err = 0;

	mutex_lock(&hca->key_lock);
	if (region->bound && force)
		unbind_all(hca, region);
	if (region->bound)
		err = -EBUSY;
	else
		region->retiring = true;
	mutex_unlock(&hca->key_lock);
	return err;
}

void softhca_region_close(struct softhca_hca *hca, struct softhca_region *region)
{
	mutex_lock(&hca->key_lock);
	close_locked(hca, region);
	mutex_unlock(&hca->key_lock);
}

void softhca_region_destroy(struct softhca_hca *hca, struct softhca_region *region)
{
	mutex_lock(&hca->key_lock);
	softhca_table_remove(&hca->keys, region->key >> KEY_TAG_BITS);
	close_locked(hca, region);
	mutex_unlock(&hca->key_lock);
	kfree_rcu(region, rcu);
}

static int check_use(const struct softhca_region *region,
		     const struct softhca_key_use *use, u32 key,
		     struct softhca_why *why)
{
	if (unlikely(region->key != key))
		return softhca_because(why, SOFTHCA_CAUSE_KEY_UNKNOWN, key, 0);
	if (unlikely(region->pd != use->pd))
		return softhca_because(why, SOFTHCA_CAUSE_KEY_PD, key, 0);
	if (unlikely(is_window(region))) {
		if (!(use->access & ~(IB_ACCESS_LOCAL_WRITE | IB_ACCESS_MW_BIND)))
			return softhca_because(why, SOFTHCA_CAUSE_KEY_NOT_LOCAL, key, 0);
		if (region->kind == SOFTHCA_REGION_WINDOW_2 && region->qp_num != use->qp_num)
			return softhca_because(why, SOFTHCA_CAUSE_KEY_QP, key, 0);
	}
	if (unlikely(use->access & ~region->access))
		return softhca_because(why, SOFTHCA_CAUSE_KEY_ACCESS, key,
				       use->access & ~region->access);
	return 0;
}

struct softhca_region *softhca_key_enter(const struct softhca_key_use *use,
					 u32 key, struct softhca_why *why)
{
	enum softhca_cause cause = SOFTHCA_CAUSE_KEY_UNKNOWN;
	struct softhca_region *region;

	rcu_read_lock();
	region = softhca_table_guess(&use->hca->keys, key >> KEY_TAG_BITS);
	/* Only the tag of a region's key ever changes. */
	if (unlikely(!region || (data_race(region->key) ^ key) >> KEY_TAG_BITS))
		region = xa_load(&use->hca->keys.objects, key >> KEY_TAG_BITS);
	if (region && !softhca_gate_enter(&region->gate)) {
		/* Outside the gate these may be changing, which could only spoil the wording. */
		if (data_race(region->key == key && !region->length) &&
		    region->kind == SOFTHCA_REGION_USER)
			cause = SOFTHCA_CAUSE_KEY_EMPTY;
		region = NULL;
	}
	rcu_read_unlock();

	if (unlikely(!region)) {
		softhca_because(why, cause, key, 0);
		return NULL;
	}
	if (unlikely(check_use(region, use, key, why))) {
		softhca_gate_leave(&region->gate);
		return NULL;
	}
	return region;
}

/* The region in @key's place, valid or not, whatever its tag. */
static struct softhca_region *find_locked(const struct softhca_key_use *use,
					  u32 key, struct softhca_why *why)
{
	struct softhca_region *region;

	lockdep_assert_held(&use->hca->key_lock);

	region = xa_load(&use->hca->keys.objects, key >> KEY_TAG_BITS);
	if (region && region->pd == use->pd)
		return region;
	softhca_because(why, region ? SOFTHCA_CAUSE_KEY_PD : SOFTHCA_CAUSE_KEY_UNKNOWN, key, 0);
	return NULL;
}

static struct softhca_region *find_parent(const struct softhca_key_use *use,
					  const struct softhca_send_bind *bind,
					  struct softhca_why *why)
{
	struct softhca_key_use binding = *use;
	struct softhca_region *parent;

	binding.access = IB_ACCESS_MW_BIND;
	if (bind->access & (IB_ACCESS_REMOTE_WRITE | IB_ACCESS_REMOTE_ATOMIC))
		binding.access |= IB_ACCESS_LOCAL_WRITE;

	parent = softhca_key_enter(&binding, bind->lkey, why);
	if (!parent)
		return NULL;
	/* From here the key lock keeps it as it is. */
	softhca_gate_leave(&parent->gate);

	if (parent->retiring || parent->kind != SOFTHCA_REGION_USER) {
		softhca_because(why, SOFTHCA_CAUSE_KEY_UNKNOWN, bind->lkey, 0);
		return NULL;
	}
	return softhca_region_check_range(parent, bind->addr, bind->length, why) ? NULL : parent;
}

static int bind_locked(const struct softhca_key_use *use,
		       const struct softhca_send_bind *bind, struct softhca_why *why)
{
	struct softhca_region *window, *parent = NULL;
	u32 allowed = SOFTHCA_REMOTE_ACCESS | IB_ACCESS_LOCAL_WRITE | IB_ACCESS_MW_BIND |
		      IB_ACCESS_OPTIONAL;

	window = find_locked(use, bind->rkey, why);
	if (!window)
		return -EINVAL;
	if (!is_window(window))
		return softhca_because(why, SOFTHCA_CAUSE_KEY_FIXED, bind->rkey, 0);
	if (window->kind == SOFTHCA_REGION_WINDOW_2) {
		if (softhca_gate_is_open(&window->gate))
			return softhca_because(why, SOFTHCA_CAUSE_KEY_IN_USE, window->key, 0);
		if (!bind->length)
			return softhca_because(why, SOFTHCA_CAUSE_KEY_EMPTY, bind->rkey, 0);
		allowed |= IB_ZERO_BASED;
	}
	if (bind->access & ~allowed)
		return softhca_because(why, SOFTHCA_CAUSE_KEY_ACCESS, bind->rkey,
				       bind->access & ~allowed);

	/* A bind of no length takes a type 1 window off its region. */
	if (bind->length) {
		parent = find_parent(use, bind, why);
		if (!parent)
			return -EINVAL;
	}

	close_locked(use->hca, window);
	window->key = bind->rkey;
	if (!parent)
		return 0;

	parent->bound++;
	window->parent = parent;
	window->backing = (struct softhca_backing){
		.pages = parent->backing.pages,
		.odp = parent->backing.odp,
		.offset = parent->backing.offset + (bind->addr - parent->iova),
	};
	window->iova = bind->access & IB_ZERO_BASED ? 0 : bind->addr;
	window->length = bind->length;
	window->access = (bind->access & SOFTHCA_REMOTE_ACCESS) |
			 (parent->access & IB_ACCESS_RELAXED_ORDERING);
	window->attrs = parent->attrs;
	window->qp_num = use->qp_num;
	softhca_gate_open(&window->gate);
	return 0;
}

int softhca_key_bind(const struct softhca_key_use *use,
		     const struct softhca_send_bind *bind, struct softhca_why *why)
{
	int err;

	mutex_lock(&use->hca->key_lock);
	err = bind_locked(use, bind, why);
	mutex_unlock(&use->hca->key_lock);
	return err;
}

/* Only kernel consumers get here, so @reg agrees with the page list. */
static int register_locked(const struct softhca_key_use *use,
			   const struct softhca_send_bind *reg, struct softhca_why *why)
{
	struct softhca_region *region = find_locked(use, reg->rkey, why);

	if (!region)
		return -EINVAL;
	if (region->kind != SOFTHCA_REGION_FAST)
		return softhca_because(why, SOFTHCA_CAUSE_KEY_FIXED, reg->rkey, 0);

	/* Consumers reuse a region whose last request died with its QP. */
	close_locked(use->hca, region);
	region->key = reg->rkey;
	region->access = reg->access;
	region->iova = reg->addr;
	region->length = reg->length;
	region->page_shift = ilog2(reg->page_size);
	region->backing.offset = reg->addr & (reg->page_size - 1);
	softhca_gate_open(&region->gate);
	return 0;
}

int softhca_key_register(const struct softhca_key_use *use,
			 const struct softhca_send_bind *reg, struct softhca_why *why)
{
	int err;

	mutex_lock(&use->hca->key_lock);
	err = register_locked(use, reg, why);
	mutex_unlock(&use->hca->key_lock);
	return err;
}

static int invalidate_locked(const struct softhca_key_use *use, u32 key,
			     struct softhca_why *why)
{
	struct softhca_region *region = find_locked(use, key, why);

	if (!region)
		return -EINVAL;
	if (region->kind != SOFTHCA_REGION_FAST && region->kind != SOFTHCA_REGION_WINDOW_2)
		return softhca_because(why, SOFTHCA_CAUSE_KEY_FIXED, key, 0);
	if (!softhca_gate_is_open(&region->gate))
		return 0;
	if (region->key != key)
		return softhca_because(why, SOFTHCA_CAUSE_KEY_UNKNOWN, key, 0);
	if (region->kind == SOFTHCA_REGION_WINDOW_2 && region->qp_num != use->qp_num)
		return softhca_because(why, SOFTHCA_CAUSE_KEY_QP, key, 0);

	close_locked(use->hca, region);
	return 0;
}

int softhca_key_invalidate(const struct softhca_key_use *use, u32 key,
			   struct softhca_why *why)
{
	int err;

	mutex_lock(&use->hca->key_lock);
	err = invalidate_locked(use, key, why);
	mutex_unlock(&use->hca->key_lock);
	return err;
}

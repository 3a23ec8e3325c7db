/* SPDX-License-Identifier: GPL-2.0 */
/* Protection domains, and regions: what a key stands for. */
#ifndef SOFTHCA_OBJECTS_REGION_H
#define SOFTHCA_OBJECTS_REGION_H

#include <softhca/rings.h>

#include "objects/backing.h"
#include "objects/cause.h"
#include "objects/context.h"
#include "objects/gate.h"

#define SOFTHCA_REMOTE_ACCESS \
	(IB_ACCESS_REMOTE_READ | IB_ACCESS_REMOTE_WRITE | IB_ACCESS_REMOTE_ATOMIC)

struct softhca_pd {
	struct ib_pd ibpd;
	u64 id;				/* never reused, unlike an address */
	struct softhca_owner *owner;
	struct mutex lock;		/* guards deferred; held over a flush */
	struct list_head deferred;	/* relaxed regions, deregistered */
};

static inline struct softhca_pd *to_pd(struct ib_pd *ibpd)
{
	return container_of(ibpd, struct softhca_pd, ibpd);
}

/* The direct path's mappings of one thing: see direct/mapping.c. Free it through RCU. */
struct softhca_mappings {
	spinlock_t lock;
	struct list_head head;
};

static inline void softhca_mappings_init(struct softhca_mappings *list)
{
	spin_lock_init(&list->lock);
	INIT_LIST_HEAD(&list->head);
}

enum softhca_region_kind {
	SOFTHCA_REGION_USER,		/* see struct softhca_backing */
	SOFTHCA_REGION_DMA,		/* all of kernel memory, by address */
	SOFTHCA_REGION_FAST,		/* kernel pages, registered by a request */
	SOFTHCA_REGION_WINDOW_1,	/* part of a user region, once bound */
	SOFTHCA_REGION_WINDOW_2,
};

/*
 * A key is valid while the gate is open. The fields are read inside the gate,
 * and change under the HCA's key_lock while it is closed. Nothing holds a
 * region between copies: packets carry keys, and look them up again. So a key
 * is dead as soon as the copies under way have ended.
 */
struct softhca_region {
	struct softhca_gate gate;
	u32 key;			/* {index in the table, 8-bit tag} */
	u64 pd;
	u64 iova;
	u64 length;
	u32 access;
	u32 qp_num;			/* of a type 2 window */
	struct softhca_backing backing;
	u8 page_shift;
	u8 kind;
	u8 attrs;			/* enum softhca_mr_attrs */

	struct softhca_region *parent;	/* of a bound window; key_lock */
	unsigned int bound;		/* windows bound to it; key_lock */
	bool retiring;			/* takes no more windows; key_lock */
	struct softhca_mappings mappings;
	struct list_head node;		/* in a batch to be released */
	struct rcu_head rcu;
};

/* Who uses a key, and for what. Remote access flags mean a remote user. */
struct softhca_key_use {
	struct softhca_hca *hca;
	u64 pd;
	u32 access;
	u32 qp_num;
};

/* A region with a key of its own, not yet valid. */
struct softhca_region *softhca_region_create(struct softhca_hca *hca, u64 pd,
					     enum softhca_region_kind kind);
/* Let no more windows be bound to it; -EBUSY if some are, unless @force unbinds them. */
int softhca_region_retire(struct softhca_hca *hca, struct softhca_region *region, bool force);
/* Make the key invalid and wait for the engine's copies. Lanes are not ours. */
void softhca_region_close(struct softhca_hca *hca, struct softhca_region *region);
/* Close it, give up its key and free it. The backing is the caller's. */
void softhca_region_destroy(struct softhca_hca *hca, struct softhca_region *region);

/* Enter the gate of @key's region, if @use may use it. */
struct softhca_region *softhca_key_enter(const struct softhca_key_use *use,
					 u32 key, struct softhca_why *why);

static inline int softhca_region_check_range(const struct softhca_region *region, u64 addr,
					     u64 length, struct softhca_why *why)
{
	u64 offset = addr - region->iova;

	if (unlikely(addr < region->iova))
		return softhca_because(why, SOFTHCA_CAUSE_KEY_BEFORE, region->key, -offset);
	if (unlikely(offset > region->length || length > region->length - offset))
		return softhca_because(why, SOFTHCA_CAUSE_KEY_BEYOND, region->key,
				       offset + length - region->length);
	return 0;
}

/* The place of @addr in the region's backing. */
static inline u64 softhca_region_offset(const struct softhca_region *region, u64 addr)
{
	return addr - region->iova + region->backing.offset;
}

static inline bool softhca_use_writes(const struct softhca_key_use *use)
{
	return use->access & (IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_WRITE |
			      IB_ACCESS_REMOTE_ATOMIC);
}

/* The work requests that change keys. */
int softhca_key_bind(const struct softhca_key_use *use,
		     const struct softhca_send_bind *bind, struct softhca_why *why);
int softhca_key_register(const struct softhca_key_use *use,
			 const struct softhca_send_bind *reg, struct softhca_why *why);
int softhca_key_invalidate(const struct softhca_key_use *use, u32 key,
			   struct softhca_why *why);

#endif /* SOFTHCA_OBJECTS_REGION_H */

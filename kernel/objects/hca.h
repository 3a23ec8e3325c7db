/* SPDX-License-Identifier: GPL-2.0 */
/*
 * An HCA and the tables in which its objects are found. The lock order of the
 * whole module is in docs/internals/architecture.md.
 */
#ifndef SOFTHCA_OBJECTS_HCA_H
#define SOFTHCA_OBJECTS_HCA_H

#include <linux/percpu.h>
#include <linux/xarray.h>
#include <rdma/ib_verbs.h>
#include <softhca/abi.h>

#include "objects/findings.h"

struct softhca_node;

#define SOFTHCA_COUNTER_LIST(X)				\
	X(ENGINE_REQUESTS,	"engine_requests")	\
	X(DIRECT_REQUESTS,	"direct_requests")	\
	X(DIRECT_BYTES,		"direct_bytes")		\
	X(DIRECT_MISSES,	"direct_misses")	\
	X(DOORBELLS,		"doorbells")		\
	X(LANES_GRANTED,	"lanes_granted")	\
	X(LANES_REVOKED,	"lanes_revoked")	\
	X(WINDOWS_ATTACHED,	"windows_attached")	\
	X(REVOCATIONS,		"key_revocations")	\
	X(TIMEOUTS,		"ack_timeouts")		\
	X(RETRIES,		"retries")		\
	X(RNR_NAKS_SENT,	"rnr_naks_sent")	\
	X(RNR_NAKS_RECEIVED,	"rnr_naks_received")	\
	X(OUT_OF_SEQUENCE,	"out_of_sequence")	\
	X(DUPLICATES,		"duplicate_requests")	\
	X(DROP_NO_QP,		"dropped_no_qp")	\
	X(DROP_NO_RECEIVE,	"dropped_no_receive")	\
	X(DROP_TOO_LONG,	"dropped_too_long")	\
	X(DROP_BAD_PKEY,	"dropped_bad_pkey")	\
	X(DROP_BAD_QKEY,	"dropped_bad_qkey")	\
	X(DROP_INVALID,		"dropped_invalid")	\
	X(DROP_NO_MEMORY,	"dropped_no_memory")	\
	X(QP_ERRORS,		"qp_errors")		\
	X(CQ_OVERRUNS,		"cq_overruns")		\
	X(PAGE_FAULTS,		"page_faults")		\
	X(CHECK_FINDINGS,	"check_findings")

#define SOFTHCA_COUNTER_CONSTANT(id, name) SOFTHCA_COUNT_##id,
enum softhca_counter {
	SOFTHCA_COUNTER_LIST(SOFTHCA_COUNTER_CONSTANT)
	SOFTHCA_COUNTERS
};

struct softhca_counters {
	u64 value[SOFTHCA_COUNTERS];
};

/* The kinds of user object whose number is limited. */
enum softhca_quota {
	SOFTHCA_QUOTA_PD,
	SOFTHCA_QUOTA_CQ,
	SOFTHCA_QUOTA_QP,
	SOFTHCA_QUOTA_SRQ,
	SOFTHCA_QUOTA_MR,
	SOFTHCA_QUOTA_MW,
	SOFTHCA_QUOTA_AH,
	SOFTHCA_QUOTA_XRCD,
	SOFTHCA_QUOTAS
};

/* The limits that can be lowered for users' objects: X(id, its name, the least, the default). */
#define SOFTHCA_LIMIT_LIST(X)						\
	X(INLINE,	"max_inline",		0, SOFTHCA_MAX_INLINE)	\
	X(SGE,		"max_sge",		1, SOFTHCA_MAX_SGE)	\
	X(QP_WR,	"max_qp_wr",		1, SOFTHCA_MAX_WR)	\
	X(SRQ_WR,	"max_srq_wr",		1, SOFTHCA_MAX_WR)	\
	X(CQE,		"max_cqe",		1, SOFTHCA_MAX_CQE)	\
	X(RD_ATOMIC,	"max_rd_atomic",	1, SOFTHCA_MAX_RD_ATOMIC)

#define SOFTHCA_LIMIT_CONSTANT(id, name, least, most) SOFTHCA_LIMIT_##id,
enum softhca_limit {
	SOFTHCA_LIMIT_LIST(SOFTHCA_LIMIT_CONSTANT)
	SOFTHCA_LIMITS
};

extern const u32 softhca_default_limits[SOFTHCA_LIMITS];

/* Three numbers follow: those of two special QPs, and the multicast QPN. */
#define SOFTHCA_LAST_NUMBER 0xfffffcU

#define SOFTHCA_NEWEST 1024

/* Objects by number. Numbers are reused as late as possible, or under checks as early. */
struct softhca_table {
	struct xarray objects;
	u32 next;
	/*
	 * Each packet looks up a QP and a key or two, and the xarray gets deeper as numbers
	 * rise. So the newest objects are also here, by their number modulo the size.
	 */
	void __rcu *newest[SOFTHCA_NEWEST];
};

struct softhca_hca {
	struct ib_device ibdev;
	struct softhca_node *fabric_node;
	struct list_head node;		/* in the module's list of HCAs */

	/* What new contexts may have: set through control files. */
	u64 features;
	u16 abi_minor;
	u32 limits[SOFTHCA_LIMITS];
	bool dead;			/* being removed, or fatal */
	bool checking;			/* looking for its users' bugs */
	atomic_t failing_registration;	/* counts down to one that must fail */
	atomic_t failing_creation[SOFTHCA_QUOTAS];	/* likewise */
	atomic64_t creations[SOFTHCA_QUOTAS];

	struct softhca_table qps;
	struct softhca_table srqs;
	struct softhca_table keys;
	struct mutex key_lock;		/* guards changes to regions */
	atomic_t used[SOFTHCA_QUOTAS];
	atomic_t dm_used;		/* bytes of device memory */
	atomic_t on_demand_regions;	/* while there is none, no page is absent */
	atomic_t waiting_packets;	/* unreliable ones, behind page faults */

	struct mutex mcast_lock;	/* guards changes to mcast_groups */
	struct list_head mcast_groups;	/* read under RCU */
	unsigned int mcast_group_count;

	struct softhca_counters __percpu *counters;

	struct softhca_findings findings;
	/* Writes that a checking HCA has yet to place. */
	struct {
		struct mutex lock;	/* also guards changes to checking */
		struct list_head pieces;
		unsigned int count;
		struct delayed_work work;
	} late;
};

static inline struct softhca_hca *to_hca(struct ib_device *ibdev)
{
	return container_of(ibdev, struct softhca_hca, ibdev);
}

static inline bool softhca_is_checking(const struct softhca_hca *hca)
{
	return unlikely(READ_ONCE(hca->checking));
}

/* Kernel consumers are told of a lowered limit, but not held to it: ib_mad would not ask. */
static inline u32 softhca_limit(const struct softhca_hca *hca, bool user, enum softhca_limit limit)
{
	return user ? READ_ONCE(hca->limits[limit]) : softhca_default_limits[limit];
}

static inline void softhca_count_add(struct softhca_hca *hca,
				     enum softhca_counter counter, u64 amount)
{
	this_cpu_add(hca->counters->value[counter], amount);
}

static inline void softhca_count(struct softhca_hca *hca,
				 enum softhca_counter counter)
{
	softhca_count_add(hca, counter, 1);
}

/* Free an xarray that must have no entries left. */
void softhca_xa_retire(struct xarray *xa);

int softhca_hca_init(struct softhca_hca *hca);
void softhca_hca_cleanup(struct softhca_hca *hca);
u64 softhca_counter_read(struct softhca_hca *hca, enum softhca_counter counter);

int softhca_quota_take(struct softhca_hca *hca, enum softhca_quota kind);
void softhca_quota_return(struct softhca_hca *hca, enum softhca_quota kind);

/* Reserve a 24-bit number from 2 up. Lookups miss it until it is published. */
int softhca_table_reserve(struct softhca_hca *hca, struct softhca_table *table, u32 *number);
void softhca_table_publish(struct softhca_table *table, u32 number, void *object);
void softhca_table_remove(struct softhca_table *table, u32 number);

/* Under RCU: an object that may be the one with @number, or NULL. If it is not, ask the xarray. */
static inline void *softhca_table_guess(struct softhca_table *table, u32 number)
{
	return rcu_dereference_check(table->newest[number % SOFTHCA_NEWEST],
				     rcu_read_lock_any_held());
}

#endif /* SOFTHCA_OBJECTS_HCA_H */

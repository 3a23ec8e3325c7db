// SPDX-License-Identifier: GPL-2.0
/*
 * The life of a lane. Its sender may be stopped or killed at any instruction,
 * so whatever it has begun is found through the claim word of its send queue,
 * and finished here or by the engine.
 */

#include <linux/sched/mm.h>

#include "direct/lane.h"
#include "direct/pause.h"
#include "direct/policy.h"
#include "direct/scope.h"
#include "direct/set.h"
#include "direct/traffic.h"

/*
 * Every lane, from before its conditions are checked. Whoever changes a condition
 * walks this afterwards, and so either the grant or the walk sees the other [WALK].
 */
static DEFINE_XARRAY_ALLOC(lanes);
static void (*abort_qp)(struct softhca_qp *qp, enum softhca_cause cause);

void softhca_direct_init(void (*abort)(struct softhca_qp *qp, enum softhca_cause cause))
{
	abort_qp = abort;
	softhca_pause_init();
}

void softhca_direct_exit(void)
{
	softhca_pause_exit();
	softhca_xa_retire(&lanes);
}

static void release_lane(struct kref *kref)
{
	struct softhca_lane *lane = container_of(kref, struct softhca_lane, kref);

	kfree_rcu(lane, rcu);
}

static void put_lane(struct softhca_lane *lane)
{
	kref_put(&lane->kref, release_lane);
}

/* @end is @qp's in or out. */
static struct softhca_lane *get_lane(struct softhca_qp *qp, struct softhca_lane **end)
{
	struct softhca_lane *lane;

	spin_lock(&qp->direct.lock);
	lane = *end;
	if (lane)
		kref_get(&lane->kref);
	spin_unlock(&qp->direct.lock);
	return lane;
}

/* Drop @lane, if any, and get the first from *@number on. */
static struct softhca_lane *next_lane(struct softhca_lane *lane, unsigned long *number)
{
	if (lane)
		put_lane(lane);
	cond_resched();

	rcu_read_lock();
	do {
		lane = xa_find(&lanes, number, ULONG_MAX, XA_PRESENT);
		++*number;
	} while (lane && !kref_get_unless_zero(&lane->kref));
	rcu_read_unlock();
	return lane;
}

/* The body may sleep, but not break out. */
#define for_each_lane(number, lane) \
	for ((number) = 0, (lane) = NULL; ((lane) = next_lane(lane, &(number)));)

void softhca_lane_unlock(struct softhca_lane *lane)
{
	mutex_unlock(&lane->lock);
	put_lane(lane);
}

static struct softhca_lane *lock_lane(struct softhca_qp *qp, struct softhca_lane **end)
{
	struct softhca_lane *lane = get_lane(qp, end);

	if (!lane)
		return NULL;
	mutex_lock(&lane->lock);
	if (lane->live)
		return lane;
	softhca_lane_unlock(lane);
	return NULL;
}

struct softhca_lane *softhca_lane_lock_out(struct softhca_qp *qp)
{
	return lock_lane(qp, &qp->direct.out);
}

static u64 read_claim(struct softhca_lane *lane)
{
	return READ_ONCE(softhca_sq_header(lane->from)->claim);
}

static bool claim_is(struct softhca_qp *to, u64 claim, enum softhca_phase phase)
{
	return claim && softhca_rq_is(to->rq, claim >> 32, to->number, phase);
}

/* Publish a receive that the sender has committed, unless it did. False: the CQ has overrun. */
static bool publish_claim(struct softhca_qp *to, u64 claim)
{
	u64 token = softhca_rq_token(to->rq, claim >> 32);

	if (!claim_is(to, claim, SOFTHCA_PHASE_DONE))
		return true;
	/* Whether it was solicited is lost, and a spare event is harmless. */
	if (softhca_cq_ring_holds(softhca_ring_view(to->recv_cq->ring), token)) {
		softhca_cq_wake(to->recv_cq);
		return true;
	}
	/* If the poller took the token during the search, the entry is no longer DONE. */
	if (!claim_is(to, claim, SOFTHCA_PHASE_DONE) || !softhca_cq_publish(to->recv_cq, token, true))
		return true;
	abort_qp(to, SOFTHCA_CAUSE_CQ_OVERRUN);
	return false;
}

static void set_live(struct softhca_lane *lane, bool live)
{
	spin_lock(&lane->use_lock);
	if (!live)
		softhca_traffic_collect(lane->from, lane->to);
	lane->live = live;
	spin_unlock(&lane->use_lock);
}

/* From the moment that @end is NULL, only RCU keeps @qp. */
static void set_end(struct softhca_qp *qp, struct softhca_lane **end, struct softhca_lane *lane)
{
	rcu_read_lock();
	spin_lock(&qp->direct.lock);
	*end = lane;
	spin_unlock(&qp->direct.lock);
	rcu_read_unlock();
}

/* The caller has a reference of its own. */
static void unlist(struct softhca_lane *lane)
{
	xa_erase(&lanes, lane->number);
	put_lane(lane);
}

static void revoke(struct softhca_lane *lane, enum softhca_refusal reason)
{
	struct softhca_qp *from = lane->from, *to = lane->to;
	unsigned int kind;
	u64 claim;

	lockdep_assert_held(&lane->lock);

	softhca_raise_alarm(&softhca_sq_header(from)->alarm, SOFTHCA_ALARM_LANE);
	softhca_pause_point();
	softhca_sets_stop_holder(from->owner, from->number);
	softhca_pause_point();
	for (kind = 0; kind < SOFTHCA_WINDOW_KINDS && lane->scopes[kind]; kind++)
		softhca_scope_put(from->owner, lane->scopes[kind]);

	/* The sender stored this before it touched the slot, and can touch it no more. */
	claim = read_claim(lane);
	if (claim_is(to, claim, SOFTHCA_PHASE_CLAIMED))
		WRITE_ONCE(to->direct.orphan, claim);
	else
		publish_claim(to, claim);

	set_live(lane, false);
	softhca_count(from->hca, SOFTHCA_COUNT_LANES_REVOKED);
	WRITE_ONCE(from->direct.refusal, reason);
	/* In this order: a sender that finds no lane may at once ask for another. */
	set_end(to, &to->direct.in, NULL);
	set_end(from, &from->direct.out, NULL);
	unlist(lane);
}

static void revoke_end(struct softhca_qp *qp, struct softhca_lane **end,
		       enum softhca_refusal reason)
{
	struct softhca_lane *lane = lock_lane(qp, end);

	if (lane) {
		revoke(lane, reason);
		softhca_lane_unlock(lane);
	}
}

static void set_open(struct softhca_qp *qp, bool open)
{
	lockdep_assert_held(&qp->lock);

	spin_lock(&qp->direct.lock);
	qp->direct.open = open;
	spin_unlock(&qp->direct.lock);
}

void softhca_direct_open(struct softhca_qp *qp)
{
	if (qp->type == IB_QPT_RC && qp->owner)
		set_open(qp, true);
}

void softhca_direct_close(struct softhca_qp *qp)
{
	if (!qp->direct.open)
		return;
	set_open(qp, false);
	revoke_end(qp, &qp->direct.out, SOFTHCA_REFUSAL_NOT_READY);
	revoke_end(qp, &qp->direct.in, SOFTHCA_REFUSAL_NO_PEER);
}

static u32 lane_flags(const struct softhca_qp *from, const struct softhca_qp *to)
{
	u32 access = to->attr.qp_access_flags, flags = 0;
	u8 depth = from->attr.max_rd_atomic;

	if (access & IB_ACCESS_REMOTE_WRITE)
		flags |= SOFTHCA_LANE_WRITE;
	if (access & IB_ACCESS_REMOTE_READ && depth && depth <= to->attr.max_dest_rd_atomic)
		flags |= SOFTHCA_LANE_READ;
	if (access & IB_ACCESS_REMOTE_ATOMIC && depth && to->attr.max_dest_rd_atomic &&
	    from->features & to->features & SOFTHCA_FEATURE_ATOMICS)
		flags |= SOFTHCA_LANE_ATOMIC;
	if (to->rq->shared)
		flags |= SOFTHCA_LANE_SRQ;
	if (to->recv_cq->timestamps)
		flags |= SOFTHCA_LANE_TIMESTAMPS;
	return flags;
}

static void describe(const struct softhca_lane *lane, struct softhca_grant *grant)
{
	const struct softhca_qp *from = lane->from, *to = lane->to;
	unsigned int kind;

	grant->flags = lane_flags(from, to);
	grant->mtu = from->mtu;
	grant->peer_qp_num = to->number;
	grant->peer_max_sge = to->rq->max_sge;
	grant->token = to->rq->token;
	softhca_ring_describe(to->rq->ring, &grant->rq);
	softhca_ring_describe(to->recv_cq->ring, &grant->cq);
	/* Those offsets belong to the peer's queue file. */
	grant->rq.mmap_offset = 0;
	grant->cq.mmap_offset = 0;
	grant->slid = to->av.dlid;
	grant->sl = from->av.sl;
	grant->dlid_path_bits = softhca_port_path_bits(to->port, from->av.dlid);
	for (kind = 0; kind < SOFTHCA_WINDOW_KINDS; kind++)
		grant->scopes[kind] = lane->scopes[kind]->number;
}

static int get_scopes(struct softhca_lane *lane)
{
	const struct softhca_qp *from = lane->from, *to = lane->to;
	const u64 targets[SOFTHCA_WINDOW_KINDS] = {
		[SOFTHCA_WINDOW_PEER_RQ] = (uintptr_t)to->rq->ring,
		[SOFTHCA_WINDOW_PEER_CQ] = (uintptr_t)to->recv_cq->ring,
		[SOFTHCA_WINDOW_LOCAL_KEY] = from->pd,
		[SOFTHCA_WINDOW_REMOTE_KEY] = to->pd,
		[SOFTHCA_WINDOW_RECV_KEY] = to->rq->pd,
	};
	unsigned int kind;

	for (kind = 0; kind < SOFTHCA_WINDOW_KINDS; kind++) {
		lane->scopes[kind] = softhca_scope_get(from->owner, kind, targets[kind]);
		if (!lane->scopes[kind])
			return -ENOMEM;
	}
	return 0;
}

/* An open QP's attributes stand still under its direct lock. */
static enum softhca_refusal join_locked(struct softhca_lane *lane, struct softhca_qp *to)
{
	enum softhca_refusal refusal;

	if (!to->direct.open)
		return SOFTHCA_REFUSAL_NO_PEER;

	WRITE_ONCE(lane->cq, to->recv_cq);
	WRITE_ONCE(lane->rq, to->rq);
	/* [WALK]. Pairs with the fence before each walk. */
	smp_mb();
	refusal = softhca_check_pair(lane->from, to);
	if (refusal)
		return refusal;
	/*
	 * It may have a lane from a QP that had our address before, until the recheck
	 * gets to that. Each acquire pairs with the end of a resize: we see the new ring.
	 */
	if (to->direct.in || atomic_read_acquire(&to->recv_cq->resizes) ||
	    atomic_read_acquire(&to->rq->resizes) || softhca_rq_has_older_receives(to->rq))
		return SOFTHCA_REFUSAL_BUSY;

	lane->to = to;
	to->direct.in = lane;
	return SOFTHCA_REFUSAL_NONE;
}

static enum softhca_refusal join_peer(struct softhca_lane *lane)
{
	enum softhca_refusal refusal = SOFTHCA_REFUSAL_NO_PEER;
	struct softhca_qp *to;

	rcu_read_lock();
	to = softhca_find_peer(lane->from);
	if (to) {
		spin_lock(&to->direct.lock);
		refusal = join_locked(lane, to);
		spin_unlock(&to->direct.lock);
	}
	rcu_read_unlock();
	return refusal;
}

/* A QP that is refused keeps asking. This answers it without touching the table of all lanes. */
static enum softhca_refusal check_early(struct softhca_qp *from)
{
	enum softhca_refusal refusal = SOFTHCA_REFUSAL_NO_PEER;
	struct softhca_qp *to;

	rcu_read_lock();
	to = softhca_find_peer(from);
	if (to) {
		spin_lock(&to->direct.lock);
		if (to->direct.open)
			refusal = softhca_check_pair(from, to);
		spin_unlock(&to->direct.lock);
	}
	rcu_read_unlock();
	return refusal;
}

static int grant_locked(struct softhca_lane *lane, struct softhca_grant *grant)
{
	struct softhca_qp *from = lane->from;
	int err;

	grant->refusal = softhca_check_sender(from) ?: check_early(from);
	if (!grant->refusal) {
		err = xa_alloc(&lanes, &lane->number, lane, xa_limit_32b, GFP_KERNEL | __GFP_NOWARN);
		if (err)
			return err;
		kref_get(&lane->kref);
		grant->refusal = join_peer(lane);
		if (grant->refusal)
			unlist(lane);
	}
	WRITE_ONCE(from->direct.refusal, grant->refusal);
	if (grant->refusal)
		return 0;

	WRITE_ONCE(softhca_sq_header(from)->claim, 0);
	WRITE_ONCE(softhca_sq_header(from)->alarm, 0);
	set_end(from, &from->direct.out, lane);
	set_live(lane, true);
	softhca_count(from->hca, SOFTHCA_COUNT_LANES_GRANTED);

	err = get_scopes(lane);
	if (err)
		revoke(lane, SOFTHCA_REFUSAL_NOT_ASKED);
	else
		describe(lane, grant);
	return err;
}

int softhca_direct_grant(struct softhca_qp *qp, struct softhca_grant *grant)
{
	struct softhca_lane *lane = kzalloc(sizeof(*lane), SOFTHCA_GFP);
	unsigned int noio;
	int err;

	if (!lane)
		return -ENOMEM;
	kref_init(&lane->kref);
	mutex_init(&lane->lock);
	spin_lock_init(&lane->use_lock);
	lane->from = qp;
	*grant = (struct softhca_grant){ .qp_num = qp->number };

	/* The engine, on which writeback may depend, takes both of these locks. */
	noio = memalloc_noio_save();
	mutex_lock(&qp->lock);
	softhca_direct_release(qp);
	mutex_lock(&lane->lock);
	err = grant_locked(lane, grant);
	softhca_lane_unlock(lane);
	mutex_unlock(&qp->lock);
	memalloc_noio_restore(noio);
	return err;
}

void softhca_direct_release(struct softhca_qp *qp)
{
	revoke_end(qp, &qp->direct.out, SOFTHCA_REFUSAL_NOT_ASKED);
}

/* Without a lane there is nothing to do in the next two: its revocation did it. */
void softhca_direct_wake_peer(struct softhca_qp *qp)
{
	struct softhca_lane *lane = get_lane(qp, &qp->direct.out);

	if (!lane)
		return;
	spin_lock(&lane->use_lock);
	if (lane->live)
		softhca_cq_wake(lane->to->recv_cq);
	spin_unlock(&lane->use_lock);
	put_lane(lane);
}

void softhca_direct_settle(struct softhca_qp *qp)
{
	struct softhca_lane *lane = softhca_lane_lock_out(qp);

	if (!lane)
		return;
	if (!publish_claim(lane->to, read_claim(lane)))
		revoke(lane, SOFTHCA_REFUSAL_CQ_ERROR);
	softhca_lane_unlock(lane);
}

/* Revoke the lanes that reach @queue, and let none be granted until @resizes is lowered. */
static void begin_resize(const void *queue, atomic_t *resizes)
{
	struct softhca_lane *lane;
	unsigned long number;

	/* A full fence, for [WALK]. */
	atomic_inc_return(resizes);
	for_each_lane(number, lane) {
		if (READ_ONCE(lane->cq) != queue && READ_ONCE(lane->rq) != queue)
			continue;
		mutex_lock(&lane->lock);
		if (lane->live)
			revoke(lane, SOFTHCA_REFUSAL_NOT_ASKED);
		mutex_unlock(&lane->lock);
	}
}

int softhca_direct_swap_cq_ring(struct softhca_cq *cq, struct softhca_ring **ring)
{
	int err;

	begin_resize(cq, &cq->resizes);
	err = softhca_cq_swap_ring(cq, ring);
	atomic_dec_return_release(&cq->resizes);
	return err;
}

void softhca_direct_add_srq_ring(struct softhca_srq *srq, struct softhca_ring *ring)
{
	begin_resize(&srq->rq, &srq->rq.resizes);
	softhca_srq_add_ring(srq, ring);
	atomic_dec_return_release(&srq->rq.resizes);
}

/* This waits for no revocation. A lane that is not live may be in the middle of its grant. */
static bool is_in_order(struct softhca_lane *lane)
{
	bool in_order;

	spin_lock(&lane->use_lock);
	in_order = lane->live && !softhca_check_path(lane->from, lane->to);
	spin_unlock(&lane->use_lock);
	return in_order;
}

void softhca_direct_recheck(void)
{
	enum softhca_refusal refusal;
	struct softhca_lane *lane;
	unsigned long number;

	/* [WALK]. Pairs with join_locked(). */
	smp_mb();
	for_each_lane(number, lane) {
		if (is_in_order(lane))
			continue;
		mutex_lock(&lane->lock);
		refusal = lane->live ? softhca_check_path(lane->from, lane->to) :
				       SOFTHCA_REFUSAL_NONE;
		if (refusal)
			revoke(lane, refusal);
		mutex_unlock(&lane->lock);
	}
}

void softhca_direct_collect(void)
{
	struct softhca_lane *lane;
	unsigned long number;

	for_each_lane(number, lane) {
		spin_lock(&lane->use_lock);
		if (lane->live)
			softhca_traffic_collect(lane->from, lane->to);
		spin_unlock(&lane->use_lock);
	}
}

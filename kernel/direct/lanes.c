// SPDX-License-Identifier: GPL-2.0
/* The lanes that exist, and all the ways in which they end. */

#include "direct/claim.h"
#include "direct/lanes.h"
#include "direct/pause.h"
#include "direct/policy.h"
#include "direct/scope.h"
#include "direct/set.h"
#include "direct/traffic.h"

/*
 * A ticket takes the place of a QP number. A change to the subnet walks all lanes, so those
 * beyond the first of each QP have only so many.
 */
#define FURTHER_LANES SZ_128K
#define FURTHER_TICKETS XA_LIMIT(1, FURTHER_LANES)
#define FIRST_TICKETS XA_LIMIT(FURTHER_LANES + 1, SOFTHCA_LAST_NUMBER)

/*
 * Every lane, from before its conditions are checked. Whoever changes a condition
 * walks this afterwards, and so either the grant or the walk sees the other [WALK].
 */
static DEFINE_XARRAY_ALLOC1(lanes);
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

int softhca_lane_list(struct softhca_lane *lane)
{
	int err = xa_alloc(&lanes, &lane->ticket, lane, lane->index ? FURTHER_TICKETS : FIRST_TICKETS,
			   GFP_KERNEL | __GFP_NOWARN);

	if (err)
		return err;
	err = xa_insert(&lane->from->direct.out, lane->index, lane, SOFTHCA_GFP);
	if (err)
		xa_erase(&lanes, lane->ticket);
	else
		kref_get(&lane->kref);
	return err;
}

/* The caller has a reference of its own. */
void softhca_lane_unlist(struct softhca_lane *lane)
{
	/* From the moment that the lane has left a QP, only RCU keeps that QP. */
	rcu_read_lock();
	xa_erase(&lane->from->direct.out, lane->index);
	rcu_read_unlock();
	xa_erase(&lanes, lane->ticket);
	softhca_lane_put(lane);
}

/* Drop @lane, if any, and get the first of @table from *@number on. */
static struct softhca_lane *next_lane(struct xarray *table, struct softhca_lane *lane,
				      unsigned long *number)
{
	if (lane)
		softhca_lane_put(lane);
	cond_resched();

	rcu_read_lock();
	do {
		lane = xa_find(table, number, ULONG_MAX, XA_PRESENT);
		++*number;
	} while (lane && !kref_get_unless_zero(&lane->kref));
	rcu_read_unlock();
	return lane;
}

/* The body may sleep, but not break out. */
#define for_each_lane(table, number, lane) \
	for ((number) = 0, (lane) = NULL; ((lane) = next_lane(table, lane, &(number)));)

void softhca_lane_unlock(struct softhca_lane *lane)
{
	mutex_unlock(&lane->lock);
	softhca_lane_put(lane);
}

struct softhca_lane *softhca_lane_lock_out(struct softhca_qp *qp, u32 index)
{
	struct softhca_lane *lane;

	rcu_read_lock();
	lane = xa_load(&qp->direct.out, index);
	if (lane && !kref_get_unless_zero(&lane->kref))
		lane = NULL;
	rcu_read_unlock();
	if (!lane)
		return NULL;

	mutex_lock(&lane->lock);
	if (lane->live)
		return lane;
	softhca_lane_unlock(lane);
	return NULL;
}

static void set_live(struct softhca_lane *lane, bool live)
{
	spin_lock(&lane->use_lock);
	if (!live)
		softhca_traffic_collect(lane);
	lane->live = live;
	spin_unlock(&lane->use_lock);
}

static atomic_t *revoked_word(const struct softhca_lane *lane)
{
	return (atomic_t *)&softhca_sq_header(lane->from)->revoked[lane->index / 32];
}

void softhca_lane_start(struct softhca_lane *lane)
{
	atomic_andnot(BIT(lane->index % 32), revoked_word(lane));
	set_live(lane, true);
	softhca_count(lane->from->hca, SOFTHCA_COUNT_LANES_GRANTED);
}

static bool publish(struct softhca_lane *lane, u64 claim)
{
	if (softhca_claim_publish(lane, claim))
		return true;
	abort_qp(lane->to, SOFTHCA_CAUSE_CQ_OVERRUN);
	return false;
}

static void leave_peer(struct softhca_lane *lane, bool orphan)
{
	struct softhca_qp_direct *peer = &lane->to->direct;

	/* As in softhca_lane_unlist(). */
	rcu_read_lock();
	spin_lock(&peer->lock);
	list_del(&lane->node);
	peer->lanes_in--;
	if (orphan) {
		kref_get(&lane->kref);
		list_add_tail(&lane->node, &peer->orphans);
	}
	spin_unlock(&peer->lock);
	rcu_read_unlock();
}

void softhca_lane_revoke(struct softhca_lane *lane, enum softhca_refusal reason)
{
	struct softhca_qp *from = lane->from;
	unsigned int kind;
	bool orphan;
	u64 claim;

	lockdep_assert_held(&lane->lock);

	atomic_or(BIT(lane->index % 32), revoked_word(lane));
	softhca_raise_alarm(&softhca_sq_header(from)->alarm, SOFTHCA_ALARM_LANE);
	softhca_pause_point();
	softhca_sets_stop_holder(from->owner, from->number);
	softhca_pause_point();
	for (kind = 0; kind < SOFTHCA_WINDOW_KINDS && lane->scopes[kind]; kind++)
		softhca_scope_put(from->owner, lane->scopes[kind]);

	/* The sender stored this before it touched the slot, and can touch it no more. */
	claim = softhca_claim_of(lane);
	orphan = softhca_claim_seize(lane, claim);
	if (!orphan) {
		publish(lane, claim);
		softhca_claim_end_turn(lane, claim);
	}

	set_live(lane, false);
	softhca_count(from->hca, SOFTHCA_COUNT_LANES_REVOKED);
	WRITE_ONCE(from->direct.refusal, reason);
	/* In this order: a sender that finds no lane may at once ask for another. */
	leave_peer(lane, orphan);
	softhca_lane_unlist(lane);
}

/* When this returns the lane has ended, whoever revoked it. */
static void end_lane(struct softhca_lane *lane, enum softhca_refusal reason)
{
	mutex_lock(&lane->lock);
	if (lane->live)
		softhca_lane_revoke(lane, reason);
	mutex_unlock(&lane->lock);
}

static void end_lanes_out(struct softhca_qp *qp, enum softhca_refusal reason)
{
	struct softhca_lane *lane;
	unsigned long index;

	for_each_lane(&qp->direct.out, index, lane)
		end_lane(lane, reason);
}

/* End one of the lanes to @qp: any, or else one that claims the receive at *@position. */
static bool end_lane_in(struct softhca_qp *qp, const u32 *position, enum softhca_refusal reason)
{
	struct softhca_lane *lane, *found = NULL;
	u64 claim;

	spin_lock(&qp->direct.lock);
	list_for_each_entry(lane, &qp->direct.in, node) {
		claim = softhca_claim_of(lane);
		if (!position || (claim && SOFTHCA_CLAIM_POSITION(claim) == *position)) {
			found = lane;
			kref_get(&lane->kref);
			break;
		}
	}
	spin_unlock(&qp->direct.lock);
	if (!found)
		return false;

	end_lane(found, reason);
	softhca_lane_put(found);
	return true;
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
	if (softhca_qp_is_users(qp))
		set_open(qp, true);
}

void softhca_direct_turn_away(struct softhca_qp *qp)
{
	while (end_lane_in(qp, NULL, qp->direct.open ? SOFTHCA_REFUSAL_BUSY : SOFTHCA_REFUSAL_NO_PEER))
		cond_resched();
}

void softhca_direct_close(struct softhca_qp *qp)
{
	if (!qp->direct.open)
		return;
	set_open(qp, false);
	end_lanes_out(qp, SOFTHCA_REFUSAL_NOT_READY);
	softhca_direct_turn_away(qp);
}

void softhca_direct_evict(struct softhca_qp *qp)
{
	struct softhca_rq_header *header = qp->rq->ring->header;
	u32 head = READ_ONCE(header->head);

	end_lane_in(qp, &head, SOFTHCA_REFUSAL_NOT_ASKED);
}

void softhca_direct_rejoin(struct softhca_qp *qp)
{
	struct softhca_lane *lane = qp->type == IB_QPT_UC ? softhca_lane_lock_out(qp, 0) : NULL;
	enum softhca_refusal refusal;

	if (!lane)
		return;
	refusal = softhca_check_sequence(lane);
	if (refusal)
		softhca_lane_revoke(lane, refusal);
	softhca_lane_unlock(lane);
}

void softhca_direct_release(struct softhca_qp *qp, u32 index)
{
	struct softhca_lane *lane = softhca_lane_lock_out(qp, index);

	if (lane) {
		softhca_lane_revoke(lane, SOFTHCA_REFUSAL_NOT_ASKED);
		softhca_lane_unlock(lane);
	}
}

void softhca_direct_release_all(struct softhca_qp *qp)
{
	end_lanes_out(qp, SOFTHCA_REFUSAL_NOT_ASKED);
}

/* Without a lane there is nothing to do in the next two: its revocation did it. */
void softhca_direct_wake_peer(struct softhca_qp *qp)
{
	struct softhca_lane *lane;

	if (!softhca_direct_has_lanes(qp))
		return;
	rcu_read_lock();
	lane = xa_load(&qp->direct.out, SOFTHCA_CLAIM_LANE(softhca_claim_word(qp)));
	if (lane) {
		spin_lock(&lane->use_lock);
		if (lane->live)
			softhca_cq_wake(lane->cq);
		spin_unlock(&lane->use_lock);
	}
	rcu_read_unlock();
}

void softhca_direct_settle(struct softhca_qp *qp)
{
	struct softhca_lane *lane;

	if (!softhca_direct_has_lanes(qp))
		return;
	lane = softhca_lane_lock_out(qp, SOFTHCA_CLAIM_LANE(softhca_claim_word(qp)));
	if (!lane)
		return;
	if (!publish(lane, softhca_claim_of(lane)))
		softhca_lane_revoke(lane, SOFTHCA_REFUSAL_CQ_ERROR);
	softhca_lane_unlock(lane);
}

static void end_lanes_onto(const void *queue, enum softhca_refusal reason)
{
	struct softhca_lane *lane;
	unsigned long ticket;

	for_each_lane(&lanes, ticket, lane) {
		if (READ_ONCE(lane->cq) == queue || READ_ONCE(lane->rq) == queue)
			end_lane(lane, reason);
	}
}

/* Revoke the lanes that reach @queue, and let none be granted until @resizes is lowered. */
static void begin_resize(const void *queue, atomic_t *resizes)
{
	/* A full fence, for [WALK]. */
	atomic_inc_return(resizes);
	end_lanes_onto(queue, SOFTHCA_REFUSAL_NOT_ASKED);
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

/* A lane names the SRQ's queue before its grant leaves the SRQ's gate. */
void softhca_direct_dismiss_srq(struct softhca_srq *srq)
{
	if (srq->creator.cred)
		end_lanes_onto(&srq->rq, SOFTHCA_REFUSAL_NO_PEER);
	softhca_identity_forget(&srq->creator);
}

/* This waits for no revocation. A lane that is not live may be in the middle of its grant. */
static bool is_in_order(struct softhca_lane *lane)
{
	bool in_order;

	spin_lock(&lane->use_lock);
	in_order = lane->live && !softhca_check_path(lane);
	spin_unlock(&lane->use_lock);
	return in_order;
}

void softhca_direct_recheck(void)
{
	enum softhca_refusal refusal;
	struct softhca_lane *lane;
	unsigned long ticket;

	/* [WALK]. Pairs with check_target() in grant.c. */
	smp_mb();
	for_each_lane(&lanes, ticket, lane) {
		if (is_in_order(lane))
			continue;
		mutex_lock(&lane->lock);
		refusal = lane->live ? softhca_check_path(lane) : SOFTHCA_REFUSAL_NONE;
		if (refusal)
			softhca_lane_revoke(lane, refusal);
		mutex_unlock(&lane->lock);
	}
}

void softhca_direct_collect(void)
{
	struct softhca_lane *lane;
	unsigned long ticket;

	for_each_lane(&lanes, ticket, lane) {
		spin_lock(&lane->use_lock);
		if (lane->live)
			softhca_traffic_collect(lane);
		spin_unlock(&lane->use_lock);
	}
}

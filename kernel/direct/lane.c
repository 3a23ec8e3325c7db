// SPDX-License-Identifier: GPL-2.0
/*
 * The life of a lane. Its sender may be stopped or killed at any instruction,
 * so whatever it has begun is found through the claim word of its send queue,
 * and finished here or by the engine.
 */

#include "direct/lane.h"

DEFINE_MUTEX(softhca_direct_lock);
static LIST_HEAD(lanes);
static void (*abort_qp)(struct softhca_qp *qp, enum softhca_cause cause);

void softhca_direct_init(void (*abort)(struct softhca_qp *qp, enum softhca_cause cause))
{
	abort_qp = abort;
}

static void read_counters(struct softhca_qp *qp, struct softhca_lane_counters *now)
{
	const struct softhca_lane_counters *shared = &softhca_sq_header(qp)->counters;

	now->requests = READ_ONCE(shared->requests);
	now->bytes_sent = READ_ONCE(shared->bytes_sent);
	now->bytes_fetched = READ_ONCE(shared->bytes_fetched);
	now->more_packets_sent = READ_ONCE(shared->more_packets_sent);
	now->more_packets_fetched = READ_ONCE(shared->more_packets_fetched);
}

static void collect(struct softhca_lane *lane)
{
	struct softhca_lane_counters now, *then = &lane->from->direct.collected;
	struct softhca_hca *from = lane->from->hca, *to = lane->to->hca;
	u64 requests, sent, fetched;

	read_counters(lane->from, &now);
	requests = now.requests - then->requests;
	sent = now.bytes_sent - then->bytes_sent;
	fetched = now.bytes_fetched - then->bytes_fetched;

	softhca_count_add(from, SOFTHCA_COUNT_DIRECT_REQUESTS, requests);
	softhca_count_add(from, SOFTHCA_COUNT_DIRECT_BYTES, sent + fetched);
	softhca_port_count_bypass(from->port, to->port,
				  requests + now.more_packets_sent - then->more_packets_sent, sent);
	softhca_port_count_bypass(to->port, from->port,
				  requests + now.more_packets_fetched - then->more_packets_fetched,
				  fetched);
	*then = now;
}

void softhca_direct_collect(void)
{
	struct softhca_lane *lane;

	mutex_lock(&softhca_direct_lock);
	list_for_each_entry(lane, &lanes, node)
		collect(lane);
	mutex_unlock(&softhca_direct_lock);
}

void softhca_direct_status(struct softhca_qp *qp, struct softhca_lane_status *status)
{
	*status = (struct softhca_lane_status){};
	mutex_lock(&softhca_direct_lock);
	status->refusal = qp->direct.refusal;
	if (qp->direct.cred)
		read_counters(qp, &status->counters);
	mutex_unlock(&softhca_direct_lock);
}

static u64 read_claim(struct softhca_lane *lane)
{
	return READ_ONCE(softhca_sq_header(lane->from)->claim);
}

static bool claim_is(struct softhca_qp *to, u64 claim, enum softhca_phase phase)
{
	return claim && softhca_rq_is(to->rq, claim >> 32, to->number, phase);
}

/* Publish a receive that the sender has committed. False: the CQ has overrun. */
static bool publish_claim(struct softhca_qp *to, u64 claim)
{
	if (!claim_is(to, claim, SOFTHCA_PHASE_DONE) ||
	    !softhca_cq_republish(to->recv_cq, softhca_rq_token(to->rq, claim >> 32)))
		return true;
	abort_qp(to, SOFTHCA_CAUSE_CQ_OVERRUN);
	return false;
}

static void revoke(struct softhca_lane *lane, enum softhca_refusal reason)
{
	struct softhca_qp *from = lane->from, *to = lane->to;
	u64 claim;

	lockdep_assert_held(&softhca_direct_lock);

	softhca_raise_alarm(from->sq.ring, SOFTHCA_ALARM_LANE);
	softhca_lane_revoke_windows(lane);

	/* The sender stored this before it touched the slot, and can touch it no more. */
	claim = read_claim(lane);
	if (claim_is(to, claim, SOFTHCA_PHASE_CLAIMED))
		WRITE_ONCE(to->direct.orphan, claim);
	else
		publish_claim(to, claim);

	collect(lane);
	softhca_count(from->hca, SOFTHCA_COUNT_LANES_REVOKED);
	from->direct.refusal = reason;
	from->direct.out = NULL;
	/* Pairs with softhca_direct_take_claim(). */
	smp_store_release(&to->direct.in, NULL);
	list_del(&lane->node);
	kfree(lane);
}

bool __softhca_direct_take_claim(struct softhca_qp *qp, u32 *position)
{
	u64 claim;

	lockdep_assert_held(&qp->lock);

	mutex_lock(&softhca_direct_lock);
	claim = qp->direct.orphan;
	WRITE_ONCE(qp->direct.orphan, 0);
	/* A sender whose request has come to the engine is not using its lane. */
	if (qp->direct.in) {
		claim = xchg(&softhca_sq_header(qp->direct.in->from)->claim, 0);
		publish_claim(qp, claim);
	}
	mutex_unlock(&softhca_direct_lock);

	*position = claim >> 32;
	return claim_is(qp, claim, SOFTHCA_PHASE_CLAIMED);
}

void softhca_direct_open(struct softhca_qp *qp)
{
	lockdep_assert_held(&qp->lock);

	if (qp->type != IB_QPT_RC || !qp->owner)
		return;
	mutex_lock(&softhca_direct_lock);
	qp->direct.open = true;
	mutex_unlock(&softhca_direct_lock);
}

void softhca_direct_close(struct softhca_qp *qp)
{
	lockdep_assert_held(&qp->lock);

	if (!qp->direct.open)
		return;
	mutex_lock(&softhca_direct_lock);
	qp->direct.open = false;
	if (qp->direct.out)
		revoke(qp->direct.out, SOFTHCA_REFUSAL_NOT_READY);
	if (qp->direct.in)
		revoke(qp->direct.in, SOFTHCA_REFUSAL_NO_PEER);
	mutex_unlock(&softhca_direct_lock);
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
	grant->dlid_path_bits = softhca_port_path_bits(to->hca->port, from->av.dlid);
}

static void install(struct softhca_lane *lane)
{
	struct softhca_sq_header *header = softhca_sq_header(lane->from);

	memset(header->revoked, 0, sizeof(header->revoked));
	WRITE_ONCE(header->claim, 0);
	WRITE_ONCE(header->alarm, 0);

	INIT_LIST_HEAD(&lane->windows);
	list_add_tail(&lane->node, &lanes);
	lane->from->direct.out = lane;
	WRITE_ONCE(lane->to->direct.in, lane);
	softhca_count(lane->from->hca, SOFTHCA_COUNT_LANES_GRANTED);
}

static enum softhca_refusal try_grant(struct softhca_lane *lane)
{
	enum softhca_refusal refusal = softhca_check_sender(lane->from);

	if (refusal)
		return refusal;
	lane->to = softhca_find_peer(lane->from);
	if (!lane->to)
		return SOFTHCA_REFUSAL_NO_PEER;
	refusal = softhca_check_pair(lane->from, lane->to);
	if (refusal)
		return refusal;
	/* Its lane from a QP that had our address before, until the recheck gets to it. */
	if (lane->to->direct.in)
		return SOFTHCA_REFUSAL_BUSY;
	install(lane);
	return SOFTHCA_REFUSAL_NONE;
}

int softhca_direct_grant(struct softhca_qp *qp, struct softhca_grant *grant)
{
	struct softhca_lane *lane = kzalloc(sizeof(*lane), SOFTHCA_GFP);

	if (!lane)
		return -ENOMEM;
	lane->from = qp;
	*grant = (struct softhca_grant){ .qp_num = qp->number };

	mutex_lock(&qp->lock);
	mutex_lock(&softhca_direct_lock);
	if (qp->direct.out)
		revoke(qp->direct.out, SOFTHCA_REFUSAL_NOT_ASKED);
	grant->refusal = try_grant(lane);
	qp->direct.refusal = grant->refusal;
	if (grant->refusal)
		kfree(lane);
	else
		describe(lane, grant);
	mutex_unlock(&softhca_direct_lock);
	mutex_unlock(&qp->lock);
	return 0;
}

void softhca_direct_release(struct softhca_qp *qp)
{
	mutex_lock(&softhca_direct_lock);
	if (qp->direct.out)
		revoke(qp->direct.out, SOFTHCA_REFUSAL_NOT_ASKED);
	mutex_unlock(&softhca_direct_lock);
}

void softhca_lane_abandon(const struct softhca_ring *sq)
{
	struct softhca_lane *lane, *next;

	mutex_lock(&softhca_direct_lock);
	list_for_each_entry_safe(lane, next, &lanes, node) {
		if (lane->from->sq.ring == sq)
			revoke(lane, SOFTHCA_REFUSAL_NOT_ASKED);
	}
	mutex_unlock(&softhca_direct_lock);
}

/* Without a lane there is nothing to do in the next two: its revocation did it. */
void softhca_direct_wake_peer(struct softhca_qp *qp)
{
	mutex_lock(&softhca_direct_lock);
	if (qp->direct.out)
		softhca_cq_wake(qp->direct.out->to->recv_cq);
	mutex_unlock(&softhca_direct_lock);
}

void softhca_direct_settle(struct softhca_qp *qp)
{
	struct softhca_lane *lane;

	mutex_lock(&softhca_direct_lock);
	lane = qp->direct.out;
	if (lane && !publish_claim(lane->to, read_claim(lane)))
		revoke(lane, SOFTHCA_REFUSAL_CQ_ERROR);
	mutex_unlock(&softhca_direct_lock);
}

int softhca_direct_swap_cq_ring(struct softhca_cq *cq, struct softhca_ring **ring)
{
	struct softhca_lane *lane, *next;
	int err;

	mutex_lock(&softhca_direct_lock);
	list_for_each_entry_safe(lane, next, &lanes, node) {
		if (lane->to->recv_cq == cq)
			revoke(lane, SOFTHCA_REFUSAL_NOT_ASKED);
	}
	err = softhca_cq_swap_ring(cq, ring);
	mutex_unlock(&softhca_direct_lock);
	return err;
}

void softhca_direct_recheck(void)
{
	struct softhca_lane *lane, *next;
	enum softhca_refusal refusal;

	mutex_lock(&softhca_direct_lock);
	list_for_each_entry_safe(lane, next, &lanes, node) {
		refusal = softhca_check_path(lane->from, lane->to);
		if (refusal)
			revoke(lane, refusal);
		cond_resched();
	}
	mutex_unlock(&softhca_direct_lock);
}

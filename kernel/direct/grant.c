// SPDX-License-Identifier: GPL-2.0
/* Granting a lane: finding where it leads, joining that, and telling the sender. */

#include <linux/sched/mm.h>

#include "direct/lanes.h"
#include "direct/policy.h"
#include "direct/scope.h"
#include "direct/traffic.h"
#include "fabric/path.h"

/* The engine may have to look at all the lanes to a QP, or revoke them. */
#define MAX_LANES_IN 4096

static void set_destination(struct softhca_lane *lane, const struct softhca_grant *grant)
{
	const struct softhca_qp *from = lane->from;

	if (softhca_lane_is_datagram(lane)) {
		lane->av = grant->ud.av;
		lane->dest_qp = grant->ud.qp_num & SOFTHCA_MULTICAST_QPN;
		lane->qkey = softhca_qp_qkey(from, &grant->ud);
	} else {
		lane->av = from->av;
		lane->dest_qp = from->attr.dest_qp_num;
		lane->srq_num = from->type == IB_QPT_XRC_INI ? grant->srq_num : 0;
	}
}

/* @srq is the XRC SRQ, if any. */
static enum softhca_refusal check_target(struct softhca_lane *lane, struct softhca_srq *srq)
{
	struct softhca_qp *to = lane->to;

	WRITE_ONCE(lane->rq, srq ? &srq->rq : to->rq);
	WRITE_ONCE(lane->cq, srq ? to_cq(srq->ibsrq.ext.cq) : to->recv_cq);
	lane->pd = srq ? srq->rq.pd : to->pd;
	lane->peer = srq ? &srq->creator : &to->direct.creator;
	/* [WALK]. Pairs with the fence before each walk. */
	smp_mb();
	softhca_find_arrival(lane, &lane->arrival);
	return softhca_check_pair(lane, srq ? srq->owner : to->owner);
}

static enum softhca_refusal join(struct softhca_lane *lane)
{
	struct list_head *in = &lane->to->direct.in;
	struct softhca_lane *other = list_first_entry_or_null(in, typeof(*other), node);

	/* It may have lanes from a QP that had our address before, until the recheck gets to them. */
	if (other && other->from != lane->from && !softhca_lane_is_datagram(lane))
		return SOFTHCA_REFUSAL_BUSY;
	/* Each acquire pairs with the end of a resize: we see the new ring. */
	if (atomic_read_acquire(&lane->cq->resizes) || atomic_read_acquire(&lane->rq->resizes) ||
	    softhca_rq_has_older_receives(lane->rq))
		return SOFTHCA_REFUSAL_BUSY;
	if (lane->to->direct.lanes_in == MAX_LANES_IN)
		return SOFTHCA_REFUSAL_BUDGET;

	list_add_tail(&lane->node, in);
	lane->to->direct.lanes_in++;
	return SOFTHCA_REFUSAL_NONE;
}

/* An open QP's attributes stand still under its direct lock. */
static enum softhca_refusal approach_locked(struct softhca_lane *lane, bool to_join)
{
	struct softhca_qp *to = lane->to;
	struct softhca_srq *srq = NULL;
	enum softhca_refusal refusal;

	if (!to->direct.open || to->service != lane->from->service || to->type == IB_QPT_XRC_INI)
		return SOFTHCA_REFUSAL_NO_PEER;
	if (to->type == IB_QPT_XRC_TGT) {
		srq = softhca_srq_enter(to->hca, lane->srq_num, to->xrcd);
		if (!srq)
			return SOFTHCA_REFUSAL_NO_PEER;
	}

	refusal = check_target(lane, srq);
	if (!refusal && to_join)
		refusal = join(lane);
	if (srq)
		softhca_gate_leave(&srq->gate);
	return refusal;
}

static enum softhca_refusal approach(struct softhca_lane *lane, bool to_join)
{
	enum softhca_refusal refusal = SOFTHCA_REFUSAL_NO_PEER;
	struct softhca_hca *hca;

	rcu_read_lock();
	hca = softhca_path_owner(lane->from->port, lane->av.dlid);
	lane->to = hca ? softhca_qp_find(hca, lane->dest_qp) : NULL;
	if (lane->to) {
		spin_lock(&lane->to->direct.lock);
		refusal = approach_locked(lane, to_join);
		spin_unlock(&lane->to->direct.lock);
	}
	rcu_read_unlock();
	return refusal;
}

static u32 one_sided_flags(const struct softhca_qp *from, const struct softhca_qp *to)
{
	u32 access = to->attr.qp_access_flags, flags = 0;
	u8 depth = softhca_qp_is_reliable(from) ? from->attr.max_rd_atomic : 0;

	if (access & IB_ACCESS_REMOTE_WRITE)
		flags |= SOFTHCA_LANE_WRITE;
	if (access & IB_ACCESS_REMOTE_READ && depth && depth <= to->attr.max_dest_rd_atomic)
		flags |= SOFTHCA_LANE_READ;
	if (access & IB_ACCESS_REMOTE_ATOMIC && depth && to->attr.max_dest_rd_atomic &&
	    from->features & to->features & SOFTHCA_FEATURE_ATOMICS)
		flags |= SOFTHCA_LANE_ATOMIC;
	return flags;
}

static u32 lane_flags(const struct softhca_lane *lane)
{
	u32 flags = 0;

	if (!softhca_lane_is_datagram(lane))
		flags = one_sided_flags(lane->from, lane->to);
	else if (lane->av.is_global)
		flags = SOFTHCA_LANE_GRH;
	if (lane->rq->shared)
		flags |= SOFTHCA_LANE_SRQ;
	if (lane->rq->in_turn)
		flags |= SOFTHCA_LANE_IN_TURN;
	if (lane->cq->timestamps)
		flags |= SOFTHCA_LANE_TIMESTAMPS;
	return flags;
}

static void describe(const struct softhca_lane *lane, struct softhca_grant *grant)
{
	unsigned int kind;

	grant->flags = lane_flags(lane);
	grant->mtu = lane->arrival.mtu;
	grant->peer_qp_num = lane->to->number;
	grant->peer_max_sge = lane->rq->max_sge;
	grant->token = lane->rq->token;
	softhca_ring_describe(lane->rq->ring, &grant->rq);
	softhca_ring_describe(lane->cq->ring, &grant->cq);
	/* Those offsets belong to the peer's queue file. */
	grant->rq.mmap_offset = 0;
	grant->cq.mmap_offset = 0;
	grant->slid = lane->arrival.slid;
	grant->sl = lane->av.sl & 0xf;
	grant->dlid_path_bits = lane->arrival.dlid_path_bits;
	for (kind = 0; kind < SOFTHCA_WINDOW_KINDS; kind++)
		grant->scopes[kind] = lane->scopes[kind]->number;
	grant->ticket = lane->ticket;
	softhca_ring_describe(lane->from->direct.tallies, &grant->tallies);
	memcpy(grant->grh, &lane->arrival.grh, sizeof(grant->grh));
}

static int get_scopes(struct softhca_lane *lane)
{
	const u64 targets[SOFTHCA_WINDOW_KINDS] = {
		[SOFTHCA_WINDOW_PEER_RQ] = (uintptr_t)lane->rq->ring,
		[SOFTHCA_WINDOW_PEER_CQ] = (uintptr_t)lane->cq->ring,
		[SOFTHCA_WINDOW_LOCAL_KEY] = lane->from->pd,
		[SOFTHCA_WINDOW_REMOTE_KEY] = lane->pd,
		[SOFTHCA_WINDOW_RECV_KEY] = lane->rq->pd,
	};
	unsigned int kind;

	for (kind = 0; kind < SOFTHCA_WINDOW_KINDS; kind++) {
		lane->scopes[kind] = softhca_scope_get(lane->from->owner, kind, targets[kind]);
		if (!lane->scopes[kind])
			return -ENOMEM;
	}
	return 0;
}

static int grant_locked(struct softhca_lane *lane, struct softhca_grant *grant)
{
	struct softhca_qp *from = lane->from;
	int err;

	/* A QP that is refused keeps asking. So first without touching the table of all lanes. */
	grant->refusal = softhca_check_sender(from) ?: approach(lane, false);
	if (!grant->refusal) {
		err = softhca_traffic_prepare(lane) ?: softhca_lane_list(lane);
		if (err && err != -EBUSY)
			return err;
		grant->refusal = err ? SOFTHCA_REFUSAL_BUDGET : approach(lane, true);
		if (!err && grant->refusal)
			softhca_lane_unlist(lane);
	}
	WRITE_ONCE(from->direct.refusal, grant->refusal);
	if (grant->refusal)
		return 0;

	softhca_lane_start(lane);
	err = get_scopes(lane);
	if (err)
		softhca_lane_revoke(lane, SOFTHCA_REFUSAL_NOT_ASKED);
	else
		describe(lane, grant);
	return err;
}

int softhca_direct_grant(struct softhca_qp *qp, struct softhca_grant *grant)
{
	struct softhca_lane *lane;
	unsigned int noio;
	int err;

	if (grant->lane >= softhca_most_lanes(qp))
		return -EINVAL;
	lane = kzalloc(sizeof(*lane), SOFTHCA_GFP);
	if (!lane)
		return -ENOMEM;
	kref_init(&lane->kref);
	mutex_init(&lane->lock);
	spin_lock_init(&lane->use_lock);
	lane->from = qp;
	lane->index = grant->lane;

	/* The engine, on which writeback may depend, takes both of these locks. */
	noio = memalloc_noio_save();
	mutex_lock(&qp->lock);
	softhca_direct_release(qp, lane->index);
	set_destination(lane, grant);
	*grant = (struct softhca_grant){ .qp_num = qp->number, .lane = lane->index };
	mutex_lock(&lane->lock);
	err = grant_locked(lane, grant);
	softhca_lane_unlock(lane);
	mutex_unlock(&qp->lock);
	memalloc_noio_restore(noio);
	return err;
}

// SPDX-License-Identifier: GPL-2.0
/* Who gets a lane: processes that could read each other's memory anyway. */

#include <linux/cred.h>
#include <linux/page_table_check.h>
#include <linux/pid_namespace.h>
#include <linux/sched/mm.h>

#include "direct/direct.h"
#include "direct/policy.h"
#include "fabric/path.h"

/* That check stops the kernel when an anonymous page is mapped for writing a second time. */
static bool page_tables_are_checked(void)
{
#ifdef CONFIG_PAGE_TABLE_CHECK
	return !static_branch_likely(&page_table_check_disabled);
#else
	return false;
#endif
}

/* Why the queues of a context can never have a lane, from them or to them. */
static enum softhca_refusal check_owner(const struct softhca_owner *owner)
{
	if (!owner)
		return SOFTHCA_REFUSAL_NOT_RC;
	if (!softhca_maps_rings(owner) || !(owner->features & SOFTHCA_FEATURE_DIRECT))
		return SOFTHCA_REFUSAL_OPTED_OUT;
	if (owner->abi_minor < SOFTHCA_LANE_MINOR)
		return SOFTHCA_REFUSAL_OLD_ABI;
	if (page_tables_are_checked())
		return SOFTHCA_REFUSAL_PAGE_CHECK;
	return SOFTHCA_REFUSAL_NONE;
}

static void record_current(struct softhca_identity *identity)
{
	identity->cred = get_current_cred();
	identity->pid_ns = get_pid_ns(task_active_pid_ns(current));
	identity->process = get_pid(task_tgid(current));
	identity->mm = current->mm;
	mmgrab(identity->mm);
}

void softhca_identity_forget(struct softhca_identity *identity)
{
	if (!identity->cred)
		return;
	mmdrop(identity->mm);
	put_pid(identity->process);
	put_pid_ns(identity->pid_ns);
	put_cred(identity->cred);
}

void softhca_direct_enrol(struct softhca_qp *qp)
{
	struct softhca_qp_direct *direct = &qp->direct;

	spin_lock_init(&direct->lock);
	INIT_LIST_HEAD(&direct->in);
	INIT_LIST_HEAD(&direct->orphans);
	xa_init_flags(&direct->out, XA_FLAGS_ACCOUNT);
	direct->refusal = qp->sq.ring ? check_owner(qp->owner) : SOFTHCA_REFUSAL_NOT_RC;
	if (direct->refusal)
		return;
	direct->refusal = SOFTHCA_REFUSAL_NOT_ASKED;
	record_current(&direct->creator);
	qp->own_rq.in_turn = qp->type == IB_QPT_UD;
}

void softhca_direct_dismiss(struct softhca_qp *qp)
{
	softhca_ring_destroy(qp->direct.tallies);
	softhca_identity_forget(&qp->direct.creator);
}

void softhca_direct_enrol_srq(struct softhca_srq *srq)
{
	if (!check_owner(srq->owner))
		record_current(&srq->creator);
}

static bool same_groups(const struct group_info *a, const struct group_info *b)
{
	return a->ngroups == b->ngroups &&
	       !memcmp(a->gid, b->gid, array_size(a->ngroups, sizeof(*a->gid)));
}

static bool same_caps(kernel_cap_t a, kernel_cap_t b)
{
	return cap_issubset(a, b) && cap_issubset(b, a);
}

static bool same_rights(const struct cred *a, const struct cred *b)
{
	return uid_eq(a->uid, b->uid) && uid_eq(a->euid, b->euid) && uid_eq(a->suid, b->suid) &&
	       uid_eq(a->fsuid, b->fsuid) && gid_eq(a->gid, b->gid) && gid_eq(a->egid, b->egid) &&
	       gid_eq(a->sgid, b->sgid) && gid_eq(a->fsgid, b->fsgid) &&
	       same_groups(a->group_info, b->group_info) &&
	       same_caps(a->cap_permitted, b->cap_permitted) &&
	       same_caps(a->cap_effective, b->cap_effective);
}

/* @own is the sender's pid namespace. */
static bool may_meet(const struct softhca_lane *lane, const struct pid_namespace *own)
{
	return own == lane->peer->pid_ns ||
	       READ_ONCE(lane->from->hca->features) & READ_ONCE(lane->to->hca->features) &
	       SOFTHCA_FEATURE_CONTAINERS;
}

/*
 * The peer's credentials are those that it created its queue with. If it has
 * gained or changed ids since, the kernel has made it not dumpable.
 */
enum softhca_refusal softhca_check_trust(const struct softhca_lane *lane)
{
	const struct softhca_identity *peer = lane->peer;
	const struct cred *cred = current_cred();

	if (current->mm != lane->from->direct.creator.mm)
		return SOFTHCA_REFUSAL_FOREIGN;
	if (cred->user_ns != peer->cred->user_ns || !may_meet(lane, task_active_pid_ns(current)))
		return SOFTHCA_REFUSAL_NAMESPACE;
	if (!same_rights(cred, peer->cred))
		return SOFTHCA_REFUSAL_CREDENTIALS;
	if (!softhca_dumpable(task_tgid(current), current->mm) ||
	    !softhca_dumpable(peer->process, peer->mm))
		return SOFTHCA_REFUSAL_NOT_DUMPABLE;
	return SOFTHCA_REFUSAL_NONE;
}

static enum softhca_refusal check_hca(const struct softhca_hca *hca)
{
	if (READ_ONCE(hca->dead) || !(READ_ONCE(hca->features) & SOFTHCA_FEATURE_DIRECT))
		return SOFTHCA_REFUSAL_HCA_OFF;
	return softhca_is_checking(hca) ? SOFTHCA_REFUSAL_OBSERVED : SOFTHCA_REFUSAL_NONE;
}

/* Whether packets of up to @mtu bytes that @from sends by @av would reach @to, and be let in. */
static enum softhca_refusal check_way(struct softhca_qp *from, const struct softhca_av *av, u32 mtu,
				      struct softhca_qp *to)
{
	const struct softhca_flow flow = { av->dlid, softhca_qp_pkey(from), av->sl, mtu };
	union ib_gid sgid, dgid;

	memcpy(&dgid, av->dgid, sizeof(dgid));
	if ((to->type != IB_QPT_UD && softhca_port_lid(from->port, av->src_path_bits) != to->av.dlid) ||
	    !softhca_pkey_match(softhca_qp_pkey(from), softhca_qp_pkey(to)))
		return SOFTHCA_REFUSAL_PATH;
	if (av->is_global && (!softhca_port_has_gid(to->port, &dgid) ||
			      softhca_port_gid(from->port, av->sgid_index, &sgid)))
		return SOFTHCA_REFUSAL_PATH;

	switch (softhca_path_check(from->port, to->port, &flow)) {
	case SOFTHCA_PATH_CLEAR:
		return SOFTHCA_REFUSAL_NONE;
	case SOFTHCA_PATH_OBSERVED:
		return SOFTHCA_REFUSAL_OBSERVED;
	default:
		return SOFTHCA_REFUSAL_PATH;
	}
}

void softhca_find_arrival(const struct softhca_lane *lane, struct softhca_arrival *arrival)
{
	struct softhca_packet empty = {
		.hdr.service = SOFTHCA_SERVICE_UD,
		.hdr.op = SOFTHCA_PKT_SEND,
		.hdr.flags = SOFTHCA_PKT_FIRST | SOFTHCA_PKT_LAST,
	};
	struct softhca_port *port = lane->from->port;
	bool datagram = softhca_lane_is_datagram(lane);

	if (datagram && lane->av.is_global)
		softhca_av_set_grh(&lane->av, port, &empty);
	*arrival = (struct softhca_arrival){
		.grh = empty.hdr.grh,
		.mtu = datagram ? softhca_port_mtu(port) : lane->from->mtu,
		.slid = softhca_port_lid(port, lane->av.src_path_bits),
		.dlid_path_bits = softhca_port_path_bits(lane->to->port, lane->av.dlid),
	};
}

enum softhca_refusal softhca_check_path(const struct softhca_lane *lane)
{
	struct softhca_qp *from = lane->from, *to = lane->to;
	struct softhca_arrival arrival;
	enum softhca_refusal refusal;

	if (READ_ONCE(from->send_cq->overrun) || READ_ONCE(lane->cq->overrun))
		return SOFTHCA_REFUSAL_CQ_ERROR;
	if (!may_meet(lane, from->direct.creator.pid_ns))
		return SOFTHCA_REFUSAL_NAMESPACE;

	softhca_find_arrival(lane, &arrival);
	refusal = check_hca(from->hca) ?: check_hca(to->hca) ?:
		  check_way(from, &lane->av, arrival.mtu, to);
	if (!refusal && softhca_qp_is_reliable(from))
		refusal = check_way(to, &to->av, to->mtu, from);
	if (!refusal && memcmp(&arrival, &lane->arrival, sizeof(arrival)))
		refusal = SOFTHCA_REFUSAL_PATH;
	return refusal;
}

enum softhca_refusal softhca_check_sender(struct softhca_qp *from)
{
	lockdep_assert_held(&from->lock);

	if (!from->direct.creator.cred)
		return from->direct.refusal;
	if (from->state != IB_QPS_RTS)
		return SOFTHCA_REFUSAL_NOT_READY;
	if (from->req.done != from->req.started)
		return SOFTHCA_REFUSAL_BUSY;
	/* An unreliable request completes before its packets have arrived. */
	if (!softhca_qp_is_reliable(from) && !softhca_has_all_credits(&from->sched.requests))
		return SOFTHCA_REFUSAL_BUSY;
	return SOFTHCA_REFUSAL_NONE;
}

/* The sender is idle, so the peer's responder stands still without its lock. */
enum softhca_refusal softhca_check_sequence(const struct softhca_lane *lane)
{
	struct softhca_qp *from = lane->from, *to = lane->to;

	if (from->mtu != to->mtu || (from->req.psn & SOFTHCA_PSN_MASK) != READ_ONCE(to->resp.psn))
		return SOFTHCA_REFUSAL_MISMATCH;
	/* Only packets arm a QP, or make it migrate. */
	if (from->attr.path_mig_state != READ_ONCE(to->attr.path_mig_state) ||
	    from->attr.path_mig_state == IB_MIG_REARM)
		return SOFTHCA_REFUSAL_BUSY;
	/* A peer in RTR is owed the event of its first packet. */
	if ((READ_ONCE(to->state) == IB_QPS_RTR && !READ_ONCE(to->resp.established)) ||
	    READ_ONCE(to->resp.has_receive))
		return SOFTHCA_REFUSAL_BUSY;
	return SOFTHCA_REFUSAL_NONE;
}

enum softhca_refusal softhca_check_pair(const struct softhca_lane *lane,
					const struct softhca_owner *owner)
{
	bool datagram = softhca_lane_is_datagram(lane);
	struct softhca_qp *to = lane->to;
	enum softhca_refusal refusal;

	if (!datagram && to->attr.dest_qp_num != lane->from->number)
		return SOFTHCA_REFUSAL_NO_PEER;
	refusal = check_owner(owner) ?: softhca_check_trust(lane) ?: softhca_check_path(lane);
	if (refusal == SOFTHCA_REFUSAL_OPTED_OUT)
		return SOFTHCA_REFUSAL_PEER_OPTED_OUT;
	if (refusal)
		return refusal;

	/* Packets that wait for a page hold no credit of their sender's. Pairs with their end. */
	if (atomic_read_acquire(&to->resp.kept.taken) || softhca_direct_has_orphans(to))
		return SOFTHCA_REFUSAL_BUSY;
	if (!datagram)
		return softhca_check_sequence(lane);
	return lane->qkey == to->attr.qkey ? SOFTHCA_REFUSAL_NONE : SOFTHCA_REFUSAL_MISMATCH;
}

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

/* Why @qp can never have a lane, from it or to it. */
static enum softhca_refusal check_kind(const struct softhca_qp *qp)
{
	if (qp->type != IB_QPT_RC || !qp->owner)
		return SOFTHCA_REFUSAL_NOT_RC;
	if (!softhca_maps_rings(qp->owner) || !(qp->features & SOFTHCA_FEATURE_DIRECT))
		return SOFTHCA_REFUSAL_OPTED_OUT;
	if (qp->owner->abi_minor < SOFTHCA_LANE_MINOR)
		return SOFTHCA_REFUSAL_OLD_ABI;
	if (page_tables_are_checked())
		return SOFTHCA_REFUSAL_PAGE_CHECK;
	return SOFTHCA_REFUSAL_NONE;
}

void softhca_direct_enrol(struct softhca_qp *qp)
{
	struct softhca_qp_direct *direct = &qp->direct;

	spin_lock_init(&direct->lock);
	direct->refusal = check_kind(qp);
	if (direct->refusal)
		return;
	direct->refusal = SOFTHCA_REFUSAL_NOT_ASKED;
	direct->cred = get_current_cred();
	direct->pid_ns = get_pid_ns(task_active_pid_ns(current));
	direct->process = get_pid(task_tgid(current));
	direct->mm = current->mm;
	mmgrab(direct->mm);
}

void softhca_direct_dismiss(struct softhca_qp *qp)
{
	if (!qp->direct.cred)
		return;
	mmdrop(qp->direct.mm);
	put_pid(qp->direct.process);
	put_pid_ns(qp->direct.pid_ns);
	put_cred(qp->direct.cred);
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

/*
 * The peer's credentials are those that it created its QP with. If it has
 * gained or changed ids since, the kernel has made it not dumpable.
 */
enum softhca_refusal softhca_check_trust(struct softhca_qp *from, struct softhca_qp *to)
{
	const struct cred *cred = current_cred();

	if (current->mm != from->direct.mm)
		return SOFTHCA_REFUSAL_FOREIGN;
	if (cred->user_ns != to->direct.cred->user_ns ||
	    task_active_pid_ns(current) != to->direct.pid_ns)
		return SOFTHCA_REFUSAL_NAMESPACE;
	if (!same_rights(cred, to->direct.cred))
		return SOFTHCA_REFUSAL_CREDENTIALS;
	if (!softhca_dumpable(task_tgid(current), current->mm) ||
	    !softhca_dumpable(to->direct.process, to->direct.mm))
		return SOFTHCA_REFUSAL_NOT_DUMPABLE;
	return SOFTHCA_REFUSAL_NONE;
}

/* Whether @from's packets would reach @to and be admitted there. */
static enum softhca_refusal check_way(struct softhca_qp *from, struct softhca_qp *to)
{
	const struct softhca_flow flow = {
		from->av.dlid, softhca_qp_pkey(from), from->av.sl, from->mtu
	};
	struct softhca_hca *hca = from->hca;
	union ib_gid dgid;

	if (READ_ONCE(hca->dead) || !(READ_ONCE(hca->features) & SOFTHCA_FEATURE_DIRECT))
		return SOFTHCA_REFUSAL_HCA_OFF;
	if (READ_ONCE(hca->checking))
		return SOFTHCA_REFUSAL_OBSERVED;

	memcpy(&dgid, from->av.dgid, sizeof(dgid));
	if (softhca_port_lid(from->port, from->av.src_path_bits) != to->av.dlid ||
	    !softhca_pkey_match(softhca_qp_pkey(from), softhca_qp_pkey(to)) ||
	    (from->av.is_global && !softhca_port_has_gid(to->port, &dgid)))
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

enum softhca_refusal softhca_check_path(struct softhca_qp *from, struct softhca_qp *to)
{
	if (READ_ONCE(from->send_cq->overrun) || READ_ONCE(to->recv_cq->overrun))
		return SOFTHCA_REFUSAL_CQ_ERROR;
	return check_way(from, to) ?: check_way(to, from);
}

enum softhca_refusal softhca_check_sender(struct softhca_qp *from)
{
	enum softhca_refusal refusal = check_kind(from);

	lockdep_assert_held(&from->lock);

	if (refusal)
		return refusal;
	if (from->state != IB_QPS_RTS)
		return SOFTHCA_REFUSAL_NOT_READY;
	if (from->req.done != from->req.started)
		return SOFTHCA_REFUSAL_BUSY;
	return SOFTHCA_REFUSAL_NONE;
}

struct softhca_qp *softhca_find_peer(struct softhca_qp *from)
{
	struct softhca_hca *hca = softhca_path_owner(from->port, from->av.dlid);

	return hca ? softhca_qp_find(hca, from->attr.dest_qp_num) : NULL;
}

enum softhca_refusal softhca_check_pair(struct softhca_qp *from, struct softhca_qp *to)
{
	enum softhca_refusal refusal;

	if (to->attr.dest_qp_num != from->number)
		return SOFTHCA_REFUSAL_NO_PEER;
	refusal = check_kind(to) ?: softhca_check_trust(from, to) ?: softhca_check_path(from, to);
	if (refusal == SOFTHCA_REFUSAL_OPTED_OUT)
		return SOFTHCA_REFUSAL_PEER_OPTED_OUT;
	if (refusal)
		return refusal;

	/* The sender is idle, so the peer's responder stands still without its lock. */
	if (from->mtu != to->mtu || (from->req.psn & SOFTHCA_PSN_MASK) != READ_ONCE(to->resp.psn))
		return SOFTHCA_REFUSAL_MISMATCH;
	/* Only packets arm a QP, or make it migrate. */
	if (from->attr.path_mig_state != READ_ONCE(to->attr.path_mig_state) ||
	    from->attr.path_mig_state == IB_MIG_REARM)
		return SOFTHCA_REFUSAL_BUSY;
	/* A peer in RTR is owed the event of its first packet. */
	if ((READ_ONCE(to->state) == IB_QPS_RTR && !READ_ONCE(to->resp.established)) ||
	    READ_ONCE(to->resp.has_receive) || READ_ONCE(to->direct.orphan))
		return SOFTHCA_REFUSAL_BUSY;
	return SOFTHCA_REFUSAL_NONE;
}

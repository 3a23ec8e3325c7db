// SPDX-License-Identifier: GPL-2.0
/* Creating and destroying queue pairs, and their multicast groups. */

#include "direct/direct.h"
#include "fabric/node.h"
#include "objects/mcast.h"
#include "transport/engine.h"
#include "verbs/verbs.h"

struct qp_kind {
	enum ib_qp_type type;
	enum softhca_service service;
	u64 features;
	bool sends;
	bool receives;
};

static const struct qp_kind *kind_of(enum ib_qp_type type)
{
	static const struct qp_kind kinds[] = {
		{ IB_QPT_RC, SOFTHCA_SERVICE_RC, 0, true, true },
		{ IB_QPT_UC, SOFTHCA_SERVICE_UC, SOFTHCA_FEATURE_UC, true, true },
		{ IB_QPT_UD, SOFTHCA_SERVICE_UD, SOFTHCA_FEATURE_UD, true, true },
		{ IB_QPT_SMI, SOFTHCA_SERVICE_UD, 0, true, true },
		{ IB_QPT_GSI, SOFTHCA_SERVICE_UD, 0, true, true },
		{ IB_QPT_XRC_INI, SOFTHCA_SERVICE_XRC, SOFTHCA_FEATURE_XRC, true, false },
		{ IB_QPT_XRC_TGT, SOFTHCA_SERVICE_XRC, SOFTHCA_FEATURE_XRC, false, false },
	};
	unsigned int i;

	for (i = 0; i < ARRAY_SIZE(kinds); i++) {
		if (kinds[i].type == type)
			return &kinds[i];
	}
	return NULL;
}

static bool is_special(enum ib_qp_type type)
{
	return type == IB_QPT_SMI || type == IB_QPT_GSI;
}

/* Clears the sizes that do not apply. Those that do are refused, never cut. */
static int check_init(struct ib_device *ibdev, const struct qp_kind *kind,
		      struct ib_qp_init_attr *init, bool user)
{
	struct softhca_hca *hca = to_hca(ibdev);
	struct ib_qp_cap *cap = &init->cap;

	if (!kind || init->create_flags || init->rwq_ind_tbl)
		return -EOPNOTSUPP;
	if (is_special(kind->type) && (user || !rdma_is_port_valid(ibdev, init->port_num)))
		return -EINVAL;
	if ((kind->sends && !init->send_cq) || (kind->receives && !init->recv_cq) ||
	    (kind->type == IB_QPT_XRC_TGT && !init->xrcd) ||
	    (init->srq && init->srq->srq_type != IB_SRQT_BASIC))
		return -EINVAL;

	if (!kind->sends) {
		cap->max_send_wr = 0;
		cap->max_send_sge = 0;
		cap->max_inline_data = 0;
	}
	if (!kind->receives || init->srq) {
		cap->max_recv_wr = 0;
		cap->max_recv_sge = 0;
	}
	if (max(cap->max_send_wr, cap->max_recv_wr) > softhca_limit(hca, user, SOFTHCA_LIMIT_QP_WR) ||
	    max(cap->max_send_sge, cap->max_recv_sge) > softhca_limit(hca, user, SOFTHCA_LIMIT_SGE) ||
	    cap->max_inline_data > softhca_limit(hca, user, SOFTHCA_LIMIT_INLINE))
		return -EINVAL;
	return 0;
}

static int admit(struct softhca_qp *qp, const struct qp_kind *kind)
{
	return softhca_admit(qp->hca, qp->owner, SOFTHCA_QUOTA_QP, kind->features) ?:
	       qp->type == IB_QPT_XRC_TGT ? softhca_quota_take(qp->hca, SOFTHCA_QUOTA_QP) : 0;
}

static int reserve_number(struct softhca_qp *qp)
{
	if (!is_special(qp->type))
		return softhca_table_reserve(qp->hca, &qp->hca->qps, &qp->number);
	qp->number = softhca_special_qp_number(qp->port->number, qp->type == IB_QPT_GSI);
	return xa_insert(&qp->hca->qps.objects, qp->number, NULL, GFP_KERNEL);
}

static int create_queues(struct softhca_qp *qp, const struct qp_kind *kind,
			 struct ib_qp_init_attr *init)
{
	struct ib_qp_cap *cap = &init->cap;
	int err;

	if (kind->sends) {
		qp->send_cq = to_cq(init->send_cq);
		qp->sq.signal_all = init->sq_sig_type == IB_SIGNAL_ALL_WR;
		err = softhca_sq_init(qp, cap);
		if (err)
			return err;
		cap->max_send_wr = softhca_ring_entries(qp->sq.ring);
	}
	if (!kind->receives)
		return 0;

	qp->recv_cq = to_cq(init->recv_cq);
	if (init->srq) {
		qp->rq = &to_srq(init->srq)->rq;
		return 0;
	}
	qp->rq = &qp->own_rq;
	qp->rq->pd = qp->pd;
	qp->rq->token = SOFTHCA_TOKEN(SOFTHCA_TOKEN_RECV, qp->number, 0);
	err = softhca_rq_init(qp->rq, qp->owner, cap->max_recv_wr, cap->max_recv_sge);
	cap->max_recv_wr = qp->rq->max_wr;
	return err;
}

static void destroy_queues(struct softhca_qp *qp)
{
	softhca_rq_cleanup(&qp->own_rq);
	softhca_sq_cleanup(qp);
}

static int respond(struct softhca_qp *qp, struct ib_udata *udata)
{
	struct softhca_qp_resp resp = {};

	softhca_ring_describe(qp->sq.ring, &resp.sq);
	softhca_ring_describe(qp->own_rq.ring, &resp.rq);
	return softhca_udata_out(udata, &resp, sizeof(resp));
}

static int softhca_create_qp(struct ib_qp *ibqp, struct ib_qp_init_attr *init,
			     struct ib_udata *udata)
{
	const struct qp_kind *kind = kind_of(init->qp_type);
	struct softhca_hca *hca = to_hca(ibqp->device);
	struct softhca_qp *qp;
	int err;

	err = check_init(ibqp->device, kind, init, udata) ?: softhca_udata_none(udata);
	if (err)
		return err;
	qp = kzalloc(sizeof(*qp), SOFTHCA_GFP);
	if (!qp)
		return -ENOMEM;

	qp->ibqp = ibqp;
	qp->hca = hca;
	qp->owner = softhca_owner_of(udata);
	qp->features = softhca_features(hca, qp->owner);
	qp->type = kind->type;
	qp->service = kind->service;
	qp->xrcd = init->xrcd;
	qp->pd = kind->sends ? to_pd(ibqp->pd)->id : 0;
	if (softhca_qp_is_users(qp)) {
		qp->uid = current_euid();
		qp->creator.pid = task_tgid_nr(current);
		get_task_comm(qp->creator.comm, current->group_leader);
	}
	qp->mtu = ib_mtu_enum_to_int(IB_MTU_4096);
	qp->port = &hca->fabric_node->ports[is_special(qp->type) ? init->port_num : 1];
	refcount_set(&qp->holders, 1);
	mutex_init(&qp->lock);
	softhca_engine_attach(qp);

	err = admit(qp, kind);
	if (err)
		goto err_free;
	err = reserve_number(qp);
	if (err)
		goto err_refund;
	err = create_queues(qp, kind, init) ?: respond(qp, udata);
	if (err)
		goto err_queues;

	qp->attr.cap = init->cap;
	ibqp->qp_num = is_special(qp->type) ? qp->type == IB_QPT_GSI : qp->number;
	container_of(ibqp, struct softhca_ib_qp, ibqp)->qp = qp;
	softhca_direct_enrol(qp);
	softhca_gate_open(&qp->gate);
	softhca_table_publish(&hca->qps, qp->number, qp);
	return 0;

err_queues:
	destroy_queues(qp);
	softhca_table_remove(&hca->qps, qp->number);
err_refund:
	softhca_refund(hca, softhca_qp_is_users(qp), SOFTHCA_QUOTA_QP);
err_free:
	kfree(qp);
	return err;
}

static int softhca_destroy_qp(struct ib_qp *ibqp, struct ib_udata *udata)
{
	struct softhca_qp *qp = to_qp(ibqp);

	softhca_gate_close(&qp->gate);
	softhca_engine_detach(qp);
	/* The core stops polling a CQ before it destroys it: no event may come after that. */
	if (qp->send_cq)
		flush_work(&qp->send_cq->event_work);
	if (qp->recv_cq)
		flush_work(&qp->recv_cq->event_work);
	softhca_table_remove(&qp->hca->qps, qp->number);
	softhca_direct_dismiss(qp);
	destroy_queues(qp);
	softhca_refund(qp->hca, softhca_qp_is_users(qp), SOFTHCA_QUOTA_QP);
	softhca_qp_put(qp);
	return 0;
}

static int softhca_attach_mcast(struct ib_qp *ibqp, union ib_gid *gid, u16 lid)
{
	struct softhca_qp *qp = to_qp(ibqp);

	return qp->features & SOFTHCA_FEATURE_MULTICAST ? softhca_mcast_attach(qp, gid) :
							  -EOPNOTSUPP;
}

static int softhca_detach_mcast(struct ib_qp *ibqp, union ib_gid *gid, u16 lid)
{
	return softhca_mcast_detach(to_qp(ibqp), gid);
}

const struct ib_device_ops softhca_qp_verbs = {
	.attach_mcast = softhca_attach_mcast,
	.create_qp = softhca_create_qp,
	.destroy_qp = softhca_destroy_qp,
	.detach_mcast = softhca_detach_mcast,
	INIT_RDMA_OBJ_SIZE(ib_qp, softhca_ib_qp, ibqp),
};

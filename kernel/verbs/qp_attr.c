// SPDX-License-Identifier: GPL-2.0
/* Modifying and querying a queue pair. */

#include "direct/direct.h"
#include "transport/engine.h"
#include "verbs/verbs.h"

#define MAX_TIMER_CODE 31
#define MAX_RETRIES 7
/* Programs give a QP the two rights to FLUSH whether or not the kernel knows that operation. */
#define QP_ACCESS_FLAGS (IB_ACCESS_SUPPORTED | IB_ACCESS_FLUSH_GLOBAL | IB_ACCESS_FLUSH_PERSISTENT)

struct paths {
	struct softhca_av primary;
	struct softhca_av alternate;
};

static bool is_out_of_range(struct ib_qp *ibqp, const struct ib_qp_attr *attr, int mask)
{
	struct ib_device *ibdev = ibqp->device;
	u32 rd_atomic = softhca_limit(to_hca(ibdev), softhca_qp_is_users(to_qp(ibqp)),
				      SOFTHCA_LIMIT_RD_ATOMIC);

	return (mask & IB_QP_ACCESS_FLAGS && attr->qp_access_flags & ~QP_ACCESS_FLAGS) ||
	       (mask & IB_QP_PKEY_INDEX && attr->pkey_index >= SOFTHCA_PKEY_TABLE_LEN) ||
	       (mask & IB_QP_PORT && !rdma_is_port_valid(ibdev, attr->port_num)) ||
	       (mask & IB_QP_PATH_MIG_STATE && (u32)attr->path_mig_state > IB_MIG_ARMED) ||
	       (mask & IB_QP_ALT_PATH && (!rdma_is_port_valid(ibdev, attr->alt_port_num) ||
					  attr->alt_pkey_index >= SOFTHCA_PKEY_TABLE_LEN ||
					  attr->alt_timeout > MAX_TIMER_CODE)) ||
	       (mask & IB_QP_PATH_MTU && ib_mtu_enum_to_int(attr->path_mtu) < 0) ||
	       (mask & IB_QP_TIMEOUT && attr->timeout > MAX_TIMER_CODE) ||
	       (mask & IB_QP_MIN_RNR_TIMER && attr->min_rnr_timer > MAX_TIMER_CODE) ||
	       (mask & IB_QP_RETRY_CNT && attr->retry_cnt > MAX_RETRIES) ||
	       (mask & IB_QP_RNR_RETRY && attr->rnr_retry > MAX_RETRIES) ||
	       (mask & IB_QP_MAX_QP_RD_ATOMIC && attr->max_rd_atomic > rd_atomic) ||
	       (mask & IB_QP_MAX_DEST_RD_ATOMIC && attr->max_dest_rd_atomic > rd_atomic) ||
	       (mask & IB_QP_DEST_QPN && attr->dest_qp_num > SOFTHCA_MULTICAST_QPN);
}

/* The core has cut the PSNs to 24 bits. */
static int check_values(struct ib_qp *ibqp, const struct ib_qp_attr *attr, int mask,
			struct paths *paths)
{
	if (mask & ~IB_QP_ATTR_STANDARD_BITS)
		return -EOPNOTSUPP;
	if (is_out_of_range(ibqp, attr, mask))
		return -EINVAL;
	if (mask & IB_QP_AV && softhca_av_from_attr(&paths->primary, &attr->ah_attr))
		return -EINVAL;
	return mask & IB_QP_ALT_PATH ? softhca_av_from_attr(&paths->alternate, &attr->alt_ah_attr) : 0;
}

static int check_transition(struct softhca_qp *qp, const struct ib_qp_attr *attr, int mask,
			    enum ib_qp_state state)
{
	if ((mask & IB_QP_CUR_STATE && attr->cur_qp_state != qp->state) ||
	    !ib_modify_qp_is_ok(qp->state, state, qp->type, mask))
		return -EINVAL;
	if (mask & IB_QP_PATH_MIG_STATE && attr->path_mig_state != IB_MIG_MIGRATED &&
	    !(mask & IB_QP_ALT_PATH) && !qp->attr.alt_port_num)
		return -EINVAL;
	if (READ_ONCE(qp->hca->dead) && qp->owner && state != IB_QPS_RESET && state != IB_QPS_ERR)
		return -EIO;
	/* Requests under way keep the attributes that they started with. */
	if (qp->state == IB_QPS_SQD && state == IB_QPS_SQD && qp->req.done != qp->req.started)
		return -EBUSY;
	return 0;
}

static void set_paths(struct softhca_qp *qp, const struct ib_qp_attr *attr, int mask,
		      const struct paths *paths)
{
	if (mask & IB_QP_PORT)
		softhca_qp_set_port(qp, attr->port_num);
	if (mask & IB_QP_AV) {
		qp->av = paths->primary;
		softhca_av_to_attr(&qp->av, qp->port->number, &qp->attr.ah_attr);
	}
	if (mask & IB_QP_ALT_PATH) {
		qp->alt_av = paths->alternate;
		softhca_av_to_attr(&qp->alt_av, attr->alt_port_num, &qp->attr.alt_ah_attr);
		qp->attr.alt_port_num = attr->alt_port_num;
		qp->attr.alt_pkey_index = attr->alt_pkey_index;
		qp->attr.alt_timeout = attr->alt_timeout;
	}
	if (mask & IB_QP_PATH_MIG_STATE)
		WRITE_ONCE(qp->attr.path_mig_state, attr->path_mig_state);
}

static void set_values(struct softhca_qp *qp, const struct ib_qp_attr *attr, int mask)
{
	if (mask & IB_QP_ACCESS_FLAGS)
		qp->attr.qp_access_flags = attr->qp_access_flags;
	if (mask & IB_QP_PKEY_INDEX)
		qp->attr.pkey_index = attr->pkey_index;
	if (mask & IB_QP_QKEY)
		qp->attr.qkey = attr->qkey;
	if (mask & IB_QP_TIMEOUT)
		qp->attr.timeout = attr->timeout;
	if (mask & IB_QP_MIN_RNR_TIMER)
		qp->attr.min_rnr_timer = attr->min_rnr_timer;
	if (mask & IB_QP_RETRY_CNT)
		qp->attr.retry_cnt = attr->retry_cnt;
	if (mask & IB_QP_RNR_RETRY)
		qp->attr.rnr_retry = attr->rnr_retry;
	if (mask & IB_QP_RQ_PSN)
		qp->attr.rq_psn = attr->rq_psn;
	if (mask & IB_QP_SQ_PSN)
		qp->attr.sq_psn = attr->sq_psn;
	if (mask & IB_QP_MAX_QP_RD_ATOMIC)
		qp->attr.max_rd_atomic = attr->max_rd_atomic;
	if (mask & IB_QP_MAX_DEST_RD_ATOMIC)
		qp->attr.max_dest_rd_atomic = attr->max_dest_rd_atomic;
	if (mask & IB_QP_DEST_QPN)
		qp->attr.dest_qp_num = attr->dest_qp_num;
	if (mask & IB_QP_PATH_MTU) {
		qp->attr.path_mtu = attr->path_mtu;
		qp->mtu = ib_mtu_enum_to_int(attr->path_mtu);
	}
	if (qp->state == IB_QPS_RTS)
		qp->attr.en_sqd_async_notify = mask & IB_QP_EN_SQD_ASYNC_NOTIFY &&
					       attr->en_sqd_async_notify;
}

static int softhca_modify_qp(struct ib_qp *ibqp, struct ib_qp_attr *attr, int mask,
			     struct ib_udata *udata)
{
	struct softhca_qp *qp = to_qp(ibqp);
	enum ib_qp_state state;
	struct paths paths;
	bool was_armed;
	int err;

	err = softhca_udata_none(udata) ?: check_values(ibqp, attr, mask, &paths);
	if (err)
		return err;

	mutex_lock(&qp->lock);
	state = mask & IB_QP_STATE ? attr->qp_state : qp->state;
	err = check_transition(qp, attr, mask, state);
	if (!err) {
		softhca_direct_close(qp);
		was_armed = qp->attr.path_mig_state == IB_MIG_ARMED;
		set_values(qp, attr, mask);
		set_paths(qp, attr, mask, &paths);
		softhca_engine_transit(qp, state);
		if (state == IB_QPS_RESET)
			qp->attr = (struct ib_qp_attr){ .cap = qp->attr.cap };
		else if (was_armed && qp->attr.path_mig_state == IB_MIG_MIGRATED)
			softhca_engine_migrate(qp);
	}
	mutex_unlock(&qp->lock);
	return err;
}

static int softhca_query_qp(struct ib_qp *ibqp, struct ib_qp_attr *attr, int mask,
			    struct ib_qp_init_attr *init)
{
	struct softhca_qp *qp = to_qp(ibqp);

	mutex_lock(&qp->lock);
	*attr = qp->attr;
	attr->qp_state = qp->state;
	attr->cur_qp_state = qp->state;
	attr->sq_draining = qp->state == IB_QPS_SQD && qp->req.done != qp->req.started;
	attr->rq_psn = qp->resp.psn;
	attr->sq_psn = qp->req.unused & SOFTHCA_PSN_MASK;
	mutex_unlock(&qp->lock);

	*init = (struct ib_qp_init_attr){
		.event_handler = ibqp->event_handler,
		.qp_context = ibqp->qp_context,
		.send_cq = ibqp->send_cq,
		.recv_cq = ibqp->recv_cq,
		.srq = ibqp->srq,
		.xrcd = qp->xrcd,
		.cap = attr->cap,
		.sq_sig_type = qp->sq.signal_all ? IB_SIGNAL_ALL_WR : IB_SIGNAL_REQ_WR,
		.qp_type = qp->type,
		.port_num = READ_ONCE(qp->port)->number,
	};
	return 0;
}

const struct ib_device_ops softhca_qp_attr_verbs = {
	.modify_qp = softhca_modify_qp,
	.query_qp = softhca_query_qp,
};

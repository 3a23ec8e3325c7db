// SPDX-License-Identifier: GPL-2.0
/* The active side: finding a path, requesting, and taking the answer. */

#include <rdma/ib_cache.h>

#include "cm/id.h"

/* The most that a REQ can ask for. */
#define RETRIES 15

static u32 retry_interval_ms(const struct softhca_cm_id *id)
{
	return DIV_ROUND_UP(id->timeout_ms, RETRIES + 1);
}

static int send_sidr_request(struct softhca_cm_id *id, struct sa_path_rec *path,
			     const struct ib_gid_attr *sgid)
{
	struct ib_cm_sidr_req_param request = {
		.path = path,
		.sgid_attr = sgid,
		.service_id = cpu_to_be64(id->service_id),
		.timeout_ms = retry_interval_ms(id),
		.max_cm_retries = RETRIES,
		.private_data = id->data.bytes,
		.private_data_len = id->data.length,
	};

	return ib_send_cm_sidr_req(id->cm_id, &request);
}

static int send_request(struct softhca_cm_id *id, struct sa_path_rec *path,
			const struct ib_gid_attr *sgid)
{
	/* In units of 4.096 us, as a power of two. */
	u8 interval = order_base_2(retry_interval_ms(id)) + 8;
	struct ib_cm_req_param request = {
		.primary_path = path,
		.ppath_sgid_attr = sgid,
		.service_id = cpu_to_be64(id->service_id),
		.qp_num = id->qp.number,
		.qp_type = id->qp.type,
		.srq = id->qp.srq,
		.starting_psn = id->peer.rq_psn,
		.private_data = id->data.bytes,
		.private_data_len = id->data.length,
		.responder_resources = id->qp.offer.max_dest_rd_atomic,
		.initiator_depth = id->qp.offer.max_rd_atomic,
		.retry_count = id->qp.offer.retry_count,
		.rnr_retry_count = id->qp.offer.rnr_retry,
		.remote_cm_response_timeout = interval,
		.local_cm_response_timeout = interval,
		.max_cm_retries = RETRIES,
	};

	return ib_send_cm_req(id->cm_id, &request);
}

static int send_along(struct softhca_cm_id *id, struct sa_path_rec *path)
{
	const struct ib_gid_attr *sgid;
	int err;

	/* Without it ib_cm would send from any device that has the GID. */
	sgid = rdma_get_gid_attr(id->ibdev, id->port, 0);
	if (IS_ERR(sgid))
		return PTR_ERR(sgid);
	softhca_cm_id_set_path(id, path);
	id->state = SOFTHCA_CM_CONNECTING;
	if (id->qp.type == IB_QPT_UD)
		err = send_sidr_request(id, path, sgid);
	else
		err = send_request(id, path, sgid);
	rdma_put_gid_attr(sgid);
	return err;
}

static void on_path(int status, struct sa_path_rec *path, softhca_path_count count,
		    void *context)
{
	struct softhca_cm_id *id;

	mutex_lock(&softhca_cm_lock);
	id = softhca_cm_id_find(context);
	if (id && id->query) {
		id->query = NULL;
		if (status == -ETIMEDOUT)
			softhca_cm_post(id, SOFTHCA_CM_EVENT_TIMED_OUT, NULL, 0);
		else if (status || !count || send_along(id, path))
			softhca_cm_post(id, SOFTHCA_CM_EVENT_UNREACHABLE, NULL, 0);
	}
	mutex_unlock(&softhca_cm_lock);
}

static int find_path(struct softhca_cm_id *id,
		     const struct softhca_cm_connect_req *req, u16 pkey)
{
	ib_sa_comp_mask mask = IB_SA_PATH_REC_SERVICE_ID | IB_SA_PATH_REC_SGID |
			       IB_SA_PATH_REC_PKEY | IB_SA_PATH_REC_NUMB_PATH |
			       IB_SA_PATH_REC_REVERSIBLE;
	struct sa_path_rec path = {
		.rec_type = SA_PATH_REC_TYPE_IB,
		.service_id = cpu_to_be64(req->service_id),
		.pkey = cpu_to_be16(pkey),
		.numb_path = 1,
		.reversible = 1,
	};
	int result;

	result = rdma_query_gid(id->ibdev, id->port, 0, &path.sgid);
	if (result)
		return result;
	sa_path_set_dlid(&path, req->lid);
	memcpy(path.dgid.raw, req->gid, sizeof(req->gid));
	mask |= req->lid ? IB_SA_PATH_REC_DLID : IB_SA_PATH_REC_DGID;

	result = ib_sa_path_rec_get(&softhca_cm_sa_client, id->ibdev,
				    id->port, &path, mask, id->timeout_ms,
				    GFP_KERNEL, on_path, softhca_cm_context(id),
				    &id->query);
	if (result < 0)
		return result;
	id->query_id = result;
	return 0;
}

int softhca_cm_connect(struct softhca_cm_id *id,
		       const struct softhca_cm_connect_req *req,
		       const struct softhca_cm_qp *qp,
		       const struct softhca_cm_data *data)
{
	u16 pkey;

	if (data->length > (qp->type == IB_QPT_UD ? SOFTHCA_CM_SIDR_REQUEST_DATA :
						    SOFTHCA_CM_CONNECT_DATA))
		return -EMSGSIZE;
	if (ib_get_cached_pkey(id->ibdev, qp->port, req->pkey_index, &pkey) ||
	    !(pkey & 0x7fff))
		return -EINVAL;

	id->port = qp->port;
	id->service_id = req->service_id;
	id->timeout_ms = req->timeout_ms;
	id->qp = *qp;
	id->data = *data;
	return find_path(id, req, pkey);
}

void softhca_cm_on_reply(struct softhca_cm_id *id, const struct ib_cm_event *event)
{
	const struct ib_cm_rep_event_param *reply = &event->param.rep_rcvd;
	struct softhca_cm_peer *peer = &id->peer;

	peer->qp_number = reply->remote_qpn;
	peer->sq_psn = reply->starting_psn;
	peer->max_rd_atomic = min(reply->initiator_depth, id->qp.offer.max_rd_atomic);
	peer->max_dest_rd_atomic = min(reply->responder_resources,
				       id->qp.offer.max_dest_rd_atomic);
	id->state = SOFTHCA_CM_REPLIED;
	softhca_cm_post(id, SOFTHCA_CM_EVENT_REPLY, event->private_data,
			SOFTHCA_CM_ACCEPT_DATA)->peer = *peer;
}

static enum softhca_cm_reason sidr_reason(enum ib_cm_sidr_status status)
{
	switch (status) {
	case IB_SIDR_REJECT:
		return SOFTHCA_CM_REASON_CONSUMER;
	case IB_SIDR_NO_QP:
		return SOFTHCA_CM_REASON_NO_RESOURCES;
	default:
		return SOFTHCA_CM_REASON_NO_LISTENER;
	}
}

void softhca_cm_on_sidr_reply(struct softhca_cm_id *id,
			      const struct ib_cm_event *event)
{
	const struct ib_cm_sidr_rep_event_param *reply = &event->param.sidr_rep_rcvd;
	bool resolved = reply->status == IB_SIDR_SUCCESS;
	struct softhca_cm_event *posted;

	posted = softhca_cm_post(id, resolved ? SOFTHCA_CM_EVENT_RESOLVED :
						SOFTHCA_CM_EVENT_REJECTED,
				 event->private_data, SOFTHCA_CM_SIDR_REPLY_DATA);
	if (!resolved) {
		posted->reason = sidr_reason(reply->status);
		return;
	}
	posted->peer = id->peer;
	posted->peer.qp_number = reply->qpn;
	posted->peer.qkey = reply->qkey;
}

int softhca_cm_establish(struct softhca_cm_id *id)
{
	int err = softhca_cm_id_expect(id, SOFTHCA_CM_REPLIED);

	if (err)
		return err;
	err = ib_send_cm_rtu(id->cm_id, NULL, 0);
	if (!err)
		id->state = SOFTHCA_CM_ESTABLISHED;
	return softhca_cm_send_result(err);
}

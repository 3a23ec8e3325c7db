// SPDX-License-Identifier: GPL-2.0
/* The passive side: listening, the backlog, and accepting. */

#include "cm/id.h"

/* Leaves the id that was listened on in @req. */
int softhca_cm_listen(struct softhca_cm_id *id, struct softhca_cm_listen_req *req)
{
	__be64 service_id = cpu_to_be64(req->service_id);
	int err;

	if ((service_id & IB_SERVICE_ID_AGN_MASK) == IB_CM_ASSIGN_SERVICE_ID)
		return -EADDRNOTAVAIL;
	if (req->service_id == SOFTHCA_CM_ANY_SERVICE)
		service_id = IB_CM_ASSIGN_SERVICE_ID;

	id->qp.type = req->qp_type;
	id->room = req->backlog;

	err = ib_cm_listen(id->cm_id, service_id);
	if (err)
		return err == -EBUSY ? -EADDRINUSE : err;
	id->service_id = be64_to_cpu(id->cm_id->service_id);
	req->service_id = id->service_id;
	return 0;
}

/* The result makes ib_cm destroy @cm_id. */
static int refuse(struct ib_cm_id *cm_id, bool sidr, enum ib_cm_rej_reason reason)
{
	struct ib_cm_sidr_rep_param reply = {
		.status = reason == IB_CM_REJ_NO_RESOURCES ? IB_SIDR_NO_QP :
							     IB_SIDR_UNSUPPORTED,
	};

	if (sidr)
		ib_send_cm_sidr_rep(cm_id, &reply);
	else
		ib_send_cm_rej(cm_id, reason, NULL, 0, NULL, 0);
	return -ECONNREFUSED;
}

static void record_peer(struct softhca_cm_id *id,
			const struct ib_cm_req_event_param *req)
{
	struct softhca_cm_peer *peer = &id->peer;

	softhca_cm_id_set_path(id, req->primary_path);
	peer->qp_number = req->remote_qpn;
	peer->sq_psn = req->starting_psn;
	peer->max_rd_atomic = min_t(u8, req->initiator_depth, SOFTHCA_MAX_RD_ATOMIC);
	peer->max_dest_rd_atomic = min_t(u8, req->responder_resources,
					 SOFTHCA_MAX_RD_ATOMIC);
}

/* @listener is NULL if it is being closed. */
int softhca_cm_on_request(struct softhca_cm_id *listener, struct ib_cm_id *cm_id,
			  const struct ib_cm_event *event)
{
	bool sidr = event->event == IB_CM_SIDR_REQ_RECEIVED;
	enum ib_qp_type type = sidr ? IB_QPT_UD : event->param.req_rcvd.qp_type;
	struct softhca_cm_id *id;

	if (!listener)
		return refuse(cm_id, sidr, IB_CM_REJ_INVALID_SERVICE_ID);
	if (type != listener->qp.type)
		return refuse(cm_id, sidr, IB_CM_REJ_INVALID_TRANSPORT_TYPE);
	if (!listener->room)
		return refuse(cm_id, sidr, IB_CM_REJ_NO_RESOURCES);
	id = softhca_cm_id_create(listener->ibdev, SOFTHCA_CM_REQUESTED);
	if (IS_ERR(id))
		return refuse(cm_id, sidr, IB_CM_REJ_NO_RESOURCES);

	id->cm_id = cm_id;
	cm_id->context = softhca_cm_context(id);
	id->service_id = listener->service_id;
	id->port = sidr ? event->param.sidr_req_rcvd.port : event->param.req_rcvd.port;
	id->qp.type = type;
	id->data.length = sidr ? SOFTHCA_CM_SIDR_REQUEST_DATA : SOFTHCA_CM_CONNECT_DATA;
	memcpy(id->data.bytes, event->private_data, id->data.length);
	if (!sidr)
		record_peer(id, &event->param.req_rcvd);

	id->listener = listener;
	listener->room--;
	list_add_tail(&id->request_node, &listener->requests);
	softhca_cm_file_wake(listener->file);
	return 0;
}

int softhca_cm_take(struct softhca_cm_id *listener, struct softhca_cm_file *file)
{
	struct softhca_cm_event *event;
	struct softhca_cm_id *id;
	int err;

	err = softhca_cm_id_expect(listener, SOFTHCA_CM_LISTENING);
	if (err)
		return err;
	id = list_first_entry_or_null(&listener->requests, struct softhca_cm_id,
				      request_node);
	if (!id)
		return -EAGAIN;

	softhca_cm_id_dequeue(id);
	id->file = file;
	file->id = id;
	event = softhca_cm_post(id, SOFTHCA_CM_EVENT_REQUEST, id->data.bytes,
				id->data.length);
	if (id->qp.type != IB_QPT_UD)
		event->peer = id->peer;
	return 0;
}

static int accept_sidr(struct softhca_cm_id *id, const struct softhca_cm_qp *qp,
		       const struct softhca_cm_data *data)
{
	struct ib_cm_sidr_rep_param reply = {
		.status = IB_SIDR_SUCCESS,
		.qp_num = qp->number,
		.qkey = qp->qkey,
		.private_data = data->bytes,
		.private_data_len = data->length,
	};
	int err;

	if (data->length > SOFTHCA_CM_SIDR_REPLY_DATA)
		return -EMSGSIZE;
	err = ib_send_cm_sidr_rep(id->cm_id, &reply);
	if (!err)
		softhca_cm_finish(id);
	return err;
}

static int accept_connection(struct softhca_cm_id *id, const struct softhca_cm_qp *qp,
			     const struct softhca_cm_data *data)
{
	struct ib_cm_rep_param reply = {
		.qp_num = qp->number,
		.starting_psn = id->peer.rq_psn,
		.private_data = data->bytes,
		.private_data_len = data->length,
		.responder_resources = qp->offer.max_dest_rd_atomic,
		.initiator_depth = qp->offer.max_rd_atomic,
		.rnr_retry_count = qp->offer.rnr_retry,
		.srq = qp->srq,
	};
	int err;

	if (data->length > SOFTHCA_CM_ACCEPT_DATA)
		return -EMSGSIZE;
	if (qp->offer.max_rd_atomic > id->peer.max_rd_atomic)
		return -EINVAL;
	err = ib_send_cm_rep(id->cm_id, &reply);
	if (!err)
		id->state = SOFTHCA_CM_ACCEPTED;
	return softhca_cm_send_result(err);
}

int softhca_cm_accept(struct softhca_cm_id *id, const struct softhca_cm_qp *qp,
		      const struct softhca_cm_data *data)
{
	int err = softhca_cm_id_expect(id, SOFTHCA_CM_REQUESTED);

	if (err)
		return err;
	if (qp->type != id->qp.type)
		return -EPROTOTYPE;
	if (qp->type == IB_QPT_UD)
		return accept_sidr(id, qp, data);
	return accept_connection(id, qp, data);
}

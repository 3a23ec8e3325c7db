// SPDX-License-Identifier: GPL-2.0
/* The uverbs methods of SOFTHCA_OBJECT_CM: each checks its input, then acts. */

#define UVERBS_MODULE_NAME softhca
#include <rdma/uverbs_named_ioctl.h>

#include "cm/cm.h"
#include "cm/id.h"
#include "objects/context.h"

#define MAX_RETRY_COUNT 7

static struct softhca_cm_file *file_of(struct uverbs_attr_bundle *attrs, u16 attr)
{
	return container_of(uverbs_attr_get_uobject(attrs, attr),
			    struct softhca_cm_file, uobject);
}

static bool is_supported(enum ib_qp_type type)
{
	return type == IB_QPT_RC || type == IB_QPT_UC || type == IB_QPT_UD;
}

static int check_service(u64 service_id)
{
	u64 range = service_id & SOFTHCA_CM_RESERVED_MASK;

	if (range == SOFTHCA_CM_RESERVED_RDMA_CM || range == SOFTHCA_CM_RESERVED_IPOIB)
		return -EACCES;
	return 0;
}

static int get_data(struct uverbs_attr_bundle *attrs, struct softhca_cm_data *data)
{
	int length = uverbs_attr_get_len(attrs, SOFTHCA_ATTR_CM_DATA);

	memset(data, 0, sizeof(*data));
	if (length <= 0)
		return 0;
	if (length > sizeof(data->bytes))
		return -EMSGSIZE;
	data->length = length;
	return uverbs_copy_from(&data->bytes, attrs, SOFTHCA_ATTR_CM_DATA);
}

static int get_qp(struct uverbs_attr_bundle *attrs,
		  const struct softhca_cm_offer *offer, struct softhca_cm_qp *qp)
{
	struct ib_qp *ibqp = uverbs_attr_get_obj(attrs, SOFTHCA_ATTR_CM_QP);
	struct ib_qp_init_attr init_attr = {};
	struct ib_qp_attr attr = {};
	int err;

	if (offer->max_rd_atomic > SOFTHCA_MAX_RD_ATOMIC ||
	    offer->max_dest_rd_atomic > SOFTHCA_MAX_RD_ATOMIC ||
	    offer->retry_count > MAX_RETRY_COUNT ||
	    offer->rnr_retry > MAX_RETRY_COUNT || offer->reserved)
		return -EINVAL;
	if (!is_supported(ibqp->qp_type))
		return -EPROTOTYPE;
	err = ib_query_qp(ibqp, &attr, IB_QP_QKEY | IB_QP_PORT, &init_attr);

	qp->type = ibqp->qp_type;
	qp->number = ibqp->qp_num;
	qp->qkey = attr.qkey;
	qp->srq = ibqp->srq;
	qp->port = attr.port_num ?: 1;
	qp->offer = *offer;
	return err;
}

/* From here on, ib_uverbs closes the file if the method fails. */
static struct softhca_cm_file *new_file(struct uverbs_attr_bundle *attrs)
{
	struct softhca_cm_file *file = file_of(attrs, SOFTHCA_ATTR_CM_NEW_ID);

	if (!(to_context(file->uobject.context)->features & SOFTHCA_FEATURE_CM))
		return ERR_PTR(-EOPNOTSUPP);
	softhca_cm_file_init(file);
	uverbs_finalize_uobj_create(attrs, SOFTHCA_ATTR_CM_NEW_ID);
	return file;
}

static int UVERBS_HANDLER(SOFTHCA_METHOD_CM_LISTEN)(struct uverbs_attr_bundle *attrs)
{
	struct softhca_cm_file *file = new_file(attrs);
	struct softhca_cm_listen_req req;
	struct softhca_cm_id *id;
	int err;

	if (IS_ERR(file))
		return PTR_ERR(file);
	err = uverbs_copy_from_or_zero(&req, attrs, SOFTHCA_ATTR_CM_REQUEST);
	if (err)
		return err;
	if (!req.backlog || req.backlog > SOFTHCA_CM_MAX_BACKLOG ||
	    memchr_inv(req.reserved, 0, sizeof(req.reserved)))
		return -EINVAL;
	if (!is_supported(req.qp_type))
		return -EPROTOTYPE;
	err = check_service(req.service_id);
	if (err)
		return err;

	mutex_lock(&softhca_cm_lock);
	id = softhca_cm_id_open(file, SOFTHCA_CM_LISTENING, softhca_cm_handler);
	err = PTR_ERR_OR_ZERO(id) ?: softhca_cm_listen(id, &req);
	mutex_unlock(&softhca_cm_lock);
	if (err || !uverbs_attr_is_valid(attrs, SOFTHCA_ATTR_CM_SERVICE_ID))
		return err;
	return uverbs_copy_to(attrs, SOFTHCA_ATTR_CM_SERVICE_ID, &req.service_id,
			      sizeof(req.service_id));
}

static int UVERBS_HANDLER(SOFTHCA_METHOD_CM_TAKE)(struct uverbs_attr_bundle *attrs)
{
	struct softhca_cm_file *file = new_file(attrs);
	int err;

	if (IS_ERR(file))
		return PTR_ERR(file);
	mutex_lock(&softhca_cm_lock);
	err = softhca_cm_take(file_of(attrs, SOFTHCA_ATTR_CM_ID)->id, file);
	mutex_unlock(&softhca_cm_lock);
	return err;
}

static int check_connect(struct ib_device *ibdev, u8 port_num,
			 const struct softhca_cm_connect_req *req)
{
	bool has_gid = memchr_inv(req->gid, 0, sizeof(req->gid));
	struct ib_port_attr port;
	int err;

	if (has_gid == !!req->lid || req->lid >= be16_to_cpu(IB_MULTICAST_LID_BASE) ||
	    !req->timeout_ms || req->timeout_ms > SOFTHCA_CM_MAX_TIMEOUT_MS)
		return -EINVAL;
	err = check_service(req->service_id) ?:
	      ib_query_port(ibdev, port_num, &port);
	if (err)
		return err;
	return port.state == IB_PORT_ACTIVE ? 0 : -ENETDOWN;
}

static int UVERBS_HANDLER(SOFTHCA_METHOD_CM_CONNECT)(struct uverbs_attr_bundle *attrs)
{
	struct softhca_cm_file *file = new_file(attrs);
	struct softhca_cm_connect_req req;
	struct softhca_cm_id *id;
	struct softhca_cm_data data;
	struct softhca_cm_qp qp;
	int err;

	if (IS_ERR(file))
		return PTR_ERR(file);
	err = uverbs_copy_from_or_zero(&req, attrs, SOFTHCA_ATTR_CM_REQUEST) ?:
	      get_data(attrs, &data) ?:
	      get_qp(attrs, &req.offer, &qp) ?:
	      check_connect(file->uobject.context->device, qp.port, &req);
	if (err)
		return err;

	mutex_lock(&softhca_cm_lock);
	id = softhca_cm_id_open(file, SOFTHCA_CM_FINDING_PATH, softhca_cm_handler);
	err = PTR_ERR_OR_ZERO(id) ?: softhca_cm_connect(id, &req, &qp, &data);
	mutex_unlock(&softhca_cm_lock);
	return err;
}

static int UVERBS_HANDLER(SOFTHCA_METHOD_CM_ACCEPT)(struct uverbs_attr_bundle *attrs)
{
	struct softhca_cm_offer offer;
	struct softhca_cm_data data;
	struct softhca_cm_qp qp;
	int err;

	err = uverbs_copy_from_or_zero(&offer, attrs, SOFTHCA_ATTR_CM_REQUEST) ?:
	      get_data(attrs, &data) ?:
	      get_qp(attrs, &offer, &qp);
	if (err)
		return err;

	mutex_lock(&softhca_cm_lock);
	err = softhca_cm_accept(file_of(attrs, SOFTHCA_ATTR_CM_ID)->id, &qp, &data);
	mutex_unlock(&softhca_cm_lock);
	return err;
}

static int UVERBS_HANDLER(SOFTHCA_METHOD_CM_ESTABLISH)(struct uverbs_attr_bundle *attrs)
{
	int err;

	mutex_lock(&softhca_cm_lock);
	err = softhca_cm_establish(file_of(attrs, SOFTHCA_ATTR_CM_ID)->id);
	mutex_unlock(&softhca_cm_lock);
	return err;
}

static int end_with_data(struct uverbs_attr_bundle *attrs,
			 int (*end)(struct softhca_cm_id *id,
				    const struct softhca_cm_data *data))
{
	struct softhca_cm_data data;
	int err;

	err = get_data(attrs, &data);
	if (err)
		return err;
	mutex_lock(&softhca_cm_lock);
	err = end(file_of(attrs, SOFTHCA_ATTR_CM_ID)->id, &data);
	mutex_unlock(&softhca_cm_lock);
	return err;
}

static int UVERBS_HANDLER(SOFTHCA_METHOD_CM_REJECT)(struct uverbs_attr_bundle *attrs)
{
	return end_with_data(attrs, softhca_cm_reject);
}

static int UVERBS_HANDLER(SOFTHCA_METHOD_CM_DISCONNECT)(struct uverbs_attr_bundle *attrs)
{
	return end_with_data(attrs, softhca_cm_disconnect);
}

static void destroy_file(struct ib_uobject *uobject, enum rdma_remove_reason why)
{
	softhca_cm_file_close(container_of(uobject, struct softhca_cm_file, uobject));
}

#define ID_ATTR UVERBS_ATTR_FD(SOFTHCA_ATTR_CM_ID, SOFTHCA_OBJECT_CM, \
			       UVERBS_ACCESS_READ, UA_MANDATORY)
#define NEW_ID_ATTR UVERBS_ATTR_FD(SOFTHCA_ATTR_CM_NEW_ID, SOFTHCA_OBJECT_CM, \
				   UVERBS_ACCESS_NEW, UA_MANDATORY)
#define QP_ATTR UVERBS_ATTR_IDR(SOFTHCA_ATTR_CM_QP, UVERBS_OBJECT_QP, \
				UVERBS_ACCESS_READ, UA_MANDATORY)
#define DATA_ATTR UVERBS_ATTR_PTR_IN(SOFTHCA_ATTR_CM_DATA, UVERBS_ATTR_MIN_SIZE(0), \
				     UA_OPTIONAL)
/* A request may be short or long, as abi.h describes. */
#define REQUEST_ATTR(name) UVERBS_ATTR_PTR_IN(SOFTHCA_ATTR_CM_REQUEST, \
					      UVERBS_ATTR_SIZE(0, sizeof(struct name)), \
					      UA_MANDATORY, .zero_trailing = 1)

DECLARE_UVERBS_NAMED_METHOD(SOFTHCA_METHOD_CM_LISTEN, NEW_ID_ATTR,
			    REQUEST_ATTR(softhca_cm_listen_req),
			    UVERBS_ATTR_PTR_OUT(SOFTHCA_ATTR_CM_SERVICE_ID,
						UVERBS_ATTR_TYPE(u64), UA_OPTIONAL));
DECLARE_UVERBS_NAMED_METHOD(SOFTHCA_METHOD_CM_TAKE, ID_ATTR, NEW_ID_ATTR);
DECLARE_UVERBS_NAMED_METHOD(SOFTHCA_METHOD_CM_CONNECT, NEW_ID_ATTR, QP_ATTR,
			    REQUEST_ATTR(softhca_cm_connect_req), DATA_ATTR);
DECLARE_UVERBS_NAMED_METHOD(SOFTHCA_METHOD_CM_ACCEPT, ID_ATTR, QP_ATTR,
			    REQUEST_ATTR(softhca_cm_offer), DATA_ATTR);
DECLARE_UVERBS_NAMED_METHOD(SOFTHCA_METHOD_CM_ESTABLISH, ID_ATTR);
DECLARE_UVERBS_NAMED_METHOD(SOFTHCA_METHOD_CM_REJECT, ID_ATTR, DATA_ATTR);
DECLARE_UVERBS_NAMED_METHOD(SOFTHCA_METHOD_CM_DISCONNECT, ID_ATTR, DATA_ATTR);

DECLARE_UVERBS_NAMED_OBJECT(SOFTHCA_OBJECT_CM,
			    UVERBS_TYPE_ALLOC_FD(sizeof(struct softhca_cm_file),
						 destroy_file, &softhca_cm_fops,
						 "[softhca_cm]", O_RDONLY | O_NONBLOCK),
			    &UVERBS_METHOD(SOFTHCA_METHOD_CM_LISTEN),
			    &UVERBS_METHOD(SOFTHCA_METHOD_CM_TAKE),
			    &UVERBS_METHOD(SOFTHCA_METHOD_CM_CONNECT),
			    &UVERBS_METHOD(SOFTHCA_METHOD_CM_ACCEPT),
			    &UVERBS_METHOD(SOFTHCA_METHOD_CM_ESTABLISH),
			    &UVERBS_METHOD(SOFTHCA_METHOD_CM_REJECT),
			    &UVERBS_METHOD(SOFTHCA_METHOD_CM_DISCONNECT));

const struct uapi_definition softhca_cm_uapi[] = {
	UAPI_DEF_CHAIN_OBJ_TREE_NAMED(SOFTHCA_OBJECT_CM),
	{}
};

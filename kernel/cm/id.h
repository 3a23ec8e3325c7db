/* SPDX-License-Identifier: GPL-2.0 */
/*
 * An id, and the file through which user space holds it. Either may exist
 * without the other: a request has no file until it is taken, and a file
 * outlives its HCA.
 *
 * softhca_cm_lock guards all ids and files. The callbacks of ib_cm and ib_sa
 * take it, so it is never held while waiting for those, nor for user memory.
 * Their context is the id's key and not its address, because both can still
 * call back after they have been told to stop.
 */
#ifndef SOFTHCA_CM_ID_H
#define SOFTHCA_CM_ID_H

#include <rdma/ib_cm.h>
#include <softhca/cm.h>

/* The longest life: REQUEST, ESTABLISHED, and the event that finishes it. */
#define SOFTHCA_CM_EVENTS 3

enum softhca_cm_state {
	SOFTHCA_CM_LISTENING,
	SOFTHCA_CM_FINDING_PATH,
	SOFTHCA_CM_CONNECTING,		/* waits for the peer's answer */
	SOFTHCA_CM_REPLIED,		/* waits for ESTABLISH */
	SOFTHCA_CM_REQUESTED,		/* waits for TAKE, then for ACCEPT */
	SOFTHCA_CM_ACCEPTED,		/* waits for the peer's RTU */
	SOFTHCA_CM_ESTABLISHED,
	SOFTHCA_CM_DISCONNECTING,
	SOFTHCA_CM_FINISHED,
};

struct softhca_cm_data {
	u8 length;
	u8 bytes[SOFTHCA_CM_MAX_DATA];
};

/* What the peer is told of a local QP. An id holds no reference to it. */
struct softhca_cm_qp {
	enum ib_qp_type type;
	u32 number;
	u32 qkey;
	bool srq;
	u8 port;
	struct softhca_cm_offer offer;
};

struct softhca_cm_file {
	struct ib_uobject uobject;
	struct softhca_cm_id *id;
	wait_queue_head_t wait;
	bool finished;
	u8 posted;
	u8 read;
	struct softhca_cm_event events[SOFTHCA_CM_EVENTS];
};

struct softhca_cm_id {
	u32 key;
	enum softhca_cm_state state;
	struct ib_device *ibdev;
	struct softhca_cm_device *device;
	struct list_head node;		/* in the device's ids */
	struct ib_cm_id *cm_id;
	struct softhca_cm_file *file;
	u64 service_id;
	u8 port;
	struct softhca_cm_qp qp;
	struct softhca_cm_peer peer;
	struct softhca_cm_data data;	/* of the request, sent or received */

	/* A listener's requests, oldest first, and a request's place there. */
	struct list_head requests;
	u32 room;
	struct softhca_cm_id *listener;
	struct list_head request_node;

	/* The active side: */
	u32 timeout_ms;
	struct ib_sa_query *query;	/* until its callback runs */
	int query_id;
};

extern struct mutex softhca_cm_lock;
extern struct ib_sa_client softhca_cm_sa_client;
extern const struct file_operations softhca_cm_fops;

static inline void *softhca_cm_context(const struct softhca_cm_id *id)
{
	return (void *)(unsigned long)id->key;
}

/* These take the lock. Closing a file ends its id, and waits for ib_cm. */
void softhca_cm_file_close(struct softhca_cm_file *file);
int softhca_cm_handler(struct ib_cm_id *cm_id, const struct ib_cm_event *event);

/* All the rest need it held. */
struct softhca_cm_id *softhca_cm_id_create(struct ib_device *ibdev,
					   enum softhca_cm_state state);
/* The id of @file, with a new ib_cm id. If that fails, close the file. */
struct softhca_cm_id *softhca_cm_id_open(struct softhca_cm_file *file,
					 enum softhca_cm_state state, ib_cm_handler handler);
struct softhca_cm_id *softhca_cm_id_find(void *context);
/* Free a request that was never taken. Its ib_cm id is left to the caller. */
void softhca_cm_id_discard(struct softhca_cm_id *id);
void softhca_cm_id_dequeue(struct softhca_cm_id *request);
int softhca_cm_id_expect(const struct softhca_cm_id *id,
			 enum softhca_cm_state state);
void softhca_cm_id_set_path(struct softhca_cm_id *id, struct sa_path_rec *path);

void softhca_cm_file_init(struct softhca_cm_file *file);
void softhca_cm_file_wake(struct softhca_cm_file *file);
/* The result, zeroed but for what is passed, can be added to until unlocking. */
struct softhca_cm_event *softhca_cm_post(struct softhca_cm_id *id,
					 enum softhca_cm_event_type type,
					 const void *data, u8 length);
void softhca_cm_finish(struct softhca_cm_id *id);

int softhca_cm_listen(struct softhca_cm_id *id, struct softhca_cm_listen_req *req);
int softhca_cm_on_request(struct softhca_cm_id *listener, struct ib_cm_id *cm_id,
			  const struct ib_cm_event *event);
int softhca_cm_take(struct softhca_cm_id *listener, struct softhca_cm_file *file);
int softhca_cm_accept(struct softhca_cm_id *id, const struct softhca_cm_qp *qp,
		      const struct softhca_cm_data *data);

int softhca_cm_connect(struct softhca_cm_id *id,
		       const struct softhca_cm_connect_req *req,
		       const struct softhca_cm_qp *qp,
		       const struct softhca_cm_data *data);
void softhca_cm_on_reply(struct softhca_cm_id *id, const struct ib_cm_event *event);
void softhca_cm_on_sidr_reply(struct softhca_cm_id *id,
			      const struct ib_cm_event *event);
int softhca_cm_establish(struct softhca_cm_id *id);

int softhca_cm_reject(struct softhca_cm_id *id, const struct softhca_cm_data *data);
int softhca_cm_disconnect(struct softhca_cm_id *id,
			  const struct softhca_cm_data *data);

/* ib_cm says EINVAL if the peer has ended an id and the event is on its way. */
static inline int softhca_cm_send_result(int err)
{
	return err == -EINVAL ? -ENOTCONN : err;
}

#endif /* SOFTHCA_CM_ID_H */

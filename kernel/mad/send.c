// SPDX-License-Identifier: GPL-2.0
/* The MAD layer: send buffers, their timeouts and retries, and what answers them. */

#include <linux/jhash.h>
#include <linux/slab.h>

#include "fabric/forward.h"
#include "mad/rmpp.h"
#include "mad/send.h"

/* RMPP buffers live as long as their receiver likes, so they are rationed. */
#define MAX_RMPP_BUFFERS 256
#define MAX_RMPP_BYTES SZ_16M

enum send_state {
	SEND_IDLE,		/* its creator's */
	SEND_READY,		/* has something to transmit */
	SEND_WAITING,		/* until ->deadline */
	SEND_CANCELED,
};

struct send {
	struct softhca_mad_buffer buffer;
	struct softhca_manager *manager;
	struct softhca_port *port;	/* gone, once the buffer is flushed */
	struct list_head node;
	enum send_state state;
	unsigned long deadline;
	unsigned int retries_left;
	bool segmented;
	struct softhca_rmpp rmpp;
	/* What responses are matched with, and the contents as mapped. */
	struct ib_mad_hdr header;
	u32 hash;
	u32 length;
	u8 mad[] __aligned(8);
};

static struct send *to_send(struct softhca_mad_buffer *buffer)
{
	struct send *send = container_of(buffer, struct send, buffer);

	lockdep_assert_held(&send->manager->subnet->lock);
	return send;
}

static struct send *allocate(struct softhca_port *port, u32 length)
{
	struct send *send = kvzalloc(struct_size(send, mad, length), GFP_KERNEL | __GFP_NOWARN);

	if (send) {
		send->buffer.mad = send->mad;
		send->manager = softhca_manager_of(port);
		send->port = port;
		send->length = length;
	}
	return send;
}

struct softhca_mad_buffer *softhca_mad_create(struct softhca_port *port)
{
	struct send *send = allocate(port, IB_MGMT_MAD_SIZE);

	return send ? &send->buffer : ERR_PTR(-ENOMEM);
}

struct softhca_mad_buffer *softhca_mad_create_rmpp(struct softhca_port *port,
						   u32 header_length, u32 data_length)
{
	size_t length = max_t(size_t, (size_t)header_length + data_length, IB_MGMT_MAD_SIZE);
	struct softhca_manager *manager = softhca_manager_of(port);
	struct send *send;

	lockdep_assert_held(&manager->subnet->lock);

	if (header_length < IB_MGMT_RMPP_HDR || header_length >= IB_MGMT_MAD_SIZE)
		return ERR_PTR(-EINVAL);
	if (manager->sends.rmpp_buffers == MAX_RMPP_BUFFERS ||
	    manager->sends.rmpp_bytes + length > MAX_RMPP_BYTES)
		return ERR_PTR(-ENOBUFS);

	send = allocate(port, length);
	if (!send)
		return ERR_PTR(-ENOMEM);

	send->segmented = true;
	send->rmpp.header_length = header_length;
	send->rmpp.data_length = data_length;
	manager->sends.rmpp_buffers++;
	manager->sends.rmpp_bytes += length;
	return &send->buffer;
}

void softhca_mad_free(struct softhca_mad_buffer *buffer)
{
	struct send *send = to_send(buffer);

	if (WARN_ON_ONCE(send->state != SEND_IDLE))
		return;

	if (send->segmented) {
		send->manager->sends.rmpp_buffers--;
		send->manager->sends.rmpp_bytes -= send->length;
	}
	kvfree(send);
}

static void map(struct send *send)
{
	memcpy(&send->header, send->mad, sizeof(send->header));
	send->hash = jhash(send->mad, send->length, 0);
}

/* Whether the buffer is as it was when mapped. */
static bool unmap(struct send *send)
{
	return jhash(send->mad, send->length, 0) == send->hash;
}

static void finish(struct send *send, int status, const struct ib_mad *response)
{
	list_del(&send->node);
	send->state = SEND_IDLE;

	if (!unmap(send)) {
		softhca_mad_count(send->manager, SOFTHCA_MAD_BUFFERS_CHANGED);
		status = -ESTALE;
		response = NULL;
	}

	if (send->buffer.done)
		send->buffer.done(&send->buffer, status, response);
	else
		softhca_mad_free(&send->buffer);
}

static void set_state_and_run(struct send *send, enum send_state state)
{
	send->state = state;
	mod_delayed_work(send->manager->wq, &send->manager->sends.work, 0);
}

static int check(const struct send *send)
{
	const struct softhca_mad_address *to = &send->buffer.to;
	const struct ib_mad_hdr *header = send->buffer.mad;
	bool directed = to->lid == SOFTHCA_PERMISSIVE_LID;

	if (send->state != SEND_IDLE)
		return -EBUSY;
	if (header->base_version != IB_MGMT_BASE_VERSION ||
	    softhca_mad_is_subnet_class(header->mgmt_class) != (to->qpn == 0))
		return -EINVAL;
	if (directed ? to->qpn || !to->exit || to->exit > send->port->node->port_count :
		       !to->lid || to->lid >= SOFTHCA_UNICAST_LIDS)
		return -EINVAL;
	/* Only responses are segmented, and ACKs must be waited for. */
	if (send->segmented ? !send->buffer.timeout_ms || !ib_response_mad(header) :
			      send->buffer.timeout_ms && ib_response_mad(header))
		return -EINVAL;
	return softhca_port_is_up(send->port) ? 0 : -ENETDOWN;
}

int softhca_mad_post(struct softhca_mad_buffer *buffer, struct softhca_mad_buffer **bad)
{
	for (; buffer; buffer = buffer->next) {
		struct send *send = to_send(buffer);
		struct ib_mad_hdr *header = buffer->mad;
		int err = check(send);

		if (err) {
			*bad = buffer;
			return err;
		}

		if (send->segmented)
			softhca_rmpp_start(&send->rmpp, buffer->mad);
		else if (buffer->timeout_ms)
			header->tid = cpu_to_be64(++send->manager->sends.last_tid);
		map(send);

		send->retries_left = buffer->retries;
		list_add_tail(&send->node, &send->manager->sends.posted);
		set_state_and_run(send, SEND_READY);
	}
	return 0;
}

void softhca_mad_post_and_forget(struct softhca_mad_buffer *buffer)
{
	struct softhca_mad_buffer *bad;

	if (softhca_mad_post(buffer, &bad)) {
		softhca_mad_count(to_send(bad)->manager, SOFTHCA_MAD_DROP_MALFORMED);
		softhca_mad_free(bad);
	}
}

static bool is_undecided(const struct send *send)
{
	return send->state == SEND_READY || send->state == SEND_WAITING;
}

int softhca_mad_cancel(struct softhca_mad_buffer *buffer)
{
	struct send *send = to_send(buffer);

	if (!is_undecided(send))
		return -EINVAL;

	set_state_and_run(send, SEND_CANCELED);
	return 0;
}

int softhca_mad_modify(struct softhca_mad_buffer *buffer, unsigned int timeout_ms)
{
	struct send *send = to_send(buffer);

	if (!is_undecided(send) || !timeout_ms || !buffer->timeout_ms)
		return -EINVAL;

	buffer->timeout_ms = timeout_ms;
	send->deadline = jiffies + msecs_to_jiffies(timeout_ms);
	set_state_and_run(send, send->state);
	return 0;
}

void softhca_mad_flush(struct softhca_port *port)
{
	struct softhca_manager *manager = softhca_manager_of(port);
	struct send *send, *next;

	lockdep_assert_held(&manager->subnet->lock);

	list_for_each_entry_safe(send, next, &manager->sends.posted, node) {
		if (send->port == port)
			finish(send, -ECANCELED, NULL);
	}
}

/* Running out of memory here is one more way for a packet to be lost. */
static void transmit(const struct send *send, const void *mad)
{
	struct softhca_packet *request = send->manager->sends.request;
	struct softhca_port *port = send->port;
	const struct softhca_mad_address *to = &send->buffer.to;
	struct softhca_packet *packet;
	union ib_gid own;

	packet = softhca_packet_alloc(IB_MGMT_MAD_SIZE, GFP_KERNEL);
	if (!packet) {
		softhca_mad_count(send->manager, SOFTHCA_MAD_DROP_OVERLOAD);
		return;
	}

	memcpy(packet->data, mad, IB_MGMT_MAD_SIZE);
	packet->hdr.service = SOFTHCA_SERVICE_UD;
	packet->hdr.op = SOFTHCA_PKT_SEND;
	packet->hdr.flags = SOFTHCA_PKT_FIRST | SOFTHCA_PKT_LAST;
	packet->hdr.slid = send->port->lid;
	packet->hdr.dlid = to->lid;
	packet->hdr.sl = to->sl;
	packet->hdr.dest_qp = to->qpn;

	if (to->qpn) {
		packet->hdr.src_qp = 1;
		packet->hdr.pkey = to->pkey;
		packet->hdr.qkey = IB_QP1_QKEY;
	} else {
		packet->hdr.vl = SOFTHCA_MANAGEMENT_VL;
		packet->hdr.pkey = IB_DEFAULT_PKEY_FULL;
	}

	if (to->global && !softhca_port_gid(send->port, 0, &own))
		softhca_packet_set_grh(packet, &own, &to->gid, 0, 0, U8_MAX);

	softhca_mad_count(send->manager, SOFTHCA_MAD_SENT);
	/* A directed route keeps its sender's credit from hop to hop, and back. */
	if (to->lid == SOFTHCA_PERMISSIVE_LID) {
		port = softhca_node_port(port->node, to->exit);
		if (request && request->credits)
			softhca_packet_charge(packet, request->credits);
	}
	softhca_fabric_send(port, packet, send->manager->sends.run);
}

/*
 * A reply leaves before its request gives the sender's credit back. Left to the worker,
 * replies could pile up, and then overflow their receiver all at once.
 */
void softhca_mad_send(struct softhca_port *port, const struct softhca_mad_address *to,
		      const void *mad)
{
	struct send send = {
		.buffer = { .to = *to, .mad = (void *)mad },
		.manager = softhca_manager_of(port),
		.port = port,
	};

	if (check(&send))
		softhca_mad_count(send.manager, SOFTHCA_MAD_DROP_MALFORMED);
	else
		transmit(&send, mad);
}

static void abort_transfer(struct send *send, u8 rmpp_status, int status)
{
	struct ib_rmpp_mad abort;

	softhca_rmpp_make_abort(&abort, &send->header, rmpp_status);
	transmit(send, &abort);
	softhca_mad_count(send->manager, SOFTHCA_MAD_RMPP_ABORTS);
	finish(send, status, NULL);
}

/* Do what is due. Returns false if that completed the buffer. */
static bool advance(struct send *send)
{
	struct ib_rmpp_mad segment;

	if (send->state == SEND_CANCELED) {
		finish(send, -ECANCELED, NULL);
		return false;
	}

	if (send->state == SEND_WAITING) {
		if (time_before(jiffies, send->deadline))
			return true;

		if (!send->retries_left) {
			softhca_mad_count(send->manager, SOFTHCA_MAD_TIMEOUTS);
			if (send->segmented)
				abort_transfer(send, IB_MGMT_RMPP_STATUS_TMR, -ETIMEDOUT);
			else
				finish(send, -ETIMEDOUT, NULL);
			return false;
		}
		send->retries_left--;
		softhca_mad_count(send->manager, SOFTHCA_MAD_RETRIES);
		softhca_rmpp_rewind(&send->rmpp);
	}

	if (send->segmented) {
		while (softhca_rmpp_next(&send->rmpp, send->mad, &segment)) {
			transmit(send, &segment);
			cond_resched();
		}
	} else {
		transmit(send, send->mad);
	}

	if (!send->buffer.timeout_ms) {
		finish(send, 0, NULL);
		return false;
	}
	send->state = SEND_WAITING;
	send->deadline = jiffies + msecs_to_jiffies(send->buffer.timeout_ms);
	return true;
}

static void run_sends(struct work_struct *work)
{
	struct softhca_manager *manager = container_of(work, typeof(*manager), sends.work.work);
	long delay = MAX_JIFFY_OFFSET;
	struct send *send, *next;

	softhca_subnet_lock(manager->subnet);
	list_for_each_entry_safe(send, next, &manager->sends.posted, node) {
		if (advance(send))
			delay = min_t(long, delay, send->deadline - jiffies);
	}

	/* This does not put off a run that a completion handler has asked for. */
	if (!list_empty(&manager->sends.posted))
		queue_delayed_work(manager->wq, &manager->sends.work, max(delay, 0L));
	softhca_subnet_unlock(manager->subnet);
}

static void continue_transfer(struct send *send, const struct ib_mad *mad)
{
	u8 status;

	/* A repeated request is already being answered. */
	if (!softhca_rmpp_is_active(mad))
		return;

	switch (softhca_rmpp_receive(&send->rmpp, (const void *)mad, &status)) {
	case SOFTHCA_RMPP_IGNORED:
		break;
	case SOFTHCA_RMPP_PROGRESS:
		send->retries_left = send->buffer.retries;
		set_state_and_run(send, SEND_READY);
		break;
	case SOFTHCA_RMPP_FINISHED:
		finish(send, 0, NULL);
		break;
	case SOFTHCA_RMPP_STOPPED:
		softhca_mad_count(send->manager, SOFTHCA_MAD_RMPP_ABORTS);
		finish(send, -ECONNABORTED, NULL);
		break;
	case SOFTHCA_RMPP_VIOLATED:
		abort_transfer(send, status, -ECONNABORTED);
		break;
	}
}

static bool answers(const struct send *send, u16 slid, const struct ib_mad_hdr *header)
{
	return is_undecided(send) && send->buffer.timeout_ms &&
	       header->tid == send->header.tid &&
	       header->mgmt_class == send->header.mgmt_class &&
	       slid == send->buffer.to.lid &&
	       ib_response_mad(header) != ib_response_mad(&send->header);
}

bool softhca_mad_match(struct softhca_port *port, u16 slid, const struct ib_mad *mad)
{
	struct softhca_manager *manager = softhca_manager_of(port);
	struct send *send;

	lockdep_assert_held(&manager->subnet->lock);

	list_for_each_entry(send, &manager->sends.posted, node) {
		if (send->port != port || !answers(send, slid, &mad->mad_hdr))
			continue;

		if (send->segmented)
			continue_transfer(send, mad);
		else
			finish(send, 0, mad);
		return true;
	}
	return false;
}

void softhca_mad_send_init(struct softhca_manager *manager)
{
	INIT_LIST_HEAD(&manager->sends.posted);
	INIT_DELAYED_WORK(&manager->sends.work, run_sends);
}

void softhca_mad_send_exit(struct softhca_manager *manager)
{
	cancel_delayed_work_sync(&manager->sends.work);
}

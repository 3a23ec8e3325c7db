// SPDX-License-Identifier: GPL-2.0
/* Turning requests into packets. */

#include <softhca/tail.h>

#include "check/check.h"
#include "objects/loan.h"
#include "transport/paging.h"
#include "transport/transport.h"

/* The PSNs of SENDs and WRITEs that are not acknowledged, beyond which no packet is begun. */
#define WINDOW 256
/* A responder takes a PSN that is further behind for one that is ahead. */
#define MAX_PSN_SPAN (SOFTHCA_PSN_MASK / 2 + 1)
#define PACKETS_PER_STEP SOFTHCA_CREDITS
#define NO_MEMORY_PAUSE_US 1000

/* A packet's operation, and the flags of a message's last packet. */
static const struct {
	u8 op;
	u8 ending;
} on_wire[SOFTHCA_OP_COUNT] = {
	[SOFTHCA_OP_WRITE] = { SOFTHCA_PKT_WRITE },
	[SOFTHCA_OP_WRITE_IMM] = { SOFTHCA_PKT_WRITE, SOFTHCA_PKT_IMM },
	[SOFTHCA_OP_SEND] = { SOFTHCA_PKT_SEND },
	[SOFTHCA_OP_SEND_IMM] = { SOFTHCA_PKT_SEND, SOFTHCA_PKT_IMM },
	[SOFTHCA_OP_SEND_INV] = { SOFTHCA_PKT_SEND, SOFTHCA_PKT_INVALIDATE },
	[SOFTHCA_OP_READ] = { SOFTHCA_PKT_READ },
	[SOFTHCA_OP_CMP_SWAP] = { SOFTHCA_PKT_CMP_SWAP },
	[SOFTHCA_OP_FETCH_ADD] = { SOFTHCA_PKT_FETCH_ADD },
	[SOFTHCA_OP_FLUSH] = { SOFTHCA_PKT_FLUSH },
	[SOFTHCA_OP_ATOMIC_WRITE] = { SOFTHCA_PKT_ATOMIC_WRITE },
};

/* What the request at next makes of a buffer that failed it: -EAGAIN if it is to wait. */
static noinline int buffer_error(struct softhca_qp *qp, const struct softhca_buffer *buffer,
				 const struct softhca_why *why)
{
	u32 position = qp->req.next;
	struct softhca_attempt attempt = { buffer, softhca_sq_track(qp, position)->length, position };

	return softhca_page_in(qp, &qp->req.fault, &attempt, why) ? -EAGAIN : -EINVAL;
}

static int store_executed(struct softhca_qp *qp, struct softhca_why *why)
{
	struct softhca_buffer result = { .data = &softhca_sq_copy(qp, qp->req.next)->rc.remote.swap };
	struct softhca_buffer buffer = softhca_request_buffer(qp, qp->req.next);

	if (softhca_buffer_copy(&buffer, 0, &result, 0, sizeof(u64), why))
		return buffer_error(qp, &buffer, why);
	return 0;
}

static int change_key(struct softhca_qp *qp, u8 opcode, struct softhca_why *why)
{
	struct softhca_key_use use = { .hca = qp->hca, .pd = qp->pd, .qp_num = qp->number };
	struct softhca_send_entry *wqe = softhca_sq_copy(qp, qp->req.next);

	if (opcode == SOFTHCA_OP_BIND_MW)
		return softhca_key_bind(&use, &wqe->bind, why);
	if (opcode == SOFTHCA_OP_FAST_REG)
		return softhca_key_register(&use, &wqe->bind, why);
	return softhca_key_invalidate(&use, wqe->imm, why);
}

static int run_local(struct softhca_qp *qp, const struct softhca_track *track,
		     struct softhca_why *why)
{
	int err = track->flags & SOFTHCA_SEND_EXECUTED ? store_executed(qp, why) :
							 change_key(qp, track->opcode, why);

	if (err)
		return err;
	qp->req.next++;
	softhca_request_complete(qp);
	return 0;
}

/* Whether the windows have room for the next packet of a request that is sent. */
static bool fits_windows(const struct softhca_qp *qp, const struct softhca_track *track)
{
	const struct softhca_requester *req = &qp->req;
	u64 end = track->psn + softhca_packets_in(track->length, qp->mtu);

	if (req->done != req->next && end - req->acked > MAX_PSN_SPAN)
		return false;
	if (softhca_op_has_response(track->opcode))
		return req->fetches < qp->attr.max_rd_atomic;
	return req->message_psns < WINDOW;
}

static bool must_wait(struct softhca_qp *qp, const struct softhca_track *track)
{
	struct softhca_requester *req = &qp->req;

	if (softhca_is_paging(req->fault))
		return true;
	/* It would take effect at once, even if an earlier request then failed. */
	if (unlikely(softhca_request_is_local(track)))
		return req->done != req->next;
	if (req->fetches && (track->flags & SOFTHCA_SEND_FENCE || req->alone))
		return true;
	return !fits_windows(qp, track) || !softhca_has_credit(&qp->sched.requests);
}

/* A packet with the next @length bytes of a SEND or a WRITE. */
static struct softhca_packet *load_message(struct softhca_qp *qp, const struct softhca_track *track,
					   u32 offset, u32 length, struct softhca_why *why)
{
	struct softhca_buffer source = softhca_request_buffer(qp, qp->req.next), copy = {};
	bool lend = length > SOFTHCA_COPY_BREAK && !source.data && softhca_qp_is_reliable(qp);
	struct softhca_packet *packet;

	/* A borrowed payload would be read after those responses had come, as if it were fenced. */
	if (softhca_is_checking(qp->hca) && qp->req.fetches)
		lend = false;
	/* Nothing is sent of a message with a bad key; a whole copy finds out by itself. */
	if ((lend || length != track->length) && softhca_buffer_check(&source, why))
		return ERR_PTR(-EINVAL);
	if (lend) {
		if (softhca_buffer_check_pages(&source, offset, length, why))
			return ERR_PTR(buffer_error(qp, &source, why));
		return softhca_lend(qp, &source, offset, length, false) ?: ERR_PTR(-ENOMEM);
	}

	packet = softhca_new_packet(qp, length);
	if (!packet)
		return ERR_PTR(-ENOMEM);
	copy.data = packet->data;
	if (softhca_buffer_copy(&copy, 0, &source, offset, length, why)) {
		softhca_packet_free(packet, NULL);
		return ERR_PTR(buffer_error(qp, &source, why));
	}
	return packet;
}

/*
 * The packet of a READ or an atomic. A bad buffer fails it when the response arrives, as
 * on hardware, so the responder executes it and the responder's errors come first. One
 * that may fail so, or be asked for again after a page fault, is not overtaken.
 */
static struct softhca_packet *load_fetch(struct softhca_qp *qp, struct softhca_why *why)
{
	struct softhca_buffer buffer = softhca_request_buffer(qp, qp->req.next);

	qp->req.alone = softhca_buffer_is_on_demand(&buffer) || softhca_buffer_check(&buffer, why);
	return softhca_new_packet(qp, 0) ?: ERR_PTR(-ENOMEM);
}

/* The packet of a FLUSH or an ATOMIC WRITE, whose operands are in the WQE. */
static noinline struct softhca_packet *load_operands(struct softhca_qp *qp, u8 opcode,
						     struct softhca_why *why)
{
	const struct softhca_send_entry *wqe = softhca_sq_copy(qp, qp->req.next);
	u64 value = wqe->rc.remote.swap;
	u64 length = wqe->rc.remote.compare_add;
	bool flush = opcode == SOFTHCA_OP_FLUSH;
	u32 feth = wqe->imm;
	struct softhca_packet *packet;

	if (flush && feth & SOFTHCA_FLUSH_WHOLE_REGION)
		length = 0;
	if (flush && length > SOFTHCA_MAX_MESSAGE)
		return ERR_PTR(softhca_because(why, SOFTHCA_CAUSE_TOO_LONG, 0,
					       length - SOFTHCA_MAX_MESSAGE));

	packet = softhca_new_packet(qp, flush ? 0 : sizeof(value));
	if (!packet)
		return ERR_PTR(-ENOMEM);
	qp->req.alone = false;
	memcpy(packet->data, &value, packet->length);
	packet->hdr.dma_length = flush ? length : sizeof(value);
	packet->hdr.imm = flush ? feth : 0;
	return packet;
}

static void fill_remote(struct softhca_packet *packet, const struct softhca_send_entry *wqe,
			const struct softhca_track *track, u32 offset)
{
	const struct softhca_send_remote *remote = &wqe->rc.remote;

	packet->hdr.va = remote->addr + offset;
	packet->hdr.rkey = remote->rkey;
	if (likely(!softhca_op_has_empty_response(track->opcode)))
		packet->hdr.dma_length = track->length - offset;
	if (packet->hdr.op == SOFTHCA_PKT_CMP_SWAP) {
		packet->hdr.compare = remote->compare_add;
		packet->hdr.swap_add = remote->swap;
	} else if (packet->hdr.op == SOFTHCA_PKT_FETCH_ADD) {
		packet->hdr.swap_add = remote->compare_add;
	}
}

static void fill(struct softhca_qp *qp, struct softhca_packet *packet,
		 const struct softhca_track *track, u32 offset, bool last)
{
	const struct softhca_send_entry *wqe = softhca_sq_copy(qp, qp->req.next);

	packet->hdr.op = on_wire[track->opcode].op;
	packet->hdr.psn = qp->req.psn & SOFTHCA_PSN_MASK;
	if (softhca_qp_is_reliable(qp))
		packet->hdr.flags = SOFTHCA_PKT_ACK_REQUEST;
	/* A READ that resumes is a whole request for the rest. */
	if (!offset || packet->hdr.op == SOFTHCA_PKT_READ)
		packet->hdr.flags |= SOFTHCA_PKT_FIRST;
	if (packet->hdr.flags & SOFTHCA_PKT_FIRST && packet->hdr.op != SOFTHCA_PKT_SEND)
		fill_remote(packet, wqe, track, offset);
	if (qp->service == SOFTHCA_SERVICE_XRC)
		packet->hdr.srq_num = wqe->rc.srq_num;
	if (!last)
		return;

	packet->hdr.flags |= SOFTHCA_PKT_LAST | on_wire[track->opcode].ending;
	if (on_wire[track->opcode].ending)
		packet->hdr.imm = wqe->imm;
	if (track->flags & SOFTHCA_SEND_SOLICITED &&
	    (packet->hdr.op == SOFTHCA_PKT_SEND || packet->hdr.flags & SOFTHCA_PKT_IMM))
		packet->hdr.flags |= SOFTHCA_PKT_SOLICITED;
}

static noinline int send_datagram(struct softhca_qp *qp, struct softhca_packet *packet,
				  struct softhca_run *run, struct softhca_why *why)
{
	const struct softhca_send_ud *ud = &softhca_sq_copy(qp, qp->req.next)->ud;
	union ib_gid sgid;

	if (ud->av.is_global && softhca_port_gid(qp->port, ud->av.sgid_index, &sgid)) {
		softhca_packet_free(packet, run);
		return softhca_because(why, SOFTHCA_CAUSE_BAD_ADDRESS, 0, ud->av.sgid_index);
	}
	softhca_send_datagram(qp, packet, ud, run);
	return 0;
}

static int send_packet(struct softhca_qp *qp, const struct softhca_track *track,
		       struct softhca_run *run, struct softhca_why *why)
{
	struct softhca_requester *req = &qp->req;
	bool reliable = softhca_qp_is_reliable(qp);
	bool fetch = softhca_op_has_response(track->opcode);
	u32 offset = (req->psn - track->psn) * qp->mtu;
	u32 covered = track->length - offset;
	struct softhca_packet *packet;
	bool last;

	if (!fetch)
		covered = min(covered, reliable ? SOFTHCA_MAX_BURST : qp->mtu);
	/* Keep the tail of a message in one burst. */
	if (unlikely(track->length - offset - covered - 1 < SOFTHCA_MAX_TAIL - 1) &&
	    covered > qp->mtu)
		covered -= qp->mtu;
	last = offset + covered == track->length;

	if (unlikely(softhca_op_has_empty_response(track->opcode)))
		packet = load_operands(qp, track->opcode, why);
	else if (fetch)
		packet = load_fetch(qp, why);
	else
		packet = load_message(qp, track, offset, covered, why);
	if (IS_ERR(packet))
		return PTR_ERR(packet);
	fill(qp, packet, track, offset, last);
	softhca_packet_charge(packet, &qp->sched.requests);
	if (qp->service != SOFTHCA_SERVICE_UD)
		softhca_send_to_peer(qp, packet, run);
	else if (send_datagram(qp, packet, run, why))
		return -EINVAL;

	if (reliable && req->psn == req->acked)
		softhca_expect_ack(qp);
	req->psn += softhca_packets_in(covered, qp->mtu);
	req->sent = max(req->sent, req->psn);
	if (fetch)
		req->fetches++;
	else if (reliable)
		req->message_psns += softhca_packets_in(covered, qp->mtu);
	req->next += last;
	if (!reliable) {
		req->acked = req->psn;
		if (last)
			softhca_request_complete(qp);
	}
	return 0;
}

static enum ib_wc_status status_of(struct softhca_qp *qp, enum softhca_cause cause)
{
	switch (cause) {
	case SOFTHCA_CAUSE_TOO_LONG:
	case SOFTHCA_CAUSE_ATOMIC_LENGTH:
		return IB_WC_LOC_LEN_ERR;
	case SOFTHCA_CAUSE_KEY_UNKNOWN ... SOFTHCA_CAUSE_NOT_MAPPED:
		return softhca_op_changes_key(softhca_sq_track(qp, qp->req.next)->opcode) ?
			IB_WC_MW_BIND_ERR : IB_WC_LOC_PROT_ERR;
	default:
		return IB_WC_LOC_QP_OP_ERR;
	}
}

/* Take the request at next one packet further. False if it cannot go on now. */
static bool advance(struct softhca_qp *qp, struct softhca_run *run)
{
	struct softhca_requester *req = &qp->req;
	struct softhca_track *track = softhca_sq_track(qp, req->next);
	struct softhca_why why;
	int err = 0;

	if (req->next == req->started) {
		if (req->started - req->done == qp->sq.copy_count)
			return false;
		err = softhca_request_start(qp, &why);
	}
	if (likely(!err)) {
		if (must_wait(qp, track))
			return false;
		err = softhca_request_is_local(track) ? run_local(qp, track, &why) :
							send_packet(qp, track, run, &why);
	}
	if (likely(!err))
		return true;

	/* Errors are reported in order: this one is met again once it is the oldest. */
	if (err == -ENOMEM)
		softhca_requester_pause(qp, NO_MEMORY_PAUSE_US);
	else if (err != -EAGAIN && req->done == req->next)
		softhca_request_fail(qp, status_of(qp, why.cause),
				     softhca_cause_record(qp->uid, &why));
	return false;
}

/* Whether a new request is ready to be started. */
static bool has_new_work(struct softhca_qp *qp)
{
	struct softhca_requester *req = &qp->req;
	u32 posted;

	if (qp->state != IB_QPS_RTS)
		return false;

	/* Pairs with the poster's release: the entries below it are written. */
	posted = smp_load_acquire(&softhca_sq_header(qp)->tail) - req->started;
	if (unlikely(posted > softhca_ring_entries(qp->sq.ring) - (req->started - req->done))) {
		softhca_engine_abort(qp, SOFTHCA_CAUSE_BAD_RING);
		return false;
	}
	if (softhca_is_checking(qp->hca) || unlikely(req->held))
		return softhca_check_hold(qp, posted);
	return posted;
}

static void send_some(struct softhca_qp *qp, struct softhca_run *run)
{
	unsigned int packets = 0;

	for (;;) {
		if (!has_new_work(qp) && qp->req.next == qp->req.started) {
			if (!qp->req.running)
				return;
			softhca_sq_set_running(qp, false);
			continue;
		}
		if (packets++ == PACKETS_PER_STEP) {
			softhca_kick(qp, SOFTHCA_EVENT_WORK, run);
			break;
		}
		if (qp->req.paused || !advance(qp, run))
			break;
	}
	/*
	 * Whatever lets this request go on brings us back for later ones too.
	 * Only the checks need to see each at its post.
	 */
	if (softhca_qp_sends(qp))
		softhca_sq_set_running(qp, !softhca_is_checking(qp->hca));
}

void softhca_requester_run(struct softhca_qp *qp, struct softhca_run *run)
{
	struct softhca_requester *req = &qp->req;

	if (unlikely(!softhca_qp_sends(qp))) {
		if (qp->state == IB_QPS_SQE || qp->state == IB_QPS_ERR)
			softhca_flush_requests(qp);
		return;
	}

	send_some(qp, run);
	if (unlikely(req->lagging))
		softhca_requests_catch_up(qp);
	if (unlikely(req->draining) && req->done == req->started) {
		req->draining = false;
		if (qp->attr.en_sqd_async_notify)
			softhca_qp_raise(qp, IB_EVENT_SQ_DRAINED);
	}
}

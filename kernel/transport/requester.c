// SPDX-License-Identifier: GPL-2.0
/*
 * Turning send queue entries into packets. An entry is read again each time
 * that it is needed; what must not change under us is in its track.
 */

#include <softhca/tail.h>

#include "transport/check.h"
#include "transport/paging.h"
#include "transport/transport.h"

/* PSNs sent and not acknowledged, beyond which no packet is begun. */
#define WINDOW 256
/* A payload of this size costs less to copy twice than to lend. */
#define COPY_BREAK 256
#define PACKETS_PER_STEP SOFTHCA_CREDITS
#define NO_MEMORY_PAUSE_US 1000

#define KNOWN_FLAGS (SOFTHCA_SEND_FENCE | SOFTHCA_SEND_SIGNALED | SOFTHCA_SEND_SOLICITED | \
		     SOFTHCA_SEND_INLINE | SOFTHCA_SEND_EXECUTED)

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

static bool is_local(const struct softhca_track *track)
{
	return softhca_op_changes_key(track->opcode) || track->flags & SOFTHCA_SEND_EXECUTED;
}

static int measure(struct softhca_qp *qp, struct softhca_send_entry *entry,
		   const struct softhca_track *track, u64 *length, struct softhca_why *why)
{
	u32 count;

	if (!softhca_op_has_buffer(track->opcode)) {
		*length = 0;
	} else if (track->flags & SOFTHCA_SEND_INLINE) {
		*length = READ_ONCE(entry->inline_length);
		if (*length > qp->sq.max_inline || softhca_op_fetches(track->opcode))
			return softhca_because(why, SOFTHCA_CAUSE_BAD_RING, 0, 0);
	} else {
		count = READ_ONCE(entry->num_sge);
		if (count > qp->sq.max_sge)
			return softhca_because(why, SOFTHCA_CAUSE_BAD_RING, 0, 0);
		/* softhca_request_buffer() holds its copy to this sum. */
		*length = softhca_sges_length(softhca_send_payload(entry), count);
	}
	return 0;
}

/* Check the next new request, and give it a track and its PSNs. */
static int start(struct softhca_qp *qp, struct softhca_why *why)
{
	struct softhca_requester *req = &qp->req;
	struct softhca_send_entry *entry = softhca_sq_entry(qp, req->started);
	struct softhca_track *track = softhca_sq_track(qp, req->started);
	u64 length, limit = SOFTHCA_MAX_MESSAGE;

	track->opcode = READ_ONCE(entry->opcode);
	track->flags = READ_ONCE(entry->flags);
	if (unlikely(softhca_qp_check_opcode(qp, track->opcode)))
		return softhca_because(why, SOFTHCA_CAUSE_BAD_OPCODE, 0, track->opcode);
	if (unlikely(track->flags & ~KNOWN_FLAGS ||
		     (track->flags & SOFTHCA_SEND_EXECUTED &&
		      !softhca_op_is_atomic(track->opcode))))
		return softhca_because(why, SOFTHCA_CAUSE_BAD_RING, 0, 0);
	if (unlikely(measure(qp, entry, track, &length, why)))
		return -EINVAL;

	if (qp->service == SOFTHCA_SERVICE_UD)
		limit = softhca_port_mtu(qp->hca->port);
	if (unlikely(length > limit))
		return softhca_because(why, SOFTHCA_CAUSE_TOO_LONG, 0, length - limit);
	if (softhca_op_is_atomic(track->opcode) && length != sizeof(u64))
		return softhca_because(why, SOFTHCA_CAUSE_ATOMIC_LENGTH, 0, length);
	if (softhca_op_has_response(track->opcode) && !qp->attr.max_rd_atomic)
		return softhca_because(why, SOFTHCA_CAUSE_NO_RD_ATOMIC, 0, 0);

	if (unlikely(req->held))
		softhca_check_release(qp);
	track->length = length;
	track->psn = req->unused;
	if (!is_local(track))
		req->unused += softhca_packets_in(length, qp->mtu);
	req->started++;
	return 0;
}

int softhca_request_buffer(struct softhca_qp *qp, u32 position,
			   struct softhca_buffer *buffer, struct softhca_why *why)
{
	struct softhca_send_entry *entry = softhca_sq_entry(qp, position);
	struct softhca_track *track = softhca_sq_track(qp, position);
	u32 count;

	if (track->flags & SOFTHCA_SEND_INLINE || unlikely(!softhca_op_has_buffer(track->opcode))) {
		*buffer = (struct softhca_buffer){ .data = softhca_send_payload(entry) };
		return 0;
	}

	count = READ_ONCE(entry->num_sge);
	if (unlikely(count > qp->sq.max_sge))
		return softhca_because(why, SOFTHCA_CAUSE_BAD_RING, 0, 0);
	softhca_sges_copy(&qp->sges, softhca_send_payload(entry), count);
	if (unlikely(qp->sges.length != track->length))
		return softhca_because(why, SOFTHCA_CAUSE_BAD_RING, 0, 0);

	*buffer = (struct softhca_buffer){
		.sges = qp->sges.sges,
		.count = count,
		.use.hca = qp->hca,
		.use.pd = qp->pd,
		.use.access = softhca_op_fetches(track->opcode) ? IB_ACCESS_LOCAL_WRITE : 0,
	};
	return 0;
}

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
	u64 original = READ_ONCE(softhca_sq_entry(qp, qp->req.next)->rc.remote.swap);
	struct softhca_buffer result = { .data = &original }, buffer;

	if (softhca_request_buffer(qp, qp->req.next, &buffer, why))
		return -EINVAL;
	if (softhca_buffer_copy(&buffer, 0, &result, 0, sizeof(original), why))
		return buffer_error(qp, &buffer, why);
	return 0;
}

static int change_key(struct softhca_qp *qp, u8 opcode, struct softhca_why *why)
{
	struct softhca_send_entry *entry = softhca_sq_entry(qp, qp->req.next);
	struct softhca_key_use use = { .hca = qp->hca, .pd = qp->pd, .qp_num = qp->number };
	struct softhca_send_bind bind = entry->bind;

	/* From here on, only the copy. */
	barrier();
	if (opcode == SOFTHCA_OP_BIND_MW)
		return softhca_key_bind(&use, &bind, why);
	if (opcode == SOFTHCA_OP_FAST_REG)
		return softhca_key_register(&use, &bind, why);
	return softhca_key_invalidate(&use, READ_ONCE(entry->imm), why);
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

/*
 * A READ's data is fetched when its response arrives, so whatever could change
 * that data waits for it, fenced or not. Hence one atomic is outstanding at most.
 */
static bool must_wait(struct softhca_qp *qp, const struct softhca_track *track)
{
	struct softhca_requester *req = &qp->req;

	if (softhca_is_paging(req->fault))
		return true;
	if (unlikely(is_local(track)))
		return req->done != req->next;
	if (req->psn - req->acked >= WINDOW || !softhca_has_credit(qp, SOFTHCA_POOL_REQUESTS))
		return true;
	if (track->opcode == SOFTHCA_OP_READ && !(track->flags & SOFTHCA_SEND_FENCE))
		return req->fetches && (req->alone || req->fetches >= qp->attr.max_rd_atomic);
	return req->fetches;
}

/* A packet with the next @length bytes of the request, if it sends any. */
static struct softhca_packet *load(struct softhca_qp *qp, const struct softhca_track *track,
				   u32 offset, u32 length, struct softhca_why *why)
{
	struct softhca_buffer source, copy = {};
	struct softhca_packet *packet;
	bool lend;

	if (softhca_request_buffer(qp, qp->req.next, &source, why))
		return ERR_PTR(-EINVAL);
	/*
	 * Nothing is sent of a message with a bad key; a whole copy finds out by itself.
	 * The buffer of a READ or an atomic is checked when the response arrives, as on
	 * hardware, so the responder executes the request and its errors come first.
	 */
	lend = length > COPY_BREAK && !source.data && softhca_qp_is_reliable(qp);
	if (!softhca_op_fetches(track->opcode) && (lend || length != track->length) &&
	    softhca_buffer_check(&source, why))
		return ERR_PTR(-EINVAL);
	if (lend && softhca_buffer_check_pages(&source, offset, length, why))
		return ERR_PTR(buffer_error(qp, &source, why));
	/* After a page fault it is asked for again, so no later READ may fail the responder. */
	qp->req.alone = softhca_op_fetches(track->opcode) && softhca_buffer_is_on_demand(&source);

	packet = lend ? softhca_loan_borrowing(qp, SOFTHCA_POOL_REQUESTS, &source, offset, length) :
			softhca_loan_owning(qp, SOFTHCA_POOL_REQUESTS, length);
	if (!packet)
		return ERR_PTR(-ENOMEM);

	copy.data = packet->data;
	if (!lend && softhca_buffer_copy(&copy, 0, &source, offset, length, why)) {
		softhca_packet_free(packet);
		return ERR_PTR(buffer_error(qp, &source, why));
	}
	return packet;
}

/* The packet of a FLUSH or an ATOMIC WRITE, whose operands are in the entry. */
static noinline struct softhca_packet *load_operands(struct softhca_qp *qp, u8 opcode,
						     struct softhca_why *why)
{
	const struct softhca_send_entry *entry = softhca_sq_entry(qp, qp->req.next);
	u64 value = READ_ONCE(entry->rc.remote.swap);
	u64 length = READ_ONCE(entry->rc.remote.compare_add);
	bool flush = opcode == SOFTHCA_OP_FLUSH;
	u32 feth = READ_ONCE(entry->imm);
	struct softhca_packet *packet;

	if (flush && feth & SOFTHCA_FLUSH_WHOLE_REGION)
		length = 0;
	if (flush && length > SOFTHCA_MAX_MESSAGE)
		return ERR_PTR(softhca_because(why, SOFTHCA_CAUSE_TOO_LONG, 0,
					       length - SOFTHCA_MAX_MESSAGE));

	packet = softhca_loan_owning(qp, SOFTHCA_POOL_REQUESTS, flush ? 0 : sizeof(value));
	if (!packet)
		return ERR_PTR(-ENOMEM);
	memcpy(packet->data, &value, packet->length);
	packet->dma_length = flush ? length : sizeof(value);
	packet->imm = flush ? feth : 0;
	return packet;
}

static void fill_remote(struct softhca_packet *packet, const struct softhca_send_entry *entry,
			const struct softhca_track *track, u32 offset)
{
	const struct softhca_send_remote *remote = &entry->rc.remote;

	packet->va = READ_ONCE(remote->addr) + offset;
	packet->rkey = READ_ONCE(remote->rkey);
	if (likely(!softhca_op_has_empty_response(track->opcode)))
		packet->dma_length = track->length - offset;
	if (packet->op == SOFTHCA_PKT_CMP_SWAP) {
		packet->compare = READ_ONCE(remote->compare_add);
		packet->swap_add = READ_ONCE(remote->swap);
	} else if (packet->op == SOFTHCA_PKT_FETCH_ADD) {
		packet->swap_add = READ_ONCE(remote->compare_add);
	}
}

static void fill(struct softhca_qp *qp, struct softhca_packet *packet,
		 const struct softhca_track *track, u32 offset, bool last)
{
	const struct softhca_send_entry *entry = softhca_sq_entry(qp, qp->req.next);

	packet->op = on_wire[track->opcode].op;
	packet->psn = qp->req.psn & SOFTHCA_PSN_MASK;
	if (softhca_qp_is_reliable(qp))
		packet->flags = SOFTHCA_PKT_ACK_REQUEST;
	/* A READ that resumes is a whole request for the rest. */
	if (!offset || packet->op == SOFTHCA_PKT_READ)
		packet->flags |= SOFTHCA_PKT_FIRST;
	if (packet->flags & SOFTHCA_PKT_FIRST && packet->op != SOFTHCA_PKT_SEND)
		fill_remote(packet, entry, track, offset);
	if (qp->service == SOFTHCA_SERVICE_XRC)
		packet->srq_num = READ_ONCE(entry->rc.srq_num);
	if (!last)
		return;

	packet->flags |= SOFTHCA_PKT_LAST | on_wire[track->opcode].ending;
	if (on_wire[track->opcode].ending)
		packet->imm = READ_ONCE(entry->imm);
	if (track->flags & SOFTHCA_SEND_SOLICITED &&
	    (packet->op == SOFTHCA_PKT_SEND || packet->flags & SOFTHCA_PKT_IMM))
		packet->flags |= SOFTHCA_PKT_SOLICITED;
}

static noinline int send_datagram(struct softhca_qp *qp, struct softhca_packet *packet,
				  struct softhca_run *run, struct softhca_why *why)
{
	struct softhca_send_ud ud = softhca_sq_entry(qp, qp->req.next)->ud;
	union ib_gid sgid;

	/* From here on, only the copy. */
	barrier();
	if (ud.av.is_global && softhca_port_gid(qp->hca->port, ud.av.sgid_index, &sgid)) {
		softhca_packet_free(packet);
		return softhca_because(why, SOFTHCA_CAUSE_BAD_ADDRESS, 0, ud.av.sgid_index);
	}
	softhca_send_datagram(qp, packet, &ud, run);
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
		covered = min(covered, reliable ? SOFTHCA_MAX_RUN : qp->mtu);
	/* Keep the tail of a message in one burst. */
	if (unlikely(track->length - offset - covered - 1 < SOFTHCA_MAX_TAIL - 1) &&
	    covered > qp->mtu)
		covered -= qp->mtu;
	last = offset + covered == track->length;

	if (unlikely(softhca_op_has_empty_response(track->opcode)))
		packet = load_operands(qp, track->opcode, why);
	else
		packet = load(qp, track, offset, fetch ? 0 : covered, why);
	if (IS_ERR(packet))
		return PTR_ERR(packet);
	fill(qp, packet, track, offset, last);
	if (qp->service != SOFTHCA_SERVICE_UD)
		softhca_send_to_peer(qp, packet, run);
	else if (send_datagram(qp, packet, run, why))
		return -EINVAL;

	if (reliable && req->psn == req->acked)
		softhca_expect_ack(qp);
	req->psn += softhca_packets_in(covered, qp->mtu);
	req->sent = max(req->sent, req->psn);
	req->fetches += fetch;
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

	if (req->next == req->started)
		err = start(qp, &why);
	if (likely(!err)) {
		if (must_wait(qp, track))
			return false;
		err = is_local(track) ? run_local(qp, track, &why) :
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

void softhca_requester_pause(struct softhca_qp *qp, u32 microseconds)
{
	qp->req.paused = true;
	hrtimer_start(&qp->req.pause_timer, (u64)microseconds * NSEC_PER_USEC, HRTIMER_MODE_REL);
}

void softhca_requester_set_running(struct softhca_qp *qp, bool running)
{
	if (qp->req.running == running)
		return;
	qp->req.running = running;
	WRITE_ONCE(softhca_sq_header(qp)->running, running);
	/* [RUN]: the poster sees it clear, or our next load sees its tail. */
	smp_mb();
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
			softhca_requester_set_running(qp, false);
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
		softhca_requester_set_running(qp, !softhca_is_checking(qp->hca));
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
	if (unlikely(req->draining) && req->done == req->started) {
		req->draining = false;
		if (qp->attr.en_sqd_async_notify)
			softhca_qp_raise(qp, IB_EVENT_SQ_DRAINED);
	}
}

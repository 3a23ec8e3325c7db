/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What the engine's parts share. The caller holds the QP's lock. A file calls only
 * those that are listed before it.
 */
#ifndef SOFTHCA_TRANSPORT_TRANSPORT_H
#define SOFTHCA_TRANSPORT_TRANSPORT_H

#include "objects/buffer.h"
#include "transport/engine.h"
#include "transport/kick.h"

/* The AETH syndrome. */
enum {
	SOFTHCA_AETH_KIND = 0x60,
	SOFTHCA_AETH_VALUE = 0x1f,
	SOFTHCA_AETH_ACK = 0x1f,	/* without end-to-end credits */
	SOFTHCA_AETH_RNR = 0x20,
	SOFTHCA_NAK_SEQUENCE = 0x60,
	SOFTHCA_NAK_INVALID = 0x61,
	SOFTHCA_NAK_ACCESS = 0x62,
	SOFTHCA_NAK_OPERATION = 0x63,
};

/* Where a request is served: the QP's own queues, or an XRC SRQ's. */
struct softhca_target {
	struct softhca_rq *rq;
	struct softhca_cq *cq;
	struct softhca_srq *xrc_srq;
	u64 pd;				/* of remote keys */
};

/* What serving a request came to. */
struct softhca_verdict {
	u8 syndrome;			/* of the NAK, if it is refused */
	enum ib_wc_status status;	/* of the receive, if that is at fault */
	struct softhca_why why;
};

enum softhca_outcome {
	SOFTHCA_SERVED,
	SOFTHCA_REFUSED,		/* see the verdict */
	SOFTHCA_NOT_READY,		/* no receive is posted */
	SOFTHCA_PAGING,			/* a page is absent, and is being brought in */
	SOFTHCA_WITHDRAWN,		/* as if the packet had been lost */
};

static inline enum softhca_outcome softhca_refuse(struct softhca_verdict *verdict, u8 syndrome,
						  enum ib_wc_status status)
{
	verdict->syndrome = syndrome;
	verdict->status = status;
	return SOFTHCA_REFUSED;
}

static inline enum softhca_outcome softhca_refuse_invalid(struct softhca_verdict *verdict,
							  enum softhca_cause cause, u64 amount)
{
	softhca_because(&verdict->why, cause, 0, amount);
	return softhca_refuse(verdict, SOFTHCA_NAK_INVALID, IB_WC_SUCCESS);
}

/*
 * Be done with a packet that was delivered to @qp. A request is followed by its ACK, and
 * an ACK by the next request, so a QP seldom has to allocate a small packet.
 */
static __always_inline void softhca_consume(struct softhca_qp *qp, struct softhca_packet *packet,
					    struct softhca_run *run)
{
	lockdep_assert_held(&qp->lock);

	softhca_take_delivery(qp, packet);
	if (qp->spare || !softhca_packet_is_small(packet)) {
		softhca_packet_free(packet, run);
		return;
	}
	softhca_packet_discharge(packet, run);
	qp->spare = packet;
}

/* As softhca_packet_alloc(). */
static __always_inline struct softhca_packet *softhca_new_packet(struct softhca_qp *qp, u32 length)
{
	struct softhca_packet *packet = qp->spare;

	if (!packet || length > SOFTHCA_SMALL_PAYLOAD)
		return softhca_packet_alloc(length, GFP_KERNEL);
	qp->spare = NULL;
	softhca_packet_init(packet, length);
	return packet;
}

/* complete.c: receives, completions and errors. */

bool softhca_xrc_target_enter(struct softhca_qp *qp, u32 srq_num, struct softhca_target *target);

static inline bool softhca_target_enter(struct softhca_qp *qp, u32 srq_num,
					struct softhca_target *target)
{
	if (unlikely(qp->type == IB_QPT_XRC_TGT))
		return softhca_xrc_target_enter(qp, srq_num, target);
	*target = (struct softhca_target){ .rq = qp->rq, .cq = qp->recv_cq, .pd = qp->pd };
	return true;
}

static inline void softhca_target_leave(struct softhca_target *target)
{
	if (unlikely(target->xrc_srq))
		softhca_gate_leave(&target->xrc_srq->gate);
}

/* Make sure that the QP holds a receive. The errors are softhca_rq_claim()'s, but -EBUSY. */
int softhca_receive_hold(struct softhca_qp *qp, const struct softhca_target *target,
			 u32 min_length);
/* The buffer of that receive, to put @length bytes at @offset. It lives in qp->sges. */
int softhca_receive_buffer(struct softhca_qp *qp, const struct softhca_target *target,
			   u32 offset, u32 length, struct softhca_buffer *buffer,
			   struct softhca_why *why);
void softhca_receive_complete(struct softhca_qp *qp, const struct softhca_target *target,
			      const struct softhca_packet *packet, u32 byte_len);
/* Give back, with no completion, a shared receive that the QP holds. */
void softhca_receive_abandon(struct softhca_qp *qp);

/* Complete the oldest request, which has succeeded. */
void softhca_request_complete(struct softhca_qp *qp);
/* For a requester that is lagging: tell the poster, once all its packets have arrived. */
void softhca_requests_catch_up(struct softhca_qp *qp);
void softhca_flush_requests(struct softhca_qp *qp);
void softhca_flush_receives(struct softhca_qp *qp);

/* fail.c */

void softhca_enter_state(struct softhca_qp *qp, enum ib_qp_state state);
/* After this, no lane or packet touches the QP's memory on its behalf. */
void softhca_recall_buffers(struct softhca_qp *qp);
/* Move to ERR and flush. Does nothing to a QP that is there already. */
void softhca_qp_fail(struct softhca_qp *qp, u32 vendor_err);
/* End the oldest request with @status, and stop the QP or its send queue. */
void softhca_request_fail(struct softhca_qp *qp, enum ib_wc_status status, u32 vendor_err);

/* migrate.c: for a QP that is not in the state MIGRATED. */

/* Before a packet's path is checked. False if it asks for a path that the QP does not have. */
bool softhca_follow_migration(struct softhca_qp *qp, const struct softhca_packet *packet);
/* After it is admitted. */
void softhca_follow_rearming(struct softhca_qp *qp, const struct softhca_packet *packet);

/* address.c: between QPs and their ports. */

/* Address a packet to a connected QP's peer. The rest is softhca_fabric_send(). */
bool softhca_send_to_peer(struct softhca_qp *qp, struct softhca_packet *packet,
			  struct softhca_run *run);
void softhca_send_datagram(struct softhca_qp *qp, struct softhca_packet *packet,
			   const struct softhca_send_ud *ud, struct softhca_run *run);
/* Whether @qp may see @packet: its service, source and keys. Counts refusals. */
bool softhca_qp_admits(struct softhca_qp *qp, const struct softhca_packet *packet);

/* wqe.c, acks.c and requester.c: the send queue. */

/* Whether a request sends nothing. */
static inline bool softhca_request_is_local(const struct softhca_track *track)
{
	return softhca_op_changes_key(track->opcode) || track->flags & SOFTHCA_SEND_EXECUTED;
}

/* Go back to the oldest packet that is not acknowledged. */
static inline void softhca_rewind(struct softhca_qp *qp)
{
	qp->req.next = qp->req.done;
	qp->req.psn = qp->req.acked;
	qp->req.fetches = 0;
	qp->req.message_psns = 0;
}

/* Send nothing for @microseconds. */
static inline void softhca_requester_pause(struct softhca_qp *qp, u32 microseconds)
{
	qp->req.paused = true;
	hrtimer_start(&qp->req.pause_timer, (u64)microseconds * NSEC_PER_USEC, HRTIMER_MODE_REL);
}

/* Copy and check the next new request, and give it a track and its PSNs. */
int softhca_request_start(struct softhca_qp *qp, struct softhca_why *why);

/* The local buffer of a started request. It is valid until that completes. */
static __always_inline struct softhca_buffer
softhca_request_buffer(struct softhca_qp *qp, u32 position)
{
	struct softhca_send_entry *wqe = softhca_sq_copy(qp, position);

	if (wqe->flags & SOFTHCA_SEND_INLINE || unlikely(!softhca_op_has_buffer(wqe->opcode)))
		return (struct softhca_buffer){ .data = softhca_send_payload(wqe) };

	return (struct softhca_buffer){
		.sges = softhca_send_payload(wqe),
		.count = wqe->num_sge,
		.use.hca = qp->hca,
		.use.pd = qp->pd,
		.use.access = softhca_op_fetches(wqe->opcode) ? IB_ACCESS_LOCAL_WRITE : 0,
	};
}

void softhca_take_response(struct softhca_qp *qp, struct softhca_packet *packet);
/* Start the wait for an acknowledgment afresh. */
void softhca_expect_ack(struct softhca_qp *qp);
/* @quiet: none of the QP's requests was still on its way when this step began. */
void softhca_ack_timer_fired(struct softhca_qp *qp, bool quiet);

void softhca_requester_run(struct softhca_qp *qp, struct softhca_run *run);

/* serve.c: what each request does to memory. */

enum softhca_outcome softhca_serve_message(struct softhca_qp *qp,
					   const struct softhca_target *target,
					   struct softhca_packet *packet, u32 skip,
					   struct softhca_verdict *verdict);
enum softhca_outcome softhca_serve_read(struct softhca_qp *qp,
					const struct softhca_target *target,
					const struct softhca_packet *packet,
					struct softhca_verdict *verdict);
enum softhca_outcome softhca_serve_atomic(struct softhca_qp *qp,
					  const struct softhca_target *target,
					  struct softhca_packet *packet,
					  struct softhca_verdict *verdict);
enum softhca_outcome softhca_serve_flush(struct softhca_qp *qp,
					 const struct softhca_target *target,
					 const struct softhca_packet *packet,
					 struct softhca_verdict *verdict);

/* answer.c: what a reliable responder sends. */

static inline bool softhca_read_covers(const struct softhca_qp *qp,
				       const struct softhca_headers *read, u32 psn)
{
	return ((psn - read->psn) & SOFTHCA_PSN_MASK) <
	       softhca_packets_in(read->dma_length, qp->mtu);
}

/* The requester will ask again for the response at @psn. */
static inline void softhca_interrupt_read(struct softhca_qp *qp, u32 psn)
{
	qp->resp.interruption = SOFTHCA_INTERRUPTED;
	qp->resp.interrupted_psn = psn;
}

/* Answer a request that has been served, now or before. Consumes it. */
void softhca_answer(struct softhca_qp *qp, struct softhca_packet *packet, struct softhca_run *run);
/* Send the ACK that is due, if any. One covers all the messages that were served together. */
void softhca_send_ack(struct softhca_qp *qp, struct softhca_run *run);
void softhca_send_nak(struct softhca_qp *qp, u32 psn, u8 syndrome, u32 vendor_err,
		      struct softhca_run *run);
/* The cause NOT_MAPPED is a hint to the requester that no program is late. */
void softhca_send_rnr_nak(struct softhca_qp *qp, u32 psn, enum softhca_cause cause,
			  struct softhca_run *run);
/* Send the next burst of the READ being answered; or give that READ up. */
void softhca_send_read_response(struct softhca_qp *qp, struct softhca_run *run);
void softhca_end_read(struct softhca_qp *qp, struct softhca_run *run);

/* datagram.c and responder.c: arriving requests. */

/* False if it must be offered again after a page fault. */
bool softhca_take_datagram(struct softhca_qp *qp, struct softhca_packet *packet);
/* In place of softhca_responder_run(), for QP0 and QP1. */
void softhca_take_mads(struct softhca_qp *qp, struct softhca_run *run);

void softhca_responder_enqueue(struct softhca_qp *qp, struct softhca_packet *packet,
			       struct softhca_run *run);
void softhca_responder_run(struct softhca_qp *qp, struct softhca_run *run);
/* Drop every packet that the responder holds. */
void softhca_responder_clear(struct softhca_qp *qp, struct softhca_run *run);

#endif /* SOFTHCA_TRANSPORT_TRANSPORT_H */

/* SPDX-License-Identifier: GPL-2.0 */
/* What the engine's parts share. Unless noted, the caller holds the QP's lock. */
#ifndef SOFTHCA_TRANSPORT_TRANSPORT_H
#define SOFTHCA_TRANSPORT_TRANSPORT_H

#include "objects/buffer.h"
#include "transport/engine.h"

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

/* sched.c: which QP runs when. None of these needs the QP's lock. */

enum softhca_qp_event {
	SOFTHCA_EVENT_WORK = BIT(0),	/* look at the rings and the credits */
	SOFTHCA_EVENT_TIMEOUT = BIT(1),
	SOFTHCA_EVENT_RESUME = BIT(2),	/* the pause is over */
	SOFTHCA_EVENT_RESEND = BIT(3),	/* a payload could not be read */
	SOFTHCA_EVENT_FAIL = BIT(4),
	SOFTHCA_EVENT_LAST_WQE = BIT(5),	/* tell the consumer */
	SOFTHCA_EVENT_PACKET = BIT(6),

	/* These two share the word. */
	SOFTHCA_SCHEDULED = BIT(7),	/* on a run list, queued or running */
	SOFTHCA_DETACHED = BIT(8),	/* takes no more packets or events */
};

static inline bool softhca_is_detached(const struct softhca_qp *qp)
{
	return atomic_read(&qp->sched.state) & SOFTHCA_DETACHED;
}

struct softhca_run {
	struct list_head qps;
	long budget;			/* in bytes copied, or their worth in time */
	kuid_t user;			/* whose QPs may join; invalid: anyone's */
	bool realtime;			/* a real-time task waits for it */
};

/* Have @qp run, as part of @run if it may join that, or else in a worker. */
void softhca_kick(struct softhca_qp *qp, unsigned int events, struct softhca_run *run);
/* Drop the events and the packets of the QP's present life. */
void softhca_forget_events(struct softhca_qp *qp);
/* Kick it with a packet, under RCU. False if the QP does not take that. */
bool softhca_deliver(struct softhca_qp *qp, struct softhca_packet *packet,
		     struct softhca_run *run);
/* Free a packet that was delivered to @qp. */
void softhca_consume(struct softhca_qp *qp, struct softhca_packet *packet,
		     struct softhca_run *run);

/* loan.c: the packets that a QP sends against its credits. */

enum softhca_pool {
	SOFTHCA_POOL_REQUESTS,
	SOFTHCA_POOL_RESPONSES,
};

#define SOFTHCA_CREDITS 64

/* If not, the QP is kicked when one comes back. */
static inline bool softhca_has_credit(struct softhca_qp *qp, enum softhca_pool pool)
{
	return atomic_read(&qp->sched.in_flight[pool]) < SOFTHCA_CREDITS;
}

/* With @length bytes at ->data for the caller to fill. */
struct softhca_packet *softhca_loan_owning(struct softhca_qp *qp, enum softhca_pool pool,
					   u32 length);
/* With part of @source as its payload, to be read when it arrives. */
struct softhca_packet *softhca_loan_borrowing(struct softhca_qp *qp, enum softhca_pool pool,
					      const struct softhca_buffer *source,
					      u32 offset, u32 length);
/* Free any packet. A sender that waits for the credit joins @run. */
void softhca_packet_return(struct softhca_packet *packet, struct softhca_run *run);
/* Copy any packet's payload, but for its first @skip bytes. */
enum softhca_copy_result softhca_packet_place(struct softhca_packet *packet, u32 skip,
					      const struct softhca_buffer *to, u32 to_offset,
					      struct softhca_why *why);

/* link.c: between QPs and the port. */

/* Address a packet to a connected QP's peer, and send it. */
void softhca_send_to_peer(struct softhca_qp *qp, struct softhca_packet *packet,
			  struct softhca_run *run);
void softhca_send_datagram(struct softhca_qp *qp, struct softhca_packet *packet,
			   const struct softhca_send_ud *ud, struct softhca_run *run);
/* Whether @qp may see @packet: its service, source and keys. Counts refusals. */
bool softhca_qp_admits(struct softhca_qp *qp, const struct softhca_packet *packet);

/* requester.c and acks.c: the send queue. */

void softhca_requester_run(struct softhca_qp *qp, struct softhca_run *run);
/* The local buffer of a started request. It is valid while qp->sges is. */
int softhca_request_buffer(struct softhca_qp *qp, u32 position,
			   struct softhca_buffer *buffer, struct softhca_why *why);
/* Tell the poster whether it may skip the doorbell. */
void softhca_requester_set_running(struct softhca_qp *qp, bool running);
/* Send nothing for @microseconds. */
void softhca_requester_pause(struct softhca_qp *qp, u32 microseconds);

void softhca_take_response(struct softhca_qp *qp, struct softhca_packet *packet);
/* Start the wait for an acknowledgment afresh. */
void softhca_expect_ack(struct softhca_qp *qp);
/* @quiet: none of the QP's requests was still on its way when this run began. */
void softhca_ack_timer_fired(struct softhca_qp *qp, bool quiet);
/* Go back to the oldest packet that is not acknowledged. */
void softhca_rewind(struct softhca_qp *qp);

/* responder.c and datagram.c: arriving requests. */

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

void softhca_responder_enqueue(struct softhca_qp *qp, struct softhca_packet *packet,
			       struct softhca_run *run);
void softhca_responder_run(struct softhca_qp *qp, struct softhca_run *run);
/* Drop every packet that the responder holds. */
void softhca_responder_clear(struct softhca_qp *qp, struct softhca_run *run);
/* False if it must be offered again after a page fault. */
bool softhca_take_datagram(struct softhca_qp *qp, struct softhca_packet *packet);
/* In place of softhca_responder_run(), for QP0 and QP1. */
void softhca_take_mads(struct softhca_qp *qp, struct softhca_run *run);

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

/* complete.c: receives, completions and errors. */

bool softhca_target_enter(struct softhca_qp *qp, u32 srq_num, struct softhca_target *target);
void softhca_target_leave(struct softhca_target *target);
/* Make sure that the QP holds a receive. The errors are softhca_rq_claim()'s. */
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
void softhca_flush_requests(struct softhca_qp *qp);
void softhca_flush_receives(struct softhca_qp *qp);

/* state.c */

/* Move to ERR and flush. Does nothing to a QP that is there already. */
void softhca_qp_fail(struct softhca_qp *qp, u32 vendor_err);
/* End the oldest request with @status, and stop the QP or its send queue. */
void softhca_request_fail(struct softhca_qp *qp, enum ib_wc_status status, u32 vendor_err);

#endif /* SOFTHCA_TRANSPORT_TRANSPORT_H */

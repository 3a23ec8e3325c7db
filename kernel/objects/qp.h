/* SPDX-License-Identifier: GPL-2.0 */
/* A queue pair: its rings, its attributes and the engine's state for it. */
#ifndef SOFTHCA_OBJECTS_QP_H
#define SOFTHCA_OBJECTS_QP_H

#include <linux/hrtimer.h>
#include <linux/kthread.h>
#include <linux/timer.h>
#include <rdma/ib_mad.h>
#include <softhca/queue_file.h>

#include "fabric/port.h"
#include "objects/cause.h"
#include "objects/cq.h"
#include "objects/rq.h"

struct softhca_page_fault;

/* The most requests that a QP has under way. Each needs a copy of its WQE. */
#define SOFTHCA_MAX_STARTED 128U

/* What the engine has worked out about a request. */
struct softhca_track {
	union {
		u64 psn;		/* its first, once it is started */
		struct {
			u32 digest;
			u32 since;
		} held;			/* before that, on a checking HCA */
	};
	u32 length;
	u8 opcode;
	u8 flags;
};

struct softhca_sq {
	struct softhca_ring *ring;	/* NULL on an XRC target */
	struct softhca_track *tracks;	/* one for each entry */
	void *copies;			/* of the entries that are started */
	u32 copy_count;
	u32 max_sge;
	u32 max_inline;
	u32 opcodes;			/* a bit for each that it can run */
	bool signal_all;
	/* For posts and polls made through the kernel: */
	spinlock_t post_lock;
	u32 retired;			/* entries below it may be reused */
};

/*
 * Positions: done <= next <= started <= the ring's tail. PSNs are kept in 64
 * bits, so that they compare plainly: acked <= psn <= sent <= unused.
 */
struct softhca_requester {
	u32 done;			/* the oldest not completed */
	u32 next;			/* being sent, or sent again */
	u32 started;			/* those below have a track */

	/* All zero in RESET. */
	struct_group(progress,
		u64 acked;			/* the oldest not acknowledged */
		u64 psn;			/* to be sent next */
		u64 sent;			/* after the highest ever sent */
		u64 unused;			/* for the next request started */

		u32 held;			/* requests from started on, with a track */
		u32 message_psns;		/* below psn, of SENDs and WRITEs not acknowledged */
		u8 fetches;			/* requests sent whose response is due */
		u8 retries;			/* made since the last progress */
		u32 rnr_retries;		/* likewise */
		u8 paging_retries;		/* likewise, for the responder's page faults */
		bool alone;			/* nothing may follow the last of those */
		bool retrying;			/* a gap is already being made good */
		bool withdrawn;			/* the gap is a response that could not be read */
		bool paused;			/* until pause_timer fires */
		bool running;			/* as told to the poster */
		bool draining;			/* SQD, with requests outstanding */
		bool lagging;			/* the poster has yet to be told of done */
		bool stray;			/* an answer had a PSN never sent... */
		u32 stray_psn;			/* ...and expected this one */
		enum ib_wc_status status;	/* for the request at done; 0: a flush */
	);

	struct softhca_page_fault *fault;	/* the latest */
	unsigned long deadline;		/* for an acknowledgment, in jiffies */
	struct timer_list ack_timer;
	struct hrtimer pause_timer;
};

/* A READ whose responses have stopped short comes again, and so does all that follows it. */
enum softhca_interruption {
	SOFTHCA_UNINTERRUPTED,
	SOFTHCA_INTERRUPTED,		/* the next new request would overtake it */
	SOFTHCA_RESUMING,		/* that one has been turned away */
};

/* Of the latest atomics, in a ring. */
struct softhca_atomic_results {
	u32 next;
	u32 count;
	u32 psn[SOFTHCA_MAX_RD_ATOMIC];
	u64 value[SOFTHCA_MAX_RD_ATOMIC];
};

struct softhca_responder {
	struct list_head backlog;	/* request packets, in order of arrival */
	u32 psn;			/* expected next */
	u32 msn;
	bool nak_sent;			/* for that PSN */
	u8 interruption;		/* enum softhca_interruption, at this earlier PSN: */
	u32 interrupted_psn;
	bool migration_refused;		/* since the QP was armed */
	bool established;		/* a packet has arrived */
	struct softhca_packet *unacked;	/* kept until its ACK is sent */

	/* The SEND or WRITE of which only part has arrived. */
	bool in_message;
	u8 op;
	u32 offset;
	struct softhca_sge remote;	/* a WRITE's RETH */

	/* The receive that this QP has claimed and not completed. */
	bool has_receive;
	u32 receive;
	u32 srq_num;			/* XRC: where that is */
	enum ib_wc_status status;	/* for that receive; 0: a flush */

	/* The READ being answered. Later requests wait in the backlog. */
	struct softhca_packet *read;
	u32 read_offset;
	u64 read_pd;
	bool read_checked;		/* its next burst has been, just now */
	bool awaits_loans;		/* the backlog waits for lent responses */
	unsigned int waiting;		/* in the backlog of a reliable QP */

	struct softhca_page_fault *fault;	/* the latest */
	struct softhca_credits kept;	/* for unreliable packets that wait behind it */

	struct softhca_atomic_results atomics;
};

/* The payloads that a QP has lent: see objects/loan.c. */
struct softhca_loans {
	/* Packets may read theirs inside this gate and epoch. */
	struct softhca_gate gate;
	u32 epoch;
	atomic_t responses;		/* how many are those of READ responses */
	/* Whoever could not read one leaves word here: 1, or the response's PSN. */
	atomic_t withdrawn_request;
	atomic_t withdrawn_response;
};

/* How a QP gets to run. It takes no lock: see transport/kick.c. */
struct softhca_scheduling {
	atomic_t state;			/* enum softhca_qp_event */
	struct llist_head inbox;
	struct list_head node;		/* in a run list */

	struct softhca_credits requests;
	struct softhca_credits responses;
	atomic_t uncredited;		/* packets here that hold no credit */
	u32 failure;			/* vendor_err, with SOFTHCA_EVENT_FAIL */
	bool realtime;			/* a real-time task was the last to create it or to ring */
	struct work_struct work;
	struct kthread_work realtime_work;
};

struct softhca_qp_direct {
	spinlock_t lock;		/* guards the next five */
	bool open;			/* it receives, and its attributes are settled */
	struct list_head in;		/* the lanes to it */
	unsigned int lanes_in;
	struct list_head orphans;	/* revoked ones that have left it a receive */
	struct softhca_lane_counters collected;	/* as far as they are counted */

	struct xarray out;		/* its lanes, which are added under the QP's lock */
	struct softhca_ring *tallies;	/* UD: from its first lane on */
	u8 refusal;			/* enum softhca_refusal, at the last try */
	struct softhca_identity creator;
};

/* Apart from the ib_qp, which the core frees with no grace period. */
struct softhca_qp {
	struct ib_qp *ibqp;
	struct softhca_hca *hca;
	struct softhca_owner *owner;
	struct ib_xrcd *xrcd;
	u64 features;
	u64 pd;
	u32 number;			/* in the HCA's table: see softhca_special_qp_number() */
	enum ib_qp_type type;
	u8 service;			/* enum softhca_service */
	kuid_t uid;
	struct softhca_creator creator;
	struct softhca_cq *send_cq;
	struct softhca_cq *recv_cq;
	struct softhca_rq *rq;		/* own_rq, an SRQ's, or NULL */
	struct softhca_rq own_rq;
	struct softhca_sq sq;

	/*
	 * The lock guards from here to sges, but for sched, and is held while the
	 * engine runs the QP. In a ping-pong the requester runs on one CPU and the
	 * responder on the other, so each has cache lines of its own.
	 */
	enum ib_qp_state state;
	struct ib_qp_attr attr;
	struct softhca_port *port;
	struct softhca_av av;		/* of a connected QP */
	struct softhca_av alt_av;
	u32 mtu;			/* its path's, in bytes */
	u32 vendor_err;			/* why it is in error */
	ktime_t paced[2];		/* when its static rate allows a request; a response */

	struct mutex lock ____cacheline_aligned;
	struct softhca_scheduling sched;
	struct softhca_packet *spare;	/* one that it has consumed, for the next that it sends */

	struct softhca_requester req ____cacheline_aligned;
	u64 requests;			/* completed by the engine... */
	u64 bytes;			/* ...and their lengths */
	struct softhca_loans loans;
	struct softhca_responder resp ____cacheline_aligned;
	struct softhca_sge_list sges;	/* of the receive being worked on */

	struct softhca_qp_direct direct;
	struct softhca_gate gate;	/* for those who find it by number */
	refcount_t holders;		/* of its memory: itself, and each kind of credit */
	struct rcu_head rcu;
};

struct softhca_ib_qp {
	struct ib_qp ibqp;
	struct softhca_qp *qp;
};

static inline struct softhca_qp *to_qp(struct ib_qp *ibqp)
{
	return container_of(ibqp, struct softhca_ib_qp, ibqp)->qp;
}

/* Its packets may outlive a QP, and with them its memory. */
static inline void softhca_qp_put(struct softhca_qp *qp)
{
	if (refcount_dec_and_test(&qp->holders))
		kfree_rcu(qp, rcu);
}

/* Each port has a QP0 and a QP1. The table has the second port's after all other QPs. */
static inline u32 softhca_special_qp_number(u8 port, u32 qp_num)
{
	return port == 1 ? qp_num : SOFTHCA_LAST_NUMBER + 1 + qp_num;
}

/* Under RCU. The result's memory lasts as long as that read section. */
static inline struct softhca_qp *softhca_qp_find(struct softhca_hca *hca, u32 number)
{
	struct softhca_qp *qp = softhca_table_guess(&hca->qps, number);

	return likely(qp && qp->number == number) ? qp : xa_load(&hca->qps.objects, number);
}

static inline struct softhca_sq_header *softhca_sq_header(const struct softhca_qp *qp)
{
	return qp->sq.ring->header;
}

static inline struct softhca_send_entry *
softhca_sq_entry(const struct softhca_qp *qp, u32 position)
{
	return softhca_ring_entry(qp->sq.ring, position);
}

static inline struct softhca_send_entry *softhca_sq_copy(const struct softhca_qp *qp, u32 position)
{
	return qp->sq.copies + (position & (qp->sq.copy_count - 1)) * qp->sq.ring->stride;
}

static inline struct softhca_track *softhca_sq_track(const struct softhca_qp *qp, u32 position)
{
	return &qp->sq.tracks[position & qp->sq.ring->mask];
}

/* Only user space creates XRC targets, though the core makes them look like the kernel's. */
static inline bool softhca_qp_is_users(const struct softhca_qp *qp)
{
	return qp->owner || qp->type == IB_QPT_XRC_TGT;
}

/* QP0 and QP1, which belong to ib_mad. */
static inline bool softhca_qp_takes_mads(const struct softhca_qp *qp)
{
	return qp->type == IB_QPT_SMI || qp->type == IB_QPT_GSI;
}

static inline bool softhca_qp_is_reliable(const struct softhca_qp *qp)
{
	return qp->service == SOFTHCA_SERVICE_RC || qp->service == SOFTHCA_SERVICE_XRC;
}

static inline bool softhca_qp_receives(const struct softhca_qp *qp)
{
	return qp->state >= IB_QPS_RTR && qp->state != IB_QPS_ERR;
}

static inline bool softhca_qp_sends(const struct softhca_qp *qp)
{
	return qp->state == IB_QPS_RTS || qp->state == IB_QPS_SQD;
}

static inline u16 softhca_qp_pkey(const struct softhca_qp *qp)
{
	return softhca_port_pkey(qp->port, qp->attr.pkey_index);
}

/* The Q_Key that a request sends with. A controlled one cannot be named: it stands for the QP's. */
static inline u32 softhca_qp_qkey(const struct softhca_qp *qp, const struct softhca_send_ud *ud)
{
	return ud->qkey & IB_QP_SET_QKEY ? qp->attr.qkey : ud->qkey;
}

/* Whether no packet has any. The QP holds one itself. Pairs with giving one back. */
static inline bool softhca_has_all_credits(const struct softhca_credits *credits)
{
	return atomic_read_acquire(&credits->taken) <= 1;
}

static inline bool softhca_op_is_atomic(u32 opcode)
{
	return opcode == SOFTHCA_OP_CMP_SWAP || opcode == SOFTHCA_OP_FETCH_ADD;
}

/* Whether data comes back, into the request's own buffer. */
static inline bool softhca_op_fetches(u32 opcode)
{
	return opcode == SOFTHCA_OP_READ || softhca_op_is_atomic(opcode);
}

static inline bool softhca_op_changes_key(u32 opcode)
{
	return opcode == SOFTHCA_OP_LOCAL_INV || opcode == SOFTHCA_OP_BIND_MW ||
	       opcode == SOFTHCA_OP_FAST_REG;
}

/* A FLUSH and an ATOMIC WRITE are answered as a READ of no bytes is. */
static inline bool softhca_op_has_empty_response(u32 opcode)
{
	return opcode == SOFTHCA_OP_FLUSH || opcode == SOFTHCA_OP_ATOMIC_WRITE;
}

/* Whether only a response of its own completes it, and no ACK. */
static inline bool softhca_op_has_response(u32 opcode)
{
	return softhca_op_fetches(opcode) || softhca_op_has_empty_response(opcode);
}

static inline bool softhca_op_has_buffer(u32 opcode)
{
	return !softhca_op_changes_key(opcode) && !softhca_op_has_empty_response(opcode);
}

/* Where the SGEs or the inline bytes of an entry are. */
static inline void *softhca_send_payload(struct softhca_send_entry *entry)
{
	return entry + 1;
}

int softhca_sq_init(struct softhca_qp *qp, const struct ib_qp_cap *cap);
void softhca_sq_cleanup(struct softhca_qp *qp);
void softhca_sq_reset(struct softhca_qp *qp);
/* Tell the poster whether it may skip the doorbell. */
void softhca_sq_set_running(struct softhca_qp *qp, bool running);
/* 0, or why this QP cannot run @opcode: -EINVAL or -EOPNOTSUPP. */
int softhca_qp_check_opcode(const struct softhca_qp *qp, u32 opcode);

/* Give @packet the GRH with which it leaves @port by @av. */
void softhca_av_set_grh(const struct softhca_av *av, struct softhca_port *port,
			struct softhca_packet *packet);

/* Enter the gate of the QP that has @number. */
struct softhca_qp *softhca_qp_enter(struct softhca_hca *hca, u32 number);
/* Leave the gate of @qp, if any, and enter the next after *@number. */
struct softhca_qp *softhca_qp_next(struct softhca_hca *hca, struct softhca_qp *qp,
				   unsigned long *number);

/* The body is inside each QP's gate. It may sleep, but not break out. */
#define softhca_for_each_qp(hca, number, qp) \
	for ((number) = 0, (qp) = NULL; ((qp) = softhca_qp_next(hca, qp, &(number)));)

void softhca_qp_set_port(struct softhca_qp *qp, u8 number);
void softhca_qp_set_state(struct softhca_qp *qp, enum ib_qp_state state);
void softhca_qp_raise(struct softhca_qp *qp, enum ib_event_type type);

#endif /* SOFTHCA_OBJECTS_QP_H */

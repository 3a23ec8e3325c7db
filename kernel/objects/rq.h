/* SPDX-License-Identifier: GPL-2.0 */
/* A receive queue, a QP's own or shared. Its algorithms are in rq_ring.h. */
#ifndef SOFTHCA_OBJECTS_RQ_H
#define SOFTHCA_OBJECTS_RQ_H

#include <softhca/rq_ring.h>

#include "objects/buffer.h"
#include "objects/context.h"
#include "objects/ring.h"

struct softhca_rq {
	struct softhca_ring *ring;	/* the newest; the older ones last as long */
	u32 max_wr;
	u32 max_sge;
	u64 pd;				/* in which its keys are looked up */
	u64 token;			/* with position 0 */
	bool shared;
	bool in_turn;			/* its consumers take turns: see rings.h */
	spinlock_t post_lock;		/* for posts made through the kernel */
	atomic_t resizes;		/* under way; no lane is granted meanwhile */
};

struct softhca_srq {
	struct ib_srq ibsrq;
	struct softhca_rq rq;
	struct softhca_owner *owner;
	struct softhca_identity creator;	/* XRC only */
	u32 number;
	u32 limit;			/* changed by xchg */
	struct mutex modify_lock;
	struct softhca_gate gate;	/* for XRC, which finds it by number */
};

static inline struct softhca_srq *to_srq(struct ib_srq *ibsrq)
{
	return container_of(ibsrq, struct softhca_srq, ibsrq);
}

static inline struct softhca_ring *softhca_rq_newest(const struct softhca_rq *rq)
{
	/* Pairs with softhca_srq_add_ring(). */
	return smp_load_acquire(&rq->ring);
}

/* The ring that holds @position. All have the same stride, so a wrong one is still safe. */
static inline struct softhca_ring_view softhca_rq_view(const struct softhca_rq *rq, u32 position)
{
	struct softhca_ring *ring = softhca_rq_newest(rq);

	while (unlikely(ring->older) && !softhca_rq_ring_holds(softhca_ring_view(ring), position))
		ring = ring->older;
	return softhca_ring_view(ring);
}

static inline struct softhca_recv_entry *
softhca_rq_entry(const struct softhca_rq *rq, u32 position)
{
	return softhca_rq_ring_entry(softhca_rq_view(rq, position), position);
}

static inline struct softhca_sge *softhca_recv_sges(struct softhca_recv_entry *entry)
{
	return (struct softhca_sge *)(entry + 1);
}

static inline u64 softhca_rq_token(const struct softhca_rq *rq, u32 position)
{
	return rq->token | (u64)position << 32;
}

static inline bool softhca_rq_is(const struct softhca_rq *rq, u32 position,
				 u32 qp_num, enum softhca_phase phase)
{
	return softhca_rq_ring_is(softhca_rq_view(rq, position), position, qp_num, phase);
}

/* The caller sets ->pd, ->token and ->shared first. */
int softhca_rq_init(struct softhca_rq *rq, struct softhca_owner *owner,
		    u32 max_wr, u32 max_sge);
/* An empty ring for @max_wr of the queue's receives. */
struct softhca_ring *softhca_rq_ring_create(const struct softhca_rq *rq,
					    struct softhca_owner *owner, u32 max_wr);
void softhca_rq_cleanup(struct softhca_rq *rq);
void softhca_rq_reset(struct softhca_rq *rq);
int softhca_rq_post(struct softhca_rq *rq, const struct ib_recv_wr *wr,
		    const struct ib_recv_wr **bad_wr);

/*
 * Claim the oldest receive for @qp_num. -EAGAIN: there is none. -EMSGSIZE: it
 * is shorter than @min_length, and stays posted. -EBUSY: it is another consumer's turn.
 */
int softhca_rq_claim(struct softhca_rq *rq, u32 qp_num, u32 min_length, u32 *position);
/* For a queue that no lane reaches now: give the turn to whoever claims next. */
void softhca_rq_mend_head(struct softhca_rq *rq);
/* -EINVAL if the entry is corrupt. */
int softhca_rq_read(const struct softhca_rq *rq, u32 position,
		    struct softhca_sge_list *list);
/* Give an entry back to the poster. */
void softhca_rq_free(struct softhca_rq *rq, u32 position);

/* Whether a ring other than the newest has a receive that is posted. */
bool softhca_rq_has_older_receives(const struct softhca_rq *rq);

/* Under the modify_lock, with no lane onto the queue. */
void softhca_srq_add_ring(struct softhca_srq *srq, struct softhca_ring *ring);
void softhca_srq_set_limit(struct softhca_srq *srq, u32 limit);
/* Enter the gate of the XRC SRQ that has @number in @xrcd. */
struct softhca_srq *softhca_srq_enter(struct softhca_hca *hca, u32 number,
				      struct ib_xrcd *xrcd);

#endif /* SOFTHCA_OBJECTS_RQ_H */

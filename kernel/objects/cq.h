/* SPDX-License-Identifier: GPL-2.0 */
/* A completion queue: a ring of tokens, and its event. */
#ifndef SOFTHCA_OBJECTS_CQ_H
#define SOFTHCA_OBJECTS_CQ_H

#include <softhca/cq_ring.h>

#include "objects/context.h"
#include "objects/ring.h"

struct softhca_cq {
	struct ib_cq ibcq;
	struct softhca_owner *owner;
	bool timestamps;

	/* Guards the rest, and the kernel's polling. Taken in any context. */
	spinlock_t lock;
	struct softhca_ring *ring;	/* also stands still while a lane reaches the CQ */
	u64 cursor;			/* where the kernel expects the tail */
	bool overrun;
	bool drained;			/* polled empty since the overrun */
	u64 last_timestamp;		/* of what the kernel polled last */

	atomic_t resizes;		/* under way; no lane is granted meanwhile */

	struct work_struct event_work;	/* for a kernel consumer */
	unsigned int event_cpu;
	struct work_struct overrun_work;
	/*
	 * uverbs reads wc->qp after poll_cq, when the QP may be gone. So the
	 * completions that it polls point here instead.
	 */
	struct ib_qp *stand_in;
};

static inline struct softhca_cq *to_cq(struct ib_cq *ibcq)
{
	return container_of(ibcq, struct softhca_cq, ibcq);
}

static inline u64 softhca_cq_timestamp(const struct softhca_cq *cq)
{
	return cq->timestamps ? ktime_get_ns() : 0;
}

/* A worker calls @overrun after a user's CQ has overrun, to stop the lanes that reach it. */
int softhca_cq_events_init(void (*overrun)(void));
void softhca_cq_events_exit(void);

struct softhca_ring *softhca_cq_ring_create(struct softhca_owner *owner, u32 entries);
void softhca_cq_init(struct softhca_cq *cq, struct softhca_ring *ring, u32 vector);
void softhca_cq_cleanup(struct softhca_cq *cq);

/* Add @token and raise any event due. -EOVERFLOW: the CQ has overrun. */
int softhca_cq_publish(struct softhca_cq *cq, u64 token, bool solicited);
/* Before an error completion: tell the provider whether to spoil its undefined fields. */
void softhca_cq_expect_error(struct softhca_cq *cq);
/* Raise the event if the CQ is armed at all. */
void softhca_cq_wake(struct softhca_cq *cq);
void softhca_cq_overrun(struct softhca_cq *cq);
/* Returns whether completions are waiting. */
bool softhca_cq_arm(struct softhca_cq *cq, enum softhca_arm arm);
/* Move the contents to *@ring, and leave the old ring there. */
int softhca_cq_swap_ring(struct softhca_cq *cq, struct softhca_ring **ring);

#endif /* SOFTHCA_OBJECTS_CQ_H */

/* SPDX-License-Identifier: GPL-2.0 */
/* Giving a QP work: events, packets and credits. None of this needs its lock, or sleeps. */
#ifndef SOFTHCA_TRANSPORT_KICK_H
#define SOFTHCA_TRANSPORT_KICK_H

#include "fabric/run.h"
#include "objects/qp.h"

enum softhca_qp_event {
	SOFTHCA_EVENT_WORK = BIT(0),	/* look at the rings and the credits */
	SOFTHCA_EVENT_TIMEOUT = BIT(1),
	SOFTHCA_EVENT_RESUME = BIT(2),	/* the pause is over */
	SOFTHCA_EVENT_RESEND = BIT(3),	/* a payload could not be read */
	SOFTHCA_EVENT_FAIL = BIT(4),
	SOFTHCA_EVENT_LAST_WQE = BIT(5),	/* these two are to tell the consumer */
	SOFTHCA_EVENT_MIGRATED = BIT(6),
	SOFTHCA_EVENT_PACKET = BIT(7),
	/* These two share the word. */
	SOFTHCA_SCHEDULED = BIT(8),	/* on a run list, queued or running */
	SOFTHCA_DETACHED = BIT(9),	/* takes no more packets or events */
};

/* For its requests, and as many for its READ responses, so that neither starves the other. */
#define SOFTHCA_CREDITS 64

int softhca_workers_init(void);
void softhca_workers_exit(void);
/* For a QP whose SCHEDULED flag the caller has set, and that it will not run itself. */
void softhca_leave_to_worker(struct softhca_scheduling *sched, const struct softhca_run *run);

static inline bool softhca_is_detached(const struct softhca_qp *qp)
{
	return atomic_read(&qp->sched.state) & SOFTHCA_DETACHED;
}

/* Have @qp run, as part of @run if it may join that, or else in a worker. False if detached. */
bool softhca_kick(struct softhca_qp *qp, unsigned int events, struct softhca_run *run);
/* Drop the events and the packets of the QP's present life. */
void softhca_forget_events(struct softhca_qp *qp);

/* Kick it with a packet, under RCU. False if the QP does not take that. */
bool softhca_deliver(struct softhca_qp *qp, struct softhca_packet *packet,
		     struct softhca_run *run);

/* For each packet that was delivered to @qp, before it is freed. */
static inline void softhca_take_delivery(struct softhca_qp *qp, const struct softhca_packet *packet)
{
	if (!packet->credits)
		atomic_dec(&qp->sched.uncredited);
}

/* The QP holds one credit of each kind itself, from the first call until the second. */
void softhca_credits_open(struct softhca_qp *qp);
void softhca_credits_close(struct softhca_qp *qp);

/* If not, the QP is kicked when one comes back. */
static inline bool softhca_has_credit(const struct softhca_credits *credits)
{
	return atomic_read(&credits->taken) <= SOFTHCA_CREDITS;
}

#endif /* SOFTHCA_TRANSPORT_KICK_H */

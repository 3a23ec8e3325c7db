// SPDX-License-Identifier: GPL-2.0
/*
 * Whoever sets a QP's SCHEDULED flag must get it run: it puts the QP on its
 * own run list, or queues the QP's work. The flag keeps the QP alive until the
 * step that clears it.
 *
 * The flag and the pending events are one word. Each change to it is a full
 * fence, so the step that takes an event sees what was written before the kick.
 */

#include "transport/engine.h"
#include "transport/kick.h"
#include "transport/realtime.h"

/* Packets that no credit limits, such as ACKs, waiting for one QP. */
#define MAX_UNCREDITED 4096

static struct workqueue_struct *engine_wq;

int softhca_workers_init(void)
{
	int err = softhca_realtime_init();

	if (err)
		return err;
	/* Any user can keep the workers busy, so they weigh no more than a process per CPU. */
	engine_wq = alloc_workqueue("softhca", WQ_UNBOUND | WQ_MEM_RECLAIM,
				    min_t(int, num_online_cpus(), WQ_DFL_ACTIVE));
	if (!engine_wq) {
		softhca_realtime_exit();
		return -ENOMEM;
	}
	return 0;
}

void softhca_workers_exit(void)
{
	destroy_workqueue(engine_wq);
	softhca_realtime_exit();
}

void softhca_leave_to_worker(struct softhca_scheduling *sched, const struct softhca_run *run)
{
	if (unlikely(READ_ONCE(sched->realtime) || (run && run->realtime)))
		softhca_realtime_queue(&sched->realtime_work);
	else
		queue_work(engine_wq, &sched->work);
}

bool softhca_kick(struct softhca_qp *qp, unsigned int events, struct softhca_run *run)
{
	struct softhca_scheduling *sched = &qp->sched;
	int state = atomic_read(&sched->state);

	do {
		if (unlikely(state & SOFTHCA_DETACHED))
			return false;
	} while (!atomic_try_cmpxchg(&sched->state, &state, state | events | SOFTHCA_SCHEDULED));

	if (state & SOFTHCA_SCHEDULED)
		return true;
	if (run && (uid_eq(run->user, qp->uid) || !uid_valid(run->user)))
		list_add_tail(&sched->node, &run->qps);
	else
		softhca_leave_to_worker(sched, run);
	return true;
}

void softhca_engine_wake(struct softhca_qp *qp)
{
	softhca_kick(qp, SOFTHCA_EVENT_WORK, NULL);
}

void softhca_engine_abort(struct softhca_qp *qp, enum softhca_cause cause)
{
	WRITE_ONCE(qp->sched.failure, cause);
	softhca_kick(qp, SOFTHCA_EVENT_FAIL, NULL);
}

static void empty_inbox(struct softhca_qp *qp, struct softhca_run *run)
{
	struct softhca_packet *packet, *next;

	llist_for_each_entry_safe(packet, next, llist_del_all(&qp->sched.inbox), link) {
		softhca_take_delivery(qp, packet);
		softhca_packet_free(packet, run);
	}
}

void softhca_forget_events(struct softhca_qp *qp)
{
	/* The event stays, for a packet that is being delivered now. */
	atomic_and(SOFTHCA_EVENT_PACKET | SOFTHCA_SCHEDULED | SOFTHCA_DETACHED, &qp->sched.state);
	empty_inbox(qp, NULL);
}

bool softhca_deliver(struct softhca_qp *qp, struct softhca_packet *packet,
		     struct softhca_run *run)
{
	struct softhca_scheduling *sched = &qp->sched;

	if (softhca_is_detached(qp) ||
	    (!packet->credits && !atomic_add_unless(&sched->uncredited, 1, MAX_UNCREDITED)))
		return false;

	llist_add(&packet->link, &sched->inbox);
	/* If it was detached meanwhile, its last step may be over. */
	if (unlikely(!softhca_kick(qp, SOFTHCA_EVENT_PACKET, run)))
		empty_inbox(qp, run);
	return true;
}

/* Returns the event for a QP that may have waited for it. From here on, only RCU keeps the QP. */
static unsigned int give_back(struct softhca_qp *qp, struct softhca_credits *credits)
{
	int taken = atomic_dec_return(&credits->taken);

	if (unlikely(!taken))
		softhca_qp_put(qp);
	return taken == SOFTHCA_CREDITS ? SOFTHCA_EVENT_WORK : 0;
}

static void give_back_request(struct softhca_credits *credits, struct softhca_run *run)
{
	struct softhca_qp *qp = container_of(credits, struct softhca_qp, sched.requests);
	atomic_t *withdrawn = &qp->loans.withdrawn_request;
	unsigned int events;

	rcu_read_lock();
	events = give_back(qp, credits);
	/* [LAG]: the decrement is a full fence. */
	if (unlikely(READ_ONCE(qp->req.lagging)) && softhca_has_all_credits(credits))
		events |= SOFTHCA_EVENT_WORK;
	if (unlikely(atomic_read(withdrawn)) && atomic_xchg(withdrawn, 0))
		events |= SOFTHCA_EVENT_RESEND;
	if (unlikely(events))
		softhca_kick(qp, events, run);
	rcu_read_unlock();
}

static void give_back_response(struct softhca_credits *credits, struct softhca_run *run)
{
	struct softhca_qp *qp = container_of(credits, struct softhca_qp, sched.responses);

	rcu_read_lock();
	/* [LOANS]: the decrement is a full fence. */
	if (give_back(qp, credits) ||
	    (READ_ONCE(qp->resp.awaits_loans) && !atomic_read(&qp->loans.responses)))
		softhca_kick(qp, SOFTHCA_EVENT_WORK, run);
	rcu_read_unlock();
}

void softhca_credits_open(struct softhca_qp *qp)
{
	qp->sched.requests = (struct softhca_credits){ ATOMIC_INIT(1), give_back_request };
	qp->sched.responses = (struct softhca_credits){ ATOMIC_INIT(1), give_back_response };
	refcount_add(2, &qp->holders);
}

void softhca_credits_close(struct softhca_qp *qp)
{
	give_back(qp, &qp->sched.requests);
	give_back(qp, &qp->sched.responses);
}

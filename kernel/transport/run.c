// SPDX-License-Identifier: GPL-2.0
/*
 * Running QPs. A run takes one QP's lock at a time, so QPs that send to each other
 * take turns in a loop, and nothing recurses. A doorbell runs only its own user's
 * QPs: its process may be one that seldom gets the CPU.
 */

#include <linux/sched/clock.h>
#include <linux/sched/mm.h>

#include "timing/timing.h"
#include "transport/realtime.h"
#include "transport/trace.h"
#include "transport/transport.h"

#define STEP_COST SZ_8K
#define STEP_WAIT_NS (10 * NSEC_PER_USEC)
#define ALL_EVENTS (SOFTHCA_SCHEDULED - 1)

/* Returns whether any was a response. */
static bool take_packets(struct softhca_qp *qp, struct softhca_run *run)
{
	struct llist_node *first = llist_del_all(&qp->sched.inbox);
	struct softhca_packet *packet, *next;
	bool responses = false;

	if (first && first->next)
		first = llist_reverse_order(first);
	llist_for_each_entry_safe(packet, next, first, link) {
		trace_softhca_packet_in(qp, packet);
		run->budget -= packet->length;
		if (!softhca_qp_admits(qp, packet)) {
			softhca_consume(qp, packet, run);
		} else if (softhca_is_response(&packet->hdr)) {
			softhca_take_response(qp, packet);
			softhca_consume(qp, packet, run);
			responses = true;
		} else {
			softhca_responder_enqueue(qp, packet, run);
		}
	}
	return responses;
}

static void take_events(struct softhca_qp *qp, unsigned int events, bool quiet)
{
	if (events & SOFTHCA_EVENT_LAST_WQE)
		softhca_qp_raise(qp, IB_EVENT_QP_LAST_WQE_REACHED);
	if (events & SOFTHCA_EVENT_MIGRATED)
		softhca_qp_raise(qp, IB_EVENT_PATH_MIG);
	if (!softhca_qp_sends(qp))
		return;
	if (events & SOFTHCA_EVENT_RESUME)
		qp->req.paused = false;
	if (events & SOFTHCA_EVENT_RESEND && softhca_qp_is_reliable(qp))
		softhca_rewind(qp);
	if (events & SOFTHCA_EVENT_TIMEOUT)
		softhca_ack_timer_fired(qp, quiet);
}

/* Whether a response can have let the requester do more. An idle one gets a doorbell. */
static bool may_go_on(struct softhca_qp *qp)
{
	const struct softhca_requester *req = &qp->req;

	return req->running || qp->state != IB_QPS_RTS ||
	       READ_ONCE(softhca_sq_header(qp)->tail) != req->next;
}

static void step(struct softhca_qp *qp, struct softhca_run *run)
{
	struct softhca_scheduling *sched = &qp->sched;
	bool quiet, responses = false;
	unsigned int events;

	mutex_lock(&qp->lock);
	/*
	 * A request holds its credit until its responder has sent the answer. So if
	 * none is held now, any answers are in the inbox that we take next.
	 */
	quiet = softhca_has_all_credits(&sched->requests);
	events = atomic_fetch_and(~ALL_EVENTS, &sched->state) & ALL_EVENTS;
	/* Or they are on a timed link. One that has just left it is in the inbox. */
	if (unlikely(events & SOFTHCA_EVENT_TIMEOUT)) {
		quiet = quiet && !softhca_timing_has_response(qp->port, qp->number);
		events |= SOFTHCA_EVENT_PACKET;
	}

	if (unlikely(events & SOFTHCA_EVENT_FAIL) &&
	    qp->state != IB_QPS_RESET && qp->state != IB_QPS_ERR) {
		softhca_qp_fail(qp, READ_ONCE(sched->failure));
		softhca_qp_raise(qp, IB_EVENT_QP_FATAL);
	}
	if (events & SOFTHCA_EVENT_PACKET)
		responses = take_packets(qp, run);
	if (unlikely(softhca_qp_takes_mads(qp)))
		softhca_take_mads(qp, run);
	else if (qp->resp.read || !list_empty(&qp->resp.backlog))
		softhca_responder_run(qp, run);
	if (unlikely(events & ~(SOFTHCA_EVENT_WORK | SOFTHCA_EVENT_PACKET)))
		take_events(qp, events, quiet);
	if (qp->sq.ring && (events & ~SOFTHCA_EVENT_PACKET || (responses && may_go_on(qp))))
		softhca_requester_run(qp, run);
	if (unlikely(qp->state == IB_QPS_ERR))
		softhca_flush_receives(qp);
	mutex_unlock(&qp->lock);
}

/* Unless the QP has been kicked again, let go of it. It may then be freed at once. */
static void end_step(struct softhca_scheduling *sched, struct softhca_run *run)
{
	int state = atomic_read(&sched->state);

	do {
		if (state & ALL_EVENTS) {
			list_add_tail(&sched->node, &run->qps);
			return;
		}
	} while (!atomic_try_cmpxchg(&sched->state, &state, state & ~SOFTHCA_SCHEDULED));

	if (unlikely(state & SOFTHCA_DETACHED))
		wake_up_var(sched);
}

void softhca_engine_run(struct softhca_run *run)
{
	/* Block devices may depend on the engine to write memory back. */
	unsigned int noio = memalloc_noio_save();
	struct softhca_qp *qp;

	while ((qp = list_first_entry_or_null(&run->qps, struct softhca_qp, sched.node))) {
		list_del(&qp->sched.node);
		if (run->budget <= 0) {
			softhca_leave_to_worker(&qp->sched, run);
			continue;
		}
		run->budget -= STEP_COST;
		step(qp, run);
		end_step(&qp->sched, run);
		if (need_resched())
			cond_resched();
	}
	if (unlikely(run->outlet))
		run->outlet->flush(run->outlet);
	memalloc_noio_restore(noio);
}

static void run_from(struct softhca_scheduling *sched, bool realtime)
{
	struct softhca_run run;

	softhca_run_init(&run, INVALID_UID);
	run.realtime = realtime;
	list_add(&sched->node, &run.qps);
	softhca_engine_run(&run);
}

static void run_in_worker(struct work_struct *work)
{
	run_from(container_of(work, struct softhca_scheduling, work), false);
}

static void run_in_realtime_worker(struct kthread_work *work)
{
	run_from(container_of(work, struct softhca_scheduling, realtime_work), true);
}

/*
 * A program that answers a message rings while the peer's thread is still ending
 * the step that delivered it. Left to that thread, the answer would wait its turn
 * there, and one CPU would do the work of both.
 */
static void await_step(struct softhca_qp *qp)
{
	u64 end = local_clock() + STEP_WAIT_NS;

	while (atomic_read(&qp->sched.state) == SOFTHCA_SCHEDULED && !need_resched() &&
	       local_clock() < end)
		cpu_relax();
}

bool softhca_engine_doorbell(struct softhca_owner *owner, u32 qp_num)
{
	struct softhca_run run;
	struct softhca_qp *qp;
	bool found;

	softhca_run_init(&run, INVALID_UID);
	run.realtime = softhca_realtime_caller();
	rcu_read_lock();
	qp = softhca_qp_find(owner->hca, qp_num);
	found = qp && qp->owner == owner;
	if (found) {
		run.user = qp->uid;
		if (unlikely(run.realtime != READ_ONCE(qp->sched.realtime)))
			WRITE_ONCE(qp->sched.realtime, run.realtime);
		softhca_count(qp->hca, SOFTHCA_COUNT_DOORBELLS);
		if (unlikely(atomic_read(&qp->sched.state) == SOFTHCA_SCHEDULED))
			await_step(qp);
		softhca_kick(qp, SOFTHCA_EVENT_WORK, &run);
	}
	rcu_read_unlock();
	softhca_engine_run(&run);
	return found;
}

static void ack_timer_fired(struct timer_list *timer)
{
	softhca_kick(container_of(timer, struct softhca_qp, req.ack_timer),
		     SOFTHCA_EVENT_TIMEOUT, NULL);
}

static enum hrtimer_restart pause_timer_fired(struct hrtimer *timer)
{
	softhca_kick(container_of(timer, struct softhca_qp, req.pause_timer),
		     SOFTHCA_EVENT_RESUME, NULL);
	return HRTIMER_NORESTART;
}

void softhca_engine_attach(struct softhca_qp *qp)
{
	init_llist_head(&qp->sched.inbox);
	INIT_WORK(&qp->sched.work, run_in_worker);
	kthread_init_work(&qp->sched.realtime_work, run_in_realtime_worker);
	qp->sched.realtime = qp->owner && softhca_realtime_caller();
	INIT_LIST_HEAD(&qp->resp.backlog);
	softhca_gate_init(&qp->loans.gate);
	softhca_credits_open(qp);
	timer_setup(&qp->req.ack_timer, ack_timer_fired, 0);
	hrtimer_setup(&qp->req.pause_timer, pause_timer_fired, CLOCK_MONOTONIC, HRTIMER_MODE_REL);
}

void softhca_engine_detach(struct softhca_qp *qp)
{
	atomic_or(SOFTHCA_DETACHED, &qp->sched.state);

	/* In RESET it drops what is in its inbox, and arms no timer. */
	mutex_lock(&qp->lock);
	softhca_engine_transit(qp, IB_QPS_RESET);
	mutex_unlock(&qp->lock);

	wait_var_event(&qp->sched, !(atomic_read_acquire(&qp->sched.state) & SOFTHCA_SCHEDULED));
	if (qp->spare)
		softhca_packet_free(qp->spare, NULL);
	softhca_credits_close(qp);
}

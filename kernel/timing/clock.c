// SPDX-License-Identifier: GPL-2.0
/*
 * Waking a worker can take as long as a short link's latency. So the timer is set early by
 * the time that this has lately taken, and the worker waits out what is left of it.
 */

#include "timing/clock.h"

#define MAX_LEAD_NS (200 * NSEC_PER_USEC)
/* The lead moves by one part in so many toward each new measurement. */
#define LEAD_WEIGHT 8

static void set_timer(struct softhca_clock *clock)
{
	struct timerqueue_node *first = timerqueue_getnext(&clock->events);

	if (!first || clock->running)
		return;
	clock->alarm = first->expires - clock->lead;
	if (clock->alarm > ktime_get()) {
		hrtimer_start(&clock->timer, clock->alarm, HRTIMER_MODE_ABS);
		return;
	}
	clock->alarm = 0;
	clock->running = true;
	queue_work(clock->wq, &clock->work);
}

void softhca_clock_cancel(struct softhca_clock *clock, struct softhca_event *event)
{
	if (softhca_event_is_set(event))
		timerqueue_del(&clock->events, &event->node);
}

void softhca_clock_set(struct softhca_clock *clock, struct softhca_event *event, ktime_t time)
{
	softhca_clock_cancel(clock, event);
	event->node.expires = time;
	if (timerqueue_add(&clock->events, &event->node))
		set_timer(clock);
}

ktime_t softhca_clock_wake(struct softhca_clock *clock)
{
	struct timerqueue_node *first = timerqueue_getnext(&clock->events);
	ktime_t now = ktime_get(), due = now;

	if (first && first->expires <= now + clock->lead)
		due = first->expires;
	if (clock->alarm && clock->alarm <= now)
		clock->lead += (min_t(s64, now - clock->alarm, MAX_LEAD_NS) - clock->lead) /
			       LEAD_WEIGHT;
	clock->alarm = 0;
	clock->running = true;
	return due;
}

struct softhca_event *softhca_clock_take(struct softhca_clock *clock)
{
	struct timerqueue_node *first = timerqueue_getnext(&clock->events);

	if (!first || first->expires > ktime_get())
		return NULL;
	timerqueue_del(&clock->events, first);
	return container_of(first, struct softhca_event, node);
}

void softhca_clock_sleep(struct softhca_clock *clock)
{
	clock->running = false;
	set_timer(clock);
}

static enum hrtimer_restart timer_fired(struct hrtimer *timer)
{
	struct softhca_clock *clock = container_of(timer, struct softhca_clock, timer);

	queue_work(clock->wq, &clock->work);
	return HRTIMER_NORESTART;
}

int softhca_clock_init(struct softhca_clock *clock, work_func_t worker)
{
	timerqueue_init_head(&clock->events);
	hrtimer_setup(&clock->timer, timer_fired, CLOCK_MONOTONIC, HRTIMER_MODE_ABS);
	INIT_WORK(&clock->work, worker);
	clock->wq = alloc_ordered_workqueue("softhca_clock", WQ_MEM_RECLAIM | WQ_HIGHPRI);
	return clock->wq ? 0 : -ENOMEM;
}

/* With no event, the worker starts no timer. */
void softhca_clock_exit(struct softhca_clock *clock)
{
	hrtimer_cancel(&clock->timer);
	destroy_workqueue(clock->wq);
}

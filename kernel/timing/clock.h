/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The events of a subnet's timed links, in the order of their times. One worker takes them.
 * What follows from an event is timed from when it was due, so a late worker catches up.
 * The caller keeps its uses apart with one lock.
 */
#ifndef SOFTHCA_TIMING_CLOCK_H
#define SOFTHCA_TIMING_CLOCK_H

#include <linux/hrtimer.h>
#include <linux/timerqueue.h>
#include <linux/workqueue.h>

struct softhca_event {
	struct timerqueue_node node;
	u8 kind;			/* its owner's */
};

struct softhca_clock {
	struct timerqueue_head events;
	bool running;			/* the worker will look again, so it needs no timer */
	ktime_t alarm;			/* what the timer was set to, or 0 */
	s64 lead;			/* how long the worker takes to wake, on average */
	struct hrtimer timer;
	struct work_struct work;
	struct workqueue_struct *wq;
};

int softhca_clock_init(struct softhca_clock *clock, work_func_t worker);
/* Once it has no event. */
void softhca_clock_exit(struct softhca_clock *clock);

static inline bool softhca_event_is_set(const struct softhca_event *event)
{
	return !RB_EMPTY_NODE(&event->node.node);
}

/* @event may be set already. Events of the same time keep the order of these calls. */
void softhca_clock_set(struct softhca_clock *clock, struct softhca_event *event, ktime_t time);
void softhca_clock_cancel(struct softhca_clock *clock, struct softhca_event *event);

/*
 * The worker begins with the first, which returns the time that it was woken early for, and
 * ends with the last. In between it takes events, or NULL if none is due.
 */
ktime_t softhca_clock_wake(struct softhca_clock *clock);
struct softhca_event *softhca_clock_take(struct softhca_clock *clock);
void softhca_clock_sleep(struct softhca_clock *clock);

#endif /* SOFTHCA_TIMING_CLOCK_H */

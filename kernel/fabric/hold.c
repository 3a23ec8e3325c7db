// SPDX-License-Identifier: GPL-2.0
/* Held packets. They own their payload, so their sender may go meanwhile. */

#include <linux/hrtimer.h>
#include <linux/slab.h>
#include <linux/workqueue.h>

#include "fabric/hold.h"
#include "fabric/observe.h"

#define MAX_HELD 8192

struct softhca_held {
	struct list_head node;		/* in queue */
	struct list_head yielding;	/* in yielders, or empty */
	struct softhca_packet *packet;
	ktime_t due;
	u8 out;
	u8 holder;
};

/* Guards both lists, the count, and starting the timer. */
static DEFINE_SPINLOCK(hold_lock);
static LIST_HEAD(queue);		/* the first due first */
static LIST_HEAD(yielders);
static unsigned int held_count;

static struct workqueue_struct *hold_wq;
static struct hrtimer timer;

static void take_out(struct softhca_held *held)
{
	lockdep_assert_held(&hold_lock);

	list_del(&held->node);
	list_del(&held->yielding);
	held_count--;
}

/* Packets that are due together stay in order. */
static void put_in(struct softhca_held *held)
{
	struct softhca_held *earlier;

	lockdep_assert_held(&hold_lock);

	held_count++;
	list_for_each_entry_reverse(earlier, &queue, node) {
		if (!ktime_after(earlier->due, held->due)) {
			list_add(&held->node, &earlier->node);
			return;
		}
	}
	list_add(&held->node, &queue);
	hrtimer_start(&timer, held->due, HRTIMER_MODE_ABS);
}

static void discard(struct softhca_held *held)
{
	softhca_packet_free(held->packet);
	kfree(held);
}

bool softhca_hold(struct softhca_packet *packet, u8 out, const struct softhca_fate *fate)
{
	struct softhca_held *held = kmalloc(sizeof(*held), GFP_NOIO | __GFP_NOWARN);
	bool fits;

	if (!held)
		return false;
	held->packet = softhca_packet_copy(packet, GFP_NOIO);
	if (!held->packet) {
		kfree(held);
		return false;
	}
	INIT_LIST_HEAD(&held->yielding);
	held->due = ktime_add_us(ktime_get(), fate->delay_us + fate->yield_us);
	held->out = out;
	held->holder = fate->holder;

	spin_lock(&hold_lock);
	fits = held_count < MAX_HELD;
	if (fits) {
		put_in(held);
		/* One that is delayed too is overtaken by those that are delayed less. */
		if (!fate->delay_us)
			list_add_tail(&held->yielding, &yielders);
	}
	spin_unlock(&hold_lock);

	if (!fits)
		discard(held);
	return fits;
}

static bool same_flow(const struct softhca_packet *a, const struct softhca_packet *b)
{
	return a->ingress == b->ingress && a->dlid == b->dlid && a->dest_qp == b->dest_qp;
}

struct softhca_held *softhca_hold_overtake(const struct softhca_packet *packet)
{
	struct softhca_held *held, *found = NULL;

	spin_lock(&hold_lock);
	list_for_each_entry(held, &yielders, yielding) {
		if (same_flow(held->packet, packet)) {
			take_out(held);
			found = held;
			break;
		}
	}
	spin_unlock(&hold_lock);
	return found;
}

void softhca_hold_release(struct softhca_held *held, struct softhca_run *run)
{
	softhca_observe_release(held->packet, held->out, run);
	kfree(held);
}

void softhca_hold_flush(u8 link)
{
	struct softhca_held *held, *next;
	LIST_HEAD(flushed);

	spin_lock(&hold_lock);
	list_for_each_entry_safe(held, next, &queue, node) {
		if (held->holder == link) {
			take_out(held);
			list_add_tail(&held->node, &flushed);
		}
	}
	spin_unlock(&hold_lock);

	list_for_each_entry_safe(held, next, &flushed, node) {
		softhca_hold_release(held, NULL);
		cond_resched();
	}
}

/* The first packet if it is due. If it is not, the timer is set for it. */
static struct softhca_held *take_due(void)
{
	struct softhca_held *held;

	spin_lock(&hold_lock);
	held = list_first_entry_or_null(&queue, struct softhca_held, node);
	if (held && ktime_after(held->due, ktime_get())) {
		hrtimer_start(&timer, held->due, HRTIMER_MODE_ABS);
		held = NULL;
	}
	if (held)
		take_out(held);
	spin_unlock(&hold_lock);
	return held;
}

static void release_due(struct work_struct *work)
{
	struct softhca_held *held;

	while ((held = take_due())) {
		softhca_hold_release(held, NULL);
		cond_resched();
	}
}

static DECLARE_WORK(release_work, release_due);

static enum hrtimer_restart timer_fired(struct hrtimer *unused)
{
	queue_work(hold_wq, &release_work);
	return HRTIMER_NORESTART;
}

int softhca_hold_init(void)
{
	hrtimer_setup(&timer, timer_fired, CLOCK_MONOTONIC, HRTIMER_MODE_ABS);
	hold_wq = alloc_ordered_workqueue("softhca_hold", WQ_MEM_RECLAIM | WQ_HIGHPRI);
	return hold_wq ? 0 : -ENOMEM;
}

/* No rule is left, but a packet may have been judged just before its rule went. */
void softhca_hold_exit(void)
{
	struct softhca_held *held, *next;

	spin_lock(&hold_lock);
	list_for_each_entry_safe(held, next, &queue, node) {
		take_out(held);
		discard(held);
	}
	spin_unlock(&hold_lock);

	hrtimer_cancel(&timer);
	destroy_workqueue(hold_wq);
}

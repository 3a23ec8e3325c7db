// SPDX-License-Identifier: GPL-2.0
/*
 * A delayed packet is as good as on a long cable: it gives its sender's credit back and
 * takes one of the subnet's, so the sender goes on, and its ACK timer runs. When those are
 * all taken, packets keep their senders' credits, and the senders wait.
 *
 * A held packet points to ports, so it is taken out only within a transit, and removing
 * a node purges the queue before it waits for those.
 */

#include <linux/slab.h>
#include <linux/workqueue.h>

#include "faults/capture.h"
#include "faults/hold.h"

#define CREDITS 8192

struct softhca_held {
	struct timerqueue_node due;
	struct list_head node;		/* among those that yield, or empty */
	struct softhca_packet *packet;
	struct softhca_sighting sighting;
	struct softhca_delay delay;
};

static struct softhca_held *to_held(struct timerqueue_node *due)
{
	return due ? container_of(due, struct softhca_held, due) : NULL;
}

static bool is_removed(const struct softhca_port *port)
{
	return port && READ_ONCE(port->node->removed);
}

static bool is_stale(const struct softhca_held *held)
{
	return is_removed(held->packet->place.port) || is_removed(held->sighting.from) ||
	       is_removed(held->sighting.to);
}

static void take_out(struct softhca_faults *faults, struct softhca_held *held)
{
	lockdep_assert_held(&faults->held.lock);

	timerqueue_del(&faults->held.queue, &held->due);
	list_del(&held->node);
	faults->held.footprints -= softhca_packet_footprint(held->packet);
}

/* Packets that are due together stay in order. */
static bool put_in(struct softhca_faults *faults, struct softhca_held *held, bool yields)
{
	bool kept;

	spin_lock(&faults->held.lock);
	kept = !is_stale(held) && softhca_queue_has_room(faults->held.footprints);
	if (kept) {
		faults->held.footprints += softhca_packet_footprint(held->packet);
		if (yields)
			list_add_tail(&held->node, &faults->held.yielding);
		if (timerqueue_add(&faults->held.queue, &held->due))
			hrtimer_start(&faults->held.timer, held->due.expires, HRTIMER_MODE_ABS);
	}
	spin_unlock(&faults->held.lock);
	return kept;
}

static void give_back(struct softhca_credits *credits, struct softhca_run *run)
{
	atomic_dec(&credits->taken);
}

static void exchange_credit(struct softhca_packet *packet, struct softhca_transit *transit)
{
	struct softhca_credits *credits = &transit->subnet->faults->held.credits;

	if (packet->credits && atomic_read(&credits->taken) < CREDITS) {
		softhca_packet_discharge(packet, transit->run);
		softhca_packet_charge(packet, credits);
	}
}

void softhca_hold(struct softhca_packet *packet, const struct softhca_sighting *sighting,
		  const struct softhca_delay *delay, struct softhca_transit *transit)
{
	struct softhca_held *held = kmalloc(sizeof(*held), GFP_NOIO | __GFP_NOWARN);

	if (held) {
		if (!delay->paused)
			exchange_credit(packet, transit);
		timerqueue_init(&held->due);
		held->due.expires = ktime_add_us(ktime_get(), delay->us + delay->yield_us);
		INIT_LIST_HEAD(&held->node);
		held->packet = packet;
		held->sighting = *sighting;
		held->delay = *delay;
		/* One that is delayed too is overtaken by those that are delayed less. */
		if (put_in(transit->subnet->faults, held, !delay->us))
			return;
	}
	softhca_port_count(packet->place.port, SOFTHCA_PORT_XMIT_DISCARDS, 1);
	softhca_packet_free(packet, NULL);
	kfree(held);
}

static bool same_flow(const struct softhca_packet *a, const struct softhca_packet *b)
{
	return a->place.port == b->place.port && a->place.seen == b->place.seen &&
	       a->hdr.dlid == b->hdr.dlid && a->hdr.dest_qp == b->hdr.dest_qp;
}

struct softhca_held *softhca_hold_overtake(struct softhca_faults *faults,
					   const struct softhca_packet *packet)
{
	struct softhca_held *held, *found = NULL;

	spin_lock(&faults->held.lock);
	list_for_each_entry(held, &faults->held.yielding, node) {
		if (same_flow(held->packet, packet)) {
			take_out(faults, held);
			found = held;
			break;
		}
	}
	spin_unlock(&faults->held.lock);
	return found;
}

void softhca_hold_release(struct softhca_held *held, struct softhca_transit *transit)
{
	softhca_capture_packet(transit->subnet->faults, held->packet, &held->sighting, NULL);
	softhca_transit_add(transit, held->packet);
	kfree(held);
}

/* Move to @taken, in order, what @holder holds under *@tag; or with no holder, what is stale. */
static void take_all(struct softhca_faults *faults, struct softhca_port *holder, const u64 *tag,
		     struct list_head *taken)
{
	struct softhca_held *held, *next;

	spin_lock(&faults->held.lock);
	for (held = to_held(timerqueue_getnext(&faults->held.queue)); held; held = next) {
		next = to_held(timerqueue_iterate_next(&held->due));
		if (holder ? held->delay.holder == holder && (!tag || held->delay.tag == *tag) :
			     is_stale(held)) {
			take_out(faults, held);
			list_add_tail(&held->node, taken);
		}
	}
	spin_unlock(&faults->held.lock);
}

static void end_pause(struct softhca_held *held, struct softhca_transit *transit)
{
	const struct softhca_sighting *sighting = &held->sighting;

	transit->subnet->watch_ops->watch(held->packet, sighting->from, sighting->to,
					  sighting->entering, transit);
	kfree(held);
}

void softhca_hold_flush(struct softhca_faults *faults, struct softhca_port *port, const u64 *tag)
{
	struct softhca_held *held, *next;
	struct softhca_transit transit;
	LIST_HEAD(taken);

	/* No node is removed meanwhile. */
	lockdep_assert_held(&faults->subnet->lock);

	take_all(faults, port, tag, &taken);
	list_for_each_entry_safe(held, next, &taken, node) {
		softhca_transit_begin(&transit, faults->subnet, NULL);
		if (held->delay.paused)
			end_pause(held, &transit);
		else
			softhca_hold_release(held, &transit);
		softhca_transit_end(&transit);
	}
}

void softhca_hold_purge(struct softhca_faults *faults)
{
	struct softhca_held *held, *next;
	LIST_HEAD(taken);

	take_all(faults, NULL, NULL, &taken);
	list_for_each_entry_safe(held, next, &taken, node) {
		softhca_packet_free(held->packet, NULL);
		kfree(held);
	}
}

/* The first packet if it is due. If it is not, the timer is set for it. */
static struct softhca_held *take_due(struct softhca_faults *faults)
{
	struct softhca_held *held;

	spin_lock(&faults->held.lock);
	held = to_held(timerqueue_getnext(&faults->held.queue));
	if (held && ktime_after(held->due.expires, ktime_get())) {
		hrtimer_start(&faults->held.timer, held->due.expires, HRTIMER_MODE_ABS);
		held = NULL;
	}
	if (held)
		take_out(faults, held);
	spin_unlock(&faults->held.lock);
	return held;
}

static void release_due(struct work_struct *work)
{
	struct softhca_faults *faults = container_of(work, struct softhca_faults, held.work);
	struct softhca_transit transit;
	struct softhca_held *held;

	do {
		softhca_transit_begin(&transit, faults->subnet, NULL);
		held = take_due(faults);
		if (held)
			softhca_hold_release(held, &transit);
		softhca_transit_end(&transit);
	} while (held);
}

static enum hrtimer_restart timer_fired(struct hrtimer *timer)
{
	struct softhca_faults *faults = container_of(timer, struct softhca_faults, held.timer);

	queue_work(faults->held.wq, &faults->held.work);
	return HRTIMER_NORESTART;
}

int softhca_hold_init(struct softhca_faults *faults)
{
	spin_lock_init(&faults->held.lock);
	timerqueue_init_head(&faults->held.queue);
	INIT_LIST_HEAD(&faults->held.yielding);
	faults->held.credits.give_back = give_back;
	hrtimer_setup(&faults->held.timer, timer_fired, CLOCK_MONOTONIC, HRTIMER_MODE_ABS);
	INIT_WORK(&faults->held.work, release_due);
	faults->held.wq = alloc_ordered_workqueue("softhca_hold", WQ_MEM_RECLAIM | WQ_HIGHPRI);
	return faults->held.wq ? 0 : -ENOMEM;
}

/* With no node, the queue is empty, so the worker starts no timer. */
void softhca_hold_exit(struct softhca_faults *faults)
{
	hrtimer_cancel(&faults->held.timer);
	destroy_workqueue(faults->held.wq);
}

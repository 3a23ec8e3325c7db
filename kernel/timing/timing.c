// SPDX-License-Identifier: GPL-2.0
/*
 * Where timed links meet the fabric: a packet is taken from its sender's thread at a timed
 * port, and carried on by the clock's worker when it has crossed.
 *
 * A flight keeps its sender's credit, and a borrowed payload stays borrowed, as in a QP's
 * inbox. So thousands of QPs that wait behind a slow link tie up little memory. A flight
 * points to its port: disconnecting the cable drops those that have not arrived, and the
 * worker takes one that has only within a transit.
 */

#include <linux/sched/mm.h>
#include <linux/slab.h>
#include <linux/units.h>

#include "fabric/cable.h"
#include "fabric/forward.h"
#include "fabric/run.h"
#include "timing/egress.h"

/* More than a sender has credits for. */
#define MOST_PACED (128 * SOFTHCA_MAX_BURST)
/* The worker turns from events to the QPs that they woke after so many, and back after so much. */
#define EVENTS_PER_ROUND 64
#define RUN_BUDGET SZ_512K

static bool lose_unqueued(struct softhca_packet *packet, struct softhca_transit *transit)
{
	softhca_port_count(packet->place.port, SOFTHCA_PORT_XMIT_DISCARDS,
			   softhca_packet_count(packet));
	softhca_packet_free(packet, transit->run);
	return true;
}

static bool take(struct softhca_packet *packet, struct softhca_transit *transit)
{
	struct softhca_timing *timing = transit->subnet->timing;
	struct softhca_port *port = packet->place.port;
	struct softhca_vl *spare = NULL, **vl;
	struct softhca_flight *flight;
	struct softhca_egress *egress;
	bool taken = false;

	flight = kzalloc(sizeof(*flight), GFP_NOIO | __GFP_NOWARN);
	if (!flight)
		return lose_unqueued(packet, transit);
	flight->packet = packet;
	flight->vl = packet->hdr.vl;
	flight->upstream = transit->arrival;
	flight->ready = transit->arrival ? transit->arrival->event.node.expires : ktime_get();

	spin_lock(&timing->lock);
	if (port->egress && !port->egress->arbiter.vls[flight->vl]) {
		spin_unlock(&timing->lock);
		spare = kzalloc(sizeof(*spare), GFP_NOIO | __GFP_NOWARN);
		spin_lock(&timing->lock);
	}
	egress = port->egress;
	/* With no rate to slow it, only a transit's own guard stops a multicast that loops. */
	if (egress && egress->closing && softhca_is_multicast(packet->hdr.dlid))
		egress = NULL;
	if (egress) {
		vl = &egress->arbiter.vls[flight->vl];
		if (!*vl)
			swap(*vl, spare);
		taken = *vl && softhca_queue_has_room(timing->footprints);
	}
	if (taken)
		softhca_egress_accept(egress, flight);
	spin_unlock(&timing->lock);

	kfree(spare);
	if (taken)
		return true;
	kfree(flight);
	return egress && lose_unqueued(packet, transit);
}

/* False if none is due. */
static bool handle_event(struct softhca_timing *timing, struct softhca_run *run)
{
	struct softhca_flight *flight = NULL;
	struct softhca_transit transit;
	struct softhca_event *event;
	LIST_HEAD(lost);

	softhca_transit_begin(&transit, timing->subnet, run);
	spin_lock(&timing->lock);
	event = softhca_clock_take(&timing->clock);
	if (event && event->kind == SOFTHCA_FLIGHT_CROSSING) {
		event->kind = SOFTHCA_FLIGHT_ARRIVED;
		flight = to_flight(event);
		flight->packet->place.waited = true;
		softhca_transit_add(&transit, flight->packet);
		transit.arrival = flight;
	} else if (event) {
		softhca_egress_handle(event, &lost);
	}
	spin_unlock(&timing->lock);
	softhca_transit_end(&transit);
	softhca_packet_free_list(&lost, run);

	if (flight) {
		spin_lock(&timing->lock);
		softhca_flight_land(flight, event->node.expires);
		spin_unlock(&timing->lock);
	}
	return event;
}

static void handle_events(struct work_struct *work)
{
	struct softhca_timing *timing = container_of(work, struct softhca_timing, clock.work);
	unsigned int noio = memalloc_noio_save(), left = EVENTS_PER_ROUND;
	struct softhca_run run;
	ktime_t due;

	spin_lock(&timing->lock);
	due = softhca_clock_wake(&timing->clock);
	spin_unlock(&timing->lock);
	while (ktime_get() < due)
		cpu_relax();

	softhca_run_init(&run, INVALID_UID);
	run.budget = RUN_BUDGET;
	while (left-- && handle_event(timing, &run))
		;
	timing->subnet->host->run(&run);

	spin_lock(&timing->lock);
	softhca_clock_sleep(&timing->clock);
	spin_unlock(&timing->lock);
	memalloc_noio_restore(noio);
}

static void disconnected(struct softhca_port *port)
{
	struct softhca_timing *timing = port->node->subnet->timing;
	LIST_HEAD(lost);

	spin_lock(&timing->lock);
	if (port->egress)
		softhca_egress_destroy(port->egress, &lost);
	spin_unlock(&timing->lock);
	softhca_packet_free_list(&lost, NULL);
}

int softhca_timing_set(struct softhca_port *port, const struct softhca_link_timing *settings)
{
	struct softhca_port *ends[] = { port, softhca_port_peer(port) };
	struct softhca_subnet *subnet = port->node->subnet;
	struct softhca_egress *spares[2] = {};
	unsigned int i;
	int err = 0;

	lockdep_assert_held(&subnet->lock);

	for (i = 0; settings && i < ARRAY_SIZE(ends); i++) {
		spares[i] = kzalloc(sizeof(*spares[i]), GFP_NOIO);
		if (!spares[i])
			err = -ENOMEM;
	}
	if (settings && !err)
		softhca_subnet_change_paths(subnet);

	spin_lock(&subnet->timing->lock);
	for (i = 0; !err && i < ARRAY_SIZE(ends); i++) {
		if (!settings) {
			if (ends[i]->egress)
				softhca_egress_close(ends[i]->egress);
			continue;
		}
		if (!ends[i]->egress) {
			softhca_egress_open(spares[i], ends[i]);
			spares[i] = NULL;
		}
		ends[i]->egress->settings = *settings;
		ends[i]->egress->closing = false;
	}
	spin_unlock(&subnet->timing->lock);
	kfree(spares[0]);
	kfree(spares[1]);
	return err;
}

u64 softhca_timing_get(struct softhca_port *port, struct softhca_link_timing *settings)
{
	struct softhca_timing *timing = port->node->subnet->timing;
	u64 rate = 0;

	*settings = (struct softhca_link_timing){};
	spin_lock(&timing->lock);
	if (port->egress && !port->egress->closing) {
		*settings = port->egress->settings;
		rate = softhca_egress_rate(port->egress);
	}
	spin_unlock(&timing->lock);
	return rate;
}

void softhca_timing_pace(struct softhca_port *port, struct softhca_packet *packet, u8 static_rate,
			 ktime_t *next)
{
	u32 scale = READ_ONCE(port->node->subnet->timing->scale);
	int megabits = ib_rate_to_mbps(static_rate);
	struct softhca_link_timing settings;
	ktime_t now = ktime_get();
	u64 rate;

	if (megabits <= 0)
		return;
	rate = max_t(u64, (u64)megabits * MEGA / scale, SOFTHCA_MIN_RATE);
	if (rate >= softhca_timing_get(port, &settings))
		return;
	/* The sender's last packet may have been paced at a far lower rate. */
	packet->hints.not_before = clamp_t(ktime_t, *next, now,
					   now + softhca_sending_time(MOST_PACED, rate));
	*next = packet->hints.not_before +
		softhca_sending_time(softhca_packet_wire_bytes(packet), rate);
}

bool softhca_timing_has_response(struct softhca_port *port, u32 qp_num)
{
	struct softhca_timing *timing = port->node->subnet->timing;
	struct softhca_flight *flight;

	if (!READ_ONCE(timing->ports))
		return false;

	spin_lock(&timing->lock);
	hash_for_each_possible(timing->responses, flight, response, qp_num) {
		if (flight->dest_qp == qp_num && softhca_port_has_lid(port, flight->dlid))
			break;
	}
	spin_unlock(&timing->lock);
	return flight;
}

int softhca_timing_init(struct softhca_timing *timing, struct softhca_subnet *subnet)
{
	static const struct softhca_timing_ops ops = { .take = take, .disconnected = disconnected };

	timing->subnet = subnet;
	timing->scale = 1;
	spin_lock_init(&timing->lock);
	hash_init(timing->responses);
	subnet->timing = timing;
	subnet->timing_ops = &ops;
	return softhca_clock_init(&timing->clock, handle_events);
}

void softhca_timing_exit(struct softhca_timing *timing)
{
	softhca_clock_exit(&timing->clock);
}

// SPDX-License-Identifier: GPL-2.0
/*
 * A timed port sends one packet at a time, and only while the far end has room on that
 * packet's VL. A switch whose next port is busy keeps the room taken, so congestion spreads
 * back to the senders, whose own credits then run out.
 */

#include <linux/random.h>
#include <linux/slab.h>

#include "timing/egress.h"

/* What a VL has at the far end, besides what is on the cable. */
#define BUFFER_BYTES (2 * SOFTHCA_MAX_BURST)
/* A VL that does not move for so long is in a credit loop, or starved. */
#define LIFETIME_NS NSEC_PER_SEC
#define LIFETIME_PACKETS 1024
#define PORT_RATE_UNIT 500000000ULL
#define BITS_PER_WORD 32

u64 softhca_egress_rate(const struct softhca_egress *egress)
{
	u64 nominal = softhca_port_rate(egress->port) * PORT_RATE_UNIT;

	return egress->settings.rate ?:
	       max_t(u64, nominal / READ_ONCE(egress->timing->scale), SOFTHCA_MIN_RATE);
}

static u64 buffer_of(const struct softhca_egress *egress)
{
	u64 crossing = egress->settings.latency + egress->settings.jitter;

	if (egress->closing)
		return U64_MAX;
	return BUFFER_BYTES + mul_u64_u64_div_u64(softhca_egress_rate(egress), crossing,
						  BITS_PER_BYTE * NSEC_PER_SEC);
}

static ktime_t end_of_life(const struct softhca_egress *egress, u8 vl)
{
	return egress->arbiter.vls[vl]->moved +
	       max_t(u64, LIFETIME_NS, LIFETIME_PACKETS * egress->timing->slowest);
}

/* A tick of PortXmitWait is the time of one word, so that it compares with PortXmitData. */
static void unblock(struct softhca_egress *egress, ktime_t now)
{
	if (egress->blocked && now > egress->blocked)
		softhca_port_count(egress->port, SOFTHCA_PORT_XMIT_WAIT,
				   mul_u64_u64_div_u64(softhca_egress_rate(egress),
						       now - egress->blocked,
						       BITS_PER_WORD * NSEC_PER_SEC));
	egress->blocked = 0;
}

static void put_egress(struct softhca_egress *egress)
{
	unsigned int vl;

	if (--egress->holders)
		return;
	for (vl = 0; vl < SOFTHCA_VLS; vl++)
		kfree(egress->arbiter.vls[vl]);
	kfree(egress);
}

/* The credits go back by an event, so that nothing recurses along a chain of ports. */
static void put_flight(struct softhca_flight *flight, ktime_t now)
{
	struct softhca_egress *egress = flight->egress;

	if (--flight->holders)
		return;
	if (flight->event.kind >= SOFTHCA_FLIGHT_CROSSING)
		egress->arbiter.vls[flight->vl]->buffered -= flight->bytes;
	if (egress->port && egress->blocked) {
		unblock(egress, now);
		softhca_clock_set(&egress->timing->clock, &egress->free, now);
	}
	put_egress(egress);
	kfree(flight);
}

static void leave_buffer(struct softhca_flight *flight, ktime_t now)
{
	if (flight->upstream)
		put_flight(flight->upstream, now);
	flight->upstream = NULL;
}

static void end_flight(struct softhca_flight *flight, ktime_t now)
{
	list_del(&flight->node);
	hash_del(&flight->response);
	flight->egress->timing->footprints -= flight->footprint;
	leave_buffer(flight, now);
	put_flight(flight, now);
}

static void lose(struct softhca_flight *flight, ktime_t now, struct list_head *lost)
{
	struct softhca_egress *egress = flight->egress;

	if (flight->event.kind == SOFTHCA_FLIGHT_WAITING)
		softhca_arbiter_remove(&egress->arbiter, flight->vl, &flight->event.node);
	else
		softhca_clock_cancel(&egress->timing->clock, &flight->event);
	list_add_tail(&flight->packet->node, lost);
	end_flight(flight, now);
}

static struct softhca_flight *first_waiting(struct softhca_egress *egress, u8 vl)
{
	return container_of(timerqueue_getnext(&egress->arbiter.vls[vl]->waiting),
			    struct softhca_flight, event.node);
}

static void transmit(struct softhca_egress *egress, u8 vl, ktime_t now)
{
	const struct softhca_link_timing *settings = &egress->settings;
	struct softhca_flight *flight = first_waiting(egress, vl);
	struct softhca_timing *timing = egress->timing;
	u64 sending = 0, crossing = 0;

	/* A link that is down drops what it has at once. */
	if (!egress->closing && softhca_port_is_up(egress->port)) {
		sending = softhca_sending_time(flight->bytes, softhca_egress_rate(egress));
		crossing = settings->latency +
			   mul_u64_u32_shr(settings->jitter, get_random_u32(), 32);
	}
	timing->slowest = max(timing->slowest, sending);
	softhca_arbiter_send(&egress->arbiter, egress->port, vl,
			     softhca_packet_count(flight->packet), flight->bytes, now);
	unblock(egress, now);
	leave_buffer(flight, now);

	egress->next_free = now + sending;
	/* While the worker is behind, @now may be before the packet came. Jitter keeps the order. */
	egress->last_arrival = max_t(ktime_t, egress->last_arrival,
				     max(now, flight->ready) + sending + crossing);
	flight->event.kind = SOFTHCA_FLIGHT_CROSSING;
	list_move_tail(&flight->node, &egress->flights);
	softhca_clock_set(&timing->clock, &flight->event, egress->last_arrival);
}

/* Send a packet if the port is free, and set its event for whatever still waits. */
static void serve(struct softhca_egress *egress, ktime_t now)
{
	struct softhca_arbiter *arbiter = &egress->arbiter;
	struct softhca_clock *clock = &egress->timing->clock;
	int vl;

	if (arbiter->busy && egress->next_free <= now) {
		vl = softhca_arbiter_choose(arbiter, egress->port, buffer_of(egress));
		if (vl < 0) {
			egress->blocked = egress->blocked ?: now;
			softhca_clock_set(clock, &egress->free,
					  end_of_life(egress, softhca_arbiter_stalest(arbiter)));
			return;
		}
		transmit(egress, vl, now);
	}
	if (arbiter->busy)
		softhca_clock_set(clock, &egress->free, egress->next_free);
	else
		softhca_clock_cancel(clock, &egress->free);
}

/* A switch shares a port among its other ports, and an HCA among its QPs. */
static void enqueue(struct softhca_flight *flight)
{
	struct softhca_egress *egress = flight->egress;
	const struct softhca_packet *packet = flight->packet;
	u32 flow = softhca_is_switch(egress->port->node) ? packet->place.ingress :
							   packet->hints.origin.qp;

	flight->event.kind = SOFTHCA_FLIGHT_WAITING;
	softhca_arbiter_add(&egress->arbiter, flight->vl, flow, &flight->event.node, flight->bytes,
			    flight->ready);
	if (egress->blocked || !softhca_event_is_set(&egress->free))
		serve(egress, flight->ready);
}

void softhca_egress_accept(struct softhca_egress *egress, struct softhca_flight *flight)
{
	struct softhca_timing *timing = egress->timing;
	struct softhca_packet *packet = flight->packet;
	ktime_t paced = packet->hints.not_before;

	lockdep_assert_held(&timing->lock);

	timerqueue_init(&flight->event.node);
	flight->egress = egress;
	flight->holders = 1;
	flight->bytes = softhca_packet_wire_bytes(packet);
	flight->dest_qp = packet->hdr.dest_qp;
	flight->dlid = packet->hdr.dlid;
	flight->footprint = softhca_packet_footprint(packet);
	timing->footprints += flight->footprint;
	egress->holders++;
	if (flight->upstream)
		flight->upstream->holders++;
	list_add_tail(&flight->node, &egress->flights);
	if (softhca_is_response(&packet->hdr))
		hash_add(timing->responses, &flight->response, flight->dest_qp);

	packet->hints.not_before = 0;
	if (!paced || egress->closing) {
		enqueue(flight);
		return;
	}
	/* Even if its time has come, the packet before it may be in the clock still. */
	flight->event.kind = SOFTHCA_FLIGHT_PACED;
	softhca_clock_set(&timing->clock, &flight->event, paced);
}

static void detach(struct softhca_egress *egress)
{
	struct softhca_timing *timing = egress->timing;

	softhca_clock_cancel(&timing->clock, &egress->free);
	WRITE_ONCE(egress->port->egress, NULL);
	egress->port = NULL;
	WRITE_ONCE(timing->ports, timing->ports - 1);
	if (!timing->ports)
		timing->slowest = 0;
	put_egress(egress);
}

static void expire(struct softhca_egress *egress, ktime_t now, struct list_head *lost)
{
	u8 vl = softhca_arbiter_stalest(&egress->arbiter);
	struct softhca_flight *flight = first_waiting(egress, vl);

	if (now < end_of_life(egress, vl) || egress->closing)
		return;
	softhca_port_count_loss(egress->port, SOFTHCA_PORT_XMIT_DISCARDS, SOFTHCA_PORT_LIFETIME,
				softhca_packet_count(flight->packet));
	egress->arbiter.vls[vl]->moved = now;
	unblock(egress, now);
	lose(flight, now, lost);
}

void softhca_egress_handle(struct softhca_event *event, struct list_head *lost)
{
	ktime_t now = event->node.expires;
	struct softhca_egress *egress;

	if (event->kind == SOFTHCA_FLIGHT_PACED) {
		to_flight(event)->ready = now;
		enqueue(to_flight(event));
		return;
	}
	egress = container_of(event, struct softhca_egress, free);
	if (egress->arbiter.busy)
		expire(egress, now, lost);
	serve(egress, now);
}

void softhca_flight_land(struct softhca_flight *flight, ktime_t now)
{
	struct softhca_egress *egress = flight->egress;
	bool last = egress->port && egress->closing && list_is_singular(&egress->flights);

	end_flight(flight, now);
	if (last)
		detach(egress);
}

void softhca_egress_open(struct softhca_egress *egress, struct softhca_port *port)
{
	struct softhca_timing *timing = port->node->subnet->timing;

	lockdep_assert_held(&timing->lock);

	egress->timing = timing;
	egress->port = port;
	egress->holders = 1;
	INIT_LIST_HEAD(&egress->flights);
	timerqueue_init(&egress->free.node);
	WRITE_ONCE(timing->ports, timing->ports + 1);
	WRITE_ONCE(port->egress, egress);
}

void softhca_egress_close(struct softhca_egress *egress)
{
	struct softhca_clock *clock = &egress->timing->clock;
	struct softhca_flight *flight;
	ktime_t now = ktime_get();

	if (list_empty(&egress->flights)) {
		detach(egress);
		return;
	}

	unblock(egress, now);
	egress->closing = true;
	egress->next_free = now;
	egress->last_arrival = now;
	/* While this is set, enqueue() sends nothing, so the list stays as it is. */
	softhca_clock_set(clock, &egress->free, now);
	list_for_each_entry(flight, &egress->flights, node) {
		if (flight->event.kind == SOFTHCA_FLIGHT_CROSSING)
			softhca_clock_set(clock, &flight->event, now);
		if (flight->event.kind == SOFTHCA_FLIGHT_PACED) {
			softhca_clock_cancel(clock, &flight->event);
			enqueue(flight);
		}
	}
}

void softhca_egress_destroy(struct softhca_egress *egress, struct list_head *lost)
{
	struct softhca_flight *flight, *next;
	ktime_t now = ktime_get();

	list_for_each_entry_safe(flight, next, &egress->flights, node) {
		if (flight->event.kind != SOFTHCA_FLIGHT_ARRIVED)
			lose(flight, now, lost);
	}
	detach(egress);
}

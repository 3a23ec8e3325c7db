// SPDX-License-Identifier: GPL-2.0
/*
 * The detour that a packet takes at a port that is watched: it is cut to the MTU,
 * judged by the rules, perhaps held for a while, and shown to the captures.
 */

#include "fabric/cable.h"
#include "faults/capture.h"
#include "faults/rules.h"

/*
 * An ICRC shows every error of a single bit, so nobody need compute it to know. The end
 * port counts it, or with none the next port.
 */
static void arrive_corrupt(struct softhca_packet *packet, const struct softhca_sighting *sighting,
			   u32 noise, struct softhca_faults *faults)
{
	struct softhca_port *port = sighting->to;

	softhca_capture_packet(faults, packet, sighting, &noise);
	if (!port)
		port = packet->place.leaving ? softhca_port_peer(packet->place.port) :
					       packet->place.port;
	if (port)
		softhca_port_count_loss(port, SOFTHCA_PORT_RCV_ERRORS, SOFTHCA_PORT_CORRUPT, 1);
}

/* Consumes @packet. */
static void pass(struct softhca_packet *packet, const struct softhca_sighting *sighting,
		 const struct softhca_delay *delay, struct softhca_transit *transit)
{
	struct softhca_faults *faults = transit->subnet->faults;
	struct softhca_held *overtaken = delay->paused ? NULL : softhca_hold_overtake(faults, packet);

	if (delay->us || (delay->yield_us && !overtaken)) {
		softhca_hold(packet, sighting, delay, transit);
	} else {
		softhca_capture_packet(faults, packet, sighting, NULL);
		softhca_transit_add(transit, packet);
	}
	if (overtaken)
		softhca_hold_release(overtaken, transit);
}

/* Consumes @packet, which is no burst and owns its payload. */
static void apply_rules(struct softhca_packet *packet, const struct softhca_sighting *sighting,
			struct softhca_transit *transit)
{
	struct softhca_faults *faults = transit->subnet->faults;
	struct softhca_packet *copy = NULL;
	struct softhca_effect effect;

	softhca_rules_judge(faults, packet, sighting, &effect);
	if (effect.drop || effect.corrupt) {
		if (!effect.drop)
			arrive_corrupt(packet, sighting, effect.noise, faults);
		softhca_packet_free(packet, transit->run);
		return;
	}

	/* In a routing loop, copies of copies would never end. */
	if (effect.duplicate && !packet->place.duplicate)
		copy = softhca_packet_copy(packet, GFP_NOIO);
	pass(packet, sighting, &effect.delay, transit);
	if (!IS_ERR_OR_NULL(copy)) {
		copy->place.duplicate = true;
		pass(copy, sighting, &effect.delay, transit);
	}
}

static void watch(struct softhca_packet *burst, struct softhca_port *from, struct softhca_port *to,
		  bool entering, struct softhca_transit *transit)
{
	const struct softhca_sighting sighting = { from, to, entering };
	struct softhca_faults *faults = transit->subnet->faults;
	bool flushing = READ_ONCE(faults->flusher) == current;
	struct softhca_packet *packet, *next;
	LIST_HEAD(packets);

	if (burst->data && softhca_packet_count(burst) == 1)
		list_add(&burst->node, &packets);
	else
		softhca_transit_cut(transit, burst, &packets);

	if (!flushing)
		down_read(&faults->judging);
	list_for_each_entry_safe(packet, next, &packets, node)
		apply_rules(packet, &sighting, transit);
	if (!flushing)
		up_read(&faults->judging);
}

static void node_removed(struct softhca_node *node)
{
	struct softhca_faults *faults = node->subnet->faults;
	struct softhca_port *port;

	softhca_hold_purge(faults);
	softhca_for_each_port(node, port)
		softhca_rules_clear(port, NULL);
	softhca_capture_forget(faults, node);
}

static const struct softhca_watch_ops watch_ops = {
	.watch = watch,
	.paging_delay = softhca_rules_paging_delay,
	.node_removed = node_removed,
};

int softhca_faults_init(struct softhca_faults *faults, struct softhca_subnet *subnet)
{
	int err;

	faults->subnet = subnet;
	spin_lock_init(&faults->rules_lock);
	init_rwsem(&faults->judging);
	subnet->faults = faults;
	subnet->watch_ops = &watch_ops;

	err = softhca_hold_init(faults);
	if (err)
		return err;
	err = softhca_capture_init(faults);
	if (err)
		softhca_hold_exit(faults);
	return err;
}

void softhca_faults_exit(struct softhca_faults *faults)
{
	softhca_capture_exit(faults);
	softhca_hold_exit(faults);
}

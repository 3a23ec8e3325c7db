// SPDX-License-Identifier: GPL-2.0
/* The way of a packet that is watched. */

#include "fabric/capture.h"
#include "fabric/hold.h"
#include "fabric/link.h"
#include "fabric/observe.h"
#include "fabric/rules.h"
#include "fabric/wire.h"

#define ENDING_FLAGS (SOFTHCA_PKT_LAST | SOFTHCA_PKT_IMM | SOFTHCA_PKT_INVALIDATE | \
		      SOFTHCA_PKT_SOLICITED | SOFTHCA_PKT_ACK_REQUEST)

/* Written under the subnet lock. */
unsigned int softhca_watcher_count __read_mostly;
static unsigned int watchers[SOFTHCA_ANY_LINK + 1];

static void add_watchers(u8 link, int change)
{
	WRITE_ONCE(watchers[link], watchers[link] + change);
	WRITE_ONCE(softhca_watcher_count, softhca_watcher_count + change);
}

void softhca_watch(u8 link)
{
	add_watchers(link, 1);
	softhca_subnet_paths_changed();
}

/* A QP that was refused a lane asks again by itself. */
void softhca_unwatch(u8 link)
{
	lockdep_assert_held(&softhca_subnet_mutex);
	add_watchers(link, -1);
}

bool softhca_link_is_watched(const struct softhca_link *link)
{
	return READ_ONCE(watchers[link->number]) || READ_ONCE(watchers[SOFTHCA_ANY_LINK]);
}

void softhca_observe_forget(const struct softhca_link *link)
{
	softhca_rules_clear(link->number);
	softhca_capture_forget(link->number);
}

void softhca_observe_release(struct softhca_packet *packet, u8 out, struct softhca_run *run)
{
	softhca_capture_packet(packet, out, NULL);
	softhca_fabric_forward(packet, run);
}

static void count_discard(const struct softhca_packet *packet, u32 packets)
{
	softhca_link_count(&softhca_switch->links[packet->ingress], SOFTHCA_SIDE_NODE,
			   SOFTHCA_LINK_XMIT_DISCARDS, packets);
}

/* An ICRC shows every error of a single bit, so the port need not compute it to know. */
static void arrive_corrupt(struct softhca_packet *packet, u8 out, u32 noise)
{
	softhca_capture_packet(packet, out, &noise);
	if (out == SOFTHCA_ANY_LINK)
		softhca_link_count_loss(&softhca_switch->links[packet->ingress],
					SOFTHCA_SIDE_SWITCH, SOFTHCA_LINK_RCV_ERRORS,
					SOFTHCA_LINK_CORRUPT, 1);
	else
		softhca_link_count_loss(&softhca_switch->links[out], SOFTHCA_SIDE_NODE,
					SOFTHCA_LINK_RCV_ERRORS, SOFTHCA_LINK_CORRUPT, 1);
}

/* Consumes @packet. */
static void pass(struct softhca_packet *packet, u8 out, const struct softhca_fate *fate,
		 struct softhca_run *run)
{
	struct softhca_held *overtaken = softhca_hold_overtake(packet);

	if (fate->delay_us || (fate->yield_us && !overtaken)) {
		if (!softhca_hold(packet, out, fate))
			count_discard(packet, 1);
		softhca_packet_free(packet);
	} else {
		softhca_observe_release(packet, out, run);
	}
	if (overtaken)
		softhca_hold_release(overtaken, run);
}

/* Consumes @packet, which is no run. */
static void meet_fate(struct softhca_packet *packet, u8 out, struct softhca_run *run)
{
	struct softhca_packet *copy;
	struct softhca_fate fate;

	softhca_rules_judge(packet, out, &fate);
	if (fate.drop || fate.corrupt) {
		if (!fate.drop)
			arrive_corrupt(packet, out, fate.noise);
		softhca_packet_free(packet);
		return;
	}

	copy = fate.duplicate ? softhca_packet_copy(packet, GFP_NOIO) : NULL;
	pass(packet, out, &fate, run);
	if (copy)
		pass(copy, out, &fate, run);
}

/*
 * Consumes @whole, which is on loan, as every run is. Its slices keep its sender's
 * credit, or a sender would outrun its receiver merely for being watched.
 */
static void cut(struct softhca_packet *whole, u8 out, struct softhca_run *run)
{
	u32 count = softhca_packet_count(whole), index;
	struct softhca_packet *packet;

	for (index = 0; index < count; index++) {
		u32 offset = index * whole->mtu;
		u32 length = min_t(u32, whole->length - offset, whole->mtu);

		packet = softhca_packet_slice(whole, offset, length, GFP_NOIO);
		if (!packet) {
			count_discard(whole, count - index);
			break;
		}
		packet->psn = (whole->psn + index) & SOFTHCA_PSN_MASK;
		if (index)
			packet->flags &= ~SOFTHCA_PKT_FIRST;
		if (index != count - 1)
			packet->flags &= ~ENDING_FLAGS;
		meet_fate(packet, out, run);
	}
	softhca_packet_free(whole);
	cond_resched();
}

void softhca_observe(struct softhca_packet *packet, const struct softhca_link *out,
		     struct softhca_run *run)
{
	const struct softhca_link *in = &softhca_switch->links[packet->ingress];
	u8 number = out ? out->number : SOFTHCA_ANY_LINK;

	/* A multicast may be for a capture on any link. */
	if (!softhca_link_is_up(in) ||
	    (out && !softhca_link_is_watched(in) && !softhca_link_is_watched(out)))
		softhca_fabric_forward(packet, run);
	else if (softhca_packet_count(packet) > 1)
		cut(packet, number, run);
	else
		meet_fate(packet, number, run);
}

int softhca_observe_init(void)
{
	int err = softhca_hold_init();

	if (err)
		return err;
	softhca_wire_init();
	err = softhca_capture_init();
	if (err)
		softhca_hold_exit();
	return err;
}

void softhca_observe_exit(void)
{
	softhca_capture_exit();
	softhca_hold_exit();
}

/* SPDX-License-Identifier: GPL-2.0 */
/* Packets that a rule has delayed, or left for the next one to overtake. */
#ifndef SOFTHCA_FAULTS_HOLD_H
#define SOFTHCA_FAULTS_HOLD_H

#include "faults/faults.h"

struct softhca_held;

struct softhca_delay {
	struct softhca_port *holder;	/* whose rule it is */
	u64 tag;			/* that rule's */
	bool paused;			/* the rules have yet to judge it */
	u32 us;
	u32 yield_us;			/* how long the packet waits to be overtaken */
};

int softhca_hold_init(struct softhca_faults *faults);
void softhca_hold_exit(struct softhca_faults *faults);

/* Consume @packet, which owns its payload. */
void softhca_hold(struct softhca_packet *packet, const struct softhca_sighting *sighting,
		  const struct softhca_delay *delay, struct softhca_transit *transit);
/* Take out the packet, if any, that waits for one like @packet. It must be released. */
struct softhca_held *softhca_hold_overtake(struct softhca_faults *faults,
					   const struct softhca_packet *packet);
void softhca_hold_release(struct softhca_held *held, struct softhca_transit *transit);

/* Release now what the rules of @port have held: those with *@tag, or with NULL all. */
void softhca_hold_flush(struct softhca_faults *faults, struct softhca_port *port, const u64 *tag);
/* Drop the packets that refer to a removed node. */
void softhca_hold_purge(struct softhca_faults *faults);

#endif /* SOFTHCA_FAULTS_HOLD_H */

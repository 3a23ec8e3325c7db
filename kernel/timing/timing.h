/* SPDX-License-Identifier: GPL-2.0 */
/* Links that take time. */
#ifndef SOFTHCA_TIMING_TIMING_H
#define SOFTHCA_TIMING_TIMING_H

#include <linux/hashtable.h>

#include "fabric/node.h"
#include "timing/clock.h"

struct softhca_link_timing {
	u64 rate;			/* bits a second; 0: the port's own, over the scale */
	u64 latency;			/* nanoseconds */
	u64 jitter;
};

struct softhca_timing {
	struct softhca_subnet *subnet;
	u32 scale;

	spinlock_t lock;		/* guards the rest, and every egress and flight */
	struct softhca_clock clock;
	unsigned int ports;		/* that are timed */
	size_t footprints;		/* of the flights */
	u64 slowest;			/* the longest that sending a packet has taken */
	DECLARE_HASHTABLE(responses, 8);	/* flights, by the QP that they are for */
};

int softhca_timing_init(struct softhca_timing *timing, struct softhca_subnet *subnet);
/* Once the subnet has no node. */
void softhca_timing_exit(struct softhca_timing *timing);

/* These two need the subnet lock. The first sets both ends of a cable; NULL ends their timing. */
int softhca_timing_set(struct softhca_port *port, const struct softhca_link_timing *settings);
/* Returns the rate in force, or 0 if the link is not timed. */
u64 softhca_timing_get(struct softhca_port *port, struct softhca_link_timing *settings);

/*
 * Have @packet wait at @port for as long as @static_rate, an enum ib_rate, demands.
 * *@next is its sender's, and says when that may send again.
 */
void softhca_timing_pace(struct softhca_port *port, struct softhca_packet *packet, u8 static_rate,
			 ktime_t *next);
/* Whether a response to that QP of @port is on a timed link. If not, it has been delivered. */
bool softhca_timing_has_response(struct softhca_port *port, u32 qp_num);

#endif /* SOFTHCA_TIMING_TIMING_H */

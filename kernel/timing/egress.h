/* SPDX-License-Identifier: GPL-2.0 */
/* One direction of a timed link, and the packets on it. All of it needs the timing's lock. */
#ifndef SOFTHCA_TIMING_EGRESS_H
#define SOFTHCA_TIMING_EGRESS_H

#include "timing/arbiter.h"
#include "timing/timing.h"

/* The first is an egress's event. The others are the states of a flight, in their order. */
enum softhca_event_kind {
	SOFTHCA_PORT_FREE,
	SOFTHCA_FLIGHT_PACED,		/* until its static rate lets it go */
	SOFTHCA_FLIGHT_WAITING,		/* in the arbiter, not in the clock */
	SOFTHCA_FLIGHT_CROSSING,	/* until it arrives */
	SOFTHCA_FLIGHT_ARRIVED,		/* its packet has gone on */
};

struct softhca_egress {
	struct softhca_timing *timing;
	struct softhca_port *port;	/* NULL once it is not that port's any more */
	unsigned int holders;		/* the port, and each flight */
	struct softhca_link_timing settings;
	bool closing;			/* it takes no time, and ends once it is empty */

	struct list_head flights;	/* until they have landed; those that cross are in order */
	struct softhca_arbiter arbiter;
	struct softhca_event free;
	ktime_t next_free;
	ktime_t last_arrival;
	ktime_t blocked;		/* since when it has had packets but no credit, or 0 */
};

/*
 * A packet at one egress. It takes up room at the far end until it leaves that node too:
 * a flight that waits there for the next timed link holds this one.
 */
struct softhca_flight {
	struct softhca_event event;
	struct list_head node;
	struct hlist_node response;
	struct softhca_packet *packet;
	struct softhca_egress *egress;
	struct softhca_flight *upstream;
	unsigned int holders;
	ktime_t ready;			/* when it came to the port */
	u32 bytes;
	u32 footprint;
	u32 dest_qp;
	u16 dlid;
	u8 vl;
};

static inline struct softhca_flight *to_flight(struct softhca_event *event)
{
	return container_of(event, struct softhca_flight, event);
}

/* Takes @egress, which is zeroed. */
void softhca_egress_open(struct softhca_egress *egress, struct softhca_port *port);
/* What it has goes on at once, in order. */
void softhca_egress_close(struct softhca_egress *egress);
/* What it has is lost: the packets are moved to @lost. */
void softhca_egress_destroy(struct softhca_egress *egress, struct list_head *lost);
u64 softhca_egress_rate(const struct softhca_egress *egress);

/* Takes @flight, which has its packet, VL, upstream and time. That VL is allocated. */
void softhca_egress_accept(struct softhca_egress *egress, struct softhca_flight *flight);
/* Act on an event that is no arrival. A packet that has outlived its time is moved to @lost. */
void softhca_egress_handle(struct softhca_event *event, struct list_head *lost);
/* The packet of a flight that has arrived has been carried on. */
void softhca_flight_land(struct softhca_flight *flight, ktime_t now);

static inline u64 softhca_sending_time(u32 bytes, u64 rate)
{
	return div64_u64((u64)bytes * BITS_PER_BYTE * NSEC_PER_SEC, rate);
}

#endif /* SOFTHCA_TIMING_EGRESS_H */

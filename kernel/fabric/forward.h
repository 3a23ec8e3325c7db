/* SPDX-License-Identifier: GPL-2.0 */
/* Carrying packets. Process context; it may sleep, but only to allocate. */
#ifndef SOFTHCA_FABRIC_FORWARD_H
#define SOFTHCA_FABRIC_FORWARD_H

#include "fabric/node.h"

struct softhca_flight;

/* The packets that one call has yet to carry. Copies wait here, so that nothing recurses. */
struct softhca_transit {
	struct softhca_subnet *subnet;
	struct list_head packets;
	struct softhca_run *run;
	struct softhca_flight *arrival;	/* by which they came over a timed link, or NULL */
	unsigned int replications;	/* of a multicast, so far */
	bool withdrawn;			/* a borrowed payload could not be copied */
	int srcu_index;
};

/*
 * Consume @packet, which leaves by @port. From port 0 it follows that switch's tables.
 * False if it was not sent because its payload had been withdrawn.
 */
bool softhca_fabric_send(struct softhca_port *port, struct softhca_packet *packet,
			 struct softhca_run *run);
/* Consume @packet, which has come from another host to its stand-in's @port. */
void softhca_fabric_accept(struct softhca_port *port, struct softhca_packet *packet,
			   struct softhca_run *run);

/* In between these two, the nodes that are not yet removed stay. The second carries all. */
void softhca_transit_begin(struct softhca_transit *transit, struct softhca_subnet *subnet,
			   struct softhca_run *run);
void softhca_transit_end(struct softhca_transit *transit);

/* Have @packet go on from its place. */
static inline void softhca_transit_add(struct softhca_transit *transit,
				       struct softhca_packet *packet)
{
	list_add_tail(&packet->node, &transit->packets);
}

/* Consume @burst, and add the packets that it stands for, if it can, to the empty @packets. */
void softhca_transit_cut(struct softhca_transit *transit, struct softhca_packet *burst,
			 struct list_head *packets);

#endif /* SOFTHCA_FABRIC_FORWARD_H */

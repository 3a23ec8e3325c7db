/* SPDX-License-Identifier: GPL-2.0 */
/* A cable, the link that its two ports train over it, and the traffic that it has carried. */
#ifndef SOFTHCA_FABRIC_CABLE_H
#define SOFTHCA_FABRIC_CABLE_H

#include "fabric/node.h"

/* What one end has sent. What it has received is what the other end has sent. */
struct softhca_traffic {
	u64 bytes;
	u64 packets[2];			/* unicast, multicast */
};

struct softhca_cable_traffic {
	struct softhca_traffic from[2];
};

struct softhca_cable {
	struct softhca_port *ends[2];
	struct softhca_cable_traffic __percpu *traffic;
	struct rcu_head rcu;
};

/* Its cable, or NULL. It needs a read section of the subnet's SRCU, or the subnet lock. */
static inline struct softhca_cable *softhca_port_cable(const struct softhca_port *port)
{
	struct softhca_subnet *subnet __maybe_unused = port->node->subnet;

	return srcu_dereference_check(port->cable, &subnet->srcu,
				      lockdep_is_held(&subnet->lock) || !port->node->inserted ||
				      port->node->removed);
}

static inline struct softhca_port *softhca_cable_peer(const struct softhca_cable *cable,
						      const struct softhca_port *port)
{
	return cable->ends[cable->ends[0] == port];
}

/* Likewise, the port at the other end. */
static inline struct softhca_port *softhca_port_peer(const struct softhca_port *port)
{
	struct softhca_cable *cable = softhca_port_cable(port);

	return cable ? softhca_cable_peer(cable, port) : NULL;
}

static inline void softhca_cable_count(struct softhca_cable *cable,
				       const struct softhca_port *from, bool multicast,
				       u64 packets, u64 bytes)
{
	struct softhca_traffic __percpu *traffic = &cable->traffic->from[cable->ends[0] != from];

	this_cpu_add(traffic->packets[multicast], packets);
	this_cpu_add(traffic->bytes, bytes);
}

/* The rest needs the subnet lock, unless neither node has been inserted. */

/* Both ports' links are then as at power-on, and down. */
int softhca_cable_connect(struct softhca_port *a, struct softhca_port *b);
/* For a port whose link is down. It may have no cable. */
void softhca_cable_disconnect(struct softhca_port *port);

static inline bool softhca_port_is_willing(const struct softhca_port *port)
{
	return port->node->powered && !port->cut && !port->link.disabled;
}

/* Drop the link, and bring it back as far as INIT if nothing prevents that. */
void softhca_link_retrain(struct softhca_port *port);
/* These two set both ends, and retrain the link if that changes anything. */
void softhca_link_set_cut(struct softhca_port *port, bool cut);
void softhca_link_set_limits(struct softhca_port *port, const struct softhca_port_limits *limits);

/* Traffic that bypasses the fabric is included as far as it has been collected. */
void softhca_port_counters(const struct softhca_port *port, u64 values[SOFTHCA_PORT_COUNTERS]);
/* Make a counter that reads @now read @value. */
static inline void softhca_port_set_counter(struct softhca_port *port,
					    enum softhca_port_counter counter, u64 now, u64 value)
{
	softhca_port_count(port, counter, value - now);
}

#endif /* SOFTHCA_FABRIC_CABLE_H */

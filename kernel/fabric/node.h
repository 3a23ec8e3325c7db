/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A node: a switch, an HCA, or a simulated CA, which has only the management agents.
 *
 * Create it and cable it, then insert it and give it power. Removing it undoes the
 * last three. It is destroyed once softhca_subnet_settle() has returned after that.
 */
#ifndef SOFTHCA_FABRIC_NODE_H
#define SOFTHCA_FABRIC_NODE_H

#include "fabric/port.h"

/* A locally administered OUI, which no vendor can own. */
#define SOFTHCA_VENDOR_ID 0x025348
#define SOFTHCA_PART_ID 1
#define SOFTHCA_SWITCH_PART_ID 2

struct softhca_tables;

/* For an HCA, or a stand-in. */
struct softhca_node_ops {
	/* Consume a packet, with the @run that its sender gave, or NULL. May not sleep. */
	void (*receive)(struct softhca_port *port, struct softhca_packet *packet,
			struct softhca_run *run);
	/* An HCA has this one: IB_EVENT_PORT_ACTIVE and the like. May not sleep. */
	void (*event)(struct softhca_port *port, enum ib_event_type event);
	/* A stand-in has this one, which runs under the subnet lock. */
	void (*retrained)(struct softhca_port *port);
};

struct softhca_node {
	struct softhca_subnet *subnet;
	const struct softhca_node_ops *ops;	/* these two are set before it has power */
	void *owner;
	struct softhca_tables *tables;	/* a switch's */
	u8 type;			/* enum softhca_node_type */
	u8 port_count;
	bool stands_in;			/* for the switch of another host */
	bool inserted;
	bool powered;
	bool removed;			/* from then on, no queue takes a packet of it */
	bool port_state_changed;	/* a switch's PortStateChange */
	u8 lifetime;			/* its LifeTimeValue, only to be read back */
	u32 id;

	__be64 guid;
	__be64 system_guid;
	u32 vendor_id;
	u16 device_id;
	char description[SOFTHCA_MAX_DESCRIPTION];	/* not terminated if it is full */
	char *label;			/* its id in the file that it came from, or NULL */

	struct list_head list;		/* its creator's or its remover's */
	struct softhca_port ports[];	/* by number; only a switch uses the first */
};

static inline bool softhca_is_switch(const struct softhca_node *node)
{
	return node->type == SOFTHCA_NODE_SWITCH;
}

static inline bool softhca_is_end_port(const struct softhca_port *port)
{
	return !port->number || !softhca_is_switch(port->node);
}

/* The port that speaks for @port: itself, or port 0 of its switch. */
static inline struct softhca_port *softhca_end_port(struct softhca_port *port)
{
	return softhca_is_switch(port->node) ? &port->node->ports[0] : port;
}

/* NULL if it has no such port. */
static inline struct softhca_port *softhca_node_port(struct softhca_node *node, u32 number)
{
	if (number > node->port_count || (!number && !softhca_is_switch(node)))
		return NULL;
	return &node->ports[number];
}

#define softhca_for_each_port(node, port)				\
	for ((port) = &(node)->ports[!softhca_is_switch(node)];		\
	     (port) <= &(node)->ports[(node)->port_count]; (port)++)

/* With our own ids, and no GUIDs or description. NULL if out of memory. */
struct softhca_node *softhca_node_create(struct softhca_subnet *subnet,
					 enum softhca_node_type type, u8 port_count);
/* For a node that was removed, or that nothing in the subnet was ever cabled to. */
void softhca_node_destroy(struct softhca_node *node);

/* These need the subnet lock. */
void softhca_node_insert(struct softhca_node *node);
/* Brings up each link whose other end has power too. */
void softhca_node_power_on(struct softhca_node *node);
void softhca_node_remove(struct softhca_node *node);
/* The node that has @guid, or whose port has it. That port, or NULL, is left in *@port. */
struct softhca_node *softhca_node_find(struct softhca_subnet *subnet, __be64 guid,
				       struct softhca_port **port);

/* Wait until no packet or callback is under way at a removed node. */
static inline void softhca_subnet_settle(struct softhca_subnet *subnet)
{
	synchronize_srcu_expedited(&subnet->srcu);
}

#endif /* SOFTHCA_FABRIC_NODE_H */

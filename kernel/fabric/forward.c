// SPDX-License-Identifier: GPL-2.0
/*
 * The way of a packet: out of a port, over its cable, and through the next node's
 * tables, until it reaches an end port. Nothing here takes a lock or keeps a packet:
 * rules and timed links do that.
 */

#include <rdma/ib_mad.h>

#include "fabric/forward.h"
#include "fabric/hop.h"
#include "fabric/path.h"

/* What a packet weighs, worked out once. */
struct load {
	u32 packets;
	u32 bytes;
	u32 largest_payload;
	bool multicast;
};

/* Each function that moves a packet returns whether it is to move on. If not, it is consumed. */
static noinline bool drop(struct softhca_packet *packet, struct softhca_port *port,
			  enum softhca_port_counter counter, enum softhca_port_counter detail,
			  struct softhca_transit *transit)
{
	softhca_port_count(port, counter, softhca_packet_count(packet));
	if (detail != counter)
		softhca_port_count(port, detail, softhca_packet_count(packet));
	softhca_packet_free(packet, transit->run);
	return false;
}

/* End ports are watched where a packet enters, and a switch's other ports as it passes. */
static __always_inline bool is_diverted(struct softhca_packet *packet,
					struct softhca_transit *transit)
{
	struct softhca_port *port = packet->place.port;
	bool leaving = packet->place.leaving;

	if (likely(!READ_ONCE(port->watchers)) || packet->place.seen || softhca_is_end_port(port) ||
	    !softhca_port_is_up(port))
		return false;
	packet->place.seen = true;
	transit->subnet->watch_ops->watch(packet, leaving ? port : NULL, leaving ? NULL : port,
					  false, transit);
	return true;
}

static __always_inline void move_to(struct softhca_packet *packet, struct softhca_port *port,
				    bool leaving)
{
	packet->place.port = port;
	packet->place.leaving = leaving;
	packet->place.seen = false;
	packet->place.waited = false;
	if (!leaving)
		packet->place.ingress = port->number;
}

static __always_inline bool cross_cable(struct softhca_packet *packet, const struct load *load,
					struct softhca_transit *transit)
{
	struct softhca_port *out = packet->place.port;
	struct softhca_cable *cable = softhca_port_cable(out);
	struct softhca_port *peer = cable ? softhca_cable_peer(cable, out) : NULL;
	enum softhca_port_counter refusal;

	if (unlikely(softhca_packet_is_smp(packet))) {
		refusal = peer && softhca_port_is_up(out) ? SOFTHCA_PASSES : SOFTHCA_PORT_INACTIVE;
	} else {
		packet->hdr.vl = softhca_egress_vl(out, packet->place.ingress, packet->hdr.sl);
		refusal = softhca_check_egress(out, peer, packet->hdr.vl, packet->hdr.pkey,
					       load->largest_payload);
	}
	if (unlikely(refusal != SOFTHCA_PASSES))
		return drop(packet, out, refusal == SOFTHCA_PORT_XMIT_CONSTRAINT ?
					 refusal : SOFTHCA_PORT_XMIT_DISCARDS, refusal, transit);
	if (unlikely(READ_ONCE(out->egress)) && !packet->place.waited &&
	    transit->subnet->timing_ops->take(packet, transit))
		return false;

	softhca_cable_count(cable, out, load->multicast, load->packets, load->bytes);
	packet->place.hops++;
	move_to(packet, peer, false);
	return true;
}

/*
 * QP0 and VL15 go only with each other. And ib_mad logs each MAD whose version
 * it does not know, so none may reach it.
 */
static bool is_fit_for_special_qp(struct softhca_packet *packet)
{
	return packet->hdr.service == SOFTHCA_SERVICE_UD &&
	       softhca_packet_is_smp(packet) == (packet->hdr.dest_qp == 0) &&
	       packet->length == IB_MGMT_MAD_SIZE && packet->data &&
	       *(u8 *)packet->data == IB_MGMT_BASE_VERSION;
}

/* Port 0 has no cable to count for it. */
static noinline void count_at_switch(struct softhca_port *port, const struct load *load, bool sent)
{
	softhca_port_count(port, sent ? SOFTHCA_PORT_XMIT_WORDS : SOFTHCA_PORT_RCV_WORDS,
			   load->bytes / 4);
	softhca_port_count(port, sent ? SOFTHCA_PORT_XMIT_PACKETS : SOFTHCA_PORT_RCV_PACKETS,
			   load->packets);
	softhca_port_count(port, sent ? SOFTHCA_PORT_XMIT_UNICAST : SOFTHCA_PORT_RCV_UNICAST,
			   load->packets);
}

static __always_inline bool deliver(struct softhca_packet *packet, struct softhca_port *port,
				    const struct load *load, struct softhca_transit *transit)
{
	bool special = packet->hdr.dest_qp <= 1 || softhca_packet_is_smp(packet);
	const struct softhca_node_ops *ops = port->node->ops;
	u16 dlid = packet->hdr.dlid;

	if (unlikely(!port->number))
		count_at_switch(port, load, false);
	if (unlikely(special) && !is_fit_for_special_qp(packet))
		return drop(packet, port, SOFTHCA_PORT_RCV_ERRORS, SOFTHCA_PORT_MALFORMED, transit);
	if (unlikely(!softhca_port_has_lid(port, dlid)) && !load->multicast &&
	    !(special && dlid == SOFTHCA_PERMISSIVE_LID))
		return drop(packet, port, SOFTHCA_PORT_RCV_ERRORS, SOFTHCA_PORT_BAD_DLID, transit);

	packet->place.port = port;
	if (likely(ops))
		ops->receive(port, packet, transit->run);
	else
		transit->subnet->manager_ops->receive(port, packet, transit->run);
	return false;
}

static void send_copy(struct softhca_packet *packet, struct softhca_port *out,
		      struct softhca_transit *transit)
{
	struct softhca_packet *copy = softhca_packet_copy(packet, GFP_NOIO);

	if (IS_ERR(copy)) {
		softhca_port_count(out, SOFTHCA_PORT_XMIT_DISCARDS, 1);
		return;
	}
	move_to(copy, out, true);
	softhca_transit_add(transit, copy);
}

/*
 * A lone switch floods a group that has no port, so that programs may make up a LID.
 * With more switches, a flood could go round for ever.
 */
static noinline bool replicate(struct softhca_packet *packet, struct softhca_transit *transit)
{
	unsigned int switches = READ_ONCE(transit->subnet->switches), number;
	struct softhca_port *in = packet->place.port;
	struct softhca_node *node = in->node;
	const unsigned long *members;

	members = softhca_switch_group(node, packet->hdr.dlid - SOFTHCA_MULTICAST_LID_BASE);
	if (packet->hdr.service != SOFTHCA_SERVICE_UD || softhca_packet_is_smp(packet) ||
	    (!members && switches > 1))
		return drop(packet, in, SOFTHCA_PORT_RELAY_ERRORS, SOFTHCA_PORT_BAD_DLID, transit);
	/* A tree has each switch once. A duplicate has a tree of its own. */
	if (++transit->replications > switches * (READ_ONCE(transit->subnet->watchers) + 1))
		return drop(packet, in, SOFTHCA_PORT_RELAY_ERRORS, SOFTHCA_PORT_LOOPING, transit);

	for (number = 1; number <= node->port_count; number++) {
		struct softhca_port *out = &node->ports[number];

		if (out != in && (members ? test_bit(number, members) :
					    softhca_port_state(out) == IB_PORT_ACTIVE))
			send_copy(packet, out, transit);
	}
	softhca_packet_free(packet, transit->run);
	return false;
}

static __always_inline bool cross_node(struct softhca_packet *packet, const struct load *load,
				       struct softhca_transit *transit)
{
	struct softhca_port *in = packet->place.port, *out = in;
	struct softhca_node *node = in->node;
	u16 dlid = packet->hdr.dlid;

	if (unlikely(!softhca_check_ingress(in, packet->hdr.pkey)) && !softhca_packet_is_smp(packet))
		return drop(packet, in, SOFTHCA_PORT_RCV_CONSTRAINT, SOFTHCA_PORT_RCV_CONSTRAINT,
			    transit);

	if (unlikely(packet->place.loopback)) {
		packet->place.loopback = false;
	} else if (!softhca_is_switch(node)) {
		return deliver(packet, in, load, transit);
	} else if (unlikely(packet->place.hops >= SOFTHCA_MAX_HOPS)) {
		return drop(packet, in, SOFTHCA_PORT_RELAY_ERRORS, SOFTHCA_PORT_LOOPING, transit);
	} else if (node->stands_in) {
		node->ops->receive(in, packet, transit->run);
		return false;
	} else if (unlikely(load->multicast)) {
		return replicate(packet, transit);
	} else if (unlikely(dlid == SOFTHCA_PERMISSIVE_LID && softhca_packet_is_smp(packet))) {
		/* The switch's agent takes a directed route on. */
		out = &node->ports[0];
	} else {
		out = softhca_next_hop(in, dlid);
		if (unlikely(!out || out == in))
			return drop(packet, in, SOFTHCA_PORT_RELAY_ERRORS,
				    out ? SOFTHCA_PORT_LOOPING : SOFTHCA_PORT_BAD_DLID, transit);
	}

	if (unlikely(!out->number))
		return deliver(packet, out, load, transit);
	move_to(packet, out, true);
	return true;
}

static __always_inline struct load weigh(const struct softhca_packet *packet)
{
	return (struct load){
		.packets = softhca_packet_count(packet),
		.bytes = softhca_packet_wire_bytes(packet),
		.largest_payload = min_t(u32, packet->length, packet->hints.mtu ?: U32_MAX),
		.multicast = softhca_is_multicast(packet->hdr.dlid),
	};
}

static __always_inline void carry(struct softhca_packet *packet, struct softhca_transit *transit)
{
	const struct load load = weigh(packet);

	while (!is_diverted(packet, transit) &&
	       (packet->place.leaving ? cross_cable(packet, &load, transit) :
					cross_node(packet, &load, transit)))
		;
}

void softhca_transit_cut(struct softhca_transit *transit, struct softhca_packet *burst,
			 struct list_head *packets)
{
	int err = softhca_packet_cut(burst, packets);

	if (err == -EFAULT)
		transit->withdrawn = true;
	else if (err)
		softhca_port_count(burst->place.port, SOFTHCA_PORT_XMIT_DISCARDS,
				   softhca_packet_count(burst));
	softhca_packet_free(burst, transit->run);
}

/* The one end port that a packet at its first place is bound for, or NULL. */
static struct softhca_port *find_destination(const struct softhca_packet *packet)
{
	struct softhca_port *port = packet->place.port;

	if (packet->hdr.dlid < SOFTHCA_UNICAST_LIDS)
		return packet->place.loopback ?
			port : softhca_path_end(port, packet->hdr.dlid, packet->place.leaving);
	if (softhca_is_multicast(packet->hdr.dlid))
		return NULL;
	if (packet->place.leaving)
		port = softhca_port_peer(port);
	return port ? softhca_end_port(port) : NULL;
}

/* Show a packet to the rules and captures of the end ports of its way. */
static void enter(struct softhca_packet *packet, struct softhca_port *from,
		  struct softhca_transit *transit)
{
	struct softhca_subnet *subnet = transit->subnet;
	struct softhca_port *to;

	if (READ_ONCE(subnet->watchers) && softhca_port_is_up(packet->place.port)) {
		to = find_destination(packet);
		/* A multicast may be for a capture of any port. */
		if (!to || READ_ONCE(to->watchers) || (from && READ_ONCE(from->watchers)) ||
		    READ_ONCE(subnet->global_watchers)) {
			subnet->watch_ops->watch(packet, from, to, true, transit);
			return;
		}
	}
	softhca_transit_add(transit, packet);
}

static void enter_recoded(struct softhca_packet *burst, struct softhca_port *from,
			  struct softhca_transit *transit)
{
	struct softhca_packet *packet, *next;
	LIST_HEAD(packets);
	int err;

	softhca_transit_cut(transit, burst, &packets);
	list_for_each_entry_safe(packet, next, &packets, node) {
		err = softhca_packet_recode(packet);
		if (err)
			drop(packet, from, SOFTHCA_PORT_XMIT_DISCARDS, SOFTHCA_PORT_XMIT_DISCARDS,
			     transit);
		else
			enter(packet, from, transit);
	}
}

void softhca_transit_begin(struct softhca_transit *transit, struct softhca_subnet *subnet,
			   struct softhca_run *run)
	__acquires(&subnet->srcu)
{
	transit->subnet = subnet;
	INIT_LIST_HEAD(&transit->packets);
	transit->run = run;
	transit->arrival = NULL;
	transit->replications = 0;
	transit->withdrawn = false;
	transit->srcu_index = srcu_read_lock(&subnet->srcu);
}

static noinline void carry_all(struct softhca_transit *transit)
{
	struct softhca_packet *packet;

	while ((packet = list_first_entry_or_null(&transit->packets, typeof(*packet), node))) {
		list_del(&packet->node);
		carry(packet, transit);
		cond_resched();
	}
}

void softhca_transit_end(struct softhca_transit *transit)
	__releases(&transit->subnet->srcu)
{
	if (!list_empty(&transit->packets))
		carry_all(transit);
	srcu_read_unlock(&transit->subnet->srcu, transit->srcu_index);
}

bool softhca_fabric_send(struct softhca_port *port, struct softhca_packet *packet,
			 struct softhca_run *run)
{
	struct softhca_subnet *subnet = port->node->subnet;
	struct softhca_port *from = softhca_end_port(port);
	struct softhca_transit transit;
	struct load load;

	packet->place = (struct softhca_place){
		.port = port,
		.leaving = port->number,
		.loopback = softhca_port_has_lid(port, packet->hdr.dlid),
	};
	if (unlikely(packet->hdr.dlid == SOFTHCA_PERMISSIVE_LID))
		packet->hdr.slid = SOFTHCA_PERMISSIVE_LID;
	if (unlikely(!from->number)) {
		load = weigh(packet);
		count_at_switch(from, &load, true);
	}

	softhca_transit_begin(&transit, subnet, run);
	if (unlikely(subnet->wire))
		enter_recoded(packet, from, &transit);
	else if (unlikely(READ_ONCE(subnet->watchers)))
		enter(packet, from, &transit);
	else
		carry(packet, &transit);
	softhca_transit_end(&transit);
	return !transit.withdrawn;
}

void softhca_fabric_accept(struct softhca_port *port, struct softhca_packet *packet,
			   struct softhca_run *run)
{
	struct softhca_transit transit;

	move_to(packet, port, true);
	softhca_transit_begin(&transit, port->node->subnet, run);
	enter(packet, NULL, &transit);
	softhca_transit_end(&transit);
}

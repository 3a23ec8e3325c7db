// SPDX-License-Identifier: GPL-2.0
/*
 * The way of a packet: up its sender's link, through the switch's tables, and
 * down another link. Nothing here takes a lock or queues a packet.
 */

#include "fabric/link.h"
#include "fabric/observe.h"

/* What a packet weighs, worked out once. */
struct load {
	u32 packets;
	u32 bytes;
	u32 largest_payload;
	enum softhca_link_counter kind;
};

static bool is_management(const struct softhca_packet *packet)
{
	return packet->vl == SOFTHCA_MANAGEMENT_VL;
}

static bool is_multicast(u16 lid)
{
	return lid >= SOFTHCA_MULTICAST_LID_BASE && lid != SOFTHCA_PERMISSIVE_LID;
}

static bool carries_data(const struct softhca_link *link, enum softhca_side from)
{
	return READ_ONCE(link->end[from].state) == IB_PORT_ACTIVE &&
	       READ_ONCE(link->end[softhca_other_side(from)].state) >= IB_PORT_ARMED;
}

static bool fits(const struct softhca_link *link, enum softhca_side from, u32 payload)
{
	return payload <= 128U << READ_ONCE(link->end[from].mtu);
}

static u8 vl_of(u64 sl_to_vl, u8 sl)
{
	return (sl_to_vl >> (60 - 4 * (sl & 0xf))) & 0xf;
}

/* Whether the table maps some SL to VL15, which is how an SM forbids it. */
static bool forbids_some_sl(u64 sl_to_vl)
{
	return sl_to_vl & (sl_to_vl >> 1) & (sl_to_vl >> 2) & (sl_to_vl >> 3) &
	       0x1111111111111111ULL;
}

static u64 switch_sl_to_vl(u8 ingress, u8 egress)
{
	return READ_ONCE(softhca_switch->sl_to_vl[ingress][egress]);
}

static noinline void count_discard(const struct softhca_link *link, enum softhca_side from,
				   const struct load *load)
{
	enum softhca_link_counter detail = SOFTHCA_LINK_BAD_VL;

	if (!carries_data(link, from))
		detail = SOFTHCA_LINK_INACTIVE;
	else if (!fits(link, from, load->largest_payload))
		detail = SOFTHCA_LINK_OVER_MTU;
	softhca_link_count_loss(link, from, SOFTHCA_LINK_XMIT_DISCARDS, detail, load->packets);
}

/* Count @packet across @link, or as discarded if it cannot go. */
static __always_inline bool cross(const struct softhca_link *link, enum softhca_side from,
				  u64 sl_to_vl, struct softhca_packet *packet,
				  const struct load *load)
{
	bool passes;

	if (unlikely(is_management(packet))) {
		passes = softhca_link_is_up(link);
	} else {
		packet->vl = vl_of(sl_to_vl, packet->sl);
		passes = !is_management(packet) && carries_data(link, from) &&
			 fits(link, from, load->largest_payload);
	}

	if (unlikely(!passes)) {
		count_discard(link, from, load);
		return false;
	}

	softhca_link_count(link, from, load->kind, load->packets);
	softhca_link_count(link, from, SOFTHCA_LINK_BYTES, load->bytes);
	return true;
}

/* The link down which the switch sends @dlid, or NULL. */
static struct softhca_link *route(u16 dlid)
{
	u8 number;

	if (dlid > READ_ONCE(softhca_switch->top_lid))
		return NULL;

	number = READ_ONCE(softhca_switch->routes[dlid]);
	return number < SOFTHCA_LINKS ? &softhca_switch->links[number] : NULL;
}

/* A port loops its own LIDs back; the switch sends nothing back the way it came. */
static __always_inline struct softhca_link *unicast_link(const struct softhca_port *from, u16 dlid)
{
	struct softhca_link *link;

	if (softhca_port_has_lid(from, dlid))
		return from->link;

	link = route(dlid);
	return link == from->link ? NULL : link;
}

/*
 * QP0 and VL15 go only with each other. And ib_mad logs each MAD whose version
 * it does not know, so none may reach it.
 */
static bool is_fit_for_special_qp(struct softhca_packet *packet)
{
	u8 base_version;

	return packet->service == SOFTHCA_SERVICE_UD &&
	       is_management(packet) == (packet->dest_qp == 0) &&
	       packet->length == IB_MGMT_MAD_SIZE &&
	       !softhca_packet_read(packet, 0, &base_version, 1) &&
	       base_version == IB_MGMT_BASE_VERSION;
}

static __always_inline bool accepts(const struct softhca_port *port, struct softhca_packet *packet)
{
	if (unlikely(packet->dest_qp <= 1 || is_management(packet))) {
		if (!is_fit_for_special_qp(packet))
			return false;
		if (packet->dlid == SOFTHCA_PERMISSIVE_LID)
			return true;
	}
	return softhca_port_has_lid(port, packet->dlid) || is_multicast(packet->dlid);
}

/* Consumes @packet. */
static __always_inline void deliver(struct softhca_link *link, struct softhca_packet *packet,
				    const struct load *load, struct softhca_run *run)
{
	u64 sl_to_vl = switch_sl_to_vl(packet->ingress, link->number);
	struct softhca_port *port;
	bool special;

	if (!cross(link, SOFTHCA_SIDE_SWITCH, sl_to_vl, packet, load))
		goto drop;

	rcu_read_lock();
	port = rcu_dereference(link->port);
	if (likely(port && accepts(port, packet))) {
		port->ops->receive(port->owner, packet, run);
		rcu_read_unlock();
		return;
	}
	rcu_read_unlock();
	special = packet->dest_qp <= 1 || is_management(packet);
	softhca_link_count_loss(link, SOFTHCA_SIDE_NODE, SOFTHCA_LINK_RCV_ERRORS,
				special && !is_fit_for_special_qp(packet) ?
				SOFTHCA_LINK_MALFORMED : SOFTHCA_LINK_BAD_DLID, load->packets);
drop:
	softhca_packet_free(packet);
}

static noinline void replicate(struct softhca_packet *packet, const struct load *load,
			       struct softhca_run *run)
{
	unsigned int group = packet->dlid - SOFTHCA_MULTICAST_LID_BASE;
	DECLARE_BITMAP(members, SOFTHCA_LINKS) = {};
	unsigned int number = 1;
	bool flood;

	if (group < SOFTHCA_MULTICAST_LIDS)
		bitmap_copy(members, softhca_switch->groups[group], SOFTHCA_LINKS);

	flood = bitmap_empty(members, SOFTHCA_LINKS);
	if (flood)
		bitmap_fill(members, SOFTHCA_LINKS);
	__clear_bit(packet->ingress, members);

	for_each_set_bit_from(number, members, SOFTHCA_LINKS) {
		struct softhca_link *link = &softhca_switch->links[number];
		struct softhca_packet *copy;

		if (flood && !carries_data(link, SOFTHCA_SIDE_SWITCH))
			continue;

		copy = softhca_packet_clone(packet, GFP_NOIO);
		if (copy)
			deliver(link, copy, load, run);
		else
			softhca_link_count(link, SOFTHCA_SIDE_SWITCH,
					   SOFTHCA_LINK_XMIT_DISCARDS, 1);
	}
}

/* A directed route goes from an HCA to the switch, and on where the switch says. */
static struct softhca_link *directed_link(const struct softhca_packet *packet)
{
	if (!is_management(packet))
		return NULL;

	return &softhca_switch->links[packet->ingress ? 0 : packet->egress];
}

/* The link down which @packet goes, unless it is a multicast or has no route. */
static __always_inline struct softhca_link *next_link(const struct softhca_port *from,
						      const struct softhca_packet *packet)
{
	if (likely(packet->dlid < SOFTHCA_UNICAST_LIDS))
		return unicast_link(from, packet->dlid);

	return is_multicast(packet->dlid) ? NULL : directed_link(packet);
}

void softhca_fabric_forward(struct softhca_packet *packet, struct softhca_run *run)
{
	struct softhca_link *in = &softhca_switch->links[packet->ingress];
	bool multicast = is_multicast(packet->dlid);
	struct load load = {
		.packets = softhca_packet_count(packet),
		.bytes = softhca_packet_wire_bytes(packet),
		.largest_payload = min_t(u32, packet->length, packet->mtu ?: U32_MAX),
		.kind = multicast ? SOFTHCA_LINK_MULTICAST : SOFTHCA_LINK_UNICAST,
	};
	struct softhca_link *out = NULL;
	struct softhca_port *from;
	bool sent;

	rcu_read_lock();
	from = rcu_dereference(in->port);
	sent = from && cross(in, SOFTHCA_SIDE_NODE, READ_ONCE(from->sl_to_vl), packet, &load);
	if (sent)
		out = next_link(from, packet);
	rcu_read_unlock();

	if (likely(out)) {
		deliver(out, packet, &load, run);
		return;
	}

	if (sent && multicast && packet->service == SOFTHCA_SERVICE_UD &&
	    !is_management(packet))
		replicate(packet, &load, run);
	else if (sent)
		softhca_link_count_loss(in, SOFTHCA_SIDE_SWITCH, SOFTHCA_LINK_RELAY_ERRORS,
					route(packet->dlid) == in ? SOFTHCA_LINK_LOOPING :
					SOFTHCA_LINK_BAD_DLID, load.packets);
	softhca_packet_free(packet);
}

/* Every packet enters the fabric here, the switch's own included. */
void softhca_fabric_send(struct softhca_port *port, struct softhca_packet *packet,
			 struct softhca_run *run)
{
	packet->ingress = port->link->number;
	if (unlikely(packet->dlid == SOFTHCA_PERMISSIVE_LID))
		packet->slid = SOFTHCA_PERMISSIVE_LID;

	if (unlikely(softhca_has_watchers()))
		softhca_observe(packet, next_link(port, packet), run);
	else
		softhca_fabric_forward(packet, run);
}

static struct softhca_port *reached_port(struct softhca_port *from, u16 dlid)
{
	struct softhca_link *link = unicast_link(from, dlid);
	struct softhca_port *port = link ? rcu_dereference(link->port) : NULL;

	return port && softhca_port_has_lid(port, dlid) ? port : NULL;
}

void *softhca_fabric_find(struct softhca_port *from, u16 dlid)
{
	struct softhca_port *port = reached_port(from, dlid);

	return port ? port->owner : NULL;
}

enum softhca_path softhca_fabric_path(struct softhca_port *from,
				      struct softhca_port *to, u16 dlid,
				      u16 pkey, u32 mtu)
{
	bool routed;

	rcu_read_lock();
	routed = reached_port(from, dlid) == to;
	rcu_read_unlock();

	if (!routed || softhca_port_find_pkey(to, pkey) < 0 ||
	    !carries_data(from->link, SOFTHCA_SIDE_NODE) ||
	    !carries_data(to->link, SOFTHCA_SIDE_SWITCH) ||
	    !fits(from->link, SOFTHCA_SIDE_NODE, mtu) ||
	    !fits(to->link, SOFTHCA_SIDE_SWITCH, mtu))
		return SOFTHCA_PATH_BLOCKED;

	if (softhca_link_is_watched(from->link) || softhca_link_is_watched(to->link))
		return SOFTHCA_PATH_OBSERVED;

	/* Only packets say which SL they use. */
	if (forbids_some_sl(READ_ONCE(from->sl_to_vl)) ||
	    forbids_some_sl(switch_sl_to_vl(from->link->number, to->link->number)))
		return SOFTHCA_PATH_OBSERVED;

	return SOFTHCA_PATH_CLEAR;
}

void softhca_switch_set_route(u16 lid, u8 link)
{
	if (softhca_switch->routes[lid] == link)
		return;

	WRITE_ONCE(softhca_switch->routes[lid], link);
	softhca_subnet_paths_changed();
}

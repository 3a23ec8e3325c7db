/* SPDX-License-Identifier: GPL-2.0 */
/* What happens to a packet at one port. Forwarding and the tests of a path both ask here. */
#ifndef SOFTHCA_FABRIC_HOP_H
#define SOFTHCA_FABRIC_HOP_H

#include "fabric/cable.h"
#include "fabric/tables.h"

/* Twice the longest directed route. A packet that has crossed so many cables is in a loop. */
#define SOFTHCA_MAX_HOPS 128

/* No reason to drop it. The reasons are the counters that say why. */
#define SOFTHCA_PASSES SOFTHCA_PORT_COUNTERS

/* The port by which the switch of @in sends @dlid on, or NULL. It may be @in itself. */
static inline struct softhca_port *softhca_next_hop(const struct softhca_port *in, u16 dlid)
{
	struct softhca_node *node = in->node;
	u8 number;

	if (dlid > READ_ONCE(node->tables->top_lid))
		return NULL;
	number = softhca_switch_route(node, dlid);
	return number <= node->port_count ? &node->ports[number] : NULL;
}

static inline u8 softhca_egress_vl(const struct softhca_port *out, u8 ingress, u8 sl)
{
	return (softhca_port_sl_to_vl(out, ingress) >> (60 - 4 * (sl & 0xf))) & 0xf;
}

/* Whether data may go from @out to @peer on @vl, in packets of up to @payload bytes. */
static __always_inline enum softhca_port_counter
softhca_check_egress(const struct softhca_port *out, const struct softhca_port *peer, u8 vl,
		     u16 pkey, u32 payload)
{
	if (unlikely(softhca_port_state(out) != IB_PORT_ACTIVE || !peer ||
		     softhca_port_state(peer) < IB_PORT_ARMED))
		return SOFTHCA_PORT_INACTIVE;
	if (unlikely(payload > softhca_port_mtu(out)))
		return SOFTHCA_PORT_OVER_MTU;
	/* That is how an SM forbids an SL. */
	if (unlikely(vl == SOFTHCA_MANAGEMENT_VL))
		return SOFTHCA_PORT_BAD_VL;
	/* Two limited members are left for the end port to keep apart, which sends a trap. */
	if (READ_ONCE(out->link.enforces_outbound) && !softhca_port_in_partition(out, pkey))
		return SOFTHCA_PORT_XMIT_CONSTRAINT;
	return SOFTHCA_PASSES;
}

/* Whether a switch takes @pkey in at @in. Only a full member may send as one. */
static inline bool softhca_check_ingress(const struct softhca_port *in, u16 pkey)
{
	return !READ_ONCE(in->link.enforces_inbound) ||
	       softhca_port_find_pkey(in, pkey ^ 0x8000) >= 0;
}

#endif /* SOFTHCA_FABRIC_HOP_H */

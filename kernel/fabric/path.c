// SPDX-License-Identifier: GPL-2.0

#include "fabric/hop.h"
#include "fabric/path.h"

/* One cable of a route. */
struct leg {
	struct softhca_port *out;
	struct softhca_cable *cable;
	struct softhca_port *in;
	u8 ingress;			/* by which the route came to the node of @out */
	u8 hops;
	bool loopback;
	u16 dlid;
};

static bool leave(struct leg *leg, struct softhca_port *out)
{
	leg->out = out;
	leg->cable = softhca_port_cable(out);
	leg->in = leg->cable ? softhca_cable_peer(leg->cable, out) : NULL;
	return leg->in;
}

static bool first_leg(struct leg *leg, struct softhca_port *from, u16 dlid)
{
	*leg = (struct leg){ .dlid = dlid, .loopback = softhca_port_has_lid(from, dlid) };
	return leave(leg, from);
}

/* False at the end of the route. Then ->in is the end port that it reached, or NULL. */
static bool next_leg(struct leg *leg)
{
	struct softhca_port *in = leg->in, *out = in;

	leg->ingress = in->number;
	if (leg->loopback) {
		leg->loopback = false;
		return leave(leg, out);
	}
	if (!softhca_is_switch(in->node))
		return false;

	out = softhca_next_hop(in, leg->dlid);
	if (out && out->number && out != in && ++leg->hops < SOFTHCA_MAX_HOPS)
		return leave(leg, out);
	leg->in = out && !out->number ? out : NULL;
	return false;
}

#define for_each_leg(leg, more, from, dlid) \
	for ((more) = first_leg(leg, from, dlid); (more); (more) = next_leg(leg))

struct softhca_port *softhca_path_end(struct softhca_port *port, u16 dlid, bool leaving)
{
	struct leg leg = { .in = port, .dlid = dlid };
	bool more = !leaving || first_leg(&leg, port, dlid);

	while (more)
		more = next_leg(&leg);
	return leg.in;
}

void *softhca_path_owner(struct softhca_port *from, u16 dlid)
{
	struct srcu_struct *srcu = &from->node->subnet->srcu;
	int index = srcu_read_lock(srcu);
	struct softhca_port *to = softhca_path_end(from, dlid, true);
	void *owner = to && softhca_port_has_lid(to, dlid) ? READ_ONCE(to->node->owner) : NULL;

	srcu_read_unlock(srcu, index);
	return owner;
}

static bool leg_is_clear(const struct leg *leg, const struct softhca_flow *flow)
{
	u8 vl = softhca_egress_vl(leg->out, leg->ingress, flow->sl);

	return softhca_check_egress(leg->out, leg->in, vl, flow->pkey, flow->mtu) ==
	       SOFTHCA_PASSES && softhca_check_ingress(leg->in, flow->pkey);
}

enum softhca_path softhca_path_check(struct softhca_port *from, struct softhca_port *to,
				     const struct softhca_flow *flow)
{
	struct softhca_subnet *subnet = from->node->subnet;
	bool watched = READ_ONCE(subnet->global_watchers), more;
	int index = srcu_read_lock(&subnet->srcu);
	struct leg leg;

	for_each_leg(&leg, more, from, flow->dlid) {
		if (!leg_is_clear(&leg, flow))
			break;
		watched |= READ_ONCE(leg.out->watchers) || READ_ONCE(leg.in->watchers) ||
			   READ_ONCE(leg.out->egress);
	}
	srcu_read_unlock(&subnet->srcu, index);

	if (more || leg.in != to || !softhca_port_has_lid(to, flow->dlid) ||
	    softhca_port_find_pkey(to, flow->pkey) < 0)
		return SOFTHCA_PATH_BLOCKED;
	return watched ? SOFTHCA_PATH_OBSERVED : SOFTHCA_PATH_CLEAR;
}

void softhca_path_account(struct softhca_port *from, u16 dlid, u64 packets, u64 payload_bytes)
{
	u64 bytes = payload_bytes +
		    packets * (SOFTHCA_LRH_BYTES + SOFTHCA_BTH_BYTES + SOFTHCA_ICRC_BYTES);
	struct srcu_struct *srcu = &from->node->subnet->srcu;
	struct leg leg;
	bool more;
	int index;

	if (!bytes)
		return;
	index = srcu_read_lock(srcu);
	for_each_leg(&leg, more, from, dlid)
		softhca_cable_count(leg.cable, leg.out, false, packets, bytes);
	srcu_read_unlock(srcu, index);
}

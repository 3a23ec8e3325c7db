// SPDX-License-Identifier: GPL-2.0
/* The attributes that only the switch has: SwitchInfo and the forwarding tables. */

#include "mad/agent.h"

#define LIFETIME_SHIFT 3
#define PORT_STATE_CHANGE BIT(2)

struct switch_info {
	__be16 linear_cap;
	__be16 random_cap;
	__be16 multicast_cap;
	__be16 linear_top;
	u8 default_ports[3];
	u8 lifetime_and_state;
};

u16 softhca_sma_switch_info(const struct softhca_smp_request *request)
{
	const struct switch_info *set = request->set;
	struct switch_info *reply = request->reply;
	struct softhca_switch *sw = softhca_switch;
	u16 status = 0;

	if (set && be16_to_cpu(set->linear_top) >= SOFTHCA_UNICAST_LIDS) {
		status = SOFTHCA_MAD_BAD_VALUE;
	} else if (set) {
		if (be16_to_cpu(set->linear_top) != sw->top_lid)
			softhca_subnet_paths_changed();
		WRITE_ONCE(sw->top_lid, be16_to_cpu(set->linear_top));
		sw->lifetime = set->lifetime_and_state >> LIFETIME_SHIFT;
		if (set->lifetime_and_state & PORT_STATE_CHANGE)
			sw->port_state_changed = false;
	}

	reply->linear_cap = cpu_to_be16(SOFTHCA_UNICAST_LIDS);
	reply->multicast_cap = cpu_to_be16(SOFTHCA_MULTICAST_LIDS);
	reply->linear_top = cpu_to_be16(sw->top_lid);
	reply->lifetime_and_state = sw->lifetime << LIFETIME_SHIFT |
				    (sw->port_state_changed ? PORT_STATE_CHANGE : 0);
	return status;
}

u16 softhca_sma_linear_table(const struct softhca_smp_request *request)
{
	u32 first = request->modifier * SOFTHCA_ROUTES_PER_BLOCK;
	const u8 *set = request->set;
	unsigned int i;

	if (request->modifier >= SOFTHCA_UNICAST_LIDS / SOFTHCA_ROUTES_PER_BLOCK)
		return SOFTHCA_MAD_BAD_VALUE;

	for (i = 0; set && i < SOFTHCA_ROUTES_PER_BLOCK; i++)
		softhca_switch_set_route(first + i,
					 set[i] < SOFTHCA_LINKS ? set[i] : SOFTHCA_NO_ROUTE);

	memcpy(request->reply, &softhca_switch->routes[first], SOFTHCA_ROUTES_PER_BLOCK);
	return 0;
}

u16 softhca_sma_multicast_table(const struct softhca_smp_request *request)
{
	u32 first_group = (request->modifier & 0x1ff) * SOFTHCA_GROUPS_PER_BLOCK;
	u32 first_port = (request->modifier >> 28) * SOFTHCA_PORTS_PER_MASK;
	const __be16 *set = request->set;
	__be16 *reply = request->reply;
	unsigned int i, bit, count;

	if (first_group >= SOFTHCA_MULTICAST_LIDS || first_port >= SOFTHCA_LINKS)
		return SOFTHCA_MAD_BAD_VALUE;

	count = min_t(u32, SOFTHCA_PORTS_PER_MASK, SOFTHCA_LINKS - first_port);
	for (i = 0; i < SOFTHCA_GROUPS_PER_BLOCK; i++) {
		unsigned long *ports = softhca_switch->groups[first_group + i];

		for (bit = 0; bit < count; bit++) {
			if (set)
				assign_bit(first_port + bit, ports, be16_to_cpu(set[i]) & BIT(bit));
			if (test_bit(first_port + bit, ports))
				reply[i] |= cpu_to_be16(BIT(bit));
		}
	}
	return 0;
}

// SPDX-License-Identifier: GPL-2.0
/* The attributes that only a switch has: SwitchInfo, the forwarding tables and SMInfo. */

#include "mad/agent.h"

#define LIFETIME_SHIFT 3
#define PORT_STATE_CHANGE BIT(2)
#define ENFORCES_INBOUND BIT(7)
#define ENFORCES_OUTBOUND BIT(6)
#define SM_STATE_MASTER 3

struct switch_info {
	__be16 linear_cap;
	__be16 random_cap;
	__be16 multicast_cap;
	__be16 linear_top;
	u8 default_ports[3];
	u8 lifetime_and_state;
	__be16 lids_per_port;
	__be16 enforcement_cap;
	u8 capabilities;
};

struct sm_info {
	__be64 guid;
	__be64 sm_key;
	__be32 activity_count;
	u8 priority_state;
} __packed;

u16 softhca_sma_switch_info(const struct softhca_smp_request *request)
{
	struct softhca_node *node = request->port->node;
	const struct switch_info *set = request->set;
	struct switch_info *reply = request->reply;
	u16 status = 0;

	if (set && be16_to_cpu(set->linear_top) >= SOFTHCA_UNICAST_LIDS) {
		status = SOFTHCA_MAD_BAD_VALUE;
	} else if (set) {
		softhca_switch_set_top(node, be16_to_cpu(set->linear_top));
		node->lifetime = set->lifetime_and_state >> LIFETIME_SHIFT;
		if (set->lifetime_and_state & PORT_STATE_CHANGE)
			node->port_state_changed = false;
	}

	reply->linear_cap = cpu_to_be16(SOFTHCA_UNICAST_LIDS);
	reply->multicast_cap = cpu_to_be16(SOFTHCA_MULTICAST_LIDS);
	reply->linear_top = cpu_to_be16(node->tables->top_lid);
	reply->lifetime_and_state = node->lifetime << LIFETIME_SHIFT |
				    (node->port_state_changed ? PORT_STATE_CHANGE : 0);
	reply->enforcement_cap = cpu_to_be16(SOFTHCA_PKEY_TABLE_LEN);
	reply->capabilities = ENFORCES_INBOUND | ENFORCES_OUTBOUND;
	return status;
}

u16 softhca_sma_linear_table(const struct softhca_smp_request *request)
{
	u32 first = request->modifier * SOFTHCA_ROUTES_PER_BLOCK;
	struct softhca_node *node = request->port->node;
	const u8 *set = request->set;
	u8 *reply = request->reply;
	unsigned int i;

	if (request->modifier >= SOFTHCA_UNICAST_LIDS / SOFTHCA_ROUTES_PER_BLOCK)
		return SOFTHCA_MAD_BAD_VALUE;

	for (i = 0; i < SOFTHCA_ROUTES_PER_BLOCK; i++) {
		if (set && softhca_switch_set_route(node, first + i, set[i] <= node->port_count ?
							       set[i] : SOFTHCA_NO_ROUTE))
			return SOFTHCA_MAD_BUSY;
		reply[i] = softhca_switch_route(node, first + i);
	}
	return 0;
}

u16 softhca_sma_multicast_table(const struct softhca_smp_request *request)
{
	u32 first_row = (request->modifier & 0x1ff) * SOFTHCA_GROUPS_PER_BLOCK;
	u32 first_port = (request->modifier >> 28) * SOFTHCA_PORTS_PER_MASK;
	struct softhca_node *node = request->port->node;
	const __be16 *set = request->set;
	__be16 *reply = request->reply;
	const unsigned long *ports;
	unsigned int i, bit, count;

	if (first_row >= SOFTHCA_MULTICAST_LIDS || first_port > node->port_count)
		return SOFTHCA_MAD_BAD_VALUE;
	count = min_t(u32, SOFTHCA_PORTS_PER_MASK, node->port_count + 1 - first_port);

	for (i = 0; i < SOFTHCA_GROUPS_PER_BLOCK; i++) {
		for (bit = 0; set && bit < count; bit++) {
			if (softhca_switch_set_member(node, first_row + i, first_port + bit,
						      be16_to_cpu(set[i]) & BIT(bit)))
				return SOFTHCA_MAD_BUSY;
		}
		ports = softhca_switch_group(node, first_row + i);
		for (bit = 0; ports && bit < count; bit++)
			reply[i] |= cpu_to_be16(test_bit(first_port + bit, ports) << bit);
	}
	return 0;
}

u16 softhca_sma_sm_info(const struct softhca_smp_request *request)
{
	struct softhca_manager *manager = softhca_manager_of(request->port);
	struct sm_info *info = request->reply;

	if (!manager->sm.master)
		return SOFTHCA_MAD_BAD_ATTRIBUTE;

	info->guid = request->port->guid;
	info->activity_count = cpu_to_be32(atomic64_read(&manager->counters[SOFTHCA_MAD_SENT]));
	info->priority_state = SM_STATE_MASTER;
	return 0;
}

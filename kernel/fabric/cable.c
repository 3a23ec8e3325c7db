// SPDX-License-Identifier: GPL-2.0

#include <linux/slab.h>

#include "fabric/cable.h"

static struct softhca_traffic sum_traffic(const struct softhca_cable *cable, bool end)
{
	struct softhca_traffic sum = {};
	int cpu;

	for_each_possible_cpu(cpu) {
		const struct softhca_traffic *part = &per_cpu_ptr(cable->traffic, cpu)->from[end];

		sum.bytes += READ_ONCE(part->bytes);
		sum.packets[0] += READ_ONCE(part->packets[0]);
		sum.packets[1] += READ_ONCE(part->packets[1]);
	}
	return sum;
}

/* Add to @values what @port has sent and received over @cable. */
static void add_traffic(const struct softhca_cable *cable, const struct softhca_port *port,
			u64 *values)
{
	struct softhca_traffic sent = sum_traffic(cable, cable->ends[0] != port);
	struct softhca_traffic received = sum_traffic(cable, cable->ends[0] == port);

	values[SOFTHCA_PORT_XMIT_WORDS] += sent.bytes / 4;
	values[SOFTHCA_PORT_XMIT_UNICAST] += sent.packets[0];
	values[SOFTHCA_PORT_XMIT_MULTICAST] += sent.packets[1];
	values[SOFTHCA_PORT_XMIT_PACKETS] += sent.packets[0] + sent.packets[1];
	values[SOFTHCA_PORT_RCV_WORDS] += received.bytes / 4;
	values[SOFTHCA_PORT_RCV_UNICAST] += received.packets[0];
	values[SOFTHCA_PORT_RCV_MULTICAST] += received.packets[1];
	values[SOFTHCA_PORT_RCV_PACKETS] += received.packets[0] + received.packets[1];
}

void softhca_port_counters(const struct softhca_port *port, u64 values[SOFTHCA_PORT_COUNTERS])
{
	struct softhca_cable *cable = softhca_port_cable(port);
	unsigned int i;

	for (i = 0; i < SOFTHCA_PORT_COUNTERS; i++)
		values[i] = atomic64_read(&port->counters[i]);
	if (cable)
		add_traffic(cable, port, values);
}

int softhca_cable_connect(struct softhca_port *a, struct softhca_port *b)
{
	struct softhca_cable *cable = kzalloc(sizeof(*cable), GFP_KERNEL);

	if (!cable)
		return -ENOMEM;
	cable->traffic = alloc_percpu(struct softhca_cable_traffic);
	if (!cable->traffic) {
		kfree(cable);
		return -ENOMEM;
	}
	cable->ends[0] = a;
	cable->ends[1] = b;
	softhca_port_reset_link(a);
	softhca_port_reset_link(b);
	rcu_assign_pointer(a->cable, cable);
	rcu_assign_pointer(b->cable, cable);
	return 0;
}

static void free_cable(struct rcu_head *rcu)
{
	struct softhca_cable *cable = container_of(rcu, struct softhca_cable, rcu);

	free_percpu(cable->traffic);
	kfree(cable);
}

/* The port's counters keep what the cable has carried. */
static void detach(struct softhca_cable *cable, struct softhca_port *port)
{
	u64 values[SOFTHCA_PORT_COUNTERS] = {};
	unsigned int i;

	if (READ_ONCE(port->egress))
		port->node->subnet->timing_ops->disconnected(port);
	add_traffic(cable, port, values);
	for (i = 0; i < SOFTHCA_PORT_COUNTERS; i++)
		softhca_port_count(port, i, values[i]);
	RCU_INIT_POINTER(port->cable, NULL);
	WRITE_ONCE(port->cut, false);
}

void softhca_cable_disconnect(struct softhca_port *port)
{
	struct softhca_cable *cable = softhca_port_cable(port);

	if (!cable)
		return;
	detach(cable, cable->ends[0]);
	detach(cable, cable->ends[1]);
	call_srcu(&port->node->subnet->srcu, &cable->rcu, free_cable);
}

/* Settle on the best width and speed that both ends allow, if there is one. */
static bool train(struct softhca_port *port, const struct softhca_port *peer)
{
	u8 widths = port->link.widths_enabled & peer->link.widths_enabled;
	u8 speeds = port->link.speeds_enabled & peer->link.speeds_enabled;

	if (!softhca_port_is_willing(port) || !softhca_port_is_willing(peer) || !widths || !speeds)
		return false;
	WRITE_ONCE(port->width, softhca_widest(widths));
	WRITE_ONCE(port->speed, rounddown_pow_of_two(speeds));
	return true;
}

/* Returns whether anything happened that an SM should know. */
static bool restart(struct softhca_port *port, bool up)
{
	/* The state of the real port is checked on its own host. */
	enum ib_port_state first = port->node->stands_in ? IB_PORT_ACTIVE : IB_PORT_INIT;
	bool was_up = softhca_port_is_up(port);

	if (was_up)
		softhca_port_count(port, SOFTHCA_PORT_LINK_DOWNED, 1);
	softhca_port_set_mtu(port, port->limits.mtu);
	softhca_port_set_state(port, up ? first : IB_PORT_DOWN);
	if (port->node->stands_in)
		port->node->ops->retrained(port);
	port->node->port_state_changed |= was_up || up;
	return was_up || up;
}

void softhca_link_retrain(struct softhca_port *port)
{
	const struct softhca_manager_ops *manager = port->node->subnet->manager_ops;
	struct softhca_port *peer = softhca_port_peer(port);
	bool up = peer && train(port, peer) && train(peer, port);
	bool changed = restart(port, up);

	if (peer)
		restart(peer, up);
	if (!changed)
		return;
	manager->link_changed(port);
	if (peer)
		manager->link_changed(peer);
}

void softhca_link_set_cut(struct softhca_port *port, bool cut)
{
	struct softhca_port *peer = softhca_port_peer(port);

	if (port->cut == cut)
		return;
	WRITE_ONCE(port->cut, cut);
	if (peer)
		WRITE_ONCE(peer->cut, cut);
	softhca_link_retrain(port);
}

void softhca_link_set_limits(struct softhca_port *port, const struct softhca_port_limits *limits)
{
	struct softhca_port *peer = softhca_port_peer(port);

	if (!memcmp(&port->limits, limits, sizeof(*limits)))
		return;
	port->limits = *limits;
	softhca_port_enable_all(port);
	if (peer && !peer->node->stands_in) {
		peer->limits = *limits;
		softhca_port_enable_all(peer);
	}
	/* Until a node is inserted, it has no link to retrain, and the lock is not held. */
	if (port->node->inserted)
		softhca_link_retrain(port);
}

// SPDX-License-Identifier: GPL-2.0
/*
 * The built-in subnet manager. It lives in the switch, so it sets ports and tables
 * directly and needs no sweep. It never advertises IsSM, which would send opensm to
 * standby. It does not route, so with a second switch it leaves the subnet to opensm.
 */

#include "mad/sa_members.h"
#include "mad/sm.h"
#include "mad/standby.h"
#include "mad/trap.h"

/* A trap tells this SM nothing new, but its subscribers may want it. */
void softhca_sm_receive_trap(struct softhca_manager *manager,
			     const struct softhca_mad_address *from, struct ib_smp *trap)
{
	const struct softhca_port *issuer = softhca_slot_find_lid(manager, from->lid);

	if (issuer && trap->attr_id == IB_SMP_ATTR_NOTICE)
		softhca_sa_report_trap(issuer, (const void *)trap->data);
	trap->method = IB_MGMT_METHOD_TRAP_REPRESS;
	softhca_mad_send(softhca_sm_port(manager), from, trap);
}

/* Whether another port has one of the 2^@lmc LIDs from @lid. */
static bool lids_are_taken(const struct softhca_port *port, u16 lid, u8 lmc)
{
	struct softhca_manager *manager = softhca_manager_of(port);
	unsigned int slot;

	for (slot = 0; slot <= manager->sm.home->port_count; slot++) {
		const struct softhca_port *other = softhca_slot_port(manager, slot);

		if (other && other != port && other->lid &&
		    !((other->lid ^ lid) >> max(lmc, other->lmc)))
			return true;
	}
	return false;
}

/* LIDs are reused as late as possible, so that stale packets find nobody. */
static u16 unused_lid(const struct softhca_port *port)
{
	u16 *last = &softhca_manager_of(port)->sm.last_lid;

	do
		*last = *last % (SOFTHCA_UNICAST_LIDS - 1) + 1;
	while (lids_are_taken(port, *last, 0));
	return *last;
}

static int route_port(const struct softhca_port *port, u8 number)
{
	struct softhca_node *home = softhca_manager_of(port)->sm.home;
	u16 lid, last = port->lid + BIT(port->lmc) - 1;

	for (lid = port->lid; lid <= last; lid++) {
		if (softhca_switch_set_route(home, lid, number))
			return -ENOMEM;
	}
	softhca_switch_set_top(home, max(last, home->tables->top_lid));
	return 0;
}

/* A port keeps the LIDs and partitions that it has, whoever gave them. */
static void configure(struct softhca_port *port)
{
	struct softhca_manager *manager = softhca_manager_of(port);
	const struct softhca_port *own = softhca_sm_port(manager);
	struct softhca_port *peer = softhca_port_peer(port);

	if (port->lid && !lids_are_taken(port, port->lid, port->lmc))
		softhca_port_set_address(port, own->gid_prefix, port->lid, port->lmc);
	else
		softhca_port_set_address(port, own->gid_prefix, unused_lid(port), 0);
	/* Then it stays in INIT. */
	if (route_port(port, softhca_slot_of(port)))
		return;

	port->mkey = 0;
	port->mkey_protection = 0;
	softhca_port_set_sm(port, own->lid, 0);
	softhca_trap_sm_changed(port);

	if (peer) {
		softhca_port_set_enforcement(peer, false, false);
		softhca_port_set_state(peer, IB_PORT_ACTIVE);
	}
	softhca_port_set_state(port, IB_PORT_ACTIVE);
	__set_bit(softhca_slot_of(port), manager->sm.in_service);
	softhca_sa_report_port(SOFTHCA_SA_PORT_IN_SERVICE, port);
}

/* Limited members of the default partition can talk only to a full one. */
static void join_default_partition(struct softhca_port *own)
{
	u16 pkeys[SOFTHCA_PKEY_TABLE_LEN];
	int index = softhca_port_find_pkey(own, IB_DEFAULT_PKEY_FULL);

	memcpy(pkeys, own->pkeys, sizeof(pkeys));
	pkeys[max(index, 0)] = IB_DEFAULT_PKEY_FULL;
	softhca_port_set_pkeys(own, pkeys);
}

static void take_over(struct softhca_manager *manager)
{
	struct softhca_node *home = manager->sm.home;
	struct softhca_port *port;
	unsigned int lid;

	manager->sm.master = true;
	join_default_partition(softhca_sm_port(manager));
	softhca_standby_end(manager);

	/* Routes that stay are never absent, so traffic goes on meanwhile. */
	for (lid = 0; lid < SOFTHCA_UNICAST_LIDS; lid++) {
		port = softhca_slot_port(manager, softhca_switch_route(home, lid));
		if (!port || !softhca_port_has_lid(port, lid))
			softhca_switch_set_route(home, lid, SOFTHCA_NO_ROUTE);
	}

	softhca_for_each_slot(manager, port) {
		configure(port);
		softhca_port_event(port, IB_EVENT_CLIENT_REREGISTER);
	}
}

static void yield_subnet(struct softhca_manager *manager)
{
	if (!manager->sm.master)
		return;
	manager->sm.master = false;
	softhca_sa_end_subscriptions(manager, NULL);
	softhca_sa_remove_services(manager, NULL);
	softhca_sa_remove_groups(manager);
	bitmap_zero(manager->sm.in_service, SOFTHCA_SLOTS);
}

static bool other_sm_exists(struct softhca_manager *manager)
{
	unsigned int slot;

	for (slot = 1; slot <= manager->sm.home->port_count; slot++) {
		const struct softhca_port *port = softhca_slot_port(manager, slot);

		if (port && (port->capabilities & IB_PORT_SM))
			return true;
	}
	return false;
}

static struct softhca_node *find_lone_switch(struct softhca_subnet *subnet)
{
	struct softhca_node *node;
	unsigned long id;

	if (subnet->switches != 1)
		return NULL;
	softhca_for_each_node(subnet, id, node) {
		if (softhca_is_switch(node))
			break;
	}
	return node;
}

void softhca_sm_elect(struct softhca_manager *manager, bool none)
{
	struct softhca_node *home = none ? NULL : find_lone_switch(manager->subnet);

	if (home != manager->sm.home) {
		yield_subnet(manager);
		manager->sm.home = home;
		manager->sm.last_lid = 0;
		manager->standby.group_count = 0;
		manager->sa.next_row = 0;
	}
	if (!home || !manager->sm.enabled || other_sm_exists(manager))
		yield_subnet(manager);
	else if (!manager->sm.master)
		take_over(manager);
}

void softhca_sm_link_changed(struct softhca_port *changed)
{
	struct softhca_manager *manager = softhca_manager_of(changed);
	struct softhca_port *port;

	if (!manager->sm.master || changed->node != manager->sm.home)
		return;
	changed->node->port_state_changed = false;

	port = softhca_slot_port(manager, changed->number);
	if (!port)
		return;
	if (__test_and_clear_bit(changed->number, manager->sm.in_service)) {
		softhca_sa_end_subscriptions(manager, port);
		softhca_sa_leave_groups(manager, changed->number);
		softhca_sa_report_port(SOFTHCA_SA_PORT_OUT_OF_SERVICE, port);
	}
	if (softhca_port_is_up(port))
		configure(port);
}

void softhca_sm_port_removed(struct softhca_port *port)
{
	struct softhca_manager *manager = softhca_manager_of(port);

	if (!manager->sm.master)
		return;
	if (port->lid && !lids_are_taken(port, port->lid, port->lmc))
		route_port(port, SOFTHCA_NO_ROUTE);
	softhca_sa_remove_services(manager, port);
}

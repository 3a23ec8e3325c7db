// SPDX-License-Identifier: GPL-2.0
/*
 * The built-in subnet manager. It lives in the switch, so it sets ports and
 * tables directly and needs no sweep. It never advertises IsSM, which would send
 * opensm to standby.
 */

#include <linux/moduleparam.h>

#include "fabric/link.h"
#include "mad/counters.h"
#include "mad/sa_members.h"
#include "mad/sm.h"
#include "mad/trap.h"

#define SM_STATE_MASTER 3

struct sm_info {
	__be64 guid;
	__be64 sm_key;
	__be32 activity_count;
	u8 priority_state;
} __packed;

static bool enabled = true;
module_param_named(sm, enabled, bool, 0444);
MODULE_PARM_DESC(sm, "Manage the subnet whenever no other SM does (default: 1)");

static bool master;
static u16 last_lid;
/* The links whose ports subscribers take to be in service. */
static DECLARE_BITMAP(in_service, SOFTHCA_LINKS);

bool softhca_sm_is_master(void)
{
	lockdep_assert_held(&softhca_subnet_mutex);
	return master;
}

bool softhca_sm_is_standby(void)
{
	return enabled && !softhca_sm_is_master();
}

const char *softhca_sm_state_name(void)
{
	if (!enabled)
		return "off";
	return softhca_sm_is_master() ? "master" : "standby";
}

u16 softhca_sm_info(const struct softhca_smp_request *request)
{
	struct sm_info *info = request->reply;

	if (!master)
		return SOFTHCA_MAD_BAD_ATTRIBUTE;

	info->guid = request->port->guid;
	info->activity_count = cpu_to_be32(atomic64_read(&softhca_mad_counters[SOFTHCA_MAD_SENT]));
	info->priority_state = SM_STATE_MASTER;
	return 0;
}

/* A trap tells this SM nothing new, but its subscribers may want it. */
void softhca_sm_receive_trap(const struct softhca_mad_address *from, struct ib_smp *trap)
{
	const struct softhca_port *issuer = softhca_subnet_find_lid(from->lid);

	if (issuer && trap->attr_id == IB_SMP_ATTR_NOTICE)
		softhca_sa_report_trap(issuer, (const void *)trap->data);

	trap->method = IB_MGMT_METHOD_TRAP_REPRESS;
	softhca_mad_send(&softhca_switch->port, from, trap);
}

/* Whether another port has one of the 2^@lmc LIDs from @lid. */
static bool lids_are_taken(const struct softhca_port *port, u16 lid, u8 lmc)
{
	unsigned int number;

	for (number = 0; number < SOFTHCA_LINKS; number++) {
		const struct softhca_port *other = softhca_subnet_port(number);

		if (other && other != port && other->lid &&
		    !((other->lid ^ lid) >> max(lmc, other->lmc)))
			return true;
	}
	return false;
}

/* LIDs are reused as late as possible, so that stale packets find nobody. */
static u16 unused_lid(const struct softhca_port *port)
{
	do
		last_lid = last_lid % (SOFTHCA_UNICAST_LIDS - 1) + 1;
	while (lids_are_taken(port, last_lid, 0));

	return last_lid;
}

static void route_port(const struct softhca_port *port, u8 link)
{
	u16 lid, last = port->lid + BIT(port->lmc) - 1;

	for (lid = port->lid; lid <= last; lid++)
		softhca_switch_set_route(lid, link);

	if (last > softhca_switch->top_lid)
		WRITE_ONCE(softhca_switch->top_lid, last);
}

/* A port keeps the LIDs and partitions that it has, whoever gave them. */
static void configure(struct softhca_port *port)
{
	const struct softhca_port *own = &softhca_switch->port;

	if (port->lid && !lids_are_taken(port, port->lid, port->lmc))
		softhca_port_set_address(port, own->gid_prefix, port->lid, port->lmc);
	else
		softhca_port_set_address(port, own->gid_prefix, unused_lid(port), 0);

	route_port(port, port->link->number);
	port->mkey = 0;
	port->mkey_protection = 0;
	softhca_port_set_sm(port, own->lid, 0);
	softhca_trap_sm_changed(port);
	softhca_link_set_state(port->link, SOFTHCA_SIDE_SWITCH, IB_PORT_ACTIVE);
	softhca_link_set_state(port->link, SOFTHCA_SIDE_NODE, IB_PORT_ACTIVE);

	__set_bit(port->link->number, in_service);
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

static void take_over(void)
{
	struct softhca_port *port;
	unsigned int lid;

	join_default_partition(&softhca_switch->port);
	softhca_standby_end();

	/* Routes that stay are never absent, so traffic goes on meanwhile. */
	for (lid = 0; lid < SOFTHCA_UNICAST_LIDS; lid++) {
		u8 number = softhca_switch->routes[lid];

		port = number < SOFTHCA_LINKS ? softhca_subnet_port(number) : NULL;
		if (!port || !softhca_port_has_lid(port, lid))
			softhca_switch_set_route(lid, SOFTHCA_NO_ROUTE);
	}

	softhca_for_each_port(port) {
		configure(port);
		softhca_port_event(port, IB_EVENT_CLIENT_REREGISTER);
	}
}

static bool other_sm_exists(void)
{
	unsigned int number;

	for (number = 1; number < SOFTHCA_LINKS; number++) {
		const struct softhca_port *port = softhca_subnet_port(number);

		if (port && (port->capabilities & IB_PORT_SM))
			return true;
	}
	return false;
}

void softhca_sm_forget_clients(void)
{
	softhca_sa_end_subscriptions(NULL);
	softhca_sa_remove_services(NULL);
	softhca_sa_remove_groups();
	bitmap_zero(in_service, SOFTHCA_LINKS);
}

void softhca_sm_elect(void)
{
	bool elected = enabled && !other_sm_exists();

	if (elected == master)
		return;

	master = elected;
	if (master)
		take_over();
	else
		softhca_sm_forget_clients();
}

void softhca_sm_link_changed(struct softhca_link *link)
{
	struct softhca_port *port = softhca_subnet_port(link->number);

	if (!master)
		return;

	softhca_switch->port_state_changed = false;
	if (__test_and_clear_bit(link->number, in_service)) {
		softhca_sa_end_subscriptions(port);
		softhca_sa_leave_groups(link);
		softhca_sa_report_port(SOFTHCA_SA_PORT_OUT_OF_SERVICE, port);
	}
	if (softhca_link_is_up(link))
		configure(port);
}

void softhca_sm_port_unplugged(struct softhca_port *port)
{
	if (master && port->lid && !lids_are_taken(port, port->lid, port->lmc))
		route_port(port, SOFTHCA_NO_ROUTE);
	softhca_sa_remove_services(port);
	softhca_sm_elect();
}

// SPDX-License-Identifier: GPL-2.0
/* Which nodes the subnet has: those of a fresh load, added HCAs, or a whole new set. */

#include <linux/utsname.h>

#include "control/host.h"
#include "mad/sm.h"

#define FIRST_SWITCH_PORTS 128
#define FIRST_SWITCH_NAME "softhca switch"

/* Users' files name these GUIDs, so a fresh load always gives the same. */
#define GUID_BASE ((u64)SOFTHCA_VENDOR_ID << 40)
#define HOST_GUID_SHIFT 16
#define SWITCH_GUID_BIT BIT_ULL(32)
#define SECOND_PORT_GUID_BIT BIT_ULL(33)
/*
 * ib_srpt listens on the node GUID as a service id, and the CM reserves those whose
 * first byte is 0x02. This makes it 0x06, which is locally administered too.
 */
#define NODE_GUID_BIT BIT_ULL(58)

__be64 softhca_switch_guid(u16 host)
{
	return cpu_to_be64(GUID_BASE | SWITCH_GUID_BIT | (u64)host << HOST_GUID_SHIFT);
}

static void describe(struct softhca_host *host, char *description, const char *name)
{
	const char *own = utsname()->nodename;
	size_t length = 0;

	memset(description, 0, SOFTHCA_MAX_DESCRIPTION);
	if (host->named)
		length = scnprintf(description, SOFTHCA_MAX_DESCRIPTION, "%.*s ",
				   (int)strcspn(own, "."), own);
	strscpy(description + length, name, SOFTHCA_MAX_DESCRIPTION - length);
}

void softhca_topology_name_host(struct softhca_host *host)
{
	struct ib_device_modify change;
	struct softhca_port *unused;
	struct softhca_node *node;
	struct softhca_hca *hca;

	lockdep_assert_held(&host->lock);

	host->named = true;
	list_for_each_entry(hca, &host->hcas, node) {
		describe(host, change.node_desc, hca->ibdev.name);
		if (!strncmp(hca->ibdev.node_desc, hca->ibdev.name, IB_DEVICE_NODE_DESC_MAX))
			ib_modify_device(&hca->ibdev, IB_DEVICE_MODIFY_NODE_DESC, &change);
	}

	softhca_subnet_lock(&host->subnet);
	node = softhca_node_find(&host->subnet, softhca_switch_guid(host->number), &unused);
	if (node && !strncmp(node->description, FIRST_SWITCH_NAME, sizeof(node->description)))
		describe(host, node->description, FIRST_SWITCH_NAME);
	softhca_subnet_unlock(&host->subnet);
}

/* A loaded topology may have our GUIDs already. */
static void give_guids(struct softhca_host *host, struct softhca_node *node)
{
	struct softhca_port *unused;
	u64 guid;

	do {
		guid = GUID_BASE | (u64)host->number << HOST_GUID_SHIFT | ++host->last_serial;
		node->guid = cpu_to_be64(guid | NODE_GUID_BIT);
	} while (softhca_node_find(&host->subnet, node->guid, &unused) ||
		 softhca_node_find(&host->subnet, cpu_to_be64(guid), &unused));

	node->system_guid = node->guid;
	node->ports[1].guid = cpu_to_be64(guid);
	if (node->port_count > 1)
		node->ports[2].guid = cpu_to_be64(guid | SECOND_PORT_GUID_BIT);
}

/* Returns how many of the @wanted it found. */
static unsigned int find_free_ports(struct softhca_subnet *subnet, struct softhca_port **ports,
				    unsigned int wanted)
{
	struct softhca_node *node;
	struct softhca_port *port;
	unsigned int found = 0;
	unsigned long id;

	softhca_for_each_node(subnet, id, node) {
		softhca_for_each_port(node, port) {
			if (found < wanted && !softhca_is_end_port(port) && !softhca_port_cable(port))
				ports[found++] = port;
		}
	}
	return found;
}

int softhca_topology_add_hca(struct softhca_host *host, const char *name, u8 ports)
{
	struct softhca_port *sockets[SOFTHCA_MAX_HCA_PORTS];
	struct softhca_subnet *subnet = &host->subnet;
	struct softhca_node *node;
	unsigned int i;
	int err;

	lockdep_assert_held(&host->lock);

	err = softhca_hca_check_name(name);
	if (err)
		return err;
	node = softhca_node_create(subnet, SOFTHCA_NODE_CA, ports);
	if (!node)
		return -ENOMEM;
	describe(host, node->description, name);

	softhca_subnet_lock(subnet);
	err = find_free_ports(subnet, sockets, ports) < ports ? -ENOSPC : 0;
	if (!err)
		give_guids(host, node);
	softhca_node_insert(node);
	for (i = 0; i < ports && !err; i++)
		err = softhca_cable_connect(&node->ports[i + 1], sockets[i]);
	if (err)
		softhca_node_remove(node);
	softhca_subnet_unlock(subnet);

	if (!err)
		return softhca_hca_attach(host, node, name);
	softhca_subnet_settle(subnet);
	softhca_node_destroy(node);
	return err;
}

static bool is_hca(const struct softhca_node *node, const struct softhca_new_hca *hcas,
		   unsigned int count)
{
	while (count--) {
		if (hcas[count].node == node)
			return true;
	}
	return false;
}

int softhca_topology_replace(struct softhca_host *host, struct list_head *nodes,
			     const struct softhca_new_hca *hcas, unsigned int hca_count)
{
	struct softhca_subnet *subnet = &host->subnet;
	struct softhca_node *node, *next;
	unsigned long id;
	unsigned int i;
	LIST_HEAD(old);
	int err = 0;

	softhca_hca_remove_all(host);
	softhca_remote_close(&host->remotes, -1);

	softhca_subnet_lock(subnet);
	softhca_sm_elect(&host->manager, true);
	softhca_for_each_node(subnet, id, node) {
		softhca_node_remove(node);
		list_add(&node->list, &old);
		cond_resched();
	}
	list_for_each_entry(node, nodes, list)
		softhca_node_insert(node);
	list_for_each_entry(node, nodes, list) {
		if (!is_hca(node, hcas, hca_count))
			softhca_node_power_on(node);
		cond_resched();
	}
	INIT_LIST_HEAD(nodes);
	softhca_sm_elect(&host->manager, false);
	softhca_subnet_unlock(subnet);

	softhca_subnet_settle(subnet);
	list_for_each_entry_safe(node, next, &old, list) {
		softhca_node_destroy(node);
		cond_resched();
	}

	for (i = 0; i < hca_count; i++)
		err = softhca_hca_attach(host, hcas[i].node, hcas[i].name) ?: err;
	return err;
}

int softhca_topology_reset(struct softhca_host *host)
{
	char name[IB_DEVICE_NAME_MAX];
	struct softhca_node *node;
	LIST_HEAD(nodes);
	unsigned int i;
	int err = 0;

	node = softhca_node_create(&host->subnet, SOFTHCA_NODE_SWITCH, FIRST_SWITCH_PORTS);
	if (!node)
		return -ENOMEM;
	node->guid = softhca_switch_guid(host->number);
	node->system_guid = node->guid;
	node->ports[0].guid = node->guid;
	describe(host, node->description, FIRST_SWITCH_NAME);
	list_add(&node->list, &nodes);
	softhca_topology_replace(host, &nodes, NULL, 0);

	host->last_serial = 0;
	for (i = 0; i < host->first_hcas && !err; i++) {
		snprintf(name, sizeof(name), SOFTHCA_DRIVER_NAME "%u", i);
		err = softhca_topology_add_hca(host, name, 1);
	}
	/* A reset that failed can be tried again. */
	host->loaded = err;
	return err;
}

// SPDX-License-Identifier: GPL-2.0

#include <linux/slab.h>

#include "fabric/cable.h"
#include "fabric/tables.h"

struct softhca_node *softhca_node_create(struct softhca_subnet *subnet,
					 enum softhca_node_type type, u8 port_count)
{
	struct softhca_node *node;
	struct softhca_port *port;

	node = kvzalloc(struct_size(node, ports, port_count + 1), GFP_KERNEL);
	if (!node)
		return NULL;
	node->subnet = subnet;
	node->type = type;
	node->port_count = port_count;
	node->vendor_id = SOFTHCA_VENDOR_ID;
	node->device_id = softhca_is_switch(node) ? SOFTHCA_SWITCH_PART_ID : SOFTHCA_PART_ID;
	softhca_for_each_port(node, port)
		softhca_port_init(port, node, port - node->ports);

	if (softhca_is_switch(node)) {
		node->tables = softhca_tables_create(port_count);
		if (!node->tables)
			goto err_free;
	}
	/* Only reserved, so that inserting the node cannot fail. */
	if (xa_alloc_cyclic(&subnet->nodes, &node->id, NULL, xa_limit_32b, &subnet->next_id,
			    GFP_KERNEL) < 0)
		goto err_free;
	return node;

err_free:
	softhca_tables_destroy(node->tables);
	kvfree(node);
	return NULL;
}

void softhca_node_destroy(struct softhca_node *node)
{
	struct softhca_port *port;

	softhca_for_each_port(node, port) {
		softhca_cable_disconnect(port);
		kfree(port->sl_to_vl_by_ingress);
	}
	if (!node->inserted)
		xa_erase(&node->subnet->nodes, node->id);
	softhca_tables_destroy(node->tables);
	kfree(node->label);
	kvfree(node);
}

void softhca_node_insert(struct softhca_node *node)
{
	struct softhca_subnet *subnet = node->subnet;

	lockdep_assert_held(&subnet->lock);

	WARN_ON_ONCE(xa_store(&subnet->nodes, node->id, node, GFP_NOWAIT));
	node->inserted = true;
	WRITE_ONCE(subnet->switches, subnet->switches + softhca_is_switch(node));
}

void softhca_node_power_on(struct softhca_node *node)
{
	unsigned int number;

	node->powered = true;
	for (number = 1; number <= node->port_count; number++)
		softhca_link_retrain(&node->ports[number]);
}

void softhca_node_remove(struct softhca_node *node)
{
	struct softhca_subnet *subnet = node->subnet;
	struct softhca_port *port;

	lockdep_assert_held(&subnet->lock);

	/* Its owner and the SM hear of each link as of a pulled cable. */
	softhca_for_each_port(node, port) {
		if (port->number)
			softhca_link_set_cut(port, true);
	}
	if (softhca_is_switch(node))
		softhca_port_set_state(&node->ports[0], IB_PORT_DOWN);
	node->powered = false;
	WRITE_ONCE(node->removed, true);

	xa_erase(&subnet->nodes, node->id);
	WRITE_ONCE(subnet->switches, subnet->switches - softhca_is_switch(node));
	softhca_for_each_port(node, port)
		softhca_cable_disconnect(port);

	subnet->watch_ops->node_removed(node);
	subnet->manager_ops->node_removed(node);
}

struct softhca_node *softhca_node_find(struct softhca_subnet *subnet, __be64 guid,
				       struct softhca_port **port)
{
	struct softhca_node *node;
	unsigned int number;
	unsigned long id;

	lockdep_assert_held(&subnet->lock);

	*port = NULL;
	softhca_for_each_node(subnet, id, node) {
		if (node->guid == guid)
			return node;
	}
	softhca_for_each_node(subnet, id, node) {
		for (number = 1; !softhca_is_switch(node) && number <= node->port_count; number++) {
			if (guid && node->ports[number].guid == guid) {
				*port = &node->ports[number];
				return node;
			}
		}
	}
	return NULL;
}

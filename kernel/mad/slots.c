// SPDX-License-Identifier: GPL-2.0

#include "mad/slots.h"

struct softhca_port *softhca_slot_port(struct softhca_manager *manager, unsigned int slot)
{
	struct softhca_port *port = softhca_node_port(manager->sm.home, slot);

	if (port && slot)
		port = softhca_port_peer(port);
	return port && softhca_is_end_port(port) && port->node->powered ? port : NULL;
}

struct softhca_port *softhca_slot_next(struct softhca_manager *manager, unsigned int slot)
{
	struct softhca_port *port;

	for (; slot <= manager->sm.home->port_count; slot++) {
		port = softhca_slot_port(manager, slot);
		if (port && softhca_port_is_up(port))
			return port;
	}
	return NULL;
}

struct softhca_port *softhca_slot_find_lid(struct softhca_manager *manager, u16 lid)
{
	struct softhca_port *port;

	softhca_for_each_slot(manager, port) {
		if (softhca_port_has_lid(port, lid))
			return port;
	}
	return NULL;
}

struct softhca_port *softhca_slot_find_gid(struct softhca_manager *manager,
					   const union ib_gid *gid)
{
	__be64 prefix = gid->global.subnet_prefix;
	struct softhca_port *port;

	softhca_for_each_slot(manager, port) {
		if (port->guid == gid->global.interface_id &&
		    (prefix == port->gid_prefix ||
		     prefix == cpu_to_be64(SOFTHCA_DEFAULT_GID_PREFIX)))
			return port;
	}
	return NULL;
}

u16 softhca_shared_pkey(const struct softhca_port *from, const struct softhca_port *to,
			u16 partition)
{
	unsigned int i;

	for (i = 0; i < SOFTHCA_PKEY_TABLE_LEN; i++) {
		u16 pkey = from->pkeys[i];

		if ((pkey & 0x7fff) && (!partition || softhca_pkey_match(pkey, partition)) &&
		    softhca_port_find_pkey(to, pkey) >= 0)
			return pkey;
	}
	return 0;
}

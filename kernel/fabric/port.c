// SPDX-License-Identifier: GPL-2.0
/* A port's addresses and partitions. */

#include <rdma/ib_pack.h>

#include "fabric/link.h"

#define COMMON_CAPABILITIES						\
	(IB_PORT_TRAP_SUP | IB_PORT_SL_MAP_SUP | IB_PORT_SYS_IMAGE_GUID_SUP | \
	 IB_PORT_EXTENDED_SPEEDS_SUP | IB_PORT_CAP_MASK2_SUP)
#define HCA_CAPABILITIES						\
	(IB_PORT_CAP_MASK_NOTICE_SUP | IB_PORT_CLIENT_REG_SUP |		\
	 IB_PORT_OTHER_LOCAL_CHANGES_SUP)

/*
 * ib_srpt listens on the node GUID as a service id, and the CM reserves those whose
 * first byte is 0x02. This makes it 0x06, which is locally administered too.
 */
#define NODE_GUID_BIT BIT_ULL(58)

/* 4.096 us * 2^18, about a second. */
#define DEFAULT_SUBNET_TIMEOUT 18

void softhca_port_init(struct softhca_port *port, struct softhca_link *link,
		       u64 serial, const char *description)
{
	port->link = link;
	port->guid = cpu_to_be64((u64)SOFTHCA_VENDOR_ID << 40 | serial);
	port->gid_prefix = cpu_to_be64(SOFTHCA_DEFAULT_GID_PREFIX);
	port->pkeys[0] = IB_DEFAULT_PKEY_FULL;
	port->subnet_timeout = DEFAULT_SUBNET_TIMEOUT;
	port->capabilities = COMMON_CAPABILITIES;
	if (!softhca_port_is_switch(port))
		port->capabilities |= HCA_CAPABILITIES;
	strscpy_pad(port->description, description, sizeof(port->description));
}

void softhca_port_event(struct softhca_port *port, enum ib_event_type event)
{
	if (port->ops->event && softhca_subnet_port(port->link->number) == port)
		port->ops->event(port->owner, event);
}

void softhca_port_set_address(struct softhca_port *port, __be64 gid_prefix,
			      u16 lid, u8 lmc)
{
	if (port->gid_prefix != gid_prefix) {
		WRITE_ONCE(port->gid_prefix, gid_prefix);
		softhca_subnet_paths_changed();
		softhca_port_event(port, IB_EVENT_GID_CHANGE);
	}

	if (port->lid != lid || port->lmc != lmc) {
		WRITE_ONCE(port->lid, lid);
		WRITE_ONCE(port->lmc, lmc);
		softhca_subnet_paths_changed();
		softhca_port_event(port, IB_EVENT_LID_CHANGE);
	}
}

void softhca_port_set_sm(struct softhca_port *port, u16 lid, u8 sl)
{
	if (port->sm_lid == lid && port->sm_sl == sl)
		return;

	WRITE_ONCE(port->sm_lid, lid);
	WRITE_ONCE(port->sm_sl, sl);
	softhca_port_event(port, IB_EVENT_SM_CHANGE);
}

void softhca_port_set_pkeys(struct softhca_port *port, const u16 *pkeys)
{
	unsigned int i;

	if (!memcmp(port->pkeys, pkeys, sizeof(port->pkeys)))
		return;

	for (i = 0; i < SOFTHCA_PKEY_TABLE_LEN; i++)
		WRITE_ONCE(port->pkeys[i], pkeys[i]);
	softhca_subnet_paths_changed();
	softhca_port_event(port, IB_EVENT_PKEY_CHANGE);
}

__be64 softhca_port_node_guid(const struct softhca_port *port)
{
	return softhca_port_is_switch(port) ? port->guid : port->guid | cpu_to_be64(NODE_GUID_BIT);
}

u8 softhca_port_path_bits(const struct softhca_port *port, u16 lid)
{
	return lid & (BIT(READ_ONCE(port->lmc)) - 1);
}

u16 softhca_port_lid(const struct softhca_port *port, u8 path_bits)
{
	return READ_ONCE(port->lid) | softhca_port_path_bits(port, path_bits);
}

u32 softhca_port_mtu(const struct softhca_port *port)
{
	return ib_mtu_enum_to_int(READ_ONCE(port->link->end[SOFTHCA_SIDE_NODE].mtu));
}

int softhca_port_gid(const struct softhca_port *port, u32 index,
		     union ib_gid *gid)
{
	if (index)
		return -EINVAL;

	gid->global.subnet_prefix = READ_ONCE(port->gid_prefix);
	gid->global.interface_id = port->guid;
	return 0;
}

u16 softhca_port_pkey(const struct softhca_port *port, u32 index)
{
	return index < SOFTHCA_PKEY_TABLE_LEN ? READ_ONCE(port->pkeys[index]) : 0;
}

int softhca_port_find_pkey(const struct softhca_port *port, u16 pkey)
{
	int i;

	for (i = 0; i < SOFTHCA_PKEY_TABLE_LEN; i++) {
		if (softhca_pkey_match(READ_ONCE(port->pkeys[i]), pkey))
			return i;
	}
	return -ENOENT;
}

static void report_violation(struct softhca_port *port, atomic_t *counter,
			     enum softhca_violation kind,
			     const struct softhca_packet *packet)
{
	const struct softhca_manager_ops *manager;

	atomic_add_unless(counter, 1, U16_MAX);

	rcu_read_lock();
	manager = rcu_dereference(softhca_manager);
	if (manager)
		manager->violation(port, kind, packet);
	rcu_read_unlock();
}

void softhca_port_bad_pkey(struct softhca_port *port,
			   const struct softhca_packet *packet)
{
	report_violation(port, &port->pkey_violations, SOFTHCA_BAD_PKEY, packet);
}

void softhca_port_bad_qkey(struct softhca_port *port,
			   const struct softhca_packet *packet)
{
	report_violation(port, &port->qkey_violations, SOFTHCA_BAD_QKEY, packet);
}

void softhca_port_count_bypass(struct softhca_port *from,
			       struct softhca_port *to, u64 packets,
			       u64 payload_bytes)
{
	u64 bytes = payload_bytes + packets * (IB_LRH_BYTES + IB_BTH_BYTES + SOFTHCA_ICRC_BYTES);

	softhca_link_count(from->link, SOFTHCA_SIDE_NODE, SOFTHCA_LINK_UNICAST, packets);
	softhca_link_count(from->link, SOFTHCA_SIDE_NODE, SOFTHCA_LINK_BYTES, bytes);
	softhca_link_count(to->link, SOFTHCA_SIDE_SWITCH, SOFTHCA_LINK_UNICAST, packets);
	softhca_link_count(to->link, SOFTHCA_SIDE_SWITCH, SOFTHCA_LINK_BYTES, bytes);
}

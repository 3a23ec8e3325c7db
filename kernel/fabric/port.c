// SPDX-License-Identifier: GPL-2.0
/* A port's state, addresses and partitions. */

#include <linux/slab.h>
#include <rdma/ib_mad.h>

#include "fabric/node.h"

#define END_PORT_CAPABILITIES							\
	(IB_PORT_TRAP_SUP | IB_PORT_SL_MAP_SUP | IB_PORT_SYS_IMAGE_GUID_SUP |	\
	 IB_PORT_EXTENDED_SPEEDS_SUP | IB_PORT_CAP_MASK2_SUP)
#define CA_CAPABILITIES								\
	(IB_PORT_CAP_MASK_NOTICE_SUP | IB_PORT_CLIENT_REG_SUP |			\
	 IB_PORT_OTHER_LOCAL_CHANGES_SUP | IB_PORT_AUTO_MIGR_SUP)

/* 4.096 us * 2^18, about a second. */
#define DEFAULT_SUBNET_TIMEOUT 18

static const u8 widths_ascending[] = {
	IB_WIDTH_1X, IB_WIDTH_2X, IB_WIDTH_4X, IB_WIDTH_8X, IB_WIDTH_12X,
};

u8 softhca_port_widths(const struct softhca_port *port)
{
	unsigned int i;
	u8 mask = 0;

	for (i = 0; i < ARRAY_SIZE(widths_ascending); i++) {
		mask |= widths_ascending[i];
		if (widths_ascending[i] == port->limits.width)
			break;
	}
	return mask;
}

u8 softhca_widest(u8 widths)
{
	unsigned int i = ARRAY_SIZE(widths_ascending) - 1;

	while (i && !(widths & widths_ascending[i]))
		i--;
	return widths_ascending[i];
}

/* FDR10 is one vendor's, and no step on the way to FDR. */
u8 softhca_port_speeds(const struct softhca_port *port)
{
	u8 best = port->limits.speed;

	return best | ((best - 1) & ~IB_SPEED_FDR10);
}

bool softhca_port_limits_are_valid(const struct softhca_port_limits *limits)
{
	return memchr(widths_ascending, limits->width, sizeof(widths_ascending)) &&
	       is_power_of_2(limits->speed) && ib_mtu_enum_to_int(limits->mtu) > 0;
}

unsigned int softhca_port_rate(const struct softhca_port *port)
{
	/* From SDR to NDR, by the bit of enum ib_port_speed. */
	static const u8 per_lane[] = { 5, 10, 20, 20, 28, 50, 100, 200 };

	return per_lane[__ffs(port->speed)] * ib_width_enum_to_int(port->width);
}

enum ib_port_phys_state softhca_port_phys_state(const struct softhca_port *port)
{
	if (softhca_port_is_up(port))
		return IB_PORT_PHYS_STATE_LINK_UP;
	return READ_ONCE(port->link.disabled) ? IB_PORT_PHYS_STATE_DISABLED :
						IB_PORT_PHYS_STATE_POLLING;
}

void softhca_port_enable_all(struct softhca_port *port)
{
	port->link.widths_enabled = softhca_port_widths(port);
	port->link.speeds_enabled = softhca_port_speeds(port);
}

void softhca_port_reset_link(struct softhca_port *port)
{
	port->cut = false;
	port->limits = (struct softhca_port_limits){ IB_WIDTH_4X, IB_SPEED_EDR, IB_MTU_4096 };
	port->width = port->limits.width;
	port->speed = port->limits.speed;
	port->link = (struct softhca_port_link){
		.state = port->number ? IB_PORT_DOWN : IB_PORT_ACTIVE,
		.mtu = port->limits.mtu,
		.down_default = IB_PORT_PHYS_STATE_POLLING,
		.operational_vls = SOFTHCA_VL_CAP,
	};
	memset(port->vl_arbitration, 0, sizeof(port->vl_arbitration));
	softhca_port_enable_all(port);
}

void softhca_port_init(struct softhca_port *port, struct softhca_node *node, u8 number)
{
	port->node = node;
	port->number = number;
	port->pkeys[0] = IB_DEFAULT_PKEY_FULL;
	softhca_port_reset_link(port);
	if (!softhca_is_end_port(port))
		return;

	port->gid_prefix = cpu_to_be64(SOFTHCA_DEFAULT_GID_PREFIX);
	port->subnet_timeout = DEFAULT_SUBNET_TIMEOUT;
	port->capabilities = END_PORT_CAPABILITIES | (number ? CA_CAPABILITIES : 0);
}

void softhca_port_event(struct softhca_port *port, enum ib_event_type event)
{
	struct softhca_node *node = port->node;

	lockdep_assert_held(&node->subnet->lock);

	if (node->ops && node->ops->event && node->powered)
		node->ops->event(port, event);
}

void softhca_port_set_state(struct softhca_port *port, enum ib_port_state state)
{
	enum ib_port_state old = port->link.state;

	if (state == old)
		return;
	softhca_subnet_change_paths(port->node->subnet);
	WRITE_ONCE(port->link.state, state);
	if (state == IB_PORT_ACTIVE)
		softhca_port_event(port, IB_EVENT_PORT_ACTIVE);
	else if (old == IB_PORT_ACTIVE)
		softhca_port_event(port, IB_EVENT_PORT_ERR);
}

void softhca_port_set_mtu(struct softhca_port *port, enum ib_mtu mtu)
{
	if (port->link.mtu == mtu)
		return;
	softhca_subnet_change_paths(port->node->subnet);
	WRITE_ONCE(port->link.mtu, mtu);
}

void softhca_port_set_address(struct softhca_port *port, __be64 gid_prefix, u16 lid, u8 lmc)
{
	if (port->gid_prefix != gid_prefix) {
		softhca_subnet_change_paths(port->node->subnet);
		WRITE_ONCE(port->gid_prefix, gid_prefix);
		softhca_port_event(port, IB_EVENT_GID_CHANGE);
	}
	if (port->lid != lid || port->lmc != lmc) {
		softhca_subnet_change_paths(port->node->subnet);
		WRITE_ONCE(port->lid, lid);
		WRITE_ONCE(port->lmc, lmc);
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
	softhca_subnet_change_paths(port->node->subnet);
	for (i = 0; i < SOFTHCA_PKEY_TABLE_LEN; i++)
		WRITE_ONCE(port->pkeys[i], pkeys[i]);
	softhca_port_event(port, IB_EVENT_PKEY_CHANGE);
}

void softhca_port_set_enforcement(struct softhca_port *port, bool inbound, bool outbound)
{
	if (port->link.enforces_inbound == inbound && port->link.enforces_outbound == outbound)
		return;
	softhca_subnet_change_paths(port->node->subnet);
	WRITE_ONCE(port->link.enforces_inbound, inbound);
	WRITE_ONCE(port->link.enforces_outbound, outbound);
}

int softhca_port_set_sl_to_vl(struct softhca_port *port, u8 ingress, u64 table)
{
	u64 *tables = port->sl_to_vl_by_ingress;
	struct softhca_node *node = port->node;

	if (softhca_port_sl_to_vl(port, ingress) == table)
		return 0;
	if (!tables && softhca_is_switch(node)) {
		tables = kcalloc(node->port_count + 1, sizeof(*tables), GFP_KERNEL);
		if (!tables)
			return -ENOMEM;
		/* Pairs with softhca_port_sl_to_vl(). */
		smp_store_release(&port->sl_to_vl_by_ingress, tables);
	}
	softhca_subnet_change_paths(node->subnet);
	WRITE_ONCE(*(tables ? &tables[ingress] : &port->sl_to_vl), table);
	return 0;
}

int softhca_port_gid(const struct softhca_port *port, u32 index, union ib_gid *gid)
{
	if (index)
		return -EINVAL;
	gid->global.subnet_prefix = READ_ONCE(port->gid_prefix);
	gid->global.interface_id = port->guid;
	return 0;
}

bool softhca_port_has_gid(const struct softhca_port *port, const union ib_gid *gid)
{
	return gid->global.interface_id == port->guid &&
	       gid->global.subnet_prefix == READ_ONCE(port->gid_prefix);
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

void softhca_port_violation(struct softhca_port *port, enum softhca_violation kind,
			    const struct softhca_packet *packet)
{
	atomic_add_unless(kind == SOFTHCA_BAD_PKEY ? &port->pkey_violations :
						     &port->qkey_violations, 1, U16_MAX);
	port->node->subnet->manager_ops->violation(port, kind, packet);
}

u32 softhca_port_paging_delay(struct softhca_port *port, u32 qp_num)
{
	if (!READ_ONCE(port->watchers))
		return 0;
	return port->node->subnet->watch_ops->paging_delay(port, qp_num);
}

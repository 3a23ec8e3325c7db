// SPDX-License-Identifier: GPL-2.0
/* NodeRecord, PortInfoRecord and LinkRecord: the subnet as a sweep would find it. */

#include "mad/agent.h"
#include "mad/sa.h"

#define COMPONENT_TO_LID IB_SA_COMP_MASK(3)
#define COMPONENT_MKEY IB_SA_COMP_MASK(3)
#define COMPONENT_CAPABILITIES IB_SA_COMP_MASK(7)
/* In the modifier: match ports that have at least the capabilities given. */
#define MATCH_CAPABILITY_BITS BIT(31)

struct node_record {
	__be16 lid;
	__be16 reserved;
	struct ib_node_info info;
	char description[IB_DEVICE_NODE_DESC_MAX];
	u8 padding[4];
} __packed;

struct port_record {
	__be16 lid;
	u8 number;
	u8 options;
	struct ib_port_info info;
	u8 padding[4];
} __packed;

struct link_record {
	__be16 from_lid;
	u8 from_port;
	u8 to_port;
	__be16 to_lid;
	__be16 reserved;
};

static_assert(sizeof(struct node_record) == 112 && sizeof(struct port_record) == 72);

static void list_nodes(struct softhca_sa_query *query)
{
	struct softhca_port *port;

	softhca_sa_for_each_port(query, port) {
		struct node_record record = { .lid = cpu_to_be16(port->lid) };
		u8 info[IB_SMP_DATA_SIZE] __aligned(8);

		softhca_sma_read(port, IB_SMP_ATTR_NODE_INFO, 0, info);
		memcpy(&record.info, info, sizeof(record.info));
		memcpy(record.description, port->node->description, sizeof(record.description));
		softhca_sa_offer(query, &record, SOFTHCA_SA_COMPONENT_LID);
	}
}

static void offer_port(struct softhca_sa_query *query, struct softhca_port *port, u8 number)
{
	struct port_record record = { .lid = cpu_to_be16(port->lid), .number = number };
	ib_sa_comp_mask checked = SOFTHCA_SA_COMPONENT_LID | COMPONENT_MKEY;
	const struct port_record *wanted = query->template;
	u8 info[IB_SMP_DATA_SIZE] __aligned(8);

	/* The newest fields are in what the compiler takes for padding. */
	softhca_sma_read(port, IB_SMP_ATTR_PORT_INFO, number, info);
	memcpy(&record.info, info, sizeof(record.info));
	record.info.mkey = 0;

	/* Tools find the SM by this bit. PortInfo lacks it only so that opensm takes over. */
	if (!number)
		record.info.cap_mask |= cpu_to_be32(IB_PORT_SM);

	if ((query->modifier & MATCH_CAPABILITY_BITS) && (query->mask & COMPONENT_CAPABILITIES)) {
		if (wanted->info.cap_mask & ~record.info.cap_mask)
			return;
		checked |= COMPONENT_CAPABILITIES;
	}
	softhca_sa_offer(query, &record, checked);
}

static void list_ports(struct softhca_sa_query *query)
{
	struct softhca_port *port;
	unsigned int number;

	softhca_sa_for_each_port(query, port) {
		if (port->number) {
			offer_port(query, port, port->number);
			continue;
		}
		for (number = 0; number <= port->node->port_count; number++)
			offer_port(query, port, number);
	}
}

static void offer_link(struct softhca_sa_query *query, const struct softhca_port *from,
		       u8 from_port, const struct softhca_port *to, u8 to_port)
{
	const struct link_record *wanted = query->template;
	const struct link_record record = {
		.from_lid = cpu_to_be16(from->lid),
		.from_port = from_port,
		.to_port = to_port,
		.to_lid = cpu_to_be16(to->lid),
	};

	if (softhca_sa_lid_matches(query, from) &&
	    (!(query->mask & COMPONENT_TO_LID) ||
	     softhca_port_has_lid(to, be16_to_cpu(wanted->to_lid))))
		softhca_sa_offer(query, &record, SOFTHCA_SA_COMPONENT_LID | COMPONENT_TO_LID);
}

/* A cable has a record for each direction. */
static void list_links(struct softhca_sa_query *query)
{
	const struct softhca_port *own = softhca_sm_port(query->manager);
	struct softhca_port *port;

	softhca_for_each_slot(query->manager, port) {
		if (port == own)
			continue;
		offer_link(query, port, port->number, own, softhca_slot_of(port));
		offer_link(query, own, softhca_slot_of(port), port, port->number);
	}
}

static const u16 node_components[] = {
	16, 16,						/* LID, reserved */
	8, 8, 8, 8, 64, 64, 64, 16, 16, 32, 8, 24,	/* NodeInfo */
	512,						/* NodeDescription */
	0
};

static const u16 port_components[] = {
	16, 8, 8,				/* LID, port number, options */
	64, 64, 16, 16, 32, 16, 16, 8,		/* M_Key to LocalPortNum */
	8, 8, 8, 4, 4, 4, 4, 2, 3, 3,		/* LinkWidthEnabled to LMC */
	4, 4, 4, 4, 4, 4, 8, 8, 8, 4, 4,	/* LinkSpeedActive to MTUCap */
	3, 5, 4, 1, 1, 1, 1, 16, 16, 16,	/* VLStallCount to Q_KeyViolations */
	8, 1, 2, 5, 3, 5, 4, 4, 16, 8, 24,	/* GUIDCap to LinkRoundTripLatency */
	16, 4, 4, 3, 5,				/* CapabilityMask2, extended speeds */
	0
};

const struct softhca_sa_table softhca_sa_nodes = {
	.attribute = IB_SA_ATTR_NODE_REC,
	.size = sizeof(struct node_record),
	.components = node_components,
	.list = list_nodes,
};

const struct softhca_sa_table softhca_sa_ports = {
	.attribute = IB_SA_ATTR_PORT_INFO_REC,
	.size = sizeof(struct port_record),
	.components = port_components,
	.list = list_ports,
};

const struct softhca_sa_table softhca_sa_links = {
	.attribute = IB_SA_ATTR_LINK_REC,
	.size = sizeof(struct link_record),
	.components = (const u16[]) { 16, 8, 8, 16, 0 },
	.list = list_links,
};

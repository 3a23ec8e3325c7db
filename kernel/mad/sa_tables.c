// SPDX-License-Identifier: GPL-2.0
/* The records that show a node's tables: what its SMA would say, with an address in front. */

#include "mad/agent.h"
#include "mad/sa.h"

#define MFT_POSITION_SHIFT 12
#define MFT_COMPONENT_BLOCK IB_SA_COMP_MASK(3)

/* No record of these kinds is longer. Shorter ones end where their table does. */
struct table_record {
	__be16 lid;
	union {
		__be16 block;
		u8 index[2];
	};
	u8 port;			/* of a P_KeyTableRecord */
	u8 reserved[3];
	u8 table[IB_SMP_DATA_SIZE];
};

/* SwitchInfo and SMInfo follow the LID more closely. */
struct info_record {
	__be16 lid;
	__be16 reserved;
	u8 info[IB_SMP_DATA_SIZE];
};

static void offer_table(struct softhca_sa_query *query, struct softhca_port *port,
			struct table_record *record, __be16 attribute, u32 modifier)
{
	u8 table[IB_SMP_DATA_SIZE] __aligned(8);

	if (softhca_sma_read(port, attribute, modifier, table))
		return;

	record->lid = cpu_to_be16(port->lid);
	memcpy(record->table, table, sizeof(table));
	softhca_sa_offer(query, record, SOFTHCA_SA_COMPONENT_LID);
}

static void offer_switch_info(struct softhca_sa_query *query, __be16 attribute)
{
	struct softhca_port *port = softhca_sm_port(query->manager);
	struct info_record record = { .lid = cpu_to_be16(port->lid) };

	if (!softhca_sma_read(port, attribute, 0, record.info))
		softhca_sa_offer(query, &record, 0);
}

static void list_switches(struct softhca_sa_query *query)
{
	offer_switch_info(query, IB_SMP_ATTR_SWITCH_INFO);
}

static void list_managers(struct softhca_sa_query *query)
{
	offer_switch_info(query, IB_SMP_ATTR_SM_INFO);
}

static void list_guids(struct softhca_sa_query *query)
{
	struct table_record record = {};
	struct softhca_port *port;

	softhca_sa_for_each_port(query, port)
		offer_table(query, port, &record, IB_SMP_ATTR_GUID_INFO, 0);
}

static void list_pkeys(struct softhca_sa_query *query)
{
	struct table_record record = {};
	struct softhca_port *port;

	softhca_sa_for_each_port(query, port) {
		record.port = port->number;
		offer_table(query, port, &record, IB_SMP_ATTR_PKEY_TABLE, 0);
	}
}

/* An HCA has one table, whose port numbers are reserved. */
static void list_sl_to_vl(struct softhca_sa_query *query)
{
	struct table_record record = {};
	struct softhca_port *port;
	unsigned int in, out;

	softhca_sa_for_each_port(query, port) {
		unsigned int ports = port->number ? 1 : port->node->port_count + 1;

		for (out = 0; out < ports; out++) {
			for (in = 0; in < ports; in++) {
				record.index[0] = in;
				record.index[1] = out;
				offer_table(query, port, &record, IB_SMP_ATTR_SL_TO_VL_TABLE,
					    in << 8 | out);
			}
			cond_resched();
		}
	}
}

static void list_vl_arbitration(struct softhca_sa_query *query)
{
	static const u8 blocks[] = { SOFTHCA_VL_ARBITRATION_LOW, SOFTHCA_VL_ARBITRATION_HIGH };
	struct table_record record = {};
	struct softhca_port *port;
	unsigned int number, i;

	softhca_sa_for_each_port(query, port) {
		unsigned int last = port->number ?: port->node->port_count;

		for (number = port->number ?: 1; number <= last; number++) {
			for (i = 0; i < ARRAY_SIZE(blocks); i++) {
				record.index[0] = number;
				record.index[1] = blocks[i];
				offer_table(query, port, &record, IB_SMP_ATTR_VL_ARB_TABLE,
					    blocks[i] << 16 | number);
			}
		}
	}
}

static void list_linear_routes(struct softhca_sa_query *query)
{
	struct softhca_port *port = softhca_sm_port(query->manager);
	struct table_record record = {};
	unsigned int block;

	if (!softhca_sa_lid_matches(query, port))
		return;

	for (block = 0; block * SOFTHCA_ROUTES_PER_BLOCK <= port->node->tables->top_lid; block++) {
		record.block = cpu_to_be16(block);
		offer_table(query, port, &record, IB_SMP_ATTR_LINEAR_FORWARD_TABLE, block);
	}
}

static bool block_has_groups(const struct softhca_node *node, unsigned int block)
{
	unsigned int i;

	for (i = 0; i < SOFTHCA_GROUPS_PER_BLOCK; i++) {
		if (softhca_switch_group(node, block * SOFTHCA_GROUPS_PER_BLOCK + i))
			return true;
	}
	return false;
}

/* An empty block is listed only if the query names it. */
static void list_multicast_routes(struct softhca_sa_query *query)
{
	struct softhca_port *port = softhca_sm_port(query->manager);
	struct table_record record = {};
	unsigned int block, position;

	if (!softhca_sa_lid_matches(query, port))
		return;

	for (block = 0; block < SOFTHCA_MULTICAST_LIDS / SOFTHCA_GROUPS_PER_BLOCK; block++) {
		if (!(query->mask & MFT_COMPONENT_BLOCK) && !block_has_groups(port->node, block))
			continue;

		for (position = 0; position * SOFTHCA_PORTS_PER_MASK <= port->node->port_count;
		     position++) {
			record.block = cpu_to_be16(position << MFT_POSITION_SHIFT | block);
			offer_table(query, port, &record, IB_SMP_ATTR_MCAST_FORWARD_TABLE,
				    position << 28 | block);
		}
	}
}

const struct softhca_sa_table softhca_sa_switches = {
	.attribute = IB_SA_ATTR_SWITCH_REC,
	.size = 24,
	.components = (const u16[]) { 16, 0 },			/* LID */
	.list = list_switches,
};

const struct softhca_sa_table softhca_sa_managers = {
	.attribute = IB_SA_ATTR_SM_INFO_REC,
	.size = 32,
	/* LID, reserved, GUID, SM_Key, ActCount, Priority, SMState */
	.components = (const u16[]) { 16, 16, 64, 64, 32, 4, 4, 0 },
	.list = list_managers,
};

const struct softhca_sa_table softhca_sa_guids = {
	.attribute = IB_SA_ATTR_GUID_INFO_REC,
	.size = sizeof(struct table_record),
	/* LID, block, two reserved fields, eight GUIDs */
	.components = (const u16[]) { 16, 8, 8, 32, [4 ... 11] = 64, 0 },
	.list = list_guids,
};

const struct softhca_sa_table softhca_sa_pkeys = {
	.attribute = IB_SA_ATTR_PARTITION_REC,
	.size = sizeof(struct table_record),
	.components = (const u16[]) { 16, 16, 8, 0 },		/* LID, block, port */
	.list = list_pkeys,
};

const struct softhca_sa_table softhca_sa_sl_to_vl = {
	.attribute = IB_SA_ATTR_SL2VL_REC,
	.size = offsetof(struct table_record, table) + sizeof(__be64),
	.components = (const u16[]) { 16, 8, 8, 0 },		/* LID, input, output */
	.list = list_sl_to_vl,
};

const struct softhca_sa_table softhca_sa_vl_arbitration = {
	.attribute = IB_SA_ATTR_VL_ARB_REC,
	.size = sizeof(struct table_record),
	.components = (const u16[]) { 16, 8, 8, 0 },		/* LID, output, block */
	.list = list_vl_arbitration,
};

const struct softhca_sa_table softhca_sa_linear_routes = {
	.attribute = IB_SA_ATTR_LINEAR_FDB_REC,
	.size = sizeof(struct table_record),
	.components = (const u16[]) { 16, 16, 0 },		/* LID, block */
	.list = list_linear_routes,
};

const struct softhca_sa_table softhca_sa_multicast_routes = {
	.attribute = IB_SA_ATTR_MCAST_FDB_REC,
	.size = sizeof(struct table_record),
	.components = (const u16[]) { 16, 4, 3, 9, 0 },		/* LID, position, reserved, block */
	.list = list_multicast_routes,
};

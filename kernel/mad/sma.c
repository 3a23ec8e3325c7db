// SPDX-License-Identifier: GPL-2.0
/* The subnet management agent: the M_Key, and what every kind of node has. */

#include "mad/agent.h"
#include "mad/trap.h"

#define SMP_CLASS_VERSION 1
#define MKEY_PROTECTS_READS 2
#define SMP_ATTR_FDR10_INFO cpu_to_be16(0xff90)

static_assert(SOFTHCA_PKEY_TABLE_LEN * sizeof(__be16) == IB_SMP_DATA_SIZE);

static bool knows_mkey(const struct softhca_port *port, const struct ib_smp *smp)
{
	return !port->mkey || smp->mkey == port->mkey;
}

bool softhca_sma_admits(struct softhca_port *port, u16 slid, const struct ib_smp *smp)
{
	/* An SM that stays silent for a lease after a violation is taken for dead. */
	if (port->mkey_lease_running && time_after_eq(jiffies, port->mkey_expiry)) {
		port->mkey_lease_running = false;
		port->mkey_protection = 0;
	}

	if (knows_mkey(port, smp)) {
		port->mkey_lease_running = false;
		return true;
	}
	if (smp->method == IB_MGMT_METHOD_GET && port->mkey_protection < MKEY_PROTECTS_READS)
		return true;

	if (port->mkey_lease && !port->mkey_lease_running) {
		port->mkey_lease_running = true;
		port->mkey_expiry = jiffies + port->mkey_lease * HZ;
	}
	atomic_add_unless(&port->mkey_violations, 1, U16_MAX);
	softhca_trap_bad_mkey(port, slid, smp);
	return false;
}

static u16 node_description(const struct softhca_smp_request *request)
{
	memcpy(request->reply, request->port->node->description, IB_DEVICE_NODE_DESC_MAX);
	return 0;
}

static u16 node_info(const struct softhca_smp_request *request)
{
	const struct softhca_port *port = request->port;
	const struct softhca_node *node = port->node;

	*(struct ib_node_info *)request->reply = (struct ib_node_info) {
		.base_version = IB_MGMT_BASE_VERSION,
		.class_version = SMP_CLASS_VERSION,
		.node_type = node->type,
		.num_ports = node->port_count,
		.sys_guid = node->system_guid,
		.node_guid = node->guid,
		.port_guid = port->guid,
		.partition_cap = cpu_to_be16(SOFTHCA_PKEY_TABLE_LEN),
		.device_id = cpu_to_be16(node->device_id),
		.local_port_num = request->arrival_port,
		.vendor_id = { node->vendor_id >> 16, node->vendor_id >> 8, node->vendor_id },
	};
	return 0;
}

/* The table holds only the port's own GUID, which a Set leaves alone. */
static u16 guid_info(const struct softhca_smp_request *request)
{
	if (request->modifier)
		return SOFTHCA_MAD_BAD_VALUE;

	*(__be64 *)request->reply = request->port->guid;
	return 0;
}

/* Only a switch names the port. */
static struct softhca_port *named_port(const struct softhca_smp_request *request, u32 number)
{
	return softhca_agent_port(request->port, softhca_is_switch(request->port->node) ? number : 0);
}

static u16 pkey_table(const struct softhca_smp_request *request)
{
	struct softhca_port *port = named_port(request, request->modifier >> 16);
	u16 pkeys[SOFTHCA_PKEY_TABLE_LEN];
	const __be16 *set = request->set;
	__be16 *reply = request->reply;
	unsigned int i;

	if (!port || request->modifier & 0xffff)
		return SOFTHCA_MAD_BAD_VALUE;

	if (set) {
		for (i = 0; i < SOFTHCA_PKEY_TABLE_LEN; i++)
			pkeys[i] = be16_to_cpu(set[i]);
		softhca_port_set_pkeys(port, pkeys);
	}

	for (i = 0; i < SOFTHCA_PKEY_TABLE_LEN; i++)
		reply[i] = cpu_to_be16(port->pkeys[i]);
	return 0;
}

static u16 sl_to_vl_table(const struct softhca_smp_request *request)
{
	struct softhca_port *in = named_port(request, request->modifier >> 8 & 0xff);
	struct softhca_port *out = named_port(request, request->modifier & 0xff);

	if (!in || !out)
		return SOFTHCA_MAD_BAD_VALUE;
	if (request->set && softhca_port_set_sl_to_vl(out, in->number, be64_to_cpup(request->set)))
		return SOFTHCA_MAD_BUSY;

	*(__be64 *)request->reply = cpu_to_be64(softhca_port_sl_to_vl(out, in->number));
	return 0;
}

static u16 vl_arbitration_table(const struct softhca_smp_request *request)
{
	struct softhca_port *port = named_port(request, request->modifier & 0xff);
	u16 block = request->modifier >> 16;
	u8 *table;

	if (!port || (block != SOFTHCA_VL_ARBITRATION_LOW && block != SOFTHCA_VL_ARBITRATION_HIGH))
		return SOFTHCA_MAD_BAD_VALUE;

	table = port->vl_arbitration[block == SOFTHCA_VL_ARBITRATION_HIGH];
	if (request->set)
		memcpy(table, request->set, sizeof(port->vl_arbitration[0]));
	memcpy(request->reply, table, sizeof(port->vl_arbitration[0]));
	return 0;
}

static const struct smp_attribute {
	__be16 id;
	u16 (*handle)(const struct softhca_smp_request *request);
	bool read_only;
	bool switch_only;
} attributes[] = {
	{ IB_SMP_ATTR_NODE_DESC, node_description, .read_only = true },
	{ IB_SMP_ATTR_NODE_INFO, node_info, .read_only = true },
	{ IB_SMP_ATTR_GUID_INFO, guid_info },
	{ IB_SMP_ATTR_PORT_INFO, softhca_sma_port_info },
	{ IB_SMP_ATTR_PKEY_TABLE, pkey_table },
	{ IB_SMP_ATTR_SL_TO_VL_TABLE, sl_to_vl_table },
	{ IB_SMP_ATTR_VL_ARB_TABLE, vl_arbitration_table },
	{ SMP_ATTR_FDR10_INFO, softhca_sma_fdr10_info },
	{ IB_SMP_ATTR_SWITCH_INFO, softhca_sma_switch_info, .switch_only = true },
	{ IB_SMP_ATTR_LINEAR_FORWARD_TABLE, softhca_sma_linear_table, .switch_only = true },
	{ IB_SMP_ATTR_MCAST_FORWARD_TABLE, softhca_sma_multicast_table, .switch_only = true },
	{ IB_SMP_ATTR_SM_INFO, softhca_sma_sm_info, .read_only = true, .switch_only = true },
};

static u16 handle_attribute(const struct softhca_smp_request *request, __be16 id)
{
	const struct smp_attribute *attribute;

	for (attribute = attributes; attribute < attributes + ARRAY_SIZE(attributes); attribute++) {
		if (attribute->id == id && !(attribute->read_only && request->set) &&
		    (!attribute->switch_only || softhca_is_switch(request->port->node)))
			return attribute->handle(request);
	}
	return SOFTHCA_MAD_BAD_ATTRIBUTE;
}

u16 softhca_sma_read(struct softhca_port *port, __be16 attribute, u32 modifier, void *data)
{
	const struct softhca_smp_request request = {
		.port = port,
		.arrival_port = port->number,
		.modifier = modifier,
		.reply = data,
	};

	memset(data, 0, IB_SMP_DATA_SIZE);
	return handle_attribute(&request, attribute);
}

static u16 handle(const struct softhca_smp_request *request, const struct ib_smp *smp)
{
	if (smp->class_version != SMP_CLASS_VERSION)
		return SOFTHCA_MAD_BAD_VERSION;
	if (!request->set && smp->method != IB_MGMT_METHOD_GET)
		return SOFTHCA_MAD_BAD_METHOD;
	return handle_attribute(request, smp->attr_id);
}

void softhca_sma_answer(struct softhca_port *port, u8 arrival_port,
			const struct ib_smp *in, struct ib_smp *out)
{
	const struct softhca_smp_request request = {
		.port = port,
		.arrival_port = arrival_port,
		.knows_mkey = knows_mkey(port, in),
		.modifier = be32_to_cpu(in->attr_mod),
		.set = in->method == IB_MGMT_METHOD_SET ? in->data : NULL,
		.reply = out->data,
	};

	lockdep_assert_held(&port->node->subnet->lock);

	*out = *in;
	memset(out->data, 0, sizeof(out->data));
	softhca_mad_make_response(softhca_manager_of(port), (void *)out, handle(&request, in));
	/* The direct path follows a change before that is acknowledged. */
	softhca_subnet_recheck(port->node->subnet);
}

// SPDX-License-Identifier: GPL-2.0
/* The subnet management agent: the M_Key, and what HCAs and the switch both have. */

#include "fabric/link.h"
#include "mad/agent.h"
#include "mad/counters.h"
#include "mad/sm.h"
#include "mad/trap.h"

#define SMP_CLASS_VERSION 1
#define MKEY_PROTECTS_READS 2

static_assert(SOFTHCA_PKEY_TABLE_LEN * sizeof(__be16) == IB_SMP_DATA_SIZE);

void softhca_mad_make_response(struct ib_mad_hdr *header, u16 status)
{
	if (header->method == IB_MGMT_METHOD_SET)
		header->method = IB_MGMT_METHOD_GET;
	header->method |= IB_MGMT_METHOD_RESP;

	header->status = cpu_to_be16(status);
	if (header->mgmt_class == IB_MGMT_CLASS_SUBN_DIRECTED_ROUTE)
		header->status |= IB_SMP_DIRECTION;
	if (status)
		softhca_mad_count(SOFTHCA_MAD_REFUSED);
}

struct softhca_link *softhca_node_link(const struct softhca_port *port, u32 number,
				       enum softhca_side *side)
{
	if (softhca_port_is_switch(port) && number) {
		*side = SOFTHCA_SIDE_SWITCH;
		return number < SOFTHCA_LINKS ? &softhca_switch->links[number] : NULL;
	}

	/* To an HCA, 0 means the port on which the MAD came. */
	*side = SOFTHCA_SIDE_NODE;
	return number <= 1 ? port->link : NULL;
}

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
	memcpy(request->reply, request->port->description, IB_DEVICE_NODE_DESC_MAX);
	return 0;
}

static u16 node_info(const struct softhca_smp_request *request)
{
	const struct softhca_port *port = request->port;
	bool is_switch = softhca_port_is_switch(port);

	*(struct ib_node_info *)request->reply = (struct ib_node_info) {
		.base_version = IB_MGMT_BASE_VERSION,
		.class_version = SMP_CLASS_VERSION,
		.node_type = is_switch ? RDMA_NODE_IB_SWITCH : RDMA_NODE_IB_CA,
		.num_ports = is_switch ? SOFTHCA_MAX_PORTS : 1,
		.sys_guid = softhca_port_node_guid(port),
		.node_guid = softhca_port_node_guid(port),
		.port_guid = port->guid,
		.partition_cap = cpu_to_be16(SOFTHCA_PKEY_TABLE_LEN),
		.device_id = cpu_to_be16(SOFTHCA_PART_ID + is_switch),
		.local_port_num = request->arrival_port,
		.vendor_id = { SOFTHCA_VENDOR_ID >> 16, (SOFTHCA_VENDOR_ID >> 8) & 0xff,
			       SOFTHCA_VENDOR_ID & 0xff },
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

/* End ports enforce partitions. The switch's other ports have no table. */
static u16 pkey_table(const struct softhca_smp_request *request)
{
	struct softhca_port *port = request->port;
	u16 pkeys[SOFTHCA_PKEY_TABLE_LEN];
	const __be16 *set = request->set;
	__be16 *reply = request->reply;
	unsigned int i;

	if (softhca_port_is_switch(port) ? request->modifier : request->modifier & 0xffff)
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
	u8 ingress = request->modifier >> 8, egress = request->modifier;
	u64 *table = &request->port->sl_to_vl;

	if (softhca_port_is_switch(request->port)) {
		if (ingress >= SOFTHCA_LINKS || egress >= SOFTHCA_LINKS)
			return SOFTHCA_MAD_BAD_VALUE;
		table = &softhca_switch->sl_to_vl[ingress][egress];
	}

	if (request->set && *table != be64_to_cpup(request->set)) {
		WRITE_ONCE(*table, be64_to_cpup(request->set));
		softhca_subnet_paths_changed();
	}

	*(__be64 *)request->reply = cpu_to_be64(*table);
	return 0;
}

static u16 vl_arbitration_table(const struct softhca_smp_request *request)
{
	u8 number = softhca_port_is_switch(request->port) ? request->modifier : 0;
	u16 block = request->modifier >> 16;
	struct softhca_link *link;
	enum softhca_side side;
	u8 *table;

	link = softhca_node_link(request->port, number, &side);
	if (!link || (block != SOFTHCA_VL_ARBITRATION_LOW && block != SOFTHCA_VL_ARBITRATION_HIGH))
		return SOFTHCA_MAD_BAD_VALUE;

	table = link->end[side].vl_arbitration[block == SOFTHCA_VL_ARBITRATION_HIGH];
	if (request->set)
		memcpy(table, request->set, sizeof(link->end[side].vl_arbitration[0]));
	memcpy(request->reply, table, sizeof(link->end[side].vl_arbitration[0]));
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
	{ IB_SMP_ATTR_SWITCH_INFO, softhca_sma_switch_info, .switch_only = true },
	{ IB_SMP_ATTR_LINEAR_FORWARD_TABLE, softhca_sma_linear_table, .switch_only = true },
	{ IB_SMP_ATTR_MCAST_FORWARD_TABLE, softhca_sma_multicast_table, .switch_only = true },
	{ IB_SMP_ATTR_SM_INFO, softhca_sm_info, .read_only = true, .switch_only = true },
};

static u16 handle_attribute(const struct softhca_smp_request *request, __be16 id)
{
	const struct smp_attribute *attribute;

	for (attribute = attributes; attribute < attributes + ARRAY_SIZE(attributes); attribute++) {
		if (attribute->id == id && !(attribute->read_only && request->set) &&
		    (!attribute->switch_only || softhca_port_is_switch(request->port)))
			return attribute->handle(request);
	}
	return SOFTHCA_MAD_BAD_ATTRIBUTE;
}

u16 softhca_sma_read(struct softhca_port *port, __be16 attribute, u32 modifier, void *data)
{
	const struct softhca_smp_request request = {
		.port = port,
		.arrival_port = !softhca_port_is_switch(port),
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

	lockdep_assert_held(&softhca_subnet_mutex);

	*out = *in;
	memset(out->data, 0, sizeof(out->data));
	softhca_mad_make_response((void *)out, handle(&request, in));
}

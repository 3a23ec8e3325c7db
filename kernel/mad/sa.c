// SPDX-License-Identifier: GPL-2.0
/* The subnet administrator's methods, for any kind of record. */

#include "mad/agent.h"
#include "mad/rmpp.h"
#include "mad/sa.h"

#define RMPP_TIMEOUT_MS 500
#define RMPP_RETRIES 8
/* ClassPortInfo:CapabilityMask */
#define SA_CAP_MULTICAST BIT(9)
#define SA_CAP_MASK_MATCH BIT(13)

static const struct softhca_sa_table *const tables[] = {
	&softhca_sa_nodes, &softhca_sa_ports, &softhca_sa_paths, &softhca_sa_members,
	&softhca_sa_links, &softhca_sa_switches, &softhca_sa_managers, &softhca_sa_guids,
	&softhca_sa_pkeys, &softhca_sa_sl_to_vl, &softhca_sa_vl_arbitration,
	&softhca_sa_linear_routes, &softhca_sa_multicast_routes, &softhca_sa_registry,
	&softhca_sa_inform_info, &softhca_sa_subscriptions,
};

static void start_reply(struct softhca_manager *manager, struct ib_sa_mad *reply,
			const struct ib_sa_mad *request, u16 record_size, u16 status)
{
	struct ib_mad_hdr header = request->mad_hdr;

	softhca_mad_make_response(manager, &header, status);
	reply->mad_hdr = header;
	reply->sa_hdr.attr_offset = cpu_to_be16(record_size / 8);
	reply->sa_hdr.comp_mask = request->sa_hdr.comp_mask;
}

static u16 get(struct softhca_sa_query *query, void *reply)
{
	query->records = reply;
	query->room = 1;
	query->table->list(query);

	if (query->count > 1)
		return SOFTHCA_SA_TOO_MANY_RECORDS;
	return query->count ? 0 : SOFTHCA_SA_NO_RECORDS;
}

/* Sends the table itself, unless it fails. */
static u16 get_table(struct softhca_sa_query *query, const struct ib_sa_mad *request)
{
	const struct softhca_sa_table *table = query->table;
	struct softhca_mad_buffer *buffer;

	table->list(query);
	buffer = softhca_mad_create_rmpp(softhca_sm_port(query->manager), IB_MGMT_SA_HDR,
					 query->count * table->size);
	if (IS_ERR(buffer))
		return SOFTHCA_SA_NO_RESOURCES;

	query->records = buffer->mad + IB_MGMT_SA_HDR;
	query->room = query->count;
	query->count = 0;
	table->list(query);

	start_reply(query->manager, buffer->mad, request, table->size, 0);
	buffer->to = *query->from;
	buffer->timeout_ms = RMPP_TIMEOUT_MS;
	buffer->retries = RMPP_RETRIES;
	softhca_mad_post_and_forget(buffer);
	return 0;
}

static u16 class_port_info(struct ib_class_port_info *info)
{
	info->base_version = IB_MGMT_BASE_VERSION;
	info->class_version = IB_SA_CLASS_VERSION;
	info->capability_mask = cpu_to_be16(SA_CAP_MULTICAST | SA_CAP_MASK_MATCH);
	ib_set_cpi_capmask2(info, IB_SA_CAP_MASK2_SENDONLY_FULL_MEM_SUPPORT);
	ib_set_cpi_resp_time(info, SOFTHCA_RESPONSE_TIME);
	return 0;
}

static const struct softhca_sa_table *find_table(u16 attribute)
{
	unsigned int i;

	for (i = 0; i < ARRAY_SIZE(tables); i++) {
		if (tables[i]->attribute == attribute)
			return tables[i];
	}
	return NULL;
}

static u16 handle(struct softhca_sa_query *query, const struct ib_sa_mad *request, void *reply)
{
	const struct softhca_sa_table *table = query->table;
	bool readable = table && table->list;

	if (request->mad_hdr.class_version != IB_SA_CLASS_VERSION)
		return SOFTHCA_MAD_BAD_VERSION;

	if (table && table->refresh)
		table->refresh(query->manager);

	switch (request->mad_hdr.method) {
	case IB_MGMT_METHOD_GET:
		if (request->mad_hdr.attr_id == IB_MGMT_CLASSPORTINFO_ATTR_ID)
			return class_port_info(reply);
		return readable ? get(query, reply) : SOFTHCA_MAD_BAD_ATTRIBUTE;
	case IB_SA_METHOD_GET_TABLE:
		return readable ? get_table(query, request) : SOFTHCA_MAD_BAD_ATTRIBUTE;
	case IB_MGMT_METHOD_SET:
		return table && table->set ? table->set(query, reply) : SOFTHCA_MAD_BAD_ATTRIBUTE;
	case IB_SA_METHOD_DELETE:
		return table && table->delete ? table->delete(query, reply) :
						SOFTHCA_MAD_BAD_ATTRIBUTE;
	default:
		return SOFTHCA_MAD_BAD_METHOD;
	}
}

/* Every request that the SA serves fits in one segment, which needs no ACK but the reply. */
static bool is_whole_request(const struct ib_sa_mad *mad)
{
	const u8 whole = IB_MGMT_RMPP_FLAG_FIRST | IB_MGMT_RMPP_FLAG_LAST;

	return !softhca_rmpp_is_active((const void *)mad) ||
	       (mad->rmpp_hdr.rmpp_type == IB_MGMT_RMPP_TYPE_DATA &&
		(mad->rmpp_hdr.rmpp_rtime_flags & whole) == whole);
}

static void refuse_segment(struct softhca_manager *manager, const struct softhca_mad_address *from,
			   const struct ib_sa_mad *mad)
{
	struct ib_mad_hdr header = mad->mad_hdr;
	struct ib_rmpp_mad abort;

	softhca_mad_count(manager, SOFTHCA_MAD_DROP_UNEXPECTED);
	if (mad->rmpp_hdr.rmpp_type != IB_MGMT_RMPP_TYPE_DATA)
		return;

	header.method |= IB_MGMT_METHOD_RESP;
	softhca_rmpp_make_abort(&abort, &header, IB_MGMT_RMPP_STATUS_UNSPEC);
	softhca_mad_count(manager, SOFTHCA_MAD_RMPP_ABORTS);
	softhca_mad_send(softhca_sm_port(manager), from, &abort);
}

void softhca_sa_receive(struct softhca_manager *manager, const struct softhca_mad_address *from,
			const struct ib_sa_mad *mad)
{
	struct softhca_sa_query query = {
		.manager = manager,
		.table = find_table(be16_to_cpu(mad->mad_hdr.attr_id)),
		.from = from,
		.requester = softhca_slot_find_lid(manager, from->lid),
		.template = mad->data,
		.mask = mad->sa_hdr.comp_mask,
		.modifier = be32_to_cpu(mad->mad_hdr.attr_mod),
		.has_sm_key = mad->sa_hdr.sm_key != 0,
	};
	struct ib_sa_mad reply __aligned(8) = {};
	u16 status;

	if (!is_whole_request(mad)) {
		refuse_segment(manager, from, mad);
		return;
	}

	status = handle(&query, mad, reply.data);
	if (!status && mad->mad_hdr.method == IB_SA_METHOD_GET_TABLE)
		return;

	if (status)
		memset(reply.data, 0, sizeof(reply.data));
	start_reply(manager, &reply, mad, query.table && !status ? query.table->size : 0, status);
	softhca_mad_send(softhca_sm_port(manager), from, &reply);
}

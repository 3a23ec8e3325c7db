// SPDX-License-Identifier: GPL-2.0
/* PathRecord. With one switch, there is one path between any two ports. */

#include "mad/sa.h"

#define REVERSIBLE BIT(7)
#define FLOW_LABEL_MASK GENMASK(27, 8)
#define SL_MASK 0xf

#define BOTH(quantity) (IB_SA_PATH_REC_##quantity | IB_SA_PATH_REC_##quantity##_SELECTOR)

struct path_record {
	__be64 service_id;
	union ib_gid dgid;
	union ib_gid sgid;
	__be16 dlid;
	__be16 slid;
	__be32 raw_flow_hops;
	u8 traffic_class;
	u8 reversible_count;
	__be16 pkey;
	__be16 qos_class_sl;
	struct softhca_sa_service service;
	u8 preference;
	u8 reserved[6];
};

static_assert(sizeof(struct path_record) == 64);

/* What a query says about one end of a path. */
struct path_end {
	const union ib_gid *gid;
	const __be16 *lid;
};

/* The first port from @slot on that @end describes, or NULL. */
static struct softhca_port *next_end(struct softhca_manager *manager, const struct path_end *end,
				     unsigned int slot)
{
	struct softhca_port *port = end->gid ? softhca_slot_find_gid(manager, end->gid) :
					       softhca_slot_next(manager, slot);

	while (port && softhca_slot_of(port) >= slot) {
		if (softhca_port_state(port) == IB_PORT_ACTIVE &&
		    (!end->lid || softhca_port_has_lid(port, be16_to_cpup(end->lid))))
			return port;
		port = end->gid ? NULL : softhca_slot_next(manager, softhca_slot_of(port) + 1);
	}
	return NULL;
}

#define for_each_end(query, end, port)						for ((port) = next_end((query)->manager, end, 0); (port);		     (port) = next_end((query)->manager, end, softhca_slot_of(port) + 1))

/* The fields that the asker may choose freely. */
static void copy_choices(const struct softhca_sa_query *query, struct path_record *path)
{
	const struct path_record *wanted = query->template;
	ib_sa_comp_mask mask = query->mask;

	if (mask & IB_SA_PATH_REC_SERVICE_ID)
		path->service_id = wanted->service_id;
	if (mask & IB_SA_PATH_REC_DGID)
		path->dgid = wanted->dgid;
	if (mask & IB_SA_PATH_REC_SGID)
		path->sgid = wanted->sgid;
	if (mask & IB_SA_PATH_REC_DLID)
		path->dlid = wanted->dlid;
	if (mask & IB_SA_PATH_REC_SLID)
		path->slid = wanted->slid;
	if (mask & IB_SA_PATH_REC_FLOW_LABEL)
		path->raw_flow_hops |= wanted->raw_flow_hops & cpu_to_be32(FLOW_LABEL_MASK);
	if (mask & IB_SA_PATH_REC_TRAFFIC_CLASS)
		path->traffic_class = wanted->traffic_class;
	if (mask & IB_SA_PATH_REC_PKEY)
		path->pkey = wanted->pkey;
	if (mask & IB_SA_PATH_REC_QOS_CLASS)
		path->qos_class_sl |= wanted->qos_class_sl & cpu_to_be16(U16_MAX ^ SL_MASK);
	if (mask & IB_SA_PATH_REC_SL)
		path->qos_class_sl |= wanted->qos_class_sl & cpu_to_be16(SL_MASK);
}

static void offer_path(struct softhca_sa_query *query, const struct softhca_port *from,
		       const struct softhca_port *to)
{
	const struct path_record *wanted = query->template;
	const u8 *bytes = wanted->service.value;
	const struct softhca_sa_service service = { {
		softhca_sa_wanted(query, BOTH(MTU), bytes[SOFTHCA_SA_MTU]),
		softhca_sa_wanted(query, BOTH(RATE), bytes[SOFTHCA_SA_RATE]),
		softhca_sa_wanted(query, BOTH(PACKET_LIFE_TIME), bytes[SOFTHCA_SA_LIFETIME]),
	} };
	u16 partition = query->mask & IB_SA_PATH_REC_PKEY ? be16_to_cpu(wanted->pkey) | 0x8000 : 0;
	struct path_record path = {
		.dlid = cpu_to_be16(to->lid),
		.slid = cpu_to_be16(from->lid),
		.reversible_count = REVERSIBLE,
		.pkey = cpu_to_be16(softhca_shared_pkey(from, to, partition)),
	};

	softhca_sa_service_init(&path.service);
	softhca_sa_service_limit(&path.service, from);
	softhca_sa_service_limit(&path.service, to);
	if (!path.pkey || !softhca_sa_service_select(&path.service, &service))
		return;

	softhca_port_gid(from, 0, &path.sgid);
	softhca_port_gid(to, 0, &path.dgid);
	copy_choices(query, &path);
	softhca_sa_offer(query, &path, ~IB_SA_PATH_REC_RAW_TRAFFIC);
}

static void list_paths(struct softhca_sa_query *query)
{
	const struct path_record *wanted = query->template;
	const struct path_end source = {
		.gid = query->mask & IB_SA_PATH_REC_SGID ? &wanted->sgid : NULL,
		.lid = query->mask & IB_SA_PATH_REC_SLID ? &wanted->slid : NULL,
	};
	const struct path_end destination = {
		.gid = query->mask & IB_SA_PATH_REC_DGID ? &wanted->dgid : NULL,
		.lid = query->mask & IB_SA_PATH_REC_DLID ? &wanted->dlid : NULL,
	};
	struct softhca_port *from, *to;

	for_each_end(query, &source, from) {
		for_each_end(query, &destination, to)
			offer_path(query, from, to);
		cond_resched();
	}
}

static const u16 path_components[] = {
	32, 32, 128, 128, 16, 16,	/* ServiceID to SLID */
	1, 3, 20, 8, 8, 1, 7,		/* RawTraffic to NumbPath */
	16, 12, 4, 2, 6, 2, 6, 2, 6, 8,	/* P_Key to Preference */
	0
};

const struct softhca_sa_table softhca_sa_paths = {
	.attribute = IB_SA_ATTR_PATH_REC,
	.size = sizeof(struct path_record),
	.components = path_components,
	.list = list_paths,
};

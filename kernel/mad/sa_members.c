// SPDX-License-Identifier: GPL-2.0
/* MCMemberRecord: multicast groups, and their rows in the switch's table. */

#include <linux/slab.h>
#include <rdma/ib_cache.h>

#include "mad/sa_members.h"

/*
 * New groups take the upper half of the table. Programs that attach without joining
 * make up LIDs near 0xc000, and those must stay flooded.
 */
#define FIRST_ROW (SOFTHCA_MULTICAST_LIDS / 2)

#define JOIN_STATE_MASK 0xf
#define JOIN_RECEIVES (BIT(FULLMEMBER_JOIN) | BIT(NONMEMBER_JOIN))
#define JOIN_SUSTAINS (BIT(FULLMEMBER_JOIN) | BIT(SENDONLY_FULLMEMBER_JOIN))
#define LINK_LOCAL_SCOPE 2
#define HOP_LIMIT_MASK 0xff
#define IPOIB_QKEY 0x0b1b

#define COMPONENT(name) IB_SA_MCMEMBER_REC_##name
#define BOTH(quantity) (COMPONENT(quantity) | COMPONENT(quantity##_SELECTOR))
#define SERVICE_COMPONENTS (BOTH(MTU) | BOTH(RATE) | BOTH(PACKET_LIFE_TIME))
#define MEMBER_COMPONENTS (COMPONENT(PORT_GID) | COMPONENT(JOIN_STATE))
#define CREATION_COMPONENTS							\
	(COMPONENT(QKEY) | COMPONENT(PKEY) | COMPONENT(SL) | COMPONENT(FLOW_LABEL) | \
	 COMPONENT(TRAFFIC_CLASS))

struct group {
	struct list_head node;
	struct softhca_member_record record;	/* with no port and no join state */
	bool permanent;
	u8 join_states[SOFTHCA_SLOTS];
};

static unsigned int row_of(const struct group *group)
{
	return be16_to_cpu(group->record.mlid) - SOFTHCA_MULTICAST_LID_BASE;
}

static struct group *find_group(struct softhca_manager *manager, const union ib_gid *mgid)
{
	struct group *group;

	list_for_each_entry(group, &manager->sa.groups, node) {
		if (!memcmp(&group->record.mgid, mgid, sizeof(*mgid)))
			return group;
	}
	return NULL;
}

static struct group *add_group_at(struct softhca_manager *manager,
				  const struct softhca_member_record *record, unsigned int row)
{
	struct group *group = kzalloc(sizeof(*group), GFP_KERNEL);

	/* Port 0 receives no multicast, but keeps a row with no receivers from flooding. */
	if (!group || softhca_switch_set_member(manager->sm.home, row, 0, true)) {
		kfree(group);
		return NULL;
	}
	__set_bit(row, manager->sa.rows_taken);
	group->record = *record;
	group->record.mlid = cpu_to_be16(SOFTHCA_MULTICAST_LID_BASE + row);
	list_add_tail(&group->node, &manager->sa.groups);
	softhca_sa_report_group(manager, SOFTHCA_SA_GROUP_CREATED, &record->mgid,
				be16_to_cpu(record->pkey));
	return group;
}

/* Rows are reused as late as possible. */
static struct group *add_group(struct softhca_manager *manager,
			       const struct softhca_member_record *record)
{
	const unsigned long *taken = manager->sa.rows_taken;
	unsigned int row;

	row = find_next_zero_bit(taken, SOFTHCA_MULTICAST_LIDS, manager->sa.next_row ?: FIRST_ROW);
	if (row == SOFTHCA_MULTICAST_LIDS)
		row = find_next_zero_bit(taken, SOFTHCA_MULTICAST_LIDS, FIRST_ROW);
	if (row == SOFTHCA_MULTICAST_LIDS)
		return NULL;

	manager->sa.next_row = row + 1;
	return add_group_at(manager, record, row);
}

static void remove_group(struct softhca_manager *manager, struct group *group)
{
	softhca_sa_report_group(manager, SOFTHCA_SA_GROUP_DELETED, &group->record.mgid,
				be16_to_cpu(group->record.pkey));
	softhca_switch_clear_group(manager->sm.home, row_of(group));
	__clear_bit(row_of(group), manager->sa.rows_taken);
	list_del(&group->node);
	kfree(group);
}

/* Frees @group if that leaves it no full member. */
static void set_join_state(struct softhca_manager *manager, struct group *group, u8 slot, u8 state)
{
	unsigned int other;

	group->join_states[slot] = state;
	/* The row has port 0, so this allocates nothing. */
	if (slot)
		softhca_switch_set_member(manager->sm.home, row_of(group), slot,
					  state & JOIN_RECEIVES);

	for (other = 0; other < SOFTHCA_SLOTS; other++) {
		if (group->join_states[other] & JOIN_SUSTAINS)
			return;
	}
	if (!group->permanent)
		remove_group(manager, group);
}

static struct softhca_sa_service service_of(const struct softhca_member_record *record)
{
	return (struct softhca_sa_service) { { record->mtu, record->rate, record->lifetime } };
}

static void set_service(struct softhca_member_record *record,
			const struct softhca_sa_service *service)
{
	record->mtu = service->value[SOFTHCA_SA_MTU];
	record->rate = service->value[SOFTHCA_SA_RATE];
	record->lifetime = service->value[SOFTHCA_SA_LIFETIME];
}

static bool select_service(const struct softhca_sa_query *query,
			   struct softhca_sa_service *service)
{
	const struct softhca_member_record *wanted = query->template;
	const struct softhca_sa_service selectors = { {
		softhca_sa_wanted(query, BOTH(MTU), wanted->mtu),
		softhca_sa_wanted(query, BOTH(RATE), wanted->rate),
		softhca_sa_wanted(query, BOTH(PACKET_LIFE_TIME), wanted->lifetime),
	} };

	return softhca_sa_service_select(service, &selectors);
}

/* Whether a group satisfies the query's selectors, and @port if given, as it is. */
static bool service_suits(const struct softhca_sa_query *query,
			  const struct softhca_member_record *record,
			  const struct softhca_port *port)
{
	const struct softhca_sa_service fixed = service_of(record);
	struct softhca_sa_service service = fixed;

	if (port)
		softhca_sa_service_limit(&service, port);
	return select_service(query, &service) && !memcmp(&service, &fixed, sizeof(fixed));
}

/* 2048 bytes at 10 Gb/s, as with opensm, so that IPoIB sees no change when that starts. */
static void describe_broadcast(struct softhca_member_record *record, u16 pkey)
{
	*record = (struct softhca_member_record) {
		.mgid = softhca_broadcast_gid(pkey),
		.qkey = cpu_to_be32(IPOIB_QKEY),
		.mtu = IB_SA_EQ << 6 | IB_MTU_2048,
		.pkey = cpu_to_be16(pkey),
		.rate = IB_SA_EQ << 6 | IB_RATE_10_GBPS,
		.lifetime = IB_SA_EQ << 6 | SOFTHCA_PACKET_LIFETIME,
		.scope_state = LINK_LOCAL_SCOPE << 4,
	};
}

static bool names_group(const struct softhca_sa_query *query)
{
	const struct softhca_member_record *wanted = query->template;

	return (query->mask & COMPONENT(MGID)) && !rdma_is_zero_gid(&wanted->mgid);
}

/* ff1S:a01b:<subnet prefix>:<a number>, the form that IBA reserves for an SA. */
static void invent_gid(struct softhca_manager *manager, union ib_gid *mgid, u8 scope)
{
	u64 prefix = be64_to_cpu(softhca_sm_port(manager)->gid_prefix);

	do {
		mgid->global.subnet_prefix =
			cpu_to_be64((u64)(0xff10a01b | scope << 16) << 32 | prefix >> 32);
		mgid->global.interface_id = cpu_to_be64(prefix << 32 |
							++manager->sa.last_invented_gid);
	} while (find_group(manager, mgid));
}

/* Work out the group that a join asks to have created. Returns a status. */
static u16 describe_group(const struct softhca_sa_query *query,
			  const struct softhca_port *port, struct softhca_member_record *record)
{
	const struct softhca_member_record *wanted = query->template;
	u16 pkey = (u16)(be64_to_cpu(wanted->mgid.global.subnet_prefix) >> 16) | 0x8000;
	struct softhca_sa_service service;

	if (!(wanted->scope_state & JOIN_SUSTAINS))
		return SOFTHCA_SA_INVALID_REQUEST;

	/* IPoIB expects the broadcast group of its partition to exist. */
	describe_broadcast(record, pkey);
	if (names_group(query) && !memcmp(&record->mgid, &wanted->mgid, sizeof(record->mgid)))
		return 0;

	if ((query->mask & CREATION_COMPONENTS) != CREATION_COMPONENTS)
		return SOFTHCA_SA_TOO_FEW_COMPONENTS;
	if (names_group(query) && wanted->mgid.raw[0] != 0xff)
		return SOFTHCA_SA_INVALID_GID;

	softhca_sa_service_init(&service);
	softhca_sa_service_limit(&service, port);
	if (!select_service(query, &service))
		return SOFTHCA_SA_INVALID_REQUEST;

	*record = (struct softhca_member_record) {
		.mgid = wanted->mgid,
		.qkey = wanted->qkey,
		.traffic_class = wanted->traffic_class,
		.pkey = wanted->pkey,
		.sl_flow_hops = wanted->sl_flow_hops,
	};
	set_service(record, &service);
	if (!(query->mask & COMPONENT(HOP_LIMIT)))
		record->sl_flow_hops &= ~cpu_to_be32(HOP_LIMIT_MASK);
	if (!names_group(query))
		invent_gid(query->manager, &record->mgid, query->mask & COMPONENT(SCOPE) ?
			   wanted->scope_state >> 4 : LINK_LOCAL_SCOPE);
	record->scope_state = record->mgid.raw[1] << 4;
	return 0;
}

static bool may_join(const struct softhca_sa_query *query, const struct softhca_port *port,
		     const struct softhca_member_record *record)
{
	const struct softhca_member_record *wanted = query->template;
	u16 pkey = be16_to_cpu(record->pkey) | 0x8000;

	if ((query->mask & COMPONENT(PKEY)) && !softhca_pkey_match(pkey, be16_to_cpu(wanted->pkey)))
		return false;

	return softhca_port_in_partition(port, pkey) && service_suits(query, record, port) &&
	       softhca_sa_matches(query, record,
				  COMPONENT(MGID) | COMPONENT(PKEY) | COMPONENT(PROXY_JOIN) |
					  MEMBER_COMPONENTS | SERVICE_COMPONENTS);
}

static void describe_member(struct softhca_member_record *record, const struct group *group,
			    const struct softhca_port *port, u8 state)
{
	*record = group->record;
	softhca_port_gid(port, 0, &record->port_gid);
	record->scope_state |= state;
}

/* The port and the join state that a Set or Delete is about. Returns a status. */
static u16 find_member(const struct softhca_sa_query *query, struct softhca_port **port,
		       u8 *state)
{
	const struct softhca_member_record *wanted = query->template;

	if ((query->mask & MEMBER_COMPONENTS) != MEMBER_COMPONENTS)
		return SOFTHCA_SA_TOO_FEW_COMPONENTS;

	*state = wanted->scope_state & JOIN_STATE_MASK;
	*port = softhca_slot_find_gid(query->manager, &wanted->port_gid);
	if (!*port)
		return SOFTHCA_SA_INVALID_GID;
	return *state ? 0 : SOFTHCA_SA_INVALID_REQUEST;
}

static u16 join(const struct softhca_sa_query *query, void *reply)
{
	const struct softhca_member_record *wanted = query->template;
	struct softhca_member_record record;
	struct softhca_port *port;
	struct group *group;
	u16 status;
	u8 state;

	status = find_member(query, &port, &state);
	if (status)
		return status;

	group = names_group(query) ? find_group(query->manager, &wanted->mgid) : NULL;
	if (!group) {
		status = describe_group(query, port, &record);
		if (status)
			return status;
	}
	if (!may_join(query, port, group ? &group->record : &record))
		return SOFTHCA_SA_INVALID_REQUEST;

	group = group ?: add_group(query->manager, &record);
	if (!group)
		return SOFTHCA_SA_NO_RESOURCES;

	state |= group->join_states[softhca_slot_of(port)];
	describe_member(reply, group, port, state);
	set_join_state(query->manager, group, softhca_slot_of(port), state);
	return 0;
}

static u16 leave(const struct softhca_sa_query *query, void *reply)
{
	const struct softhca_member_record *wanted = query->template;
	struct softhca_port *port;
	struct group *group;
	u8 state, held;
	u16 status;

	status = names_group(query) ? find_member(query, &port, &state) :
				      SOFTHCA_SA_TOO_FEW_COMPONENTS;
	if (status)
		return status;

	group = find_group(query->manager, &wanted->mgid);
	held = group ? group->join_states[softhca_slot_of(port)] : 0;
	if (!(held & state))
		return SOFTHCA_SA_INVALID_REQUEST;

	describe_member(reply, group, port, held & state);
	set_join_state(query->manager, group, softhca_slot_of(port), held & ~state);
	return 0;
}

/* As from any SA, members are listed for who gives an SM_Key or names a port. */
static void list_members(struct softhca_sa_query *query)
{
	bool by_member = query->has_sm_key || (query->mask & MEMBER_COMPONENTS);
	struct softhca_member_record record;
	struct softhca_port *port;
	struct group *group;

	list_for_each_entry(group, &query->manager->sa.groups, node) {
		if (!service_suits(query, &group->record, NULL))
			continue;

		if (!by_member) {
			softhca_sa_offer(query, &group->record, SERVICE_COMPONENTS);
			continue;
		}
		softhca_for_each_slot(query->manager, port) {
			u8 state = group->join_states[softhca_slot_of(port)];

			if (state) {
				describe_member(&record, group, port, state);
				softhca_sa_offer(query, &record, SERVICE_COMPONENTS);
			}
		}
	}
}

void softhca_sa_leave_groups(struct softhca_manager *manager, u8 slot)
{
	struct group *group, *next;

	list_for_each_entry_safe(group, next, &manager->sa.groups, node) {
		if (group->permanent || group->join_states[slot])
			set_join_state(manager, group, slot, 0);
	}
}

void softhca_sa_remove_groups(struct softhca_manager *manager)
{
	struct group *group, *next;

	list_for_each_entry_safe(group, next, &manager->sa.groups, node)
		remove_group(manager, group);
}

static void make_permanent(struct group *group)
{
	/* If it could not be allocated, the first join tries again. */
	if (group)
		group->permanent = true;
}

void softhca_sa_create_groups(struct softhca_manager *manager,
			      const struct softhca_member_record *inherited, unsigned int count)
{
	struct softhca_member_record record;
	unsigned int i, row;

	/* These keep their rows, so their traffic goes on while the members join again. */
	for (i = 0; i < count; i++) {
		row = be16_to_cpu(inherited[i].mlid) - SOFTHCA_MULTICAST_LID_BASE;
		make_permanent(add_group_at(manager, &inherited[i], row));
	}
	/* The other SM's other groups are flooded. */
	for_each_clear_bit(row, manager->sa.rows_taken, SOFTHCA_MULTICAST_LIDS)
		softhca_switch_clear_group(manager->sm.home, row);

	describe_broadcast(&record, IB_DEFAULT_PKEY_FULL);
	if (!find_group(manager, &record.mgid))
		make_permanent(add_group(manager, &record));
}

static const u16 member_components[] = {
	128, 128, 32, 16,		/* MGID to MLID */
	2, 6, 8, 16, 2, 6, 2, 6,	/* MTUSelector to PacketLifeTime */
	4, 20, 8, 4, 4, 1,		/* SL to ProxyJoin */
	0
};

const struct softhca_sa_table softhca_sa_members = {
	.attribute = IB_SA_ATTR_MC_MEMBER_REC,
	.size = sizeof(struct softhca_member_record),
	.components = member_components,
	.list = list_members,
	.set = join,
	.delete = leave,
};

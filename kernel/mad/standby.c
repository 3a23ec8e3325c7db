// SPDX-License-Identifier: GPL-2.0
/*
 * What the built-in SM learns while another is master. Each partition's broadcast
 * group gives IPoIB its MTU, rate, SL and Q_Key, and only that SM's SA knows them.
 * So we ask it for each partition's group, and also read its answers to joins,
 * which may come first.
 */

#include <linux/slab.h>

#include "mad/sa_members.h"
#include "mad/standby.h"

#define MAX_GROUPS 256
/* An SM ignores queries until its first sweep is over. */
#define QUERY_DELAY (HZ / 10)
#define QUERY_TIMEOUT_MS 250
#define QUERY_RETRIES 40
#define SCOPE_MASK 0xf0

static u16 pkey_in(const union ib_gid *mgid)
{
	return mgid->raw[4] << 8 | mgid->raw[5];
}

static bool is_broadcast(const union ib_gid *mgid)
{
	union ib_gid broadcast = softhca_broadcast_gid(pkey_in(mgid));

	/* Of any scope. */
	broadcast.raw[1] = mgid->raw[1];
	return !memcmp(&broadcast, mgid, sizeof(broadcast));
}

static void forget_at(struct softhca_manager *manager, unsigned int index)
{
	manager->standby.groups[index] = manager->standby.groups[--manager->standby.group_count];
}

/* Forget the group @mgid, and any that had @mlid. */
static void forget_group(struct softhca_manager *manager, const union ib_gid *mgid, __be16 mlid)
{
	const struct softhca_member_record *groups = manager->standby.groups;
	unsigned int i = manager->standby.group_count;

	while (i--) {
		if (groups[i].mlid == mlid || !memcmp(&groups[i].mgid, mgid, sizeof(*mgid)))
			forget_at(manager, i);
	}
}

static void learn_group(struct softhca_manager *manager, const struct softhca_member_record *record)
{
	u16 row = be16_to_cpu(record->mlid) - SOFTHCA_MULTICAST_LID_BASE;
	struct softhca_member_record *group;

	if (!is_broadcast(&record->mgid) || row >= SOFTHCA_MULTICAST_LIDS)
		return;
	forget_group(manager, &record->mgid, record->mlid);
	if (manager->standby.group_count == MAX_GROUPS)
		return;

	group = &manager->standby.groups[manager->standby.group_count++];
	*group = *record;
	group->port_gid = (union ib_gid) {};
	group->scope_state &= SCOPE_MASK;
	group->proxy = 0;
}

bool softhca_standby_receive(struct softhca_port *port, u16 slid, const struct ib_mad *mad)
{
	struct softhca_manager *manager = softhca_manager_of(port);
	const struct ib_sa_mad *answer = (const void *)mad;
	struct softhca_member_record record;

	if (softhca_sm_is_standby(manager) && slid == port->sm_lid && !mad->mad_hdr.status) {
		memcpy(&record, answer->data, sizeof(record));
		learn_group(manager, &record);
	}
	return softhca_mad_match(port, slid, mad);
}

static void query_done(struct softhca_mad_buffer *buffer, int status,
		       const struct ib_mad *response)
{
	struct softhca_manager *manager = buffer->context;
	const struct ib_sa_mad *query = buffer->mad;

	/* An earlier SM may have had the group. */
	if (response && be16_to_cpu(response->mad_hdr.status) == SOFTHCA_SA_NO_RECORDS)
		forget_group(manager, (const void *)query->data, 0);
	softhca_mad_free(buffer);
	if (!--manager->standby.queries_posted && manager->standby.ask_again)
		softhca_standby_ports_changed(manager);
}

/* An SA shows a group only to members of its partition, so one of those asks. */
static void ask_for_group(struct softhca_port *port, u16 pkey)
{
	int index = softhca_port_find_pkey(port, IB_DEFAULT_PKEY_FULL);
	union ib_gid mgid = softhca_broadcast_gid(pkey | 0x8000);
	struct softhca_mad_buffer *buffer, *bad;
	struct ib_sa_mad *mad;

	buffer = softhca_mad_create(port);
	if (IS_ERR(buffer))
		return;

	buffer->to.lid = port->sm_lid;
	buffer->to.sl = port->sm_sl;
	buffer->to.qpn = 1;
	buffer->to.pkey = port->pkeys[max(index, 0)];
	buffer->timeout_ms = QUERY_TIMEOUT_MS;
	buffer->retries = QUERY_RETRIES;
	buffer->done = query_done;
	buffer->context = softhca_manager_of(port);

	mad = buffer->mad;
	softhca_sa_start_request(mad, IB_MGMT_METHOD_GET, IB_SA_ATTR_MC_MEMBER_REC);
	mad->sa_hdr.comp_mask = IB_SA_MCMEMBER_REC_MGID;
	memcpy(mad->data, &mgid, sizeof(mgid));

	if (softhca_mad_post(buffer, &bad))
		softhca_mad_free(buffer);
	else
		softhca_manager_of(port)->standby.queries_posted++;
}

/* The first active HCA port in the partition of @pkey. */
static struct softhca_port *first_member(struct softhca_manager *manager, u16 pkey)
{
	struct softhca_port *port;

	softhca_for_each_slot(manager, port) {
		if (port->node->ops && softhca_port_state(port) == IB_PORT_ACTIVE &&
		    softhca_port_in_partition(port, pkey))
			return port;
	}
	return NULL;
}

static void ask_for_groups(struct work_struct *work)
{
	struct softhca_manager *manager = container_of(work, typeof(*manager), standby.work.work);
	struct softhca_port *port;
	unsigned int i;

	softhca_subnet_lock(manager->subnet);
	/* One round at a time, however often the SM makes changes. */
	manager->standby.ask_again = manager->standby.queries_posted;
	if (manager->standby.ask_again || !softhca_sm_is_standby(manager))
		goto out;

	softhca_for_each_slot(manager, port) {
		for (i = 0; i < SOFTHCA_PKEY_TABLE_LEN; i++) {
			if ((port->pkeys[i] & 0x7fff) && first_member(manager, port->pkeys[i]) == port)
				ask_for_group(port, port->pkeys[i]);
		}
	}
out:
	softhca_subnet_unlock(manager->subnet);
}

void softhca_standby_ports_changed(struct softhca_manager *manager)
{
	if (softhca_sm_is_standby(manager))
		queue_delayed_work(manager->wq, &manager->standby.work, QUERY_DELAY);
}

static bool has_member(struct softhca_manager *manager, u16 pkey)
{
	struct softhca_port *port;

	softhca_for_each_slot(manager, port) {
		if (softhca_port_in_partition(port, pkey))
			return true;
	}
	return false;
}

void softhca_standby_end(struct softhca_manager *manager)
{
	unsigned int i = manager->standby.group_count;

	/* An earlier SM may have had a partition that this one dropped. */
	while (i--) {
		if (!has_member(manager, be16_to_cpu(manager->standby.groups[i].pkey)))
			forget_at(manager, i);
	}
	softhca_sa_create_groups(manager, manager->standby.groups, manager->standby.group_count);
}

int softhca_standby_init(struct softhca_manager *manager)
{
	INIT_DELAYED_WORK(&manager->standby.work, ask_for_groups);
	manager->standby.groups = kvcalloc(MAX_GROUPS, sizeof(struct softhca_member_record),
					   GFP_KERNEL);
	return manager->standby.groups ? 0 : -ENOMEM;
}

void softhca_standby_exit(struct softhca_manager *manager)
{
	cancel_delayed_work_sync(&manager->standby.work);
	kvfree(manager->standby.groups);
}

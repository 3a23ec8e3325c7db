// SPDX-License-Identifier: GPL-2.0
/* ServiceRecord: a registry in which programs say what they offer, and on which port. */

#include <linux/slab.h>

#include "mad/sa.h"

#define MAX_SERVICES 4096
#define INDEFINITE_LEASE U32_MAX

#define COMPONENT_ID IB_SA_COMP_MASK(0)
#define COMPONENT_GID IB_SA_COMP_MASK(1)
#define COMPONENT_PKEY IB_SA_COMP_MASK(2)
#define COMPONENT_LEASE IB_SA_COMP_MASK(4)
#define COMPONENT_KEY IB_SA_COMP_MASK(5)

struct service_record {
	__be64 id;
	union ib_gid gid;
	__be16 pkey;
	__be16 reserved;
	__be32 lease;			/* in seconds */
	u8 key[16];
	u8 name[64];
	u8 data[64];
};

static_assert(sizeof(struct service_record) == 176);

struct service {
	struct list_head node;
	struct service_record record;
	u64 expiry;			/* in jiffies, unless the lease is indefinite */
};

static void remove_service(struct softhca_manager *manager, struct service *service)
{
	list_del(&service->node);
	manager->sa.service_count--;
	kfree(service);
}

static bool has_lease(const struct service *service)
{
	return be32_to_cpu(service->record.lease) != INDEFINITE_LEASE;
}

/* Only a request can tell that a lease has ended, so no timer is needed. */
static void remove_expired(struct softhca_manager *manager)
{
	struct service *service, *next;
	u64 now = get_jiffies_64();

	list_for_each_entry_safe(service, next, &manager->sa.services, node) {
		if (has_lease(service) && time_after_eq64(now, service->expiry))
			remove_service(manager, service);
	}
}

/* A service is known by its id, its GID and its partition. */
static struct service *find_service(struct softhca_manager *manager,
				    const struct service_record *wanted)
{
	struct service *service;

	list_for_each_entry(service, &manager->sa.services, node) {
		const struct service_record *record = &service->record;

		if (record->id == wanted->id &&
		    !memcmp(&record->gid, &wanted->gid, sizeof(record->gid)) &&
		    !(be16_to_cpu(record->pkey ^ wanted->pkey) & 0x7fff))
			return service;
	}
	return NULL;
}

static void describe_service(const struct softhca_sa_query *query, const struct service *service,
			     struct service_record *record)
{
	*record = service->record;
	if (!query->has_sm_key)
		memset(record->key, 0, sizeof(record->key));
}

static bool is_in_partition(const struct softhca_port *port, const struct service_record *record)
{
	return port && softhca_port_in_partition(port, be16_to_cpu(record->pkey));
}

/* The record that a Set or Delete is about, with defaults filled in. Returns a status. */
static u16 read_request(const struct softhca_sa_query *query, struct service_record *record)
{
	if (!(query->mask & COMPONENT_ID) || !(query->mask & COMPONENT_GID))
		return SOFTHCA_SA_TOO_FEW_COMPONENTS;

	memcpy(record, query->template, sizeof(*record));
	if (!(query->mask & COMPONENT_PKEY))
		record->pkey = cpu_to_be16(IB_DEFAULT_PKEY_FULL);
	if (!(query->mask & COMPONENT_LEASE))
		record->lease = cpu_to_be32(INDEFINITE_LEASE);
	return is_in_partition(query->requester, record) ? 0 : SOFTHCA_SA_INVALID_REQUEST;
}

static u16 register_service(const struct softhca_sa_query *query, void *reply)
{
	struct service_record record;
	struct service *service;
	u16 status;

	status = read_request(query, &record);
	if (status)
		return status;
	if (!is_in_partition(softhca_slot_find_gid(query->manager, &record.gid), &record))
		return SOFTHCA_SA_INVALID_REQUEST;

	service = find_service(query->manager, &record);
	if (!service) {
		if (query->manager->sa.service_count == MAX_SERVICES)
			return SOFTHCA_SA_NO_RESOURCES;
		service = kmalloc(sizeof(*service), GFP_KERNEL);
		if (!service)
			return SOFTHCA_SA_NO_RESOURCES;
		list_add_tail(&service->node, &query->manager->sa.services);
		query->manager->sa.service_count++;
	}

	service->record = record;
	service->expiry = get_jiffies_64() + (u64)be32_to_cpu(record.lease) * HZ;
	describe_service(query, service, reply);
	return 0;
}

static u16 delete_service(const struct softhca_sa_query *query, void *reply)
{
	struct service_record record;
	struct service *service;
	u16 status;

	status = read_request(query, &record);
	if (status)
		return status;

	service = find_service(query->manager, &record);
	if (!service)
		return SOFTHCA_SA_NO_RECORDS;

	describe_service(query, service, reply);
	remove_service(query->manager, service);
	return 0;
}

static void list_services(struct softhca_sa_query *query)
{
	struct service_record record;
	struct service *service;

	list_for_each_entry(service, &query->manager->sa.services, node) {
		if (!is_in_partition(query->requester, &service->record) ||
		    !softhca_sa_matches(query, &service->record, 0))
			continue;

		describe_service(query, service, &record);
		softhca_sa_offer(query, &record, COMPONENT_KEY);
	}
}

void softhca_sa_remove_services(struct softhca_manager *manager, const struct softhca_port *port)
{
	struct service *service, *next;

	list_for_each_entry_safe(service, next, &manager->sa.services, node) {
		if (!port || service->record.gid.global.interface_id == port->guid)
			remove_service(manager, service);
	}
}

static const u16 service_components[] = {
	64, 128, 16, 16, 32, 128, 512,	/* ServiceID to ServiceName */
	[7 ... 22] = 8,			/* ServiceData8 */
	[23 ... 30] = 16,
	[31 ... 34] = 32,
	64, 64,
	0
};

const struct softhca_sa_table softhca_sa_registry = {
	.attribute = IB_SA_ATTR_SERVICE_REC,
	.size = sizeof(struct service_record),
	.components = service_components,
	.refresh = remove_expired,
	.list = list_services,
	.set = register_service,
	.delete = delete_service,
};

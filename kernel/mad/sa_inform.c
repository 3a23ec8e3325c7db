// SPDX-License-Identifier: GPL-2.0
/* InformInfo: subscriptions to traps, and the Reports that they bring. */

#include <linux/slab.h>
#include <rdma/ib_cache.h>

#include "mad/sa.h"

#define MAX_SUBSCRIPTIONS 1024
/* For each subscription, so that one whose owner has gone costs the others nothing. */
#define MAX_REPORTS 256
/* All that await an answer are on a list that is walked under the subnet lock. */
#define MAX_REPORTS_IN_ALL 16384
#define REPORT_TIMEOUT_MS 1000
#define REPORT_RETRIES 3

#define ANY_16 cpu_to_be16(U16_MAX)
#define PRODUCER_MASK GENMASK(23, 0)
#define QPN_SHIFT 8
#define RESPONSE_TIME_MASK 0x1f
#define NOTICE_GENERIC BIT(7)
/* In traps 64 to 67. */
#define DETAILS_GID_OFFSET 6

struct inform_info {
	union ib_gid gid;
	__be16 first_lid;
	__be16 last_lid;
	__be16 reserved;
	u8 generic;
	u8 subscribe;
	__be16 type;
	__be16 trap;			/* or, if not generic, DeviceID */
	__be32 qpn_response_time;
	__be32 producer;		/* or VendorID */
} __packed;

struct inform_record {
	union ib_gid subscriber;
	__be16 enumeration;
	u8 reserved[6];
	struct inform_info info;
	u8 padding[4];
} __packed;

/* A trap's 64 bytes, and what the SA adds to them. */
struct notice {
	struct ib_mad_notice_attr trap;
	union ib_gid issuer;
};

static_assert(sizeof(struct inform_record) == 64 && sizeof(struct notice) == 80);

struct subscription {
	struct list_head node;		/* empty once it has ended */
	struct softhca_manager *manager;
	const struct softhca_port *port;
	struct softhca_mad_address address;
	struct inform_info info;
	u16 enumeration;
	bool trusted;
	unsigned int reports;		/* posted; the last one frees an ended subscription */
};

static void free_if_unused(struct subscription *subscription)
{
	if (!list_empty(&subscription->node) || subscription->reports)
		return;

	subscription->manager->sa.subscription_count--;
	kfree(subscription);
}

static void end_subscription(struct subscription *subscription)
{
	list_del_init(&subscription->node);
	free_if_unused(subscription);
}

void softhca_sa_end_subscriptions(struct softhca_manager *manager, const struct softhca_port *port)
{
	struct subscription *subscription, *next;

	list_for_each_entry_safe(subscription, next, &manager->sa.subscriptions, node) {
		if (!port || subscription->port == port)
			end_subscription(subscription);
	}
}

static bool same_filter(const struct inform_info *a, const struct inform_info *b)
{
	return !memcmp(a, b, offsetof(struct inform_info, reserved)) &&
	       a->generic == b->generic && a->type == b->type && a->trap == b->trap &&
	       !(be32_to_cpu(a->producer ^ b->producer) & PRODUCER_MASK);
}

static struct subscription *find_subscription(const struct softhca_port *port, u32 qpn,
					      const struct inform_info *info)
{
	struct subscription *subscription;

	list_for_each_entry(subscription, &softhca_manager_of(port)->sa.subscriptions, node) {
		if (subscription->port == port && subscription->address.qpn == qpn &&
		    same_filter(&subscription->info, info))
			return subscription;
	}
	return NULL;
}

/* These traps show keys, so IBA gives them only to those who have the SM_Key. */
static bool is_security_trap(__be16 number)
{
	return be16_to_cpu(number) >= 256 && be16_to_cpu(number) <= 259;
}

static u16 subscribe(const struct softhca_sa_query *query, const struct inform_info *info)
{
	struct softhca_manager *manager = query->manager;
	struct subscription *subscription;

	if (info->generic && is_security_trap(info->trap) && !query->has_sm_key)
		return SOFTHCA_SA_INVALID_REQUEST;

	subscription = find_subscription(query->requester, query->from->qpn, info);
	if (!subscription) {
		if (manager->sa.subscription_count == MAX_SUBSCRIPTIONS)
			return SOFTHCA_SA_NO_RESOURCES;
		subscription = kzalloc(sizeof(*subscription), GFP_KERNEL);
		if (!subscription)
			return SOFTHCA_SA_NO_RESOURCES;
		subscription->manager = manager;
		subscription->port = query->requester;
		subscription->enumeration = manager->sa.next_enumeration++;
		list_add_tail(&subscription->node, &manager->sa.subscriptions);
		manager->sa.subscription_count++;
	}

	subscription->address = *query->from;
	subscription->info = *info;
	subscription->trusted = query->has_sm_key;
	return 0;
}

/* The request names the QP that subscribed, which need not be the one that sends it. */
static u16 unsubscribe(const struct softhca_sa_query *query, const struct inform_info *info)
{
	u32 qpn = be32_to_cpu(info->qpn_response_time) >> QPN_SHIFT ?: query->from->qpn;
	struct subscription *subscription = find_subscription(query->requester, qpn, info);

	if (!subscription)
		return SOFTHCA_SA_INVALID_REQUEST;

	end_subscription(subscription);
	return 0;
}

static u16 set_inform_info(const struct softhca_sa_query *query, void *reply)
{
	const struct inform_info *info = query->template;

	if (!query->requester || info->subscribe > 1 || info->generic > 1)
		return SOFTHCA_SA_INVALID_REQUEST;

	memcpy(reply, info, sizeof(*info));
	return info->subscribe ? subscribe(query, info) : unsubscribe(query, info);
}

static void list_subscriptions(struct softhca_sa_query *query)
{
	struct subscription *subscription;
	union ib_gid gid;

	list_for_each_entry(subscription, &query->manager->sa.subscriptions, node) {
		u32 time = be32_to_cpu(subscription->info.qpn_response_time) & RESPONSE_TIME_MASK;
		u32 qpn = query->has_sm_key ? subscription->address.qpn : 0;
		struct inform_record record = {
			.enumeration = cpu_to_be16(subscription->enumeration),
			.info = subscription->info,
		};

		softhca_port_gid(subscription->port, 0, &gid);
		record.subscriber = gid;
		record.info.qpn_response_time = cpu_to_be32(qpn << QPN_SHIFT | time);
		softhca_sa_offer(query, &record, 0);
	}
}

static bool selects_port(const struct inform_info *info, const struct softhca_port *port)
{
	u16 first = be16_to_cpu(info->first_lid), last = be16_to_cpu(info->last_lid) ?: first;
	union ib_gid gid = info->gid;

	if (!rdma_is_zero_gid(&gid))
		return gid.global.interface_id == port->guid;
	return info->first_lid == ANY_16 || (port->lid >= first && port->lid <= last);
}

static bool selects_trap(const struct inform_info *info, const struct ib_mad_notice_attr *trap)
{
	u32 producer = be32_to_cpu(info->producer) & PRODUCER_MASK;

	return info->generic == !!(trap->generic_type & NOTICE_GENERIC) &&
	       (info->type == ANY_16 ||
		be16_to_cpu(info->type) == (trap->generic_type & ~NOTICE_GENERIC)) &&
	       (info->trap == ANY_16 || info->trap == trap->trap_num) &&
	       (producer == PRODUCER_MASK ||
		producer == (trap->prod_type_msb << 16 | be16_to_cpu(trap->prod_type_lsb)));
}

static void report_done(struct softhca_mad_buffer *buffer, int status,
			const struct ib_mad *response)
{
	struct subscription *subscription = buffer->context;

	softhca_mad_free(buffer);
	subscription->reports--;
	subscription->manager->sa.reports--;
	free_if_unused(subscription);
}

static void send_report(struct subscription *subscription, const struct notice *notice)
{
	struct softhca_mad_buffer *buffer = ERR_PTR(-ENOBUFS), *bad;
	struct softhca_manager *manager = subscription->manager;
	struct ib_sa_mad *mad;

	if (subscription->reports < MAX_REPORTS && manager->sa.reports < MAX_REPORTS_IN_ALL)
		buffer = softhca_mad_create(softhca_sm_port(manager));
	if (IS_ERR(buffer)) {
		softhca_mad_count(manager, SOFTHCA_MAD_DROP_OVERLOAD);
		return;
	}

	buffer->to = subscription->address;
	buffer->timeout_ms = REPORT_TIMEOUT_MS;
	buffer->retries = REPORT_RETRIES;
	buffer->done = report_done;
	buffer->context = subscription;

	mad = buffer->mad;
	softhca_sa_start_request(mad, IB_MGMT_METHOD_REPORT, IB_SA_ATTR_NOTICE);
	mad->sa_hdr.attr_offset = cpu_to_be16(sizeof(*notice) / 8);
	memcpy(mad->data, notice, sizeof(*notice));

	if (softhca_mad_post(buffer, &bad)) {
		softhca_mad_free(buffer);
		return;
	}
	subscription->reports++;
	manager->sa.reports++;
}

/*
 * Subscribers hear only of what they could talk to: the group's partition if
 * @pkey is not 0, or else the port @about.
 */
static void report(const struct ib_mad_notice_attr *trap, const struct softhca_port *issuer,
		   const struct softhca_port *about, u16 pkey)
{
	struct notice notice = { .trap = *trap };
	struct subscription *subscription;

	softhca_port_gid(issuer, 0, &notice.issuer);
	list_for_each_entry(subscription, &softhca_manager_of(issuer)->sa.subscriptions, node) {
		const struct softhca_port *port = subscription->port;

		if (!selects_trap(&subscription->info, trap) ||
		    (is_security_trap(trap->trap_num) && !subscription->trusted))
			continue;
		if (!selects_port(&subscription->info, issuer) &&
		    !selects_port(&subscription->info, about))
			continue;
		if (pkey ? softhca_port_in_partition(port, pkey) :
			   port == about || softhca_shared_pkey(port, about, 0))
			send_report(subscription, &notice);
	}
}

void softhca_sa_report_trap(const struct softhca_port *issuer,
			    const struct ib_mad_notice_attr *trap)
{
	report(trap, issuer, issuer, 0);
}

static void report_gid(enum softhca_sa_event event, const union ib_gid *gid,
		       const struct softhca_port *about, u16 pkey)
{
	const struct softhca_port *own = softhca_sm_port(softhca_manager_of(about));
	struct ib_mad_notice_attr trap = {
		.generic_type = IB_NOTICE_TYPE_SM,
		.prod_type_lsb = IB_NOTICE_PROD_CLASS_MGR,
		.trap_num = cpu_to_be16(event),
		.issuer_lid = cpu_to_be16(own->lid),
	};

	memcpy(trap.details.raw_data.details + DETAILS_GID_OFFSET, gid, sizeof(*gid));
	report(&trap, own, about, pkey);
}

void softhca_sa_report_port(enum softhca_sa_event event, const struct softhca_port *port)
{
	union ib_gid gid;

	softhca_port_gid(port, 0, &gid);
	report_gid(event, &gid, port, 0);
}

void softhca_sa_report_group(struct softhca_manager *manager, enum softhca_sa_event event,
			     const union ib_gid *mgid, u16 pkey)
{
	report_gid(event, mgid, softhca_sm_port(manager), pkey);
}

const struct softhca_sa_table softhca_sa_inform_info = {
	.attribute = IB_SA_ATTR_INFORM_INFO,
	.size = ALIGN(sizeof(struct inform_info), 8),
	.set = set_inform_info,
};

static const u16 subscription_components[] = {
	128, 16, 48,			/* SubscriberGID, Enum, reserved */
	128, 16, 16, 16, 8, 8,		/* GID to Subscribe */
	16, 16, 24, 3, 5, 8, 24,	/* Type to ProducerType */
	0
};

const struct softhca_sa_table softhca_sa_subscriptions = {
	.attribute = IB_SA_ATTR_INFORM_INFO_REC,
	.size = sizeof(struct inform_record),
	.components = subscription_components,
	.list = list_subscriptions,
};

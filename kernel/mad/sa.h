/* SPDX-License-Identifier: GPL-2.0 */
/* The built-in subnet administrator. All of it needs the subnet lock. */
#ifndef SOFTHCA_MAD_SA_H
#define SOFTHCA_MAD_SA_H

#include <rdma/ib_sa.h>

#include "mad/send.h"
#include "mad/slots.h"

enum softhca_sa_status {
	SOFTHCA_SA_NO_RESOURCES = 1 << 8,
	SOFTHCA_SA_INVALID_REQUEST = 2 << 8,
	SOFTHCA_SA_NO_RECORDS = 3 << 8,
	SOFTHCA_SA_TOO_MANY_RECORDS = 4 << 8,
	SOFTHCA_SA_INVALID_GID = 5 << 8,
	SOFTHCA_SA_TOO_FEW_COMPONENTS = 6 << 8,
};

/* PacketLifeTime: 4.096 us * 2^16, about a quarter of a second. */
#define SOFTHCA_PACKET_LIFETIME 16

/* The first component of every record that describes a port or a node. */
#define SOFTHCA_SA_COMPONENT_LID IB_SA_COMP_MASK(0)

struct softhca_sa_query {
	struct softhca_manager *manager;
	const struct softhca_sa_table *table;
	const struct softhca_mad_address *from;
	const struct softhca_port *requester;	/* NULL if it has gone meanwhile */
	const void *template;
	ib_sa_comp_mask mask;		/* the components of @template that count */
	u32 modifier;
	bool has_sm_key;
	/* Records beyond @room are only counted. */
	void *records;
	u32 room;
	u32 count;
};

/* One kind of record. */
struct softhca_sa_table {
	u16 attribute;
	u16 size;			/* a multiple of 8 */
	/* The width of each component in bits, then 0. */
	const u16 *components;
	/* Optional. Drops stale records, after which each ->list() finds the same. */
	void (*refresh)(struct softhca_manager *manager);
	/* Pass candidates to softhca_sa_offer(). NULL if the attribute can only be set. */
	void (*list)(struct softhca_sa_query *query);
	/* Optional. Each returns a status, and on success fills in @reply. */
	u16 (*set)(const struct softhca_sa_query *query, void *reply);
	u16 (*delete)(const struct softhca_sa_query *query, void *reply);
};

extern const struct softhca_sa_table softhca_sa_nodes;
extern const struct softhca_sa_table softhca_sa_ports;
extern const struct softhca_sa_table softhca_sa_paths;
extern const struct softhca_sa_table softhca_sa_members;
extern const struct softhca_sa_table softhca_sa_links;
extern const struct softhca_sa_table softhca_sa_switches;
extern const struct softhca_sa_table softhca_sa_managers;
extern const struct softhca_sa_table softhca_sa_guids;
extern const struct softhca_sa_table softhca_sa_pkeys;
extern const struct softhca_sa_table softhca_sa_sl_to_vl;
extern const struct softhca_sa_table softhca_sa_vl_arbitration;
extern const struct softhca_sa_table softhca_sa_linear_routes;
extern const struct softhca_sa_table softhca_sa_multicast_routes;
extern const struct softhca_sa_table softhca_sa_registry;
extern const struct softhca_sa_table softhca_sa_inform_info;
extern const struct softhca_sa_table softhca_sa_subscriptions;

void softhca_sa_receive(struct softhca_manager *manager, const struct softhca_mad_address *from,
			const struct ib_sa_mad *mad);

/* Whether @record equals the template in the query's components, but for @except. */
bool softhca_sa_matches(const struct softhca_sa_query *query, const void *record,
			ib_sa_comp_mask except);
/* Add @record to the result if it matches; the caller has checked @except. */
void softhca_sa_offer(struct softhca_sa_query *query, const void *record,
		      ib_sa_comp_mask except);

/* Whether the query names no LID, or any one of @port's. */
bool softhca_sa_lid_matches(const struct softhca_sa_query *query, const struct softhca_port *port);
/* The first such port whose link is up, from @slot on. */
struct softhca_port *softhca_sa_next_port(const struct softhca_sa_query *query,
					  unsigned int slot);

#define softhca_sa_for_each_port(query, port)			\
	for (port = softhca_sa_next_port(query, 0); port;	\
	     port = softhca_sa_next_port(query, softhca_slot_of(port) + 1))

/* Fill in the header of a zeroed MAD. */
void softhca_sa_start_request(struct ib_sa_mad *mad, u8 method, u16 attribute);

/* How paths and groups both state their MTU, rate and packet lifetime. */
enum softhca_sa_quantity {
	SOFTHCA_SA_MTU,
	SOFTHCA_SA_RATE,
	SOFTHCA_SA_LIFETIME,
	SOFTHCA_SA_QUANTITIES
};

/* Each byte is a selector in two bits and a value in six. */
struct softhca_sa_service {
	u8 value[SOFTHCA_SA_QUANTITIES];
};

/* Set @service to the most that any link could give. */
void softhca_sa_service_init(struct softhca_sa_service *service);
/* Lower it to what @port can do. */
void softhca_sa_service_limit(struct softhca_sa_service *service,
			      const struct softhca_port *port);
/* Lower it as little as satisfies @wanted. Fails if that is impossible. */
bool softhca_sa_service_select(struct softhca_sa_service *service,
			       const struct softhca_sa_service *wanted);
/* The byte @wanted if the query has both of its @components, else "the best". */
u8 softhca_sa_wanted(const struct softhca_sa_query *query, ib_sa_comp_mask components,
		     u8 wanted);

/* The traps that the SA itself issues, by number. */
enum softhca_sa_event {
	SOFTHCA_SA_PORT_IN_SERVICE = 64,
	SOFTHCA_SA_PORT_OUT_OF_SERVICE,
	SOFTHCA_SA_GROUP_CREATED,
	SOFTHCA_SA_GROUP_DELETED,
};

/* Tell subscribers. */
void softhca_sa_report_port(enum softhca_sa_event event, const struct softhca_port *port);
void softhca_sa_report_group(struct softhca_manager *manager, enum softhca_sa_event event,
			     const union ib_gid *mgid, u16 pkey);
void softhca_sa_report_trap(const struct softhca_port *issuer,
			    const struct ib_mad_notice_attr *trap);

/* Those of @port, or all if that is NULL. */
void softhca_sa_end_subscriptions(struct softhca_manager *manager, const struct softhca_port *port);
void softhca_sa_remove_services(struct softhca_manager *manager, const struct softhca_port *port);

#endif /* SOFTHCA_MAD_SA_H */

/* SPDX-License-Identifier: GPL-2.0 */
/* The SA's multicast groups. Needs the subnet lock. */
#ifndef SOFTHCA_MAD_SA_MEMBERS_H
#define SOFTHCA_MAD_SA_MEMBERS_H

#include "mad/sa.h"

struct softhca_member_record {
	union ib_gid mgid;
	union ib_gid port_gid;
	__be32 qkey;
	__be16 mlid;
	u8 mtu;
	u8 traffic_class;
	__be16 pkey;
	u8 rate;
	u8 lifetime;
	__be32 sl_flow_hops;
	u8 scope_state;
	u8 proxy;
	u8 reserved[6];
};

static_assert(sizeof(struct softhca_member_record) == 56);

/* IPoIB's broadcast group: ff12:401b:<P_Key>::ffff:ffff, from RFC 4391. */
static inline union ib_gid softhca_broadcast_gid(u16 pkey)
{
	return (union ib_gid) { .global = {
		.subnet_prefix = cpu_to_be64(0xff12401b00000000ULL | (u64)pkey << 16),
		.interface_id = cpu_to_be64(U32_MAX),
	} };
}

/*
 * Start afresh, with the @count groups at @inherited, which have distinct MLIDs in
 * the switch's table, and with the broadcast group of the default partition.
 */
void softhca_sa_create_groups(struct softhca_manager *manager,
			      const struct softhca_member_record *inherited, unsigned int count);
void softhca_sa_remove_groups(struct softhca_manager *manager);
void softhca_sa_leave_groups(struct softhca_manager *manager, u8 slot);

#endif /* SOFTHCA_MAD_SA_MEMBERS_H */

/* SPDX-License-Identifier: GPL-2.0 */
/* The fabric as an HCA sees it: a port, cabled to the one switch. */
#ifndef SOFTHCA_FABRIC_FABRIC_H
#define SOFTHCA_FABRIC_FABRIC_H

#include "fabric/packet.h"

#define SOFTHCA_MAX_PORTS 128
#define SOFTHCA_PKEY_TABLE_LEN 32
/* One block of GUIDInfo. All entries but the first are empty. */
#define SOFTHCA_GID_TABLE_LEN 8
/* A locally administered OUI, which no vendor can own. */
#define SOFTHCA_VENDOR_ID 0x025348
#define SOFTHCA_PART_ID 1

struct softhca_port;
/* The engine's list of QPs to run. The fabric only hands it on. */
struct softhca_run;

struct softhca_port_ops {
	/*
	 * Take a packet. Called under rcu_read_lock(), with the @run given to
	 * softhca_fabric_send(), or NULL if the fabric held the packet.
	 */
	void (*receive)(void *owner, struct softhca_packet *packet,
			struct softhca_run *run);
	/* IB_EVENT_PORT_ACTIVE and the like. May not sleep. */
	void (*event)(void *owner, enum ib_event_type event);
};

/*
 * Traffic that bypasses the fabric must follow it all the same. Both are called
 * under the subnet lock, which the functions that create, plug, unplug and
 * destroy a port take, and on workqueues that are WQ_MEM_RECLAIM.
 */
struct softhca_bypass_ops {
	/* Some path may no longer be clear: stop using those. May sleep. */
	void (*recheck)(void);
	/* Report traffic through softhca_port_count_bypass(). May sleep. */
	void (*collect)(void);
};

enum softhca_path {
	SOFTHCA_PATH_CLEAR,
	SOFTHCA_PATH_BLOCKED,	/* a port state, route, MTU or partition */
	SOFTHCA_PATH_OBSERVED,	/* a fault rule or a capture needs packets */
};

int softhca_fabric_init(const struct softhca_bypass_ops *bypass);
void softhca_fabric_exit(void);

/* A port with a GUID, its link still down. Or an ERR_PTR(). */
struct softhca_port *softhca_port_create(const char *description,
					 const struct softhca_port_ops *ops,
					 void *owner);
/* Bring the link up. The built-in SM has made the port active on return. */
void softhca_port_plug(struct softhca_port *port);
/* Take the link down for good. No callback runs after this returns. */
void softhca_port_unplug(struct softhca_port *port);
void softhca_port_destroy(struct softhca_port *port);

/* Consumes @packet. Process context; may sleep, but only to allocate. */
void softhca_fabric_send(struct softhca_port *port,
			 struct softhca_packet *packet,
			 struct softhca_run *run);

/*
 * The owner of the port that @from reaches at @dlid, or NULL. Call it under
 * rcu_read_lock(), which keeps the owner alive.
 */
void *softhca_fabric_find(struct softhca_port *from, u16 dlid);
/* Whether packets of @pkey and @mtu bytes would get from @from to @to. */
enum softhca_path softhca_fabric_path(struct softhca_port *from,
				      struct softhca_port *to, u16 dlid,
				      u16 pkey, u32 mtu);

/* None of the rest sleeps. */
__be64 softhca_port_node_guid(const struct softhca_port *port);
/* The port's base LID with as many of @path_bits as its LMC allows. */
u16 softhca_port_lid(const struct softhca_port *port, u8 path_bits);
u8 softhca_port_path_bits(const struct softhca_port *port, u16 lid);
u32 softhca_port_mtu(const struct softhca_port *port);	/* active, in bytes */
int softhca_port_gid(const struct softhca_port *port, u32 index,
		     union ib_gid *gid);
/* 0, the invalid P_Key, if @index is out of range. */
u16 softhca_port_pkey(const struct softhca_port *port, u32 index);
/* The index of an entry that admits @pkey, or -ENOENT. */
int softhca_port_find_pkey(const struct softhca_port *port, u16 pkey);

/* The microseconds that the port's rules add to one page fault of a QP. */
u32 softhca_port_paging_delay(const struct softhca_port *port, u32 qp_num);

/* The same partition, of which at least one side is a full member. */
static inline bool softhca_pkey_match(u16 a, u16 b)
{
	return (a & 0x7fff) && !((a ^ b) & 0x7fff) && ((a | b) & 0x8000);
}

/* Count a packet that a QP refused, and trap if the SM wants to know. */
void softhca_port_bad_pkey(struct softhca_port *port,
			   const struct softhca_packet *packet);
void softhca_port_bad_qkey(struct softhca_port *port,
			   const struct softhca_packet *packet);
/* Count traffic that went from @from to @to without packets. */
void softhca_port_count_bypass(struct softhca_port *from,
			       struct softhca_port *to, u64 packets,
			       u64 payload_bytes);

#endif /* SOFTHCA_FABRIC_FABRIC_H */

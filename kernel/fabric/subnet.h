/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The fabric as its managers see it: one switch, whose port N is link N. Link 0
 * leads to the switch's own management port and is always up.
 *
 * The subnet lock guards every change. Forwarding and queries take no lock, so
 * what they read is written with WRITE_ONCE().
 */
#ifndef SOFTHCA_FABRIC_SUBNET_H
#define SOFTHCA_FABRIC_SUBNET_H

#include <linux/mutex.h>
#include <rdma/ib_mad.h>

#include "fabric/fabric.h"

#define SOFTHCA_LINKS (SOFTHCA_MAX_PORTS + 1)
#define SOFTHCA_MULTICAST_LID_BASE 0xc000U
#define SOFTHCA_UNICAST_LIDS SOFTHCA_MULTICAST_LID_BASE
#define SOFTHCA_MULTICAST_LIDS 4096U
#define SOFTHCA_NO_ROUTE 0xff
#define SOFTHCA_DEFAULT_GID_PREFIX 0xfe80000000000000ULL
#define SOFTHCA_VL_ARBITRATION_LEN 8
/* VLCap and OperationalVLs: VL0 to VL7. */
#define SOFTHCA_VL_CAP 4
#define SOFTHCA_PORT_CAPABILITIES2 (IB_PORT_LINK_WIDTH_2X_SUP | IB_PORT_LINK_SPEED_HDR_SUP)

/* An end counts what it sends; what it receives is what the other end sent. */
enum softhca_link_counter {
	SOFTHCA_LINK_BYTES,
	SOFTHCA_LINK_UNICAST,
	SOFTHCA_LINK_MULTICAST,
	SOFTHCA_LINK_XMIT_DISCARDS,
	SOFTHCA_LINK_RCV_ERRORS,
	SOFTHCA_LINK_RELAY_ERRORS,
	SOFTHCA_LINK_DOWNED,
	SOFTHCA_LINK_VL15_DROPPED,
	/* Why packets were counted above as discards or errors. */
	SOFTHCA_LINK_INACTIVE,
	SOFTHCA_LINK_OVER_MTU,
	SOFTHCA_LINK_CORRUPT,
	SOFTHCA_LINK_MALFORMED,
	SOFTHCA_LINK_BAD_DLID,
	SOFTHCA_LINK_BAD_VL,
	SOFTHCA_LINK_LOOPING,
	SOFTHCA_LINK_COUNTERS
};

enum softhca_side {
	SOFTHCA_SIDE_NODE,
	SOFTHCA_SIDE_SWITCH,
	SOFTHCA_SIDES
};

struct softhca_link_counters {
	u64 value[SOFTHCA_SIDES][SOFTHCA_LINK_COUNTERS];
};

/* The physical port at one end of a link. */
struct softhca_link_end {
	u8 state;			/* enum ib_port_state */
	u8 mtu;				/* enum ib_mtu: NeighborMTU */
	bool disabled;
	u8 widths_enabled;		/* of enum ib_port_width */
	u8 speeds_enabled;		/* of enum ib_port_speed */

	/* Kept for the SM to read back. Nothing queues, so nothing uses them. */
	struct_group(settings,
		u8 down_default;
		u8 operational_vls;
		u8 vl_high_limit;
		u8 stall_and_lifetime;
		u8 error_thresholds;
	);
	u8 vl_arbitration[2][SOFTHCA_VL_ARBITRATION_LEN * 2];
};

/* What a cable and its two ports can do at best. */
struct softhca_link_limits {
	u8 width;			/* enum ib_port_width */
	u8 speed;			/* enum ib_port_speed */
	u8 mtu;				/* enum ib_mtu */
};

struct softhca_link {
	struct softhca_port __rcu *port;	/* while plugged in */
	struct softhca_link_counters __percpu *counters;
	u8 number;
	bool taken;			/* by a port, plugged in or not */
	bool cut;
	struct softhca_link_limits limits;
	u8 width;			/* as last trained */
	u8 speed;
	struct softhca_link_end end[SOFTHCA_SIDES];
};

/* A port with an address: an HCA's, or port 0 of the switch. */
struct softhca_port {
	const struct softhca_port_ops *ops;
	void *owner;
	struct softhca_link *link;
	u16 lid;
	u8 lmc;
	u64 sl_to_vl;			/* SL 0 in the top four bits */
	u16 pkeys[SOFTHCA_PKEY_TABLE_LEN];

	__be64 guid;
	__be64 gid_prefix;
	u32 capabilities;
	u16 sm_lid;
	u8 sm_sl;
	u8 subnet_timeout;
	char description[IB_DEVICE_NODE_DESC_MAX];

	__be64 mkey;
	u8 mkey_protection;
	u16 mkey_lease;			/* in seconds; 0 is for ever */
	bool mkey_lease_running;
	unsigned long mkey_expiry;

	atomic_t mkey_violations;
	atomic_t pkey_violations;
	atomic_t qkey_violations;
};

struct softhca_switch {
	struct softhca_link links[SOFTHCA_LINKS];
	struct softhca_port port;
	u16 top_lid;			/* LinearFDBTop */
	u8 lifetime;
	bool port_state_changed;
	u8 routes[SOFTHCA_UNICAST_LIDS];
	/* A multicast LID with no port at all, or beyond these, is flooded. */
	unsigned long groups[SOFTHCA_MULTICAST_LIDS][BITS_TO_LONGS(SOFTHCA_LINKS)];
	u64 sl_to_vl[SOFTHCA_LINKS][SOFTHCA_LINKS];	/* by ingress, egress */
};

enum softhca_violation {
	SOFTHCA_BAD_PKEY,
	SOFTHCA_BAD_QKEY,
};

/* How the fabric reaches the management agents. */
struct softhca_manager_ops {
	/* These run under the subnet lock. */
	void (*link_changed)(struct softhca_link *link);
	void (*port_created)(struct softhca_port *port);
	void (*port_unplugged)(struct softhca_port *port);

	/* These run under rcu_read_lock(). */
	void (*receive)(struct softhca_packet *packet);
	void (*violation)(struct softhca_port *port, enum softhca_violation kind,
			  const struct softhca_packet *packet);
};

extern struct softhca_switch *softhca_switch;
extern struct mutex softhca_subnet_mutex;
extern const struct softhca_manager_ops __rcu *softhca_manager;

void softhca_subnet_lock(void);
/* Has bypassing traffic rechecked first, if a path changed under the lock. */
void softhca_subnet_unlock(void);
void softhca_subnet_paths_changed(void);
/* Bring the link counters up to date with bypassing traffic. */
void softhca_subnet_collect(void);
/* No callback of the old manager runs after this returns. */
void softhca_subnet_set_manager(const struct softhca_manager_ops *ops);

#define softhca_subnet_locked(pointer) \
	rcu_dereference_protected(pointer, lockdep_is_held(&softhca_subnet_mutex))

/* The port plugged into link @number, or NULL. Needs the subnet lock. */
static inline struct softhca_port *softhca_subnet_port(unsigned int number)
{
	return softhca_subnet_locked(softhca_switch->links[number].port);
}

/* The first port whose link is up, from link @number on. */
struct softhca_port *softhca_subnet_next_port(unsigned int number);
/* The port that has @lid and whose link is up, or NULL. */
struct softhca_port *softhca_subnet_find_lid(u16 lid);

#define softhca_for_each_port(port)			\
	for (port = softhca_subnet_next_port(0); port;	\
	     port = softhca_subnet_next_port(port->link->number + 1))

/*
 * Carry on a packet that softhca_fabric_send() has taken in, or a copy of one.
 * Its sender may be gone. Same context as softhca_fabric_send().
 */
void softhca_fabric_forward(struct softhca_packet *packet,
			    struct softhca_run *run);
void softhca_switch_set_route(u16 lid, u8 link);

void softhca_port_init(struct softhca_port *port, struct softhca_link *link,
		       u64 serial, const char *description);
void softhca_port_event(struct softhca_port *port, enum ib_event_type event);
/* These three need the subnet lock, and raise events for what they change. */
void softhca_port_set_address(struct softhca_port *port, __be64 gid_prefix,
			      u16 lid, u8 lmc);
void softhca_port_set_sm(struct softhca_port *port, u16 lid, u8 sl);
void softhca_port_set_pkeys(struct softhca_port *port, const u16 *pkeys);

static inline bool softhca_port_is_switch(const struct softhca_port *port)
{
	return !port->link->number;
}

static inline bool softhca_port_has_lid(const struct softhca_port *port, u16 lid)
{
	u16 base = READ_ONCE(port->lid);

	return base && !((base ^ lid) >> READ_ONCE(port->lmc));
}

/* As a full or a limited member. */
static inline bool softhca_port_in_partition(const struct softhca_port *port, u16 pkey)
{
	return softhca_port_find_pkey(port, pkey | 0x8000) >= 0;
}

static inline enum ib_port_state softhca_port_state(const struct softhca_port *port)
{
	return READ_ONCE(port->link->end[SOFTHCA_SIDE_NODE].state);
}

#endif /* SOFTHCA_FABRIC_SUBNET_H */

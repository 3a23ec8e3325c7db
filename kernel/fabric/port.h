/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A port. An end port has addresses: it is a CA's, or port 0 of a switch, which
 * has no cable and is always active. A switch's other ports only forward.
 */
#ifndef SOFTHCA_FABRIC_PORT_H
#define SOFTHCA_FABRIC_PORT_H

#include "fabric/subnet.h"

#define SOFTHCA_PKEY_TABLE_LEN 32
/* One block of GUIDInfo. All entries but the first are empty. */
#define SOFTHCA_GID_TABLE_LEN 8
#define SOFTHCA_DEFAULT_GID_PREFIX 0xfe80000000000000ULL
#define SOFTHCA_VL_ARBITRATION_LEN 8
/* VLCap and OperationalVLs: VL0 to VL7. */
#define SOFTHCA_VL_CAP 4
#define SOFTHCA_PORT_CAPABILITIES2 \
	(IB_PORT_LINK_WIDTH_2X_SUP | IB_PORT_LINK_SPEED_HDR_SUP | IB_PORT_LINK_SPEED_NDR_SUP)

struct softhca_cable;
struct softhca_egress;
struct softhca_rules;
struct softhca_traps;

/* What a port can do at best. */
struct softhca_port_limits {
	u8 width;			/* enum ib_port_width */
	u8 speed;			/* enum ib_port_speed */
	u8 mtu;				/* enum ib_mtu */
};

/* What an SM sets of a port's link. */
struct softhca_port_link {
	u8 state;			/* enum ib_port_state */
	u8 mtu;				/* enum ib_mtu: NeighborMTU */
	bool disabled;
	u8 widths_enabled;		/* of enum ib_port_width */
	u8 speeds_enabled;		/* of enum ib_port_speed */
	bool enforces_inbound;		/* its partitions; these two are for a switch */
	bool enforces_outbound;

	/* Kept for the SM to read back. Only a timed link uses one of them: the high limit. */
	struct_group(settings,
		u8 down_default;
		u8 operational_vls;
		u8 vl_high_limit;
		u8 stall_and_lifetime;
		u8 error_thresholds;
	);
};

struct softhca_port {
	struct softhca_node *node;
	struct softhca_cable __rcu *cable;
	struct softhca_egress *egress;	/* of kernel/timing, while its link is timed */
	u8 number;
	u8 lmc;
	u16 lid;
	unsigned int watchers;		/* its rules, and each capture of it */
	struct softhca_port_link link;
	/* SL 0 is in the top four bits. A switch has a table for each ingress port, once set. */
	u64 sl_to_vl;
	u64 *sl_to_vl_by_ingress;
	u16 pkeys[SOFTHCA_PKEY_TABLE_LEN];

	bool cut;			/* its cable is pulled */
	struct softhca_port_limits limits;
	u8 width;			/* as last trained */
	u8 speed;
	u8 vl_arbitration[2][SOFTHCA_VL_ARBITRATION_LEN * 2];
	struct softhca_rules *rules;	/* of kernel/faults */
	struct softhca_traps *traps;	/* of kernel/mad */
	/* softhca_port_counters() adds what its cable has carried. */
	atomic64_t counters[SOFTHCA_PORT_COUNTERS];

	/* Only an end port uses the rest. */
	__be64 guid;
	__be64 gid_prefix;
	u32 capabilities;
	u16 sm_lid;
	u8 sm_sl;
	u8 subnet_timeout;

	__be64 mkey;
	u8 mkey_protection;
	bool mkey_lease_running;
	u16 mkey_lease;			/* in seconds; 0 is for ever */
	unsigned long mkey_expiry;

	atomic_t mkey_violations;
	atomic_t pkey_violations;
	atomic_t qkey_violations;
};

/* As at power-on. */
void softhca_port_init(struct softhca_port *port, struct softhca_node *node, u8 number);
void softhca_port_reset_link(struct softhca_port *port);
/* Enable every width and speed that the limits allow. */
void softhca_port_enable_all(struct softhca_port *port);

/* These need the subnet lock, and raise events for what they change. */
void softhca_port_event(struct softhca_port *port, enum ib_event_type event);
void softhca_port_set_state(struct softhca_port *port, enum ib_port_state state);
void softhca_port_set_mtu(struct softhca_port *port, enum ib_mtu mtu);
void softhca_port_set_address(struct softhca_port *port, __be64 gid_prefix, u16 lid, u8 lmc);
void softhca_port_set_sm(struct softhca_port *port, u16 lid, u8 sl);
void softhca_port_set_pkeys(struct softhca_port *port, const u16 *pkeys);
void softhca_port_set_enforcement(struct softhca_port *port, bool inbound, bool outbound);
int softhca_port_set_sl_to_vl(struct softhca_port *port, u8 ingress, u64 table);

/* None of the rest sleeps or needs a lock. */

static inline enum ib_port_state softhca_port_state(const struct softhca_port *port)
{
	return READ_ONCE(port->link.state);
}

static inline bool softhca_port_is_up(const struct softhca_port *port)
{
	return softhca_port_state(port) != IB_PORT_DOWN;
}

/* The active MTU, in bytes. */
static inline u32 softhca_port_mtu(const struct softhca_port *port)
{
	return 128U << READ_ONCE(port->link.mtu);
}

static inline bool softhca_port_has_lid(const struct softhca_port *port, u16 lid)
{
	u16 base = READ_ONCE(port->lid);

	return base && !((base ^ lid) >> READ_ONCE(port->lmc));
}

static inline u8 softhca_port_path_bits(const struct softhca_port *port, u16 lid)
{
	return lid & (BIT(READ_ONCE(port->lmc)) - 1);
}

/* The port's base LID with as many of @path_bits as its LMC allows. */
static inline u16 softhca_port_lid(const struct softhca_port *port, u8 path_bits)
{
	return READ_ONCE(port->lid) | softhca_port_path_bits(port, path_bits);
}

/* 0, the invalid P_Key, if @index is out of range. */
static inline u16 softhca_port_pkey(const struct softhca_port *port, u32 index)
{
	return index < SOFTHCA_PKEY_TABLE_LEN ? READ_ONCE(port->pkeys[index]) : 0;
}

/* The same partition, of which at least one side is a full member. */
static inline bool softhca_pkey_match(u16 a, u16 b)
{
	return (a & 0x7fff) && !((a ^ b) & 0x7fff) && ((a | b) & 0x8000);
}

/* The index of an entry that admits @pkey, or -ENOENT. */
int softhca_port_find_pkey(const struct softhca_port *port, u16 pkey);

/* As a full or a limited member. */
static inline bool softhca_port_in_partition(const struct softhca_port *port, u16 pkey)
{
	return softhca_port_find_pkey(port, pkey | 0x8000) >= 0;
}

static inline u64 softhca_port_sl_to_vl(const struct softhca_port *port, u8 ingress)
{
	/* Pairs with softhca_port_set_sl_to_vl(). */
	const u64 *tables = smp_load_acquire(&port->sl_to_vl_by_ingress);

	return tables ? READ_ONCE(tables[ingress]) : READ_ONCE(port->sl_to_vl);
}

int softhca_port_gid(const struct softhca_port *port, u32 index, union ib_gid *gid);
bool softhca_port_has_gid(const struct softhca_port *port, const union ib_gid *gid);

/* Masks of what the limits allow. */
u8 softhca_port_widths(const struct softhca_port *port);
u8 softhca_port_speeds(const struct softhca_port *port);
/* The widest among a mask of widths. */
u8 softhca_widest(u8 widths);
bool softhca_port_limits_are_valid(const struct softhca_port_limits *limits);
/* The trained rate in units of 0.5 Gb/s. */
unsigned int softhca_port_rate(const struct softhca_port *port);
enum ib_port_phys_state softhca_port_phys_state(const struct softhca_port *port);

static inline void softhca_port_count(struct softhca_port *port,
				      enum softhca_port_counter counter, u64 amount)
{
	atomic64_add(amount, &port->counters[counter]);
}

/* Count lost packets under @counter, and under the @detail that says why. */
static inline void softhca_port_count_loss(struct softhca_port *port,
					   enum softhca_port_counter counter,
					   enum softhca_port_counter detail, u32 packets)
{
	softhca_port_count(port, counter, packets);
	softhca_port_count(port, detail, packets);
}

/* Count a packet that a QP refused, and trap if the SM wants to know. */
void softhca_port_violation(struct softhca_port *port, enum softhca_violation kind,
			    const struct softhca_packet *packet);
/* The microseconds that the port's rules add to one page fault of a QP. */
u32 softhca_port_paging_delay(struct softhca_port *port, u32 qp_num);

#endif /* SOFTHCA_FABRIC_PORT_H */

/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The subnet: a graph of nodes, whose ports are joined by cables.
 *
 * Its lock guards every change to them. Forwarding and queries take no lock, so what
 * they read is written with WRITE_ONCE(). They follow cables inside a read section of
 * the subnet's SRCU, and a node or a cable is freed only after those have ended.
 */
#ifndef SOFTHCA_FABRIC_SUBNET_H
#define SOFTHCA_FABRIC_SUBNET_H

#include <linux/mutex.h>
#include <linux/srcu.h>
#include <linux/xarray.h>

#include "fabric/packet.h"

struct softhca_faults;
struct softhca_manager;
struct softhca_node;
struct softhca_timing;
struct softhca_transit;

/* How the fabric reaches the HCAs as a whole. Each may sleep. */
struct softhca_host_ops {
	/*
	 * Traffic that bypasses the fabric must follow it all the same. These two are
	 * called under the subnet lock, and on workqueues that are WQ_MEM_RECLAIM.
	 */
	void (*recheck)(void);		/* some path may no longer be clear */
	void (*collect)(void);		/* call softhca_fabric_count() for that traffic */
	void (*run)(struct softhca_run *run);
};

enum softhca_violation {
	SOFTHCA_BAD_PKEY,
	SOFTHCA_BAD_QKEY,
};

/* How it reaches the management agents. */
struct softhca_manager_ops {
	/* These run under the subnet lock. */
	void (*link_changed)(struct softhca_port *port);
	void (*node_removed)(struct softhca_node *node);

	/* These do not sleep. The first consumes a packet for a node that is no HCA. */
	void (*receive)(struct softhca_port *port, struct softhca_packet *packet,
			struct softhca_run *run);
	void (*violation)(struct softhca_port *port, enum softhca_violation kind,
			  const struct softhca_packet *packet);
};

/* How it reaches fault rules and captures. */
struct softhca_watch_ops {
	/*
	 * Consume a packet that leaves @from and is bound for @to, of which one may be
	 * NULL, and add to @transit whatever is to go on. @entering: the packet is at the
	 * start of its way through this host, and these are the end ports.
	 */
	void (*watch)(struct softhca_packet *packet, struct softhca_port *from,
		      struct softhca_port *to, bool entering, struct softhca_transit *transit);
	/* The microseconds that an end port's rules add to one page fault of a QP. */
	u32 (*paging_delay)(struct softhca_port *port, u32 qp_num);
	/* Under the subnet lock. */
	void (*node_removed)(struct softhca_node *node);
};

/* How it reaches the ports that are timed. */
struct softhca_timing_ops {
	/* Consume a packet that is about to cross a cable. False if that takes no time after all. */
	bool (*take)(struct softhca_packet *packet, struct softhca_transit *transit);
	/* Under the subnet lock. */
	void (*disconnected)(struct softhca_port *port);
};

struct softhca_subnet {
	struct srcu_struct srcu;
	bool wire;			/* every packet is encoded and decoded */
	unsigned int watchers;		/* sets of rules and captures, on any port */
	unsigned int global_watchers;	/* those of them that watch every end port */
	unsigned int switches;

	/* These are set before there is a node. */
	const struct softhca_host_ops *host;
	const struct softhca_manager_ops *manager_ops;
	struct softhca_manager *manager;
	const struct softhca_watch_ops *watch_ops;
	struct softhca_faults *faults;
	const struct softhca_timing_ops *timing_ops;
	struct softhca_timing *timing;

	struct mutex lock ____cacheline_aligned;
	struct xarray nodes;		/* in the order of their creation */
	u32 next_id;
	bool paths_changed;
};

int softhca_subnet_init(struct softhca_subnet *subnet, const struct softhca_host_ops *host,
			bool wire);
/* Once it has no node. */
void softhca_subnet_cleanup(struct softhca_subnet *subnet);

static inline void softhca_subnet_lock(struct softhca_subnet *subnet)
{
	mutex_lock(&subnet->lock);
}

/* Take bypassing traffic off the paths that were blocked under the lock. Unlocking does so too. */
void softhca_subnet_recheck(struct softhca_subnet *subnet);
void softhca_subnet_unlock(struct softhca_subnet *subnet);
/* Call it under the lock, before a change that may block a path or move it. */
void softhca_subnet_change_paths(struct softhca_subnet *subnet);

#define softhca_for_each_node(subnet, id, node) xa_for_each(&(subnet)->nodes, id, node)

#endif /* SOFTHCA_FABRIC_SUBNET_H */

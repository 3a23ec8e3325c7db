/* SPDX-License-Identifier: GPL-2.0 */
/* The state of a subnet's management. The subnet lock guards all that has no lock of its own. */
#ifndef SOFTHCA_MAD_MANAGER_H
#define SOFTHCA_MAD_MANAGER_H

#include <linux/workqueue.h>

#include "fabric/cable.h"
#include "fabric/tables.h"

/* The built-in SM knows an end port by its slot: the switch port that leads to it. */
#define SOFTHCA_SLOTS (SOFTHCA_MAX_NODE_PORTS + 1)

/* Each is a control file. */
enum softhca_mad_counter {
	SOFTHCA_MAD_SENT,
	SOFTHCA_MAD_RECEIVED,
	SOFTHCA_MAD_REFUSED,
	SOFTHCA_MAD_RETRIES,
	SOFTHCA_MAD_TIMEOUTS,
	SOFTHCA_MAD_BUFFERS_CHANGED,
	SOFTHCA_MAD_RMPP_ABORTS,
	SOFTHCA_MAD_TRAPS_SENT,
	SOFTHCA_MAD_TRAPS_REPRESSED,
	SOFTHCA_MAD_DROP_MALFORMED,
	SOFTHCA_MAD_DROP_UNEXPECTED,
	SOFTHCA_MAD_DROP_OVERLOAD,
	SOFTHCA_MAD_COUNTERS
};

struct softhca_member_record;

struct softhca_manager {
	struct softhca_subnet *subnet;
	struct workqueue_struct *wq;	/* ordered; all the work below runs on it */
	atomic64_t counters[SOFTHCA_MAD_COUNTERS];

	struct {
		struct list_head posted;
		struct delayed_work work;
		unsigned int rmpp_buffers;
		size_t rmpp_bytes;
		u32 last_tid;
		/* While a MAD from the inbox is dealt with: it, and the run that replies join. */
		struct softhca_packet *request;
		struct softhca_run *run;
	} sends;

	/* MADs for nodes that are no HCA. */
	struct {
		spinlock_t lock;	/* guards the next two, which are by QP */
		struct list_head packets[2];
		unsigned int uncredited[2];
		struct work_struct work;
	} inbox;

	struct {
		spinlock_t lock;	/* guards the list, and what is raised of each port */
		struct list_head raised;
		struct work_struct work;
	} traps;

	struct {
		bool enabled;
		bool master;
		struct softhca_node *home;	/* the switch, if there is only one */
		u16 last_lid;
		/* The ports that subscribers take to be in service. */
		DECLARE_BITMAP(in_service, SOFTHCA_SLOTS);
	} sm;

	/* What the built-in SM learns while another is master. */
	struct {
		struct softhca_member_record *groups;
		unsigned int group_count;
		unsigned int queries_posted;
		bool ask_again;
		struct delayed_work work;
	} standby;

	struct {
		struct list_head groups;
		DECLARE_BITMAP(rows_taken, SOFTHCA_MULTICAST_LIDS);
		unsigned int next_row;
		u32 last_invented_gid;

		struct list_head subscriptions;
		unsigned int subscription_count;
		unsigned int reports;
		u16 next_enumeration;

		struct list_head services;
		unsigned int service_count;
	} sa;
};

static inline struct softhca_manager *softhca_manager_of(const struct softhca_port *port)
{
	return port->node->subnet->manager;
}

static inline void softhca_mad_count(struct softhca_manager *manager,
				     enum softhca_mad_counter counter)
{
	atomic64_inc(&manager->counters[counter]);
}

/* Whether the built-in SM will take over when the present master has gone. */
static inline bool softhca_sm_is_standby(const struct softhca_manager *manager)
{
	return manager->sm.enabled && manager->sm.home && !manager->sm.master;
}

/* Port 0 of the one switch. */
static inline struct softhca_port *softhca_sm_port(const struct softhca_manager *manager)
{
	return &manager->sm.home->ports[0];
}

#endif /* SOFTHCA_MAD_MANAGER_H */

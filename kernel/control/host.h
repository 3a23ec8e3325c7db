/* SPDX-License-Identifier: GPL-2.0 */
/* All that the module has made: the subnet, its management, and the HCAs on it. */
#ifndef SOFTHCA_CONTROL_HOST_H
#define SOFTHCA_CONTROL_HOST_H

#include "faults/faults.h"
#include "mad/manager.h"
#include "objects/hca.h"
#include "remote/remote.h"
#include "timing/timing.h"

struct softhca_host {
	struct softhca_subnet subnet;
	struct softhca_faults faults;
	struct softhca_manager manager;
	struct softhca_remotes remotes;
	struct softhca_timing timing;
	u16 number;			/* in every GUID that it makes */
	unsigned int first_hcas;	/* how many a fresh subnet has */

	/* Held over each addition and removal of a node. It comes before the subnet lock. */
	struct mutex lock;
	struct list_head hcas;
	bool named;			/* descriptions start with the host's name */
	u16 last_serial;		/* in the GUIDs of the HCA that was added last */
	bool loaded;			/* the topology came from user space */
};

/* hcas.c. All but the first need the host's lock. */

int softhca_hca_check_name(const char *name);
/* Make an HCA of a node that is inserted and has no power. If that fails, the node is gone. */
int softhca_hca_attach(struct softhca_host *host, struct softhca_node *node, const char *name);
/* With its node, and also while it is in use: its users get errors and events. */
int softhca_hca_remove(struct softhca_host *host, const char *name);
void softhca_hca_remove_all(struct softhca_host *host);

/* lock_order.c */
void softhca_assert_lock_order(struct softhca_hca *hca);

/* topology.c. These need the host's lock. */

/* Cable a new HCA to the first free switch ports. -ENOSPC if there are too few. */
int softhca_topology_add_hca(struct softhca_host *host, const char *name, u8 ports);
/* Replace every node by one switch and the first HCAs. */
int softhca_topology_reset(struct softhca_host *host);
/* Make the descriptions that nobody has changed start with the host's name. */
void softhca_topology_name_host(struct softhca_host *host);
__be64 softhca_switch_guid(u16 host);

struct softhca_new_hca {
	struct softhca_node *node;
	char name[IB_DEVICE_NAME_MAX];
};

/* Replace every node by @nodes, which it takes. Only making an HCA can fail. */
int softhca_topology_replace(struct softhca_host *host, struct list_head *nodes,
			     const struct softhca_new_hca *hcas, unsigned int hca_count);

/* module_files.c: /sys/kernel/softhca. */
int softhca_module_files_init(struct softhca_host *host);
void softhca_module_files_exit(void);

/* An HCA's control files, for a device whose driver data is the struct softhca_hca. */
extern const struct attribute_group softhca_settings_group;
extern const struct attribute_group softhca_link_group;
extern const struct attribute_group softhca_inject_group;
extern const struct attribute_group softhca_status_group;
/* The driver's attributes in "rdma resource". */
extern const struct ib_device_ops softhca_status_verbs;

/* The files of links and rules are those of port 1. */
static inline struct softhca_port *softhca_first_port(struct device *dev)
{
	struct softhca_hca *hca = dev_get_drvdata(dev);

	return &hca->fabric_node->ports[1];
}

#endif /* SOFTHCA_CONTROL_HOST_H */

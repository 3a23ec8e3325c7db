// SPDX-License-Identifier: GPL-2.0
/* Making an RDMA device of a node, and removing both. */

#include <linux/ctype.h>
#include <linux/dma-mapping.h>
#include <linux/iopoll.h>
#include <linux/platform_device.h>

#include "check/check.h"
#include "cm/cm.h"
#include "control/host.h"
#include "mad/sm.h"
#include "transport/engine.h"
#include "verbs/verbs.h"

#define DRAIN_LIMIT_US (2 * USEC_PER_SEC)

static const struct attribute_group *hca_groups[] = {
	&softhca_settings_group,
	&softhca_link_group,
	&softhca_inject_group,
	&softhca_status_group,
	NULL
};

static void port_event(struct softhca_port *port, enum ib_event_type type)
{
	struct softhca_hca *hca = port->node->owner;
	struct ib_event event = {
		.device = &hca->ibdev,
		.element.port_num = port->number,
		.event = type,
	};

	ib_dispatch_event(&event);
}

static const struct softhca_node_ops node_ops = {
	.receive = softhca_engine_receive,
	.event = port_event,
};

int softhca_hca_check_name(const char *name)
{
	if (strlen(name) >= IB_DEVICE_NAME_MAX)
		return -ENAMETOOLONG;
	if (!isascii(*name) || !isalpha(*name))
		return -EINVAL;
	for (; *name; name++) {
		if (!isascii(*name) || !(isalnum(*name) || strchr("_-.", *name)))
			return -EINVAL;
	}
	return 0;
}

static int register_hca(struct softhca_hca *hca, const char *name)
{
	/* SCSI cuts SRP's and iSER's requests to fit a bounce buffer if the mask is narrow. */
	const struct platform_device_info info = {
		.name = SOFTHCA_DRIVER_NAME,
		.id = PLATFORM_DEVID_AUTO,
		.dma_mask = DMA_BIT_MASK(64),
	};
	struct platform_device *parent;
	int err;

	parent = platform_device_register_full(&info);
	if (IS_ERR(parent))
		return PTR_ERR(parent);
	platform_set_drvdata(parent, hca);
	hca->ibdev.dev.parent = &parent->dev;

	softhca_verbs_init(hca);
	ib_set_device_ops(&hca->ibdev, &softhca_status_verbs);
	/* With no DMA device, DMA addresses are kernel addresses. */
	err = ib_register_device(&hca->ibdev, name, NULL);
	if (err) {
		platform_device_unregister(parent);
		return err == -ENFILE ? -EEXIST : err;
	}
	softhca_verbs_advertise(hca);
	return 0;
}

/* No callback runs after this. */
static void unplug(struct softhca_node *node)
{
	struct softhca_subnet *subnet = node->subnet;

	softhca_subnet_lock(subnet);
	softhca_node_remove(node);
	softhca_sm_elect(subnet->manager, false);
	softhca_subnet_unlock(subnet);
	softhca_subnet_settle(subnet);
}

static bool has_sent_all(struct softhca_qp *qp)
{
	return READ_ONCE(qp->sq.retired) == READ_ONCE(softhca_sq_header(qp)->tail);
}

/*
 * Newer kernels' ib_cm lets go of an id before its last message has been sent. ib_mad keeps
 * the send queue filled while it has more. Others may do so for ever, hence the limit.
 */
static void drain_gsi(struct softhca_hca *hca)
{
	struct softhca_qp *qp;
	bool sent;
	u32 port;

	rdma_for_each_port(&hca->ibdev, port) {
		qp = softhca_qp_enter(hca, softhca_special_qp_number(port, 1));
		if (!qp)
			continue;
		read_poll_timeout(has_sent_all, sent, sent, USEC_PER_MSEC, DRAIN_LIMIT_US, false, qp);
		softhca_gate_leave(&qp->gate);
	}
}

static void unregister_hca(struct softhca_hca *hca)
{
	struct platform_device *parent = to_platform_device(hca->ibdev.dev.parent);

	/* Peers are told while the port still works. */
	softhca_cm_depart(&hca->ibdev);
	drain_gsi(hca);
	WRITE_ONCE(hca->dead, true);
	softhca_set_checking(hca, false);
	softhca_engine_fail_all(hca, false);
	unplug(hca->fabric_node);
	ib_unregister_device(&hca->ibdev);
	platform_device_unregister(parent);
}

static struct softhca_hca *create_hca(struct softhca_node *node)
{
	struct softhca_hca *hca = ib_alloc_device(softhca_hca, ibdev);

	if (!hca)
		return NULL;
	hca->fabric_node = node;
	hca->abi_minor = SOFTHCA_ABI_MINOR;
	hca->features = softhca_default_features();
	memcpy(hca->ibdev.node_desc, node->description, sizeof(hca->ibdev.node_desc));
	softhca_late_init(hca);

	if (softhca_hca_init(hca)) {
		ib_dealloc_device(&hca->ibdev);
		return NULL;
	}
	return hca;
}

static void free_hca(struct softhca_hca *hca)
{
	softhca_hca_cleanup(hca);
	ib_dealloc_device(&hca->ibdev);
}

static void power_on(struct softhca_hca *hca)
{
	struct softhca_node *node = hca->fabric_node;

	softhca_subnet_lock(node->subnet);
	node->ops = &node_ops;
	/* Pairs with softhca_path_owner(), whose loads depend on it. */
	smp_store_release(&node->owner, hca);
	softhca_node_power_on(node);
	/* An SM may have opened the device already. */
	softhca_sm_elect(node->subnet->manager, false);
	softhca_subnet_unlock(node->subnet);

	/* Until ib_sa has had the port's events, it sends its queries to LID 0. */
	flush_workqueue(ib_wq);
}

static unsigned int count_hcas(struct softhca_host *host)
{
	struct list_head *node;
	unsigned int count = 0;

	list_for_each(node, &host->hcas)
		count++;
	return count;
}

int softhca_hca_attach(struct softhca_host *host, struct softhca_node *node, const char *name)
{
	struct softhca_hca *hca = NULL;
	int err = -ENOSPC;

	lockdep_assert_held(&host->lock);

	if (count_hcas(host) < SOFTHCA_MAX_HCAS) {
		hca = create_hca(node);
		err = hca ? register_hca(hca, name) : -ENOMEM;
	}
	if (err) {
		unplug(node);
		goto err_free;
	}

	power_on(hca);
	err = device_add_groups(hca->ibdev.dev.parent, hca_groups);
	if (err) {
		unregister_hca(hca);
		goto err_free;
	}
	softhca_assert_lock_order(hca);
	list_add(&hca->node, &host->hcas);
	return 0;

err_free:
	if (hca)
		free_hca(hca);
	softhca_node_destroy(node);
	return err;
}

static void destroy_hca(struct softhca_hca *hca)
{
	struct softhca_node *node = hca->fabric_node;

	list_del(&hca->node);
	device_remove_groups(hca->ibdev.dev.parent, hca_groups);
	unregister_hca(hca);
	/* This waits for an RCU period, after which no lookup of a peer has the node's ports. */
	free_hca(hca);
	softhca_node_destroy(node);
}

int softhca_hca_remove(struct softhca_host *host, const char *name)
{
	struct softhca_hca *hca;

	lockdep_assert_held(&host->lock);

	list_for_each_entry(hca, &host->hcas, node) {
		/* Not dev_name(), which a rename frees. */
		if (!strncmp(hca->ibdev.name, name, sizeof(hca->ibdev.name))) {
			destroy_hca(hca);
			return 0;
		}
	}
	return -ENODEV;
}

void softhca_hca_remove_all(struct softhca_host *host)
{
	lockdep_assert_held(&host->lock);

	while (!list_empty(&host->hcas))
		destroy_hca(list_first_entry(&host->hcas, struct softhca_hca, node));
}

// SPDX-License-Identifier: GPL-2.0
/* Adding and removing HCAs. */

#include <linux/ctype.h>
#include <linux/dma-mapping.h>
#include <linux/platform_device.h>

#include "cm/cm.h"
#include "hcas.h"
#include "transport/check.h"
#include "inject.h"
#include "status.h"
#include "transport/engine.h"
#include "verbs/port.h"
#include "verbs/verbs.h"

/* Held over each addition and removal. */
static DEFINE_MUTEX(hcas_lock);
static LIST_HEAD(hcas);

static const struct attribute_group *hca_groups[] = {
	&softhca_settings_group,
	&softhca_link_group,
	&softhca_inject_group,
	&softhca_status_group,
	NULL
};

static void port_event(void *owner, enum ib_event_type type)
{
	struct softhca_hca *hca = owner;
	struct ib_event event = { .device = &hca->ibdev, .element.port_num = 1, .event = type };

	ib_dispatch_event(&event);
}

static const struct softhca_port_ops port_ops = {
	.receive = softhca_engine_receive,
	.event = port_event,
};

static int check_name(const char *name)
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

static void unregister_hca(struct softhca_hca *hca)
{
	struct platform_device *parent = to_platform_device(hca->ibdev.dev.parent);

	/* Peers are told while the port still works. */
	softhca_cm_depart(&hca->ibdev);
	WRITE_ONCE(hca->dead, true);
	softhca_set_checking(hca, false);
	softhca_engine_fail_all(hca, false);
	softhca_port_unplug(hca->port);
	ib_unregister_device(&hca->ibdev);
	platform_device_unregister(parent);
}

static int create_hca(const char *name)
{
	struct softhca_hca *hca = ib_alloc_device(softhca_hca, ibdev);
	int err;

	if (!hca)
		return -ENOMEM;
	hca->abi_minor = SOFTHCA_ABI_MINOR;
	hca->features = softhca_default_features();
	strscpy(hca->ibdev.node_desc, name, sizeof(hca->ibdev.node_desc));
	softhca_late_init(hca);
	err = softhca_hca_init(hca);
	if (err)
		goto err_dealloc;

	hca->port = softhca_port_create(name, &port_ops, hca);
	if (IS_ERR(hca->port)) {
		err = PTR_ERR(hca->port);
		goto err_cleanup;
	}
	err = register_hca(hca, name);
	if (err)
		goto err_port;

	softhca_port_plug(hca->port);
	err = device_add_groups(hca->ibdev.dev.parent, hca_groups);
	if (err)
		goto err_unregister;
	softhca_assert_lock_order(hca);
	list_add(&hca->node, &hcas);
	return 0;

err_unregister:
	unregister_hca(hca);
err_port:
	softhca_port_destroy(hca->port);
err_cleanup:
	softhca_hca_cleanup(hca);
err_dealloc:
	ib_dealloc_device(&hca->ibdev);
	return err;
}

static void destroy_hca(struct softhca_hca *hca)
{
	lockdep_assert_held(&hcas_lock);

	list_del(&hca->node);
	device_remove_groups(hca->ibdev.dev.parent, hca_groups);
	unregister_hca(hca);
	softhca_port_destroy(hca->port);
	softhca_hca_cleanup(hca);
	ib_dealloc_device(&hca->ibdev);
}

int softhca_hca_add(const char *name)
{
	int err = check_name(name);

	if (err)
		return err;
	mutex_lock(&hcas_lock);
	err = create_hca(name);
	mutex_unlock(&hcas_lock);
	return err;
}

int softhca_hca_remove(const char *name)
{
	struct softhca_hca *hca;
	int err = -ENODEV;

	mutex_lock(&hcas_lock);
	list_for_each_entry(hca, &hcas, node) {
		/* Not dev_name(), which a rename frees. */
		if (!strncmp(hca->ibdev.name, name, sizeof(hca->ibdev.name))) {
			destroy_hca(hca);
			err = 0;
			break;
		}
	}
	mutex_unlock(&hcas_lock);
	return err;
}

void softhca_hca_remove_all(void)
{
	mutex_lock(&hcas_lock);
	while (!list_empty(&hcas))
		destroy_hca(list_first_entry(&hcas, struct softhca_hca, node));
	mutex_unlock(&hcas_lock);
}

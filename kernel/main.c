// SPDX-License-Identifier: GPL-2.0
/* The module, and its control files in /sys/kernel/softhca. */

#include <linux/module.h>

#include "cm/cm.h"
#include "direct/direct.h"
#include "fabric/observe.h"
#include "hcas.h"
#include "mad/mad.h"
#include "objects/odp.h"
#include "text.h"
#include "transport/engine.h"

static unsigned int hcas = 2;

/* The kernel's own parser would read 010 as octal. */
static int set_number(const char *text, const struct kernel_param *parameter)
{
	u64 value;

	if (softhca_parse_number(text, 0, UINT_MAX, &value))
		return -EINVAL;
	*(unsigned int *)parameter->arg = value;
	return 0;
}

module_param_call(hcas, set_number, param_get_uint, &hcas, 0444);
MODULE_PARM_DESC(hcas, "HCAs to add at load, from softhca0 up (default 2)");

static struct kobject *control_dir;

/* Only line ends are cut off: a rename can put spaces in a name, and its case counts. */
static ssize_t store_name(const char *buf, size_t count, int (*action)(const char *name))
{
	const char *text = softhca_skip_bom(buf);
	size_t length = strlen(text);
	char *name;
	int err;

	if (text + length != buf + count)
		return -EINVAL;
	while (length && strchr(SOFTHCA_LINE_ENDS, text[length - 1]))
		length--;
	name = kmemdup_nul(text, length, GFP_KERNEL);
	if (!name)
		return -ENOMEM;
	err = action(name);
	kfree(name);
	return err ?: count;
}

static ssize_t add_store(struct kobject *dir, struct kobj_attribute *attr, const char *buf,
			 size_t count)
{
	return store_name(buf, count, softhca_hca_add);
}

static ssize_t remove_store(struct kobject *dir, struct kobj_attribute *attr, const char *buf,
			    size_t count)
{
	return store_name(buf, count, softhca_hca_remove);
}

static struct kobj_attribute add_attr = __ATTR_WO(add);
static struct kobj_attribute remove_attr = __ATTR_WO(remove);

static struct attribute *control_attrs[] = { &add_attr.attr, &remove_attr.attr, NULL };
static const struct attribute_group control_group = { .attrs = control_attrs };

static const struct attribute_group *control_groups[] = {
	&control_group,
	&softhca_mad_group,
	NULL
};

static const struct softhca_bypass_ops bypass_ops = {
	.recheck = softhca_direct_recheck,
	.collect = softhca_direct_collect,
};

static int __init add_first_hcas(void)
{
	char name[IB_DEVICE_NAME_MAX];
	unsigned int i;
	int err;

	for (i = 0; i < hcas; i++) {
		snprintf(name, sizeof(name), SOFTHCA_DRIVER_NAME "%u", i);
		err = softhca_hca_add(name);
		if (err) {
			pr_err("cannot add %s: %pe\n", name, ERR_PTR(err));
			return err;
		}
	}
	return 0;
}

static int __init create_control_files(void)
{
	int err;

	control_dir = kobject_create_and_add(SOFTHCA_DRIVER_NAME, kernel_kobj);
	if (!control_dir)
		return -ENOMEM;
	err = sysfs_create_groups(control_dir, control_groups);
	if (err)
		kobject_put(control_dir);
	return err;
}

static int __init softhca_init(void)
{
	int err;

	if (hcas > SOFTHCA_MAX_PORTS) {
		pr_err("hcas=%u, but the switch has %d ports\n", hcas, SOFTHCA_MAX_PORTS);
		return -EINVAL;
	}

	softhca_direct_init(softhca_engine_abort);
	err = softhca_cq_events_init(softhca_direct_recheck);
	if (err)
		goto err_direct;
	err = softhca_engine_init();
	if (err)
		goto err_events;
	err = softhca_fabric_init(&bypass_ops);
	if (err)
		goto err_engine;
	err = softhca_observe_init();
	if (err)
		goto err_fabric;
	err = softhca_mad_init();
	if (err)
		goto err_observe;
	err = softhca_cm_init();
	if (err)
		goto err_mad;
	err = softhca_odp_init();
	if (err)
		goto err_cm;
	err = add_first_hcas() ?: create_control_files();
	if (err)
		goto err_hcas;
	return 0;

err_hcas:
	softhca_hca_remove_all();
	softhca_odp_exit();
err_cm:
	softhca_cm_exit();
err_mad:
	softhca_mad_exit();
err_observe:
	softhca_observe_exit();
err_fabric:
	softhca_fabric_exit();
err_engine:
	softhca_engine_exit();
err_events:
	softhca_cq_events_exit();
err_direct:
	softhca_direct_exit();
	return err;
}

static void __exit softhca_exit(void)
{
	sysfs_remove_groups(control_dir, control_groups);
	kobject_put(control_dir);
	softhca_hca_remove_all();
	softhca_odp_exit();
	softhca_cm_exit();
	softhca_mad_exit();
	softhca_observe_exit();
	softhca_fabric_exit();
	softhca_engine_exit();
	softhca_cq_events_exit();
	softhca_direct_exit();
}

module_init(softhca_init);
module_exit(softhca_exit);

MODULE_DESCRIPTION("A software InfiniBand adapter, switch and subnet");
MODULE_LICENSE("GPL");

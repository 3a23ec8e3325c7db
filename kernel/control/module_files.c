// SPDX-License-Identifier: GPL-2.0
/* The control files in /sys/kernel/softhca. */

#include <linux/kobject.h>

#include "control/host.h"
#include "control/text.h"
#include "mad/selftest.h"

/* sysfs has no argument for it. */
static struct softhca_host *host;
static struct kobject *control_dir;

struct counter_attribute {
	struct kobj_attribute attr;
	enum softhca_mad_counter counter;
};

static ssize_t counter_show(struct kobject *kobj, struct kobj_attribute *attr, char *buf)
{
	const struct counter_attribute *file = container_of(attr, typeof(*file), attr);

	return sysfs_emit(buf, "%lld\n", atomic64_read(&host->manager.counters[file->counter]));
}

static ssize_t sm_show(struct kobject *kobj, struct kobj_attribute *attr, char *buf)
{
	const char *state;

	softhca_subnet_lock(&host->subnet);
	if (!host->manager.sm.enabled)
		state = "off";
	else
		state = host->manager.sm.master ? "master" : "standby";
	softhca_subnet_unlock(&host->subnet);
	return sysfs_emit(buf, "%s\n", state);
}

static ssize_t selftest_store(struct kobject *kobj, struct kobj_attribute *attr,
			      const char *buf, size_t count)
{
	char *text = kstrdup(softhca_skip_bom(buf), GFP_KERNEL);
	int err;

	if (!text)
		return -ENOMEM;
	mutex_lock(&host->lock);
	err = softhca_mad_selftest(&host->manager, strim(text));
	mutex_unlock(&host->lock);
	kfree(text);
	return err ?: count;
}

static struct kobj_attribute sm_attribute = __ATTR_RO(sm);
static struct kobj_attribute selftest_attribute = __ATTR_WO(selftest);

#define COUNTER(name, id) \
	(&((struct counter_attribute) { __ATTR(name, 0444, counter_show, NULL), id }).attr.attr)

static struct attribute *mad_attributes[] = {
	&sm_attribute.attr,
	&selftest_attribute.attr,
	COUNTER(sent, SOFTHCA_MAD_SENT),
	COUNTER(received, SOFTHCA_MAD_RECEIVED),
	COUNTER(refused, SOFTHCA_MAD_REFUSED),
	COUNTER(retries, SOFTHCA_MAD_RETRIES),
	COUNTER(timeouts, SOFTHCA_MAD_TIMEOUTS),
	COUNTER(buffers_changed, SOFTHCA_MAD_BUFFERS_CHANGED),
	COUNTER(rmpp_aborts, SOFTHCA_MAD_RMPP_ABORTS),
	COUNTER(traps_sent, SOFTHCA_MAD_TRAPS_SENT),
	COUNTER(traps_repressed, SOFTHCA_MAD_TRAPS_REPRESSED),
	COUNTER(dropped_malformed, SOFTHCA_MAD_DROP_MALFORMED),
	COUNTER(dropped_unexpected, SOFTHCA_MAD_DROP_UNEXPECTED),
	COUNTER(dropped_overload, SOFTHCA_MAD_DROP_OVERLOAD),
	NULL
};

static const struct attribute_group mad_group = {
	.name = "mad",
	.attrs = mad_attributes,
};

/* Only line ends are cut off: a rename can put spaces in a name, and its case counts. */
static ssize_t store_name(const char *buf, size_t count, bool add)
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
	mutex_lock(&host->lock);
	err = add ? softhca_topology_add_hca(host, name, 1) : softhca_hca_remove(host, name);
	mutex_unlock(&host->lock);
	kfree(name);
	return err ?: count;
}

static ssize_t add_store(struct kobject *dir, struct kobj_attribute *attr, const char *buf,
			 size_t count)
{
	return store_name(buf, count, true);
}

static ssize_t remove_store(struct kobject *dir, struct kobj_attribute *attr, const char *buf,
			    size_t count)
{
	return store_name(buf, count, false);
}

static struct kobj_attribute add_attr = __ATTR_WO(add);
static struct kobj_attribute remove_attr = __ATTR_WO(remove);

static struct attribute *control_attrs[] = { &add_attr.attr, &remove_attr.attr, NULL };
static const struct attribute_group control_group = { .attrs = control_attrs };

static const struct attribute_group *control_groups[] = {
	&control_group,
	&mad_group,
	NULL
};

int softhca_module_files_init(struct softhca_host *owner)
{
	int err;

	host = owner;
	control_dir = kobject_create_and_add(SOFTHCA_DRIVER_NAME, kernel_kobj);
	if (!control_dir)
		return -ENOMEM;
	err = sysfs_create_groups(control_dir, control_groups);
	if (err)
		kobject_put(control_dir);
	return err;
}

void softhca_module_files_exit(void)
{
	sysfs_remove_groups(control_dir, control_groups);
	kobject_put(control_dir);
}

// SPDX-License-Identifier: GPL-2.0
/* The module: its parameters, and the order in which its parts start and stop. */

#include <linux/module.h>

#include "cm/cm.h"
#include "control/netlink.h"
#include "control/text.h"
#include "direct/direct.h"
#include "mad/mad.h"
#include "objects/odp.h"
#include "transport/engine.h"
#include "transport/kick.h"

static unsigned int hcas = 2, host_number;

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

module_param_call(host, set_number, param_get_uint, &host_number, 0444);
MODULE_PARM_DESC(host, "This host's number in a subnet of several, up to 65535 (default 0)");

static bool sm = true;
module_param(sm, bool, 0444);
MODULE_PARM_DESC(sm, "Manage a subnet of one switch whenever no other SM does (default: 1)");

static bool wire;
module_param(wire, bool, 0444);
MODULE_PARM_DESC(wire, "Encode and decode every packet, as a real cable would (default: 0)");

static struct softhca_host *host;

static const struct softhca_host_ops host_ops = {
	.recheck = softhca_direct_recheck,
	.collect = softhca_direct_collect,
	.run = softhca_engine_run,
};

static int __init start_engine(void)
{
	int err;

	softhca_direct_init(softhca_engine_abort);
	err = softhca_cq_events_init(softhca_direct_recheck);
	if (err)
		goto err_direct;
	err = softhca_workers_init();
	if (err)
		goto err_events;
	err = softhca_cm_init();
	if (err)
		goto err_workers;
	err = softhca_odp_init();
	if (err)
		goto err_cm;
	return 0;

err_cm:
	softhca_cm_exit();
err_workers:
	softhca_workers_exit();
err_events:
	softhca_cq_events_exit();
err_direct:
	softhca_direct_exit();
	return err;
}

static void stop_engine(void)
{
	softhca_odp_exit();
	softhca_cm_exit();
	softhca_workers_exit();
	softhca_cq_events_exit();
	softhca_direct_exit();
}

static void remove_nodes(void)
{
	LIST_HEAD(none);

	mutex_lock(&host->lock);
	softhca_topology_replace(host, &none, NULL, 0);
	mutex_unlock(&host->lock);
}

static int __init start_subnet(void)
{
	int err;

	host->first_hcas = hcas;
	host->number = host_number;
	host->named = host_number;
	mutex_init(&host->lock);
	INIT_LIST_HEAD(&host->hcas);

	err = softhca_subnet_init(&host->subnet, &host_ops, wire);
	if (err)
		return err;
	err = softhca_mad_init(&host->manager, &host->subnet, sm);
	if (err)
		goto err_subnet;
	err = softhca_faults_init(&host->faults, &host->subnet);
	if (err)
		goto err_mad;
	err = softhca_timing_init(&host->timing, &host->subnet);
	if (err)
		goto err_faults;
	err = softhca_remotes_init(&host->remotes, &host->subnet);
	if (err)
		goto err_timing;

	mutex_lock(&host->lock);
	err = softhca_topology_reset(host);
	mutex_unlock(&host->lock);
	if (!err)
		return 0;

	pr_err("cannot add the first HCAs: %pe\n", ERR_PTR(err));
	remove_nodes();
	softhca_remotes_exit(&host->remotes);
err_timing:
	softhca_timing_exit(&host->timing);
err_faults:
	softhca_faults_exit(&host->faults);
err_mad:
	softhca_mad_exit(&host->manager);
err_subnet:
	softhca_subnet_cleanup(&host->subnet);
	return err;
}

static void stop_subnet(void)
{
	remove_nodes();
	softhca_remotes_exit(&host->remotes);
	softhca_timing_exit(&host->timing);
	softhca_faults_exit(&host->faults);
	softhca_mad_exit(&host->manager);
	softhca_subnet_cleanup(&host->subnet);
}

static int __init softhca_init(void)
{
	int err;

	if (hcas > SOFTHCA_MAX_HCAS) {
		pr_err("hcas=%u, but the switch has %d ports\n", hcas, SOFTHCA_MAX_HCAS);
		return -EINVAL;
	}
	if (host_number > U16_MAX) {
		pr_err("host=%u, but the most is %u\n", host_number, U16_MAX);
		return -EINVAL;
	}
	host = kzalloc(sizeof(*host), GFP_KERNEL);
	if (!host)
		return -ENOMEM;

	err = start_engine();
	if (err)
		goto err_free;
	err = start_subnet();
	if (err)
		goto err_engine;
	err = softhca_netlink_init(host);
	if (err)
		goto err_subnet;
	err = softhca_module_files_init(host);
	if (err)
		goto err_netlink;
	return 0;

err_netlink:
	softhca_netlink_exit();
err_subnet:
	stop_subnet();
err_engine:
	stop_engine();
err_free:
	kfree(host);
	return err;
}

static void __exit softhca_exit(void)
{
	softhca_module_files_exit();
	softhca_netlink_exit();
	stop_subnet();
	stop_engine();
	kfree(host);
}

module_init(softhca_init);
module_exit(softhca_exit);

MODULE_DESCRIPTION("A software InfiniBand adapter, switch and subnet");
MODULE_LICENSE("GPL");

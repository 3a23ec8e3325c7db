// SPDX-License-Identifier: GPL-2.0
/* Connects the fabric and the HCAs to the management agents. */

#include <rdma/ib_sa.h>

#include "mad/agent.h"
#include "mad/inbox.h"
#include "mad/mad.h"
#include "mad/sm.h"
#include "mad/standby.h"
#include "mad/trap.h"

#define PASS_UP IB_MAD_RESULT_SUCCESS
#define CONSUMED (IB_MAD_RESULT_SUCCESS | IB_MAD_RESULT_CONSUMED)
#define REPLIED (IB_MAD_RESULT_SUCCESS | IB_MAD_RESULT_REPLY)

static int process_smp(struct softhca_port *port, int flags, u16 slid,
		       const struct ib_mad *in, struct ib_mad *out)
{
	const struct ib_smp *smp = (const void *)in;

	if (!(flags & IB_MAD_IGNORE_MKEY) && !softhca_sma_admits(port, slid, smp))
		return CONSUMED;

	if (smp->method == IB_MGMT_METHOD_TRAP_REPRESS)
		return softhca_mad_match(port, slid, in) ? CONSUMED : PASS_UP;

	if (smp->attr_id == IB_SMP_ATTR_SM_INFO && (port->capabilities & IB_PORT_SM))
		return PASS_UP;

	softhca_sma_answer(port, port->number, smp, (void *)out);
	if (smp->method == IB_MGMT_METHOD_SET &&
	    (smp->attr_id == IB_SMP_ATTR_PORT_INFO || smp->attr_id == IB_SMP_ATTR_PKEY_TABLE))
		softhca_standby_ports_changed(softhca_manager_of(port));
	return REPLIED;
}

static bool describes_group(const struct ib_mad_hdr *header)
{
	return header->mgmt_class == IB_MGMT_CLASS_SUBN_ADM &&
	       header->method == IB_MGMT_METHOD_GET_RESP &&
	       be16_to_cpu(header->attr_id) == IB_SA_ATTR_MC_MEMBER_REC;
}

int softhca_mad_process(struct softhca_port *port, int flags, const struct ib_wc *wc,
			const struct ib_mad *in, struct ib_mad *out)
{
	struct softhca_subnet *subnet = port->node->subnet;
	const struct ib_mad_hdr *header = &in->mad_hdr;
	bool request = softhca_mad_wants_response(header);
	int result = PASS_UP;

	if (softhca_mad_is_subnet_class(header->mgmt_class) &&
	    (request || header->method == IB_MGMT_METHOD_TRAP_REPRESS)) {
		softhca_subnet_lock(subnet);
		result = process_smp(port, flags, wc ? wc->slid : 0, in, out);
		softhca_subnet_unlock(subnet);
	} else if (header->mgmt_class == IB_MGMT_CLASS_PERF_MGMT && request) {
		softhca_subnet_lock(subnet);
		softhca_pma_answer(port, in, out);
		softhca_subnet_unlock(subnet);
		result = REPLIED;
	} else if (wc && describes_group(header)) {
		softhca_subnet_lock(subnet);
		if (softhca_standby_receive(port, wc->slid, in))
			result = CONSUMED;
		softhca_subnet_unlock(subnet);
	}
	return result;
}

void softhca_mad_set_capabilities(struct softhca_port *port, u32 set, u32 clear)
{
	struct softhca_subnet *subnet = port->node->subnet;
	u32 capabilities;

	softhca_subnet_lock(subnet);
	capabilities = (port->capabilities | set) & ~clear;
	if (capabilities != port->capabilities) {
		WRITE_ONCE(port->capabilities, capabilities);
		if (!port->node->removed)
			softhca_sm_elect(subnet->manager, false);
		softhca_trap_local_change(port, 0);
	}
	softhca_subnet_unlock(subnet);
}

void softhca_mad_set_description(struct softhca_node *node,
				 const char description[IB_DEVICE_NODE_DESC_MAX])
{
	struct softhca_port *port;

	softhca_subnet_lock(node->subnet);
	memcpy(node->description, description, sizeof(node->description));
	softhca_for_each_port(node, port)
		softhca_trap_local_change(port, IB_NOTICE_TRAP_NODE_DESC_CHG);
	softhca_subnet_unlock(node->subnet);
}

static void link_changed(struct softhca_port *port)
{
	softhca_sm_link_changed(port);
	if (softhca_is_switch(port->node))
		softhca_trap_link_changed(softhca_end_port(port));
}

static void node_removed(struct softhca_node *node)
{
	struct softhca_port *port;

	softhca_inbox_purge(node->subnet->manager);
	softhca_for_each_port(node, port) {
		if (!softhca_is_end_port(port))
			break;
		softhca_mad_flush(port);
		softhca_trap_forget(port);
		softhca_sm_port_removed(port);
	}
}

static const struct softhca_manager_ops manager_ops = {
	.link_changed = link_changed,
	.node_removed = node_removed,
	.receive = softhca_inbox_receive,
	.violation = softhca_trap_bad_key,
};

int softhca_mad_init(struct softhca_manager *manager, struct softhca_subnet *subnet, bool sm)
{
	manager->subnet = subnet;
	manager->sm.enabled = sm;
	softhca_mad_send_init(manager);
	softhca_inbox_init(manager);
	softhca_trap_init(manager);
	INIT_LIST_HEAD(&manager->sa.groups);
	INIT_LIST_HEAD(&manager->sa.subscriptions);
	INIT_LIST_HEAD(&manager->sa.services);

	if (softhca_standby_init(manager))
		return -ENOMEM;
	manager->wq = alloc_ordered_workqueue("softhca_mad", WQ_MEM_RECLAIM);
	if (!manager->wq) {
		softhca_standby_exit(manager);
		return -ENOMEM;
	}

	subnet->manager = manager;
	subnet->manager_ops = &manager_ops;
	return 0;
}

void softhca_mad_exit(struct softhca_manager *manager)
{
	softhca_standby_exit(manager);
	softhca_mad_send_exit(manager);
	destroy_workqueue(manager->wq);
}

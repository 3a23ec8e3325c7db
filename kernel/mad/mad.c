// SPDX-License-Identifier: GPL-2.0
/* Connects the fabric and the HCAs to the management agents. */

#include "mad/agent.h"
#include "mad/mad.h"
#include "mad/sa_members.h"
#include "mad/send.h"
#include "mad/sm.h"
#include "mad/switch_port.h"
#include "mad/trap.h"

#define PASS_UP IB_MAD_RESULT_SUCCESS
#define CONSUMED (IB_MAD_RESULT_SUCCESS | IB_MAD_RESULT_CONSUMED)
#define REPLIED (IB_MAD_RESULT_SUCCESS | IB_MAD_RESULT_REPLY)

struct workqueue_struct *softhca_mad_wq;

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

	softhca_sma_answer(port, 1, smp, (void *)out);
	if (smp->method == IB_MGMT_METHOD_SET &&
	    (smp->attr_id == IB_SMP_ATTR_PORT_INFO || smp->attr_id == IB_SMP_ATTR_PKEY_TABLE))
		softhca_standby_ports_changed();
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
	const struct ib_mad_hdr *header = &in->mad_hdr;
	bool request = softhca_mad_wants_response(header);
	int result = PASS_UP;

	if (softhca_mad_is_subnet_class(header->mgmt_class) &&
	    (request || header->method == IB_MGMT_METHOD_TRAP_REPRESS)) {
		softhca_subnet_lock();
		result = process_smp(port, flags, wc ? wc->slid : 0, in, out);
		softhca_subnet_unlock();
	} else if (header->mgmt_class == IB_MGMT_CLASS_PERF_MGMT && request) {
		softhca_subnet_lock();
		softhca_pma_answer(port, in, out);
		softhca_subnet_unlock();
		result = REPLIED;
	} else if (wc && describes_group(header)) {
		softhca_subnet_lock();
		if (softhca_standby_receive(port, wc->slid, in))
			result = CONSUMED;
		softhca_subnet_unlock();
	}
	return result;
}

void softhca_mad_set_capabilities(struct softhca_port *port, u32 set, u32 clear)
{
	u32 capabilities;

	softhca_subnet_lock();
	capabilities = (port->capabilities | set) & ~clear;
	if (capabilities != port->capabilities) {
		WRITE_ONCE(port->capabilities, capabilities);
		softhca_sm_elect();
		softhca_trap_local_change(port, 0);
	}
	softhca_subnet_unlock();
}

void softhca_mad_set_description(struct softhca_port *port,
				 const char description[IB_DEVICE_NODE_DESC_MAX])
{
	softhca_subnet_lock();
	memcpy(port->description, description, sizeof(port->description));
	softhca_trap_local_change(port, IB_NOTICE_TRAP_NODE_DESC_CHG);
	softhca_subnet_unlock();
}

static void link_changed(struct softhca_link *link)
{
	softhca_sm_link_changed(link);
	softhca_trap_link_changed();
}

static void port_created(struct softhca_port *port)
{
	softhca_pma_reset(port);
	softhca_trap_reset(port);
}

static void port_unplugged(struct softhca_port *port)
{
	softhca_mad_flush(port);
	softhca_sm_port_unplugged(port);
}

static const struct softhca_manager_ops manager_ops = {
	.link_changed = link_changed,
	.port_created = port_created,
	.port_unplugged = port_unplugged,
	.receive = softhca_switch_port_receive,
	.violation = softhca_trap_bad_key,
};

int softhca_mad_init(void)
{
	int err = softhca_trap_init();

	if (err)
		return err;

	softhca_mad_wq = alloc_ordered_workqueue("softhca_mad", WQ_MEM_RECLAIM);
	if (!softhca_mad_wq) {
		softhca_trap_exit();
		return -ENOMEM;
	}

	softhca_subnet_set_manager(&manager_ops);
	softhca_subnet_lock();
	softhca_sm_elect();
	softhca_subnet_unlock();
	return 0;
}

void softhca_mad_exit(void)
{
	struct softhca_port *port = &softhca_switch->port;

	softhca_subnet_set_manager(NULL);

	/* With its last link down, nothing can be posted, whatever work is left. */
	softhca_subnet_lock();
	WRITE_ONCE(port->link->end[SOFTHCA_SIDE_NODE].state, IB_PORT_DOWN);
	softhca_mad_flush(port);
	softhca_sm_forget_clients();
	softhca_subnet_unlock();

	softhca_standby_exit();
	softhca_mad_send_exit();
	destroy_workqueue(softhca_mad_wq);
	softhca_trap_exit();
}

// SPDX-License-Identifier: GPL-2.0
/* Which path each QP takes and why, in a control file and through netlink. */

#include <net/netlink.h>
#include <rdma/rdma_netlink.h>

#include "control/host.h"
#include "direct/direct.h"

/* Lines have one length, so that an offset in the file says which QP is next. */
#define LINE_FORMAT "%8u %-7s %-5s %7d %5u %8u %-6s %-14s %20llu %20llu"
#define LINE_LENGTH 128

#define REFUSAL_NAME(id, ...) \
	[SOFTHCA_REFUSAL_##id] = #id,
static const char *const refusal_names[] = { SOFTHCA_REFUSAL_LIST(REFUSAL_NAME) };

static const char *const state_names[] = {
	[IB_QPS_RESET] = "RESET", [IB_QPS_INIT] = "INIT", [IB_QPS_RTR] = "RTR",
	[IB_QPS_RTS] = "RTS", [IB_QPS_SQD] = "SQD", [IB_QPS_SQE] = "SQE", [IB_QPS_ERR] = "ERR",
};

static const char *const type_names[] = {
	[IB_QPT_SMI] = "SMI", [IB_QPT_GSI] = "GSI", [IB_QPT_RC] = "RC", [IB_QPT_UC] = "UC",
	[IB_QPT_UD] = "UD", [IB_QPT_XRC_INI] = "XRC_INI", [IB_QPT_XRC_TGT] = "XRC_TGT",
};

/* A QP's requests and their bytes, over both paths. */
struct traffic {
	const char *path;
	const char *reason;
	u64 requests;
	u64 bytes;
};

static struct traffic traffic_of(struct softhca_qp *qp)
{
	struct softhca_lane_status lane;

	softhca_direct_status(qp, &lane);
	return (struct traffic){
		.path = lane.refusal == SOFTHCA_REFUSAL_NONE ? "direct" : "engine",
		.reason = refusal_names[lane.refusal],
		.requests = READ_ONCE(qp->requests) + lane.counters.requests,
		.bytes = READ_ONCE(qp->bytes) + lane.counters.bytes_sent +
			 lane.counters.bytes_fetched,
	};
}

static void format_line(struct softhca_qp *qp, char line[LINE_LENGTH])
{
	struct task_struct *creator = qp->ibqp->res.task;
	struct traffic traffic = traffic_of(qp);
	int length;

	length = scnprintf(line, LINE_LENGTH, LINE_FORMAT, qp->ibqp->qp_num, type_names[qp->type],
			   state_names[READ_ONCE(qp->state)], creator ? task_tgid_vnr(creator) : 0,
			   READ_ONCE(qp->av.dlid), READ_ONCE(qp->attr.dest_qp_num), traffic.path,
			   traffic.reason, traffic.requests, traffic.bytes);
	memset(line + length, ' ', LINE_LENGTH - length);
	line[LINE_LENGTH - 1] = '\n';
}

static ssize_t qps_read(struct file *file, struct kobject *kobj,
			__bin_read_const struct bin_attribute *attr, char *buf, loff_t offset,
			size_t size)
{
	struct softhca_hca *hca = dev_get_drvdata(kobj_to_dev(kobj));
	char line[LINE_LENGTH];
	struct softhca_qp *qp;
	unsigned long number;
	size_t length = 0;
	void *entry;

	xa_for_each(&hca->qps.objects, number, entry) {
		if (length == size)
			break;
		if (offset >= LINE_LENGTH) {
			offset -= LINE_LENGTH;
			cond_resched();
			continue;
		}

		qp = softhca_qp_enter(hca, number);
		if (!qp)
			continue;
		format_line(qp, line);
		softhca_gate_leave(&qp->gate);
		length += memory_read_from_buffer(buf + length, size - length, &offset, line,
						  LINE_LENGTH);
		offset = 0;
	}
	return length;
}
static BIN_ATTR_RO(qps, 0);

static ssize_t cable_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	struct softhca_port *port = softhca_first_port(dev), *peer;
	ssize_t length;

	softhca_subnet_lock(port->node->subnet);
	peer = softhca_port_peer(port);
	length = sysfs_emit(buf, "switch_guid=0x%016llx switch_lid=%u switch_port=%u\n",
			    peer ? be64_to_cpu(peer->node->guid) : 0,
			    peer ? softhca_end_port(peer)->lid : 0, peer ? peer->number : 0);
	softhca_subnet_unlock(port->node->subnet);
	return length;
}
static DEVICE_ATTR_RO(cable);

/* Programs that place themselves near their adapter read these, which a PCI device has. */
static ssize_t numa_node_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%d\n", NUMA_NO_NODE);
}
static DEVICE_ATTR_RO(numa_node);

static ssize_t local_cpus_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%*pb\n", cpumask_pr_args(cpu_online_mask));
}
static DEVICE_ATTR_RO(local_cpus);

static ssize_t local_cpulist_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%*pbl\n", cpumask_pr_args(cpu_online_mask));
}
static DEVICE_ATTR_RO(local_cpulist);

static struct attribute *status_attrs[] = {
	&dev_attr_cable.attr,
	&dev_attr_local_cpulist.attr,
	&dev_attr_local_cpus.attr,
	&dev_attr_numa_node.attr,
	NULL
};

static __bin_list_const struct bin_attribute *status_bin_attrs[] = { &bin_attr_qps, NULL };

const struct attribute_group softhca_status_group = {
	.attrs = status_attrs,
	.bin_attrs = status_bin_attrs,
};

static int fill_res_qp_entry(struct sk_buff *msg, struct ib_qp *ibqp)
{
	u32 number = ibqp->qp_num > 1 ? ibqp->qp_num :
					softhca_special_qp_number(ibqp->port, ibqp->qp_num);
	struct softhca_qp *qp = softhca_qp_enter(to_hca(ibqp->device), number);
	struct traffic traffic;
	struct nlattr *table;

	if (!qp)
		return 0;
	traffic = traffic_of(qp);
	softhca_gate_leave(&qp->gate);

	table = nla_nest_start(msg, RDMA_NLDEV_ATTR_DRIVER);
	if (!table)
		return -EMSGSIZE;
	if (rdma_nl_put_driver_string(msg, "path", traffic.path) ||
	    rdma_nl_put_driver_string(msg, "reason", traffic.reason) ||
	    rdma_nl_put_driver_u64(msg, "requests", traffic.requests) ||
	    rdma_nl_put_driver_u64(msg, "bytes", traffic.bytes)) {
		nla_nest_cancel(msg, table);
		return -EMSGSIZE;
	}
	nla_nest_end(msg, table);
	return 0;
}

const struct ib_device_ops softhca_status_verbs = { .fill_res_qp_entry = fill_res_qp_entry };

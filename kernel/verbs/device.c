// SPDX-License-Identifier: GPL-2.0
/* What an HCA says of itself: attributes, counters and its table of ops. */

#include "direct/direct.h"
#include "fabric/node.h"
#include "verbs/verbs.h"

/* What 2^this times 4.096 us is: about a tick, the most that a worker should wait. */
#define LOCAL_ACK_DELAY 12
#define MAX_FAST_REG_PAGES 4096
/*
 * The counters' lifespan, in jiffies. Even 0 would cache them for the rest of a tick,
 * so it is negative. sysfs shows its low 32 bits, where exporters refuse a minus sign.
 */
#define NEVER_CACHED (-1UL << 32)

/* The runtime adds what the features of minor 2 give, since older providers lack them. */
static void describe(struct softhca_hca *hca, struct ib_device_attr *attr)
{
	u32 rd_atomic = softhca_limit(hca, true, SOFTHCA_LIMIT_RD_ATOMIC);
	u32 sges = softhca_limit(hca, true, SOFTHCA_LIMIT_SGE);
	u64 features = READ_ONCE(hca->features);

	*attr = (struct ib_device_attr){
		.fw_ver = (u64)SOFTHCA_ABI_MAJOR << 32 | (u64)READ_ONCE(hca->abi_minor) << 16,
		.sys_image_guid = hca->fabric_node->system_guid,
		.vendor_id = SOFTHCA_VENDOR_ID,
		.vendor_part_id = SOFTHCA_PART_ID,
		.device_cap_flags = IB_DEVICE_BAD_PKEY_CNTR | IB_DEVICE_BAD_QKEY_CNTR |
				    IB_DEVICE_PORT_ACTIVE_EVENT | IB_DEVICE_SYS_IMAGE_GUID |
				    IB_DEVICE_RC_RNR_NAK_GEN | IB_DEVICE_MEM_MGT_EXTENSIONS |
				    IB_DEVICE_AUTO_PATH_MIG | IB_DEVICE_CHANGE_PHY_PORT,
		.max_mr_size = SOFTHCA_MAX_MR_SIZE,
		.page_size_cap = PAGE_MASK & GENMASK_ULL(30, 0),
		.max_qp = SOFTHCA_MAX_QP,
		.max_qp_wr = softhca_limit(hca, true, SOFTHCA_LIMIT_QP_WR),
		.max_send_sge = sges,
		.max_recv_sge = sges,
		.max_sge_rd = sges,
		.max_cq = SOFTHCA_MAX_CQ,
		.max_cqe = softhca_limit(hca, true, SOFTHCA_LIMIT_CQE),
		.max_mr = SOFTHCA_MAX_MR,
		.max_pd = SOFTHCA_MAX_PD,
		.max_qp_rd_atom = rd_atomic,
		.max_qp_init_rd_atom = rd_atomic,
		.max_res_rd_atom = rd_atomic * SOFTHCA_MAX_QP,
		.max_ah = SOFTHCA_MAX_AH,
		.max_fast_reg_page_list_len = MAX_FAST_REG_PAGES,
		.max_pkeys = SOFTHCA_PKEY_TABLE_LEN,
		.local_ca_ack_delay = LOCAL_ACK_DELAY,
	};

	/* They are the CPU's, but some middleware takes nothing other than "HCA". */
	if (features & SOFTHCA_FEATURE_ATOMICS)
		attr->atomic_cap = IB_ATOMIC_HCA;
	if (features & SOFTHCA_FEATURE_XRC && features & SOFTHCA_FEATURE_SRQ)
		attr->device_cap_flags |= IB_DEVICE_XRC;
	if (features & SOFTHCA_FEATURE_SRQ) {
		attr->max_srq = SOFTHCA_MAX_SRQ;
		attr->max_srq_wr = softhca_limit(hca, true, SOFTHCA_LIMIT_SRQ_WR);
		attr->max_srq_sge = sges;
	}
	if (features & SOFTHCA_FEATURE_MW) {
		attr->device_cap_flags |= IB_DEVICE_MEM_WINDOW | IB_DEVICE_MEM_WINDOW_TYPE_2B;
		attr->max_mw = SOFTHCA_MAX_MW;
	}
	if (features & SOFTHCA_FEATURE_MULTICAST) {
		attr->max_mcast_grp = SOFTHCA_MAX_MCAST_GROUPS;
		attr->max_mcast_qp_attach = SOFTHCA_MAX_MCAST_QPS;
		attr->max_total_mcast_qp_attach = SOFTHCA_MAX_MCAST_GROUPS * SOFTHCA_MAX_MCAST_QPS;
	}
	if (features & SOFTHCA_FEATURE_TIMESTAMPS) {
		attr->timestamp_mask = U64_MAX;
		attr->hca_core_clock = USEC_PER_SEC;	/* in kHz */
	}
}

/* The core answers the basic query from its own copy. */
void softhca_verbs_advertise(struct softhca_hca *hca)
{
	struct ib_device_attr attr;

	describe(hca, &attr);
	/*
	 * The core also checks registrations against it. Those of a context that lacks the
	 * feature are ours to refuse. With no odp_caps, kernel consumers do not try.
	 */
	attr.kernel_cap_flags |= IBK_ON_DEMAND_PAGING;
	attr.device_cap_flags |= IB_DEVICE_FLUSH_GLOBAL;
	hca->ibdev.attrs = attr;
}

static int softhca_query_device(struct ib_device *ibdev, struct ib_device_attr *attr,
				struct ib_udata *udata)
{
	describe(to_hca(ibdev), attr);
	return softhca_udata_none(udata) ?: softhca_udata_out(udata, NULL, 0);
}

static void softhca_get_dev_fw_str(struct ib_device *ibdev, char *text)
{
	snprintf(text, IB_FW_VERSION_NAME_MAX, "%d.%d.0", SOFTHCA_ABI_MAJOR,
		 READ_ONCE(to_hca(ibdev)->abi_minor));
}

static struct rdma_hw_stats *softhca_alloc_hw_port_stats(struct ib_device *ibdev, u32 port)
{
#define COUNTER_DESC(id, text) \
	[SOFTHCA_COUNT_##id] = { .name = (text) },
	static const struct rdma_stat_desc descs[] = { SOFTHCA_COUNTER_LIST(COUNTER_DESC) };
	struct rdma_hw_stats *stats = rdma_alloc_hw_stats_struct(descs, ARRAY_SIZE(descs), 0);

	if (stats)
		stats->lifespan = NEVER_CACHED;
	return stats;
}

static int softhca_get_hw_stats(struct ib_device *ibdev, struct rdma_hw_stats *stats,
				u32 port, int index)
{
	unsigned int i;

	softhca_direct_collect();
	for (i = 0; i < SOFTHCA_COUNTERS; i++)
		stats->value[i] = softhca_counter_read(to_hca(ibdev), i);
	return SOFTHCA_COUNTERS;
}

static ssize_t hca_type_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, SOFTHCA_DRIVER_NAME "\n");
}
static DEVICE_ATTR_RO(hca_type);

static ssize_t board_id_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "SOFTHCA_%04X\n", SOFTHCA_PART_ID);
}
static DEVICE_ATTR_RO(board_id);

static ssize_t hw_rev_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%x\n", container_of(dev, struct ib_device, dev)->attrs.hw_ver);
}
static DEVICE_ATTR_RO(hw_rev);

static struct attribute *device_attrs[] = {
	&dev_attr_board_id.attr,
	&dev_attr_hca_type.attr,
	&dev_attr_hw_rev.attr,
	NULL
};

static const struct attribute_group device_group = { .attrs = device_attrs };

static const struct ib_device_ops device_verbs = {
	.owner = THIS_MODULE,
	.driver_id = (enum rdma_driver_id)SOFTHCA_DRIVER_ID,
	.uverbs_abi_ver = SOFTHCA_ABI_MAJOR,
	.device_group = &device_group,

	.alloc_hw_port_stats = softhca_alloc_hw_port_stats,
	.get_dev_fw_str = softhca_get_dev_fw_str,
	.get_hw_stats = softhca_get_hw_stats,
	.query_device = softhca_query_device,
};

void softhca_verbs_init(struct softhca_hca *hca)
{
	static const struct ib_device_ops *const tables[] = {
		&device_verbs, &softhca_port_verbs, &softhca_context_verbs, &softhca_domain_verbs,
		&softhca_memory_verbs, &softhca_cq_verbs, &softhca_srq_verbs, &softhca_qp_verbs,
		&softhca_qp_attr_verbs, &softhca_post_verbs, &softhca_user_mr_verbs,
		&softhca_on_demand_verbs, &softhca_dm_verbs,
	};
	struct ib_device *ibdev = &hca->ibdev;
	unsigned int i;

	ibdev->node_type = RDMA_NODE_IB_CA;
	ibdev->node_guid = hca->fabric_node->guid;
	ibdev->phys_port_cnt = hca->fabric_node->port_count;
	ibdev->num_comp_vectors = num_online_cpus();
	ibdev->driver_def = softhca_uapi;
	ibdev->uverbs_cmd_mask |= BIT_ULL(IB_USER_VERBS_CMD_POST_SEND) |
				  BIT_ULL(IB_USER_VERBS_CMD_POST_RECV) |
				  BIT_ULL(IB_USER_VERBS_CMD_POST_SRQ_RECV) |
				  BIT_ULL(IB_USER_VERBS_CMD_POLL_CQ) |
				  BIT_ULL(IB_USER_VERBS_CMD_REQ_NOTIFY_CQ);
	for (i = 0; i < ARRAY_SIZE(tables); i++)
		ib_set_device_ops(ibdev, tables[i]);
}

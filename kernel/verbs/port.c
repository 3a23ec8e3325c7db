// SPDX-License-Identifier: GPL-2.0
/* An HCA's ports, as ib_core sees them. It has checked each port's number. */

#include "mad/mad.h"
#include "verbs/verbs.h"

static struct softhca_port *to_port(struct ib_device *ibdev, u32 port_num)
{
	return &to_hca(ibdev)->fabric_node->ports[port_num];
}

static int softhca_query_port(struct ib_device *ibdev, u32 port_num,
			      struct ib_port_attr *attr)
{
	const struct softhca_port *port = to_port(ibdev, port_num);

	attr->state = softhca_port_state(port);
	attr->phys_state = softhca_port_phys_state(port);
	attr->max_mtu = READ_ONCE(port->limits.mtu);
	attr->active_mtu = READ_ONCE(port->link.mtu);
	attr->phys_mtu = ib_mtu_enum_to_int(attr->max_mtu);
	attr->active_width = READ_ONCE(port->width);
	attr->active_speed = READ_ONCE(port->speed);
	attr->max_vl_num = SOFTHCA_VL_CAP;
	attr->max_msg_sz = SOFTHCA_MAX_MESSAGE;
	attr->gid_tbl_len = SOFTHCA_GID_TABLE_LEN;
	attr->pkey_tbl_len = SOFTHCA_PKEY_TABLE_LEN;
	attr->port_cap_flags = READ_ONCE(port->capabilities);
	attr->port_cap_flags2 = SOFTHCA_PORT_CAPABILITIES2;
	attr->bad_pkey_cntr = atomic_read(&port->pkey_violations);
	attr->qkey_viol_cntr = atomic_read(&port->qkey_violations);
	attr->lid = READ_ONCE(port->lid);
	attr->lmc = READ_ONCE(port->lmc);
	attr->sm_lid = READ_ONCE(port->sm_lid);
	attr->sm_sl = READ_ONCE(port->sm_sl);
	attr->subnet_timeout = READ_ONCE(port->subnet_timeout);
	return 0;
}

static int softhca_query_gid(struct ib_device *ibdev, u32 port_num, int index,
			     union ib_gid *gid)
{
	if (index >= SOFTHCA_GID_TABLE_LEN)
		return -EINVAL;
	if (softhca_port_gid(to_port(ibdev, port_num), index, gid))
		*gid = (union ib_gid){};
	return 0;
}

static int softhca_query_pkey(struct ib_device *ibdev, u32 port_num, u16 index,
			      u16 *pkey)
{
	if (index >= SOFTHCA_PKEY_TABLE_LEN)
		return -EINVAL;

	*pkey = softhca_port_pkey(to_port(ibdev, port_num), index);
	return 0;
}

static int softhca_modify_port(struct ib_device *ibdev, u32 port_num, int mask,
			       struct ib_port_modify *modify)
{
	struct softhca_port *port = to_port(ibdev, port_num);

	if (mask & ~IB_PORT_RESET_QKEY_CNTR)
		return -EOPNOTSUPP;

	if (mask & IB_PORT_RESET_QKEY_CNTR)
		atomic_set(&port->qkey_violations, 0);

	softhca_mad_set_capabilities(port, modify->set_port_cap_mask,
				     modify->clr_port_cap_mask);
	return 0;
}

static int softhca_modify_device(struct ib_device *ibdev, int mask,
				 struct ib_device_modify *modify)
{
	if (mask & ~IB_DEVICE_MODIFY_NODE_DESC)
		return -EOPNOTSUPP;

	if (mask) {
		memcpy(ibdev->node_desc, modify->node_desc, sizeof(ibdev->node_desc));
		softhca_mad_set_description(to_hca(ibdev)->fabric_node, modify->node_desc);
	}
	return 0;
}

static int softhca_get_port_immutable(struct ib_device *ibdev, u32 port_num,
				      struct ib_port_immutable *immutable)
{
	immutable->core_cap_flags = RDMA_CORE_PORT_IBA_IB;
	immutable->gid_tbl_len = SOFTHCA_GID_TABLE_LEN;
	immutable->pkey_tbl_len = SOFTHCA_PKEY_TABLE_LEN;
	immutable->max_mad_size = IB_MGMT_MAD_SIZE;
	return 0;
}

static enum rdma_link_layer softhca_get_link_layer(struct ib_device *ibdev,
						   u32 port_num)
{
	return IB_LINK_LAYER_INFINIBAND;
}

/* Sleeps, as core_locking.rst allows and as drivers that ask their firmware do. */
static int softhca_process_mad(struct ib_device *ibdev, int flags, u32 port_num,
			       const struct ib_wc *wc, const struct ib_grh *grh,
			       const struct ib_mad *in, struct ib_mad *out,
			       size_t *out_size, u16 *out_pkey_index)
{
	if (!rdma_is_port_valid(ibdev, port_num))
		return IB_MAD_RESULT_FAILURE;
	return softhca_mad_process(to_port(ibdev, port_num), flags, wc, in, out);
}

const struct ib_device_ops softhca_port_verbs = {
	.get_link_layer = softhca_get_link_layer,
	.get_port_immutable = softhca_get_port_immutable,
	.modify_device = softhca_modify_device,
	.modify_port = softhca_modify_port,
	.process_mad = softhca_process_mad,
	.query_gid = softhca_query_gid,
	.query_pkey = softhca_query_pkey,
	.query_port = softhca_query_port,
};

// SPDX-License-Identifier: GPL-2.0
/* An HCA's port, as ib_core and the control files see it. */

#include "fabric/link.h"
#include "mad/mad.h"
#include "objects/hca.h"
#include "text.h"
#include "verbs/port.h"

static int softhca_query_port(struct ib_device *ibdev, u32 port_num,
			      struct ib_port_attr *attr)
{
	const struct softhca_port *port = to_hca(ibdev)->port;
	const struct softhca_link *link = port->link;

	attr->state = softhca_port_state(port);
	attr->phys_state = softhca_link_phys_state(link, SOFTHCA_SIDE_NODE);
	attr->max_mtu = READ_ONCE(link->limits.mtu);
	attr->active_mtu = READ_ONCE(link->end[SOFTHCA_SIDE_NODE].mtu);
	attr->phys_mtu = ib_mtu_enum_to_int(attr->max_mtu);
	attr->active_width = READ_ONCE(link->width);
	attr->active_speed = READ_ONCE(link->speed);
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
	if (softhca_port_gid(to_hca(ibdev)->port, index, gid))
		*gid = (union ib_gid){};
	return 0;
}

static int softhca_query_pkey(struct ib_device *ibdev, u32 port_num, u16 index,
			      u16 *pkey)
{
	if (index >= SOFTHCA_PKEY_TABLE_LEN)
		return -EINVAL;

	*pkey = softhca_port_pkey(to_hca(ibdev)->port, index);
	return 0;
}

static int softhca_modify_port(struct ib_device *ibdev, u32 port_num, int mask,
			       struct ib_port_modify *modify)
{
	struct softhca_port *port = to_hca(ibdev)->port;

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
		softhca_mad_set_description(to_hca(ibdev)->port, modify->node_desc);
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
	return softhca_mad_process(to_hca(ibdev)->port, flags, wc, in, out);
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

struct choice {
	const char *name;
	u8 value;
};

/* A control file for one member of struct softhca_link_limits. */
struct limit_attribute {
	struct device_attribute attr;
	const struct choice *choices;
	size_t offset;
};

static struct softhca_link *link_of(struct device *dev)
{
	struct softhca_hca *hca = dev_get_drvdata(dev);

	return hca->port->link;
}

static ssize_t link_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%s\n", READ_ONCE(link_of(dev)->cut) ? "down" : "up");
}

static ssize_t link_store(struct device *dev, struct device_attribute *attr,
			  const char *buf, size_t count)
{
	bool down = softhca_text_is(buf, "down");

	if (!down && !softhca_text_is(buf, "up"))
		return -EINVAL;

	softhca_subnet_lock();
	softhca_link_set_cut(link_of(dev), down);
	softhca_subnet_unlock();
	return count;
}
static DEVICE_ATTR_RW(link);

static ssize_t limit_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	const struct limit_attribute *limit = container_of(attr, typeof(*limit), attr);
	u8 value = READ_ONCE(((u8 *)&link_of(dev)->limits)[limit->offset]);
	const struct choice *choice;

	for (choice = limit->choices; choice->name; choice++) {
		if (choice->value == value)
			return sysfs_emit(buf, "%s\n", choice->name);
	}
	return -EINVAL;
}

static ssize_t limit_store(struct device *dev, struct device_attribute *attr,
			   const char *buf, size_t count)
{
	const struct limit_attribute *limit = container_of(attr, typeof(*limit), attr);
	struct softhca_link *link = link_of(dev);
	struct softhca_link_limits limits;
	const struct choice *choice;

	for (choice = limit->choices; choice->name; choice++) {
		if (softhca_text_is(buf, choice->name))
			break;
	}
	if (!choice->name)
		return -EINVAL;

	softhca_subnet_lock();
	limits = link->limits;
	((u8 *)&limits)[limit->offset] = choice->value;
	softhca_link_set_limits(link, &limits);
	softhca_subnet_unlock();
	return count;
}

static const struct choice width_choices[] = {
	{ "1x", IB_WIDTH_1X }, { "2x", IB_WIDTH_2X }, { "4x", IB_WIDTH_4X },
	{ "8x", IB_WIDTH_8X }, { "12x", IB_WIDTH_12X }, {}
};

static const struct choice speed_choices[] = {
	{ "SDR", IB_SPEED_SDR }, { "DDR", IB_SPEED_DDR }, { "QDR", IB_SPEED_QDR },
	{ "FDR", IB_SPEED_FDR }, { "EDR", IB_SPEED_EDR }, { "HDR", IB_SPEED_HDR }, {}
};

static const struct choice mtu_choices[] = {
	{ "256", IB_MTU_256 }, { "512", IB_MTU_512 }, { "1024", IB_MTU_1024 },
	{ "2048", IB_MTU_2048 }, { "4096", IB_MTU_4096 }, {}
};

#define LIMIT_ATTRIBUTE(member) {					\
	.attr = __ATTR(link_##member, 0644, limit_show, limit_store),	\
	.choices = member##_choices,					\
	.offset = offsetof(struct softhca_link_limits, member),		\
}

static struct limit_attribute width_attribute = LIMIT_ATTRIBUTE(width);
static struct limit_attribute speed_attribute = LIMIT_ATTRIBUTE(speed);
static struct limit_attribute mtu_attribute = LIMIT_ATTRIBUTE(mtu);

static struct attribute *link_attributes[] = {
	&dev_attr_link.attr,
	&width_attribute.attr.attr,
	&speed_attribute.attr.attr,
	&mtu_attribute.attr.attr,
	NULL
};

const struct attribute_group softhca_link_group = {
	.attrs = link_attributes,
};

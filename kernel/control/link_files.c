// SPDX-License-Identifier: GPL-2.0
/* The control files of an HCA's link. */

#include "control/host.h"
#include "control/text.h"

struct choice {
	const char *name;
	u8 value;
};

/* A control file for one member of struct softhca_port_limits. */
struct limit_attribute {
	struct device_attribute attr;
	const struct choice *choices;
	size_t offset;
};

static ssize_t link_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	return sysfs_emit(buf, "%s\n", READ_ONCE(softhca_first_port(dev)->cut) ? "down" : "up");
}

static ssize_t link_store(struct device *dev, struct device_attribute *attr,
			  const char *buf, size_t count)
{
	struct softhca_port *port = softhca_first_port(dev);
	bool down = softhca_text_is(buf, "down");

	if (!down && !softhca_text_is(buf, "up"))
		return -EINVAL;

	softhca_subnet_lock(port->node->subnet);
	softhca_link_set_cut(port, down);
	softhca_subnet_unlock(port->node->subnet);
	return count;
}
static DEVICE_ATTR_RW(link);

static ssize_t limit_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	const struct limit_attribute *limit = container_of(attr, typeof(*limit), attr);
	u8 value = READ_ONCE(((u8 *)&softhca_first_port(dev)->limits)[limit->offset]);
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
	struct softhca_port *port = softhca_first_port(dev);
	struct softhca_port_limits limits;
	const struct choice *choice;

	for (choice = limit->choices; choice->name; choice++) {
		if (softhca_text_is(buf, choice->name))
			break;
	}
	if (!choice->name)
		return -EINVAL;

	softhca_subnet_lock(port->node->subnet);
	limits = port->limits;
	((u8 *)&limits)[limit->offset] = choice->value;
	softhca_link_set_limits(port, &limits);
	softhca_subnet_unlock(port->node->subnet);
	return count;
}

static const struct choice width_choices[] = {
	{ "1x", IB_WIDTH_1X }, { "2x", IB_WIDTH_2X }, { "4x", IB_WIDTH_4X },
	{ "8x", IB_WIDTH_8X }, { "12x", IB_WIDTH_12X }, {}
};

static const struct choice speed_choices[] = {
	{ "SDR", IB_SPEED_SDR }, { "DDR", IB_SPEED_DDR }, { "QDR", IB_SPEED_QDR },
	{ "FDR10", IB_SPEED_FDR10 }, { "FDR", IB_SPEED_FDR }, { "EDR", IB_SPEED_EDR },
	{ "HDR", IB_SPEED_HDR }, { "NDR", IB_SPEED_NDR }, {}
};

static const struct choice mtu_choices[] = {
	{ "256", IB_MTU_256 }, { "512", IB_MTU_512 }, { "1024", IB_MTU_1024 },
	{ "2048", IB_MTU_2048 }, { "4096", IB_MTU_4096 }, {}
};

#define LIMIT_ATTRIBUTE(member) {					\
	.attr = __ATTR(link_##member, 0644, limit_show, limit_store),	\
	.choices = member##_choices,					\
	.offset = offsetof(struct softhca_port_limits, member),		\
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

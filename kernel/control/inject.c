// SPDX-License-Identifier: GPL-2.0
/* The control files of fault rules and of one-shot errors. */

#include "control/host.h"
#include "control/rule_text.h"
#include "control/text.h"
#include "direct/direct.h"
#include "transport/engine.h"

/* As many whole lines as fit a page. Netlink lists any number. */
static ssize_t faults_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	struct softhca_rule rule;
	int length = 0, end;
	unsigned int i;

	for (i = 0; softhca_rules_get(softhca_first_port(dev), i, &rule); i++) {
		end = softhca_rule_emit(buf, length, &rule);
		if (buf[end - 1] != '\n' || end == length)
			break;
		length = end;
	}
	return length;
}

/* One rule on each line of @text that is not blank. Returns their number. */
static int parse_rules(char *text, struct softhca_rule *rules)
{
	int count = 0;
	char *line;

	while ((line = strsep(&text, SOFTHCA_LINE_ENDS))) {
		if (!*skip_spaces(line))
			continue;
		if (count == SOFTHCA_MAX_PORT_RULES)
			return -ENOSPC;
		if (softhca_rule_parse(line, &rules[count++]))
			return -EINVAL;
	}
	return count ?: -EINVAL;
}

static int add_rules(struct softhca_port *port, const char *buf)
{
	struct softhca_rule *rules = kvcalloc(SOFTHCA_MAX_PORT_RULES, sizeof(*rules), GFP_KERNEL);
	char *text = kstrdup(softhca_skip_bom(buf), GFP_KERNEL);
	int result = rules && text ? parse_rules(text, rules) : -ENOMEM;

	if (result > 0) {
		softhca_subnet_lock(port->node->subnet);
		result = softhca_rules_add(port, rules, result);
		softhca_subnet_unlock(port->node->subnet);
	}
	kfree(text);
	kvfree(rules);
	return result;
}

static ssize_t faults_store(struct device *dev, struct device_attribute *attr, const char *buf,
			    size_t count)
{
	struct softhca_port *port = softhca_first_port(dev);

	if (strlen(buf) != count)
		return -EINVAL;
	if (!softhca_text_is(buf, "clear"))
		return add_rules(port, buf) ?: count;

	softhca_subnet_lock(port->node->subnet);
	softhca_rules_clear(port, NULL);
	softhca_subnet_unlock(port->node->subnet);
	softhca_engine_hasten_faults(dev_get_drvdata(dev));
	return count;
}
static DEVICE_ATTR_RW(faults);

static int fail_qp(struct softhca_qp *qp)
{
	enum ib_qp_state state = READ_ONCE(qp->state);

	if (state == IB_QPS_RESET || state == IB_QPS_ERR)
		return -EALREADY;
	softhca_engine_abort(qp, SOFTHCA_CAUSE_INJECTED);
	return 0;
}

static int overrun(struct softhca_cq *cq)
{
	if (!cq)
		return -ENXIO;
	if (READ_ONCE(cq->overrun))
		return -EALREADY;
	softhca_cq_overrun(cq);
	softhca_direct_recheck();
	return 0;
}

static int overrun_send_cq(struct softhca_qp *qp)
{
	return overrun(qp->send_cq);
}

static int overrun_recv_cq(struct softhca_qp *qp)
{
	return overrun(qp->recv_cq);
}

/* A file that takes the number of a QP. */
struct qp_attribute {
	struct device_attribute attr;
	int (*act)(struct softhca_qp *qp);
};

static ssize_t qp_store(struct device *dev, struct device_attribute *attr, const char *buf,
			size_t count)
{
	struct softhca_qp *qp;
	u64 number;
	int err;

	/* Nothing would bring QP0 or QP1 back. */
	if (softhca_parse_number(buf, 2, U32_MAX, &number))
		return -EINVAL;

	qp = number <= SOFTHCA_LAST_NUMBER ? softhca_qp_enter(dev_get_drvdata(dev), number) : NULL;
	if (!qp)
		return -ESRCH;
	err = container_of(attr, struct qp_attribute, attr)->act(qp);
	softhca_gate_leave(&qp->gate);
	return err ?: count;
}

#define QP_ATTRIBUTE(name) \
	struct qp_attribute name##_attribute = { __ATTR(name, 0200, NULL, qp_store), name }

static QP_ATTRIBUTE(fail_qp);
static QP_ATTRIBUTE(overrun_send_cq);
static QP_ATTRIBUTE(overrun_recv_cq);

static ssize_t fatal_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	struct softhca_hca *hca = dev_get_drvdata(dev);

	return sysfs_emit(buf, "%d\n", READ_ONCE(hca->dead));
}

/* As with hardware, only removing the HCA and adding it again ends this. */
static ssize_t fatal_store(struct device *dev, struct device_attribute *attr, const char *buf,
			   size_t count)
{
	struct softhca_hca *hca = dev_get_drvdata(dev);
	struct ib_event event = { .device = &hca->ibdev, .event = IB_EVENT_DEVICE_FATAL };

	if (!softhca_text_is(buf, "1"))
		return -EINVAL;
	if (READ_ONCE(hca->dead))
		return -EALREADY;

	WRITE_ONCE(hca->dead, true);
	softhca_engine_fail_all(hca, true);
	ib_dispatch_event(&event);
	return count;
}
static DEVICE_ATTR_RW(fatal);

static ssize_t fail_registration_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	struct softhca_hca *hca = dev_get_drvdata(dev);

	return sysfs_emit(buf, "%d\n", atomic_read(&hca->failing_registration));
}

static ssize_t fail_registration_store(struct device *dev, struct device_attribute *attr,
				       const char *buf, size_t count)
{
	struct softhca_hca *hca = dev_get_drvdata(dev);
	u64 nth;

	if (softhca_parse_number(buf, 0, INT_MAX, &nth))
		return -EINVAL;
	atomic_set(&hca->failing_registration, nth);
	return count;
}
static DEVICE_ATTR_RW(fail_registration);

static const char *const object_names[SOFTHCA_QUOTAS] = {
	[SOFTHCA_QUOTA_PD] = "pd",
	[SOFTHCA_QUOTA_CQ] = "cq",
	[SOFTHCA_QUOTA_QP] = "qp",
	[SOFTHCA_QUOTA_SRQ] = "srq",
	[SOFTHCA_QUOTA_MR] = "mr",
	[SOFTHCA_QUOTA_MW] = "mw",
	[SOFTHCA_QUOTA_AH] = "ah",
	[SOFTHCA_QUOTA_XRCD] = "xrcd",
};

static ssize_t fail_creation_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	struct softhca_hca *hca = dev_get_drvdata(dev);
	int kind, length = 0;

	for (kind = 0; kind < SOFTHCA_QUOTAS; kind++)
		length += sysfs_emit_at(buf, length, "%s created=%lld failing=%d\n",
					object_names[kind], atomic64_read(&hca->creations[kind]),
					atomic_read(&hca->failing_creation[kind]));
	return length;
}

static ssize_t fail_creation_store(struct device *dev, struct device_attribute *attr,
				   const char *buf, size_t count)
{
	char *text = kstrdup(softhca_skip_bom(buf), GFP_KERNEL), *rest = text;
	struct softhca_hca *hca = dev_get_drvdata(dev);
	int kind, err = -EINVAL;
	u64 nth;

	if (!text)
		return -ENOMEM;
	kind = softhca_parse_choice(softhca_next_word(&rest) ?: "", object_names, SOFTHCA_QUOTAS);
	if (kind >= 0)
		err = softhca_parse_number(rest ?: "", 0, INT_MAX, &nth);
	if (!err)
		atomic_set(&hca->failing_creation[kind], nth);
	kfree(text);
	return err ?: count;
}
static DEVICE_ATTR_RW(fail_creation);

static struct attribute *inject_attrs[] = {
	&dev_attr_faults.attr,
	&fail_qp_attribute.attr.attr,
	&overrun_send_cq_attribute.attr.attr,
	&overrun_recv_cq_attribute.attr.attr,
	&dev_attr_fatal.attr,
	&dev_attr_fail_registration.attr,
	&dev_attr_fail_creation.attr,
	NULL
};

const struct attribute_group softhca_inject_group = { .attrs = inject_attrs };

// SPDX-License-Identifier: GPL-2.0
/* The netlink family, and its commands that change ports, HCAs and cables. */

#include <linux/module.h>

#include "control/netlink.h"
#include "faults/rules.h"
#include "transport/engine.h"

/* Netlink has no argument for it. */
static struct softhca_host *host;
static struct genl_family family;

static struct softhca_node *find_node(struct genl_info *info)
{
	struct nlattr *guid = info->attrs[SOFTHCA_A_NODE];
	struct softhca_node *node = NULL;
	struct softhca_port *port;

	if (guid)
		node = softhca_node_find(&host->subnet, cpu_to_be64(nla_get_u64(guid)), &port);
	if (!node)
		NL_SET_ERR_MSG(info->extack, "no node has that GUID");
	else if (node->stands_in)
		NL_SET_ERR_MSG(info->extack, "that switch is another host's");
	return node && !node->stands_in ? node : NULL;
}

static struct softhca_port *find_port(struct genl_info *info, const struct nlattr *number)
{
	struct softhca_node *node = find_node(info);
	struct softhca_port *port;

	port = node && number ? softhca_node_port(node, nla_get_u8(number)) : NULL;
	if (node && !port)
		NL_SET_ERR_MSG(info->extack, "the node has no such port");
	return port;
}

static void set_counters(struct softhca_port *port, const u64 *wanted, unsigned long given)
{
	u64 now[SOFTHCA_PORT_COUNTERS];
	unsigned int counter;

	host->subnet.host->collect();
	softhca_port_counters(port, now);
	for_each_set_bit(counter, &given, SOFTHCA_PORT_COUNTERS)
		softhca_port_set_counter(port, counter, now[counter], wanted[counter]);
}

static int set_timing(struct softhca_port *port, struct genl_info *info)
{
	struct nlattr *timed = info->attrs[SOFTHCA_A_TIMED], *rate = info->attrs[SOFTHCA_A_RATE];
	struct nlattr *latency = info->attrs[SOFTHCA_A_LATENCY];
	struct nlattr *jitter = info->attrs[SOFTHCA_A_JITTER];
	struct softhca_link_timing settings;
	bool on;

	if (!timed && !rate && !latency && !jitter)
		return 0;
	if (!softhca_port_cable(port))
		return softhca_refuse_request(info->extack, "the port has no cable");
	on = softhca_timing_get(port, &settings);
	if (timed)
		on = nla_get_u8(timed);
	if (!on && (rate || latency || jitter))
		return softhca_refuse_request(info->extack, "the link is not timed");

	if (rate)
		settings.rate = nla_get_u64(rate);
	if (latency)
		settings.latency = nla_get_u64(latency);
	if (jitter)
		settings.jitter = nla_get_u64(jitter);
	if (settings.rate && (settings.rate < SOFTHCA_MIN_RATE || settings.rate > SOFTHCA_MAX_RATE))
		return softhca_refuse_request(info->extack, "the rate is out of range");
	if (max(settings.latency, settings.jitter) > SOFTHCA_MAX_LATENCY)
		return softhca_refuse_request(info->extack, "the latency or the jitter is too long");
	return softhca_timing_set(port, on ? &settings : NULL);
}

static int set_port(struct softhca_port *port, struct genl_info *info)
{
	u64 counters[SOFTHCA_A_FIRST_COUNTER + SOFTHCA_PORT_COUNTERS];
	struct nlattr *cut = info->attrs[SOFTHCA_A_CUT];
	struct softhca_port_limits limits = port->limits;
	u32 given = 0;
	int err;

	err = softhca_parse_limits(info->attrs, &limits, info->extack);
	if (!err && info->attrs[SOFTHCA_A_COUNTERS])
		err = softhca_parse_numbers(info->attrs[SOFTHCA_A_COUNTERS], counters,
					    ARRAY_SIZE(counters), &given, info->extack);
	if (err)
		return err;
	if (!port->number && (cut || memcmp(&limits, &port->limits, sizeof(limits))))
		return softhca_refuse_request(info->extack, "port 0 of a switch has no link");
	err = set_timing(port, info);
	if (err)
		return err;

	/* In this order a link comes up once, with its new limits. */
	if (cut && nla_get_u8(cut))
		softhca_link_set_cut(port, true);
	softhca_link_set_limits(port, &limits);
	if (cut && !nla_get_u8(cut))
		softhca_link_set_cut(port, false);
	if (given)
		set_counters(port, counters + SOFTHCA_A_FIRST_COUNTER,
			     given >> SOFTHCA_A_FIRST_COUNTER);
	return 0;
}

/* Traps wait for the subnet lock, so no SM sweeps a switch that has lost only some of its links. */
static int set_ports(struct genl_info *info)
{
	struct softhca_port *port;
	struct nlattr *number;
	int left, err;

	if (!find_port(info, info->attrs[SOFTHCA_A_PORT]))
		return -ENODEV;
	nlmsg_for_each_attr(number, info->nlhdr, GENL_HDRLEN, left) {
		if (nla_type(number) != SOFTHCA_A_PORT)
			continue;
		port = find_port(info, number);
		err = port ? set_port(port, info) : -ENODEV;
		if (err)
			return err;
		cond_resched();
	}
	return 0;
}

/* Returns their number. */
static int parse_rules(struct genl_info *info, struct softhca_port *port, struct softhca_rule *rules)
{
	struct softhca_rule *rule = rules;
	struct nlattr *nest;
	int left, err;

	nlmsg_for_each_attr(nest, info->nlhdr, GENL_HDRLEN, left) {
		if (nla_type(nest) != SOFTHCA_A_RULE)
			continue;
		if (rule == rules + SOFTHCA_MAX_PORT_RULES)
			return -ENOSPC;
		err = softhca_parse_numbers(nest, rule->value, SOFTHCA_RULE_MATCHED, &rule->given,
					    info->extack);
		if (err)
			return err;
		if (softhca_rule_has(rule, SOFTHCA_RULE_PEER) && !softhca_is_end_port(port))
			return softhca_refuse_request(info->extack, "only an end port has a peer");
		info->extack->_msg = softhca_rule_complete(rule++);
		if (info->extack->_msg)
			return -EINVAL;
	}
	return rule - rules ?: softhca_refuse_request(info->extack, "there is no rule to add");
}

static int add_rules(struct genl_info *info)
{
	struct softhca_port *port = find_port(info, info->attrs[SOFTHCA_A_PORT]);
	struct softhca_rule *rules;
	int result;

	if (!port)
		return -ENODEV;
	rules = kvcalloc(SOFTHCA_MAX_PORT_RULES, sizeof(*rules), GFP_KERNEL);
	if (!rules)
		return -ENOMEM;
	result = parse_rules(info, port, rules);
	if (result > 0)
		result = softhca_rules_add(port, rules, result);
	kvfree(rules);
	return result;
}

/* Of one port, or if that is NULL of each. */
static void clear_rules_of(struct softhca_node *node, struct softhca_port *only, const u64 *tag)
{
	struct softhca_port *port;

	softhca_for_each_port(node, port) {
		if (!port->rules || (only && port != only))
			continue;
		if (softhca_rules_clear(port, tag) && node->owner)
			softhca_engine_hasten_faults(node->owner);
	}
}

static int clear_rules(struct genl_info *info)
{
	u64 value = info->attrs[SOFTHCA_A_TAG] ? nla_get_u64(info->attrs[SOFTHCA_A_TAG]) : 0;
	const u64 *tag = info->attrs[SOFTHCA_A_TAG] ? &value : NULL;
	struct softhca_port *port = NULL;
	struct softhca_node *node;
	unsigned long id;

	if (!info->attrs[SOFTHCA_A_NODE] && !info->attrs[SOFTHCA_A_PORT]) {
		softhca_for_each_node(&host->subnet, id, node)
			clear_rules_of(node, NULL, tag);
		return 0;
	}

	node = find_node(info);
	if (node && info->attrs[SOFTHCA_A_PORT])
		port = find_port(info, info->attrs[SOFTHCA_A_PORT]);
	if (!node || (info->attrs[SOFTHCA_A_PORT] && !port))
		return -ENODEV;
	clear_rules_of(node, port, tag);
	return 0;
}

static int change_ports(struct sk_buff *skb, struct genl_info *info)
{
	int err;

	softhca_subnet_lock(&host->subnet);
	if (info->genlhdr->cmd == SOFTHCA_CMD_SET_PORT)
		err = set_ports(info);
	else if (info->genlhdr->cmd == SOFTHCA_CMD_ADD_RULES)
		err = add_rules(info);
	else
		err = clear_rules(info);
	softhca_subnet_unlock(&host->subnet);
	return err;
}

static int set_scale(struct sk_buff *skb, struct genl_info *info)
{
	u32 scale = info->attrs[SOFTHCA_A_SCALE] ? nla_get_u32(info->attrs[SOFTHCA_A_SCALE]) : 0;

	if (!scale || scale > SOFTHCA_MAX_SCALE)
		return softhca_refuse_request(info->extack, "the scale is out of range");
	WRITE_ONCE(host->timing.scale, scale);
	return 0;
}

static int get_scale(struct sk_buff *skb, struct genl_info *info)
{
	struct sk_buff *reply = genlmsg_new(nla_total_size(sizeof(u32)), GFP_KERNEL);
	void *header = reply ? genlmsg_put_reply(reply, info, &family, 0, info->genlhdr->cmd) : NULL;

	if (!header || nla_put_u32(reply, SOFTHCA_A_SCALE, READ_ONCE(host->timing.scale))) {
		nlmsg_free(reply);
		return -ENOMEM;
	}
	genlmsg_end(reply, header);
	return genlmsg_reply(reply, info);
}

static int add_hca(struct genl_info *info)
{
	struct nlattr *name = info->attrs[SOFTHCA_A_HCA], *count = info->attrs[SOFTHCA_A_PORTS];
	u8 ports = count ? nla_get_u8(count) : 1;

	if (!name || ports > SOFTHCA_MAX_HCA_PORTS)
		return softhca_refuse_request(info->extack, "an HCA has a name, and one port or two");
	return softhca_topology_add_hca(host, nla_data(name), ports);
}

static int add_cable(struct genl_info *info)
{
	struct nlattr **attrs = info->attrs;
	struct softhca_peer peer;

	if (!attrs[SOFTHCA_A_SOCKET] || !attrs[SOFTHCA_A_HOST] || !attrs[SOFTHCA_A_DESCRIPTION] ||
	    !attrs[SOFTHCA_A_ADDRESS] || !attrs[SOFTHCA_A_TIMEOUT])
		return softhca_refuse_request(info->extack, "the cable lacks an attribute");
	if (nla_get_u32(attrs[SOFTHCA_A_SOCKET]) > INT_MAX)
		return -EBADF;
	peer = (struct softhca_peer){
		.host = nla_get_u16(attrs[SOFTHCA_A_HOST]),
		.guid = softhca_switch_guid(nla_get_u16(attrs[SOFTHCA_A_HOST])),
		.name = nla_data(attrs[SOFTHCA_A_DESCRIPTION]),
		.address = nla_data(attrs[SOFTHCA_A_ADDRESS]),
		.timeout_ms = nla_get_u32(attrs[SOFTHCA_A_TIMEOUT]),
	};
	if (peer.host == host->number)
		return softhca_refuse_request(info->extack, "both hosts have the same number");
	if (peer.timeout_ms < SOFTHCA_MIN_CABLE_TIMEOUT || peer.timeout_ms > SOFTHCA_MAX_CABLE_TIMEOUT)
		return softhca_refuse_request(info->extack, "the timeout is out of range");

	softhca_topology_name_host(host);
	return softhca_remote_open(&host->remotes, nla_get_u32(attrs[SOFTHCA_A_SOCKET]), &peer);
}

static int change_nodes(struct sk_buff *skb, struct genl_info *info)
{
	struct nlattr *number = info->attrs[SOFTHCA_A_HOST];
	int err = 0;

	mutex_lock(&host->lock);
	if (info->genlhdr->cmd == SOFTHCA_CMD_ADD_HCA)
		err = add_hca(info);
	else if (info->genlhdr->cmd == SOFTHCA_CMD_LOAD)
		err = softhca_load_topology(host, info);
	else if (info->genlhdr->cmd == SOFTHCA_CMD_ADD_CABLE)
		err = add_cable(info);
	else if (info->genlhdr->cmd == SOFTHCA_CMD_REMOVE_CABLES)
		softhca_remote_close(&host->remotes, number ? nla_get_u16(number) : -1);
	else if (host->loaded)
		err = softhca_topology_reset(host);
	mutex_unlock(&host->lock);
	return err;
}

static int dump_nodes(struct sk_buff *skb, struct netlink_callback *cb)
{
	return softhca_dump_nodes(host, &family, skb, cb);
}

static int dump_ports(struct sk_buff *skb, struct netlink_callback *cb)
{
	return softhca_dump_ports(host, &family, skb, cb);
}

/* A port with all its rules must fit one buffer. */
static int start_dump(struct netlink_callback *cb)
{
	cb->min_dump_alloc = SOFTHCA_MAX_PORT_RULES * SOFTHCA_RULE_END *
			     nla_total_size_64bit(sizeof(u64)) + SZ_1K;
	return 0;
}

static const struct genl_ops commands[] = {
	{ .cmd = SOFTHCA_CMD_GET_NODES, .dumpit = dump_nodes },
	{ .cmd = SOFTHCA_CMD_GET_PORTS, .start = start_dump, .dumpit = dump_ports },
	{ .cmd = SOFTHCA_CMD_SET_PORT, .doit = change_ports, .flags = GENL_ADMIN_PERM },
	{ .cmd = SOFTHCA_CMD_ADD_RULES, .doit = change_ports, .flags = GENL_ADMIN_PERM },
	{ .cmd = SOFTHCA_CMD_CLEAR_RULES, .doit = change_ports, .flags = GENL_ADMIN_PERM },
	{ .cmd = SOFTHCA_CMD_ADD_HCA, .doit = change_nodes, .flags = GENL_ADMIN_PERM },
	{ .cmd = SOFTHCA_CMD_LOAD, .doit = change_nodes, .flags = GENL_ADMIN_PERM },
	{ .cmd = SOFTHCA_CMD_RESET, .doit = change_nodes, .flags = GENL_ADMIN_PERM },
	{ .cmd = SOFTHCA_CMD_ADD_CABLE, .doit = change_nodes, .flags = GENL_ADMIN_PERM },
	{ .cmd = SOFTHCA_CMD_REMOVE_CABLES, .doit = change_nodes, .flags = GENL_ADMIN_PERM },
	{ .cmd = SOFTHCA_CMD_SET_SCALE, .doit = set_scale, .flags = GENL_ADMIN_PERM },
	{ .cmd = SOFTHCA_CMD_GET_SCALE, .doit = get_scale },
};

static struct genl_family family __ro_after_init = {
	.name = SOFTHCA_CONTROL_FAMILY,
	.version = SOFTHCA_CONTROL_VERSION,
	.module = THIS_MODULE,
	.netnsok = true,
	/* Removing an HCA waits for its clients, which may use netlink themselves. */
	.parallel_ops = true,
	.maxattr = SOFTHCA_A_END - 1,
	.policy = softhca_policy,
	.ops = commands,
	.n_ops = ARRAY_SIZE(commands),
};

int __init softhca_netlink_init(struct softhca_host *owner)
{
	host = owner;
	return genl_register_family(&family);
}

void softhca_netlink_exit(void)
{
	genl_unregister_family(&family);
}

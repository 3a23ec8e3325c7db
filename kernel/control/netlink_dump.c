// SPDX-License-Identifier: GPL-2.0
/* Listing nodes and ports. The subnet lock is held for one buffer at a time. */

#include "control/netlink.h"
#include "faults/rules.h"

/* Where a dump goes on, in its callback's arguments. */
enum { NEXT_NODE, NEXT_PORT };

static int put_guid(struct sk_buff *skb, int type, __be64 guid)
{
	return nla_put_u64_64bit(skb, type, be64_to_cpu(guid), SOFTHCA_A_PAD);
}

static int put_hca_name(struct sk_buff *skb, const struct softhca_node *node)
{
	struct softhca_hca *hca = node->owner;
	char name[IB_DEVICE_NAME_MAX] = "";

	if (!hca || !node->powered)
		return 0;
	/* Not dev_name(), which a rename frees. */
	if (rdma_dev_access_netns(&hca->ibdev, sock_net(skb->sk)))
		strscpy(name, hca->ibdev.name, sizeof(name));
	return nla_put_string(skb, SOFTHCA_A_HCA, name);
}

static int put_host(struct sk_buff *skb, const struct softhca_node *node)
{
	return nla_put_u16(skb, SOFTHCA_A_HOST, softhca_remote_host(node)) ||
	       nla_put_string(skb, SOFTHCA_A_ADDRESS, softhca_remote_address(node));
}

static int put_node(struct sk_buff *skb, const struct softhca_node *node)
{
	char description[SOFTHCA_MAX_DESCRIPTION + 1] = {};

	memcpy(description, node->description, sizeof(node->description));
	return put_guid(skb, SOFTHCA_A_NODE, node->guid) ||
	       nla_put_u8(skb, SOFTHCA_A_TYPE, node->type) ||
	       nla_put_u8(skb, SOFTHCA_A_PORTS, node->port_count) ||
	       put_guid(skb, SOFTHCA_A_SYSTEM, node->system_guid) ||
	       nla_put_u32(skb, SOFTHCA_A_VENDOR, node->vendor_id) ||
	       nla_put_u16(skb, SOFTHCA_A_DEVICE, node->device_id) ||
	       nla_put_string(skb, SOFTHCA_A_DESCRIPTION, description) ||
	       (node->label && nla_put_string(skb, SOFTHCA_A_LABEL, node->label)) ||
	       (node->stands_in ? put_host(skb, node) : put_hca_name(skb, node));
}

static int put_link(struct sk_buff *skb, const struct softhca_port *port)
{
	const struct softhca_port *peer = softhca_port_peer(port);

	return nla_put_u8(skb, SOFTHCA_A_STATE, port->link.state) ||
	       nla_put_u8(skb, SOFTHCA_A_CUT, port->cut) ||
	       nla_put_u8(skb, SOFTHCA_A_WIDTH, port->limits.width) ||
	       nla_put_u8(skb, SOFTHCA_A_SPEED, port->limits.speed) ||
	       nla_put_u8(skb, SOFTHCA_A_MTU, port->limits.mtu) ||
	       nla_put_u8(skb, SOFTHCA_A_ACTIVE_WIDTH, port->width) ||
	       nla_put_u8(skb, SOFTHCA_A_ACTIVE_SPEED, port->speed) ||
	       (peer && (put_guid(skb, SOFTHCA_A_PEER_NODE, peer->node->guid) ||
			 nla_put_u8(skb, SOFTHCA_A_PEER_PORT, peer->number)));
}

static int put_timing(struct sk_buff *skb, struct softhca_port *port)
{
	struct softhca_link_timing settings;
	u64 rate = READ_ONCE(port->egress) ? softhca_timing_get(port, &settings) : 0;

	return rate &&
	       (nla_put_u8(skb, SOFTHCA_A_TIMED, true) ||
		nla_put_u64_64bit(skb, SOFTHCA_A_RATE, settings.rate, SOFTHCA_A_PAD) ||
		nla_put_u64_64bit(skb, SOFTHCA_A_LATENCY, settings.latency, SOFTHCA_A_PAD) ||
		nla_put_u64_64bit(skb, SOFTHCA_A_JITTER, settings.jitter, SOFTHCA_A_PAD) ||
		nla_put_u64_64bit(skb, SOFTHCA_A_ACTIVE_RATE, rate, SOFTHCA_A_PAD) ||
		nla_put_u32(skb, SOFTHCA_A_SCALE, READ_ONCE(port->node->subnet->timing->scale)));
}

static int put_counters(struct sk_buff *skb, const struct softhca_port *port)
{
	u64 values[SOFTHCA_A_FIRST_COUNTER + SOFTHCA_PORT_COUNTERS];

	static_assert(ARRAY_SIZE(values) <= BITS_PER_TYPE(u32));
	softhca_port_counters(port, values + SOFTHCA_A_FIRST_COUNTER);
	return softhca_put_numbers(skb, SOFTHCA_A_COUNTERS, values,
				   GENMASK(ARRAY_SIZE(values) - 1, SOFTHCA_A_FIRST_COUNTER));
}

static int put_port(struct sk_buff *skb, struct softhca_port *port, bool detail)
{
	struct softhca_rule rule;
	unsigned int i;

	if (put_guid(skb, SOFTHCA_A_NODE, port->node->guid) ||
	    nla_put_u8(skb, SOFTHCA_A_PORT, port->number) || put_link(skb, port) ||
	    put_timing(skb, port))
		return -EMSGSIZE;
	if (softhca_is_end_port(port) &&
	    (put_guid(skb, SOFTHCA_A_PORT_GUID, port->guid) ||
	     nla_put_u16(skb, SOFTHCA_A_LID, port->lid) || nla_put_u8(skb, SOFTHCA_A_LMC, port->lmc)))
		return -EMSGSIZE;
	for (i = 0; port->rules && softhca_rules_get(port, i, &rule); i++) {
		if (softhca_put_numbers(skb, SOFTHCA_A_RULE, rule.value, rule.given))
			return -EMSGSIZE;
	}
	return detail ? put_counters(skb, port) : 0;
}

static void *start_message(struct sk_buff *skb, struct netlink_callback *cb,
			   const struct genl_family *family, u8 command)
{
	return genlmsg_put(skb, NETLINK_CB(cb->skb).portid, cb->nlh->nlmsg_seq, family, NLM_F_MULTI,
			   command);
}

/* False if the buffer is full. */
static bool end_message(struct sk_buff *skb, void *header, int err)
{
	if (err)
		genlmsg_cancel(skb, header);
	else
		genlmsg_end(skb, header);
	return !err;
}

int softhca_dump_nodes(struct softhca_host *host, const struct genl_family *family,
		       struct sk_buff *skb, struct netlink_callback *cb)
{
	struct softhca_node *node;
	unsigned long id;
	void *header;

	softhca_subnet_lock(&host->subnet);
	xa_for_each_start(&host->subnet.nodes, id, node, cb->args[NEXT_NODE]) {
		header = start_message(skb, cb, family, SOFTHCA_CMD_GET_NODES);
		if (!header || !end_message(skb, header, put_node(skb, node)))
			break;
		cb->args[NEXT_NODE] = id + 1;
	}
	softhca_subnet_unlock(&host->subnet);
	return skb->len;
}

/* False if the buffer is full. */
static bool dump_ports_of(struct softhca_node *node, const struct genl_family *family,
			  struct sk_buff *skb, struct netlink_callback *cb, bool detail)
{
	struct softhca_port *port;
	void *header;

	softhca_for_each_port(node, port) {
		if (node->id == cb->args[NEXT_NODE] && port->number < cb->args[NEXT_PORT])
			continue;
		header = start_message(skb, cb, family, SOFTHCA_CMD_GET_PORTS);
		if (!header || !end_message(skb, header, put_port(skb, port, detail)))
			return false;
		cb->args[NEXT_NODE] = node->id;
		cb->args[NEXT_PORT] = port->number + 1;
	}
	return true;
}

int softhca_dump_ports(struct softhca_host *host, const struct genl_family *family,
		       struct sk_buff *skb, struct netlink_callback *cb)
{
	/* The family's policy has checked the request. */
	struct nlattr *guid = nlmsg_find_attr(cb->nlh, GENL_HDRLEN, SOFTHCA_A_NODE);
	bool detail = nlmsg_find_attr(cb->nlh, GENL_HDRLEN, SOFTHCA_A_DETAIL);
	struct softhca_node *node;
	unsigned long id;

	softhca_subnet_lock(&host->subnet);
	if (detail && !cb->args[NEXT_PORT])
		host->subnet.host->collect();
	xa_for_each_start(&host->subnet.nodes, id, node, cb->args[NEXT_NODE]) {
		if ((!guid || nla_get_u64(guid) == be64_to_cpu(node->guid)) &&
		    !dump_ports_of(node, family, skb, cb, detail))
			break;
	}
	softhca_subnet_unlock(&host->subnet);
	return skb->len;
}

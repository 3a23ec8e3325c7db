// SPDX-License-Identifier: GPL-2.0
/* Building a topology from one request. All of it is built before the subnet is touched. */

#include "control/netlink.h"

struct draft {
	struct softhca_subnet *subnet;
	struct netlink_ext_ack *extack;
	struct nlattr *attrs[SOFTHCA_A_END];	/* of the nest being read */
	struct list_head list;
	unsigned int node_count;
	unsigned int port_count;
	unsigned int hca_count;
	struct softhca_new_hca hcas[SOFTHCA_MAX_HCAS];
	struct softhca_node *nodes[SOFTHCA_MAX_NODES];
};

static int add_hca(struct draft *draft, struct softhca_node *node, const char *name)
{
	unsigned int i;

	if (softhca_hca_check_name(name))
		return softhca_refuse_request(draft->extack, "an HCA's name is not valid");
	if (node->type != SOFTHCA_NODE_CA || node->port_count > SOFTHCA_MAX_HCA_PORTS)
		return softhca_refuse_request(draft->extack, "an HCA is a CA with one port or two");
	if (draft->hca_count == SOFTHCA_MAX_HCAS)
		return softhca_refuse_request(draft->extack, "there are too many HCAs");
	for (i = 0; i < draft->hca_count; i++) {
		if (!strcmp(draft->hcas[i].name, name))
			return softhca_refuse_request(draft->extack, "two HCAs have one name");
	}

	draft->hcas[i].node = node;
	strscpy(draft->hcas[i].name, name, sizeof(draft->hcas[i].name));
	draft->hca_count++;
	return 0;
}

static int describe_node(struct draft *draft, struct softhca_node *node, u64 guid)
{
	struct nlattr **attrs = draft->attrs;
	struct softhca_port *port;

	node->guid = cpu_to_be64(guid);
	node->system_guid = attrs[SOFTHCA_A_SYSTEM] ?
		cpu_to_be64(nla_get_u64(attrs[SOFTHCA_A_SYSTEM])) : node->guid;
	softhca_for_each_port(node, port) {
		if (softhca_is_end_port(port))
			port->guid = cpu_to_be64(guid + port->number);
	}

	if (attrs[SOFTHCA_A_VENDOR])
		node->vendor_id = nla_get_u32(attrs[SOFTHCA_A_VENDOR]) & GENMASK(23, 0);
	if (attrs[SOFTHCA_A_DEVICE])
		node->device_id = nla_get_u16(attrs[SOFTHCA_A_DEVICE]);
	if (attrs[SOFTHCA_A_DESCRIPTION])
		nla_memcpy(node->description, attrs[SOFTHCA_A_DESCRIPTION], sizeof(node->description));
	if (attrs[SOFTHCA_A_LABEL]) {
		node->label = nla_strdup(attrs[SOFTHCA_A_LABEL], GFP_KERNEL);
		if (!node->label)
			return -ENOMEM;
	}
	return attrs[SOFTHCA_A_HCA] ? add_hca(draft, node, nla_data(attrs[SOFTHCA_A_HCA])) : 0;
}

static int add_node(struct draft *draft)
{
	struct nlattr **attrs = draft->attrs;
	struct softhca_node *node;
	u8 ports;

	if (!attrs[SOFTHCA_A_NODE] || !nla_get_u64(attrs[SOFTHCA_A_NODE]) ||
	    !attrs[SOFTHCA_A_TYPE] || !attrs[SOFTHCA_A_PORTS])
		return softhca_refuse_request(draft->extack, "a node needs a GUID, a type and ports");
	ports = nla_get_u8(attrs[SOFTHCA_A_PORTS]);
	draft->port_count += ports;
	if (draft->node_count == SOFTHCA_MAX_NODES || draft->port_count > SOFTHCA_MAX_SUBNET_PORTS)
		return softhca_refuse_request(draft->extack, "there are too many nodes or ports");

	node = softhca_node_create(draft->subnet, nla_get_u8(attrs[SOFTHCA_A_TYPE]), ports);
	if (!node)
		return -ENOMEM;
	list_add_tail(&node->list, &draft->list);
	draft->nodes[draft->node_count++] = node;
	return describe_node(draft, node, nla_get_u64(attrs[SOFTHCA_A_NODE]));
}

static struct softhca_port *find_port(struct draft *draft, int index_type, int port_type)
{
	struct nlattr *index = draft->attrs[index_type], *number = draft->attrs[port_type];

	if (!index || !number || nla_get_u32(index) >= draft->node_count)
		return NULL;
	return softhca_node_port(draft->nodes[nla_get_u32(index)], nla_get_u8(number));
}

static int describe_port(struct draft *draft)
{
	struct softhca_port *port = find_port(draft, SOFTHCA_A_INDEX, SOFTHCA_A_PORT);
	struct nlattr **attrs = draft->attrs;

	if (!port || !softhca_is_end_port(port) || !attrs[SOFTHCA_A_PORT_GUID])
		return softhca_refuse_request(draft->extack, "only an end port has addresses");
	port->guid = cpu_to_be64(nla_get_u64(attrs[SOFTHCA_A_PORT_GUID]));
	if (attrs[SOFTHCA_A_LID])
		port->lid = nla_get_u16(attrs[SOFTHCA_A_LID]);
	if (attrs[SOFTHCA_A_LMC] && port->number)
		port->lmc = nla_get_u8(attrs[SOFTHCA_A_LMC]);

	if (!port->guid || port->lid >= SOFTHCA_UNICAST_LIDS || !IS_ALIGNED(port->lid, BIT(port->lmc)))
		return softhca_refuse_request(draft->extack, "a port's GUID or LID is not valid");
	return 0;
}

static bool is_free(const struct softhca_port *port)
{
	return port && port->number && !softhca_port_cable(port);
}

static int add_cable(struct draft *draft)
{
	struct softhca_port *port = find_port(draft, SOFTHCA_A_INDEX, SOFTHCA_A_PORT);
	struct softhca_port *peer = find_port(draft, SOFTHCA_A_PEER_INDEX, SOFTHCA_A_PEER_PORT);
	struct softhca_port_limits limits;
	int err;

	if (!is_free(port) || !is_free(peer) || port == peer)
		return softhca_refuse_request(draft->extack, "a cable needs two free ports");
	limits = port->limits;
	err = softhca_parse_limits(draft->attrs, &limits, draft->extack) ?:
	      softhca_cable_connect(port, peer);
	if (!err)
		softhca_link_set_limits(port, &limits);
	return err;
}

static int add_part(struct draft *draft, const struct nlattr *nest)
{
	int type = nla_type(nest), err;

	if (type != SOFTHCA_A_NEW_NODE && type != SOFTHCA_A_NEW_PORT && type != SOFTHCA_A_NEW_CABLE)
		return softhca_refuse_request(draft->extack, "a topology has nodes, ports and cables");
	err = softhca_parse_nest(draft->attrs, nest, draft->extack);
	if (err)
		return err;
	if (type == SOFTHCA_A_NEW_NODE)
		return add_node(draft);
	return type == SOFTHCA_A_NEW_PORT ? describe_port(draft) : add_cable(draft);
}

int softhca_load_topology(struct softhca_host *host, struct genl_info *info)
{
	struct draft *draft = kvzalloc(sizeof(*draft), GFP_KERNEL);
	struct softhca_node *node, *next;
	struct nlattr *nest;
	int left, err = 0;

	if (!draft)
		return -ENOMEM;
	draft->subnet = &host->subnet;
	draft->extack = info->extack;
	INIT_LIST_HEAD(&draft->list);

	nlmsg_for_each_attr(nest, info->nlhdr, GENL_HDRLEN, left) {
		err = add_part(draft, nest);
		if (err)
			goto out;
		cond_resched();
	}
	if (!draft->node_count) {
		err = softhca_refuse_request(info->extack, "a topology needs a node");
		goto out;
	}

	host->loaded = true;
	err = softhca_topology_replace(host, &draft->list, draft->hcas, draft->hca_count);
	if (err)
		NL_SET_ERR_MSG(info->extack, "the topology is loaded, but an HCA could not be made");
out:
	list_for_each_entry_safe(node, next, &draft->list, list) {
		softhca_node_destroy(node);
		cond_resched();
	}
	kvfree(draft);
	return err;
}

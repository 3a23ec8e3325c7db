// SPDX-License-Identifier: GPL-2.0
/* The attributes that several commands share. */

#include "control/netlink.h"

const struct nla_policy softhca_policy[SOFTHCA_A_END] = {
	[SOFTHCA_A_NODE] = { .type = NLA_U64 },
	[SOFTHCA_A_PORT] = { .type = NLA_U8 },
	[SOFTHCA_A_TYPE] = NLA_POLICY_RANGE(NLA_U8, SOFTHCA_NODE_CA, SOFTHCA_NODE_ROUTER),
	[SOFTHCA_A_PORTS] = NLA_POLICY_RANGE(NLA_U8, 1, SOFTHCA_MAX_NODE_PORTS),
	[SOFTHCA_A_SYSTEM] = { .type = NLA_U64 },
	[SOFTHCA_A_VENDOR] = { .type = NLA_U32 },
	[SOFTHCA_A_DEVICE] = { .type = NLA_U16 },
	[SOFTHCA_A_DESCRIPTION] = { .type = NLA_NUL_STRING, .len = SOFTHCA_MAX_DESCRIPTION },
	[SOFTHCA_A_LABEL] = { .type = NLA_NUL_STRING, .len = SOFTHCA_MAX_LABEL },
	[SOFTHCA_A_HCA] = { .type = NLA_NUL_STRING },
	[SOFTHCA_A_PORT_GUID] = { .type = NLA_U64 },
	[SOFTHCA_A_LID] = { .type = NLA_U16 },
	[SOFTHCA_A_LMC] = NLA_POLICY_MAX(NLA_U8, 7),
	[SOFTHCA_A_CUT] = NLA_POLICY_MAX(NLA_U8, 1),
	[SOFTHCA_A_WIDTH] = { .type = NLA_U8 },
	[SOFTHCA_A_SPEED] = { .type = NLA_U8 },
	[SOFTHCA_A_MTU] = { .type = NLA_U8 },
	[SOFTHCA_A_PEER_PORT] = { .type = NLA_U8 },
	[SOFTHCA_A_DETAIL] = { .type = NLA_FLAG },
	[SOFTHCA_A_COUNTERS] = { .type = NLA_NESTED },
	[SOFTHCA_A_RULE] = { .type = NLA_NESTED },
	[SOFTHCA_A_NEW_NODE] = { .type = NLA_NESTED },
	[SOFTHCA_A_NEW_PORT] = { .type = NLA_NESTED },
	[SOFTHCA_A_NEW_CABLE] = { .type = NLA_NESTED },
	[SOFTHCA_A_INDEX] = { .type = NLA_U32 },
	[SOFTHCA_A_PEER_INDEX] = { .type = NLA_U32 },
	[SOFTHCA_A_SOCKET] = { .type = NLA_U32 },
	[SOFTHCA_A_HOST] = { .type = NLA_U16 },
	[SOFTHCA_A_ADDRESS] = { .type = NLA_NUL_STRING, .len = SOFTHCA_MAX_ADDRESS },
	[SOFTHCA_A_TIMEOUT] = { .type = NLA_U32 },
	[SOFTHCA_A_TAG] = { .type = NLA_U64 },
	[SOFTHCA_A_TIMED] = NLA_POLICY_MAX(NLA_U8, 1),
	[SOFTHCA_A_RATE] = { .type = NLA_U64 },
	[SOFTHCA_A_LATENCY] = { .type = NLA_U64 },
	[SOFTHCA_A_JITTER] = { .type = NLA_U64 },
	[SOFTHCA_A_SCALE] = { .type = NLA_U32 },
};

int softhca_parse_limits(struct nlattr **attrs, struct softhca_port_limits *limits,
			 struct netlink_ext_ack *extack)
{
	if (attrs[SOFTHCA_A_WIDTH])
		limits->width = nla_get_u8(attrs[SOFTHCA_A_WIDTH]);
	if (attrs[SOFTHCA_A_SPEED])
		limits->speed = nla_get_u8(attrs[SOFTHCA_A_SPEED]);
	if (attrs[SOFTHCA_A_MTU])
		limits->mtu = nla_get_u8(attrs[SOFTHCA_A_MTU]);
	if (!softhca_port_limits_are_valid(limits))
		return softhca_refuse_request(extack, "no link has that width, speed or MTU");
	return 0;
}

int softhca_parse_numbers(const struct nlattr *nest, u64 *values, unsigned int end, u32 *given,
			  struct netlink_ext_ack *extack)
{
	const struct nlattr *attr;
	int left, type;

	nla_for_each_nested(attr, nest, left) {
		type = nla_type(attr);
		if (type == SOFTHCA_A_PAD)
			continue;
		if (!type || type >= end || nla_len(attr) != sizeof(u64))
			return softhca_refuse_request(extack, "a nested attribute is not known");
		values[type] = nla_get_u64(attr);
		*given |= BIT(type);
	}
	return 0;
}

int softhca_put_numbers(struct sk_buff *skb, int type, const u64 *values, u32 given)
{
	struct nlattr *nest = nla_nest_start(skb, type);
	unsigned long types = given, i;

	if (!nest)
		return -EMSGSIZE;
	for_each_set_bit(i, &types, BITS_PER_TYPE(given)) {
		if (nla_put_u64_64bit(skb, i, values[i], SOFTHCA_A_PAD))
			return -EMSGSIZE;
	}
	nla_nest_end(skb, nest);
	return 0;
}

/* SPDX-License-Identifier: GPL-2.0 */
/* The generic netlink family of softhca/control.h. */
#ifndef SOFTHCA_CONTROL_NETLINK_H
#define SOFTHCA_CONTROL_NETLINK_H

#include <net/genetlink.h>

#include "control/host.h"

/* netlink.c */
int softhca_netlink_init(struct softhca_host *host);
void softhca_netlink_exit(void);

/* netlink_attributes.c */
extern const struct nla_policy softhca_policy[SOFTHCA_A_END];

/* Returns -EINVAL, for the reason that is given. */
#define softhca_refuse_request(extack, reason) ({ NL_SET_ERR_MSG(extack, reason); -EINVAL; })

static inline int softhca_parse_nest(struct nlattr **attrs, const struct nlattr *nest,
				     struct netlink_ext_ack *extack)
{
	return nla_parse_nested(attrs, SOFTHCA_A_END - 1, nest, softhca_policy, extack);
}

/* Change those of @limits that @attrs has. */
int softhca_parse_limits(struct nlattr **attrs, struct softhca_port_limits *limits,
			 struct netlink_ext_ack *extack);
/* A nest of u64s, into @values by their types, which are below @end. Sets their bits in *@given. */
int softhca_parse_numbers(const struct nlattr *nest, u64 *values, unsigned int end, u32 *given,
			  struct netlink_ext_ack *extack);
int softhca_put_numbers(struct sk_buff *skb, int type, const u64 *values, u32 given);

/* netlink_dump.c */
int softhca_dump_nodes(struct softhca_host *host, const struct genl_family *family,
		       struct sk_buff *skb, struct netlink_callback *cb);
int softhca_dump_ports(struct softhca_host *host, const struct genl_family *family,
		       struct sk_buff *skb, struct netlink_callback *cb);

/* netlink_load.c. It needs the host's lock. */
int softhca_load_topology(struct softhca_host *host, struct genl_info *info);

#endif /* SOFTHCA_CONTROL_NETLINK_H */

/* SPDX-License-Identifier: GPL-2.0 */
/* Subnet management, as the rest of the module sees it. All of it may sleep. */
#ifndef SOFTHCA_MAD_MAD_H
#define SOFTHCA_MAD_MAD_H

#include <rdma/ib_mad.h>

#include "mad/manager.h"

/* Before the subnet's first node, and after its last. @sm: run the built-in SM. */
int softhca_mad_init(struct softhca_manager *manager, struct softhca_subnet *subnet, bool sm);
void softhca_mad_exit(struct softhca_manager *manager);

/* Offer a MAD to an HCA's agents. Returns enum ib_mad_result. @wc may be NULL. */
int softhca_mad_process(struct softhca_port *port, int flags, const struct ib_wc *wc,
			const struct ib_mad *in, struct ib_mad *out);

/* Local changes, of which the SM is told. */
void softhca_mad_set_capabilities(struct softhca_port *port, u32 set, u32 clear);
void softhca_mad_set_description(struct softhca_node *node,
				 const char description[IB_DEVICE_NODE_DESC_MAX]);

#endif /* SOFTHCA_MAD_MAD_H */

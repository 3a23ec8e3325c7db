/* SPDX-License-Identifier: GPL-2.0 */
/* Following a route without a packet, for traffic that bypasses the fabric. Nothing sleeps. */
#ifndef SOFTHCA_FABRIC_PATH_H
#define SOFTHCA_FABRIC_PATH_H

#include "fabric/node.h"

enum softhca_path {
	SOFTHCA_PATH_CLEAR,
	SOFTHCA_PATH_BLOCKED,	/* by a port state, route, MTU, SL or partition */
	SOFTHCA_PATH_OBSERVED,	/* a fault rule or a capture needs packets */
};

/* What a connection's packets would have. */
struct softhca_flow {
	u16 dlid;
	u16 pkey;
	u8 sl;
	u32 mtu;
};

/* The end port at which the tables leave @dlid, from @in on; or NULL. It needs the SRCU. */
struct softhca_port *softhca_path_end(struct softhca_port *in, u16 dlid, bool leaving);
/*
 * The owner of the HCA that @from reaches at @dlid, or NULL. Call it under
 * rcu_read_lock(), if that is to keep the owner alive.
 */
void *softhca_path_owner(struct softhca_port *from, u16 dlid);
enum softhca_path softhca_path_check(struct softhca_port *from, struct softhca_port *to,
				     const struct softhca_flow *flow);
/* Count traffic on each cable of the route, as if it had been packets. */
void softhca_path_account(struct softhca_port *from, u16 dlid, u64 packets, u64 payload_bytes);

#endif /* SOFTHCA_FABRIC_PATH_H */

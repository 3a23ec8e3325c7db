/* SPDX-License-Identifier: GPL-2.0 */
/* The built-in subnet manager. Everything here needs the subnet lock. */
#ifndef SOFTHCA_MAD_SM_H
#define SOFTHCA_MAD_SM_H

#include <rdma/ib_smi.h>

#include "mad/send.h"

/*
 * Yield or take over. It is master if there is one switch, and no port claims to be
 * an SM. Call it when nodes have come or gone, and before a switch is removed with @none.
 */
void softhca_sm_elect(struct softhca_manager *manager, bool none);

void softhca_sm_link_changed(struct softhca_port *port);
void softhca_sm_port_removed(struct softhca_port *port);
void softhca_sm_receive_trap(struct softhca_manager *manager,
			     const struct softhca_mad_address *from, struct ib_smp *trap);

#endif /* SOFTHCA_MAD_SM_H */

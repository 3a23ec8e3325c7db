/* SPDX-License-Identifier: GPL-2.0 */
/* Traps: what a node tells its SM unasked, and repeats until the SM represses it. */
#ifndef SOFTHCA_MAD_TRAP_H
#define SOFTHCA_MAD_TRAP_H

#include <rdma/ib_smi.h>

#include "mad/manager.h"

void softhca_trap_init(struct softhca_manager *manager);

/* Each takes an end port. This one does not sleep, and needs no lock. */
void softhca_trap_bad_key(struct softhca_port *port, enum softhca_violation kind,
			  const struct softhca_packet *packet);

/* The rest needs the subnet lock. */
void softhca_trap_link_changed(struct softhca_port *port);
/* @changes is IB_NOTICE_TRAP_NODE_DESC_CHG and the like, or 0 for capabilities. */
void softhca_trap_local_change(struct softhca_port *port, u16 changes);
void softhca_trap_bad_mkey(struct softhca_port *port, u16 slid, const struct ib_smp *smp);

/* Stop repeating traps to an SM that is no longer the port's. */
void softhca_trap_sm_changed(struct softhca_port *port);
void softhca_trap_timeout_changed(struct softhca_port *port);
/* For a port of a removed node, once its buffers are flushed. */
void softhca_trap_forget(struct softhca_port *port);

#endif /* SOFTHCA_MAD_TRAP_H */

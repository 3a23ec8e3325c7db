/* SPDX-License-Identifier: GPL-2.0 */
/* What the built-in SM learns while another is master. */
#ifndef SOFTHCA_MAD_STANDBY_H
#define SOFTHCA_MAD_STANDBY_H

#include <rdma/ib_mad.h>

#include "mad/manager.h"

int softhca_standby_init(struct softhca_manager *manager);
void softhca_standby_exit(struct softhca_manager *manager);

/* The rest needs the subnet lock. */

/* Another SM has changed some port's state or partitions. */
void softhca_standby_ports_changed(struct softhca_manager *manager);
/* Learn from an SA's MAD that has reached @port. True if only we were waiting for it. */
bool softhca_standby_receive(struct softhca_port *port, u16 slid, const struct ib_mad *mad);
/* Create the groups with which the SA takes over. */
void softhca_standby_end(struct softhca_manager *manager);

#endif /* SOFTHCA_MAD_STANDBY_H */

/* SPDX-License-Identifier: GPL-2.0 */
/* QP0 and QP1 of every node that is no HCA. */
#ifndef SOFTHCA_MAD_INBOX_H
#define SOFTHCA_MAD_INBOX_H

#include "mad/manager.h"

void softhca_inbox_init(struct softhca_manager *manager);
/* Consumes @packet, which is dealt with later. Does not sleep. */
void softhca_inbox_receive(struct softhca_port *port, struct softhca_packet *packet,
			   struct softhca_run *run);
/* Drop what waits for removed nodes. Needs the subnet lock. */
void softhca_inbox_purge(struct softhca_manager *manager);

#endif /* SOFTHCA_MAD_INBOX_H */

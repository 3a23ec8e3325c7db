/* SPDX-License-Identifier: GPL-2.0 */
/* The built-in subnet manager. Everything here needs the subnet lock. */
#ifndef SOFTHCA_MAD_SM_H
#define SOFTHCA_MAD_SM_H

#include "mad/agent.h"
#include "mad/send.h"

bool softhca_sm_is_master(void);
/* Whether it will take over when the present master has gone. */
bool softhca_sm_is_standby(void);
const char *softhca_sm_state_name(void);
/* Yield or take over, according to whether some port claims to be an SM. */
void softhca_sm_elect(void);
/* Drop all that clients have told the SA. */
void softhca_sm_forget_clients(void);
void softhca_sm_link_changed(struct softhca_link *link);
void softhca_sm_port_unplugged(struct softhca_port *port);

void softhca_sm_receive_trap(const struct softhca_mad_address *from, struct ib_smp *trap);
/* The handler of SMInfo. */
u16 softhca_sm_info(const struct softhca_smp_request *request);

#endif /* SOFTHCA_MAD_SM_H */

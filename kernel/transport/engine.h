/* SPDX-License-Identifier: GPL-2.0 */
/* The engine, as the layers above it see it. */
#ifndef SOFTHCA_TRANSPORT_ENGINE_H
#define SOFTHCA_TRANSPORT_ENGINE_H

#include "objects/qp.h"

/* The receive callback of an HCA's node, whose owner is the HCA. */
void softhca_engine_receive(struct softhca_port *port, struct softhca_packet *packet,
			    struct softhca_run *run);
/* Work through the QPs of @run, with no lock held. */
void softhca_engine_run(struct softhca_run *run);

void softhca_engine_attach(struct softhca_qp *qp);
/* Stop running @qp, and wait until no step or timer refers to it. */
void softhca_engine_detach(struct softhca_qp *qp);

/* Run a QP of @owner here and now, up to a budget. False if there is none. */
bool softhca_engine_doorbell(struct softhca_owner *owner, u32 qp_num);
/* Have a worker look at @qp's rings. From any context. */
void softhca_engine_wake(struct softhca_qp *qp);
/* Have a worker fail @qp, with IB_EVENT_QP_FATAL. From any context. */
void softhca_engine_abort(struct softhca_qp *qp, enum softhca_cause cause);
/* Fail all of @hca's QPs, or those of user space only, before returning. */
void softhca_engine_fail_all(struct softhca_hca *hca, bool kernel_too);

/* Start the page faults that a rule has put off. */
void softhca_engine_hasten_faults(struct softhca_hca *hca);

/* Make a transition that has been checked, once qp->attr is up to date. */
void softhca_engine_transit(struct softhca_qp *qp, enum ib_qp_state state);
/* Make the alternate path the primary one. Like the last, it needs the QP's lock. */
void softhca_engine_migrate(struct softhca_qp *qp);

#endif /* SOFTHCA_TRANSPORT_ENGINE_H */

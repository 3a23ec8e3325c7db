// SPDX-License-Identifier: GPL-2.0
/* The receiving end of UD. A sender cannot stop the QP: only a bad receive can. */

#include "objects/loan.h"
#include "transport/paging.h"
#include "transport/transport.h"

/* -EMSGSIZE: the receive is too short. -EAGAIN: a page is on its way. */
static int place(struct softhca_qp *qp, const struct softhca_target *target,
		 struct softhca_packet *packet, u32 byte_len, struct softhca_why *why)
{
	struct softhca_buffer grh = { .data = &packet->hdr.grh }, buffer;
	struct softhca_attempt attempt = { &buffer, byte_len, qp->resp.receive };

	if (softhca_receive_buffer(qp, target, sizeof(packet->hdr.grh), packet->length, &buffer, why))
		return -EINVAL;
	/* It was claimed for a shorter packet, which was lost behind a page fault. */
	if (unlikely(qp->sges.length < byte_len))
		return -EMSGSIZE;
	if ((packet->hdr.flags & SOFTHCA_PKT_GRH &&
	     softhca_buffer_copy(&buffer, 0, &grh, 0, sizeof(packet->hdr.grh), why)) ||
	    softhca_packet_place(packet, 0, &buffer, sizeof(packet->hdr.grh), why))
		return softhca_page_in(qp, &qp->resp.fault, &attempt, why) ? -EAGAIN : -EINVAL;
	return 0;
}

bool softhca_take_datagram(struct softhca_qp *qp, struct softhca_packet *packet)
{
	u32 byte_len = sizeof(packet->hdr.grh) + packet->length;
	struct softhca_target target;
	struct softhca_why why = {};
	int err;

	softhca_target_enter(qp, 0, &target);
	err = softhca_receive_hold(qp, &target, byte_len);
	if (err == -EAGAIN) {
		softhca_count(qp->hca, SOFTHCA_COUNT_DROP_NO_RECEIVE);
		softhca_target_leave(&target);
		return true;
	}

	err = err ?: place(qp, &target, packet, byte_len, &why);
	if (likely(!err)) {
		softhca_receive_complete(qp, &target, packet, byte_len);
	} else if (err == -EMSGSIZE) {
		softhca_count(qp->hca, SOFTHCA_COUNT_DROP_TOO_LONG);
	} else if (err != -EAGAIN) {
		qp->resp.status = IB_WC_LOC_PROT_ERR;
		softhca_qp_fail(qp, softhca_cause_record(qp->uid, &why));
	}
	softhca_target_leave(&target);
	return err != -EAGAIN;
}

static bool lacks_receive(struct softhca_qp *qp, const struct softhca_packet *packet)
{
	struct softhca_target target;
	int err;

	softhca_target_enter(qp, 0, &target);
	err = softhca_receive_hold(qp, &target, sizeof(packet->hdr.grh) + packet->length);
	softhca_target_leave(&target);
	return err == -EAGAIN;
}

/*
 * A MAD that finds no receive waits for one, and keeps its sender's credit. ib_mad
 * replaces each receive without waiting for anyone, so only its turn on a CPU is
 * missing, and a lost MAD would cost the CM seconds.
 */
void softhca_take_mads(struct softhca_qp *qp, struct softhca_run *run)
{
	struct softhca_packet *packet, *next;

	/* Pairs with softhca_post_recv(): it sees the backlog, or we see its receive. */
	smp_mb();
	list_for_each_entry_safe(packet, next, &qp->resp.backlog, node) {
		if (softhca_qp_receives(qp)) {
			if (lacks_receive(qp, packet))
				return;
			softhca_take_datagram(qp, packet);
		}
		list_del(&packet->node);
		softhca_consume(qp, packet, run);
	}
}

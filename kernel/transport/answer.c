// SPDX-License-Identifier: GPL-2.0
/* What a reliable responder sends: ACKs, NAKs, and the responses to READs and atomics. */

#include "objects/loan.h"
#include "transport/transport.h"

static void fill(struct softhca_qp *qp, struct softhca_packet *packet, u8 op, u32 psn, u8 syndrome)
{
	packet->hdr.op = op;
	packet->hdr.psn = psn & SOFTHCA_PSN_MASK;
	packet->hdr.msn = qp->resp.msn;
	packet->hdr.syndrome = syndrome;
}

/* An answer with no payload. It needs no credit, since each request gets at most one. */
static struct softhca_packet *make_answer(struct softhca_qp *qp, u8 op, u32 psn, u8 syndrome)
{
	struct softhca_packet *answer = softhca_new_packet(qp, 0);

	if (!answer) {
		softhca_count(qp->hca, SOFTHCA_COUNT_DROP_NO_MEMORY);
		return NULL;
	}
	fill(qp, answer, op, psn, syndrome);
	answer->hdr.flags = SOFTHCA_PKT_FIRST | SOFTHCA_PKT_LAST;
	return answer;
}

void softhca_send_ack(struct softhca_qp *qp, struct softhca_run *run)
{
	struct softhca_responder *resp = &qp->resp;
	struct softhca_packet *ack;

	if (!resp->unacked)
		return;
	ack = make_answer(qp, SOFTHCA_PKT_ACK, resp->psn - 1, SOFTHCA_AETH_ACK);
	if (ack)
		softhca_send_to_peer(qp, ack, run);
	softhca_consume(qp, resp->unacked, run);
	resp->unacked = NULL;
}

void softhca_send_nak(struct softhca_qp *qp, u32 psn, u8 syndrome, u32 vendor_err,
		      struct softhca_run *run)
{
	struct softhca_packet *nak;

	softhca_send_ack(qp, run);
	nak = make_answer(qp, SOFTHCA_PKT_ACK, psn, syndrome);
	if (!nak)
		return;
	nak->hints.vendor_err = vendor_err;
	if ((syndrome & SOFTHCA_AETH_KIND) == SOFTHCA_AETH_RNR && vendor_err)
		nak->hdr.flags |= SOFTHCA_PKT_PAGING;
	softhca_send_to_peer(qp, nak, run);
}

void softhca_send_rnr_nak(struct softhca_qp *qp, u32 psn, enum softhca_cause cause,
			  struct softhca_run *run)
{
	softhca_count(qp->hca, SOFTHCA_COUNT_RNR_NAKS_SENT);
	softhca_send_nak(qp, psn, SOFTHCA_AETH_RNR | qp->attr.min_rnr_timer, cause, run);
}

/* An atomic is executed once. Its requester may ask for the result until it has 16 later ones. */
static void send_atomic_result(struct softhca_qp *qp, u32 psn, struct softhca_run *run)
{
	const struct softhca_atomic_results *kept = &qp->resp.atomics;
	struct softhca_packet *answer;
	unsigned int age, index;

	for (age = 1; age <= kept->count; age++) {
		index = (kept->next - age) % SOFTHCA_MAX_RD_ATOMIC;
		if (kept->psn[index] != psn)
			continue;
		answer = make_answer(qp, SOFTHCA_PKT_ATOMIC_ACK, psn, SOFTHCA_AETH_ACK);
		if (answer) {
			answer->hdr.swap_add = kept->value[index];
			softhca_send_to_peer(qp, answer, run);
		}
		return;
	}
}

void softhca_answer(struct softhca_qp *qp, struct softhca_packet *packet, struct softhca_run *run)
{
	struct softhca_responder *resp = &qp->resp;
	struct softhca_packet *empty;

	if (softhca_is_message(&packet->hdr)) {
		if (packet->hdr.flags & SOFTHCA_PKT_ACK_REQUEST)
			swap(resp->unacked, packet);
		if (packet)
			softhca_consume(qp, packet, run);
		return;
	}

	softhca_send_ack(qp, run);
	if (packet->hdr.op == SOFTHCA_PKT_READ) {
		resp->read = packet;
		resp->read_offset = 0;
		resp->read_checked = true;
		return;
	}
	if (packet->hdr.op == SOFTHCA_PKT_FLUSH || packet->hdr.op == SOFTHCA_PKT_ATOMIC_WRITE) {
		empty = make_answer(qp, SOFTHCA_PKT_READ_RESPONSE, packet->hdr.psn,
				    SOFTHCA_AETH_ACK);
		if (empty)
			softhca_send_to_peer(qp, empty, run);
	} else {
		send_atomic_result(qp, packet->hdr.psn, run);
	}
	softhca_consume(qp, packet, run);
}

void softhca_end_read(struct softhca_qp *qp, struct softhca_run *run)
{
	softhca_consume(qp, qp->resp.read, run);
	qp->resp.read = NULL;
}

/* A packet with the next @length bytes of the READ. -EINVAL: see @why. */
static struct softhca_packet *load_response(struct softhca_qp *qp, u32 length,
					    struct softhca_why *why)
{
	struct softhca_responder *resp = &qp->resp;
	const struct softhca_headers *read = &resp->read->hdr;
	struct softhca_sge sge = { read->va, read->dma_length, read->rkey };
	struct softhca_buffer copy = {}, source = {
		.sges = &sge,
		.count = 1,
		.use = { qp->hca, resp->read_pd, IB_ACCESS_REMOTE_READ, qp->number },
	};
	struct softhca_packet *packet;

	if (length > SOFTHCA_COPY_BREAK) {
		if (!resp->read_checked &&
		    (softhca_buffer_check(&source, why) ||
		     softhca_buffer_check_pages(&source, resp->read_offset, length, why)))
			return ERR_PTR(-EINVAL);
		return softhca_lend(qp, &source, resp->read_offset, length, true) ?:
		       ERR_PTR(-ENOMEM);
	}

	packet = softhca_new_packet(qp, length);
	if (!packet)
		return ERR_PTR(-ENOMEM);
	copy.data = packet->data;
	if (softhca_buffer_copy(&copy, 0, &source, resp->read_offset, length, why)) {
		softhca_packet_free(packet, NULL);
		return ERR_PTR(-EINVAL);
	}
	return packet;
}

/* The requester asks for the rest again. If a page is absent, serving that brings it in. */
static void abandon_read(struct softhca_qp *qp, u32 psn, int err, const struct softhca_why *why,
			 struct softhca_run *run)
{
	softhca_interrupt_read(qp, psn);
	if (err == -ENOMEM)
		softhca_count(qp->hca, SOFTHCA_COUNT_DROP_NO_MEMORY);
	else if (why->cause == SOFTHCA_CAUSE_NOT_MAPPED)
		softhca_send_rnr_nak(qp, psn, why->cause, run);
	else
		softhca_send_nak(qp, psn, SOFTHCA_NAK_ACCESS, softhca_cause_record(qp->uid, why),
				 run);
	softhca_end_read(qp, run);
}

void softhca_send_read_response(struct softhca_qp *qp, struct softhca_run *run)
{
	struct softhca_responder *resp = &qp->resp;
	const struct softhca_headers *read = &resp->read->hdr;
	u32 length = min(read->dma_length - resp->read_offset, SOFTHCA_MAX_BURST);
	u32 psn = (read->psn + (resp->read_offset >> __ffs(qp->mtu))) & SOFTHCA_PSN_MASK;
	bool last = resp->read_offset + length == read->dma_length;
	struct softhca_packet *packet;
	struct softhca_why why;

	packet = load_response(qp, length, &why);
	resp->read_checked = false;
	if (IS_ERR(packet)) {
		abandon_read(qp, psn, PTR_ERR(packet), &why, run);
		return;
	}

	fill(qp, packet, SOFTHCA_PKT_READ_RESPONSE, psn, SOFTHCA_AETH_ACK);
	packet->hdr.flags = (resp->read_offset ? 0 : SOFTHCA_PKT_FIRST) |
			    (last ? SOFTHCA_PKT_LAST : 0);
	softhca_packet_charge(packet, &qp->sched.responses);
	if (unlikely(!softhca_send_to_peer(qp, packet, run))) {
		/* Its requester never saw it. The next try finds out why it was withdrawn. */
		atomic_cmpxchg(&qp->loans.withdrawn_response, psn | SOFTHCA_WITHDRAWN_PSN, 0);
		return;
	}

	resp->read_offset += length;
	if (!last)
		return;
	if (unlikely(resp->interruption) && softhca_read_covers(qp, read, resp->interrupted_psn))
		resp->interruption = SOFTHCA_UNINTERRUPTED;
	softhca_end_read(qp, run);
}

// SPDX-License-Identifier: GPL-2.0
/*
 * A queue's tokens are purged from its CQs, under their locks, before it is
 * freed. So a queue that a token names stays until the CQ is unlocked.
 */

#include "objects/poll.h"

static const enum ib_wc_opcode send_opcodes[SOFTHCA_OP_COUNT] = {
	[SOFTHCA_OP_WRITE] = IB_WC_RDMA_WRITE,
	[SOFTHCA_OP_WRITE_IMM] = IB_WC_RDMA_WRITE,
	[SOFTHCA_OP_SEND] = IB_WC_SEND,
	[SOFTHCA_OP_SEND_IMM] = IB_WC_SEND,
	[SOFTHCA_OP_SEND_INV] = IB_WC_SEND,
	[SOFTHCA_OP_READ] = IB_WC_RDMA_READ,
	[SOFTHCA_OP_CMP_SWAP] = IB_WC_COMP_SWAP,
	[SOFTHCA_OP_FETCH_ADD] = IB_WC_FETCH_ADD,
	[SOFTHCA_OP_LOCAL_INV] = IB_WC_LOCAL_INV,
	[SOFTHCA_OP_BIND_MW] = IB_WC_BIND_MW,
	[SOFTHCA_OP_FAST_REG] = IB_WC_REG_MR,
	[SOFTHCA_OP_FLUSH] = IB_WC_FLUSH,
	[SOFTHCA_OP_ATOMIC_WRITE] = IB_WC_ATOMIC_WRITE,
};

static struct softhca_hca *hca_of(struct softhca_cq *cq)
{
	return to_hca(cq->ibcq.device);
}

static struct softhca_rq *find_rq(struct softhca_cq *cq, u64 token)
{
	u32 number = SOFTHCA_TOKEN_NUMBER(token);
	struct softhca_srq *srq;
	struct softhca_qp *qp;

	if (SOFTHCA_TOKEN_KIND(token) == SOFTHCA_TOKEN_SRQ) {
		srq = xa_load(&hca_of(cq)->srqs.objects, number);
		return srq ? &srq->rq : NULL;
	}
	qp = softhca_qp_find(hca_of(cq), number);
	return qp ? qp->rq : NULL;
}

static bool set_qp(struct softhca_cq *cq, u32 qp_num, struct ib_wc *wc)
{
	struct softhca_qp *qp;

	if (cq->stand_in) {
		cq->stand_in->qp_num = qp_num;
		wc->qp = cq->stand_in;
		wc->port_num = 1;
		return true;
	}
	qp = softhca_qp_find(hca_of(cq), qp_num);
	if (!qp)
		return false;
	wc->qp = qp->ibqp;
	wc->port_num = READ_ONCE(qp->port)->number;
	return true;
}

static bool take_send(struct softhca_cq *cq, u64 token, struct ib_wc *wc)
{
	struct softhca_qp *qp = softhca_qp_find(hca_of(cq), SOFTHCA_TOKEN_NUMBER(token));
	u32 position = SOFTHCA_TOKEN_POSITION(token);
	struct softhca_send_entry *entry;

	if (!qp)
		return false;

	entry = softhca_sq_entry(qp, position);
	*wc = (struct ib_wc){
		.wr_id = entry->wr_id,
		.status = entry->status,
		.opcode = send_opcodes[entry->opcode],
		.vendor_err = entry->vendor_err,
		.byte_len = entry->byte_len,
	};
	cq->last_timestamp = entry->timestamp;
	/* Pairs with the poster's acquire: the entry has been read. */
	smp_store_release(&qp->sq.retired, position + 1);
	return set_qp(cq, qp->number, wc);
}

static bool take_receive(struct softhca_cq *cq, u64 token, struct ib_wc *wc)
{
	struct softhca_rq *rq = find_rq(cq, token);
	u32 position = SOFTHCA_TOKEN_POSITION(token);
	struct softhca_recv_entry *entry;
	u32 qp_num;

	if (!rq)
		return false;

	entry = softhca_rq_entry(rq, position);
	qp_num = SOFTHCA_SLOT_QP_NUM(entry->slot);
	*wc = (struct ib_wc){
		.wr_id = entry->wr_id,
		.status = entry->status,
		.opcode = entry->opcode == SOFTHCA_RECV ? IB_WC_RECV : IB_WC_RECV_RDMA_WITH_IMM,
		.byte_len = entry->byte_len,
		.src_qp = entry->src_qp,
		.slid = entry->slid,
		.pkey_index = entry->pkey_index,
		.sl = entry->sl,
		.dlid_path_bits = entry->dlid_path_bits,
	};
	if (entry->status == IB_WC_SUCCESS)
		wc->ex.invalidate_rkey = entry->imm;
	else
		wc->vendor_err = entry->imm;
	if (entry->flags & SOFTHCA_RECV_GRH)
		wc->wc_flags |= IB_WC_GRH;
	if (entry->flags & SOFTHCA_RECV_WITH_IMM)
		wc->wc_flags |= IB_WC_WITH_IMM;
	if (entry->flags & SOFTHCA_RECV_WITH_INV)
		wc->wc_flags |= IB_WC_WITH_INVALIDATE;
	cq->last_timestamp = entry->timestamp;
	softhca_rq_free(rq, position);
	return set_qp(cq, qp_num, wc);
}

int softhca_cq_poll(struct softhca_cq *cq, int count, struct ib_wc *wc)
{
	struct softhca_cq_header *header;
	struct softhca_ring_view ring;
	unsigned long flags;
	int polled = 0;
	u64 token;

	spin_lock_irqsave(&cq->lock, flags);
	ring = softhca_ring_view(cq->ring);
	header = softhca_cq_ring_header(ring);
	while (polled < count && header->head != cq->cursor) {
		token = softhca_cq_ring_peek(ring, header->head);
		softhca_cq_ring_vacate(ring, header->head);
		if (SOFTHCA_TOKEN_KIND(token) == SOFTHCA_TOKEN_SEND)
			polled += take_send(cq, token, &wc[polled]);
		else
			polled += take_receive(cq, token, &wc[polled]);
	}
	/* uverbs polls one at a time, and an error would lose those that it has. */
	if (unlikely(cq->overrun) && !polled && header->head == cq->cursor) {
		polled = cq->drained ? -EOVERFLOW : 0;
		cq->drained = true;
	}
	spin_unlock_irqrestore(&cq->lock, flags);
	return polled;
}

struct purge {
	struct softhca_cq *cq;
	u32 number;
};

/* Whether @token is the QP's. If it holds a shared receive, that is freed. */
static bool discard_of_qp(void *data, u64 token)
{
	u32 position = SOFTHCA_TOKEN_POSITION(token);
	const struct purge *qp = data;
	struct softhca_rq *rq;

	if (SOFTHCA_TOKEN_KIND(token) != SOFTHCA_TOKEN_SRQ)
		return SOFTHCA_TOKEN_NUMBER(token) == qp->number;

	rq = find_rq(qp->cq, token);
	if (!rq || !softhca_rq_is(rq, position, qp->number, SOFTHCA_PHASE_DONE))
		return false;
	softhca_rq_free(rq, position);
	return true;
}

static bool discard_of_srq(void *data, u64 token)
{
	const struct purge *srq = data;

	return SOFTHCA_TOKEN_KIND(token) == SOFTHCA_TOKEN_SRQ &&
	       SOFTHCA_TOKEN_NUMBER(token) == srq->number;
}

static void purge(struct softhca_cq *cq, u32 number, bool (*discard)(void *data, u64 token))
{
	struct purge data = { cq, number };
	struct softhca_ring_view ring;
	unsigned long flags;

	spin_lock_irqsave(&cq->lock, flags);
	ring = softhca_ring_view(cq->ring);
	softhca_cq_ring_purge(ring, softhca_cq_ring_head(ring), discard, &data);
	spin_unlock_irqrestore(&cq->lock, flags);
}

void softhca_cq_purge_qp(struct softhca_cq *cq, u32 qp_num)
{
	purge(cq, qp_num, discard_of_qp);
}

void softhca_cq_purge_srq(struct softhca_cq *cq, u32 srq_num)
{
	purge(cq, srq_num, discard_of_srq);
}

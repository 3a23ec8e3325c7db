// SPDX-License-Identifier: GPL-2.0
/*
 * The poster's side of the rings, for kernel consumers and for contexts that map
 * none. For a kernel consumer nothing here sleeps.
 */

#include <linux/uaccess.h>

#include "transport/engine.h"
#include "verbs/verbs.h"

#define VERBS_SEND_FLAGS (IB_SEND_FENCE | IB_SEND_SIGNALED | IB_SEND_SOLICITED | IB_SEND_INLINE)

static_assert(VERBS_SEND_FLAGS == (SOFTHCA_SEND_FENCE | SOFTHCA_SEND_SIGNALED |
				   SOFTHCA_SEND_SOLICITED | SOFTHCA_SEND_INLINE));

static u32 payload_size(const struct softhca_send_entry *entry)
{
	return entry->flags & SOFTHCA_SEND_INLINE ? entry->inline_length :
						    entry->num_sge * sizeof(struct softhca_sge);
}

static int check_entry(struct softhca_qp *qp, const struct softhca_send_entry *entry)
{
	if (entry->flags & ~VERBS_SEND_FLAGS)
		return -EINVAL;
	if (entry->flags & SOFTHCA_SEND_INLINE ?
	    entry->inline_length > qp->sq.max_inline || softhca_op_fetches(entry->opcode) :
	    entry->num_sge > qp->sq.max_sge)
		return -EINVAL;
	return softhca_qp_check_opcode(qp, entry->opcode);
}

static int append(struct softhca_qp *qp, const struct softhca_send_entry *entry,
		  const void *payload)
{
	struct softhca_sq_header *header = softhca_sq_header(qp);
	struct softhca_send_entry *slot;
	unsigned long flags;
	int err;

	err = check_entry(qp, entry);
	if (err)
		return err;

	spin_lock_irqsave(&qp->sq.post_lock, flags);
	if (READ_ONCE(qp->state) < IB_QPS_RTS) {
		err = -EINVAL;
		goto out;
	}
	/* Pairs with the poller's release: it has read the entries below. */
	if (header->tail - smp_load_acquire(&qp->sq.retired) == softhca_ring_entries(qp->sq.ring)) {
		err = -ENOMEM;
		goto out;
	}

	slot = softhca_sq_entry(qp, header->tail);
	*slot = *entry;
	if (payload_size(entry))
		memcpy(softhca_send_payload(slot), payload, payload_size(entry));
	/* Pairs with the engine's acquire. */
	smp_store_release(&header->tail, header->tail + 1);
out:
	spin_unlock_irqrestore(&qp->sq.post_lock, flags);
	return err;
}

int softhca_post_entry(struct softhca_qp *qp, struct softhca_send_entry *entry, u32 size)
{
	if (softhca_maps_rings(qp->owner))
		return -EOPNOTSUPP;
	if (payload_size(entry) > size - sizeof(*entry))
		return -EINVAL;
	return append(qp, entry, softhca_send_payload(entry));
}

static int translate_datagram(struct softhca_qp *qp, const struct ib_send_wr *wr,
			      struct softhca_send_entry *entry)
{
	const struct ib_ud_wr *ud = ud_wr(wr);

	if ((wr->opcode != IB_WR_SEND && wr->opcode != IB_WR_SEND_WITH_IMM) || !ud->ah)
		return -EINVAL;
	entry->opcode = wr->opcode == IB_WR_SEND ? SOFTHCA_OP_SEND : SOFTHCA_OP_SEND_IMM;
	entry->ud.av = to_ah(ud->ah)->av;
	entry->ud.qp_num = ud->remote_qpn;
	entry->ud.qkey = ud->remote_qkey;
	if (qp->type == IB_QPT_GSI)
		entry->ud.pkey_index = ud->pkey_index;
	return 0;
}

static void translate_rdma(const struct ib_send_wr *wr, u8 opcode,
			   struct softhca_send_entry *entry)
{
	entry->opcode = opcode;
	entry->rc.remote.addr = rdma_wr(wr)->remote_addr;
	entry->rc.remote.rkey = rdma_wr(wr)->rkey;
}

static void translate_atomic(const struct ib_send_wr *wr, u8 opcode,
			     struct softhca_send_entry *entry)
{
	entry->opcode = opcode;
	entry->rc.remote.addr = atomic_wr(wr)->remote_addr;
	entry->rc.remote.rkey = atomic_wr(wr)->rkey;
	entry->rc.remote.compare_add = atomic_wr(wr)->compare_add;
	entry->rc.remote.swap = atomic_wr(wr)->swap;
}

static void translate_registration(const struct ib_reg_wr *wr, struct softhca_send_entry *entry)
{
	entry->opcode = SOFTHCA_OP_FAST_REG;
	entry->bind = (struct softhca_send_bind){
		.addr = wr->mr->iova,
		.length = wr->mr->length,
		.rkey = wr->key,
		.access = wr->access,
		.page_size = wr->mr->page_size,
	};
}

static int translate_connected(const struct ib_send_wr *wr, struct softhca_send_entry *entry)
{
	switch (wr->opcode) {
	case IB_WR_SEND:
		entry->opcode = SOFTHCA_OP_SEND;
		break;
	case IB_WR_SEND_WITH_IMM:
		entry->opcode = SOFTHCA_OP_SEND_IMM;
		break;
	case IB_WR_SEND_WITH_INV:
		entry->opcode = SOFTHCA_OP_SEND_INV;
		break;
	case IB_WR_LOCAL_INV:
		entry->opcode = SOFTHCA_OP_LOCAL_INV;
		break;
	case IB_WR_RDMA_WRITE:
		translate_rdma(wr, SOFTHCA_OP_WRITE, entry);
		break;
	case IB_WR_RDMA_WRITE_WITH_IMM:
		translate_rdma(wr, SOFTHCA_OP_WRITE_IMM, entry);
		break;
	case IB_WR_RDMA_READ:
		translate_rdma(wr, SOFTHCA_OP_READ, entry);
		break;
	case IB_WR_ATOMIC_CMP_AND_SWP:
		translate_atomic(wr, SOFTHCA_OP_CMP_SWAP, entry);
		break;
	case IB_WR_ATOMIC_FETCH_AND_ADD:
		translate_atomic(wr, SOFTHCA_OP_FETCH_ADD, entry);
		break;
	case IB_WR_REG_MR:
		translate_registration(reg_wr(wr), entry);
		break;
	default:
		return -EINVAL;
	}
	return 0;
}

/* The addresses of inline data are the poster's own, whatever their keys. */
static int append_inline(struct softhca_qp *qp, const struct ib_send_wr *wr,
			 struct softhca_send_entry *entry)
{
	const struct ib_sge *sge, *end = wr->sg_list + wr->num_sge;
	u64 length = 0;
	void *data, *to;
	int err = 0;

	for (sge = wr->sg_list; sge < end; sge++)
		length += sge->length;
	if (length > qp->sq.max_inline)
		return -EINVAL;
	data = kmalloc(length, qp->owner ? SOFTHCA_GFP : GFP_ATOMIC);
	if (!data)
		return -ENOMEM;

	for (sge = wr->sg_list, to = data; sge < end && !err; to += sge->length, sge++) {
		if (!qp->owner)
			memcpy(to, (void *)(uintptr_t)sge->addr, sge->length);
		else if (copy_from_user(to, u64_to_user_ptr(sge->addr), sge->length))
			err = -EFAULT;
	}
	entry->inline_length = length;
	err = err ?: append(qp, entry, data);
	kfree(data);
	return err;
}

static int post_one(struct softhca_qp *qp, const struct ib_send_wr *wr)
{
	struct softhca_send_entry entry = {
		.wr_id = wr->wr_id,
		.flags = wr->send_flags,
		.imm = wr->ex.invalidate_rkey,
	};
	int err;

	if (wr->send_flags & ~VERBS_SEND_FLAGS)
		return -EINVAL;
	err = qp->service == SOFTHCA_SERVICE_UD ? translate_datagram(qp, wr, &entry) :
						  translate_connected(wr, &entry);
	if (err)
		return err;

	/* Consumers leave the list of such a request unset. */
	if (softhca_op_changes_key(entry.opcode)) {
		entry.flags &= ~SOFTHCA_SEND_INLINE;
		return append(qp, &entry, NULL);
	}
	if ((u32)wr->num_sge > SOFTHCA_MAX_SGE)
		return -EINVAL;
	if (entry.flags & SOFTHCA_SEND_INLINE)
		return append_inline(qp, wr, &entry);
	entry.num_sge = wr->num_sge;
	return append(qp, &entry, wr->sg_list);
}

/* A user's call may run the engine itself; a kernel consumer's may be atomic. */
static void ring_doorbell(struct softhca_qp *qp)
{
	if (qp->owner)
		softhca_engine_doorbell(qp->owner, qp->number);
	else
		softhca_engine_wake(qp);
}

/*
 * @bad_wr is written only on failure. RDS passes a pointer that it has already
 * set, and takes any change to it for a fault.
 */
static int softhca_post_send(struct ib_qp *ibqp, const struct ib_send_wr *wr,
			     const struct ib_send_wr **bad_wr)
{
	struct softhca_qp *qp = to_qp(ibqp);
	int err = 0;

	if (!qp->sq.ring || softhca_maps_rings(qp->owner)) {
		*bad_wr = wr;
		return qp->sq.ring ? -EOPNOTSUPP : -EINVAL;
	}

	for (; wr && !err; wr = wr->next) {
		err = post_one(qp, wr);
		if (err)
			*bad_wr = wr;
	}
	ring_doorbell(qp);
	return err;
}

static int softhca_post_recv(struct ib_qp *ibqp, const struct ib_recv_wr *wr,
			     const struct ib_recv_wr **bad_wr)
{
	struct softhca_qp *qp = to_qp(ibqp);
	unsigned long flags;
	int err = -EINVAL;

	if (qp->rq != &qp->own_rq || softhca_maps_rings(qp->owner)) {
		*bad_wr = wr;
		return qp->rq == &qp->own_rq ? -EOPNOTSUPP : -EINVAL;
	}

	spin_lock_irqsave(&qp->rq->post_lock, flags);
	if (READ_ONCE(qp->state) != IB_QPS_RESET)
		err = softhca_rq_post(qp->rq, wr, bad_wr);
	else
		*bad_wr = wr;
	spin_unlock_irqrestore(&qp->rq->post_lock, flags);

	/* [FLUSH]: we see the error state, or the flush sees our receives. So too for MADs. */
	smp_mb();
	if (READ_ONCE(qp->state) == IB_QPS_ERR ||
	    (softhca_qp_takes_mads(qp) && !list_empty(&qp->resp.backlog)))
		ring_doorbell(qp);
	return err;
}

static int softhca_post_srq_recv(struct ib_srq *ibsrq, const struct ib_recv_wr *wr,
				 const struct ib_recv_wr **bad_wr)
{
	struct softhca_srq *srq = to_srq(ibsrq);
	unsigned long flags;
	int err;

	if (softhca_maps_rings(srq->owner)) {
		*bad_wr = wr;
		return -EOPNOTSUPP;
	}

	spin_lock_irqsave(&srq->rq.post_lock, flags);
	err = softhca_rq_post(&srq->rq, wr, bad_wr);
	spin_unlock_irqrestore(&srq->rq.post_lock, flags);
	return err;
}

const struct ib_device_ops softhca_post_verbs = {
	.post_recv = softhca_post_recv,
	.post_send = softhca_post_send,
	.post_srq_recv = softhca_post_srq_recv,
};

// SPDX-License-Identifier: GPL-2.0
/*
 * Each QP may have SOFTHCA_CREDITS requests and as many READ responses on their
 * way, which bounds the memory that it can tie up and paces it to its receivers.
 *
 * A borrowed payload is a list of keys, looked up when it is copied. It can be
 * withdrawn at any time: by deregistering a region, or by stopping the QP, which
 * gives the memory back to its owner.
 */

#include "transport/transport.h"

struct loan {
	struct softhca_packet packet;
	struct softhca_qp *qp;
	u8 pool;
	bool withdrawn;
	u32 epoch;
	u32 offset;
	struct softhca_buffer source;
	struct softhca_sge trailer[];	/* the source's SGEs, or the payload */
};

static const struct softhca_packet_ops loan_ops;

static struct loan *to_loan(struct softhca_packet *packet)
{
	return container_of(packet, struct loan, packet);
}

static struct loan *loan_alloc(struct softhca_qp *qp, enum softhca_pool pool, u32 length,
			       size_t trailer_size)
{
	struct loan *loan = kmalloc(sizeof(*loan) + trailer_size, GFP_KERNEL | __GFP_NOWARN);

	if (!loan)
		return NULL;

	loan->packet = (struct softhca_packet){ .ops = &loan_ops, .length = length };
	loan->qp = qp;
	loan->pool = pool;
	loan->withdrawn = false;
	loan->epoch = qp->epoch;
	atomic_inc(&qp->sched.in_flight[pool]);
	return loan;
}

struct softhca_packet *softhca_loan_owning(struct softhca_qp *qp, enum softhca_pool pool,
					   u32 length)
{
	struct loan *loan = loan_alloc(qp, pool, length, length);

	if (!loan)
		return NULL;
	loan->packet.data = loan->trailer;
	return &loan->packet;
}

struct softhca_packet *softhca_loan_borrowing(struct softhca_qp *qp, enum softhca_pool pool,
					      const struct softhca_buffer *source,
					      u32 offset, u32 length)
{
	size_t size = source->count * sizeof(*source->sges);
	struct loan *loan = loan_alloc(qp, pool, length, size);

	if (!loan)
		return NULL;
	memcpy(loan->trailer, source->sges, size);
	loan->source = *source;
	loan->source.sges = loan->trailer;
	loan->offset = offset;
	return &loan->packet;
}

static enum softhca_copy_result loan_copy(struct loan *loan, u32 offset, u32 length,
					  const struct softhca_buffer *to, u32 to_offset,
					  struct softhca_why *why)
{
	enum softhca_copy_result result = SOFTHCA_BAD_SOURCE;
	struct softhca_qp *qp = loan->qp;

	if (!softhca_gate_enter(&qp->lending))
		return result;
	if (loan->epoch == qp->epoch) {
		result = softhca_buffer_copy(to, to_offset, &loan->source,
					     loan->offset + offset, length, why);
		/* A response is asked for again by its receiver. */
		loan->withdrawn = result == SOFTHCA_BAD_SOURCE &&
				  loan->pool == SOFTHCA_POOL_REQUESTS;
	}
	softhca_gate_leave(&qp->lending);
	return result;
}

static enum softhca_copy_result copy_out(struct softhca_packet *packet, u32 offset, u32 length,
					 const struct softhca_buffer *to, u32 to_offset,
					 struct softhca_why *why)
{
	struct softhca_buffer owned = { .data = packet->data };

	if (packet->data)
		return softhca_buffer_copy(to, to_offset, &owned, offset, length, why);
	return loan_copy(to_loan(packet), offset, length, to, to_offset, why);
}

enum softhca_copy_result softhca_packet_place(struct softhca_packet *packet, u32 skip,
					      const struct softhca_buffer *to, u32 to_offset,
					      struct softhca_why *why)
{
	if (packet->length == skip)
		return SOFTHCA_COPIED;
	if (WARN_ON_ONCE(!packet->data && packet->ops != &loan_ops))
		return SOFTHCA_BAD_SOURCE;
	return copy_out(packet, skip, packet->length - skip, to, to_offset, why);
}

static int loan_read(struct softhca_packet *packet, u32 offset, void *to, u32 length)
{
	struct softhca_buffer buffer = { .data = to };
	struct softhca_why why;

	return copy_out(packet, offset, length, &buffer, 0, &why) == SOFTHCA_COPIED ? 0 : -EFAULT;
}

static void loan_end(struct loan *loan, struct softhca_run *run)
{
	unsigned int events = loan->withdrawn ? SOFTHCA_EVENT_RESEND : 0;
	struct softhca_qp *qp = loan->qp;
	atomic_t *in_flight = &qp->sched.in_flight[loan->pool];
	int left;

	kfree(loan);

	/* Without the credit, only RCU keeps the QP's memory. */
	rcu_read_lock();
	left = atomic_dec_return(in_flight);
	if (left == SOFTHCA_CREDITS - 1 || (!left && unlikely(READ_ONCE(qp->resp.refusal))))
		events |= SOFTHCA_EVENT_WORK;
	if (unlikely(events))
		softhca_kick(qp, events, run);
	if (unlikely(softhca_is_detached(qp)) && !left)
		wake_up_var(&qp->sched);
	rcu_read_unlock();
}

static void loan_free(struct softhca_packet *packet)
{
	loan_end(to_loan(packet), NULL);
}

static const struct softhca_packet_ops loan_ops = {
	.read = loan_read,
	.free = loan_free,
};

void softhca_packet_return(struct softhca_packet *packet, struct softhca_run *run)
{
	if (packet->ops == &loan_ops && !refcount_read(&packet->users))
		loan_end(to_loan(packet), run);
	else
		softhca_packet_free(packet);
}

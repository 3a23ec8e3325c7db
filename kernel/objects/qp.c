// SPDX-License-Identifier: GPL-2.0

#include "fabric/node.h"
#include "objects/qp.h"

int softhca_sq_init(struct softhca_qp *qp, const struct ib_qp_cap *cap)
{
	u32 payload = max_t(u32, cap->max_send_sge * sizeof(struct softhca_sge),
			    cap->max_inline_data);
	u32 stride = ALIGN(sizeof(struct softhca_send_entry) + payload, SOFTHCA_LINE);
	u32 entries = roundup_pow_of_two(max(cap->max_send_wr, 1U));
	struct softhca_sq *sq = &qp->sq;
	u32 opcode;

	for (opcode = 0; opcode < SOFTHCA_OP_COUNT; opcode++)
		sq->opcodes |= softhca_qp_check_opcode(qp, opcode) ? 0 : BIT(opcode);
	spin_lock_init(&sq->post_lock);
	sq->max_sge = cap->max_send_sge;
	sq->max_inline = cap->max_inline_data;
	sq->ring = softhca_ring_create(qp->owner, sizeof(struct softhca_sq_header),
				       entries, stride);
	if (!sq->ring)
		return -ENOMEM;
	sq->tracks = kvcalloc(entries, sizeof(*sq->tracks), SOFTHCA_GFP);
	sq->copy_count = min(entries, SOFTHCA_MAX_STARTED);
	sq->copies = kvmalloc_array(sq->copy_count, stride, SOFTHCA_GFP);
	if (!sq->tracks || !sq->copies)
		return -ENOMEM;
	softhca_sq_reset(qp);
	return 0;
}

/* Also undoes a failed softhca_sq_init(). */
void softhca_sq_cleanup(struct softhca_qp *qp)
{
	kvfree(qp->sq.copies);
	kvfree(qp->sq.tracks);
	softhca_ring_destroy(qp->sq.ring);
}

void softhca_sq_reset(struct softhca_qp *qp)
{
	struct softhca_sq_header *header = softhca_sq_header(qp);
	u32 start = softhca_ring_start(qp->sq.ring);
	unsigned long flags;
	u32 i;

	spin_lock_irqsave(&qp->sq.post_lock, flags);
	for (i = 0; i < softhca_ring_entries(qp->sq.ring); i++)
		WRITE_ONCE(softhca_sq_entry(qp, i)->slot, SOFTHCA_PHASE_FREE);
	WRITE_ONCE(header->tail, start);
	WRITE_ONCE(header->done, start);
	WRITE_ONCE(header->running, 0);
	qp->sq.retired = start;
	spin_unlock_irqrestore(&qp->sq.post_lock, flags);

	qp->req.done = start;
	qp->req.next = start;
	qp->req.started = start;
	qp->req.running = false;
}

void softhca_sq_set_running(struct softhca_qp *qp, bool running)
{
	if (qp->req.running == running)
		return;
	qp->req.running = running;
	WRITE_ONCE(softhca_sq_header(qp)->running, running);
	/* [RUN]: the poster sees it clear, or our next load sees its tail. */
	smp_mb();
}

int softhca_qp_check_opcode(const struct softhca_qp *qp, u32 opcode)
{
	bool connected = qp->service != SOFTHCA_SERVICE_UD;
	bool reliable = softhca_qp_is_reliable(qp);

	switch (opcode) {
	case SOFTHCA_OP_SEND:
	case SOFTHCA_OP_SEND_IMM:
		return 0;
	case SOFTHCA_OP_WRITE:
	case SOFTHCA_OP_WRITE_IMM:
	case SOFTHCA_OP_LOCAL_INV:
		return connected ? 0 : -EINVAL;
	case SOFTHCA_OP_READ:
	case SOFTHCA_OP_SEND_INV:
		return reliable ? 0 : -EINVAL;
	case SOFTHCA_OP_CMP_SWAP:
	case SOFTHCA_OP_FETCH_ADD:
		if (!reliable)
			return -EINVAL;
		return qp->features & SOFTHCA_FEATURE_ATOMICS ? 0 : -EOPNOTSUPP;
	case SOFTHCA_OP_FLUSH:
		if (!reliable)
			return -EINVAL;
		return qp->features & SOFTHCA_FEATURE_FLUSH ? 0 : -EOPNOTSUPP;
	case SOFTHCA_OP_ATOMIC_WRITE:
		if (!reliable)
			return -EINVAL;
		return qp->features & SOFTHCA_FEATURE_ATOMIC_WRITE ? 0 : -EOPNOTSUPP;
	case SOFTHCA_OP_BIND_MW:
		if (!connected)
			return -EINVAL;
		return qp->features & SOFTHCA_FEATURE_MW ? 0 : -EOPNOTSUPP;
	case SOFTHCA_OP_FAST_REG:
		return connected && !qp->owner ? 0 : -EINVAL;
	default:
		return -EINVAL;
	}
}

void softhca_av_set_grh(const struct softhca_av *av, struct softhca_port *port,
			struct softhca_packet *packet)
{
	union ib_gid sgid = {}, dgid;

	softhca_port_gid(port, av->sgid_index, &sgid);
	memcpy(&dgid, av->dgid, sizeof(dgid));
	softhca_packet_set_grh(packet, &sgid, &dgid, av->flow_label, av->traffic_class,
			       av->hop_limit);
}

struct softhca_qp *softhca_qp_enter(struct softhca_hca *hca, u32 number)
{
	struct softhca_qp *qp;

	rcu_read_lock();
	qp = softhca_qp_find(hca, number);
	if (qp && !softhca_gate_enter(&qp->gate))
		qp = NULL;
	rcu_read_unlock();
	return qp;
}

struct softhca_qp *softhca_qp_next(struct softhca_hca *hca, struct softhca_qp *qp,
				   unsigned long *number)
{
	if (qp)
		softhca_gate_leave(&qp->gate);
	cond_resched();

	for (qp = NULL; !qp && xa_find(&hca->qps.objects, number, ULONG_MAX, XA_PRESENT); ++*number)
		qp = softhca_qp_enter(hca, *number);
	return qp;
}

void softhca_qp_set_port(struct softhca_qp *qp, u8 number)
{
	qp->attr.port_num = number;
	WRITE_ONCE(qp->port, &qp->hca->fabric_node->ports[number]);
}

void softhca_qp_set_state(struct softhca_qp *qp, enum ib_qp_state state)
{
	lockdep_assert_held(&qp->lock);

	WRITE_ONCE(qp->state, state);
	if (qp->sq.ring)
		WRITE_ONCE(softhca_sq_header(qp)->state, state);
	/* [FLUSH]: a poster sees this state, or the flush sees its receive. */
	smp_mb();
}

void softhca_qp_raise(struct softhca_qp *qp, enum ib_event_type type)
{
	struct ib_event event = {
		.device = &qp->hca->ibdev,
		.element.qp = qp->ibqp,
		.event = type,
	};

	if (qp->ibqp->event_handler)
		qp->ibqp->event_handler(&event, qp->ibqp->qp_context);
}

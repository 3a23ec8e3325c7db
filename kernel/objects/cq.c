// SPDX-License-Identifier: GPL-2.0

#include "objects/cq.h"

/* Races for the tail that are lost before lanes are asked to yield, and at most after. */
#define TRIES_ALONE 16
#define TRIES_IN_ALL (1024 + 4 * num_online_cpus())

static struct workqueue_struct *event_wq;
static void (*stop_user_producers)(void);

int softhca_cq_events_init(void (*overrun)(void))
{
	stop_user_producers = overrun;
	event_wq = alloc_workqueue("softhca_cq", WQ_PERCPU | WQ_MEM_RECLAIM | WQ_HIGHPRI, 0);
	return event_wq ? 0 : -ENOMEM;
}

void softhca_cq_events_exit(void)
{
	destroy_workqueue(event_wq);
}

static void call_kernel_consumer(struct work_struct *work)
{
	struct softhca_cq *cq = container_of(work, struct softhca_cq, event_work);

	/* Handlers expect an interrupt's context: they raise softirqs. */
	local_bh_disable();
	cq->ibcq.comp_handler(&cq->ibcq, cq->ibcq.cq_context);
	local_bh_enable();
}

static void raise_overrun_event(struct softhca_cq *cq)
{
	struct ib_event event = {
		.device = cq->ibcq.device,
		.element.cq = &cq->ibcq,
		.event = IB_EVENT_CQ_ERR,
	};

	if (cq->ibcq.event_handler)
		cq->ibcq.event_handler(&event, cq->ibcq.cq_context);
}

static void follow_overrun(struct work_struct *work)
{
	struct softhca_cq *cq = container_of(work, struct softhca_cq, overrun_work);

	if (cq->owner)
		stop_user_producers();
	else
		raise_overrun_event(cq);
}

static void raise_completion_event(struct softhca_cq *cq)
{
	if (!cq->ibcq.comp_handler)
		return;
	if (cq->owner)
		cq->ibcq.comp_handler(&cq->ibcq, cq->ibcq.cq_context);
	else
		queue_work_on(cpu_online(cq->event_cpu) ? cq->event_cpu : WORK_CPU_UNBOUND,
			      event_wq, &cq->event_work);
}

struct softhca_ring *softhca_cq_ring_create(struct softhca_owner *owner, u32 entries)
{
	return softhca_ring_create(owner, sizeof(struct softhca_cq_header),
				   roundup_pow_of_two(entries), sizeof(u64));
}

void softhca_cq_init(struct softhca_cq *cq, struct softhca_ring *ring, u32 vector)
{
	spin_lock_init(&cq->lock);
	INIT_WORK(&cq->event_work, call_kernel_consumer);
	INIT_WORK(&cq->overrun_work, follow_overrun);
	cq->event_cpu = cpumask_local_spread(vector, NUMA_NO_NODE);
	cq->ring = ring;
	cq->cursor = softhca_ring_start(ring);
	cq->ibcq.cqe = softhca_ring_entries(ring);
	softhca_cq_ring_start(softhca_ring_view(ring), cq->cursor, cq->cursor);
}

void softhca_cq_cleanup(struct softhca_cq *cq)
{
	struct softhca_cq_header *header = cq->ring->header;

	cancel_work_sync(&cq->event_work);
	cancel_work_sync(&cq->overrun_work);
	/* After a removal, the ring is still mapped and polled. */
	WRITE_ONCE(header->error, ENODEV);
	softhca_ring_destroy(cq->ring);
}

/*
 * Lanes push with no lock, and busy ones could win every race. But one that sees YIELD
 * after its push calls softhca_cq_wake(), and waits there for the lock that we hold. So
 * each CPU gets ahead of us about once more, and a ring that still resists is corrupt.
 */
static noinline bool push_further_on(struct softhca_cq *cq, u64 token, u64 found)
{
	struct softhca_ring_view ring = softhca_ring_view(cq->ring);
	atomic_t *arm = (atomic_t *)&softhca_cq_ring_header(ring)->arm;
	enum softhca_push result;

	result = softhca_cq_ring_push_on(ring, &cq->cursor, token, found, TRIES_ALONE);
	if (result == SOFTHCA_PUSH_CONTENDED) {
		atomic_fetch_or(SOFTHCA_ARM_YIELD, arm);
		result = softhca_cq_ring_push_on(ring, &cq->cursor, token, token, TRIES_IN_ALL);
		atomic_fetch_andnot(SOFTHCA_ARM_YIELD, arm);
	}
	return result == SOFTHCA_PUSHED;
}

/* A full fence on success, for [ARM]. */
static bool push(struct softhca_cq *cq, u64 token)
{
	u64 found;

	lockdep_assert_held(&cq->lock);

	if (!softhca_cq_ring_push_at(softhca_ring_view(cq->ring), cq->cursor, token, &found) &&
	    !push_further_on(cq, token, found))
		return false;
	cq->cursor++;
	return true;
}

static bool disarm(struct softhca_cq *cq, u32 matching)
{
	struct softhca_cq_header *header = cq->ring->header;

	lockdep_assert_held(&cq->lock);
	return (READ_ONCE(header->arm) & matching) && xchg(&header->arm, 0);
}

int softhca_cq_publish(struct softhca_cq *cq, u64 token, bool solicited)
{
	bool added, wake = false;
	unsigned long flags;

	spin_lock_irqsave(&cq->lock, flags);
	added = !cq->overrun && push(cq, token);
	if (added)
		wake = disarm(cq, SOFTHCA_ARM_NEXT | (solicited ? SOFTHCA_ARM_SOLICITED : 0));
	spin_unlock_irqrestore(&cq->lock, flags);

	if (unlikely(!added)) {
		softhca_cq_overrun(cq);
		return -EOVERFLOW;
	}
	if (wake)
		raise_completion_event(cq);
	return 0;
}

void softhca_cq_expect_error(struct softhca_cq *cq)
{
	struct softhca_cq_header *header;
	unsigned long flags;

	spin_lock_irqsave(&cq->lock, flags);
	header = cq->ring->header;
	WRITE_ONCE(header->checking, softhca_is_checking(to_hca(cq->ibcq.device)));
	spin_unlock_irqrestore(&cq->lock, flags);
}

void softhca_cq_wake(struct softhca_cq *cq)
{
	unsigned long flags;
	bool wake;

	spin_lock_irqsave(&cq->lock, flags);
	wake = disarm(cq, SOFTHCA_ARM_NEXT | SOFTHCA_ARM_SOLICITED);
	spin_unlock_irqrestore(&cq->lock, flags);
	if (wake)
		raise_completion_event(cq);
}

void softhca_cq_overrun(struct softhca_cq *cq)
{
	struct softhca_cq_header *header;
	unsigned long flags;
	bool first;

	spin_lock_irqsave(&cq->lock, flags);
	header = cq->ring->header;
	first = !cq->overrun;
	WRITE_ONCE(cq->overrun, true);
	WRITE_ONCE(header->error, EOVERFLOW);
	spin_unlock_irqrestore(&cq->lock, flags);
	if (!first)
		return;

	softhca_count(to_hca(cq->ibcq.device), SOFTHCA_COUNT_CQ_OVERRUNS);
	/* A flush can overrun, and a kernel consumer's handler may not run within its own call. */
	if (cq->owner)
		raise_overrun_event(cq);
	queue_work(event_wq, &cq->overrun_work);
	/* Whoever sleeps on the channel must get to see the error. */
	softhca_cq_wake(cq);
}

bool softhca_cq_arm(struct softhca_cq *cq, enum softhca_arm arm)
{
	struct softhca_cq_header *header;
	unsigned long flags;
	bool waiting;

	/* No lane reaches a CQ that the kernel polls, so the lock does for [ARM]. */
	spin_lock_irqsave(&cq->lock, flags);
	header = cq->ring->header;
	header->arm |= arm;
	waiting = SOFTHCA_IS_TOKEN(softhca_cq_ring_peek(softhca_ring_view(cq->ring), header->head));
	spin_unlock_irqrestore(&cq->lock, flags);
	return waiting;
}

int softhca_cq_swap_ring(struct softhca_cq *cq, struct softhca_ring **ring)
{
	struct softhca_ring_view old, new = softhca_ring_view(*ring);
	unsigned long flags;
	u64 head, position;
	u32 filled;
	int err = 0;

	spin_lock_irqsave(&cq->lock, flags);
	old = softhca_ring_view(cq->ring);
	head = softhca_cq_ring_head(old);
	filled = softhca_cq_ring_count(old, head);
	if (cq->overrun || filled > softhca_ring_entries(*ring)) {
		err = -EINVAL;
		goto out;
	}

	for (position = head; position != head + filled; position++)
		*softhca_cq_ring_entry(new, position) = softhca_cq_ring_peek(old, position);
	softhca_cq_ring_start(new, head, position);
	softhca_cq_ring_header(new)->arm = READ_ONCE(softhca_cq_ring_header(old)->arm);

	swap(cq->ring, *ring);
	cq->cursor = position;
	cq->ibcq.cqe = softhca_ring_entries(cq->ring);
out:
	spin_unlock_irqrestore(&cq->lock, flags);
	return err;
}

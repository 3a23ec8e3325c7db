// SPDX-License-Identifier: GPL-2.0

#include "objects/cq.h"

/* Lost races for the tail after which the ring is taken to be corrupt. */
#define MAX_PUBLISH_TRIES 1024

static struct workqueue_struct *event_wq;

int softhca_cq_events_init(void)
{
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

static void tell_kernel_consumer_of_overrun(struct work_struct *work)
{
	raise_overrun_event(container_of(work, struct softhca_cq, overrun_work));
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

static void make_empty(struct softhca_ring *ring, u64 from, u64 head)
{
	struct softhca_cq_header *header = ring->header;

	for (; from != head + softhca_ring_entries(ring); from++)
		*softhca_cq_entry(ring, from) = SOFTHCA_CQ_EMPTY(from);
	header->head = head;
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
	INIT_WORK(&cq->overrun_work, tell_kernel_consumer_of_overrun);
	cq->event_cpu = cpumask_local_spread(vector, NUMA_NO_NODE);
	cq->ring = ring;
	cq->cursor = softhca_ring_start(ring);
	cq->ibcq.cqe = softhca_ring_entries(ring);
	make_empty(ring, cq->cursor, cq->cursor);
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

/* How many of the positions from @head are filled. */
static u32 count_filled(const struct softhca_ring *ring, u64 head)
{
	u32 low = 0, high = softhca_ring_entries(ring), middle;

	while (low < high) {
		/* Try near the head first: most queues are nearly empty. */
		middle = min(2 * low, low + (high - low) / 2);
		if (READ_ONCE(*softhca_cq_entry(ring, head + middle)) ==
		    SOFTHCA_CQ_EMPTY(head + middle))
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

static bool push(struct softhca_cq *cq, u64 token)
{
	struct softhca_ring *ring = cq->ring;
	struct softhca_cq_header *header = ring->header;
	unsigned int tries;
	u64 head, empty;
	u32 filled;

	lockdep_assert_held(&cq->lock);

	for (tries = 0; tries < MAX_PUBLISH_TRIES; tries++) {
		empty = SOFTHCA_CQ_EMPTY(cq->cursor);
		/* A full fence on success, for [ARM]. */
		if (try_cmpxchg(softhca_cq_entry(ring, cq->cursor), &empty, token)) {
			cq->cursor++;
			return true;
		}

		/* Pairs with the poller's release, after it emptied entries. */
		head = smp_load_acquire(&header->head);
		filled = count_filled(ring, head);
		if (filled < softhca_ring_entries(ring)) {
			cq->cursor = head + filled;
			continue;
		}
		/* The entries above must be read before head is read again. */
		smp_rmb();
		if (READ_ONCE(header->head) == head)
			break;
	}
	return false;
}

static bool holds(const struct softhca_cq *cq, u64 token)
{
	u32 i;

	for (i = 0; i < softhca_ring_entries(cq->ring); i++) {
		if (READ_ONCE(*softhca_cq_entry(cq->ring, i)) == token)
			return true;
	}
	return false;
}

static bool disarm(struct softhca_cq *cq, u32 matching)
{
	struct softhca_cq_header *header = cq->ring->header;

	lockdep_assert_held(&cq->lock);
	return (READ_ONCE(header->arm) & matching) && xchg(&header->arm, 0);
}

static int publish(struct softhca_cq *cq, u64 token, bool solicited, bool again)
{
	bool added, wake = false;
	unsigned long flags;

	spin_lock_irqsave(&cq->lock, flags);
	added = !cq->overrun && ((again && holds(cq, token)) || push(cq, token));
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

int softhca_cq_publish(struct softhca_cq *cq, u64 token, bool solicited)
{
	return publish(cq, token, solicited, false);
}

int softhca_cq_republish(struct softhca_cq *cq, u64 token)
{
	/* Whether it was solicited is lost, and a spare event is harmless. */
	return publish(cq, token, true, true);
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
	else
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
	waiting = SOFTHCA_IS_TOKEN(*softhca_cq_entry(cq->ring, header->head));
	spin_unlock_irqrestore(&cq->lock, flags);
	return waiting;
}

int softhca_cq_swap_ring(struct softhca_cq *cq, struct softhca_ring **ring)
{
	struct softhca_cq_header *old, *new = (*ring)->header;
	unsigned long flags;
	u64 head, position;
	u32 filled;
	int err = 0;

	spin_lock_irqsave(&cq->lock, flags);
	old = cq->ring->header;
	head = READ_ONCE(old->head);
	filled = count_filled(cq->ring, head);
	if (cq->overrun || filled > softhca_ring_entries(*ring)) {
		err = -EINVAL;
		goto out;
	}

	for (position = head; position != head + filled; position++)
		*softhca_cq_entry(*ring, position) =
			READ_ONCE(*softhca_cq_entry(cq->ring, position));
	make_empty(*ring, position, head);
	new->arm = READ_ONCE(old->arm);

	swap(cq->ring, *ring);
	cq->cursor = position;
	cq->ibcq.cqe = softhca_ring_entries(cq->ring);
out:
	spin_unlock_irqrestore(&cq->lock, flags);
	return err;
}

/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * The algorithms of a receive queue's ring, whose layout is in rings.h. Any number
 * of consumers may run at once, beside one poster. Whatever the ring holds, each
 * function ends and stays inside it.
 */
#ifndef SOFTHCA_UAPI_RQ_RING_H
#define SOFTHCA_UAPI_RQ_RING_H

#include <softhca/access.h>
#include <softhca/rings.h>

SOFTHCA_INLINE struct softhca_rq_header *softhca_rq_ring_header(struct softhca_ring_view ring)
{
	return (struct softhca_rq_header *)ring.header;
}

SOFTHCA_INLINE struct softhca_recv_entry *softhca_rq_ring_entry(struct softhca_ring_view ring,
								__u32 position)
{
	return (struct softhca_recv_entry *)((char *)ring.entries +
					     (position & ring.mask) * ring.stride);
}

/* Pairs with the release of whoever put the entry in its phase. */
SOFTHCA_INLINE __u64 softhca_rq_ring_slot(struct softhca_ring_view ring, __u32 position)
{
	return SOFTHCA_LOAD_ACQUIRE(softhca_rq_ring_entry(ring, position)->slot);
}

SOFTHCA_INLINE bool softhca_rq_ring_is(struct softhca_ring_view ring, __u32 position,
				       __u32 qp_num, enum softhca_phase phase)
{
	return softhca_rq_ring_slot(ring, position) == SOFTHCA_SLOT(position, qp_num, phase);
}

SOFTHCA_INLINE bool softhca_rq_ring_is_free(struct softhca_ring_view ring, __u32 position)
{
	return SOFTHCA_SLOT_PHASE(softhca_rq_ring_slot(ring, position)) == SOFTHCA_PHASE_FREE;
}

/* Whether this is the ring, of those that a shared queue has had, in which @position is. */
SOFTHCA_INLINE bool softhca_rq_ring_holds(struct softhca_ring_view ring, __u32 position)
{
	__u64 slot = softhca_rq_ring_slot(ring, position);

	return SOFTHCA_SLOT_POSITION(slot) == position &&
	       SOFTHCA_SLOT_PHASE(slot) != SOFTHCA_PHASE_FREE;
}

/* The receives in a shared queue's ring that have been posted and not yet polled. */
SOFTHCA_INLINE __u32 softhca_rq_ring_in_use(struct softhca_ring_view ring)
{
	struct softhca_rq_header *header = softhca_rq_ring_header(ring);

	return SOFTHCA_LOAD(header->posted) - SOFTHCA_LOAD(header->freed);
}

/* Let an empty ring go on at the position @tail, after @posted receives. */
SOFTHCA_INLINE void softhca_rq_ring_go_on(struct softhca_ring_view ring, __u32 tail, __u32 posted)
{
	struct softhca_rq_header *header = softhca_rq_ring_header(ring);

	SOFTHCA_STORE(header->tail, tail);
	SOFTHCA_STORE(header->head, tail);
	SOFTHCA_STORE(header->posted, posted);
	SOFTHCA_STORE(header->freed, posted);
}

/* Empty the ring, and let its positions begin one lap below the wrap. */
SOFTHCA_INLINE void softhca_rq_ring_start(struct softhca_ring_view ring)
{
	__u32 i;

	for (i = 0; i <= ring.mask; i++)
		SOFTHCA_STORE(softhca_rq_ring_entry(ring, i)->slot, SOFTHCA_PHASE_FREE);
	softhca_rq_ring_go_on(ring, ~ring.mask, ~ring.mask);
}

/*
 * Find the entry for the next receive, from the tail in *@position. False: the queue
 * is full. A shared queue is full when @posted - freed is half its entries, and passes
 * over entries that are still in use; the spare half guarantees that it finds one.
 */
SOFTHCA_INLINE bool softhca_rq_ring_reserve(struct softhca_ring_view ring, bool shared,
					    __u32 posted, __u32 *position)
{
	__u32 skips = (ring.mask + 1) / 2;

	if (shared) {
		/* Pairs with softhca_rq_ring_free(). */
		if (posted - SOFTHCA_LOAD_ACQUIRE(softhca_rq_ring_header(ring)->freed) >= skips)
			return false;
		for (; skips && !softhca_rq_ring_is_free(ring, *position); skips--)
			++*position;
	}
	return softhca_rq_ring_is_free(ring, *position);
}

/* Post the reserved entry, which is filled in. A shared queue counts it in *@posted. */
SOFTHCA_INLINE void softhca_rq_ring_post(struct softhca_ring_view ring, bool shared,
					 __u32 *posted, __u32 position)
{
	struct softhca_recv_entry *entry = softhca_rq_ring_entry(ring, position);
	struct softhca_rq_header *header = softhca_rq_ring_header(ring);

	if (shared) {
		/* Counted first, so that whoever sees the entry can tell how many follow it. */
		++*posted;
		SOFTHCA_STORE(entry->ordinal, (__u16)*posted);
		SOFTHCA_STORE(header->posted, *posted);
	}
	/* Both pair with softhca_rq_ring_find(). */
	SOFTHCA_STORE_RELEASE(entry->slot, SOFTHCA_SLOT(position, 0, SOFTHCA_PHASE_POSTED));
	SOFTHCA_STORE_RELEASE(header->tail, position + 1);
}

/*
 * Move *@position, which starts as the header's head, to the oldest posted receive.
 * False: there is none, or *@steps have run out.
 *
 * The head is only a hint. A consumer that was stopped for long may have stored any old
 * value, so the queue is empty only if its newest receive has been claimed too.
 */
SOFTHCA_INLINE bool softhca_rq_ring_find(struct softhca_ring_view ring, __u32 *position,
					 __u32 *steps)
{
	__u32 tail;

	for (; *steps; --*steps) {
		if (__builtin_expect(softhca_rq_ring_is(ring, *position, 0, SOFTHCA_PHASE_POSTED), 1))
			return true;

		tail = SOFTHCA_LOAD_ACQUIRE(softhca_rq_ring_header(ring)->tail);
		if (tail - 1 - *position <= ring.mask) {
			/* It may have been posted between the two loads. */
			if (!softhca_rq_ring_is(ring, *position, 0, SOFTHCA_PHASE_POSTED))
				++*position;
		} else if (softhca_rq_ring_is(ring, tail - 1, 0, SOFTHCA_PHASE_POSTED)) {
			*position = tail - 1 - ring.mask;
		} else {
			break;
		}
	}
	return false;
}

/* Give a posted receive the slot word @taken. False: another consumer was first. */
SOFTHCA_INLINE bool softhca_rq_entry_take(struct softhca_recv_entry *entry, __u32 position,
					  __u64 taken)
{
	__u64 posted = SOFTHCA_SLOT(position, 0, SOFTHCA_PHASE_POSTED);

	return SOFTHCA_TRY_CMPXCHG(entry->slot, &posted, taken);
}

/* The same for the QP @qp_num. */
SOFTHCA_INLINE bool softhca_rq_ring_claim(struct softhca_ring_view ring, __u32 position,
					  __u32 qp_num)
{
	return softhca_rq_entry_take(softhca_rq_ring_entry(ring, position), position,
				     SOFTHCA_SLOT(position, qp_num, SOFTHCA_PHASE_CLAIMED));
}

/*
 * Tell the next consumer where to start. Where they take turns, this follows the CAS
 * that published the token, and the next one's token follows the CAS of its claim.
 */
SOFTHCA_INLINE void softhca_rq_ring_pass(struct softhca_ring_view ring, __u32 position)
{
	SOFTHCA_STORE(softhca_rq_ring_header(ring)->head, position + 1);
}

/* Whether a shared queue has fewer than @limit receives after the one with @ordinal. */
SOFTHCA_INLINE bool softhca_rq_is_low(const struct softhca_rq_header *newest, __u16 ordinal,
				      __u32 limit)
{
	return (__u16)(SOFTHCA_LOAD(newest->posted) - ordinal) < limit;
}

/* Give an entry back to the poster. */
SOFTHCA_INLINE void softhca_rq_ring_free(struct softhca_ring_view ring, bool shared,
					 __u32 position)
{
	/* Pairs with softhca_rq_ring_reserve(): the result has been read. */
	SOFTHCA_STORE_RELEASE(softhca_rq_ring_entry(ring, position)->slot,
			      SOFTHCA_SLOT(position, 0, SOFTHCA_PHASE_FREE));
	if (shared)
		SOFTHCA_INCREMENT_RELEASE(softhca_rq_ring_header(ring)->freed);
}

#endif /* SOFTHCA_UAPI_RQ_RING_H */

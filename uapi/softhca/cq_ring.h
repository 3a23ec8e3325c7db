/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * The algorithms of a completion queue's ring, whose layout is in rings.h. Any
 * number of producers may run at once, beside one poller. Whatever the ring
 * holds, each function ends and stays inside it.
 */
#ifndef SOFTHCA_UAPI_CQ_RING_H
#define SOFTHCA_UAPI_CQ_RING_H

#include <softhca/access.h>
#include <softhca/rings.h>

SOFTHCA_INLINE struct softhca_cq_header *softhca_cq_ring_header(struct softhca_ring_view ring)
{
	return (struct softhca_cq_header *)ring.header;
}

SOFTHCA_INLINE __u64 *softhca_cq_ring_entry(struct softhca_ring_view ring, __u64 position)
{
	return (__u64 *)ring.entries + ((__u32)position & ring.mask);
}

/* For a ring that nobody uses yet, and that holds tokens from @head up to @tail. */
SOFTHCA_INLINE void softhca_cq_ring_start(struct softhca_ring_view ring, __u64 head, __u64 tail)
{
	for (; tail - head <= ring.mask; tail++)
		*softhca_cq_ring_entry(ring, tail) = SOFTHCA_CQ_EMPTY(tail);
	softhca_cq_ring_header(ring)->head = head;
}

/* Pairs with the CAS that published the token, and is the poller's load in [ARM]. */
SOFTHCA_INLINE __u64 softhca_cq_ring_peek(struct softhca_ring_view ring, __u64 position)
{
	return SOFTHCA_LOAD_ORDERED(*softhca_cq_ring_entry(ring, position));
}

/* Pairs with softhca_cq_ring_vacate(): the entries below the head are empty. */
SOFTHCA_INLINE __u64 softhca_cq_ring_head(struct softhca_ring_view ring)
{
	return SOFTHCA_LOAD_ACQUIRE(softhca_cq_ring_header(ring)->head);
}

/* How many of the positions from @head have been filled. Those come first. */
SOFTHCA_INLINE __u32 softhca_cq_ring_count(struct softhca_ring_view ring, __u64 head)
{
	__u32 low = 0, high = ring.mask + 1, middle;

	while (low < high) {
		/* Try near the head first: most queues are nearly empty. */
		middle = low + (high - low) / 2;
		if (middle > 2 * low)
			middle = 2 * low;
		if (softhca_cq_ring_peek(ring, head + middle) == SOFTHCA_CQ_EMPTY(head + middle))
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

/*
 * Publish @token at @position, if that is the tail. Every position below it must
 * have been filled. On failure, *@found is what the entry held.
 */
SOFTHCA_INLINE bool softhca_cq_ring_push_at(struct softhca_ring_view ring, __u64 position,
					    __u64 token, __u64 *found)
{
	*found = SOFTHCA_CQ_EMPTY(position);
	return SOFTHCA_TRY_CMPXCHG(*softhca_cq_ring_entry(ring, position), found, token);
}

enum softhca_push {
	SOFTHCA_PUSHED,
	SOFTHCA_PUSH_FULL,
	SOFTHCA_PUSH_CONTENDED,
};

/* After a failure at *@position: look for the tail, and push there, at most @tries times. */
SOFTHCA_INLINE enum softhca_push
softhca_cq_ring_push_on(struct softhca_ring_view ring, __u64 *position, __u64 token, __u64 found,
			__u32 tries)
{
	__u32 tried, filled;
	__u64 head;

	for (tried = 0; tried < tries; tried++) {
		if (tried < 2 && found == SOFTHCA_CQ_EMPTY(*position + ring.mask + 1)) {
			/* Filled and polled already. Stepping on spares the poller's cache line. */
			++*position;
		} else {
			head = softhca_cq_ring_head(ring);
			filled = softhca_cq_ring_count(ring, head);
			if (filled > ring.mask) {
				if (softhca_cq_ring_head(ring) == head)
					return SOFTHCA_PUSH_FULL;
				continue;
			}
			*position = head + filled;
		}
		if (softhca_cq_ring_push_at(ring, *position, token, &found))
			return SOFTHCA_PUSHED;
	}
	return SOFTHCA_PUSH_CONTENDED;
}

/*
 * Whether @token waits to be polled. A purge moves a token towards the tail before
 * it overwrites the old place, so a search in that direction cannot miss it.
 */
SOFTHCA_INLINE bool softhca_cq_ring_holds(struct softhca_ring_view ring, __u64 token)
{
	__u64 head = softhca_cq_ring_head(ring), position, found;

	for (position = head; position - head <= ring.mask; position++) {
		found = softhca_cq_ring_peek(ring, position);
		if (found == token)
			return true;
		if (found == SOFTHCA_CQ_EMPTY(position))
			break;
	}
	return false;
}

/* The poller gives back the entry at @head, which holds a token. */
SOFTHCA_INLINE void softhca_cq_ring_vacate(struct softhca_ring_view ring, __u64 head)
{
	/* Pairs with softhca_cq_ring_holds(), which then sees a receive as POLLED. */
	SOFTHCA_STORE_RELEASE(*softhca_cq_ring_entry(ring, head),
			      SOFTHCA_CQ_EMPTY(head + 1 + ring.mask));
	SOFTHCA_STORE_RELEASE(softhca_cq_ring_header(ring)->head, head + 1);
}

/* The poller removes the tokens that @discard picks. Returns its new head. */
SOFTHCA_INLINE __u64 softhca_cq_ring_purge(struct softhca_ring_view ring, __u64 head,
					   bool (*discard)(void *data, __u64 token), void *data)
{
	__u64 from = head + softhca_cq_ring_count(ring, head), to = from, token;

	while (from != head) {
		token = softhca_cq_ring_peek(ring, --from);
		if (discard(data, token))
			continue;
		to--;
		/* Pairs with softhca_cq_ring_holds(). */
		SOFTHCA_STORE_RELEASE(*softhca_cq_ring_entry(ring, to), token);
	}
	for (; head != to; head++)
		softhca_cq_ring_vacate(ring, head);
	return head;
}

#endif /* SOFTHCA_UAPI_CQ_RING_H */

// SPDX-License-Identifier: GPL-2.0
/*
 * VL arbitration (chapter 7.6.9). Hardware goes round its tables packet by packet, but a
 * burst stays whole here. Start-time fair queueing gives the same shares: whoever has been
 * given the fewest bytes for its weight goes next. Flows share a VL in the same way.
 */

#include "timing/arbiter.h"

#define MAX_WEIGHT 255U
#define HIGH_LIMIT_UNIT 4096
#define NO_HIGH_LIMIT 255

/* An entry of a table is a VL and a weight. */
static u32 weight_in(const u8 *table, u8 vl)
{
	u32 i, weight = 0;

	for (i = 0; i < SOFTHCA_VL_ARBITRATION_LEN; i++) {
		if ((READ_ONCE(table[2 * i]) & 0xf) == vl)
			weight += READ_ONCE(table[2 * i + 1]);
	}
	return weight;
}

static bool is_high(const struct softhca_port *port, u8 vl)
{
	return weight_in(port->vl_arbitration[true], vl);
}

static s64 turn_of(const struct softhca_arbiter *arbiter, u8 vl, bool high)
{
	return max(arbiter->vls[vl]->turn[high], arbiter->turn[high]);
}

void softhca_arbiter_add(struct softhca_arbiter *arbiter, u8 vl, u32 flow,
			 struct timerqueue_node *entry, u32 bytes, ktime_t now)
{
	struct softhca_vl *queue = arbiter->vls[vl];
	s64 *next_tag = &queue->next_tag[flow % SOFTHCA_FLOWS];

	entry->expires = max(*next_tag, queue->sent_tag);
	*next_tag = entry->expires + bytes;
	timerqueue_add(&queue->waiting, entry);
	if (!__test_and_set_bit(vl, &arbiter->busy))
		queue->moved = now;
}

void softhca_arbiter_remove(struct softhca_arbiter *arbiter, u8 vl, struct timerqueue_node *entry)
{
	if (!timerqueue_del(&arbiter->vls[vl]->waiting, entry))
		__clear_bit(vl, &arbiter->busy);
}

int softhca_arbiter_choose(struct softhca_arbiter *arbiter, const struct softhca_port *port,
			   u64 buffer)
{
	int best[2] = { -EAGAIN, -EAGAIN };
	unsigned int vl;
	bool high;

	if (test_bit(SOFTHCA_MANAGEMENT_VL, &arbiter->busy))
		return SOFTHCA_MANAGEMENT_VL;

	for_each_set_bit(vl, &arbiter->busy, SOFTHCA_VLS) {
		if (arbiter->vls[vl]->buffered >= buffer)
			continue;
		high = is_high(port, vl);
		if (best[high] < 0 || turn_of(arbiter, vl, high) < turn_of(arbiter, best[high], high))
			best[high] = vl;
	}

	/* Neither priority saves up for a time when the other has something to send. */
	if (best[true] < 0 || best[false] < 0) {
		arbiter->high_allowance = 0;
		return max(best[true], best[false]);
	}
	return best[arbiter->high_allowance >= 0 ||
		    READ_ONCE(port->link.vl_high_limit) == NO_HIGH_LIMIT];
}

void softhca_arbiter_send(struct softhca_arbiter *arbiter, const struct softhca_port *port, u8 vl,
			  u32 packets, u32 bytes, ktime_t now)
{
	struct softhca_vl *queue = arbiter->vls[vl];
	struct timerqueue_node *entry = timerqueue_getnext(&queue->waiting);
	u32 limit = READ_ONCE(port->link.vl_high_limit);
	bool high = is_high(port, vl);

	softhca_arbiter_remove(arbiter, vl, entry);
	queue->sent_tag = entry->expires;
	queue->buffered += bytes;
	queue->moved = now;
	if (vl == SOFTHCA_MANAGEMENT_VL)
		return;

	/* A VL that is in neither table gets the least weight, so that empty tables work. */
	arbiter->turn[high] = turn_of(arbiter, vl, high);
	queue->turn[high] = arbiter->turn[high] +
			    bytes * MAX_WEIGHT / (weight_in(port->vl_arbitration[high], vl) ?: 1);

	/* Each packet of low priority is followed by that limit, or by one packet. */
	if (!high)
		arbiter->high_allowance += packets * max(limit * HIGH_LIMIT_UNIT,
							 softhca_port_mtu(port));
	else if (limit != NO_HIGH_LIMIT)
		arbiter->high_allowance -= bytes;
}

u8 softhca_arbiter_stalest(const struct softhca_arbiter *arbiter)
{
	unsigned int vl, stalest = __ffs(arbiter->busy);

	for_each_set_bit(vl, &arbiter->busy, SOFTHCA_VLS) {
		if (arbiter->vls[vl]->moved < arbiter->vls[stalest]->moved)
			stalest = vl;
	}
	return stalest;
}

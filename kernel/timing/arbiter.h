/* SPDX-License-Identifier: GPL-2.0 */
/* The packets that wait at a timed port, and the choice of the one that goes next. */
#ifndef SOFTHCA_TIMING_ARBITER_H
#define SOFTHCA_TIMING_ARBITER_H

#include <linux/timerqueue.h>

#include "fabric/port.h"

#define SOFTHCA_VLS (SOFTHCA_MANAGEMENT_VL + 1)
/* Flows whose numbers differ by a multiple of this have one share between them. */
#define SOFTHCA_FLOWS 64

struct softhca_vl {
	/* In the order of their tags: the bytes that their flow had been given before them. */
	struct timerqueue_head waiting;
	s64 sent_tag;
	s64 next_tag[SOFTHCA_FLOWS];
	s64 turn[2];			/* likewise for the VL, at low and at high priority */
	u64 buffered;			/* bytes sent whose credits have not come back */
	ktime_t moved;			/* when its first packet became the first */
};

struct softhca_arbiter {
	struct softhca_vl *vls[SOFTHCA_VLS];	/* each allocated by its first packet */
	unsigned long busy;		/* the VLs that have packets waiting */
	s64 turn[2];			/* that of the latest packet, at each priority */
	s64 high_allowance;		/* bytes to go before low priority has a turn */
};

void softhca_arbiter_add(struct softhca_arbiter *arbiter, u8 vl, u32 flow,
			 struct timerqueue_node *entry, u32 bytes, ktime_t now);
void softhca_arbiter_remove(struct softhca_arbiter *arbiter, u8 vl, struct timerqueue_node *entry);
/* The VL that sends next, among those with less than @buffer bytes buffered; or -EAGAIN. */
int softhca_arbiter_choose(struct softhca_arbiter *arbiter, const struct softhca_port *port,
			   u64 buffer);
/* The first entry of that VL, which stands for @packets, is sent. */
void softhca_arbiter_send(struct softhca_arbiter *arbiter, const struct softhca_port *port, u8 vl,
			  u32 packets, u32 bytes, ktime_t now);
/* The busy VL that has not moved for longest. */
u8 softhca_arbiter_stalest(const struct softhca_arbiter *arbiter);

#endif /* SOFTHCA_TIMING_ARBITER_H */

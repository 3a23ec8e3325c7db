/* SPDX-License-Identifier: GPL-2.0 */
/* Links: their states, training and counters. */
#ifndef SOFTHCA_FABRIC_LINK_H
#define SOFTHCA_FABRIC_LINK_H

#include "fabric/subnet.h"

#define SOFTHCA_BASE_SPEEDS (IB_SPEED_SDR | IB_SPEED_DDR | IB_SPEED_QDR)
#define SOFTHCA_EXTENDED_SPEEDS (IB_SPEED_FDR | IB_SPEED_EDR | IB_SPEED_HDR)

/* Everything down to softhca_link_widths() needs the subnet lock. */

/* Make @link a new cable, with ports as they are at power-on. */
void softhca_link_reset(struct softhca_link *link);
/* Drop the link, and bring it back as far as INIT if nothing prevents that. */
void softhca_link_retrain(struct softhca_link *link);
void softhca_link_set_cut(struct softhca_link *link, bool cut);
/* Retrains the link if that changes anything. */
void softhca_link_set_limits(struct softhca_link *link,
			     const struct softhca_link_limits *limits);
void softhca_link_set_state(struct softhca_link *link, enum softhca_side side,
			    enum ib_port_state state);
void softhca_link_set_mtu(struct softhca_link *link, enum softhca_side side,
			  enum ib_mtu mtu);

/* Masks of what the limits allow. */
u8 softhca_link_widths(const struct softhca_link *link);
u8 softhca_link_speeds(const struct softhca_link *link);
/* The trained rate in units of 0.5 Gb/s. */
unsigned int softhca_link_rate(const struct softhca_link *link);
enum ib_port_phys_state softhca_link_phys_state(const struct softhca_link *link,
						enum softhca_side side);
u64 softhca_link_counter(const struct softhca_link *link, enum softhca_side side,
			 enum softhca_link_counter counter);

static inline void softhca_link_count(const struct softhca_link *link,
				      enum softhca_side side,
				      enum softhca_link_counter counter,
				      u64 amount)
{
	this_cpu_add(link->counters->value[side][counter], amount);
}

/* Count lost packets under @counter, and under the @detail that says why. */
static inline void softhca_link_count_loss(const struct softhca_link *link,
					   enum softhca_side side,
					   enum softhca_link_counter counter,
					   enum softhca_link_counter detail, u32 packets)
{
	softhca_link_count(link, side, counter, packets);
	softhca_link_count(link, side, detail, packets);
}

static inline bool softhca_link_is_up(const struct softhca_link *link)
{
	return READ_ONCE(link->end[SOFTHCA_SIDE_NODE].state) != IB_PORT_DOWN;
}

static inline enum softhca_side softhca_other_side(enum softhca_side side)
{
	return side == SOFTHCA_SIDE_NODE ? SOFTHCA_SIDE_SWITCH : SOFTHCA_SIDE_NODE;
}

#endif /* SOFTHCA_FABRIC_LINK_H */

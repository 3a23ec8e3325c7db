/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What the engine does while an HCA is checking: it looks for bugs that hardware
 * hides, and is as late as verbs allows. docs/guide/checks.md describes each part.
 */
#ifndef SOFTHCA_CHECK_CHECK_H
#define SOFTHCA_CHECK_CHECK_H

#include "objects/buffer.h"
#include "objects/qp.h"

/* check.c. The first three need the QP's lock. */

/* Take note of the @posted requests that are not started. True if the first is due. */
bool softhca_check_hold(struct softhca_qp *qp, u32 posted);
/* The first held request is about to start. */
void softhca_check_release(struct softhca_qp *qp);
/* Part of @buffer is about to be used for @wr_id. */
void softhca_check_mapping(struct softhca_qp *qp, u64 wr_id, const struct softhca_buffer *buffer,
			   u32 offset, u32 length);
/* Regions, linked by their node, are about to lose their keys. */
void softhca_check_dereg(struct softhca_hca *hca, struct list_head *regions);

/* late.c */

void softhca_late_init(struct softhca_hca *hca);
/* Turn checking on or off. May sleep. */
void softhca_set_checking(struct softhca_hca *hca, bool checking);
/* softhca_packet_place() for a WRITE, to a buffer of one SGE. */
enum softhca_copy_result softhca_place_late(struct softhca_packet *packet, u32 skip,
					    const struct softhca_buffer *to, u32 to_offset,
					    struct softhca_why *why);
void __softhca_flush_late(struct softhca_hca *hca);

/* Place what the HCA has held back of earlier writes. May sleep. */
static inline void softhca_flush_late(struct softhca_hca *hca)
{
	/* Pairs with flush(): at 0, the data is in place. */
	if (unlikely(smp_load_acquire(&hca->late.count)))
		__softhca_flush_late(hca);
}

#endif /* SOFTHCA_CHECK_CHECK_H */

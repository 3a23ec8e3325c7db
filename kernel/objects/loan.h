/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Packets whose payload stays in the sender's memory until the receiver copies it.
 * This only saves a copy: whoever keeps such a packet, or encodes it, copies it first.
 */
#ifndef SOFTHCA_OBJECTS_LOAN_H
#define SOFTHCA_OBJECTS_LOAN_H

#include "objects/buffer.h"
#include "objects/qp.h"

/* A payload of this size costs less to copy twice than to lend. */
#define SOFTHCA_COPY_BREAK 256

/* Marks the PSN in struct softhca_loans. */
#define SOFTHCA_WITHDRAWN_PSN BIT(31)

/* A packet with part of @source as its payload. The caller charges it to @qp's credits. */
struct softhca_packet *softhca_lend(struct softhca_qp *qp, const struct softhca_buffer *source,
				    u32 offset, u32 length, bool response);
/* Copy any packet's payload, but for its first @skip bytes. */
enum softhca_copy_result softhca_packet_place(struct softhca_packet *packet, u32 skip,
					      const struct softhca_buffer *to, u32 to_offset,
					      struct softhca_why *why);

#endif /* SOFTHCA_OBJECTS_LOAN_H */

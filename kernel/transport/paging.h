/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Requests that meet an absent page. The engine never waits for one: it hands the fault
 * to a worker of the region's user, and tries the request again when that has ended. The
 * requester and the responder each have one fault at a time. The caller holds the QP's lock.
 */
#ifndef SOFTHCA_TRANSPORT_PAGING_H
#define SOFTHCA_TRANSPORT_PAGING_H

#include "objects/buffer.h"
#include "objects/qp.h"

/* The access that failed. */
struct softhca_attempt {
	const struct softhca_buffer *buffer;
	u32 end;			/* the request is known to use the buffer up to here */
	u32 id;				/* the same each time that this access is tried */
};

/*
 * After a failure for the reason @why: whether to try again later. False if the reason is
 * not an absent page, or if its fault has failed. The QP is kicked when the fault ends.
 */
bool softhca_page_in(struct softhca_qp *qp, struct softhca_page_fault **latest,
		     const struct softhca_attempt *attempt, const struct softhca_why *why);
bool __softhca_is_paging(const struct softhca_page_fault *fault);

static inline bool softhca_is_paging(const struct softhca_page_fault *fault)
{
	return unlikely(fault) && __softhca_is_paging(fault);
}

/* Let a fault go on without its QP. */
void softhca_forget_fault(struct softhca_page_fault **latest);

/*
 * Nothing would send an unreliable packet again, so the responder's backlog waits for the
 * fault. This replaces those packets with copies, so that their senders do not wait too.
 */
void softhca_keep_backlog(struct softhca_qp *qp, struct softhca_run *run);

#endif /* SOFTHCA_TRANSPORT_PAGING_H */

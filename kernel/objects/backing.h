/* SPDX-License-Identifier: GPL-2.0 */
/* The memory behind a user's region: pinned pages, pages on demand, or a dma-buf. */
#ifndef SOFTHCA_OBJECTS_BACKING_H
#define SOFTHCA_OBJECTS_BACKING_H

#include "objects/hca.h"

struct softhca_dmabuf;
struct softhca_odp;

/*
 * With neither pages nor odp the memory is contiguous in the kernel, and offset is its
 * address. A window has a copy of its region's first three fields, and owns nothing.
 */
struct softhca_backing {
	unsigned long *pages;		/* kernel addresses */
	struct softhca_odp *odp;
	u64 offset;			/* of the first byte, from the first page */

	struct ib_umem *umem;		/* if a process's pages are pinned */
	struct softhca_dmabuf *dmabuf;
};

/* Pins the current process's memory, unless @access has IB_ACCESS_ON_DEMAND. */
int softhca_backing_of_process(struct softhca_backing *backing, struct softhca_hca *hca, u64 start,
			       u64 length, int access);
int softhca_backing_of_dmabuf(struct softhca_backing *backing, int fd, u64 offset, u64 length,
			      int access);
/* A zeroed backing is empty, and may be released. */
void softhca_backing_release(const struct softhca_backing *backing, struct softhca_hca *hca);

/* The address space of a process's memory, or NULL. */
struct mm_struct *softhca_backing_mm(const struct softhca_backing *backing);

#endif /* SOFTHCA_OBJECTS_BACKING_H */

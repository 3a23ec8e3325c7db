/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * Programs poll on the end of a WRITE. So its tail lands after the rest, in one
 * store. The tail is the longest of 8, 4, 2 and 1 bytes that is aligned in the
 * target, however the source is aligned or cut.
 */
#ifndef SOFTHCA_UAPI_TAIL_H
#define SOFTHCA_UAPI_TAIL_H

#include <softhca/access.h>

#define SOFTHCA_MAX_TAIL 8U

/* Of a write of @length bytes, which is not 0, to @to. */
SOFTHCA_INLINE __u32 softhca_tail_size(const void *to, __u32 length)
{
	unsigned long end = (unsigned long)to + length;

	if (length >= 8 && !(end % 8))
		return 8;
	if (length >= 4 && !(end % 4))
		return 4;
	return length >= 2 && !(end % 2) ? 2 : 1;
}

union softhca_tail {
	__u64 eight;
	__u32 four;
	__u16 two;
	__u8 one;
};

/* Pairs with the load of whoever polls on the tail. */
SOFTHCA_INLINE void softhca_tail_store(void *to, union softhca_tail tail, __u32 size)
{
	if (size == 8)
		SOFTHCA_STORE_RELEASE(*(__u64 *)to, tail.eight);
	else if (size == 4)
		SOFTHCA_STORE_RELEASE(*(__u32 *)to, tail.four);
	else if (size == 2)
		SOFTHCA_STORE_RELEASE(*(__u16 *)to, tail.two);
	else
		SOFTHCA_STORE_RELEASE(*(__u8 *)to, tail.one);
}

#endif /* SOFTHCA_UAPI_TAIL_H */

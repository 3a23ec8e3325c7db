/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Copying to and from memory that keys describe. Nothing here sleeps, so a page that is
 * absent fails a copy as a bad key does, with the cause NOT_MAPPED.
 */
#ifndef SOFTHCA_OBJECTS_BUFFER_H
#define SOFTHCA_OBJECTS_BUFFER_H

#include "objects/region.h"

/* Either plain kernel memory at @data, or a private copy of an SGE list. */
struct softhca_buffer {
	void *data;
	const struct softhca_sge *sges;
	u32 count;
	struct softhca_key_use use;
};

/* Which side of a copy its keys let down. */
enum softhca_copy_result {
	SOFTHCA_COPIED,
	SOFTHCA_BAD_SOURCE,
	SOFTHCA_BAD_TARGET,
};

struct softhca_sge_list {
	u32 count;
	u64 length;
	struct softhca_sge sges[SOFTHCA_MAX_SGE];
};

/* Copy SGEs out of a ring: only the copy may be checked and used. */
static inline void softhca_sges_copy(struct softhca_sge_list *list,
				     const struct softhca_sge *from, u32 count)
{
	struct softhca_sge *to = list->sges;

	list->count = count;
	list->length = 0;
	for (; count; count--, to++, from++) {
		to->addr = READ_ONCE(from->addr);
		to->length = READ_ONCE(from->length);
		to->lkey = READ_ONCE(from->lkey);
		list->length += to->length;
	}
}

static inline u64 softhca_sges_length(const struct softhca_sge *sges, u32 count)
{
	u64 length = 0;

	while (count--)
		length += sges[count].length;
	return length;
}

/* Check every key and range of @buffer, as they are now. */
int softhca_buffer_check(const struct softhca_buffer *buffer, struct softhca_why *why);
int __softhca_buffer_check_pages(const struct softhca_buffer *buffer, u32 offset, u32 length,
				 struct softhca_why *why);

/* Check that part of an SGE list, whose keys are good, has its pages now. */
static inline int softhca_buffer_check_pages(const struct softhca_buffer *buffer, u32 offset,
					     u32 length, struct softhca_why *why)
{
	if (likely(!atomic_read(&buffer->use.hca->on_demand_regions)))
		return 0;
	return __softhca_buffer_check_pages(buffer, offset, length, why);
}

bool softhca_buffer_is_on_demand(const struct softhca_buffer *buffer);
/* Keys are checked for the bytes copied only. The last byte lands last. */
enum softhca_copy_result
softhca_buffer_copy(const struct softhca_buffer *to, u32 to_offset,
		    const struct softhca_buffer *from, u32 from_offset,
		    u32 length, struct softhca_why *why);
/* A CPU atomic on the aligned word at @addr: with no @original a store, with no @compare an add. */
int softhca_key_atomic(const struct softhca_key_use *use, u32 key, u64 addr,
		       const u64 *compare, u64 swap_add, u64 *original,
		       struct softhca_why *why);

#endif /* SOFTHCA_OBJECTS_BUFFER_H */

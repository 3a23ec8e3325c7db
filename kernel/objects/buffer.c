// SPDX-License-Identifier: GPL-2.0

#include <softhca/tail.h>

#include "objects/buffer.h"
#include "objects/odp.h"

/* A walk over part of a buffer, inside the gate of one region at a time. */
struct cursor {
	const struct softhca_buffer *buffer;
	u32 next_sge;
	u32 skip;			/* bytes to pass before the walk starts */
	struct softhca_region *region;
	u64 addr;			/* the iova after the current piece */
	u32 sge_left;			/* bytes of the SGE from there */
	void *piece;			/* contiguous in kernel memory */
	u32 piece_left;
	/* Too large to clear for each packet, so cursors are __uninitialized. */
	struct softhca_odp_batch batch;
};

static __always_inline struct softhca_region *
enter_range(const struct softhca_key_use *use, u32 key, u64 addr, u32 length,
	    struct softhca_why *why)
{
	struct softhca_region *region = softhca_key_enter(use, key, why);

	if (region && softhca_region_check_range(region, addr, length, why)) {
		softhca_gate_leave(&region->gate);
		return NULL;
	}
	return region;
}

int softhca_buffer_check(const struct softhca_buffer *buffer, struct softhca_why *why)
{
	const struct softhca_sge *sge;
	struct softhca_region *region;

	for (sge = buffer->sges; sge < buffer->sges + buffer->count; sge++) {
		if (!sge->length)
			continue;
		region = enter_range(&buffer->use, sge->lkey, sge->addr, sge->length, why);
		if (!region)
			return -EINVAL;
		softhca_gate_leave(&region->gate);
	}
	return 0;
}

bool softhca_buffer_is_on_demand(const struct softhca_buffer *buffer)
{
	const struct softhca_sge *sge;
	struct softhca_region *region;
	struct softhca_why why;
	bool found = false;

	if (!buffer->count || likely(!atomic_read(&buffer->use.hca->on_demand_regions)))
		return false;
	for (sge = buffer->sges; sge < buffer->sges + buffer->count && !found; sge++) {
		region = softhca_key_enter(&buffer->use, sge->lkey, &why);
		if (!region)
			continue;
		found = region->backing.odp;
		softhca_gate_leave(&region->gate);
	}
	return found;
}

/* As enter_range(), for an access to the memory. */
static __always_inline struct softhca_region *
enter_memory(const struct softhca_key_use *use, u32 key, u64 addr, u32 length,
	     struct softhca_why *why)
{
	struct softhca_region *region = enter_range(use, key, addr, length, why);

	/* During an invalidation, every page of the region counts as absent. */
	if (region && unlikely(region->backing.odp) &&
	    !softhca_gate_enter(&region->backing.odp->gate)) {
		softhca_gate_leave(&region->gate);
		softhca_because(why, SOFTHCA_CAUSE_NOT_MAPPED, key, addr);
		return NULL;
	}
	return region;
}

static __always_inline void leave_memory(struct softhca_region *region)
{
	if (unlikely(region->backing.odp))
		softhca_gate_leave(&region->backing.odp->gate);
	softhca_gate_leave(&region->gate);
}

static void empty_batch(struct softhca_odp_batch *batch)
{
	batch->first = 0;
	batch->count = 0;
}

/* The place in @batch of the page at @offset, or NULL. Cuts @length to the batch's end. */
static __always_inline unsigned long *find_on_demand(struct softhca_odp *odp, u64 offset,
						     u32 *length, bool write,
						     struct softhca_odp_batch *batch)
{
	unsigned long index = offset >> PAGE_SHIFT;

	if (index - batch->first >= batch->count)
		softhca_odp_find(odp, index, (offset + *length - 1) >> PAGE_SHIFT, write, batch);
	if (!batch->count)
		return NULL;
	index -= batch->first;
	*length = min_t(u32, *length, (batch->count - index) * PAGE_SIZE - offset_in_page(offset));
	return &batch->pages[index];
}

/*
 * The kernel address of @addr, or NULL if its page is absent. Cuts @length to what is
 * contiguous from there. @batch was emptied when the region was entered.
 */
static __always_inline void *translate(const struct softhca_region *region,
				       const struct softhca_key_use *use, u64 addr, u32 *length,
				       struct softhca_odp_batch *batch)
{
	const struct softhca_backing *backing = &region->backing;
	u64 offset = softhca_region_offset(region, addr);
	unsigned long page_size = BIT(region->page_shift);
	unsigned long *page, start, run;

	if (backing->pages)
		page = &backing->pages[offset >> region->page_shift];
	else if (backing->odp)
		page = find_on_demand(backing->odp, offset, length, softhca_use_writes(use), batch);
	else
		return (void *)(uintptr_t)offset;
	if (unlikely(!page))
		return NULL;

	offset &= page_size - 1;
	start = *page + offset;
	for (run = page_size - offset; run < *length; run += page_size) {
		if (*++page != start + run) {
			*length = run;
			break;
		}
	}
	return (void *)start;
}

static __always_inline void cursor_start(struct cursor *cursor,
					 const struct softhca_buffer *buffer, u32 offset)
{
	cursor->buffer = buffer;
	cursor->next_sge = 0;
	cursor->skip = offset;
	cursor->region = NULL;
	cursor->sge_left = 0;
	cursor->piece = buffer->data ? buffer->data + offset : NULL;
	cursor->piece_left = buffer->data ? U32_MAX : 0;
}

static __always_inline void cursor_end(struct cursor *cursor)
{
	if (cursor->region)
		leave_memory(cursor->region);
	cursor->region = NULL;
}

static __always_inline int cursor_next_sge(struct cursor *cursor, u32 wanted,
					   struct softhca_why *why)
{
	const struct softhca_buffer *buffer = cursor->buffer;
	const struct softhca_sge *sge;

	cursor_end(cursor);
	for (;;) {
		/* The list was long enough once; it has been changed since. */
		if (unlikely(cursor->next_sge == buffer->count))
			return softhca_because(why, SOFTHCA_CAUSE_BAD_RING, 0, 0);
		sge = &buffer->sges[cursor->next_sge++];
		if (sge->length > cursor->skip)
			break;
		cursor->skip -= sge->length;
	}

	cursor->addr = sge->addr + cursor->skip;
	cursor->sge_left = min(sge->length - cursor->skip, wanted);
	cursor->skip = 0;
	empty_batch(&cursor->batch);
	cursor->region = enter_memory(&buffer->use, sge->lkey, cursor->addr, cursor->sge_left, why);
	return cursor->region ? 0 : -EINVAL;
}

/* Make sure that the current piece is not empty. */
static __always_inline int cursor_fill(struct cursor *cursor, u32 wanted, struct softhca_why *why)
{
	if (cursor->piece_left)
		return 0;
	if (!cursor->sge_left && cursor_next_sge(cursor, wanted, why))
		return -EINVAL;

	cursor->piece_left = cursor->sge_left;
	cursor->piece = translate(cursor->region, &cursor->buffer->use, cursor->addr,
				  &cursor->piece_left, &cursor->batch);
	if (unlikely(!cursor->piece))
		return softhca_because(why, SOFTHCA_CAUSE_NOT_MAPPED, cursor->region->key,
				       cursor->addr);
	cursor->addr += cursor->piece_left;
	cursor->sge_left -= cursor->piece_left;
	return 0;
}

static void cursor_advance(struct cursor *cursor, u32 length)
{
	cursor->piece += length;
	cursor->piece_left -= length;
}

int __softhca_buffer_check_pages(const struct softhca_buffer *buffer, u32 offset, u32 length,
				 struct softhca_why *why)
{
	struct cursor cursor __uninitialized;
	int err = 0;

	cursor_start(&cursor, buffer, offset);
	while (length) {
		err = cursor_fill(&cursor, length, why);
		if (err)
			break;
		if (!cursor.region->backing.odp) {
			length -= cursor.sge_left;
			cursor.sge_left = 0;
		}
		length -= cursor.piece_left;
		cursor.piece_left = 0;
	}
	cursor_end(&cursor);
	return err;
}

static __always_inline void copy_ending(void *to, const void *from, u32 length)
{
	u32 size = softhca_tail_size(to, length), body = length - size;
	union softhca_tail tail;

	if (body)
		memcpy(to, from, body);
	if (likely(size == sizeof(tail)))
		memcpy(&tail, from + body, sizeof(tail));
	else
		memcpy(&tail, from + body, min_t(u32, size, sizeof(tail)));
	softhca_tail_store(to + body, tail, size);
}

/* The last @length bytes, at most a tail, lie in several pieces of the source. */
static noinline int copy_split_ending(void *to, struct cursor *source, u32 length,
				      struct softhca_why *why)
{
	u8 bytes[SOFTHCA_MAX_TAIL];
	u32 i;

	for (i = 0; i < length; i++) {
		if (cursor_fill(source, length - i, why))
			return -EINVAL;
		bytes[i] = *(u8 *)source->piece;
		cursor_advance(source, 1);
	}
	copy_ending(to, bytes, length);
	return 0;
}

enum softhca_copy_result
softhca_buffer_copy(const struct softhca_buffer *to, u32 to_offset,
		    const struct softhca_buffer *from, u32 from_offset,
		    u32 length, struct softhca_why *why)
{
	enum softhca_copy_result result = SOFTHCA_COPIED;
	struct cursor target __uninitialized;
	struct cursor source __uninitialized;
	u32 chunk;

	/* Every region gets what DMASYNC asks for: earlier writes come first. */
	smp_wmb();
	cursor_start(&target, to, to_offset);
	cursor_start(&source, from, from_offset);
	for (; length; length -= chunk) {
		if (unlikely(cursor_fill(&source, length, why))) {
			result = SOFTHCA_BAD_SOURCE;
			break;
		}
		if (unlikely(cursor_fill(&target, length, why))) {
			result = SOFTHCA_BAD_TARGET;
			break;
		}

		chunk = min3(length, source.piece_left, target.piece_left);
		if (chunk == length) {
			copy_ending(target.piece, source.piece, chunk);
		} else if (length > SOFTHCA_MAX_TAIL || target.piece_left < length) {
			if (target.piece_left >= length)
				chunk = min(chunk, length - SOFTHCA_MAX_TAIL);
			memcpy(target.piece, source.piece, chunk);
		} else {
			if (copy_split_ending(target.piece, &source, length, why))
				result = SOFTHCA_BAD_SOURCE;
			break;
		}
		cursor_advance(&target, chunk);
		cursor_advance(&source, chunk);
	}
	cursor_end(&source);
	cursor_end(&target);
	return result;
}

int softhca_key_atomic(const struct softhca_key_use *use, u32 key, u64 addr,
		       const u64 *compare, u64 swap_add, u64 *original,
		       struct softhca_why *why)
{
	struct softhca_odp_batch batch __uninitialized;
	struct softhca_region *region;
	u32 length = sizeof(u64);
	atomic64_t *word;
	int err = 0;

	if (!IS_ALIGNED(addr, length))
		return softhca_because(why, SOFTHCA_CAUSE_MISALIGNED, key, addr);
	region = enter_memory(use, key, addr, length, why);
	if (!region)
		return -EINVAL;

	empty_batch(&batch);
	/* A zero-based window can shift an aligned address off its word. */
	word = translate(region, use, addr, &length, &batch);
	if (!word)
		err = softhca_because(why, SOFTHCA_CAUSE_NOT_MAPPED, key, addr);
	else if (!IS_ALIGNED((unsigned long)word, sizeof(u64)))
		err = softhca_because(why, SOFTHCA_CAUSE_MISALIGNED, key, addr);
	else if (!original)
		atomic64_set_release(word, swap_add);
	else if (compare)
		*original = atomic64_cmpxchg(word, *compare, swap_add);
	else
		*original = atomic64_fetch_add(swap_add, word);
	leave_memory(region);
	return err;
}

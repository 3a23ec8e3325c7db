// SPDX-License-Identifier: GPL-2.0
/*
 * Late placement. While an HCA is checking, what is written to a region with
 * relaxed ordering is acknowledged at once but lands later, newest first. Only
 * the end of a longer message lands at once, ahead of its body.
 */

#include "check/check.h"
#include "objects/loan.h"

#define LATE_MS 2
#define MAX_PIECES 64
#define EARLY_TAIL 8

struct piece {
	struct list_head node;
	struct softhca_key_use use;
	struct softhca_sge sge;
	u8 data[];
};

static void flush(struct softhca_hca *hca)
{
	struct softhca_buffer to = { .count = 1 }, from = {};
	struct piece *piece, *next;
	struct softhca_why why;

	lockdep_assert_held(&hca->late.lock);

	list_for_each_entry_safe(piece, next, &hca->late.pieces, node) {
		to.sges = &piece->sge;
		to.use = piece->use;
		from.data = piece->data;
		/* It fails only if its deregistration raced with the write itself. */
		softhca_buffer_copy(&to, 0, &from, 0, piece->sge.length, &why);
		kvfree(piece);
	}
	INIT_LIST_HEAD(&hca->late.pieces);
	/* Pairs with softhca_flush_late(). */
	smp_store_release(&hca->late.count, 0);
}

void __softhca_flush_late(struct softhca_hca *hca)
{
	mutex_lock(&hca->late.lock);
	flush(hca);
	mutex_unlock(&hca->late.lock);
}

static void flush_when_due(struct work_struct *work)
{
	__softhca_flush_late(container_of(work, struct softhca_hca, late.work.work));
}

void softhca_late_init(struct softhca_hca *hca)
{
	mutex_init(&hca->late.lock);
	INIT_LIST_HEAD(&hca->late.pieces);
	INIT_DELAYED_WORK(&hca->late.work, flush_when_due);
}

void softhca_set_checking(struct softhca_hca *hca, bool checking)
{
	mutex_lock(&hca->late.lock);
	flush(hca);
	WRITE_ONCE(hca->checking, checking);
	mutex_unlock(&hca->late.lock);
	if (!checking)
		flush_delayed_work(&hca->late.work);
}

/* Writes to the same bytes keep their order. */
static bool overlaps_piece(struct softhca_hca *hca, const struct softhca_sge *sge)
{
	struct piece *piece;

	list_for_each_entry(piece, &hca->late.pieces, node) {
		if (piece->sge.addr < sge->addr + sge->length &&
		    sge->addr < piece->sge.addr + piece->sge.length)
			return true;
	}
	return false;
}

/* Whether a write to @sge may be late. Flushes what it must not overtake. */
static bool prepare(const struct softhca_key_use *use, const struct softhca_sge *sge)
{
	struct softhca_hca *hca = use->hca;
	struct softhca_region *region;
	struct softhca_why why;
	bool late, barrier;

	region = softhca_key_enter(use, sge->lkey, &why);
	if (!region)
		return false;
	barrier = region->attrs & SOFTHCA_MR_ATTR_DMASYNC;
	/* A page on demand might be gone by then. */
	late = region->backing.umem && region->access & IB_ACCESS_RELAXED_ORDERING &&
	       !softhca_region_check_range(region, sge->addr, sge->length, &why);
	softhca_gate_leave(&region->gate);

	if (barrier || hca->late.count == MAX_PIECES || overlaps_piece(hca, sge))
		flush(hca);
	return late && !barrier && hca->checking;
}

static enum softhca_copy_result hold_back(struct piece *piece, struct softhca_packet *packet,
					  u32 skip, const struct softhca_buffer *to, u32 to_offset,
					  struct softhca_why *why)
{
	struct softhca_buffer copy = { .data = piece->data };
	struct softhca_hca *hca = to->use.hca;
	enum softhca_copy_result result;

	result = softhca_packet_place(packet, skip, &copy, 0, why);
	if (!result && packet->hdr.flags & SOFTHCA_PKT_LAST && piece->sge.length > EARLY_TAIL) {
		piece->sge.length -= EARLY_TAIL;
		result = softhca_buffer_copy(to, to_offset + piece->sge.length, &copy,
					     piece->sge.length, EARLY_TAIL, why);
	}
	if (result) {
		kvfree(piece);
		return result;
	}

	list_add(&piece->node, &hca->late.pieces);
	WRITE_ONCE(hca->late.count, hca->late.count + 1);
	schedule_delayed_work(&hca->late.work, msecs_to_jiffies(LATE_MS));
	return SOFTHCA_COPIED;
}

enum softhca_copy_result softhca_place_late(struct softhca_packet *packet, u32 skip,
					    const struct softhca_buffer *to, u32 to_offset,
					    struct softhca_why *why)
{
	struct softhca_sge sge = { to->sges->addr + to_offset, packet->length - skip,
				   to->sges->lkey };
	struct softhca_hca *hca = to->use.hca;
	enum softhca_copy_result result;
	struct piece *piece = NULL;

	mutex_lock(&hca->late.lock);
	if (sge.length && prepare(&to->use, &sge))
		piece = kvmalloc(struct_size(piece, data, sge.length), GFP_KERNEL | __GFP_NOWARN);
	if (piece) {
		piece->use = to->use;
		piece->sge = sge;
		result = hold_back(piece, packet, skip, to, to_offset, why);
	} else {
		result = softhca_packet_place(packet, skip, to, to_offset, why);
	}
	mutex_unlock(&hca->late.lock);
	return result;
}

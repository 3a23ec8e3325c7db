// SPDX-License-Identifier: GPL-2.0
/*
 * Finding users' bugs. Each request is held for a while after its post, so that
 * a program that does not wait for the completion loses the race that it would
 * usually win, and is seen to.
 */

#include <linux/jhash.h>
#include <linux/sched/mm.h>
#include <rdma/ib_umem.h>

#include "check/check.h"

#define HOLD_US 1000
/* The most that is looked at of one request, and about the most in one step. */
#define MAX_EXAMINED SZ_16M
#define DIGEST_CHUNK 512
#define PAGES_AT_ONCE 32

static void report(struct softhca_qp *qp, enum softhca_bug bug, u64 wr_id, u32 key)
{
	struct softhca_finding finding = {
		.bug = bug,
		.creator = qp->creator,
		.qp_num = qp->number,
		.key = key,
		.wr_id = wr_id,
	};

	softhca_findings_add(&qp->hca->findings, &finding);
	softhca_count(qp->hca, SOFTHCA_COUNT_CHECK_FINDINGS);
}

/* How many of @count pages, from page @first of @region, are still mapped; 0 if that one is not. */
static long count_mapped(struct mm_struct *mm, const struct softhca_region *region,
			 unsigned long first, unsigned long count)
{
	const struct softhca_backing *backing = &region->backing;
	unsigned long address = (backing->umem->address & PAGE_MASK) + (first << PAGE_SHIFT);
	struct vm_area_struct *vma = vma_lookup(mm, address);
	struct page *pages[PAGES_AT_ONCE];
	long found, i, same = 0;

	if (!vma)
		return 0;
	found = get_user_pages_remote(mm, address, min_t(long, count, PAGES_AT_ONCE),
				      FOLL_FORCE | FOLL_NOFAULT, pages, NULL);
	/* Reclaim may unmap a file's page, pinned or not; the same one comes back. */
	if (found <= 0)
		return !vma_is_anonymous(vma);

	for (i = 0; i < found; i++) {
		if (same == i && (unsigned long)page_address(pages[i]) == backing->pages[first + i])
			same++;
		put_page(pages[i]);
	}
	return same;
}

/* The engine must not wait for a process, so a busy address space passes unseen. */
static bool is_stale(const struct softhca_region *region, u64 addr, u32 length)
{
	u64 offset = softhca_region_offset(region, addr);
	unsigned long page = offset >> PAGE_SHIFT, end = DIV_ROUND_UP(offset + length, PAGE_SIZE);
	struct mm_struct *mm = region->backing.umem->owning_mm;
	long same = 1;

	if (!mmget_not_zero(mm))
		return false;
	if (mmap_read_trylock(mm)) {
		for (; page < end && same; page += same)
			same = count_mapped(mm, region, page, end - page);
		mmap_read_unlock(mm);
	}
	mmput_async(mm);
	return !same;
}

static bool key_is_stale(const struct softhca_key_use *use, u32 key, u64 addr, u32 length)
{
	struct softhca_region *region;
	struct softhca_why why;
	bool stale;

	region = softhca_key_enter(use, key, &why);
	if (!region)
		return false;
	stale = region->backing.umem && !softhca_region_check_range(region, addr, length, &why) &&
		is_stale(region, addr, length);
	softhca_gate_leave(&region->gate);
	return stale;
}

void softhca_check_mapping(struct softhca_qp *qp, u64 wr_id, const struct softhca_buffer *buffer,
			   u32 offset, u32 length)
{
	const struct softhca_sge *sge;
	u32 part;

	length = min_t(u32, length, MAX_EXAMINED);
	for (sge = buffer->sges; length && sge < buffer->sges + buffer->count; sge++) {
		if (offset >= sge->length) {
			offset -= sge->length;
			continue;
		}
		part = min(length, sge->length - offset);
		if (key_is_stale(&buffer->use, sge->lkey, sge->addr + offset, part)) {
			report(qp, SOFTHCA_BUG_STALE_MAPPING, wr_id, sge->lkey);
			return;
		}
		length -= part;
		offset = 0;
	}
}

/* The buffer of a request, started or not. False if it has none, or is malformed. */
static bool buffer_at(struct softhca_qp *qp, u32 position, struct softhca_buffer *buffer)
{
	struct softhca_send_entry *entry = softhca_sq_entry(qp, position);
	u32 count = READ_ONCE(entry->num_sge);

	if (READ_ONCE(entry->flags) & SOFTHCA_SEND_INLINE || !count || count > qp->sq.max_sge ||
	    !softhca_op_has_buffer(READ_ONCE(entry->opcode)))
		return false;

	softhca_sges_copy(&qp->sges, softhca_send_payload(entry), count);
	*buffer = (struct softhca_buffer){
		.sges = qp->sges.sges,
		.count = count,
		.use = { qp->hca, qp->pd },
	};
	return qp->sges.length <= SOFTHCA_MAX_MESSAGE;
}

/* Of what a request sends; 0 if it sends nothing that can be read. */
static u32 digest_at(struct softhca_qp *qp, u32 position)
{
	u8 chunk[DIGEST_CHUNK];
	struct softhca_buffer copy = { .data = chunk }, buffer;
	u32 offset, end, length, digest = 0;
	struct softhca_why why;

	if (softhca_op_fetches(READ_ONCE(softhca_sq_entry(qp, position)->opcode)) ||
	    !buffer_at(qp, position, &buffer))
		return 0;

	end = min_t(u32, qp->sges.length, MAX_EXAMINED);
	for (offset = 0; offset < end; offset += length) {
		length = min_t(u32, end - offset, sizeof(chunk));
		if (softhca_buffer_copy(&copy, 0, &buffer, offset, length, &why))
			return 0;
		digest = jhash(chunk, length, digest);
		if (need_resched())
			cond_resched();
	}
	return digest | 1;
}

static u32 now_us(void)
{
	return ktime_to_us(ktime_get());
}

/* An earlier request may yet fill this one's buffer, or make its key valid. */
static bool may_be_changed(struct softhca_qp *qp, u32 position)
{
	return READ_ONCE(softhca_sq_entry(qp, position)->flags) & SOFTHCA_SEND_FENCE &&
	       position != qp->req.done;
}

/* The key under which the request at @position fetches into @buffer, or 0. */
static u32 fetches_into(struct softhca_qp *qp, u32 position, const struct softhca_buffer *buffer)
{
	struct softhca_send_entry *entry = softhca_sq_entry(qp, position);
	u32 count = min_t(u32, READ_ONCE(entry->num_sge), qp->sq.max_sge);
	const struct softhca_sge *targets = softhca_send_payload(entry), *sge;
	struct softhca_sge target;

	if (!softhca_op_fetches(READ_ONCE(entry->opcode)))
		return 0;
	while (count--) {
		target = targets[count];
		for (sge = buffer->sges; sge < buffer->sges + buffer->count; sge++) {
			if (sge->lkey == target.lkey &&
			    max(sge->addr, target.addr) <
			    min(sge->addr + sge->length, target.addr + target.length))
				return sge->lkey;
		}
	}
	return 0;
}

/*
 * Whether the request at @position sends what an earlier one is still to fetch, with no fence
 * in between. If so, it is made due together with that one, so that it sends the old data.
 */
static bool lacks_fence(struct softhca_qp *qp, u32 position, const struct softhca_buffer *buffer)
{
	struct softhca_requester *req = &qp->req;
	u32 fetch = position, key = 0, since;

	if (softhca_op_fetches(READ_ONCE(softhca_sq_entry(qp, position)->opcode)))
		return false;
	while (!key) {
		if (fetch == req->done || position - fetch == SOFTHCA_MAX_STARTED ||
		    READ_ONCE(softhca_sq_entry(qp, fetch)->flags) & SOFTHCA_SEND_FENCE)
			return false;
		key = fetches_into(qp, --fetch, buffer);
	}
	report(qp, SOFTHCA_BUG_MISSING_FENCE, softhca_sq_entry(qp, position)->wr_id, key);

	if (fetch - req->done < req->started - req->done) {
		fetch = req->started;
		since = now_us() - HOLD_US;
	} else {
		since = softhca_sq_track(qp, fetch)->held.since;
	}
	for (; fetch != position + 1; fetch++)
		softhca_sq_track(qp, fetch)->held.since = since;
	return true;
}

/* Returns the length of the request's buffer. */
static u32 note(struct softhca_qp *qp, u32 position)
{
	struct softhca_track *track = softhca_sq_track(qp, position);
	struct softhca_buffer buffer;
	u32 length = buffer_at(qp, position, &buffer) ? qp->sges.length : 0;

	if (length)
		softhca_check_mapping(qp, softhca_sq_entry(qp, position)->wr_id, &buffer, 0, length);
	track->held.since = now_us();
	if ((length && lacks_fence(qp, position, &buffer)) || may_be_changed(qp, position))
		track->held.digest = 0;
	else
		track->held.digest = digest_at(qp, position);
	return length;
}

bool softhca_check_hold(struct softhca_qp *qp, u32 posted)
{
	struct softhca_requester *req = &qp->req;
	u32 waited, examined = 0;

	req->held = min(req->held, posted);
	while (softhca_is_checking(qp->hca) && req->held < posted && examined < MAX_EXAMINED)
		examined += note(qp, req->started + req->held++);
	if (!req->held)
		return posted;

	waited = now_us() - softhca_sq_track(qp, req->started)->held.since;
	if (waited >= HOLD_US)
		return true;
	if (!req->paused)
		hrtimer_start(&req->pause_timer, (HOLD_US - waited) * NSEC_PER_USEC,
			      HRTIMER_MODE_REL);
	return false;
}

void softhca_check_release(struct softhca_qp *qp)
{
	u32 position = qp->req.started;
	u32 before = softhca_sq_track(qp, position)->held.digest;
	u32 after = before ? digest_at(qp, position) : 0;

	if (after && after != before)
		report(qp, SOFTHCA_BUG_BUFFER_CHANGED, softhca_sq_entry(qp, position)->wr_id,
		       qp->sges.sges[0].lkey);
	qp->req.held--;
}

/* The key of one of @regions that @buffer uses, or 0. */
static u32 key_among(const struct softhca_buffer *buffer, struct list_head *regions)
{
	const struct softhca_sge *sge;
	struct softhca_region *region;

	list_for_each_entry(region, regions, node) {
		for (sge = buffer->sges; sge < buffer->sges + buffer->count; sge++) {
			if (sge->length && sge->lkey == region->key)
				return region->key;
		}
	}
	return 0;
}

/* Posted receives do not count: they are often abandoned, and fail loudly if used. */
static void check_outstanding(struct softhca_qp *qp, struct list_head *regions)
{
	struct softhca_buffer buffer;
	u32 position, tail, key;

	mutex_lock(&qp->lock);
	/* Pairs with the poster's release. */
	tail = smp_load_acquire(&softhca_sq_header(qp)->tail);
	if (!softhca_qp_sends(qp) || tail - qp->req.done > softhca_ring_entries(qp->sq.ring))
		tail = qp->req.done;

	for (position = qp->req.done; position != tail; position++) {
		key = buffer_at(qp, position, &buffer) ? key_among(&buffer, regions) : 0;
		if (key) {
			report(qp, SOFTHCA_BUG_EARLY_DEREG, softhca_sq_entry(qp, position)->wr_id,
			       key);
			break;
		}
		cond_resched();
	}
	mutex_unlock(&qp->lock);
}

void softhca_check_dereg(struct softhca_hca *hca, struct list_head *regions)
{
	u64 pd = list_first_entry(regions, struct softhca_region, node)->pd;
	struct softhca_qp *qp;
	unsigned long number;

	/* The kernel, not the program, chooses the order in which a dead context is undone. */
	if (current->flags & PF_EXITING || READ_ONCE(hca->dead))
		return;

	softhca_for_each_qp(hca, number, qp) {
		if (qp->sq.ring && qp->pd == pd)
			check_outstanding(qp, regions);
	}
}

// SPDX-License-Identifier: GPL-2.0

#include <linux/module.h>

#include "direct/direct.h"
#include "objects/odp.h"
#include "transport/paging.h"
#include "transport/transport.h"

/* The most of a message that one fault brings in. */
#define FAULT_AHEAD SZ_2M
/* Unreliable packets that wait for faults, at one QP and at one HCA. Further ones are lost. */
#define QP_WAITING 4096
#define HCA_WAITING 16384

enum state { PENDING, DONE, FAILED };

struct softhca_page_fault {
	struct delayed_work work;
	struct workqueue_struct *wq;
	struct kref kref;		/* its QP's, and its work's */
	spinlock_t lock;		/* guards qp */
	struct softhca_qp *qp;		/* NULL once it is forgotten */
	enum state state;

	/* What failed. */
	u32 id;
	u32 key;
	u64 addr;

	/* The work has the reference. */
	struct softhca_odp *odp;
	u64 offset;
	u32 length;
	unsigned int flags;
};

static void release_fault(struct kref *kref)
{
	kfree(container_of(kref, struct softhca_page_fault, kref));
}

static void end_work(struct softhca_page_fault *fault)
{
	softhca_odp_put(fault->odp);
	kref_put(&fault->kref, release_fault);
	module_put(THIS_MODULE);
}

static void serve_fault(struct work_struct *work)
{
	struct softhca_page_fault *fault = container_of(work, struct softhca_page_fault, work.work);
	/* If only a later page is missing, the request fails when it gets there. */
	bool done = softhca_odp_fault(fault->odp, fault->offset, fault->length, fault->flags);

	spin_lock(&fault->lock);
	/* A key that was re-registered meanwhile has another mirror, which is still to be tried. */
	WRITE_ONCE(fault->state, done || READ_ONCE(fault->odp->closed) ? DONE : FAILED);
	if (fault->qp)
		softhca_kick(fault->qp, SOFTHCA_EVENT_WORK, NULL);
	spin_unlock(&fault->lock);
	end_work(fault);
}

bool __softhca_is_paging(const struct softhca_page_fault *fault)
{
	return READ_ONCE(fault->state) == PENDING;
}

void softhca_forget_fault(struct softhca_page_fault **latest)
{
	struct softhca_page_fault *fault = *latest;

	if (!fault)
		return;
	*latest = NULL;
	spin_lock(&fault->lock);
	fault->qp = NULL;
	spin_unlock(&fault->lock);
	if (cancel_delayed_work(&fault->work))
		end_work(fault);
	kref_put(&fault->kref, release_fault);
}

/* How many bytes the request needs from the absent address on, within its SGE. */
static u32 bytes_needed(const struct softhca_attempt *attempt, const struct softhca_why *why)
{
	const struct softhca_buffer *buffer = attempt->buffer;
	const struct softhca_sge *sge;
	u32 left = attempt->end, used;

	for (sge = buffer->sges; sge < buffer->sges + buffer->count; sge++, left -= used) {
		used = min(sge->length, left);
		if (sge->lkey == why->key && why->amount - sge->addr < used)
			return min_t(u32, used - (why->amount - sge->addr), FAULT_AHEAD);
	}
	return 1;
}

/* False if the key no longer has that address on demand. */
static bool aim(struct softhca_page_fault *fault, const struct softhca_key_use *use)
{
	struct softhca_region *region;
	struct softhca_why why;

	region = softhca_key_enter(use, fault->key, &why);
	if (!region)
		return false;
	if (region->backing.odp && !softhca_region_check_range(region, fault->addr, 1, &why)) {
		fault->odp = region->backing.odp;
		fault->wq = fault->odp->wq;
		fault->offset = softhca_region_offset(region, fault->addr);
		fault->length = min_t(u64, fault->length,
				      region->length - (fault->addr - region->iova));
		fault->flags = softhca_use_writes(use) ? SOFTHCA_ODP_WRITE : 0;
		kref_get(&fault->odp->kref);
	}
	softhca_gate_leave(&region->gate);
	return fault->odp;
}

static bool has_failed(const struct softhca_page_fault *fault, u32 id,
		       const struct softhca_why *why)
{
	return fault && READ_ONCE(fault->state) == FAILED && fault->id == id &&
	       fault->key == why->key && fault->addr == why->amount;
}

bool softhca_page_in(struct softhca_qp *qp, struct softhca_page_fault **latest,
		     const struct softhca_attempt *attempt, const struct softhca_why *why)
{
	struct softhca_page_fault *fault;

	lockdep_assert_held(&qp->lock);

	/* Kernel consumers have no such regions, and a null address must stay an error. */
	if (why->cause != SOFTHCA_CAUSE_NOT_MAPPED || !softhca_qp_is_users(qp))
		return false;
	if (softhca_is_paging(*latest))
		return true;
	if (has_failed(*latest, attempt->id, why))
		return false;
	softhca_forget_fault(latest);

	fault = kzalloc(sizeof(*fault), GFP_KERNEL | __GFP_NOWARN);
	if (fault) {
		fault->id = attempt->id;
		fault->key = why->key;
		fault->addr = why->amount;
		fault->length = bytes_needed(attempt, why);
	}
	if (!fault || !aim(fault, &attempt->buffer->use)) {
		kfree(fault);
		softhca_kick(qp, SOFTHCA_EVENT_WORK, NULL);
		return true;
	}

	fault->qp = qp;
	spin_lock_init(&fault->lock);
	kref_init(&fault->kref);
	kref_get(&fault->kref);
	INIT_DELAYED_WORK(&fault->work, serve_fault);
	*latest = fault;
	softhca_count(qp->hca, SOFTHCA_COUNT_PAGE_FAULTS);
	/* Unloading must be refused, and not wait, while a fault is stuck. */
	__module_get(THIS_MODULE);
	queue_delayed_work(fault->wq, &fault->work,
			   usecs_to_jiffies(softhca_port_paging_delay(qp->port, qp->number)));
	return true;
}

static void hasten(struct softhca_page_fault *fault)
{
	if (fault && cancel_delayed_work(&fault->work))
		queue_delayed_work(fault->wq, &fault->work, 0);
}

void softhca_engine_hasten_faults(struct softhca_hca *hca)
{
	struct softhca_qp *qp;
	unsigned long number;

	softhca_for_each_qp(hca, number, qp) {
		mutex_lock(&qp->lock);
		hasten(qp->req.fault);
		hasten(qp->resp.fault);
		mutex_unlock(&qp->lock);
	}
}

/* A kept packet never leaves the backlog of its QP. */
static void give_back_kept(struct softhca_credits *credits, struct softhca_run *run)
{
	atomic_dec(&container_of(credits, struct softhca_qp, resp.kept)->hca->waiting_packets);
	/* Pairs with the grant of a lane, which must not overtake the packet. */
	atomic_dec_return_release(&credits->taken);
}

static struct softhca_packet *keep(struct softhca_qp *qp, struct softhca_packet *packet)
{
	struct softhca_credits *kept = &qp->resp.kept;
	struct softhca_packet *copy;

	if (atomic_read(&kept->taken) == QP_WAITING ||
	    !atomic_add_unless(&qp->hca->waiting_packets, 1, HCA_WAITING))
		return NULL;

	copy = softhca_packet_copy(packet, GFP_KERNEL);
	if (IS_ERR(copy)) {
		atomic_dec(&qp->hca->waiting_packets);
		return NULL;
	}
	softhca_packet_discharge(copy, NULL);
	kept->give_back = give_back_kept;
	softhca_packet_charge(copy, kept);
	return copy;
}

void softhca_keep_backlog(struct softhca_qp *qp, struct softhca_run *run)
{
	struct list_head *backlog = &qp->resp.backlog;
	struct softhca_packet *packet, *next, *copy;

	/* The copies are all at the front. */
	list_for_each_entry_reverse(packet, backlog, node) {
		if (packet->credits == &qp->resp.kept)
			break;
	}
	list_for_each_entry_safe_continue(packet, next, backlog, node) {
		copy = keep(qp, packet);
		if (copy)
			list_add(&copy->node, &packet->node);
		else
			softhca_count(qp->hca, SOFTHCA_COUNT_DROP_NO_MEMORY);
		list_del(&packet->node);
		/* With the credit, the sender would be free to take its lane again. */
		if (copy)
			softhca_direct_turn_away(qp);
		softhca_consume(qp, packet, run);
	}
}

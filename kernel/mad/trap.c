// SPDX-License-Identifier: GPL-2.0
/*
 * Traps. A port has at most one of each kind in flight, and reports each kind of
 * key violation at most once a second, so a bad sender cannot swamp the SM.
 */

#include <linux/slab.h>

#include "mad/send.h"
#include "mad/trap.h"

#define TRAP_RETRIES 7
#define MIN_TIMEOUT_MS 100
#define MAX_TIMEOUT_MS 5000
#define VIOLATION_INTERVAL HZ

enum trap_kind {
	TRAP_LINK_STATE,
	TRAP_LOCAL_CHANGE,
	/* Violations come last. */
	TRAP_BAD_MKEY,
	TRAP_BAD_PKEY,
	TRAP_BAD_QKEY,
	TRAP_KINDS
};

static const struct {
	u8 type;
	__be16 number;
} trap_ids[TRAP_KINDS] = {
	[TRAP_LINK_STATE] = { IB_NOTICE_TYPE_URGENT, cpu_to_be16(128) },
	[TRAP_LOCAL_CHANGE] = { IB_NOTICE_TYPE_INFO, IB_NOTICE_TRAP_CAP_MASK_CHG },
	[TRAP_BAD_MKEY] = { IB_NOTICE_TYPE_SECURITY, IB_NOTICE_TRAP_BAD_MKEY },
	[TRAP_BAD_PKEY] = { IB_NOTICE_TYPE_SECURITY, IB_NOTICE_TRAP_BAD_PKEY },
	[TRAP_BAD_QKEY] = { IB_NOTICE_TYPE_SECURITY, IB_NOTICE_TRAP_BAD_QKEY },
};

struct trap {
	struct softhca_traps *all;
	/* The lock of the traps guards these three. */
	bool raised;
	u64 quiet_until;
	struct ib_mad_notice_attr notice;
	/* The subnet lock guards this. */
	struct softhca_mad_buffer *in_flight;
};

/* Allocated at a port's first trap. */
struct softhca_traps {
	struct softhca_port *port;
	struct list_head node;		/* among those with something raised, or empty */
	struct trap of[TRAP_KINDS];
};

/* SubnetTimeout is the shortest time between repeats: 4.096 us * 2^n. */
static unsigned int timeout_ms(const struct softhca_port *port)
{
	return clamp_t(u64, (4096ULL << port->subnet_timeout) / NSEC_PER_MSEC,
		       MIN_TIMEOUT_MS, MAX_TIMEOUT_MS);
}

static struct softhca_traps *get_traps(struct softhca_port *port)
{
	struct softhca_traps *traps = port->traps;
	enum trap_kind kind;

	lockdep_assert_held(&softhca_manager_of(port)->traps.lock);

	if (traps || READ_ONCE(port->node->removed))
		return traps;
	traps = kzalloc(sizeof(*traps), GFP_ATOMIC | __GFP_NOWARN);
	if (!traps)
		return NULL;
	traps->port = port;
	INIT_LIST_HEAD(&traps->node);
	for (kind = 0; kind < TRAP_KINDS; kind++)
		traps->of[kind].all = traps;
	/* Pairs with in_flight(). */
	smp_store_release(&port->traps, traps);
	return traps;
}

static void schedule_traps(struct softhca_manager *manager, struct softhca_traps *traps)
{
	lockdep_assert_held(&manager->traps.lock);

	if (list_empty(&traps->node))
		list_add_tail(&traps->node, &manager->traps.raised);
	queue_work(manager->wq, &manager->traps.work);
}

static void raise_trap(struct softhca_port *port, enum trap_kind kind,
		       struct ib_mad_notice_attr *notice)
{
	struct softhca_manager *manager = softhca_manager_of(port);
	u64 now = get_jiffies_64();
	struct softhca_traps *traps;
	struct trap *trap;

	if (!softhca_port_is_up(port) || !READ_ONCE(port->sm_lid))
		return;

	notice->generic_type = trap_ids[kind].type;
	/* A notice's producers are numbered as the types of node are. */
	notice->prod_type_lsb = cpu_to_be16(port->node->type);
	notice->trap_num = trap_ids[kind].number;
	notice->issuer_lid = cpu_to_be16(READ_ONCE(port->lid));

	spin_lock(&manager->traps.lock);
	traps = get_traps(port);
	trap = traps ? &traps->of[kind] : NULL;
	if (!trap || (kind >= TRAP_BAD_MKEY && now < trap->quiet_until))
		goto out;
	if (kind == TRAP_LOCAL_CHANGE && trap->raised) {
		notice->details.ntc_144.local_changes |= trap->notice.details.ntc_144.local_changes;
		notice->details.ntc_144.change_flags |= trap->notice.details.ntc_144.change_flags;
	}
	trap->notice = *notice;
	trap->raised = true;
	trap->quiet_until = now + VIOLATION_INTERVAL;
	schedule_traps(manager, traps);
out:
	spin_unlock(&manager->traps.lock);
}

void softhca_trap_link_changed(struct softhca_port *port)
{
	struct ib_mad_notice_attr notice = {};
	__be16 lid = cpu_to_be16(port->lid);

	memcpy(notice.details.raw_data.details, &lid, sizeof(lid));
	raise_trap(port, TRAP_LINK_STATE, &notice);
}

void softhca_trap_local_change(struct softhca_port *port, u16 changes)
{
	struct ib_mad_notice_attr notice = {
		.details.ntc_144 = {
			.lid = cpu_to_be16(port->lid),
			.local_changes = !!changes,
			.new_cap_mask = cpu_to_be32(port->capabilities),
			.change_flags = changes,
		},
	};

	raise_trap(port, TRAP_LOCAL_CHANGE, &notice);
}

void softhca_trap_bad_mkey(struct softhca_port *port, u16 slid, const struct ib_smp *smp)
{
	struct ib_mad_notice_attr notice = {
		.details.ntc_256 = {
			.lid = cpu_to_be16(slid),
			.method = smp->method,
			.attr_id = smp->attr_id,
			.attr_mod = smp->attr_mod,
			.mkey = smp->mkey,
		},
	};

	raise_trap(port, TRAP_BAD_MKEY, &notice);
}

void softhca_trap_bad_key(struct softhca_port *port, enum softhca_violation kind,
			  const struct softhca_packet *packet)
{
	bool bad_pkey = kind == SOFTHCA_BAD_PKEY;
	struct ib_mad_notice_attr notice = {
		.details.ntc_257_258 = {
			.lid1 = cpu_to_be16(packet->hdr.slid),
			.lid2 = cpu_to_be16(packet->hdr.dlid),
			.key = cpu_to_be32(bad_pkey ? packet->hdr.pkey : packet->hdr.qkey),
			.sl_qp1 = cpu_to_be32((u32)packet->hdr.sl << 28 | packet->hdr.src_qp),
			.qp2 = cpu_to_be32(packet->hdr.dest_qp),
		},
	};

	if (packet->hdr.flags & SOFTHCA_PKT_GRH) {
		notice.details.ntc_257_258.gid1 = packet->hdr.grh.sgid;
		notice.details.ntc_257_258.gid2 = packet->hdr.grh.dgid;
	}
	raise_trap(port, bad_pkey ? TRAP_BAD_PKEY : TRAP_BAD_QKEY, &notice);
}

static void trap_done(struct softhca_mad_buffer *buffer, int status,
		      const struct ib_mad *response)
{
	struct trap *trap = buffer->context;
	struct softhca_manager *manager = softhca_manager_of(trap->all->port);

	if (!status)
		softhca_mad_count(manager, SOFTHCA_MAD_TRAPS_REPRESSED);
	trap->in_flight = NULL;
	softhca_mad_free(buffer);

	spin_lock(&manager->traps.lock);
	if (trap->raised)
		schedule_traps(manager, trap->all);
	spin_unlock(&manager->traps.lock);
}

/* Send @trap if it is raised, may be sent now, and has an SM to go to. */
static void send_trap(struct softhca_manager *manager, struct trap *trap)
{
	struct softhca_port *port = trap->all->port;
	struct softhca_mad_buffer *buffer, *bad;
	struct ib_mad_notice_attr notice;
	struct ib_smp *smp;
	bool raised;

	if (trap->in_flight)
		return;
	spin_lock(&manager->traps.lock);
	raised = trap->raised;
	notice = trap->notice;
	trap->raised = false;
	spin_unlock(&manager->traps.lock);
	if (!raised || !port->lid || !port->sm_lid)
		return;

	buffer = softhca_mad_create(port);
	if (IS_ERR(buffer)) {
		softhca_mad_count(manager, SOFTHCA_MAD_DROP_OVERLOAD);
		return;
	}
	buffer->to.lid = port->sm_lid;
	buffer->to.sl = port->sm_sl;
	buffer->timeout_ms = timeout_ms(port);
	buffer->retries = TRAP_RETRIES;
	buffer->done = trap_done;
	buffer->context = trap;

	smp = buffer->mad;
	ib_init_query_mad(smp);
	smp->method = IB_MGMT_METHOD_TRAP;
	smp->attr_id = IB_SMP_ATTR_NOTICE;
	smp->mkey = port->mkey;
	memcpy(smp->data, &notice, sizeof(smp->data));

	if (softhca_mad_post(buffer, &bad)) {
		softhca_mad_free(buffer);
		return;
	}
	softhca_mad_count(manager, SOFTHCA_MAD_TRAPS_SENT);
	trap->in_flight = buffer;
}

static struct softhca_traps *take_raised(struct softhca_manager *manager)
{
	struct softhca_traps *traps;

	spin_lock(&manager->traps.lock);
	traps = list_first_entry_or_null(&manager->traps.raised, typeof(*traps), node);
	if (traps)
		list_del_init(&traps->node);
	spin_unlock(&manager->traps.lock);
	return traps;
}

static void send_traps(struct work_struct *work)
{
	struct softhca_manager *manager = container_of(work, typeof(*manager), traps.work);
	struct softhca_traps *traps;
	enum trap_kind kind;

	softhca_subnet_lock(manager->subnet);
	while ((traps = take_raised(manager))) {
		for (kind = 0; kind < TRAP_KINDS; kind++)
			send_trap(manager, &traps->of[kind]);
	}
	softhca_subnet_unlock(manager->subnet);
}

static struct softhca_mad_buffer *in_flight(struct softhca_port *port, enum trap_kind kind)
{
	/* Pairs with get_traps(). */
	struct softhca_traps *traps = smp_load_acquire(&port->traps);

	return traps ? traps->of[kind].in_flight : NULL;
}

void softhca_trap_sm_changed(struct softhca_port *port)
{
	enum trap_kind kind;

	for (kind = 0; kind < TRAP_KINDS; kind++) {
		struct softhca_mad_buffer *buffer = in_flight(port, kind);

		if (buffer && buffer->to.lid != port->sm_lid)
			softhca_mad_cancel(buffer);
	}
}

void softhca_trap_timeout_changed(struct softhca_port *port)
{
	enum trap_kind kind;

	for (kind = 0; kind < TRAP_KINDS; kind++) {
		struct softhca_mad_buffer *buffer = in_flight(port, kind);

		if (buffer)
			softhca_mad_modify(buffer, timeout_ms(port));
	}
}

void softhca_trap_forget(struct softhca_port *port)
{
	struct softhca_manager *manager = softhca_manager_of(port);

	spin_lock(&manager->traps.lock);
	if (port->traps)
		list_del(&port->traps->node);
	kfree(port->traps);
	port->traps = NULL;
	spin_unlock(&manager->traps.lock);
}

void softhca_trap_init(struct softhca_manager *manager)
{
	spin_lock_init(&manager->traps.lock);
	INIT_LIST_HEAD(&manager->traps.raised);
	INIT_WORK(&manager->traps.work, send_traps);
}

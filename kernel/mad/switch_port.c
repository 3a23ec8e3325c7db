// SPDX-License-Identifier: GPL-2.0
/* QP0 and QP1 of the switch's management port: directed routes, and dispatch to agents. */

#include "fabric/link.h"
#include "mad/agent.h"
#include "mad/counters.h"
#include "mad/sa.h"
#include "mad/send.h"
#include "mad/sm.h"
#include "mad/switch_port.h"

/*
 * A waiting MAD keeps its sender's credit, so a sender that floods is made to wait.
 * This limits, for each of the two QPs, those that have no such credit: the switch's
 * own, and what a fault rule has delayed or duplicated.
 */
#define MAX_UNCREDITED 2048

static void run_inbox(struct work_struct *work);

static DECLARE_WORK(inbox_work, run_inbox);
static DEFINE_SPINLOCK(inbox_lock);	/* guards the next two, which are by QP */
static struct list_head inbox[2] = { LIST_HEAD_INIT(inbox[0]), LIST_HEAD_INIT(inbox[1]) };
static unsigned int uncredited[2];

static void send_from_switch(const struct softhca_mad_address *to, const void *mad)
{
	softhca_mad_send(&softhca_switch->port, to, mad);
}

static void send_to_lid(__be16 lid, const struct ib_smp *smp)
{
	send_from_switch(&(struct softhca_mad_address) { .lid = be16_to_cpu(lid) }, smp);
}

static void send_out_of(u8 number, const struct ib_smp *smp)
{
	const struct softhca_mad_address to = {
		.lid = SOFTHCA_PERMISSIVE_LID,
		.switch_port = number,
	};

	if (number)
		send_from_switch(&to, smp);
	else
		softhca_mad_count(SOFTHCA_MAD_DROP_MALFORMED);
}

/* Take a returning SMP one hop back. */
static void route_back(struct ib_smp *smp)
{
	if (!smp->hop_ptr || (smp->hop_ptr == 1 && smp->dr_slid == IB_LID_PERMISSIVE))
		softhca_mad_count(SOFTHCA_MAD_DROP_UNEXPECTED);
	else if (--smp->hop_ptr)
		send_out_of(smp->return_path[smp->hop_ptr], smp);
	else
		send_to_lid(smp->dr_slid, smp);
}

/*
 * Take an SMP one hop on, and return false; or return true if it is for the
 * switch. It comes with a hop pointer of 0 if it was LID-routed this far.
 */
static bool route_directed(struct ib_smp *smp, u8 arrival_port)
{
	if (smp->hop_cnt >= IB_SMP_MAX_PATH_HOPS || smp->hop_ptr > smp->hop_cnt + 1) {
		softhca_mad_count(SOFTHCA_MAD_DROP_MALFORMED);
		return false;
	}
	if (ib_get_smp_direction(smp)) {
		route_back(smp);
		return false;
	}
	if (smp->hop_ptr > smp->hop_cnt)
		return true;

	if (smp->hop_ptr)
		smp->return_path[smp->hop_ptr] = arrival_port;

	if (++smp->hop_ptr <= smp->hop_cnt)
		send_out_of(smp->initial_path[smp->hop_ptr], smp);
	else if (smp->dr_dlid != IB_LID_PERMISSIVE)
		send_to_lid(smp->dr_dlid, smp);
	else
		return true;
	return false;
}

static void handle_smp(struct ib_smp *smp, u8 arrival_port,
		       const struct softhca_mad_address *from)
{
	bool directed = smp->mgmt_class == IB_MGMT_CLASS_SUBN_DIRECTED_ROUTE;
	struct softhca_port *port = &softhca_switch->port;
	const struct ib_mad *mad = (const void *)smp;
	struct ib_smp reply;

	if (directed && !route_directed(smp, arrival_port))
		return;

	if (smp->method == IB_MGMT_METHOD_TRAP && !directed) {
		softhca_sm_receive_trap(from, smp);
	} else if (!softhca_mad_wants_response(&mad->mad_hdr)) {
		if (!softhca_mad_match(port, from->lid, mad))
			softhca_mad_count(SOFTHCA_MAD_DROP_UNEXPECTED);
	} else if (softhca_sma_admits(port, from->lid, smp)) {
		softhca_sma_answer(port, arrival_port, smp, &reply);
		if (directed)
			route_back(&reply);
		else
			send_from_switch(from, &reply);
	}
}

static void handle_gmp(const struct ib_mad *mad, const struct softhca_mad_address *from)
{
	struct softhca_port *port = &softhca_switch->port;
	u8 mgmt_class = mad->mad_hdr.mgmt_class;
	struct ib_mad reply;

	if (softhca_mad_match(port, from->lid, mad))
		return;

	/* Whoever still asks an SA that has yielded will retry with the new one. */
	if (!softhca_mad_wants_response(&mad->mad_hdr) ||
	    (mgmt_class == IB_MGMT_CLASS_SUBN_ADM && !softhca_sm_is_master())) {
		softhca_mad_count(SOFTHCA_MAD_DROP_UNEXPECTED);
		return;
	}

	if (mgmt_class == IB_MGMT_CLASS_SUBN_ADM) {
		softhca_sa_receive(from, (const void *)mad);
		return;
	}

	if (mgmt_class == IB_MGMT_CLASS_PERF_MGMT) {
		softhca_pma_answer(port, mad, &reply);
	} else {
		reply = *mad;
		softhca_mad_make_response(&reply.mad_hdr, SOFTHCA_MAD_BAD_VERSION);
	}
	send_from_switch(from, &reply);
}

/* Check a GMP's P_Key as QP1 would, and find the one with which to reply. */
static bool admit_gmp(const struct softhca_packet *packet, struct softhca_mad_address *from)
{
	struct softhca_port *port = &softhca_switch->port;
	int index = softhca_port_find_pkey(port, packet->pkey);

	if (index < 0) {
		softhca_port_bad_pkey(port, packet);
		return false;
	}

	from->pkey = port->pkeys[index];
	from->qpn = packet->src_qp;
	from->global = packet->flags & SOFTHCA_PKT_GRH;
	from->gid = packet->grh.sgid;
	return true;
}

static void handle(struct softhca_packet *packet)
{
	struct softhca_mad_address from = { .lid = packet->slid, .sl = packet->sl };
	struct ib_mad *mad = packet->data;
	u8 mgmt_class = mad->mad_hdr.mgmt_class;

	softhca_mad_count(SOFTHCA_MAD_RECEIVED);

	if (softhca_mad_is_subnet_class(mgmt_class) != (packet->dest_qp == 0) ||
	    (from.lid == SOFTHCA_PERMISSIVE_LID &&
	     mgmt_class != IB_MGMT_CLASS_SUBN_DIRECTED_ROUTE))
		softhca_mad_count(SOFTHCA_MAD_DROP_MALFORMED);
	else if (packet->dest_qp == 0)
		handle_smp(packet->data, packet->ingress, &from);
	else if (admit_gmp(packet, &from))
		handle_gmp(mad, &from);
}

/* SMPs go first, so that a flood of GMPs does not keep an SM from its work. */
static struct softhca_packet *dequeue(void)
{
	struct softhca_packet *packet;

	spin_lock_irq(&inbox_lock);
	packet = list_first_entry_or_null(&inbox[list_empty(&inbox[0])], struct softhca_packet,
					  node);
	if (packet) {
		list_del(&packet->node);
		uncredited[packet->dest_qp] -= !packet->ops;
	}
	if (!list_empty(&inbox[0]) || !list_empty(&inbox[1]))
		queue_work(softhca_mad_wq, &inbox_work);
	spin_unlock_irq(&inbox_lock);
	return packet;
}

/* One packet a run, so that replies leave as fast as requests are taken in. */
static void run_inbox(struct work_struct *work)
{
	struct softhca_packet *packet = dequeue();

	if (!packet)
		return;

	softhca_subnet_lock();
	handle(packet);
	softhca_subnet_unlock();
	softhca_packet_free(packet);
}

static bool enqueue(struct softhca_packet *packet)
{
	unsigned long flags;
	bool room;

	spin_lock_irqsave(&inbox_lock, flags);
	room = packet->ops || uncredited[packet->dest_qp] < MAX_UNCREDITED;
	if (room) {
		uncredited[packet->dest_qp] += !packet->ops;
		list_add_tail(&packet->node, &inbox[packet->dest_qp]);
		queue_work(softhca_mad_wq, &inbox_work);
	}
	spin_unlock_irqrestore(&inbox_lock, flags);
	return room;
}

/*
 * The fabric has checked that what is for QP0 or QP1 is a MAD, and no datagram's
 * payload is borrowed. The Q_Key is checked at once, since it is what keeps
 * unprivileged senders out of the queue.
 */
void softhca_switch_port_receive(struct softhca_packet *packet)
{
	struct softhca_port *port = &softhca_switch->port;

	if (packet->dest_qp > 1) {
		softhca_mad_count(SOFTHCA_MAD_DROP_MALFORMED);
	} else if (packet->dest_qp == 1 && packet->qkey != IB_QP1_QKEY) {
		softhca_port_bad_qkey(port, packet);
	} else {
		if (enqueue(packet))
			return;

		softhca_mad_count(SOFTHCA_MAD_DROP_OVERLOAD);
		softhca_link_count(port->link, SOFTHCA_SIDE_NODE, SOFTHCA_LINK_VL15_DROPPED,
				   packet->dest_qp == 0);
	}
	softhca_packet_free(packet);
}

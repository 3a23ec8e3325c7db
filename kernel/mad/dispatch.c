// SPDX-License-Identifier: GPL-2.0
/* What ib_mad does for an HCA: directed routes (chapter 14.2.2), and finding a MAD's agent. */

#include "mad/agent.h"
#include "mad/dispatch.h"
#include "mad/sa.h"
#include "mad/sm.h"

static void send_to_lid(struct softhca_port *port, __be16 lid, const struct ib_smp *smp)
{
	softhca_mad_send(port, &(struct softhca_mad_address) { .lid = be16_to_cpu(lid) }, smp);
}

static void send_out_of(struct softhca_port *port, u8 number, const struct ib_smp *smp)
{
	const struct softhca_mad_address to = { .lid = SOFTHCA_PERMISSIVE_LID, .exit = number };

	softhca_mad_send(port, &to, smp);
}

/* Take a returning SMP one hop back. */
static void route_back(struct softhca_port *port, struct ib_smp *smp)
{
	if (!smp->hop_ptr || (smp->hop_ptr == 1 && smp->dr_slid == IB_LID_PERMISSIVE))
		softhca_mad_count(softhca_manager_of(port), SOFTHCA_MAD_DROP_UNEXPECTED);
	else if (--smp->hop_ptr)
		send_out_of(port, smp->return_path[smp->hop_ptr], smp);
	else
		send_to_lid(port, smp->dr_slid, smp);
}

/* Whether a directed route ends at the node that has it now. */
static bool has_arrived(struct ib_smp *smp)
{
	return !ib_get_smp_direction(smp) &&
	       (smp->hop_ptr > smp->hop_cnt ||
		(smp->hop_ptr == smp->hop_cnt && smp->dr_dlid == IB_LID_PERMISSIVE));
}

/*
 * Take an SMP one hop on, and return false; or return true if it is for this
 * node. It comes with a hop pointer of 0 if it was LID-routed this far.
 */
static bool route_directed(struct softhca_port *port, struct ib_smp *smp, u8 arrival_port)
{
	bool arrived = has_arrived(smp);

	if (smp->hop_cnt >= IB_SMP_MAX_PATH_HOPS || smp->hop_ptr > smp->hop_cnt + 1 ||
	    (!arrived && !softhca_is_switch(port->node))) {
		softhca_mad_count(softhca_manager_of(port), SOFTHCA_MAD_DROP_MALFORMED);
		return false;
	}
	if (ib_get_smp_direction(smp)) {
		route_back(port, smp);
		return false;
	}
	if (smp->hop_ptr > smp->hop_cnt)
		return true;

	if (smp->hop_ptr)
		smp->return_path[smp->hop_ptr] = arrival_port;
	if (++smp->hop_ptr <= smp->hop_cnt)
		send_out_of(port, smp->initial_path[smp->hop_ptr], smp);
	else if (!arrived)
		send_to_lid(port, smp->dr_dlid, smp);
	return arrived;
}

static void handle_smp(struct softhca_port *port, struct ib_smp *smp, u8 arrival_port,
		       const struct softhca_mad_address *from)
{
	bool directed = smp->mgmt_class == IB_MGMT_CLASS_SUBN_DIRECTED_ROUTE;
	struct softhca_manager *manager = softhca_manager_of(port);
	const struct ib_mad *mad = (const void *)smp;
	struct ib_smp reply;

	if (directed && !route_directed(port, smp, arrival_port))
		return;

	if (smp->method == IB_MGMT_METHOD_TRAP && !directed && port->node == manager->sm.home) {
		softhca_sm_receive_trap(manager, from, smp);
	} else if (!softhca_mad_wants_response(&mad->mad_hdr)) {
		if (!softhca_mad_match(port, from->lid, mad))
			softhca_mad_count(manager, SOFTHCA_MAD_DROP_UNEXPECTED);
	} else if (softhca_sma_admits(port, from->lid, smp)) {
		softhca_sma_answer(port, arrival_port, smp, &reply);
		if (directed)
			route_back(port, &reply);
		else
			softhca_mad_send(port, from, &reply);
	}
}

static void handle_gmp(struct softhca_port *port, const struct ib_mad *mad,
		       const struct softhca_mad_address *from)
{
	struct softhca_manager *manager = softhca_manager_of(port);
	bool is_sa = manager->sm.master && port->node == manager->sm.home;
	u8 mgmt_class = mad->mad_hdr.mgmt_class;
	struct ib_mad reply;

	if (softhca_mad_match(port, from->lid, mad))
		return;

	/* Whoever still asks an SA that has yielded will retry with the new one. */
	if (!softhca_mad_wants_response(&mad->mad_hdr) ||
	    (mgmt_class == IB_MGMT_CLASS_SUBN_ADM && !is_sa)) {
		softhca_mad_count(manager, SOFTHCA_MAD_DROP_UNEXPECTED);
		return;
	}
	if (mgmt_class == IB_MGMT_CLASS_SUBN_ADM) {
		softhca_sa_receive(manager, from, (const void *)mad);
		return;
	}

	if (mgmt_class == IB_MGMT_CLASS_PERF_MGMT) {
		softhca_pma_answer(port, mad, &reply);
	} else {
		reply = *mad;
		softhca_mad_make_response(manager, &reply.mad_hdr, SOFTHCA_MAD_BAD_VERSION);
	}
	softhca_mad_send(port, from, &reply);
}

/* Check a GMP's P_Key as QP1 would, and find the one with which to reply. */
static bool admit_gmp(struct softhca_port *port, const struct softhca_packet *packet,
		      struct softhca_mad_address *from)
{
	int index = softhca_port_find_pkey(port, packet->hdr.pkey);

	if (index < 0) {
		softhca_port_violation(port, SOFTHCA_BAD_PKEY, packet);
		return false;
	}
	from->pkey = port->pkeys[index];
	from->qpn = packet->hdr.src_qp;
	from->global = packet->hdr.flags & SOFTHCA_PKT_GRH;
	from->gid = packet->hdr.grh.sgid;
	return true;
}

void softhca_mad_dispatch(struct softhca_packet *packet)
{
	struct softhca_mad_address from = { .lid = packet->hdr.slid, .sl = packet->hdr.sl };
	struct softhca_port *port = packet->place.port;
	struct softhca_manager *manager = softhca_manager_of(port);
	struct ib_mad *mad = packet->data;
	u8 mgmt_class = mad->mad_hdr.mgmt_class;

	softhca_mad_count(manager, SOFTHCA_MAD_RECEIVED);
	if (softhca_mad_is_subnet_class(mgmt_class) != (packet->hdr.dest_qp == 0) ||
	    (from.lid == SOFTHCA_PERMISSIVE_LID &&
	     mgmt_class != IB_MGMT_CLASS_SUBN_DIRECTED_ROUTE))
		softhca_mad_count(manager, SOFTHCA_MAD_DROP_MALFORMED);
	else if (packet->hdr.dest_qp == 0)
		handle_smp(port, packet->data, packet->place.ingress, &from);
	else if (admit_gmp(port, packet, &from))
		handle_gmp(port, mad, &from);
}

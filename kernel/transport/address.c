// SPDX-License-Identifier: GPL-2.0
/* Addressing packets on their way out, and finding their QP on the way in. */

#include <rdma/ib_mad.h>

#include "fabric/forward.h"
#include "objects/mcast.h"
#include "timing/timing.h"
#include "transport/trace.h"
#include "transport/transport.h"

/* Gives a copy to each QP of @port that is attached, and leaves @packet to the caller. */
static void deliver_multicast(struct softhca_hca *hca, struct softhca_port *port,
			      struct softhca_packet *packet, struct softhca_run *run)
{
	struct softhca_mcast_member *member;
	struct softhca_mcast_group *group;
	struct softhca_packet *copy;

	if (!(packet->hdr.flags & SOFTHCA_PKT_GRH) || packet->hdr.dest_qp != SOFTHCA_MULTICAST_QPN ||
	    packet->hdr.service != SOFTHCA_SERVICE_UD)
		return;
	group = softhca_mcast_find(hca, &packet->hdr.grh.dgid);
	if (!group)
		return;

	list_for_each_entry_rcu(member, &group->members, node) {
		if (READ_ONCE(member->qp->port) != port)
			continue;
		copy = softhca_packet_copy(packet, GFP_NOWAIT);
		if (!IS_ERR(copy) && softhca_deliver(member->qp, copy, run))
			continue;
		softhca_count(hca, SOFTHCA_COUNT_DROP_NO_MEMORY);
		if (!IS_ERR(copy))
			softhca_packet_free(copy, run);
	}
}

static bool deliver_unicast(struct softhca_port *port, struct softhca_packet *packet,
			    struct softhca_run *run)
{
	struct softhca_hca *hca = port->node->owner;
	u32 number = packet->hdr.dest_qp;
	struct softhca_qp *qp;

	if (packet->hdr.flags & SOFTHCA_PKT_GRH && !softhca_port_has_gid(port, &packet->hdr.grh.dgid)) {
		softhca_count(hca, SOFTHCA_COUNT_DROP_INVALID);
		return false;
	}

	if (unlikely(number <= 1))
		qp = softhca_qp_find(hca, softhca_special_qp_number(port->number, number));
	else
		qp = number <= SOFTHCA_LAST_NUMBER ? softhca_qp_find(hca, number) : NULL;
	if (likely(qp && softhca_deliver(qp, packet, run)))
		return true;
	softhca_count(hca, qp && !softhca_is_detached(qp) ? SOFTHCA_COUNT_DROP_NO_MEMORY :
							    SOFTHCA_COUNT_DROP_NO_QP);
	return false;
}

void softhca_engine_receive(struct softhca_port *port, struct softhca_packet *packet,
			    struct softhca_run *run)
{
	bool taken = false;

	rcu_read_lock();
	if (unlikely(softhca_is_multicast(packet->hdr.dlid)))
		deliver_multicast(port->node->owner, port, packet, run);
	else
		taken = deliver_unicast(port, packet, run);
	rcu_read_unlock();

	if (!taken)
		softhca_packet_free(packet, run);
}

static __always_inline void address(struct softhca_qp *qp, struct softhca_packet *packet,
				    const struct softhca_av *av)
{
	packet->hdr.slid = softhca_port_lid(qp->port, av->src_path_bits);
	packet->hdr.dlid = av->dlid;
	packet->hdr.sl = av->sl & 0xf;
	packet->hdr.service = qp->service;
	packet->hints.origin = (struct softhca_origin){
		.qp = qp->number,
		.user = qp->owner ? qp->uid : INVALID_UID,
		.known = true,
	};

	if (av->is_global)
		softhca_av_set_grh(av, qp->port, packet);
	if (unlikely(READ_ONCE(qp->port->egress)) && av->static_rate)
		softhca_timing_pace(qp->port, packet, av->static_rate,
				    &qp->paced[softhca_is_response(&packet->hdr)]);
}

bool softhca_send_to_peer(struct softhca_qp *qp, struct softhca_packet *packet,
			  struct softhca_run *run)
{
	packet->hints.mtu = qp->mtu;
	packet->hdr.pkey = softhca_qp_pkey(qp);
	packet->hdr.dest_qp = qp->attr.dest_qp_num;
	if (unlikely(qp->attr.path_mig_state != IB_MIG_MIGRATED))
		packet->hdr.flags |= SOFTHCA_PKT_ARMED;
	address(qp, packet, &qp->av);
	trace_softhca_packet_out(qp, packet);
	return softhca_fabric_send(qp->port, packet, run);
}

void softhca_send_datagram(struct softhca_qp *qp, struct softhca_packet *packet,
			   const struct softhca_send_ud *ud, struct softhca_run *run)
{
	struct softhca_port *port = qp->port;
	struct softhca_headers *hdr = &packet->hdr;

	hdr->pkey = qp->type == IB_QPT_GSI ? softhca_port_pkey(port, ud->pkey_index) :
					     softhca_qp_pkey(qp);
	hdr->dest_qp = ud->qp_num & SOFTHCA_MULTICAST_QPN;
	hdr->src_qp = qp->ibqp->qp_num;
	hdr->qkey = softhca_qp_qkey(qp, ud);
	address(qp, packet, &ud->av);
	if (qp->type == IB_QPT_SMI) {
		hdr->vl = SOFTHCA_MANAGEMENT_VL;
		hdr->pkey = IB_DEFAULT_PKEY_FULL;
		if (hdr->dlid == SOFTHCA_PERMISSIVE_LID)
			hdr->slid = SOFTHCA_PERMISSIVE_LID;
	}
	trace_softhca_packet_out(qp, packet);

	/* A switch sends nothing back the way it came. */
	if (softhca_is_multicast(hdr->dlid)) {
		packet->place.ingress = port->number;
		rcu_read_lock();
		deliver_multicast(qp->hca, port, packet, run);
		rcu_read_unlock();
	}
	softhca_fabric_send(port, packet, run);
}

static bool pkey_fits(struct softhca_qp *qp, const struct softhca_packet *packet)
{
	if (unlikely(qp->type == IB_QPT_GSI))
		return softhca_port_find_pkey(qp->port, packet->hdr.pkey) >= 0;
	return softhca_pkey_match(packet->hdr.pkey, softhca_qp_pkey(qp));
}

/* A wire would not tell who sent it, but no user may speak in another's connection. */
static bool is_intruder(const struct softhca_qp *qp, const struct softhca_origin *origin)
{
	return unlikely(origin->qp != qp->attr.dest_qp_num) && origin->known &&
	       !uid_eq(origin->user, qp->uid);
}

/* Whether a packet is of the QP's kind, and came the QP's way. */
static bool is_meant_for(struct softhca_qp *qp, const struct softhca_packet *packet)
{
	if (unlikely(packet->hdr.service != qp->service ||
		     softhca_packet_is_smp(packet) != (qp->type == IB_QPT_SMI)))
		return false;
	if (qp->service == SOFTHCA_SERVICE_UD)
		return packet->place.ingress == qp->port->number;

	if (is_intruder(qp, &packet->hints.origin) ||
	    (unlikely(qp->attr.path_mig_state) && !softhca_follow_migration(qp, packet)))
		return false;
	return packet->place.ingress == qp->port->number && packet->hdr.slid == qp->av.dlid;
}

bool softhca_qp_admits(struct softhca_qp *qp, const struct softhca_packet *packet)
{
	enum softhca_counter refusal;

	if (unlikely(!softhca_qp_receives(qp))) {
		refusal = SOFTHCA_COUNT_DROP_NO_QP;
	} else if (unlikely(!is_meant_for(qp, packet))) {
		refusal = SOFTHCA_COUNT_DROP_INVALID;
	} else if (unlikely(qp->type == IB_QPT_SMI)) {
		return true;
	} else if (unlikely(!pkey_fits(qp, packet))) {
		softhca_port_violation(qp->port, SOFTHCA_BAD_PKEY, packet);
		refusal = SOFTHCA_COUNT_DROP_BAD_PKEY;
	} else if (qp->service == SOFTHCA_SERVICE_UD && packet->hdr.qkey != qp->attr.qkey) {
		softhca_port_violation(qp->port, SOFTHCA_BAD_QKEY, packet);
		refusal = SOFTHCA_COUNT_DROP_BAD_QKEY;
	} else {
		if (unlikely(qp->attr.path_mig_state))
			softhca_follow_rearming(qp, packet);
		return true;
	}
	softhca_count(qp->hca, refusal);
	return false;
}

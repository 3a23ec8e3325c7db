// SPDX-License-Identifier: GPL-2.0
/* Addressing packets on their way out, and finding their QP on the way in. */

#include <rdma/ib_mad.h>

#include "objects/mcast.h"
#include "transport/trace.h"
#include "transport/transport.h"

#define MANAGEMENT_VL 15
#define PERMISSIVE_LID 0xffff

static bool is_multicast(const struct softhca_packet *packet)
{
	return packet->dlid >= be16_to_cpu(IB_MULTICAST_LID_BASE) &&
	       packet->dlid != PERMISSIVE_LID;
}

/* Gives each attached QP a copy, and leaves @packet to the caller. */
static void deliver_multicast(struct softhca_hca *hca, struct softhca_packet *packet,
			      struct softhca_run *run)
{
	struct softhca_mcast_member *member;
	struct softhca_mcast_group *group;
	struct softhca_packet *copy;

	if (!(packet->flags & SOFTHCA_PKT_GRH) || packet->dest_qp != SOFTHCA_MULTICAST_QPN)
		return;
	group = softhca_mcast_find(hca, &packet->grh.dgid);
	if (!group)
		return;

	list_for_each_entry_rcu(member, &group->members, node) {
		copy = softhca_packet_clone(packet, GFP_NOWAIT);
		if (copy && softhca_deliver(member->qp, copy, run))
			continue;
		softhca_count(hca, SOFTHCA_COUNT_DROP_NO_MEMORY);
		if (copy)
			softhca_packet_free(copy);
	}
}

void softhca_engine_receive(void *owner, struct softhca_packet *packet,
			    struct softhca_run *run)
{
	struct softhca_hca *hca = owner;
	struct softhca_qp *qp;

	if (unlikely(is_multicast(packet))) {
		deliver_multicast(hca, packet, run);
	} else if (packet->flags & SOFTHCA_PKT_GRH &&
		   !softhca_hca_has_gid(hca, &packet->grh.dgid)) {
		softhca_count(hca, SOFTHCA_COUNT_DROP_INVALID);
	} else {
		qp = softhca_qp_find(hca, packet->dest_qp);
		if (likely(qp && softhca_deliver(qp, packet, run)))
			return;
		softhca_count(hca, qp && !softhca_is_detached(qp) ?
				   SOFTHCA_COUNT_DROP_NO_MEMORY : SOFTHCA_COUNT_DROP_NO_QP);
	}
	softhca_packet_return(packet, run);
}

static void address(struct softhca_qp *qp, struct softhca_packet *packet,
		    const struct softhca_av *av)
{
	struct softhca_port *port = qp->hca->port;

	packet->slid = softhca_port_lid(port, av->src_path_bits);
	packet->dlid = av->dlid;
	packet->sl = av->sl & 0xf;
	packet->service = qp->service;
	packet->src_qp = qp->number;
	if (av->is_global) {
		union ib_gid sgid = {}, dgid;

		softhca_port_gid(port, av->sgid_index, &sgid);
		memcpy(&dgid, av->dgid, sizeof(dgid));
		softhca_packet_set_grh(packet, &sgid, &dgid, av->flow_label & IB_GRH_FLOWLABEL_MASK,
				       av->traffic_class, av->hop_limit);
	}
}

void softhca_send_to_peer(struct softhca_qp *qp, struct softhca_packet *packet,
			  struct softhca_run *run)
{
	packet->mtu = qp->mtu;
	packet->pkey = softhca_qp_pkey(qp);
	packet->dest_qp = qp->attr.dest_qp_num;
	address(qp, packet, &qp->av);
	trace_softhca_packet_out(qp, packet);
	softhca_fabric_send(qp->hca->port, packet, run);
}

void softhca_send_datagram(struct softhca_qp *qp, struct softhca_packet *packet,
			   const struct softhca_send_ud *ud, struct softhca_run *run)
{
	struct softhca_port *port = qp->hca->port;

	packet->mtu = softhca_port_mtu(port);
	packet->pkey = qp->type == IB_QPT_GSI ? softhca_port_pkey(port, ud->pkey_index) :
						softhca_qp_pkey(qp);
	packet->dest_qp = ud->qp_num & SOFTHCA_MULTICAST_QPN;
	/* A controlled Q_Key cannot be named: it stands for the QP's own. */
	packet->qkey = ud->qkey & IB_QP_SET_QKEY ? qp->attr.qkey : ud->qkey;
	address(qp, packet, &ud->av);
	if (qp->type == IB_QPT_SMI) {
		packet->vl = MANAGEMENT_VL;
		packet->pkey = IB_DEFAULT_PKEY_FULL;
		if (packet->dlid == PERMISSIVE_LID)
			packet->slid = PERMISSIVE_LID;
	}
	trace_softhca_packet_out(qp, packet);

	/* The switch sends nothing back the way it came. */
	if (is_multicast(packet)) {
		rcu_read_lock();
		deliver_multicast(qp->hca, packet, run);
		rcu_read_unlock();
	}
	softhca_fabric_send(port, packet, run);
}

static bool pkey_fits(struct softhca_qp *qp, const struct softhca_packet *packet)
{
	if (unlikely(qp->type == IB_QPT_GSI))
		return softhca_port_find_pkey(qp->hca->port, packet->pkey) >= 0;
	return softhca_pkey_match(packet->pkey, softhca_qp_pkey(qp));
}

/* A wire would not tell who sent it, but no user may speak in another's connection. */
static bool is_intruder(struct softhca_qp *qp, const struct softhca_packet *packet)
{
	struct softhca_qp *sender = NULL;
	struct softhca_hca *hca;
	bool intruder;

	if (likely(packet->src_qp == qp->attr.dest_qp_num))
		return false;

	rcu_read_lock();
	hca = softhca_fabric_find(qp->hca->port, packet->slid);
	if (hca)
		sender = softhca_qp_find(hca, packet->src_qp);
	intruder = !sender || !sender->owner || !uid_eq(sender->uid, qp->uid);
	rcu_read_unlock();
	return intruder;
}

bool softhca_qp_admits(struct softhca_qp *qp, const struct softhca_packet *packet)
{
	bool datagram = qp->service == SOFTHCA_SERVICE_UD;
	enum softhca_counter refusal;

	if (unlikely(!softhca_qp_receives(qp))) {
		refusal = SOFTHCA_COUNT_DROP_NO_QP;
	} else if (unlikely(packet->service != qp->service ||
			    (packet->vl == MANAGEMENT_VL) != (qp->type == IB_QPT_SMI) ||
			    (!datagram &&
			     (packet->slid != qp->av.dlid || is_intruder(qp, packet))))) {
		refusal = SOFTHCA_COUNT_DROP_INVALID;
	} else if (unlikely(qp->type == IB_QPT_SMI)) {
		return true;
	} else if (unlikely(!pkey_fits(qp, packet))) {
		softhca_port_bad_pkey(qp->hca->port, packet);
		refusal = SOFTHCA_COUNT_DROP_BAD_PKEY;
	} else if (datagram && packet->qkey != qp->attr.qkey) {
		softhca_port_bad_qkey(qp->hca->port, packet);
		refusal = SOFTHCA_COUNT_DROP_BAD_QKEY;
	} else {
		return true;
	}
	softhca_count(qp->hca, refusal);
	return false;
}

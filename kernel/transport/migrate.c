// SPDX-License-Identifier: GPL-2.0
/*
 * Automatic path migration (chapter 17.2.8). A QP that has an alternate path and is told to
 * rearm sends with MigReq clear. It is armed once its peer does the same. An armed QP
 * migrates when its retries are spent, when told to, or when its peer sets MigReq again.
 */

#include "direct/direct.h"
#include "transport/transport.h"

void softhca_engine_migrate(struct softhca_qp *qp)
{
	struct ib_qp_attr *attr = &qp->attr;

	softhca_direct_close(qp);
	qp->av = qp->alt_av;
	attr->ah_attr = attr->alt_ah_attr;
	attr->pkey_index = attr->alt_pkey_index;
	attr->timeout = attr->alt_timeout;
	attr->path_mig_state = IB_MIG_MIGRATED;
	softhca_qp_set_port(qp, attr->alt_port_num);
	softhca_direct_open(qp);

	/* Whatever is not acknowledged may be lost on the old path. */
	qp->req.retries = 0;
	qp->resp.nak_sent = false;
	softhca_kick(qp, SOFTHCA_EVENT_MIGRATED | SOFTHCA_EVENT_RESEND, NULL);
}

static bool came_by_alternate_path(const struct softhca_qp *qp, const struct softhca_packet *packet)
{
	const struct softhca_av *av = &qp->alt_av;

	return packet->place.ingress == qp->attr.alt_port_num && packet->hdr.slid == av->dlid &&
	       (!av->is_global || (packet->hdr.flags & SOFTHCA_PKT_GRH &&
				   !memcmp(&packet->hdr.grh.sgid, av->dgid, sizeof(av->dgid))));
}

bool softhca_follow_migration(struct softhca_qp *qp, const struct softhca_packet *packet)
{
	if (qp->attr.path_mig_state != IB_MIG_ARMED || packet->hdr.flags & SOFTHCA_PKT_ARMED)
		return true;
	if (came_by_alternate_path(qp, packet)) {
		softhca_engine_migrate(qp);
		return true;
	}
	/* One event for each arming, however many such packets come. */
	if (!qp->resp.migration_refused)
		softhca_qp_raise(qp, IB_EVENT_PATH_MIG_ERR);
	qp->resp.migration_refused = true;
	return false;
}

void softhca_follow_rearming(struct softhca_qp *qp, const struct softhca_packet *packet)
{
	if (qp->attr.path_mig_state == IB_MIG_REARM && packet->hdr.flags & SOFTHCA_PKT_ARMED) {
		WRITE_ONCE(qp->attr.path_mig_state, IB_MIG_ARMED);
		qp->resp.migration_refused = false;
	}
}

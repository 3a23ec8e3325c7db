// SPDX-License-Identifier: GPL-2.0
/* What senders report of their direct requests, in the headers of their send queues. */

#include "direct/direct.h"
#include "direct/traffic.h"
#include "fabric/path.h"

#define REFUSAL_BIT(id, value, text) BIT(value) |
#define KNOWN_REFUSALS (SOFTHCA_REFUSAL_LIST(REFUSAL_BIT) 0)

static void read_counters(struct softhca_qp *qp, struct softhca_lane_counters *now)
{
	const struct softhca_lane_counters *shared = &softhca_sq_header(qp)->counters;

	now->requests = READ_ONCE(shared->requests);
	now->bytes_sent = READ_ONCE(shared->bytes_sent);
	now->bytes_fetched = READ_ONCE(shared->bytes_fetched);
	now->more_packets_sent = READ_ONCE(shared->more_packets_sent);
	now->more_packets_fetched = READ_ONCE(shared->more_packets_fetched);
}

void softhca_traffic_collect(struct softhca_qp *from, struct softhca_qp *to)
{
	struct softhca_lane_counters now, *then = &from->direct.collected;
	u64 requests, sent, fetched;

	read_counters(from, &now);
	requests = now.requests - then->requests;
	sent = now.bytes_sent - then->bytes_sent;
	fetched = now.bytes_fetched - then->bytes_fetched;

	softhca_count_add(from->hca, SOFTHCA_COUNT_DIRECT_REQUESTS, requests);
	softhca_count_add(from->hca, SOFTHCA_COUNT_DIRECT_BYTES, sent + fetched);
	softhca_path_account(from->port, from->av.dlid,
			     requests + now.more_packets_sent - then->more_packets_sent, sent);
	softhca_path_account(to->port, to->av.dlid,
			     requests + now.more_packets_fetched - then->more_packets_fetched,
			     fetched);
	*then = now;
}

void softhca_direct_status(struct softhca_qp *qp, struct softhca_lane_status *status)
{
	u32 detour;

	*status = (struct softhca_lane_status){ .refusal = READ_ONCE(qp->direct.refusal) };
	if (!qp->direct.cred)
		return;
	read_counters(qp, &status->counters);

	/* Where the kernel has nothing against a lane, only the sender knows if it is used. */
	detour = READ_ONCE(softhca_sq_header(qp)->detour);
	if (status->refusal <= SOFTHCA_REFUSAL_NOT_ASKED && detour && detour < BITS_PER_LONG &&
	    KNOWN_REFUSALS & BIT(detour))
		status->refusal = detour;
}

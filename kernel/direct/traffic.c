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

/* What the QP has done on any of its lanes since the last call. */
static void take_news(struct softhca_qp *qp, struct softhca_lane_counters *news)
{
	struct softhca_lane_counters now, *then = &qp->direct.collected;

	spin_lock(&qp->direct.lock);
	read_counters(qp, &now);
	news->requests = now.requests - then->requests;
	news->bytes_sent = now.bytes_sent - then->bytes_sent;
	news->bytes_fetched = now.bytes_fetched - then->bytes_fetched;
	news->more_packets_sent = now.more_packets_sent - then->more_packets_sent;
	news->more_packets_fetched = now.more_packets_fetched - then->more_packets_fetched;
	*then = now;
	spin_unlock(&qp->direct.lock);
}

static struct softhca_lane_tally read_tally(const struct softhca_lane *lane)
{
	struct softhca_lane_tally *shared = softhca_ring_entry(lane->from->direct.tallies, lane->index);

	return (struct softhca_lane_tally){ READ_ONCE(shared->datagrams), READ_ONCE(shared->bytes) };
}

int softhca_traffic_prepare(struct softhca_lane *lane)
{
	struct softhca_qp *qp = lane->from;
	struct softhca_ring *tallies;

	lockdep_assert_held(&qp->lock);

	if (!softhca_lane_is_datagram(lane))
		return 0;
	if (!qp->direct.tallies) {
		/* A program must not run out of locked memory because it took the direct path. */
		tallies = softhca_ring_create(NULL, 0, SOFTHCA_QP_LANES, sizeof(lane->collected));
		if (!tallies || softhca_ring_offer(tallies, qp->owner)) {
			softhca_ring_destroy(tallies);
			return -ENOMEM;
		}
		qp->direct.tallies = tallies;
	}
	lane->collected = read_tally(lane);
	return 0;
}

static void collect_datagrams(struct softhca_lane *lane)
{
	u32 headers = SOFTHCA_DETH_BYTES + (lane->av.is_global ? SOFTHCA_GRH_BYTES : 0);
	struct softhca_lane_tally now = read_tally(lane);
	u64 count = now.datagrams - lane->collected.datagrams;

	softhca_path_account(lane->from->port, lane->av.dlid, count,
			     now.bytes - lane->collected.bytes + count * headers);
	lane->collected = now;
}

void softhca_traffic_collect(struct softhca_lane *lane)
{
	struct softhca_qp *from = lane->from, *to = lane->to;
	struct softhca_lane_counters news;

	lockdep_assert_held(&lane->use_lock);

	take_news(from, &news);
	softhca_count_add(from->hca, SOFTHCA_COUNT_DIRECT_REQUESTS, news.requests);
	softhca_count_add(from->hca, SOFTHCA_COUNT_DIRECT_BYTES, news.bytes_sent + news.bytes_fetched);
	if (softhca_lane_is_datagram(lane)) {
		collect_datagrams(lane);
		return;
	}

	/* All lanes of a connected QP have the same route. */
	softhca_path_account(from->port, from->av.dlid, news.requests + news.more_packets_sent,
			     news.bytes_sent);
	if (softhca_qp_is_reliable(from))
		softhca_path_account(to->port, to->av.dlid,
				     news.requests + news.more_packets_fetched, news.bytes_fetched);
}

void softhca_direct_status(struct softhca_qp *qp, struct softhca_lane_status *status)
{
	u32 detour;

	*status = (struct softhca_lane_status){ .refusal = READ_ONCE(qp->direct.refusal) };
	if (!qp->direct.creator.cred)
		return;
	read_counters(qp, &status->counters);

	/* Where the kernel has nothing against a lane, only the sender knows if it is used. */
	detour = READ_ONCE(softhca_sq_header(qp)->detour);
	/* The last try, or revocation, may have been about another of its lanes. */
	if (softhca_most_lanes(qp) > 1 && softhca_direct_has_lanes(qp) &&
	    detour != SOFTHCA_REFUSAL_NOT_ASKED)
		status->refusal = SOFTHCA_REFUSAL_NONE;
	if (status->refusal <= SOFTHCA_REFUSAL_NOT_ASKED && detour && detour < BITS_PER_LONG &&
	    KNOWN_REFUSALS & BIT(detour))
		status->refusal = detour;
}

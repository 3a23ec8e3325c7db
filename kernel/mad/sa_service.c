// SPDX-License-Identifier: GPL-2.0
/* Choosing the MTU, rate and packet lifetime of a path or a multicast group. */

#include "mad/sa.h"

#define SELECTOR_SHIFT 6
#define VALUE_MASK 0x3f

/* In the unit of softhca_port_rate(). The encodings are in no order. */
static const u16 rates[] = {
	[IB_RATE_2_5_GBPS] = 5,	  [IB_RATE_5_GBPS] = 10,    [IB_RATE_10_GBPS] = 20,
	[IB_RATE_14_GBPS] = 28,	  [IB_RATE_20_GBPS] = 40,   [IB_RATE_25_GBPS] = 50,
	[IB_RATE_28_GBPS] = 56,	  [IB_RATE_30_GBPS] = 60,   [IB_RATE_40_GBPS] = 80,
	[IB_RATE_50_GBPS] = 100,  [IB_RATE_56_GBPS] = 112,  [IB_RATE_60_GBPS] = 120,
	[IB_RATE_80_GBPS] = 160,  [IB_RATE_100_GBPS] = 200, [IB_RATE_112_GBPS] = 224,
	[IB_RATE_120_GBPS] = 240, [IB_RATE_168_GBPS] = 336, [IB_RATE_200_GBPS] = 400,
	[IB_RATE_300_GBPS] = 600, [IB_RATE_400_GBPS] = 800, [IB_RATE_600_GBPS] = 1200,
};

/* A number that grows with the quantity that @byte encodes; 0 if it is invalid. */
static unsigned int magnitude(enum softhca_sa_quantity quantity, u8 byte)
{
	u8 value = byte & VALUE_MASK;

	switch (quantity) {
	case SOFTHCA_SA_MTU:
		return value <= IB_MTU_4096 ? value : 0;
	case SOFTHCA_SA_RATE:
		return value < ARRAY_SIZE(rates) ? rates[value] : 0;
	default:
		return value + 1;
	}
}

static u8 exactly(u8 value)
{
	return IB_SA_EQ << SELECTOR_SHIFT | value;
}

/* Lower one quantity to at most @limit. Fails if no encoding is that low. */
static bool lower(struct softhca_sa_service *service, enum softhca_sa_quantity quantity,
		  unsigned int limit)
{
	unsigned int best = 0;
	u8 value;

	if (magnitude(quantity, service->value[quantity]) <= limit)
		return true;

	for (value = 0; value <= VALUE_MASK; value++) {
		unsigned int candidate = magnitude(quantity, value);

		if (candidate > best && candidate <= limit) {
			best = candidate;
			service->value[quantity] = exactly(value);
		}
	}
	return best;
}

void softhca_sa_service_init(struct softhca_sa_service *service)
{
	service->value[SOFTHCA_SA_MTU] = exactly(IB_MTU_4096);
	service->value[SOFTHCA_SA_RATE] = exactly(IB_RATE_600_GBPS);
	service->value[SOFTHCA_SA_LIFETIME] = exactly(SOFTHCA_PACKET_LIFETIME);
}

void softhca_sa_service_limit(struct softhca_sa_service *service,
			      const struct softhca_port *port)
{
	const struct softhca_port *peer = softhca_port_peer(port) ?: port;

	lower(service, SOFTHCA_SA_MTU, min(port->link.mtu, peer->link.mtu));
	lower(service, SOFTHCA_SA_RATE, softhca_port_rate(port));
}

static bool select_one(struct softhca_sa_service *service, enum softhca_sa_quantity quantity,
		       u8 wanted)
{
	unsigned int have = magnitude(quantity, service->value[quantity]);
	unsigned int bound = magnitude(quantity, wanted);

	switch (wanted >> SELECTOR_SHIFT) {
	case IB_SA_GT:
		return have > bound;
	case IB_SA_LT:
		return bound && lower(service, quantity, bound - 1);
	case IB_SA_EQ:
		return have >= bound && lower(service, quantity, bound);
	default:
		return true;
	}
}

bool softhca_sa_service_select(struct softhca_sa_service *service,
			       const struct softhca_sa_service *wanted)
{
	enum softhca_sa_quantity quantity;

	for (quantity = 0; quantity < SOFTHCA_SA_QUANTITIES; quantity++) {
		if (!select_one(service, quantity, wanted->value[quantity]))
			return false;
	}
	return true;
}

u8 softhca_sa_wanted(const struct softhca_sa_query *query, ib_sa_comp_mask components,
		     u8 wanted)
{
	return (query->mask & components) == components ? wanted : IB_SA_BEST << SELECTOR_SHIFT;
}

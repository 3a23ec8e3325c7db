// SPDX-License-Identifier: GPL-2.0
/* The performance management agent: a view of the link counters that can be reset. */

#include <rdma/ib_pma.h>

#include "fabric/link.h"
#include "mad/agent.h"

#define PMA_CLASS_VERSION 1
#define ALL_PORTS 0xff
#define PORT_RCV_ERROR_DETAILS cpu_to_be16(0x0015)
#define PORT_XMIT_DISCARD_DETAILS cpu_to_be16(0x0016)

enum pma_counter {
	LINK_DOWNED,
	RCV_ERRORS,
	RELAY_ERRORS,
	XMIT_DISCARDS,
	VL15_DROPPED,
	XMIT_WORDS,
	RCV_WORDS,
	XMIT_PACKETS,
	RCV_PACKETS,
	XMIT_UNICAST,
	RCV_UNICAST,
	XMIT_MULTICAST,
	RCV_MULTICAST,
	PHYSICAL_ERRORS,
	MALFORMED_PACKETS,
	DLID_MAPPING_ERRORS,
	VL_MAPPING_ERRORS,
	LOOPING_ERRORS,
	INACTIVE_DISCARDS,
	MTU_DISCARDS,
	PMA_COUNTERS
};

/* Where an attribute shows a counter, and the bit of CounterSelect that resets it. */
struct pma_field {
	u8 counter;
	u8 offset;
	u8 size;
	u8 select_bit;
};

#define FIELD(type, member, counter, bit) \
	{ counter, offsetof(struct type, member), sizeof_field(struct type, member), bit }
#define BASIC(member, counter, bit) FIELD(ib_pma_portcounters, member, counter, bit)
#define EXTENDED(member, counter, bit) FIELD(ib_pma_portcounters_ext, member, counter, bit)
/* The details are 16-bit counters, in the order of their bits. */
#define DETAIL(counter, bit) { counter, 4 + 2 * (bit), 2, bit }

static const struct pma_field basic_fields[] = {
	BASIC(link_downed_counter, LINK_DOWNED, 2),
	BASIC(port_rcv_errors, RCV_ERRORS, 3),
	BASIC(port_rcv_switch_relay_errors, RELAY_ERRORS, 5),
	BASIC(port_xmit_discards, XMIT_DISCARDS, 6),
	BASIC(vl15_dropped, VL15_DROPPED, 11),
	BASIC(port_xmit_data, XMIT_WORDS, 12),
	BASIC(port_rcv_data, RCV_WORDS, 13),
	BASIC(port_xmit_packets, XMIT_PACKETS, 14),
	BASIC(port_rcv_packets, RCV_PACKETS, 15),
	{}
};

static const struct pma_field extended_fields[] = {
	EXTENDED(port_xmit_data, XMIT_WORDS, 0),
	EXTENDED(port_rcv_data, RCV_WORDS, 1),
	EXTENDED(port_xmit_packets, XMIT_PACKETS, 2),
	EXTENDED(port_rcv_packets, RCV_PACKETS, 3),
	EXTENDED(port_unicast_xmit_packets, XMIT_UNICAST, 4),
	EXTENDED(port_unicast_rcv_packets, RCV_UNICAST, 5),
	EXTENDED(port_multicast_xmit_packets, XMIT_MULTICAST, 6),
	EXTENDED(port_multicast_rcv_packets, RCV_MULTICAST, 7),
	{}
};

/* No buffer overruns, and no packet outlives a queue, so the other details stay 0. */
static const struct pma_field rcv_error_fields[] = {
	DETAIL(PHYSICAL_ERRORS, 0),
	DETAIL(MALFORMED_PACKETS, 1),
	DETAIL(DLID_MAPPING_ERRORS, 3),
	DETAIL(VL_MAPPING_ERRORS, 4),
	DETAIL(LOOPING_ERRORS, 5),
	{}
};

static const struct pma_field discard_fields[] = {
	DETAIL(INACTIVE_DISCARDS, 0),
	DETAIL(MTU_DISCARDS, 1),
	{}
};

/* What each counter read when it was last reset. The subnet lock guards it. */
static u64 baselines[SOFTHCA_LINKS][SOFTHCA_SIDES][PMA_COUNTERS];

static void read_link(const struct softhca_link *link, enum softhca_side side,
		      u64 values[PMA_COUNTERS])
{
	enum softhca_side peer = softhca_other_side(side);

	values[LINK_DOWNED] = softhca_link_counter(link, side, SOFTHCA_LINK_DOWNED);
	values[RCV_ERRORS] = softhca_link_counter(link, side, SOFTHCA_LINK_RCV_ERRORS);
	values[RELAY_ERRORS] = softhca_link_counter(link, side, SOFTHCA_LINK_RELAY_ERRORS);
	values[XMIT_DISCARDS] = softhca_link_counter(link, side, SOFTHCA_LINK_XMIT_DISCARDS);
	values[VL15_DROPPED] = softhca_link_counter(link, side, SOFTHCA_LINK_VL15_DROPPED);
	values[XMIT_WORDS] = softhca_link_counter(link, side, SOFTHCA_LINK_BYTES) / 4;
	values[RCV_WORDS] = softhca_link_counter(link, peer, SOFTHCA_LINK_BYTES) / 4;
	values[XMIT_UNICAST] = softhca_link_counter(link, side, SOFTHCA_LINK_UNICAST);
	values[RCV_UNICAST] = softhca_link_counter(link, peer, SOFTHCA_LINK_UNICAST);
	values[XMIT_MULTICAST] = softhca_link_counter(link, side, SOFTHCA_LINK_MULTICAST);
	values[RCV_MULTICAST] = softhca_link_counter(link, peer, SOFTHCA_LINK_MULTICAST);
	values[XMIT_PACKETS] = values[XMIT_UNICAST] + values[XMIT_MULTICAST];
	values[RCV_PACKETS] = values[RCV_UNICAST] + values[RCV_MULTICAST];
	values[PHYSICAL_ERRORS] = softhca_link_counter(link, side, SOFTHCA_LINK_CORRUPT);
	values[MALFORMED_PACKETS] = softhca_link_counter(link, side, SOFTHCA_LINK_MALFORMED);
	values[DLID_MAPPING_ERRORS] = softhca_link_counter(link, side, SOFTHCA_LINK_BAD_DLID);
	values[VL_MAPPING_ERRORS] = softhca_link_counter(link, side, SOFTHCA_LINK_BAD_VL);
	values[LOOPING_ERRORS] = softhca_link_counter(link, side, SOFTHCA_LINK_LOOPING);
	values[INACTIVE_DISCARDS] = softhca_link_counter(link, side, SOFTHCA_LINK_INACTIVE);
	values[MTU_DISCARDS] = softhca_link_counter(link, side, SOFTHCA_LINK_OVER_MTU);
}

void softhca_pma_reset(struct softhca_port *port)
{
	read_link(port->link, SOFTHCA_SIDE_NODE, baselines[port->link->number][SOFTHCA_SIDE_NODE]);
}

/* Reset those of a port's @fields that @reset selects, and add them all to @sums. */
static void add_port(const struct softhca_link *link, enum softhca_side side,
		     const struct pma_field *fields, u16 reset, u64 sums[PMA_COUNTERS])
{
	u64 *baseline = baselines[link->number][side];
	u64 values[PMA_COUNTERS];

	read_link(link, side, values);
	for (; fields->size; fields++) {
		if (reset & BIT(fields->select_bit))
			baseline[fields->counter] = values[fields->counter];
		sums[fields->counter] += values[fields->counter] - baseline[fields->counter];
	}
}

/* Counters stick at their largest value. */
static void put_field(u8 *data, const struct pma_field *field, u64 value)
{
	__be64 wire = cpu_to_be64(min(value, GENMASK_ULL(field->size * 8 - 1, 0)));

	memcpy(data + field->offset, (u8 *)&wire + sizeof(wire) - field->size, field->size);
}

static u16 port_counters(const struct softhca_port *port, const struct pma_field *fields,
			 const struct ib_pma_mad *in, struct ib_pma_mad *out)
{
	/* All of these attributes begin alike. */
	const struct ib_pma_portcounters *request = (const void *)in->data;
	bool set = in->mad_hdr.method == IB_MGMT_METHOD_SET;
	u16 reset = set ? be16_to_cpu(request->counter_select) : 0;
	unsigned int number = request->port_select, last = number;
	u64 sums[PMA_COUNTERS] = {};
	struct softhca_link *link;
	enum softhca_side side;

	memcpy(out->data, request, offsetofend(typeof(*request), counter_select));

	if (number == ALL_PORTS) {
		number = 1;
		last = softhca_port_is_switch(port) ? SOFTHCA_MAX_PORTS : 1;
	}

	softhca_subnet_collect();
	for (; number <= last; number++) {
		link = softhca_node_link(port, number, &side);
		if (!link)
			return SOFTHCA_MAD_BAD_VALUE;
		add_port(link, side, fields, reset, sums);
	}

	for (; fields->size; fields++)
		put_field(out->data, fields, sums[fields->counter]);
	return 0;
}

static u16 handle(const struct softhca_port *port, const struct ib_pma_mad *in,
		  struct ib_pma_mad *out)
{
	struct ib_class_port_info *info = (void *)out->data;
	const struct ib_mad_hdr header = in->mad_hdr;

	if (header.class_version != PMA_CLASS_VERSION)
		return SOFTHCA_MAD_BAD_VERSION;
	if (header.method != IB_MGMT_METHOD_GET && header.method != IB_MGMT_METHOD_SET)
		return SOFTHCA_MAD_BAD_METHOD;
	if (header.attr_id == IB_PMA_PORT_COUNTERS)
		return port_counters(port, basic_fields, in, out);
	if (header.attr_id == IB_PMA_PORT_COUNTERS_EXT)
		return port_counters(port, extended_fields, in, out);
	if (header.attr_id == PORT_RCV_ERROR_DETAILS)
		return port_counters(port, rcv_error_fields, in, out);
	if (header.attr_id == PORT_XMIT_DISCARD_DETAILS)
		return port_counters(port, discard_fields, in, out);
	if (header.attr_id != IB_PMA_CLASS_PORT_INFO || header.method != IB_MGMT_METHOD_GET)
		return SOFTHCA_MAD_BAD_ATTRIBUTE;

	info->base_version = IB_MGMT_BASE_VERSION;
	info->class_version = PMA_CLASS_VERSION;
	info->capability_mask = IB_PMA_CLASS_CAP_EXT_WIDTH | IB_PMA_CLASS_CAP_ALLPORTSELECT;
	ib_set_cpi_resp_time(info, SOFTHCA_RESPONSE_TIME);
	return 0;
}

void softhca_pma_answer(struct softhca_port *port, const struct ib_mad *in, struct ib_mad *out)
{
	lockdep_assert_held(&softhca_subnet_mutex);

	*out = (struct ib_mad) { .mad_hdr = in->mad_hdr };
	softhca_mad_make_response(&out->mad_hdr, handle(port, (const void *)in, (void *)out));
}

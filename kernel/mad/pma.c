// SPDX-License-Identifier: GPL-2.0
/* The performance management agent: the port counters, as its attributes lay them out. */

#include <rdma/ib_pma.h>

#include "mad/agent.h"

#define PMA_CLASS_VERSION 1
#define ALL_PORTS 0xff
#define PORT_RCV_ERROR_DETAILS cpu_to_be16(0x0015)
#define PORT_XMIT_DISCARD_DETAILS cpu_to_be16(0x0016)
/* The byte of PortCounters that holds bits 16 to 23 of the selection. */
#define COUNTER_SELECT2 18

/* Where an attribute shows a counter, in bits, and the bit of CounterSelect that resets it. */
struct pma_field {
	u8 counter;
	u16 offset;
	u8 width;
	u8 select_bit;
};

#define FIELD(counter, offset, width, bit) { SOFTHCA_PORT_##counter, offset, width, bit }
/* These counters are in the order of their bits. */
#define EXTENDED(counter, bit) FIELD(counter, 64 + 64 * (bit), 64, bit)
#define DETAIL(counter, bit) FIELD(counter, 32 + 16 * (bit), 16, bit)

static const struct pma_field basic_fields[] = {
	FIELD(SYMBOL_ERRORS, 32, 16, 0),
	FIELD(LINK_RECOVERIES, 48, 8, 1),
	FIELD(LINK_DOWNED, 56, 8, 2),
	FIELD(RCV_ERRORS, 64, 16, 3),
	FIELD(REMOTE_ERRORS, 80, 16, 4),
	FIELD(RELAY_ERRORS, 96, 16, 5),
	FIELD(XMIT_DISCARDS, 112, 16, 6),
	FIELD(XMIT_CONSTRAINT, 128, 8, 7),
	FIELD(RCV_CONSTRAINT, 136, 8, 8),
	FIELD(LINK_INTEGRITY, 152, 4, 9),
	FIELD(BUFFER_OVERRUNS, 156, 4, 10),
	FIELD(VL15_DROPPED, 176, 16, 11),
	FIELD(XMIT_WORDS, 192, 32, 12),
	FIELD(RCV_WORDS, 224, 32, 13),
	FIELD(XMIT_PACKETS, 256, 32, 14),
	FIELD(RCV_PACKETS, 288, 32, 15),
	FIELD(XMIT_WAIT, 320, 32, 16),
	{}
};

static const struct pma_field extended_fields[] = {
	EXTENDED(XMIT_WORDS, 0),
	EXTENDED(RCV_WORDS, 1),
	EXTENDED(XMIT_PACKETS, 2),
	EXTENDED(RCV_PACKETS, 3),
	EXTENDED(XMIT_UNICAST, 4),
	EXTENDED(RCV_UNICAST, 5),
	EXTENDED(XMIT_MULTICAST, 6),
	EXTENDED(RCV_MULTICAST, 7),
	{}
};

static const struct pma_field rcv_error_fields[] = {
	DETAIL(CORRUPT, 0),
	DETAIL(MALFORMED, 1),
	DETAIL(BAD_DLID, 3),
	DETAIL(BAD_VL, 4),
	DETAIL(LOOPING, 5),
	{}
};

static const struct pma_field discard_fields[] = {
	DETAIL(INACTIVE, 0),
	DETAIL(OVER_MTU, 1),
	DETAIL(LIFETIME, 3),
	{}
};

/* Reset those of a port's @fields that @reset selects, and add them all to @sums. */
static void add_port(struct softhca_port *port, const struct pma_field *fields, u32 reset,
		     u64 sums[SOFTHCA_PORT_COUNTERS])
{
	u64 values[SOFTHCA_PORT_COUNTERS];

	softhca_port_counters(port, values);
	for (; fields->width; fields++) {
		if (reset & BIT(fields->select_bit))
			softhca_port_set_counter(port, fields->counter, values[fields->counter], 0);
		else
			sums[fields->counter] += values[fields->counter];
	}
}

/* Counters stick at their largest value. */
static void put_field(u8 *data, const struct pma_field *field, u64 value)
{
	unsigned int end = field->offset + field->width;
	u8 *byte = data + (end - 1) / BITS_PER_BYTE;

	value = min(value, GENMASK_ULL(field->width - 1, 0)) << (-end % BITS_PER_BYTE);
	for (; value; value >>= BITS_PER_BYTE)
		*byte-- |= value;
}

static u16 port_counters(struct softhca_port *arrival, const struct pma_field *fields,
			 const struct ib_pma_mad *in, struct ib_pma_mad *out)
{
	/* All of these attributes begin alike. */
	const struct ib_pma_portcounters *request = (const void *)in->data;
	unsigned int number = request->port_select, last = number;
	u64 sums[SOFTHCA_PORT_COUNTERS] = {};
	struct softhca_port *port;
	u32 reset = 0;

	if (in->mad_hdr.method == IB_MGMT_METHOD_SET)
		reset = in->data[COUNTER_SELECT2] << 16 | be16_to_cpu(request->counter_select);
	memcpy(out->data, request, offsetofend(typeof(*request), counter_select));
	if (number == ALL_PORTS) {
		number = 1;
		last = arrival->node->port_count;
	}

	arrival->node->subnet->host->collect();
	for (; number <= last; number++) {
		port = softhca_agent_port(arrival, number);
		if (!port)
			return SOFTHCA_MAD_BAD_VALUE;
		add_port(port, fields, reset, sums);
	}
	for (; fields->width; fields++)
		put_field(out->data, fields, sums[fields->counter]);
	return 0;
}

static u16 handle(struct softhca_port *port, const struct ib_pma_mad *in, struct ib_pma_mad *out)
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
	info->capability_mask = IB_PMA_CLASS_CAP_EXT_WIDTH | IB_PMA_CLASS_CAP_ALLPORTSELECT |
				IB_PMA_CLASS_CAP_XMIT_WAIT;
	ib_set_cpi_resp_time(info, SOFTHCA_RESPONSE_TIME);
	return 0;
}

void softhca_pma_answer(struct softhca_port *port, const struct ib_mad *in, struct ib_mad *out)
{
	lockdep_assert_held(&port->node->subnet->lock);

	*out = (struct ib_mad) { .mad_hdr = in->mad_hdr };
	softhca_mad_make_response(softhca_manager_of(port), &out->mad_hdr,
				  handle(port, (const void *)in, (void *)out));
}

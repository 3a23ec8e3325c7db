// SPDX-License-Identifier: GPL-2.0
/* Matching records against a query. */

#include "mad/sa.h"

/* Bits are numbered from the top of the first byte. */
static bool bits_equal(const u8 *a, const u8 *b, unsigned int first, unsigned int count)
{
	unsigned int bit;

	if (IS_ALIGNED(first | count, BITS_PER_BYTE))
		return !memcmp(a + first / 8, b + first / 8, count / 8);

	for (bit = first; bit < first + count; bit++) {
		if ((a[bit / 8] ^ b[bit / 8]) & (0x80 >> bit % 8))
			return false;
	}
	return true;
}

bool softhca_sa_matches(const struct softhca_sa_query *query, const void *record,
			ib_sa_comp_mask except)
{
	const u16 *widths = query->table->components;
	unsigned int i, first = 0;

	for (i = 0; widths[i]; first += widths[i++]) {
		if ((query->mask & ~except & IB_SA_COMP_MASK(i)) &&
		    !bits_equal(query->template, record, first, widths[i]))
			return false;
	}
	return true;
}

void softhca_sa_offer(struct softhca_sa_query *query, const void *record,
		      ib_sa_comp_mask except)
{
	u32 size = query->table->size;

	if (!softhca_sa_matches(query, record, except))
		return;

	if (query->count < query->room)
		memcpy(query->records + query->count * size, record, size);
	query->count++;
}

bool softhca_sa_lid_matches(const struct softhca_sa_query *query, const struct softhca_port *port)
{
	return !(query->mask & SOFTHCA_SA_COMPONENT_LID) ||
	       softhca_port_has_lid(port, be16_to_cpup(query->template));
}

struct softhca_port *softhca_sa_next_port(const struct softhca_sa_query *query,
					  unsigned int slot)
{
	struct softhca_port *port = softhca_slot_next(query->manager, slot);

	while (port && !softhca_sa_lid_matches(query, port))
		port = softhca_slot_next(query->manager, softhca_slot_of(port) + 1);
	return port;
}

void softhca_sa_start_request(struct ib_sa_mad *mad, u8 method, u16 attribute)
{
	mad->mad_hdr.base_version = IB_MGMT_BASE_VERSION;
	mad->mad_hdr.mgmt_class = IB_MGMT_CLASS_SUBN_ADM;
	mad->mad_hdr.class_version = IB_SA_CLASS_VERSION;
	mad->mad_hdr.method = method;
	mad->mad_hdr.attr_id = cpu_to_be16(attribute);
}

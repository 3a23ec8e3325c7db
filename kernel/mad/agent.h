/* SPDX-License-Identifier: GPL-2.0 */
/* The agents that every node has. All of this needs the subnet lock. */
#ifndef SOFTHCA_MAD_AGENT_H
#define SOFTHCA_MAD_AGENT_H

#include <rdma/ib_smi.h>

#include "mad/manager.h"

/* RespTimeValue: 4.096 us * 2^18, about a second. */
#define SOFTHCA_RESPONSE_TIME 18

/* The blocks of a VLArbitrationTable that ports have. */
#define SOFTHCA_VL_ARBITRATION_LOW 1
#define SOFTHCA_VL_ARBITRATION_HIGH 3
/* How the forwarding tables are cut into attributes. */
#define SOFTHCA_ROUTES_PER_BLOCK 64
#define SOFTHCA_GROUPS_PER_BLOCK 32
#define SOFTHCA_PORTS_PER_MASK 16

/* Short names for the statuses of a response. */
enum softhca_mad_status {
	SOFTHCA_MAD_BUSY = IB_MGMT_MAD_STATUS_BUSY,
	SOFTHCA_MAD_BAD_VERSION = IB_MGMT_MAD_STATUS_BAD_VERSION,
	SOFTHCA_MAD_BAD_METHOD = IB_MGMT_MAD_STATUS_UNSUPPORTED_METHOD,
	SOFTHCA_MAD_BAD_ATTRIBUTE = IB_MGMT_MAD_STATUS_UNSUPPORTED_METHOD_ATTRIB,
	SOFTHCA_MAD_BAD_VALUE = IB_MGMT_MAD_STATUS_INVALID_ATTRIB_VALUE,
};

/* A Get or Set of one attribute, as an SMA's handlers see it. */
struct softhca_smp_request {
	struct softhca_port *port;	/* the end port that has it */
	u8 arrival_port;
	bool knows_mkey;
	u32 modifier;
	const void *set;	/* the new value; NULL for a Get */
	void *reply;		/* zeroed, 64 bytes */
};

/* Whether an agent owes this MAD an answer, if only to say that it is unsupported. */
static inline bool softhca_mad_wants_response(const struct ib_mad_hdr *header)
{
	return !ib_response_mad(header) && header->method != IB_MGMT_METHOD_SEND &&
	       header->method != IB_MGMT_METHOD_TRAP && header->method != IB_MGMT_METHOD_REPORT;
}

/* Turn a copy of a request's header into that of its response. */
static inline void softhca_mad_make_response(struct softhca_manager *manager,
					     struct ib_mad_hdr *header, u16 status)
{
	if (header->method == IB_MGMT_METHOD_SET)
		header->method = IB_MGMT_METHOD_GET;
	header->method |= IB_MGMT_METHOD_RESP;
	header->status = cpu_to_be16(status);
	if (header->mgmt_class == IB_MGMT_CLASS_SUBN_DIRECTED_ROUTE)
		header->status |= IB_SMP_DIRECTION;
	if (status)
		softhca_mad_count(manager, SOFTHCA_MAD_REFUSED);
}

/* The port that a MAD at the end port @port calls @number, or NULL. 0 is that end port. */
static inline struct softhca_port *softhca_agent_port(struct softhca_port *port, u32 number)
{
	return number ? softhca_node_port(port->node, number) : port;
}

/* Whether the SMP's M_Key allows it. If not, that is counted and trapped. */
bool softhca_sma_admits(struct softhca_port *port, u16 slid, const struct ib_smp *smp);
void softhca_sma_answer(struct softhca_port *port, u8 arrival_port,
			const struct ib_smp *in, struct ib_smp *out);
/* Put in the 64 bytes at @data what a Get would return. Returns its status. */
u16 softhca_sma_read(struct softhca_port *port, __be16 attribute, u32 modifier, void *data);

/* Attribute handlers. Each returns the status of the response. */
u16 softhca_sma_port_info(const struct softhca_smp_request *request);
u16 softhca_sma_fdr10_info(const struct softhca_smp_request *request);
u16 softhca_sma_sm_info(const struct softhca_smp_request *request);
u16 softhca_sma_switch_info(const struct softhca_smp_request *request);
u16 softhca_sma_linear_table(const struct softhca_smp_request *request);
u16 softhca_sma_multicast_table(const struct softhca_smp_request *request);

void softhca_pma_answer(struct softhca_port *port, const struct ib_mad *in,
			struct ib_mad *out);

#endif /* SOFTHCA_MAD_AGENT_H */

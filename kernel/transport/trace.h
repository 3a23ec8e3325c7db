/* SPDX-License-Identifier: GPL-2.0 */
/* The engine's tracepoints. Traffic on a lane passes none of them. */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM softhca

#if !defined(SOFTHCA_TRANSPORT_TRACE_H) || defined(TRACE_HEADER_MULTI_READ)
#define SOFTHCA_TRANSPORT_TRACE_H

#include <linux/tracepoint.h>

#include "objects/qp.h"

#define SOFTHCA_TRACE_NAME 32

DECLARE_EVENT_CLASS(softhca_packet,
	TP_PROTO(const struct softhca_qp *qp, const struct softhca_packet *packet),
	TP_ARGS(qp, packet),
	TP_STRUCT__entry(
		__array(char, hca, SOFTHCA_TRACE_NAME)
		__field(u32, qp)
		__field(u32, psn)
		__field(u32, length)
		__field(u16, slid)
		__field(u16, dlid)
		__field(u8, op)
		__field(u8, flags)
		__field(u8, syndrome)
	),
	TP_fast_assign(
		strscpy(__entry->hca, qp->hca->ibdev.name, SOFTHCA_TRACE_NAME);
		__entry->qp = qp->number;
		__entry->psn = packet->hdr.psn;
		__entry->length = packet->length;
		__entry->slid = packet->hdr.slid;
		__entry->dlid = packet->hdr.dlid;
		__entry->op = packet->hdr.op;
		__entry->flags = packet->hdr.flags;
		__entry->syndrome = packet->hdr.syndrome;
	),
	TP_printk("%s qp=%u %s psn=%#x length=%u slid=%u dlid=%u flags=%#x syndrome=%#x",
		  __entry->hca, __entry->qp,
		  __print_symbolic(__entry->op, { 0, "SEND" }, { 1, "WRITE" }, { 2, "READ" },
				   { 3, "CMP_SWAP" }, { 4, "FETCH_ADD" }, { 5, "FLUSH" },
				   { 6, "ATOMIC_WRITE" }, { 7, "READ_RESPONSE" }, { 8, "ACK" },
				   { 9, "ATOMIC_ACK" }),
		  __entry->psn, __entry->length, __entry->slid, __entry->dlid,
		  __entry->flags, __entry->syndrome)
);

DEFINE_EVENT(softhca_packet, softhca_packet_out,
	TP_PROTO(const struct softhca_qp *qp, const struct softhca_packet *packet),
	TP_ARGS(qp, packet)
);

DEFINE_EVENT(softhca_packet, softhca_packet_in,
	TP_PROTO(const struct softhca_qp *qp, const struct softhca_packet *packet),
	TP_ARGS(qp, packet)
);

DECLARE_EVENT_CLASS(softhca_completion,
	TP_PROTO(const struct softhca_qp *qp, u64 wr_id, u8 status, u32 byte_len),
	TP_ARGS(qp, wr_id, status, byte_len),
	TP_STRUCT__entry(
		__array(char, hca, SOFTHCA_TRACE_NAME)
		__field(u64, wr_id)
		__field(u32, qp)
		__field(u32, byte_len)
		__field(u8, status)
	),
	TP_fast_assign(
		strscpy(__entry->hca, qp->hca->ibdev.name, SOFTHCA_TRACE_NAME);
		__entry->wr_id = wr_id;
		__entry->qp = qp->number;
		__entry->byte_len = byte_len;
		__entry->status = status;
	),
	TP_printk("%s qp=%u wr_id=%#llx status=%u byte_len=%u", __entry->hca, __entry->qp,
		  __entry->wr_id, __entry->status, __entry->byte_len)
);

DEFINE_EVENT(softhca_completion, softhca_send_done,
	TP_PROTO(const struct softhca_qp *qp, u64 wr_id, u8 status, u32 byte_len),
	TP_ARGS(qp, wr_id, status, byte_len)
);

DEFINE_EVENT(softhca_completion, softhca_recv_done,
	TP_PROTO(const struct softhca_qp *qp, u64 wr_id, u8 status, u32 byte_len),
	TP_ARGS(qp, wr_id, status, byte_len)
);

TRACE_EVENT(softhca_qp_state,
	TP_PROTO(const struct softhca_qp *qp, enum ib_qp_state state),
	TP_ARGS(qp, state),
	TP_STRUCT__entry(
		__array(char, hca, SOFTHCA_TRACE_NAME)
		__field(u32, qp)
		__field(u32, vendor_err)
		__field(u8, state)
	),
	TP_fast_assign(
		strscpy(__entry->hca, qp->hca->ibdev.name, SOFTHCA_TRACE_NAME);
		__entry->qp = qp->number;
		__entry->vendor_err = qp->vendor_err;
		__entry->state = state;
	),
	TP_printk("%s qp=%u state=%s vendor_err=%#x", __entry->hca, __entry->qp,
		  __print_symbolic(__entry->state, { 0, "RESET" }, { 1, "INIT" }, { 2, "RTR" },
				   { 3, "RTS" }, { 4, "SQD" }, { 5, "SQE" }, { 6, "ERR" }),
		  __entry->vendor_err)
);

#endif /* SOFTHCA_TRANSPORT_TRACE_H */

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH transport
#undef TRACE_INCLUDE_FILE
#define TRACE_INCLUDE_FILE trace
#include <trace/define_trace.h>

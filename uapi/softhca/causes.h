/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * The vendor_err of an error completion: {serial, remote, cause}. The cause
 * says what was wrong, and the remote bit that the other end found it. A
 * serial other than 0 names a record of the key and the amount involved, which
 * SOFTHCA_IOCTL_EXPLAIN returns. A flushed request carries the vendor_err of
 * the error that stopped its QP.
 */
#ifndef SOFTHCA_UAPI_CAUSES_H
#define SOFTHCA_UAPI_CAUSES_H

#define SOFTHCA_CAUSE(vendor_err) ((vendor_err) & 0x7f)
#define SOFTHCA_CAUSE_REMOTE 0x80
#define SOFTHCA_CAUSE_SERIAL_SHIFT 8

/* Values never change. Each comment gives the record's key and amount. */
enum softhca_cause {
	SOFTHCA_CAUSE_NONE = 0,
	SOFTHCA_CAUSE_MODIFIED = 1,	/* modify_qp moved the QP to ERR */
	SOFTHCA_CAUSE_REMOVED = 2,	/* the HCA was removed or is fatal */
	SOFTHCA_CAUSE_INJECTED = 3,	/* the QP was failed on request */
	SOFTHCA_CAUSE_CQ_OVERRUN = 4,
	SOFTHCA_CAUSE_BAD_RING = 5,	/* an index or entry is corrupt */
	SOFTHCA_CAUSE_BAD_OPCODE = 6,	/* -, the opcode: not for this QP */
	SOFTHCA_CAUSE_TOO_LONG = 7,	/* -, bytes over the MTU or the maximum */
	SOFTHCA_CAUSE_BAD_ADDRESS = 8,	/* -, the GID or P_Key index */

	SOFTHCA_CAUSE_KEY_UNKNOWN = 16,	/* key: never issued, stale or invalid */
	SOFTHCA_CAUSE_KEY_PD = 17,	/* key: of another PD */
	SOFTHCA_CAUSE_KEY_ACCESS = 18,	/* key, the access flags that it lacks */
	SOFTHCA_CAUSE_KEY_BEFORE = 19,	/* key, bytes before the region's start */
	SOFTHCA_CAUSE_KEY_BEYOND = 20,	/* key, bytes beyond the region's end */
	SOFTHCA_CAUSE_KEY_QP = 21,	/* key: a window bound to another QP */
	SOFTHCA_CAUSE_KEY_NOT_LOCAL = 22, /* key: a window, used as an lkey */
	SOFTHCA_CAUSE_KEY_FIXED = 23,	/* key: of a kind that cannot be changed so */
	SOFTHCA_CAUSE_KEY_IN_USE = 24,	/* key: already bound or registered */
	SOFTHCA_CAUSE_KEY_EMPTY = 25,	/* key: of a region or a bind of no length */
	SOFTHCA_CAUSE_NOT_MAPPED = 26,	/* key, an on-demand address that has no page */

	SOFTHCA_CAUSE_QP_ACCESS = 32,	/* -, the access flags that the QP lacks */
	SOFTHCA_CAUSE_NO_RD_ATOMIC = 33, /* max_rd_atomic or its partner is 0 */
	SOFTHCA_CAUSE_MISALIGNED = 34,	/* rkey, the atomic's address */
	SOFTHCA_CAUSE_ATOMIC_LENGTH = 35, /* -, the result buffer's length, not 8 */
	SOFTHCA_CAUSE_RECV_TOO_SMALL = 36, /* -, the receive's length */
	SOFTHCA_CAUSE_BAD_PACKET = 37,	/* out of order within a message */
	SOFTHCA_CAUSE_MTU_MISMATCH = 38, /* -, the sender's path MTU */
	SOFTHCA_CAUSE_NO_SRQ = 39,	/* -, the XRC SRQ number */
	SOFTHCA_CAUSE_TOO_MANY_READS = 40, /* -, max_dest_rd_atomic */
	SOFTHCA_CAUSE_BAD_FLUSH = 41,	/* -, its enum softhca_flush */

	SOFTHCA_CAUSE_NO_RECEIVE = 48,	/* -, the RNR retries made */
	SOFTHCA_CAUSE_NO_ANSWER = 49,	/* the peer's QP number, its LID */
	SOFTHCA_CAUSE_PSN_MISMATCH = 50, /* the PSN sent, the one expected */
};

#endif /* SOFTHCA_UAPI_CAUSES_H */

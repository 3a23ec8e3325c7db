/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * The shared rings. Each is a header followed by a power-of-two number of
 * entries. A position counts entries for ever and wraps; the entry of position
 * p is number p % entries. Positions start one lap below the 32-bit wrap, so
 * read them from the header after creation and after a move to RESET.
 *
 * Each field names its writer. The "poster" and the "poller" own the queue. A
 * "consumer" of receives or a "producer" of completions is the engine or the
 * sending end of a lane. Numbers that verbs defines (opcodes, flags, statuses,
 * QP states) have libibverbs' values.
 *
 * These are store, full fence, load on both sides:
 *   [ARM]   poller: arm, then CQ entry      producer: CQ entry, then arm
 *   [RUN]   poster: tail, then running      engine: running = 0, then tail
 *   [FLUSH] poster: receive, then state     engine: state = ERR, then receive
 *   [HOLD]  sender: holder, then alarm      kernel: alarm, then holder
 *
 * The algorithms are in cq_ring.h and rq_ring.h.
 */
#ifndef SOFTHCA_UAPI_RINGS_H
#define SOFTHCA_UAPI_RINGS_H

#include <softhca/layout.h>

struct softhca_sge {
	__aligned_u64 addr;
	__u32 length;
	__u32 lkey;
};

SOFTHCA_ASSERT_SIZE(softhca_sge, 16);

/* The first word of a send or receive entry: {position, QP number, phase}. */
enum softhca_phase {
	SOFTHCA_PHASE_FREE,
	SOFTHCA_PHASE_POSTED,		/* the QP number is 0 */
	SOFTHCA_PHASE_CLAIMED,		/* for the receiving QP named */
	SOFTHCA_PHASE_DONE,
	SOFTHCA_PHASE_POLLED,		/* a receive whose token is leaving the CQ */
	SOFTHCA_PHASE_HELD,		/* claimed by the lane whose ticket is named */
};

#define SOFTHCA_SLOT(position, qp_num, phase) \
	((__u64)(position) << 32 | (__u64)(qp_num) << 8 | (phase))
#define SOFTHCA_SLOT_POSITION(slot) ((__u32)((slot) >> 32))
#define SOFTHCA_SLOT_QP_NUM(slot) ((__u32)(slot) >> 8)
#define SOFTHCA_SLOT_PHASE(slot) ((__u32)(slot) & 0xff)

/*
 * Send queue. It holds only the requests that go to the engine; those that
 * take a lane use no entry and no position. The poster fills entries, stores
 * tail with release, and rings the doorbell unless running is set [RUN].
 */

enum softhca_opcode {
	SOFTHCA_OP_WRITE,
	SOFTHCA_OP_WRITE_IMM,
	SOFTHCA_OP_SEND,
	SOFTHCA_OP_SEND_IMM,
	SOFTHCA_OP_READ,
	SOFTHCA_OP_CMP_SWAP,
	SOFTHCA_OP_FETCH_ADD,
	SOFTHCA_OP_LOCAL_INV,
	SOFTHCA_OP_BIND_MW,
	SOFTHCA_OP_SEND_INV,
	SOFTHCA_OP_FAST_REG,		/* kernel consumers only */
	/* Minor 2. These two have no SGEs, and count against max_rd_atomic. */
	SOFTHCA_OP_FLUSH = 14,		/* imm: enum softhca_flush; compare_add: the length */
	SOFTHCA_OP_ATOMIC_WRITE,	/* swap: the eight bytes */
	SOFTHCA_OP_COUNT,
};

/* The bits of a FLUSH's extended header. */
enum softhca_flush {
	SOFTHCA_FLUSH_GLOBAL = 1 << 0,
	SOFTHCA_FLUSH_PERSISTENT = 1 << 1,
	SOFTHCA_FLUSH_WHOLE_REGION = 1 << 4,
};

enum softhca_send_flags {
	SOFTHCA_SEND_FENCE = 1 << 0,
	SOFTHCA_SEND_SIGNALED = 1 << 1,
	SOFTHCA_SEND_SOLICITED = 1 << 2,
	SOFTHCA_SEND_INLINE = 1 << 3,
	/*
	 * An atomic that ran on a lane, which was revoked before the result
	 * was stored. The engine only stores remote.swap and completes it.
	 */
	SOFTHCA_SEND_EXECUTED = 1 << 7,
};

/* A copy of an address handle, so the handle need not outlive the post. */
struct softhca_av {
	__u8 dgid[16];
	__u32 flow_label;
	__u16 dlid;
	__u8 sl;
	__u8 src_path_bits;
	__u8 is_global;
	__u8 sgid_index;
	__u8 hop_limit;
	__u8 traffic_class;
	union {
		__u32 reserved;
		__u8 static_rate;
	};
};

SOFTHCA_ASSERT_SIZE(softhca_av, 32);

struct softhca_send_remote {
	__aligned_u64 addr;
	__u32 rkey;
	__u32 reserved;
	__aligned_u64 compare_add;
	__aligned_u64 swap;
};

struct softhca_send_ud {
	struct softhca_av av;
	__u32 qp_num;
	__u32 qkey;
	__u16 pkey_index;		/* QP1 only */
	__u16 reserved[3];
};

struct softhca_send_bind {
	__aligned_u64 addr;
	__aligned_u64 length;
	__u32 rkey;			/* names the window, and is its new key */
	__u32 lkey;			/* of the region */
	__u32 access;
	__u32 page_size;		/* fast registration only */
};

/* Followed by num_sge struct softhca_sge, or by the inline bytes. */
struct softhca_send_entry {
	__aligned_u64 slot;		/* engine: DONE, stored last with release */
	__aligned_u64 timestamp;	/* engine, if the CQ has timestamps */
	__u32 byte_len;			/* engine */
	__u32 vendor_err;		/* engine */
	__u8 status;			/* engine */
	/* The poster writes the rest. */
	__u8 opcode;
	__u8 flags;
	__u8 num_sge;
	__u32 inline_length;
	__aligned_u64 wr_id;
	__u32 sequence;			/* opaque: for the poster's own accounts */
	__u32 imm;			/* network order; or a key to invalidate */
	union {
		struct {
			struct softhca_send_remote remote;
			__u32 srq_num;	/* XRC only */
		} rc;
		struct softhca_send_ud ud;
		struct softhca_send_bind bind;
	};
};

SOFTHCA_ASSERT_SIZE(softhca_send_entry, 96);
SOFTHCA_ASSERT_OFFSET(softhca_send_entry, wr_id, 32);
SOFTHCA_ASSERT_OFFSET(softhca_send_entry, rc.srq_num, 80);
SOFTHCA_ASSERT_OFFSET(softhca_send_entry, ud.qp_num, 80);

/* The kernel sets these with an atomic OR: LANE in a send queue, the others in a set. */
enum softhca_alarm {
	SOFTHCA_ALARM_LANE = 1 << 0,	/* a bit of its revoked[] was set; the poster clears it */
	SOFTHCA_ALARM_WINDOW = 1 << 1,	/* a bit of revoked[] was set; the holder clears it */
	SOFTHCA_ALARM_FAULTED = 1 << 2,	/* an access has landed in the scratch page */
	SOFTHCA_ALARM_STOPPED = 1 << 3,	/* every access will, until the set is resumed */
};

/* The most mappings in one set, those of rings included. */
#define SOFTHCA_SET_MAPPINGS 16384

/*
 * A set of mappings, which the lanes of one context share: see queue_file.h. A
 * thread holds it for the length of one request, and only the holder touches its
 * mappings. FAULTED is therefore exact: the holder's own access has raised it.
 */
struct softhca_set_header {
	/*
	 * Senders: 0, or the number of the QP whose request is running. Taken by a
	 * CAS before the QP's alarm is read [HOLD], and cleared with release.
	 */
	__u32 holder;
	__u32 alarm;			/* enum softhca_alarm */
	__u32 reserved[14];

	/* Both, atomically: mapping m is bit m % 32 of word m / 32. */
	__u32 revoked[SOFTHCA_SET_MAPPINGS / 32];
};

SOFTHCA_ASSERT_SIZE(softhca_set_header, 2112);

/* Minor 1 kept so many windows in the send queue. */
#define SOFTHCA_LANE_WINDOWS 2048
/* A UD QP has a lane for each destination, and an XRC QP for each SRQ. Others have only lane 0. */
#define SOFTHCA_QP_LANES 2048

/* Running totals of a QP's direct traffic, for the port counters. */
struct softhca_lane_counters {
	__aligned_u64 requests;
	__aligned_u64 bytes_sent;
	__aligned_u64 bytes_fetched;
	/* Packets after a message's first, had it been cut to the path MTU. */
	__aligned_u64 more_packets_sent;
	__aligned_u64 more_packets_fetched;
};

/* The same for one lane of a UD QP, since each has a route of its own. */
struct softhca_lane_tally {
	__aligned_u64 datagrams;
	__aligned_u64 bytes;
};

/* A claim is SOFTHCA_CLAIM() | SOFTHCA_CLAIM_BY(), and then also SOFTHCA_CLAIM_WON. */
#define SOFTHCA_CLAIM(position) ((__u64)(position) << 32 | 1)
#define SOFTHCA_CLAIM_WON 2
#define SOFTHCA_CLAIM_BY(lane) ((__u64)(lane) << 8)
#define SOFTHCA_CLAIM_LANE(claim) ((__u32)(claim) >> 8)
#define SOFTHCA_CLAIM_POSITION(claim) ((__u32)((claim) >> 32))

struct softhca_sq_header {
	__u32 tail;			/* poster */
	__u32 reserved0[15];

	/*
	 * Engine, with release: every completion below it is in the CQ. While a UD
	 * or UC QP has a lane, the packets of those requests have arrived too.
	 */
	__u32 done;
	__u32 running;			/* engine: it will look at tail again */
	__u32 state;			/* kernel: the QP's */
	__u32 alarm;			/* both: SOFTHCA_ALARM_LANE */
	__u32 reserved1[12];

	/*
	 * Poster: the claim of the peer's receive that it is about to take, marked
	 * WON once the receive is HELD. Zeroed only once the completion is published
	 * and any wake-up made, with FAULTED clear; or after releasing that lane. At
	 * a lane's end the kernel reuses or flushes a receive that it holds, and
	 * publishes one that it has won and made DONE, unless the CQ has it.
	 */
	__aligned_u64 claim;
	struct softhca_lane_counters counters;	/* poster; survive RESET */
	/* Poster: why its latest request went to the engine, as an enum softhca_refusal. */
	__u32 detour;
	__u32 reserved2[3];

	/* Both, atomically: lane n is bit n % 32 of word n / 32. Its next grant clears it too. */
	__u32 revoked[SOFTHCA_QP_LANES / 32];
};

SOFTHCA_ASSERT_SIZE(softhca_sq_header, 448);
SOFTHCA_ASSERT_OFFSET(softhca_sq_header, done, 64);
SOFTHCA_ASSERT_OFFSET(softhca_sq_header, claim, 128);
SOFTHCA_ASSERT_OFFSET(softhca_sq_header, revoked, 192);

/*
 * Receive queue, plain or shared.
 *
 * Post: reserve a FREE entry, fill it, and make it POSTED.
 *
 * Consume: find the oldest POSTED entry, copy and check it, claim it, place the
 * data, fill in the result, make it DONE, and publish a token.
 *
 * A UD QP's own queue has many consumers, and must still complete in order. So they
 * take turns: each claims only the entry at the head, and moves the head on only when
 * it has published its token. The engine revokes a lane that keeps it waiting.
 *
 * Poll: read the result, and free the entry. Where lanes reach the CQ, the entry
 * becomes POLLED before its token is removed. A receive that is still DONE after
 * its token was not found has therefore never been published.
 *
 * Grow: a shared queue gains a larger ring, whose positions and counts go on from
 * those of the one before. Nothing moves, so nobody has to stop. The poster uses the
 * newest ring, consumers empty the older ones first, and a position belongs to the
 * ring that holds it. Lanes reach only the newest, once the others have no receive.
 */

enum softhca_recv_opcode {
	SOFTHCA_RECV = 128,
	SOFTHCA_RECV_WRITE_IMM,
};

enum softhca_recv_flags {
	SOFTHCA_RECV_GRH = 1 << 0,
	SOFTHCA_RECV_WITH_IMM = 1 << 1,
	SOFTHCA_RECV_WITH_INV = 1 << 3,
};

/* Followed by num_sge struct softhca_sge: the first shares its cache line. */
struct softhca_recv_entry {
	__aligned_u64 slot;
	__aligned_u64 wr_id;		/* poster */
	__u16 num_sge;			/* poster */
	__u16 ordinal;			/* poster: posted, counting this entry */
	/* The consumer writes the rest: the result. */
	__u32 byte_len;
	/* Network order; or the key invalidated; or, on error, vendor_err. */
	__u32 imm;
	__u8 status;
	__u8 opcode;
	__u8 flags;
	__u8 pkey_index;
	__u32 src_qp;
	__u16 slid;
	__u8 sl;
	__u8 dlid_path_bits;
	__aligned_u64 timestamp;	/* if the CQ has timestamps */
};

SOFTHCA_ASSERT_OFFSET(softhca_recv_entry, timestamp, 40);
SOFTHCA_ASSERT_SIZE(softhca_recv_entry, 48);

struct softhca_rq_header {
	__u32 tail;			/* poster */
	__u32 posted;			/* poster; shared queues only */
	__u32 reserved0[14];

	__u32 head;			/* consumers: only a hint, unless they take turns */
	/*
	 * Kernel: the armed SRQ limit, or 0. A lane leaves an entry to the
	 * engine if (__u16)(posted - ordinal) < limit.
	 */
	__u32 limit;
	__u32 reserved1[14];

	__u32 freed;			/* pollers and kernel; shared queues only */
	__u32 reserved2[15];
};

SOFTHCA_ASSERT_SIZE(softhca_rq_header, 192);

/*
 * Completion queue. An entry is one 64-bit word: SOFTHCA_CQ_EMPTY() of the
 * 64-bit position that it waits for, or a token that names a queue entry.
 *
 * Produce: CAS the entry at the tail from EMPTY to the token, then load arm [ARM].
 * Only the kernel may declare the queue full.
 *
 * Poll: take the token at head, and vacate its entry. Ignore a token whose queue
 * is gone, or whose entry is not DONE at that position.
 */

enum softhca_token_kind {
	SOFTHCA_TOKEN_SEND,		/* number: a QP's */
	SOFTHCA_TOKEN_RECV,		/* number: a QP's */
	SOFTHCA_TOKEN_SRQ,		/* number: an SRQ's */
	SOFTHCA_TOKEN_DIRECT,		/* a QP's; its poster keeps the result */
};

#define SOFTHCA_CQ_EMPTY(position) ((__u64)(position) << 1)
#define SOFTHCA_TOKEN(kind, number, position) \
	((__u64)(position) << 32 | (__u64)(number) << 8 | (__u64)(kind) << 1 | 1)
#define SOFTHCA_IS_TOKEN(entry) ((entry) & 1)
#define SOFTHCA_TOKEN_KIND(token) ((__u32)(token) >> 1 & 3)
#define SOFTHCA_TOKEN_NUMBER(token) ((__u32)(token) >> 8)
#define SOFTHCA_TOKEN_POSITION(token) ((__u32)((token) >> 32))

/*
 * The poller sets the first two with an atomic OR; only the kernel clears them. A
 * producer that finds a matching bit after its push makes the ioctl that wakes the CQ.
 */
enum softhca_arm {
	SOFTHCA_ARM_SOLICITED = 1 << 0,
	SOFTHCA_ARM_NEXT = 1 << 1,
	/* The kernel keeps losing the race for the tail. The ioctl waits until it has won. */
	SOFTHCA_ARM_YIELD = 1 << 2,
};

struct softhca_cq_header {
	__aligned_u64 head;		/* poller */
	__u32 reserved0[14];

	__u32 arm;			/* enum softhca_arm */
	/*
	 * Kernel: 0, EOVERFLOW after an overrun, or ENODEV once the CQ is
	 * gone. The poller reports it when no entry is left.
	 */
	__u32 error;
	__u32 checking;			/* kernel: its HCA was, at the latest error completion */
	__u32 reserved1[13];
};

SOFTHCA_ASSERT_SIZE(softhca_cq_header, 128);

#endif /* SOFTHCA_UAPI_RINGS_H */

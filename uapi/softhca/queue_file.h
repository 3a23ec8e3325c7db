/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * The queue file: a context's way to its rings and to the engine. Rings and
 * the device page are mapped from it (MAP_SHARED, whole, not inherited by
 * children) and stay readable after their object is gone. Its ioctls are what
 * the data path may need, without the cost of a uverbs command.
 *
 * A QP of another context gives ENOENT, and a dead context ENODEV. The size in
 * an ioctl number is the caller's, so these structs grow like all the others.
 */
#ifndef SOFTHCA_UAPI_QUEUE_FILE_H
#define SOFTHCA_UAPI_QUEUE_FILE_H

#include <linux/ioctl.h>
#include <softhca/abi.h>
#include <softhca/rings.h>

/*
 * X(constant, value, text): why a QP has no lane or, from COLD to INTERRUPTED, why
 * its latest request went to the engine all the same. Values never change.
 */
#define SOFTHCA_REFUSAL_LIST(X)							\
	X(NONE,		0, "granted")						\
	X(NOT_ASKED,	1, "the QP has not asked for a lane")			\
	X(NOT_RC,	2, "only user processes' send queues get lanes")	\
	X(OPTED_OUT,	3, "the direct path is off in this context")		\
	X(PEER_OPTED_OUT, 4, "the direct path is off in the peer's context")	\
	X(HCA_OFF,	5, "the direct path is off on one of the HCAs")		\
	X(NOT_READY,	6, "the QP is not ready to send")			\
	X(NO_PEER,	7, "no user QP of this host takes its requests")	\
	X(BUSY,		8, "the engine has work outstanding")			\
	X(MISMATCH,	9, "the two QPs disagree on PSN, MTU or Q_Key")	\
	X(CREDENTIALS,	10, "the processes differ in ids or capabilities")	\
	X(NAMESPACE,	11, "the processes are in different namespaces")	\
	X(NOT_DUMPABLE,	12, "one of the processes is not dumpable")		\
	X(FOREIGN,	13, "another process created the QP")			\
	X(PATH,		14, "a port, route or P_Key is not in place")		\
	X(OBSERVED,	15, "a fault rule, capture, check or timed link is active") \
	X(CQ_ERROR,	16, "a completion queue has overrun")			\
	X(OLD_ABI,	17, "one of the contexts has an ABI older than 1.2")	\
	X(COLD,		18, "the QP or a key has not been used often enough")	\
	X(BUDGET,	19, "the budget for mappings is spent")			\
	X(NO_RECEIVE,	20, "the peer had no receive posted")			\
	X(ENGINE_ONLY,	21, "only the engine runs such a request or key")	\
	X(INTERRUPTED,	22, "a revocation interrupted the request")	\
	X(PAGE_CHECK,	23, "the kernel runs with page_table_check")

#define SOFTHCA_REFUSAL_CONSTANT(id, value, text) SOFTHCA_REFUSAL_##id = (value),
enum softhca_refusal { SOFTHCA_REFUSAL_LIST(SOFTHCA_REFUSAL_CONSTANT) };

/* What may take the lane, as far as the two QPs' attributes go. */
enum softhca_lane_flags {
	SOFTHCA_LANE_WRITE = 1 << 0,
	SOFTHCA_LANE_READ = 1 << 1,
	SOFTHCA_LANE_ATOMIC = 1 << 2,
	SOFTHCA_LANE_SRQ = 1 << 3,		/* the receive queue is shared */
	SOFTHCA_LANE_TIMESTAMPS = 1 << 4,	/* the peer's CQ wants them */
	SOFTHCA_LANE_IN_TURN = 1 << 5,		/* the receive queue's consumers take turns */
	SOFTHCA_LANE_GRH = 1 << 6,		/* each datagram comes with one */
};

/* What a lane lets its sender map. */
enum softhca_window_kind {
	SOFTHCA_WINDOW_PEER_RQ,
	SOFTHCA_WINDOW_PEER_CQ,
	SOFTHCA_WINDOW_LOCAL_KEY,	/* in the QP's own PD */
	SOFTHCA_WINDOW_REMOTE_KEY,	/* in the peer QP's PD, or the XRC SRQ's */
	SOFTHCA_WINDOW_RECV_KEY,	/* in the PD of the peer's receive queue */
	SOFTHCA_WINDOW_KINDS,
};

/*
 * Ask for a lane. It replaces any that the QP has under that index. A refusal is no
 * error: the call succeeds and says why.
 */
struct softhca_grant {
	__u32 qp_num;			/* in; unless marked, the rest is out */
	__u32 refusal;
	__u32 flags;
	__u32 mtu;			/* in bytes; for UD, the longest message */
	__u32 peer_qp_num;		/* for the slot word */
	__u32 peer_max_sge;
	__aligned_u64 token;		/* for the peer's CQ, with position 0 */
	struct softhca_ring_info rq;
	struct softhca_ring_info cq;
	__u16 slid;			/* these three go into each result */
	__u8 sl;
	__u8 dlid_path_bits;
	__u32 reserved;
	/*
	 * Minor 2: for each kind, a number from 1 to INT_MAX for the ring or the PD.
	 * The context's lanes that have the same number share their mappings of it,
	 * which are revoked with the last such lane.
	 */
	__u32 scopes[SOFTHCA_WINDOW_KINDS];
	__u32 reserved2;
	__u32 lane;			/* in: its index */
	__u32 srq_num;			/* in: XRC's destination */
	struct softhca_send_ud ud;	/* in: UD's */
	__u32 ticket;			/* for the slot word of a receive that is HELD */
	__u32 reserved3;
	/* UD: a struct softhca_lane_tally for each index, in this queue file. It never moves. */
	struct softhca_ring_info tallies;
	__u8 grh[40];			/* of an empty SEND */
};

SOFTHCA_ASSERT_SIZE(softhca_grant, 240);

struct softhca_release {
	__u32 qp_num;
	__u32 lane;
};

SOFTHCA_ASSERT_SIZE(softhca_release, 8);

/*
 * Make a set of mappings, for this process alone. The result is a descriptor: map
 * it (MAP_SHARED, offset 0, mmap_size bytes) for the struct softhca_set_header, and
 * close it. The set ends when that and all its mappings are unmapped.
 */
struct softhca_new_set {
	__u32 number;			/* out */
	__u32 mmap_size;		/* out */
};

SOFTHCA_ASSERT_SIZE(softhca_new_set, 8);

/*
 * Add to a set a mapping of something that a lane of the QP reaches. The result is a
 * descriptor: map it once (MAP_SHARED, offset 0, mmap_size bytes) and close it. Unmapping
 * ends the mapping. ENOLINK: no lane. ENOKEY: no such key, or one that only the
 * engine serves. ENOSPC: the set is full, or page tables have used their budget.
 */
struct softhca_attach {
	__u32 qp_num;			/* in */
	__u32 kind;			/* in */
	__u32 key;			/* in */
	__u32 index;			/* in: its bit in the set's revoked[] */
	__aligned_u64 mmap_size;
	__aligned_u64 iova;
	__aligned_u64 length;
	__u32 offset;			/* of iova in the mapping */
	__u32 access;			/* the region's verbs access flags */
	__u32 writable;			/* whether PROT_WRITE is allowed */
	__u32 attrs;			/* enum softhca_mr_attrs */
	/* Minor 2: */
	__u32 set;			/* in: its number */
	union {
		__u32 reserved;
		__u32 lane;		/* in: its index */
	};
};

SOFTHCA_ASSERT_SIZE(softhca_attach, 64);

/* The send CQ looked full: publish this DIRECT token, or declare overrun. */
struct softhca_publish {
	__u32 qp_num;
	__u32 position;
};

SOFTHCA_ASSERT_SIZE(softhca_publish, 8);

/*
 * Without mapped rings, post what the standard command cannot express: XRC
 * requests, binds, local invalidations, FLUSH and ATOMIC WRITE. The errors are post_send's.
 */
struct softhca_post {
	__u32 qp_num;
	__u32 size;			/* of the entry and what follows it */
	__aligned_u64 entry;		/* address of a struct softhca_send_entry */
};

SOFTHCA_ASSERT_SIZE(softhca_post, 16);

/* The details behind a vendor_err. ENOENT: too old, or another user's. */
struct softhca_explain {
	__u32 vendor_err;		/* in */
	__u32 key;
	__aligned_u64 amount;
};

SOFTHCA_ASSERT_SIZE(softhca_explain, 16);

#define SOFTHCA_IOCTL_TYPE 0x1b

/* The argument of these five is a QP number. Its claim word says which peer is meant. */
#define SOFTHCA_IOCTL_DOORBELL		_IO(SOFTHCA_IOCTL_TYPE, 0xc0)
/* Raise the event of a CQ that is armed: the QP's send CQ, or the peer's. */
#define SOFTHCA_IOCTL_WAKE_SEND_CQ	_IO(SOFTHCA_IOCTL_TYPE, 0xc1)
#define SOFTHCA_IOCTL_WAKE_PEER_CQ	_IO(SOFTHCA_IOCTL_TYPE, 0xc2)
/* The peer's CQ looked full: publish the claimed receive, or overrun. */
#define SOFTHCA_IOCTL_SETTLE		_IO(SOFTHCA_IOCTL_TYPE, 0xc3)
/* Give up all of its lanes. */
#define SOFTHCA_IOCTL_RELEASE		_IO(SOFTHCA_IOCTL_TYPE, 0xc4)
/* The argument is a set's number. Clears STOPPED and FAULTED, and takes the scratch page away. */
#define SOFTHCA_IOCTL_RESUME_SET	_IO(SOFTHCA_IOCTL_TYPE, 0xc5)

#define SOFTHCA_IOCTL_GRANT	_IOWR(SOFTHCA_IOCTL_TYPE, 0xd0, struct softhca_grant)
#define SOFTHCA_IOCTL_ATTACH	_IOWR(SOFTHCA_IOCTL_TYPE, 0xd1, struct softhca_attach)
#define SOFTHCA_IOCTL_PUBLISH	_IOW(SOFTHCA_IOCTL_TYPE, 0xd2, struct softhca_publish)
#define SOFTHCA_IOCTL_POST	_IOW(SOFTHCA_IOCTL_TYPE, 0xd3, struct softhca_post)
#define SOFTHCA_IOCTL_EXPLAIN	_IOWR(SOFTHCA_IOCTL_TYPE, 0xd4, struct softhca_explain)
#define SOFTHCA_IOCTL_NEW_SET	_IOWR(SOFTHCA_IOCTL_TYPE, 0xd5, struct softhca_new_set)
#define SOFTHCA_IOCTL_RELEASE_LANE _IOW(SOFTHCA_IOCTL_TYPE, 0xd6, struct softhca_release)

#endif /* SOFTHCA_UAPI_QUEUE_FILE_H */

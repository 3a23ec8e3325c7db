/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * Versions, features, limits, and the driver data of the uverbs commands.
 *
 * Structs grow at the tail. The module zero-extends a short request, accepts
 * a long one if the part that it does not know is zero (else EOPNOTSUPP), and
 * cuts a response to the caller's size. Reserved fields must be zero. User
 * space sets a newer field only if the matching feature was granted.
 */
#ifndef SOFTHCA_UAPI_ABI_H
#define SOFTHCA_UAPI_ABI_H

#include <softhca/layout.h>

/* The major is also the abi_version of the uverbs device in sysfs. */
#define SOFTHCA_ABI_MAJOR 1
#define SOFTHCA_ABI_MINOR 2
/* There is one protocol for lanes. The engine serves the contexts of an older minor. */
#define SOFTHCA_LANE_MINOR 2

/* In each ioctl header; far above the ids of in-tree drivers. */
#define SOFTHCA_DRIVER_ID 0x5348
/* The modalias of each HCA's parent device is "platform:" and this. */
#define SOFTHCA_DRIVER_NAME "softhca"

/*
 * X(constant, bit, name in control files, first minor). A context has a
 * feature if it asked for it, the agreed minor has it and the HCA allows it.
 * Using one that it lacks gives EOPNOTSUPP.
 */
#define SOFTHCA_FEATURE_LIST(X)				\
	X(MAPPED_RINGS,	0,	"mapped_rings",	0)	\
	X(DIRECT,	1,	"direct",	0)	\
	X(UD,		2,	"ud",		0)	\
	X(UC,		3,	"uc",		0)	\
	X(SRQ,		4,	"srq",		0)	\
	X(XRC,		5,	"xrc",		0)	\
	X(ATOMICS,	6,	"atomics",	0)	\
	X(MW,		7,	"mw",		0)	\
	X(MULTICAST,	8,	"multicast",	0)	\
	X(TIMESTAMPS,	9,	"timestamps",	0)	\
	X(RESIZE_CQ,	10,	"resize_cq",	0)	\
	X(REREG_MR,	11,	"rereg_mr",	0)	\
	X(RELAXED_MR,	12,	"relaxed_mr",	0)	\
	X(CM,		13,	"cm",		0)	\
	X(DMASYNC,	14,	"dmasync",	1)	\
	X(ODP,		15,	"odp",		2)	\
	X(DMABUF,	16,	"dmabuf",	2)	\
	X(DM,		17,	"dm",		2)	\
	X(FLUSH,	18,	"flush",	2)	\
	X(ATOMIC_WRITE,	19,	"atomic_write",	2)	\
	X(RESIZE_SRQ,	20,	"resize_srq",	2)	\
	X(IMPORT,	21,	"import",	2)	\
	X(PORT_SPEED,	22,	"port_speed",	2)	\
	X(CONTAINERS,	23,	"containers",	2)

#define SOFTHCA_FEATURE_CONSTANT(id, bit, name, minor) \
	SOFTHCA_FEATURE_##id = 1 << (bit),
enum softhca_feature { SOFTHCA_FEATURE_LIST(SOFTHCA_FEATURE_CONSTANT) };

/* Limits per HCA. Objects of kernel consumers do not count against them. */
enum {
	SOFTHCA_MAX_QP = 1 << 15,
	SOFTHCA_MAX_CQ = 1 << 15,
	SOFTHCA_MAX_PD = 1 << 15,
	SOFTHCA_MAX_SRQ = 1 << 13,
	SOFTHCA_MAX_MR = 1 << 17,
	SOFTHCA_MAX_MW = 1 << 15,
	SOFTHCA_MAX_AH = 1 << 16,
	SOFTHCA_MAX_XRCD = 1 << 13,
	SOFTHCA_MAX_WR = 1 << 15,
	SOFTHCA_MAX_CQE = 1 << 20,
	SOFTHCA_MAX_SGE = 32,
	SOFTHCA_MAX_INLINE = 1024,
	SOFTHCA_MAX_RD_ATOMIC = 16,
	SOFTHCA_MAX_MCAST_GROUPS = 1024,
	SOFTHCA_MAX_MCAST_QPS = 64,
	SOFTHCA_MAX_DM = 1 << 18,	/* bytes of device memory */
};

#define SOFTHCA_MAX_MESSAGE 0x80000000U
#define SOFTHCA_MAX_MR_SIZE (1ULL << 40)

/* Where a ring is and how it is laid out. All zero if there is none. */
struct softhca_ring_info {
	__aligned_u64 mmap_offset;	/* in the queue file; 0 if not mappable */
	__u32 mmap_size;
	__u32 entries;			/* a power of two */
	__u32 stride;
	__u32 first_entry;		/* its offset; the header is at 0 */
};

SOFTHCA_ASSERT_SIZE(softhca_ring_info, 24);

/* Another major gives EPROTO. Unknown features are not granted. */
struct softhca_context_req {
	__u16 abi_major;
	__u16 abi_minor;
	__u32 reserved;
	__aligned_u64 features;
};

SOFTHCA_ASSERT_SIZE(softhca_context_req, 16);

struct softhca_context_resp {
	__u16 abi_major;
	__u16 abi_minor;		/* the lower of the two sides' */
	__u32 max_inline;
	__aligned_u64 features;
	__aligned_u64 device_page_offset;	/* in the queue file */
	__u32 device_page_size;
	__u32 reserved;
};

SOFTHCA_ASSERT_SIZE(softhca_context_resp, 32);

/*
 * The read-only device page, which every context may map. The device clock
 * counts nanoseconds: it is the context's CLOCK_MONOTONIC plus clock_offset.
 */
struct softhca_device_page {
	__aligned_u64 clock_offset;	/* modulo 2^64 */
	__u32 clock_khz;
	__u32 removed;			/* 1 once the context is dead */
	/* The HCA's limits when the context was made. Before minor 2, these read as 0. */
	__u32 max_qp_wr;
	__u32 max_srq_wr;
	__u32 max_cqe;
	__u16 max_sge;
	__u16 max_rd_atomic;
};

SOFTHCA_ASSERT_SIZE(softhca_device_page, 32);

enum softhca_mr_flags {
	/* Deregistration takes effect at the PD's next flush. */
	SOFTHCA_MR_RELAXED = 1 << 0,
};

enum softhca_mr_attrs {
	/* A write becomes visible after all of the device's earlier writes. */
	SOFTHCA_MR_ATTR_DMASYNC = 1 << 0,
};

struct softhca_reg_mr_req {
	__u32 flags;			/* enum softhca_mr_flags */
	__u32 reserved;
	/* Minor 1: */
	__aligned_u64 attrs;		/* enum softhca_mr_attrs */
};

SOFTHCA_ASSERT_SIZE(softhca_reg_mr_req, 16);
SOFTHCA_ASSERT_OFFSET(softhca_reg_mr_req, attrs, 8);

/* Answers both creation and resize. A resized CQ has a new ring. */
struct softhca_cq_resp {
	struct softhca_ring_info ring;
};

SOFTHCA_ASSERT_SIZE(softhca_cq_resp, 24);

struct softhca_qp_resp {
	struct softhca_ring_info sq;
	struct softhca_ring_info rq;
};

SOFTHCA_ASSERT_SIZE(softhca_qp_resp, 48);

/* Answers both creation and growth. A grown SRQ has one more ring: see rings.h. */
struct softhca_srq_resp {
	struct softhca_ring_info ring;
	__u32 srq_num;
	__u32 reserved;
};

SOFTHCA_ASSERT_SIZE(softhca_srq_resp, 32);

struct softhca_dm_resp {
	__aligned_u64 mmap_offset;	/* in the queue file */
	__u32 mmap_size;
	__u32 length;
};

SOFTHCA_ASSERT_SIZE(softhca_dm_resp, 16);

/* Objects, methods and attributes in uverbs' driver namespace. */
#define SOFTHCA_UVERBS_NS (1U << 12)

enum softhca_objects {
	SOFTHCA_OBJECT_DEVICE = SOFTHCA_UVERBS_NS,
	SOFTHCA_OBJECT_CM,
};

enum softhca_device_methods {
	/* Open the context's queue file: see queue_file.h. */
	SOFTHCA_METHOD_OPEN_QUEUE_FILE = SOFTHCA_UVERBS_NS,
	/* Finish the deregistration of the PD's relaxed regions. */
	SOFTHCA_METHOD_FLUSH_PD,
	/* Without mapped rings: the time of the completion polled last. */
	SOFTHCA_METHOD_CQ_TIMESTAMP,
	/* Minor 2. The terms of a context that exists, for a process that imports it. */
	SOFTHCA_METHOD_IMPORT_CONTEXT,
	/* Minor 2. ENOENT or EINVAL unless the handle is a PD's. */
	SOFTHCA_METHOD_CHECK_PD,
	/* Minor 2. Where device memory can be mapped. */
	SOFTHCA_METHOD_QUERY_DM,
};

enum softhca_open_queue_file_attrs {
	SOFTHCA_ATTR_OPEN_QUEUE_FILE_FD = SOFTHCA_UVERBS_NS,	/* out, __s32 */
};

enum softhca_flush_pd_attrs {
	SOFTHCA_ATTR_FLUSH_PD_HANDLE = SOFTHCA_UVERBS_NS,
};

enum softhca_cq_timestamp_attrs {
	SOFTHCA_ATTR_CQ_TIMESTAMP_HANDLE = SOFTHCA_UVERBS_NS,
	SOFTHCA_ATTR_CQ_TIMESTAMP_VALUE,			/* out, __u64 */
};

enum softhca_import_context_attrs {
	SOFTHCA_ATTR_IMPORT_CONTEXT_TERMS = SOFTHCA_UVERBS_NS,	/* out, softhca_context_resp */
	SOFTHCA_ATTR_IMPORT_CONTEXT_VECTORS,			/* out, __u32 */
};

enum softhca_check_pd_attrs {
	SOFTHCA_ATTR_CHECK_PD_HANDLE = SOFTHCA_UVERBS_NS,
};

enum softhca_query_dm_attrs {
	SOFTHCA_ATTR_QUERY_DM_HANDLE = SOFTHCA_UVERBS_NS,
	SOFTHCA_ATTR_QUERY_DM_RESP,				/* out, softhca_dm_resp */
};

#endif /* SOFTHCA_UAPI_ABI_H */

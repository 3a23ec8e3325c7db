/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * The capture device, for CAP_SYS_ADMIN only. Each open file is one capture,
 * and reads as a pcap stream of ERF records: InfiniBand packets, LRH to VCRC,
 * as they are after any fault rules at that place. A record's loss counter says
 * how many packets before it did not fit the buffer.
 *
 * A first read starts a capture of the whole subnet, unless one was started.
 * The stream ends, once drained, at the limit, at a stop, or with its node.
 */
#ifndef SOFTHCA_UAPI_CAPTURE_H
#define SOFTHCA_UAPI_CAPTURE_H

#include <linux/ioctl.h>
#include <softhca/layout.h>

#define SOFTHCA_CAPTURE_DEVICE "softhca_capture"	/* in /dev */

#define SOFTHCA_CAPTURE_MIN_BUFFER (16U << 10)
#define SOFTHCA_CAPTURE_DEFAULT_BUFFER (16U << 20)
#define SOFTHCA_CAPTURE_MAX_BUFFER (1U << 30)

/* ENODEV: no node has the GUID. EBUSY: this file has been started before. */
struct softhca_capture_start {
	__aligned_u64 guid;		/* node or port, in host order; 0: all */
	__aligned_u64 limit;		/* in packets; 0: none */
	__u32 buffer_size;		/* rounded up to a power of two; 0: default */
	__u32 reserved;
};

SOFTHCA_ASSERT_SIZE(softhca_capture_start, 24);

/* The same for one port of that node. ENXIO: it has no such port. */
struct softhca_capture_port {
	struct softhca_capture_start start;
	__u8 port;
	__u8 reserved[7];
};

SOFTHCA_ASSERT_SIZE(softhca_capture_port, 32);

struct softhca_capture_totals {
	__aligned_u64 captured;
	__aligned_u64 lost;
};

SOFTHCA_ASSERT_SIZE(softhca_capture_totals, 16);

#define SOFTHCA_CAPTURE_START _IOW(0x1b, 0xe8, struct softhca_capture_start)
#define SOFTHCA_CAPTURE_START_PORT _IOW(0x1b, 0xea, struct softhca_capture_port)
/* May be repeated. EINVAL before the start. */
#define SOFTHCA_CAPTURE_STOP _IOR(0x1b, 0xe9, struct softhca_capture_totals)

#endif /* SOFTHCA_UAPI_CAPTURE_H */

/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A packet as the bytes that a cable carries, from the LRH to the ICRC. This part
 * needs nothing else of the module, so that its fuzzer can run in user space.
 */
#ifndef SOFTHCA_FABRIC_WIRE_H
#define SOFTHCA_FABRIC_WIRE_H

#include "fabric/headers.h"

#define SOFTHCA_GRH_VERSION 6
#define SOFTHCA_GRH_NEXT_HEADER 0x1b

/* Write the headers of a packet with @length bytes of payload. Returns their size. */
u32 softhca_wire_put_headers(u8 *bytes, const struct softhca_headers *hdr, u32 length);
/* Add the padding and the ICRC to headers and a payload of @size bytes. Returns the new size. */
u32 softhca_wire_seal(u8 *bytes, u32 size);

/*
 * Read headers from the first of @size bytes, and trust none of them. Returns their
 * size, or -EPROTO if they are no packet's. Lengths and the ICRC are not looked at.
 */
int softhca_wire_get_headers(const u8 *bytes, u32 size, struct softhca_headers *hdr);
/* Whether a packet with these headers, or a burst, may have @length bytes of payload. */
bool softhca_wire_allows(const struct softhca_headers *hdr, u32 length);
/*
 * Read a whole packet. Returns where its payload of *@length bytes starts; -EBADMSG
 * if its ICRC is wrong; or -EPROTO.
 */
int softhca_wire_decode(const u8 *bytes, u32 size, struct softhca_headers *hdr, u32 *length);

#endif /* SOFTHCA_FABRIC_WIRE_H */

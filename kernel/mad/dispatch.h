/* SPDX-License-Identifier: GPL-2.0 */
#ifndef SOFTHCA_MAD_DISPATCH_H
#define SOFTHCA_MAD_DISPATCH_H

#include "fabric/packet.h"

/* Route or answer a MAD that has reached a node that is no HCA. Needs the subnet lock. */
void softhca_mad_dispatch(struct softhca_packet *packet);

#endif /* SOFTHCA_MAD_DISPATCH_H */

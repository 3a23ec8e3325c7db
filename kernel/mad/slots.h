/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The end ports of a subnet that has one switch, as the built-in SM and SA see them.
 * Everything here needs the subnet lock, and that switch.
 */
#ifndef SOFTHCA_MAD_SLOTS_H
#define SOFTHCA_MAD_SLOTS_H

#include "mad/manager.h"

/* The end port in @slot, whether or not its link is up. Or NULL. */
struct softhca_port *softhca_slot_port(struct softhca_manager *manager, unsigned int slot);
/* The first from @slot on whose link is up. */
struct softhca_port *softhca_slot_next(struct softhca_manager *manager, unsigned int slot);
/* Among those, the one that has @lid or @gid. */
struct softhca_port *softhca_slot_find_lid(struct softhca_manager *manager, u16 lid);
struct softhca_port *softhca_slot_find_gid(struct softhca_manager *manager,
					   const union ib_gid *gid);

/* For a port that is in one. */
static inline u8 softhca_slot_of(const struct softhca_port *port)
{
	return port->number ? softhca_port_peer(port)->number : 0;
}

#define softhca_for_each_slot(manager, port)			\
	for ((port) = softhca_slot_next(manager, 0); (port);	\
	     (port) = softhca_slot_next(manager, softhca_slot_of(port) + 1))

/* A P_Key of @from that @to admits, in @partition unless that is 0. Or 0. */
u16 softhca_shared_pkey(const struct softhca_port *from, const struct softhca_port *to,
			u16 partition);

#endif /* SOFTHCA_MAD_SLOTS_H */

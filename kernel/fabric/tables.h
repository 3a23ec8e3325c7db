/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A switch's forwarding tables. Each is made of pages, which are allocated when
 * they are first set and stay as long as the switch. So reading needs no lock.
 */
#ifndef SOFTHCA_FABRIC_TABLES_H
#define SOFTHCA_FABRIC_TABLES_H

#include "fabric/node.h"

#define SOFTHCA_NO_ROUTE 0xff
#define SOFTHCA_MULTICAST_LIDS 4096U
#define SOFTHCA_ROUTES_PER_PAGE 1024U
#define SOFTHCA_GROUPS_PER_PAGE 64U

struct softhca_tables {
	u16 top_lid;			/* LinearFDBTop */
	u8 mask_longs;			/* in a multicast group's bitmap of ports */
	u8 *routes[SOFTHCA_UNICAST_LIDS / SOFTHCA_ROUTES_PER_PAGE];
	unsigned long *groups[SOFTHCA_MULTICAST_LIDS / SOFTHCA_GROUPS_PER_PAGE];
};

struct softhca_tables *softhca_tables_create(u8 port_count);
void softhca_tables_destroy(struct softhca_tables *tables);

/* The table's entry for a unicast LID, whatever LinearFDBTop is. */
static inline u8 softhca_switch_route(const struct softhca_node *node, u16 lid)
{
	/* Pairs with the release that follows its allocation. */
	const u8 *page = smp_load_acquire(&node->tables->routes[lid / SOFTHCA_ROUTES_PER_PAGE]);

	return page ? READ_ONCE(page[lid % SOFTHCA_ROUTES_PER_PAGE]) : SOFTHCA_NO_ROUTE;
}

/* The bitmap of ports in a row of the multicast table. NULL if it has none. */
const unsigned long *softhca_switch_group(const struct softhca_node *node, unsigned int row);

/* These need the subnet lock. Only adding an entry can fail, with -ENOMEM. */
int softhca_switch_set_route(struct softhca_node *node, u16 lid, u8 number);
void softhca_switch_set_top(struct softhca_node *node, u16 lid);
int softhca_switch_set_member(struct softhca_node *node, unsigned int row, u8 number, bool member);
void softhca_switch_clear_group(struct softhca_node *node, unsigned int row);

#endif /* SOFTHCA_FABRIC_TABLES_H */

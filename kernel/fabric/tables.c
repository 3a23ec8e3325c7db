// SPDX-License-Identifier: GPL-2.0

#include <linux/slab.h>

#include "fabric/tables.h"

struct softhca_tables *softhca_tables_create(u8 port_count)
{
	struct softhca_tables *tables = kzalloc(sizeof(*tables), GFP_KERNEL);

	if (tables)
		tables->mask_longs = BITS_TO_LONGS(port_count + 1);
	return tables;
}

void softhca_tables_destroy(struct softhca_tables *tables)
{
	unsigned int i;

	if (!tables)
		return;
	for (i = 0; i < ARRAY_SIZE(tables->routes); i++)
		kfree(tables->routes[i]);
	for (i = 0; i < ARRAY_SIZE(tables->groups); i++)
		kfree(tables->groups[i]);
	kfree(tables);
}

int softhca_switch_set_route(struct softhca_node *node, u16 lid, u8 number)
{
	u8 **slot = &node->tables->routes[lid / SOFTHCA_ROUTES_PER_PAGE], *page = *slot;

	if (softhca_switch_route(node, lid) == number)
		return 0;
	if (!page) {
		page = kmalloc(SOFTHCA_ROUTES_PER_PAGE, GFP_KERNEL);
		if (!page)
			return -ENOMEM;
		memset(page, SOFTHCA_NO_ROUTE, SOFTHCA_ROUTES_PER_PAGE);
		/* Pairs with softhca_switch_route(). */
		smp_store_release(slot, page);
	}
	softhca_subnet_change_paths(node->subnet);
	WRITE_ONCE(page[lid % SOFTHCA_ROUTES_PER_PAGE], number);
	return 0;
}

void softhca_switch_set_top(struct softhca_node *node, u16 lid)
{
	if (node->tables->top_lid == lid)
		return;
	softhca_subnet_change_paths(node->subnet);
	WRITE_ONCE(node->tables->top_lid, lid);
}

static unsigned long *find_row(const struct softhca_tables *tables, unsigned int row)
{
	/* Pairs with softhca_switch_set_member(). */
	unsigned long *page = smp_load_acquire(&tables->groups[row / SOFTHCA_GROUPS_PER_PAGE]);

	return page ? page + row % SOFTHCA_GROUPS_PER_PAGE * tables->mask_longs : NULL;
}

const unsigned long *softhca_switch_group(const struct softhca_node *node, unsigned int row)
{
	unsigned long *ports = row < SOFTHCA_MULTICAST_LIDS ? find_row(node->tables, row) : NULL;

	return ports && !bitmap_empty(ports, node->port_count + 1) ? ports : NULL;
}

int softhca_switch_set_member(struct softhca_node *node, unsigned int row, u8 number, bool member)
{
	struct softhca_tables *tables = node->tables;
	unsigned long *page;

	lockdep_assert_held(&node->subnet->lock);

	if (!find_row(tables, row)) {
		if (!member)
			return 0;
		page = kcalloc(SOFTHCA_GROUPS_PER_PAGE * tables->mask_longs, sizeof(*page),
			       GFP_KERNEL);
		if (!page)
			return -ENOMEM;
		/* Pairs with find_row(). */
		smp_store_release(&tables->groups[row / SOFTHCA_GROUPS_PER_PAGE], page);
	}
	assign_bit(number, find_row(tables, row), member);
	return 0;
}

void softhca_switch_clear_group(struct softhca_node *node, unsigned int row)
{
	unsigned long *ports = find_row(node->tables, row);

	if (ports)
		bitmap_zero(ports, node->port_count + 1);
}

// SPDX-License-Identifier: GPL-2.0
/* The subnet as a whole: its lock, its switch, and ports coming and going. */

#include <linux/slab.h>
#include <linux/vmalloc.h>

#include "fabric/link.h"
#include "fabric/observe.h"

/* HCAs count up from 1, so a fresh load always gives the same GUIDs. */
#define SWITCH_SERIAL BIT_ULL(32)

struct softhca_switch *softhca_switch __read_mostly;
const struct softhca_manager_ops __rcu *softhca_manager __read_mostly;
/* Guards every change to the switch, the links, the ports and their agents. */
DEFINE_MUTEX(softhca_subnet_mutex);

static const struct softhca_bypass_ops *bypass_ops;
static bool paths_changed;
static u32 last_serial;

void softhca_subnet_lock(void)
{
	mutex_lock(&softhca_subnet_mutex);
}

void softhca_subnet_unlock(void)
{
	if (paths_changed) {
		paths_changed = false;
		bypass_ops->recheck();
	}
	mutex_unlock(&softhca_subnet_mutex);
}

void softhca_subnet_paths_changed(void)
{
	lockdep_assert_held(&softhca_subnet_mutex);
	paths_changed = true;
}

void softhca_subnet_collect(void)
{
	bypass_ops->collect();
}

void softhca_subnet_set_manager(const struct softhca_manager_ops *ops)
{
	softhca_subnet_lock();
	rcu_assign_pointer(softhca_manager, ops);
	softhca_subnet_unlock();

	if (!ops)
		synchronize_rcu();
}

struct softhca_port *softhca_subnet_next_port(unsigned int number)
{
	for (; number < SOFTHCA_LINKS; number++) {
		if (softhca_link_is_up(&softhca_switch->links[number]))
			return softhca_subnet_port(number);
	}
	return NULL;
}

struct softhca_port *softhca_subnet_find_lid(u16 lid)
{
	struct softhca_port *port;

	softhca_for_each_port(port) {
		if (softhca_port_has_lid(port, lid))
			return port;
	}
	return NULL;
}

static struct softhca_link *take_link(void)
{
	unsigned int number;

	for (number = 1; number < SOFTHCA_LINKS; number++) {
		struct softhca_link *link = &softhca_switch->links[number];

		if (!link->taken) {
			link->taken = true;
			softhca_link_reset(link);
			return link;
		}
	}
	return NULL;
}

struct softhca_port *softhca_port_create(const char *description,
					 const struct softhca_port_ops *ops,
					 void *owner)
{
	const struct softhca_manager_ops *manager;
	struct softhca_link *link;
	struct softhca_port *port;

	port = kzalloc(sizeof(*port), GFP_KERNEL);
	if (!port)
		return ERR_PTR(-ENOMEM);

	softhca_subnet_lock();
	link = take_link();
	if (!link) {
		softhca_subnet_unlock();
		kfree(port);
		return ERR_PTR(-ENOSPC);
	}

	softhca_port_init(port, link, ++last_serial, description);
	port->ops = ops;
	port->owner = owner;

	manager = softhca_subnet_locked(softhca_manager);
	if (manager)
		manager->port_created(port);
	softhca_subnet_unlock();
	return port;
}

void softhca_port_plug(struct softhca_port *port)
{
	softhca_subnet_lock();
	rcu_assign_pointer(port->link->port, port);
	softhca_link_retrain(port->link);
	softhca_subnet_unlock();
}

void softhca_port_unplug(struct softhca_port *port)
{
	const struct softhca_manager_ops *manager;

	softhca_subnet_lock();
	softhca_link_set_cut(port->link, true);
	RCU_INIT_POINTER(port->link->port, NULL);
	softhca_observe_forget(port->link);

	manager = softhca_subnet_locked(softhca_manager);
	if (manager)
		manager->port_unplugged(port);
	softhca_subnet_unlock();

	synchronize_rcu();
}

void softhca_port_destroy(struct softhca_port *port)
{
	softhca_subnet_lock();
	port->link->taken = false;
	softhca_subnet_unlock();
	kfree(port);
}

static void switch_receive(void *owner, struct softhca_packet *packet,
			   struct softhca_run *run)
{
	const struct softhca_manager_ops *manager = rcu_dereference(softhca_manager);

	if (manager)
		manager->receive(packet);
	else
		softhca_packet_free(packet);
}

static const struct softhca_port_ops switch_port_ops = {
	.receive = switch_receive,
};

int softhca_fabric_init(const struct softhca_bypass_ops *bypass)
{
	struct softhca_link *link;
	unsigned int number;

	softhca_switch = vzalloc(sizeof(*softhca_switch));
	if (!softhca_switch)
		return -ENOMEM;

	bypass_ops = bypass;
	memset(softhca_switch->routes, SOFTHCA_NO_ROUTE, sizeof(softhca_switch->routes));

	for (number = 0; number < SOFTHCA_LINKS; number++) {
		link = &softhca_switch->links[number];
		link->number = number;
		softhca_link_reset(link);
		link->counters = alloc_percpu(struct softhca_link_counters);
		if (!link->counters) {
			softhca_fabric_exit();
			return -ENOMEM;
		}
	}

	link = &softhca_switch->links[0];
	link->end[SOFTHCA_SIDE_NODE].state = IB_PORT_ACTIVE;
	link->end[SOFTHCA_SIDE_SWITCH].state = IB_PORT_ACTIVE;
	softhca_port_init(&softhca_switch->port, link, SWITCH_SERIAL, "softhca switch");
	softhca_switch->port.ops = &switch_port_ops;
	RCU_INIT_POINTER(link->port, &softhca_switch->port);
	return 0;
}

void softhca_fabric_exit(void)
{
	unsigned int number;

	for (number = 0; number < SOFTHCA_LINKS; number++)
		free_percpu(softhca_switch->links[number].counters);
	vfree(softhca_switch);
}

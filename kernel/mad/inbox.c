// SPDX-License-Identifier: GPL-2.0
/* The queue of MADs for switches and simulated nodes, and the worker that empties it. */

#include <rdma/ib_mad.h>

#include "fabric/run.h"
#include "mad/dispatch.h"
#include "mad/inbox.h"

/*
 * A waiting MAD keeps its sender's credit, so a sender that floods is made to wait.
 * This limits, for each of the two QPs, those that have no such credit: the agents'
 * own, and what a fault rule has delayed.
 */
#define MAX_UNCREDITED 2048
/* Then other work gets its turn, and the subnet lock. */
#define MADS_PER_RUN 32

static void take_out(struct softhca_manager *manager, struct softhca_packet *packet)
{
	lockdep_assert_held(&manager->inbox.lock);

	list_del(&packet->node);
	manager->inbox.uncredited[packet->hdr.dest_qp] -= !packet->credits;
}

/* SMPs go first, so that a flood of GMPs does not keep an SM from its work. */
static struct softhca_packet *dequeue(struct softhca_manager *manager)
{
	struct list_head *packets = manager->inbox.packets;
	struct softhca_packet *packet;

	spin_lock(&manager->inbox.lock);
	packet = list_first_entry_or_null(&packets[list_empty(&packets[0])], typeof(*packet), node);
	if (packet)
		take_out(manager, packet);
	spin_unlock(&manager->inbox.lock);
	return packet;
}

/*
 * The worker also runs the QP0 or QP1 that gets a reply. It takes the replies in before
 * it sends more, so they never pile up, and a MAD costs no further switch of tasks.
 */
static void run_inbox(struct work_struct *work)
{
	struct softhca_manager *manager = container_of(work, typeof(*manager), inbox.work);
	struct softhca_subnet *subnet = manager->subnet;
	struct softhca_packet *packet;
	struct softhca_run run;
	unsigned int count = 0;

	softhca_run_init(&run, GLOBAL_ROOT_UID);
	softhca_subnet_lock(subnet);
	manager->sends.run = &run;
	while (count++ < MADS_PER_RUN && (packet = dequeue(manager))) {
		manager->sends.request = packet;
		softhca_mad_dispatch(packet);
		softhca_packet_free(packet, &run);
	}
	manager->sends.request = NULL;
	manager->sends.run = NULL;
	softhca_subnet_unlock(subnet);

	if (count > MADS_PER_RUN)
		queue_work(manager->wq, work);
	subnet->host->run(&run);
}

static bool enqueue(struct softhca_manager *manager, struct softhca_packet *packet)
{
	unsigned int *uncredited = &manager->inbox.uncredited[packet->hdr.dest_qp];
	struct list_head *packets = &manager->inbox.packets[packet->hdr.dest_qp];
	bool taken;

	spin_lock(&manager->inbox.lock);
	taken = (packet->credits || *uncredited < MAX_UNCREDITED) &&
		!READ_ONCE(packet->place.port->node->removed);
	if (taken) {
		*uncredited += !packet->credits;
		list_add_tail(&packet->node, packets);
	}
	spin_unlock(&manager->inbox.lock);

	/* The worker looks again by itself after it has taken a directed route one hop on. */
	if (taken && !(current_work() == &manager->inbox.work && manager->sends.run))
		queue_work(manager->wq, &manager->inbox.work);
	return taken;
}

/*
 * The fabric has checked that what is for QP0 or QP1 is a MAD. The Q_Key is checked
 * at once, since it is what keeps unprivileged senders out of the queue.
 */
void softhca_inbox_receive(struct softhca_port *port, struct softhca_packet *packet,
			   struct softhca_run *run)
{
	struct softhca_manager *manager = softhca_manager_of(port);

	if (packet->hdr.dest_qp > 1) {
		/* A simulated CA has no other QP, and so takes data as a dead host would. */
		if (softhca_is_switch(port->node))
			softhca_mad_count(manager, SOFTHCA_MAD_DROP_MALFORMED);
	} else if (packet->hdr.dest_qp == 1 && packet->hdr.qkey != IB_QP1_QKEY) {
		softhca_port_violation(port, SOFTHCA_BAD_QKEY, packet);
	} else {
		if (enqueue(manager, packet))
			return;
		softhca_mad_count(manager, SOFTHCA_MAD_DROP_OVERLOAD);
		softhca_port_count(port, SOFTHCA_PORT_VL15_DROPPED, packet->hdr.dest_qp == 0);
	}
	softhca_packet_free(packet, run);
}

void softhca_inbox_purge(struct softhca_manager *manager)
{
	struct softhca_packet *packet, *next;
	LIST_HEAD(stale);
	unsigned int qp;

	spin_lock(&manager->inbox.lock);
	for (qp = 0; qp < ARRAY_SIZE(manager->inbox.packets); qp++) {
		list_for_each_entry_safe(packet, next, &manager->inbox.packets[qp], node) {
			if (packet->place.port->node->removed) {
				take_out(manager, packet);
				list_add(&packet->node, &stale);
			}
		}
	}
	spin_unlock(&manager->inbox.lock);
	softhca_packet_free_list(&stale, NULL);
}

void softhca_inbox_init(struct softhca_manager *manager)
{
	spin_lock_init(&manager->inbox.lock);
	INIT_LIST_HEAD(&manager->inbox.packets[0]);
	INIT_LIST_HEAD(&manager->inbox.packets[1]);
	INIT_WORK(&manager->inbox.work, run_inbox);
}

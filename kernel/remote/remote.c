// SPDX-License-Identifier: GPL-2.0
/* Plugging a cable to another host in, and taking it down. */

#include <linux/kthread.h>
#include <linux/sched/task.h>
#include <linux/slab.h>
#include <net/sock.h>

#include "fabric/cable.h"
#include "mad/sm.h"
#include "remote/stream.h"

/* A cable that has been silent for so long gives way to a new one: its host has restarted. */
#define STALE_JIFFIES (2 * HZ)

static void cross(struct softhca_port *port, struct softhca_packet *packet, struct softhca_run *run)
{
	softhca_stream_enqueue(port->node->owner, packet, run);
}

static void retrained(struct softhca_port *port)
{
	const struct softhca_port *own = softhca_port_peer(port);
	struct softhca_stream *stream = port->node->owner;

	if (stream->follows_peer || !own)
		return;
	spin_lock(&stream->lock);
	stream->link.willing = softhca_port_is_willing(own);
	stream->link.widths = own->link.widths_enabled;
	stream->link.speeds = own->link.speeds_enabled;
	stream->link_is_news = true;
	spin_unlock(&stream->lock);
	softhca_stream_wake_sender(stream);
}

static const struct softhca_node_ops stand_in_ops = {
	.receive = cross,
	.retrained = retrained,
};

static void stop(struct task_struct *thread)
{
	if (!thread)
		return;
	kthread_stop(thread);
	put_task_struct(thread);
}

/* For a stream that has an error, and whose stand-in is not in the subnet. */
static void destroy(struct softhca_stream *stream)
{
	if (stream->stand_in)
		softhca_node_destroy(stream->stand_in);
	sockfd_put(stream->socket);
	kvfree(stream->slots);
	kvfree(stream->out.bytes);
	kfree(stream->in.bytes);
	kfree(stream->address);
	softhca_stream_put(stream);
}

static void tear_down(struct work_struct *work)
{
	struct softhca_stream *stream = container_of(work, struct softhca_stream, teardown);
	struct softhca_subnet *subnet = stream->remotes->subnet;
	struct sock *sk = stream->socket->sk;

	stop(stream->receiver);
	stop(stream->sender);
	/* A flush that begins after this sees the error. */
	mutex_lock(&stream->send_lock);
	mutex_unlock(&stream->send_lock);

	softhca_subnet_lock(subnet);
	list_del(&stream->node);
	softhca_node_remove(stream->stand_in);
	softhca_sm_elect(subnet->manager, false);
	softhca_subnet_unlock(subnet);
	softhca_subnet_settle(subnet);
	softhca_stream_empty_queues(stream);

	/* Whoever connected the socket learns the cause from it. */
	WRITE_ONCE(sk->sk_err, -stream->error);
	sk_error_report(sk);
	kernel_sock_shutdown(stream->socket, SHUT_RDWR);
	destroy(stream);
}

/* It may end by itself, so the stream holds it. */
static struct task_struct *create_thread(struct softhca_stream *stream, int (*body)(void *),
					 const char *job)
{
	struct task_struct *thread = kthread_create(body, stream, "softhca_%s%u", job, stream->host);

	if (IS_ERR(thread))
		return NULL;
	/* It does an adapter's work, which programs that poll must not hold up. */
	set_user_nice(thread, MIN_NICE);
	return get_task_struct(thread);
}

static struct softhca_node *create_stand_in(struct softhca_stream *stream,
					    const struct softhca_peer *peer)
{
	struct softhca_node *node;

	node = softhca_node_create(stream->remotes->subnet, SOFTHCA_NODE_SWITCH, 1);
	if (!node)
		return NULL;
	node->stands_in = true;
	node->ops = &stand_in_ops;
	node->owner = stream;
	node->guid = peer->guid;
	node->system_guid = peer->guid;
	node->ports[0].guid = peer->guid;
	strscpy(node->description, peer->name, sizeof(node->description));
	return node;
}

/* Takes @socket. */
static struct softhca_stream *create(struct softhca_remotes *remotes, struct socket *socket,
				     const struct softhca_peer *peer)
{
	struct softhca_stream *stream = kzalloc(sizeof(*stream), GFP_KERNEL);

	if (!stream) {
		sockfd_put(socket);
		return NULL;
	}
	kref_init(&stream->ref);
	stream->remotes = remotes;
	stream->socket = socket;
	stream->host = peer->host;
	stream->timeout = msecs_to_jiffies(peer->timeout_ms);
	stream->outlet.flush = softhca_stream_flush;
	mutex_init(&stream->send_lock);
	init_waitqueue_head(&stream->sender_wait);
	INIT_WORK(&stream->teardown, tear_down);

	stream->address = kstrdup(peer->address, GFP_KERNEL);
	stream->in.bytes = kmalloc(SOFTHCA_RECEIVE_BUFFER, GFP_KERNEL);
	stream->out.bytes = kvmalloc(SOFTHCA_SEND_BUFFER, GFP_KERNEL);
	stream->slots = kvcalloc(SOFTHCA_SLOTS_IN_ALL, sizeof(*stream->slots), GFP_KERNEL);
	stream->stand_in = create_stand_in(stream, peer);
	if (stream->address && stream->in.bytes && stream->out.bytes && stream->slots &&
	    stream->stand_in) {
		softhca_stream_init_queues(stream);
		return stream;
	}
	destroy(stream);
	return NULL;
}

/* The last, so that HCAs get the ports that they would have without it. */
static struct softhca_port *find_free_port(struct softhca_subnet *subnet)
{
	struct softhca_port *port, *last = NULL;
	struct softhca_node *node;
	unsigned long id;

	softhca_for_each_node(subnet, id, node) {
		softhca_for_each_port(node, port) {
			if (!softhca_is_end_port(port) && !softhca_port_cable(port))
				last = port;
		}
	}
	return last;
}

static struct softhca_stream *find(struct softhca_remotes *remotes, u16 host)
{
	struct softhca_stream *stream;

	lockdep_assert_held(&remotes->subnet->lock);

	list_for_each_entry(stream, &remotes->all, node) {
		if (stream->host == host)
			return stream;
	}
	return NULL;
}

static int make_way(struct softhca_remotes *remotes, u16 host)
{
	struct softhca_stream *old;
	int err = 0;

	softhca_subnet_lock(remotes->subnet);
	old = find(remotes, host);
	if (old && READ_ONCE(old->silence) >= STALE_JIFFIES)
		softhca_stream_fail(old, -ETIMEDOUT);
	else if (old && !READ_ONCE(old->error))
		err = -EEXIST;
	softhca_subnet_unlock(remotes->subnet);
	flush_workqueue(remotes->wq);
	return err;
}

static int plug_in(struct softhca_stream *stream)
{
	struct softhca_subnet *subnet = stream->remotes->subnet;
	struct softhca_port *far = &stream->stand_in->ports[1], *own;
	struct sock *sk = stream->socket->sk;
	int err;

	softhca_subnet_lock(subnet);
	own = find_free_port(subnet);
	err = own ? softhca_cable_connect(own, far) : -ENOSPC;
	if (err)
		goto out;

	/* Writeback may depend on the cable. */
	sk->sk_allocation = GFP_NOIO;
	WRITE_ONCE(sk->sk_rcvtimeo, SOFTHCA_BEAT_JIFFIES);
	WRITE_ONCE(sk->sk_sndtimeo, SOFTHCA_BEAT_JIFFIES);

	/* Until the peer has spoken of its port. */
	far->link.disabled = true;
	list_add_tail(&stream->node, &stream->remotes->all);
	softhca_node_insert(stream->stand_in);
	softhca_sm_elect(subnet->manager, false);
	softhca_node_power_on(stream->stand_in);

	/* The first may end the stream at once, but the teardown waits for the lock. */
	wake_up_process(stream->sender);
	wake_up_process(stream->receiver);
out:
	softhca_subnet_unlock(subnet);
	return err;
}

static bool is_suitable(const struct socket *socket)
{
	int family = socket->sk->sk_family;

	return socket->type == SOCK_STREAM &&
	       (sk_is_tcp(socket->sk) || family == AF_UNIX || family == AF_VSOCK);
}

int softhca_remote_open(struct softhca_remotes *remotes, int fd, const struct softhca_peer *peer)
{
	struct softhca_stream *stream;
	struct socket *socket;
	int err;

	socket = sockfd_lookup(fd, &err);
	if (!socket)
		return err;
	err = is_suitable(socket) ? make_way(remotes, peer->host) : -EPROTOTYPE;
	if (err) {
		sockfd_put(socket);
		return err;
	}

	stream = create(remotes, socket, peer);
	if (!stream)
		return -ENOMEM;
	stream->sender = create_thread(stream, softhca_stream_sender, "tx");
	stream->receiver = create_thread(stream, softhca_stream_receiver, "rx");
	err = stream->sender && stream->receiver ? plug_in(stream) : -ENOMEM;
	if (err) {
		stop(stream->receiver);
		stop(stream->sender);
		destroy(stream);
	}
	return err;
}

void softhca_remote_close(struct softhca_remotes *remotes, int host)
{
	struct softhca_stream *stream;

	softhca_subnet_lock(remotes->subnet);
	list_for_each_entry(stream, &remotes->all, node) {
		if (host < 0 || stream->host == host)
			softhca_stream_fail(stream, -ECONNABORTED);
	}
	softhca_subnet_unlock(remotes->subnet);
	flush_workqueue(remotes->wq);
}

u16 softhca_remote_host(const struct softhca_node *node)
{
	return ((const struct softhca_stream *)node->owner)->host;
}

const char *softhca_remote_address(const struct softhca_node *node)
{
	return ((const struct softhca_stream *)node->owner)->address;
}

int softhca_remotes_init(struct softhca_remotes *remotes, struct softhca_subnet *subnet)
{
	remotes->subnet = subnet;
	INIT_LIST_HEAD(&remotes->all);
	remotes->wq = alloc_workqueue("softhca_cable", WQ_UNBOUND | WQ_MEM_RECLAIM, 0);
	return remotes->wq ? 0 : -ENOMEM;
}

void softhca_remotes_exit(struct softhca_remotes *remotes)
{
	destroy_workqueue(remotes->wq);
}

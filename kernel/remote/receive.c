// SPDX-License-Identifier: GPL-2.0
/* The cable's receiver thread: it reads frames, carries their packets on, and runs the QPs. */

#include <linux/sched/mm.h>

#include "fabric/cable.h"
#include "fabric/forward.h"
#include "remote/stream.h"

/* Within a stream of bursts, so many may be read before they are served and acknowledged. */
#define MAX_EAGER_READS 4

/* Other threads wait for the QPs of a run, so it ends before this thread may wait. */
static void finish_run(struct softhca_stream *stream)
{
	stream->remotes->subnet->host->run(&stream->run);
	softhca_run_init(&stream->run, INVALID_UID);
	stream->eager_reads = 0;
}

/*
 * Wait for more bytes. The first @size go to @payload, which saves copying it, and the rest
 * to the buffer. Returns how many went to @payload.
 */
static int read_more(struct softhca_stream *stream, void *payload, u32 size)
{
	struct softhca_stream_buffer *in = &stream->in;
	struct kvec vectors[2] = { { payload, size } };
	bool eager = size && stream->eager_reads++ < MAX_EAGER_READS;
	int got;

	in->end -= in->start;
	memmove(in->bytes, in->bytes + in->start, in->end);
	in->start = 0;
	vectors[1] = (struct kvec){ in->bytes + in->end, SOFTHCA_RECEIVE_BUFFER - in->end };

	/* Counted in waits, so that a pause of this host is not held against the peer. */
	for (;; eager = false) {
		struct msghdr message = {};

		if (!eager) {
			finish_run(stream);
			cond_resched();
		}
		if (READ_ONCE(stream->error) || stream->silence >= stream->timeout)
			return -ETIMEDOUT;
		got = kernel_recvmsg(stream->socket, &message, vectors, ARRAY_SIZE(vectors),
				     size + vectors[1].iov_len, eager ? MSG_DONTWAIT : 0);
		if (got != -EAGAIN)
			break;
		if (!eager)
			WRITE_ONCE(stream->silence, stream->silence + SOFTHCA_BEAT_JIFFIES);
	}
	if (got <= 0)
		return got ?: -ECONNRESET;

	WRITE_ONCE(stream->silence, 0);
	size = min_t(u32, size, got);
	in->end += got - size;
	return size;
}

/* The cable loses nothing, so it waits for memory. False once it has ended. */
static bool await_memory(struct softhca_stream *stream)
{
	finish_run(stream);
	memalloc_retry_wait(GFP_NOIO);
	return !READ_ONCE(stream->error);
}

static int read_payload(struct softhca_stream *stream, struct softhca_packet *packet)
{
	struct softhca_stream_buffer *in = &stream->in;
	u32 done = min(packet->length, in->end - in->start);
	int got;

	memcpy(packet->data, in->bytes + in->start, done);
	in->start += done;
	for (; done < packet->length; done += got) {
		got = read_more(stream, packet->data + done, packet->length - done);
		if (got < 0)
			return got;
	}
	return 0;
}

static int take_packet(struct softhca_stream *stream, const struct softhca_frame *frame)
{
	struct softhca_packet *packet;
	int err;

	while (!(packet = softhca_packet_alloc(frame->length, GFP_KERNEL))) {
		if (!await_memory(stream))
			return -ENOMEM;
	}
	packet->hdr = frame->hdr;
	packet->hints.mtu = frame->mtu;
	packet->hints.vendor_err = frame->prefix.cause;
	packet->place.hops = frame->prefix.hops;
	packet->place.duplicate = frame->prefix.flags & SOFTHCA_FRAME_DUPLICATE;

	err = read_payload(stream, packet);
	if (!err && frame->slot != SOFTHCA_NO_SLOT) {
		do
			err = softhca_stream_charge(stream, packet, frame->slot);
		while (err == -ENOMEM && await_memory(stream));
	}
	if (err)
		softhca_packet_free(packet, NULL);
	else
		softhca_fabric_accept(&stream->stand_in->ports[1], packet, &stream->run);
	return err;
}

static int take_credits(struct softhca_stream *stream, const struct softhca_frame *frame)
{
	__be16 slot;
	u32 at;

	for (at = 0; at < frame->length; at += sizeof(slot)) {
		memcpy(&slot, frame->body + at, sizeof(slot));
		if (!softhca_stream_release(stream, be16_to_cpu(slot), &stream->run))
			return -EPROTO;
	}
	return 0;
}

static void take_link(struct softhca_stream *stream, const struct softhca_frame_link *link)
{
	struct softhca_port *port = &stream->stand_in->ports[1];
	struct softhca_subnet *subnet = stream->remotes->subnet;

	finish_run(stream);
	softhca_subnet_lock(subnet);
	WRITE_ONCE(port->link.disabled, !link->willing);
	port->link.widths_enabled = link->widths;
	port->link.speeds_enabled = link->speeds;
	stream->follows_peer = true;
	softhca_link_retrain(port);
	stream->follows_peer = false;
	softhca_subnet_unlock(subnet);
}

static int take_next(struct softhca_stream *stream)
{
	struct softhca_stream_buffer *in = &stream->in;
	struct softhca_frame frame;
	int size;

	static_assert(SOFTHCA_RECEIVE_BUFFER > SOFTHCA_MAX_FRAME_HEAD);

	size = softhca_frame_parse(in->bytes + in->start, in->end - in->start, &frame);
	if (size <= 0)
		return size ?: read_more(stream, NULL, 0);
	in->start += size;

	if (frame.prefix.type == SOFTHCA_FRAME_PACKET)
		return take_packet(stream, &frame);
	if (frame.prefix.type == SOFTHCA_FRAME_CREDITS)
		return take_credits(stream, &frame);
	if (frame.prefix.type == SOFTHCA_FRAME_LINK)
		take_link(stream, (const void *)frame.body);
	return 0;
}

int softhca_stream_receiver(void *data)
{
	struct softhca_stream *stream = data;
	int err;

	memalloc_noio_save();
	softhca_run_init(&stream->run, INVALID_UID);
	do
		err = take_next(stream);
	while (!err);
	finish_run(stream);
	softhca_stream_fail(stream, err);
	return 0;
}

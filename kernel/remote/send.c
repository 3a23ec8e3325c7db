// SPDX-License-Identifier: GPL-2.0
/*
 * Writing frames to the socket. Whoever ends a run sends what the socket takes at once.
 * The rest is for the cable's sender thread, which alone waits for the peer.
 */

#include <linux/kthread.h>
#include <linux/sched/mm.h>
#include <softhca/causes.h>

#include "remote/stream.h"

static_assert(SOFTHCA_MAX_BURST <= SOFTHCA_MAX_FRAME_PAYLOAD);

#define PREFIX_BYTES sizeof(struct softhca_frame_prefix)
/* The longest packet, and after it the credits. */
#define RESERVE (PREFIX_BYTES + SOFTHCA_MAX_HEADER_BYTES + SOFTHCA_MAX_BURST + \
		 SOFTHCA_MAX_FRAME_HEAD)

/* Its body is in place. */
static void end_frame(struct softhca_stream_buffer *out, enum softhca_frame_type type, u32 length)
{
	const struct softhca_frame_prefix prefix = { .type = type, .length = cpu_to_be32(length) };

	memcpy(out->bytes + out->end, &prefix, sizeof(prefix));
	out->end += sizeof(prefix) + length;
}

static void put_link(struct softhca_stream *stream)
{
	struct softhca_stream_buffer *out = &stream->out;

	spin_lock(&stream->lock);
	if (stream->link_is_news) {
		memcpy(out->bytes + out->end + PREFIX_BYTES, &stream->link, sizeof(stream->link));
		end_frame(out, SOFTHCA_FRAME_LINK, sizeof(stream->link));
	}
	stream->link_is_news = false;
	spin_unlock(&stream->lock);
}

/* Consumes @packet. If its payload was withdrawn, it counts as never sent. */
static void put_packet(struct softhca_stream *stream, struct softhca_packet *packet, u16 slot)
{
	u8 *start = stream->out.bytes + stream->out.end, *headers = start + PREFIX_BYTES;
	const struct softhca_frame_prefix prefix = {
		.type = SOFTHCA_FRAME_PACKET,
		.flags = packet->place.duplicate ? SOFTHCA_FRAME_DUPLICATE : 0,
		.header_bytes = softhca_wire_put_headers(headers, &packet->hdr, packet->length),
		.hops = packet->place.hops,
		.mtu = packet->hints.mtu ? ib_mtu_int_to_enum(packet->hints.mtu) : 0,
		.cause = SOFTHCA_CAUSE(packet->hints.vendor_err),
		.slot = cpu_to_be16(slot),
		.length = cpu_to_be32(packet->length),
	};

	memcpy(start, &prefix, sizeof(prefix));
	if (softhca_packet_read(packet, 0, headers + prefix.header_bytes, packet->length))
		softhca_stream_release(stream, slot, NULL);
	else
		stream->out.end += sizeof(prefix) + prefix.header_bytes + packet->length;
	softhca_packet_free(packet, NULL);
}

/* About a burst's worth. Returns whether the channel may have more. */
static bool put_turn(struct softhca_stream *stream, enum softhca_channel_id id)
{
	u32 end = stream->out.end + SOFTHCA_MAX_BURST;
	struct softhca_packet *packet;
	u16 slot;

	while (stream->out.end < end) {
		packet = softhca_stream_dequeue(stream, id, &slot);
		if (!packet)
			return false;
		put_packet(stream, packet, slot);
	}
	return true;
}

/* Fill the empty buffer. Returns whether there may be more to send. */
static bool fill(struct softhca_stream *stream)
{
	struct softhca_stream_buffer *out = &stream->out;
	unsigned int id, credits;
	bool more = false;

	/* A turn begins its last packet before it has a burst's worth. */
	static_assert((SOFTHCA_MAX_BURST + RESERVE) * SOFTHCA_CHANNELS < SOFTHCA_SEND_BUFFER);

	out->start = 0;
	out->end = 0;
	put_link(stream);
	for (id = 0; id < SOFTHCA_CHANNELS; id++)
		more |= put_turn(stream, id);

	credits = softhca_stream_repay(stream, out->bytes + out->end + PREFIX_BYTES);
	if (credits)
		end_frame(out, SOFTHCA_FRAME_CREDITS, credits * sizeof(__be16));
	return more || credits == SOFTHCA_MAX_FRAME_CREDITS;
}

static bool is_empty(const struct softhca_stream_buffer *out)
{
	return out->start == out->end;
}

/* Returns whether the socket took anything. */
static bool transmit(struct softhca_stream *stream, int flags)
{
	struct softhca_stream_buffer *out = &stream->out;
	struct kvec vector = { out->bytes + out->start, out->end - out->start };
	struct msghdr message = { .msg_flags = flags | MSG_NOSIGNAL };
	int sent = kernel_sendmsg(stream->socket, &message, &vector, 1, vector.iov_len);

	if (sent > 0)
		out->start += sent;
	else if (sent && sent != -EAGAIN && sent != -EINTR && sent != -ERESTARTSYS)
		softhca_stream_fail(stream, sent);
	return sent > 0;
}

void softhca_stream_flush(struct softhca_outlet *outlet)
{
	struct softhca_stream *stream = container_of(outlet, struct softhca_stream, outlet);
	bool more = true;

	if (mutex_trylock(&stream->send_lock)) {
		/* The teardown takes the lock after the error is set, and only then frees. */
		if (!READ_ONCE(stream->error) && is_empty(&stream->out)) {
			more = fill(stream);
			if (!is_empty(&stream->out))
				transmit(stream, MSG_DONTWAIT);
			more |= !is_empty(&stream->out);
		}
		mutex_unlock(&stream->send_lock);
	}
	if (more)
		softhca_stream_wake_sender(stream);
	softhca_stream_put(stream);
}

/* Counted in waits, not by the clock, so that a pause of this host is not held against the peer. */
static void drain(struct softhca_stream *stream)
{
	unsigned long stalled = 0;

	while (!is_empty(&stream->out) && !READ_ONCE(stream->error)) {
		stalled = transmit(stream, 0) ? 0 : stalled + SOFTHCA_BEAT_JIFFIES;
		if (stalled > stream->timeout)
			softhca_stream_fail(stream, -ETIME);
	}
}

int softhca_stream_sender(void *data)
{
	struct softhca_stream *stream = data;
	unsigned long beat = jiffies;
	bool more;

	memalloc_noio_save();
	while (!READ_ONCE(stream->error)) {
		/* Pairs with softhca_stream_wake_sender(). */
		xchg(&stream->sender_wanted, false);

		mutex_lock(&stream->send_lock);
		drain(stream);
		more = fill(stream);
		if (time_after_eq(jiffies, beat)) {
			beat = jiffies + SOFTHCA_BEAT_JIFFIES;
			if (is_empty(&stream->out))
				end_frame(&stream->out, SOFTHCA_FRAME_BEAT, 0);
			/* The peer may be waiting for a third host, whose cable must end first. */
			if (softhca_stream_blocked_since(stream, jiffies - 2 * stream->timeout))
				softhca_stream_fail(stream, -ETIME);
		}
		drain(stream);
		mutex_unlock(&stream->send_lock);

		if (more)
			cond_resched();
		else
			wait_event_idle_timeout(stream->sender_wait,
						READ_ONCE(stream->sender_wanted) ||
						kthread_should_stop(), SOFTHCA_BEAT_JIFFIES);
	}
	return 0;
}

// SPDX-License-Identifier: GPL-2.0
/* What waits to cross a cable, and the credits of what has crossed. */

#include <linux/slab.h>

#include "remote/stream.h"

/* ACKs, the agents' replies, and what a fault rule has delayed. */
#define MAX_UNCREDITED 16384

struct debt {
	struct softhca_credits credits;
	struct softhca_stream *stream;
	struct list_head node;
	u64 responses;			/* that must have left before it is repaid */
	u32 bytes;
	u16 slot;
	u8 channel;
};

static void free_stream(struct kref *ref)
{
	kfree(container_of(ref, struct softhca_stream, ref));
}

void softhca_stream_put(struct softhca_stream *stream)
{
	kref_put(&stream->ref, free_stream);
}

void softhca_stream_fail(struct softhca_stream *stream, int error)
{
	spin_lock(&stream->lock);
	if (!stream->error) {
		WRITE_ONCE(stream->error, error);
		queue_work(stream->remotes->wq, &stream->teardown);
	}
	spin_unlock(&stream->lock);
}

void softhca_stream_wake_sender(struct softhca_stream *stream)
{
	/* Pairs with the sender's exchange: it looks at the queues after that. */
	if (!xchg(&stream->sender_wanted, true))
		wake_up(&stream->sender_wait);
}

/* At the end of @run if that can be, which saves a switch of tasks. */
static void request_flush(struct softhca_stream *stream, struct softhca_run *run)
{
	if (run && !run->outlet) {
		kref_get(&stream->ref);
		run->outlet = &stream->outlet;
	} else if (!run || run->outlet != &stream->outlet) {
		softhca_stream_wake_sender(stream);
	}
}

void softhca_stream_enqueue(struct softhca_stream *stream, struct softhca_packet *packet,
			    struct softhca_run *run)
{
	enum softhca_channel_id id = softhca_channel_of(&packet->hdr);
	struct softhca_channel *channel = &stream->channels[id];
	struct softhca_port *port = packet->place.port;
	bool taken, streaming;

	spin_lock(&stream->lock);
	taken = !stream->error && (packet->credits || stream->uncredited < MAX_UNCREDITED);
	streaming = id == SOFTHCA_CHANNEL_REQUESTS && channel->sent.slots;
	if (taken) {
		stream->uncredited += !packet->credits;
		list_add_tail(&packet->node, &channel->packets);
		channel->queued++;
	}
	spin_unlock(&stream->lock);

	if (unlikely(!taken)) {
		softhca_port_count(port, SOFTHCA_PORT_XMIT_DISCARDS, softhca_packet_count(packet));
		softhca_packet_free(packet, run);
	} else if (streaming && run && uid_valid(run->user)) {
		/* A program that posts without waiting goes on, and its posts share a segment. */
		softhca_stream_wake_sender(stream);
	} else {
		request_flush(stream, run);
	}
}

static bool window_take(struct softhca_window *window, u32 bytes)
{
	if (window->slots == SOFTHCA_WINDOW_SLOTS || window->bytes + bytes > SOFTHCA_WINDOW_BYTES)
		return false;
	window->slots++;
	window->bytes += bytes;
	return true;
}

static void window_give(struct softhca_window *window, u32 bytes)
{
	window->slots--;
	window->bytes -= bytes;
}

static u16 fill_slot(struct softhca_stream *stream, const struct softhca_packet *packet, u8 channel)
{
	u16 index = stream->free_slot;
	struct softhca_slot *slot = &stream->slots[index];

	stream->free_slot = slot->next_free;
	slot->credits = packet->credits;
	slot->bytes = packet->length;
	slot->channel = channel;
	atomic_inc(&slot->credits->taken);
	return index;
}

struct softhca_packet *softhca_stream_dequeue(struct softhca_stream *stream,
					      enum softhca_channel_id id, u16 *slot)
{
	struct softhca_channel *channel = &stream->channels[id];
	struct softhca_packet *packet;

	spin_lock(&stream->lock);
	packet = list_first_entry_or_null(&channel->packets, typeof(*packet), node);
	if (packet && packet->credits && !window_take(&channel->sent, packet->length)) {
		if (!channel->blocked)
			channel->blocked_since = jiffies;
		channel->blocked = true;
		packet = NULL;
	} else if (packet) {
		list_del(&packet->node);
		channel->dequeued++;
		channel->blocked = false;
		stream->uncredited -= !packet->credits;
		*slot = packet->credits ? fill_slot(stream, packet, id) : SOFTHCA_NO_SLOT;
	}
	spin_unlock(&stream->lock);
	return packet;
}

bool softhca_stream_release(struct softhca_stream *stream, u16 index, struct softhca_run *run)
{
	struct softhca_credits *credits;
	struct softhca_slot *slot;
	bool blocked = false;

	if (index >= SOFTHCA_SLOTS_IN_ALL)
		return false;
	slot = &stream->slots[index];

	spin_lock(&stream->lock);
	credits = slot->credits;
	if (credits) {
		window_give(&stream->channels[slot->channel].sent, slot->bytes);
		blocked = stream->channels[slot->channel].blocked;
		slot->credits = NULL;
		slot->next_free = stream->free_slot;
		stream->free_slot = index;
	}
	spin_unlock(&stream->lock);

	if (blocked)
		request_flush(stream, run);
	if (credits)
		credits->give_back(credits, run);
	return credits;
}

static void free_debt(struct debt *debt)
{
	softhca_stream_put(debt->stream);
	kfree(debt);
}

/* A requester that has all its credits takes a missing answer for lost, so answers go first. */
static void give_back(struct softhca_credits *credits, struct softhca_run *run)
{
	struct debt *debt = container_of(credits, struct debt, credits);
	struct softhca_stream *stream = debt->stream;
	bool open;

	if (!atomic_dec_and_test(&credits->taken))
		return;

	spin_lock(&stream->lock);
	open = !stream->error;
	if (open) {
		if (debt->channel == SOFTHCA_CHANNEL_REQUESTS)
			debt->responses = stream->channels[SOFTHCA_CHANNEL_RESPONSES].queued;
		list_add_tail(&debt->node, &stream->channels[debt->channel].debts);
		/* Under the lock, since the debt may have been the last to keep the stream. */
		request_flush(stream, run);
	}
	spin_unlock(&stream->lock);

	if (!open)
		free_debt(debt);
}

int softhca_stream_charge(struct softhca_stream *stream, struct softhca_packet *packet, u16 slot)
{
	struct debt *debt = kmalloc(sizeof(*debt), GFP_KERNEL | __GFP_NOWARN);
	bool fits;

	if (!debt)
		return -ENOMEM;
	*debt = (struct debt){
		.credits.give_back = give_back,
		.stream = stream,
		.bytes = packet->length,
		.slot = slot,
		.channel = softhca_channel_of(&packet->hdr),
	};

	spin_lock(&stream->lock);
	fits = window_take(&stream->channels[debt->channel].received, debt->bytes);
	spin_unlock(&stream->lock);
	if (!fits) {
		kfree(debt);
		return -ENOBUFS;
	}
	kref_get(&stream->ref);
	softhca_packet_charge(packet, &debt->credits);
	return 0;
}

unsigned int softhca_stream_repay(struct softhca_stream *stream, u8 *slots)
{
	const struct softhca_channel *responses = &stream->channels[SOFTHCA_CHANNEL_RESPONSES];
	struct softhca_channel *channel;
	struct debt *debt, *next;
	unsigned int count = 0;
	__be16 slot;

	spin_lock(&stream->lock);
	for (channel = stream->channels; channel < stream->channels + SOFTHCA_CHANNELS; channel++) {
		list_for_each_entry_safe(debt, next, &channel->debts, node) {
			if (count == SOFTHCA_MAX_FRAME_CREDITS ||
			    debt->responses > responses->dequeued)
				break;
			slot = cpu_to_be16(debt->slot);
			memcpy(slots + count++ * sizeof(slot), &slot, sizeof(slot));
			window_give(&channel->received, debt->bytes);
			list_del(&debt->node);
			free_debt(debt);
		}
	}
	spin_unlock(&stream->lock);
	return count;
}

bool softhca_stream_blocked_since(struct softhca_stream *stream, unsigned long time)
{
	bool blocked = false;
	unsigned int id;

	spin_lock(&stream->lock);
	for (id = 0; id < SOFTHCA_CHANNELS; id++)
		blocked |= stream->channels[id].blocked &&
			   time_before(stream->channels[id].blocked_since, time);
	spin_unlock(&stream->lock);
	return blocked;
}

void softhca_stream_init_queues(struct softhca_stream *stream)
{
	unsigned int i;

	spin_lock_init(&stream->lock);
	for (i = 0; i < SOFTHCA_CHANNELS; i++) {
		INIT_LIST_HEAD(&stream->channels[i].packets);
		INIT_LIST_HEAD(&stream->channels[i].debts);
	}
	for (i = 0; i < SOFTHCA_SLOTS_IN_ALL; i++)
		stream->slots[i].next_free = i + 1;
}

void softhca_stream_empty_queues(struct softhca_stream *stream)
{
	struct debt *debt, *next;
	unsigned int i;

	for (i = 0; i < SOFTHCA_CHANNELS; i++) {
		softhca_packet_free_list(&stream->channels[i].packets, NULL);
		list_for_each_entry_safe(debt, next, &stream->channels[i].debts, node)
			free_debt(debt);
	}
	for (i = 0; i < SOFTHCA_SLOTS_IN_ALL; i++)
		softhca_stream_release(stream, i, NULL);
}

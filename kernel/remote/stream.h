/* SPDX-License-Identifier: GPL-2.0 */
/*
 * One cable to another host.
 *
 * A packet that crosses leaves its credit in a slot here. The other host charges its
 * copy to a debt, and names the slot again when that copy has been consumed. So the
 * sender waits for a slow host as it does for a slow QP, however many cables lie between.
 */
#ifndef SOFTHCA_REMOTE_STREAM_H
#define SOFTHCA_REMOTE_STREAM_H

#include <linux/kref.h>
#include <linux/net.h>

#include "fabric/run.h"
#include "remote/frame.h"
#include "remote/remote.h"

/* Something is sent at least so often, and no thread blocks for longer. */
#define SOFTHCA_BEAT_JIFFIES (HZ / 4)
#define SOFTHCA_SEND_BUFFER SZ_512K
#define SOFTHCA_RECEIVE_BUFFER SZ_16K
#define SOFTHCA_SLOTS_IN_ALL (SOFTHCA_CHANNELS * SOFTHCA_WINDOW_SLOTS)

struct softhca_window {
	u32 slots;
	u32 bytes;
};

struct softhca_channel {
	struct list_head packets;	/* to be sent */
	u64 queued;			/* how many have joined that list, and left it */
	u64 dequeued;
	bool blocked;			/* the first of them does not fit the window */
	unsigned long blocked_since;
	struct softhca_window sent;
	struct softhca_window received;
	struct list_head debts;		/* whose packets are consumed */
};

struct softhca_slot {
	struct softhca_credits *credits;	/* NULL if it is free */
	u32 bytes;
	u16 next_free;
	u8 channel;
};

/* The bytes from start to end are yet to be sent, or to be parsed. */
struct softhca_stream_buffer {
	u8 *bytes;
	u32 start;
	u32 end;
};

struct softhca_stream {
	struct kref ref;		/* while it is open; each debt; each run that will flush */
	struct softhca_remotes *remotes;
	struct list_head node;
	struct softhca_node *stand_in;
	struct socket *socket;
	struct work_struct teardown;
	u16 host;
	char *address;
	unsigned long timeout;

	spinlock_t lock;		/* guards this group */
	int error;			/* why it has ended; from then on it takes nothing */
	struct softhca_channel channels[SOFTHCA_CHANNELS];
	struct softhca_slot *slots;
	u16 free_slot;
	unsigned int uncredited;	/* among the packets to be sent */
	bool link_is_news;
	struct softhca_frame_link link;

	struct mutex send_lock;		/* guards the buffer, and the order of the frames */
	struct softhca_stream_buffer out;
	struct softhca_outlet outlet;
	struct task_struct *sender;
	wait_queue_head_t sender_wait;
	bool sender_wanted;

	struct task_struct *receiver;	/* the rest is its own */
	struct softhca_stream_buffer in;
	struct softhca_run run;
	unsigned int eager_reads;	/* since the run was last finished */
	unsigned long silence;		/* in jiffies */
	bool follows_peer;		/* under the subnet lock: it is retraining the link */
};

/* queue.c. None of this sleeps. */

void softhca_stream_put(struct softhca_stream *stream);
/* End the cable, unless it has ended. */
void softhca_stream_fail(struct softhca_stream *stream, int error);
void softhca_stream_wake_sender(struct softhca_stream *stream);
/* Consume a packet that is to cross. */
void softhca_stream_enqueue(struct softhca_stream *stream, struct softhca_packet *packet,
			    struct softhca_run *run);
/* The next packet of @id, if its window has room. Its credit is then also in *@slot. */
struct softhca_packet *softhca_stream_dequeue(struct softhca_stream *stream,
					      enum softhca_channel_id id, u16 *slot);
/* Give back the credit in @slot. False if it has none. */
bool softhca_stream_release(struct softhca_stream *stream, u16 slot, struct softhca_run *run);
/* Charge a packet that has crossed. -ENOBUFS if it exceeds its window. This one may sleep. */
int softhca_stream_charge(struct softhca_stream *stream, struct softhca_packet *packet, u16 slot);
/* Write up to SOFTHCA_MAX_FRAME_CREDITS slots that are due. Returns their number. */
unsigned int softhca_stream_repay(struct softhca_stream *stream, u8 *slots);
/* Whether some window has let nothing through since @time. */
bool softhca_stream_blocked_since(struct softhca_stream *stream, unsigned long time);
void softhca_stream_init_queues(struct softhca_stream *stream);
/* Once it has ended, and nothing sends or receives. */
void softhca_stream_empty_queues(struct softhca_stream *stream);

/* send.c */
int softhca_stream_sender(void *stream);
void softhca_stream_flush(struct softhca_outlet *outlet);

/* receive.c */
int softhca_stream_receiver(void *stream);

#endif /* SOFTHCA_REMOTE_STREAM_H */

// SPDX-License-Identifier: GPL-2.0
/* Each open file has a buffer of pcap records. A slow reader loses packets, and slows none. */

#include <linux/kfifo.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/poll.h>
#include <linux/vmalloc.h>
#include <softhca/capture.h>

#include "faults/capture.h"

#define PCAP_MAGIC_NANOSECONDS 0xa1b23c4d
#define PCAP_LINK_TYPE_ERF 197
#define ERF_TYPE_INFINIBAND 21
#define ERF_VARYING_LENGTH 0x04
/* x^16 + x^12 + x^3 + x + 1, lowest bit first. */
#define VCRC_POLYNOMIAL 0xd008

struct pcap_header {
	u32 magic;
	u16 major;
	u16 minor;
	u32 reserved[2];
	u32 snap_length;
	u32 link_type;
};

struct record {
	u32 seconds;
	u32 nanoseconds;
	u32 captured_length;
	u32 original_length;

	struct_group(erf,
		__le64 timestamp;	/* in seconds, with 32 bits after the point */
		u8 type;
		u8 flags;
		__be16 record_length;
		__be16 losses;
		__be16 wire_length;
	);
	u8 bytes[];
};

struct capture {
	struct softhca_faults *faults;
	struct mutex lock;		/* guards starting, and the reading of fifo */
	void *buffer;			/* NULL until it is started */
	DECLARE_KFIFO_PTR(fifo, u8);
	wait_queue_head_t readers;
	struct softhca_node *watched;	/* NULL: the whole subnet */
	struct softhca_port *port;	/* NULL: each port of that node */
	u64 limit;

	/* Under the lock of the captures, as is the writing of fifo. */
	struct list_head node;		/* empty unless it is watching */
	bool ended;
	u64 recent_losses;
	struct softhca_capture_totals totals;
};

static bool watches(const struct capture *capture, const struct softhca_port *port)
{
	return port && (capture->port ? port == capture->port : port->node == capture->watched);
}

static bool wants(const struct capture *capture, const struct softhca_packet *packet,
		  const struct softhca_sighting *sighting)
{
	if (capture->ended)
		return false;
	if (!capture->watched)
		return sighting->entering;
	/* A whole switch has each packet once: as it comes in, or as port 0 sends it. */
	if (!capture->port && softhca_is_switch(capture->watched))
		return watches(capture, sighting->entering ? sighting->from : sighting->to);
	if (watches(capture, sighting->from) || watches(capture, sighting->to))
		return true;
	return sighting->entering && !softhca_is_switch(capture->watched) &&
	       softhca_is_multicast(packet->hdr.dlid);
}

static void stamp(struct record *record)
{
	struct timespec64 now;

	ktime_get_real_ts64(&now);
	record->seconds = now.tv_sec;
	record->nanoseconds = now.tv_nsec;
	record->timestamp = cpu_to_le64((u64)now.tv_sec << 32 |
					div_u64((u64)now.tv_nsec << 32, NSEC_PER_SEC));
}

/* @record is NULL if there was no memory for it. */
static void append(struct capture *capture, struct record *record)
{
	size_t size = record ? sizeof(*record) + be16_to_cpu(record->wire_length) : 0;

	lockdep_assert_held(&capture->faults->captures.lock);

	if (!record || kfifo_avail(&capture->fifo) < size) {
		capture->totals.lost++;
		capture->recent_losses++;
		return;
	}

	stamp(record);
	record->losses = cpu_to_be16(min_t(u64, capture->recent_losses, U16_MAX));
	capture->recent_losses = 0;
	kfifo_in(&capture->fifo, (u8 *)record, size);
	if (++capture->totals.captured == capture->limit)
		/* Pairs with is_ready(): whoever sees the end sees the last record. */
		smp_store_release(&capture->ended, true);
	wake_up_interruptible(&capture->readers);
}

static __le16 vcrc(const u16 *table, const u8 *bytes, u32 size)
{
	u16 crc = U16_MAX;

	while (size--)
		crc = crc >> 8 ^ table[(u8)(crc ^ *bytes++)];
	return cpu_to_le16(crc ^ U16_MAX);
}

/* NULL if out of memory. */
static struct record *make_record(struct softhca_faults *faults, struct softhca_packet *packet,
				  const u32 *noise)
{
	u32 size = softhca_packet_wire_bytes(packet), length = size + sizeof(__le16);
	u32 after_bth = SOFTHCA_LRH_BYTES + SOFTHCA_BTH_BYTES;
	struct record *record;
	__le16 crc;

	record = kmalloc(struct_size(record, bytes, length), GFP_NOIO | __GFP_NOWARN);
	if (!record)
		return NULL;
	record->captured_length = sizeof(record->erf) + length;
	record->original_length = record->captured_length;
	record->type = ERF_TYPE_INFINIBAND;
	record->flags = ERF_VARYING_LENGTH;
	record->record_length = cpu_to_be16(record->captured_length);
	record->wire_length = cpu_to_be16(length);

	softhca_packet_encode(packet, record->bytes);
	/* After the BTH, only the ICRC shows a wrong bit. */
	if (packet->hdr.flags & SOFTHCA_PKT_GRH)
		after_bth += SOFTHCA_GRH_BYTES;
	if (noise)
		record->bytes[after_bth + reciprocal_scale(*noise, size - after_bth)] ^=
			BIT(*noise % BITS_PER_BYTE);
	crc = vcrc(faults->captures.vcrc_table, record->bytes, size);
	memcpy(record->bytes + size, &crc, sizeof(crc));
	return record;
}

void softhca_capture_packet(struct softhca_faults *faults, struct softhca_packet *packet,
			    const struct softhca_sighting *sighting, const u32 *noise)
{
	struct capture *capture;
	struct record *record;

	if (list_empty(&faults->captures.list))
		return;
	record = make_record(faults, packet, noise);

	spin_lock(&faults->captures.lock);
	list_for_each_entry(capture, &faults->captures.list, node) {
		if (wants(capture, packet, sighting))
			append(capture, record);
	}
	spin_unlock(&faults->captures.lock);
	kfree(record);
}

static void add_watchers(struct capture *capture, int change)
{
	struct softhca_subnet *subnet = capture->faults->subnet;
	struct softhca_port *port;

	if (capture->port || !capture->watched) {
		softhca_add_watchers(subnet, capture->port, change);
		return;
	}
	softhca_for_each_port(capture->watched, port)
		softhca_add_watchers(subnet, port, change);
}

static void end_capture(struct capture *capture)
{
	struct softhca_faults *faults = capture->faults;

	lockdep_assert_held(&faults->subnet->lock);

	if (list_empty(&capture->node))
		return;

	spin_lock(&faults->captures.lock);
	list_del_init(&capture->node);
	/* Pairs with is_ready(), as in append(). */
	smp_store_release(&capture->ended, true);
	spin_unlock(&faults->captures.lock);

	add_watchers(capture, -1);
	wake_up_interruptible(&capture->readers);
}

static void stop(struct capture *capture)
{
	softhca_subnet_lock(capture->faults->subnet);
	end_capture(capture);
	softhca_subnet_unlock(capture->faults->subnet);
}

void softhca_capture_forget(struct softhca_faults *faults, struct softhca_node *node)
{
	struct capture *capture, *next;

	list_for_each_entry_safe(capture, next, &faults->captures.list, node) {
		if (capture->watched == node)
			end_capture(capture);
	}
}

/* @number is that of a port, or negative for what the GUID names. */
static int aim(struct capture *capture, u64 guid, int number)
{
	capture->watched = NULL;
	capture->port = NULL;
	if (!guid && number < 0)
		return 0;

	capture->watched = softhca_node_find(capture->faults->subnet, cpu_to_be64(guid),
					     &capture->port);
	if (!capture->watched)
		return -ENODEV;
	if (number < 0)
		return 0;
	capture->port = softhca_node_port(capture->watched, number);
	return capture->port ? 0 : -ENXIO;
}

static int start(struct capture *capture, const struct softhca_capture_start *request, int number)
{
	static const struct pcap_header header = {
		.magic = PCAP_MAGIC_NANOSECONDS,
		.major = 2,
		.minor = 4,
		.snap_length = U16_MAX,
		.link_type = PCAP_LINK_TYPE_ERF,
	};
	u32 size = request->buffer_size ?: SOFTHCA_CAPTURE_DEFAULT_BUFFER;
	struct softhca_faults *faults = capture->faults;
	void *buffer;
	int err;

	lockdep_assert_held(&capture->lock);

	if (request->reserved || size < SOFTHCA_CAPTURE_MIN_BUFFER ||
	    size > SOFTHCA_CAPTURE_MAX_BUFFER)
		return -EINVAL;
	if (capture->buffer)
		return -EBUSY;
	size = roundup_pow_of_two(size);
	buffer = __vmalloc(size, GFP_KERNEL_ACCOUNT | __GFP_NOWARN);
	if (!buffer)
		return -ENOMEM;

	softhca_subnet_lock(faults->subnet);
	err = aim(capture, request->guid, number);
	if (err) {
		softhca_subnet_unlock(faults->subnet);
		vfree(buffer);
		return err;
	}
	capture->buffer = buffer;
	capture->limit = request->limit;
	WARN_ON_ONCE(kfifo_init(&capture->fifo, buffer, size));
	kfifo_in(&capture->fifo, (const u8 *)&header, sizeof(header));

	spin_lock(&faults->captures.lock);
	list_add_tail(&capture->node, &faults->captures.list);
	spin_unlock(&faults->captures.lock);
	add_watchers(capture, 1);
	softhca_subnet_unlock(faults->subnet);

	wake_up_interruptible(&capture->readers);
	return 0;
}

static bool is_ready(struct capture *capture)
{
	/* Pairs with append() and end_capture(). */
	return smp_load_acquire(&capture->ended) || !kfifo_is_empty(&capture->fifo);
}

/* -EAGAIN if the stream goes on and has nothing yet. */
static ssize_t take(struct capture *capture, char __user *to, size_t size)
{
	static const struct softhca_capture_start everything;
	unsigned int copied;
	int err;

	err = capture->buffer ? 0 : start(capture, &everything, -1);
	if (err)
		return err;
	if (!is_ready(capture))
		return -EAGAIN;
	err = kfifo_to_user(&capture->fifo, to, min_t(size_t, size, INT_MAX), &copied);
	return copied ? (ssize_t)copied : err;
}

static ssize_t capture_read(struct file *file, char __user *to, size_t size, loff_t *position)
{
	struct capture *capture = file->private_data;
	ssize_t result;

	do {
		if (mutex_lock_interruptible(&capture->lock))
			break;
		result = take(capture, to, size);
		mutex_unlock(&capture->lock);
		if (result != -EAGAIN || file->f_flags & O_NONBLOCK)
			return result;
	} while (!wait_event_interruptible(capture->readers, is_ready(capture)));
	return -ERESTARTSYS;
}

static __poll_t capture_poll(struct file *file, poll_table *table)
{
	struct capture *capture = file->private_data;

	poll_wait(file, &capture->readers, table);
	/* A read that starts the capture gets its header at once. */
	return !READ_ONCE(capture->buffer) || is_ready(capture) ? EPOLLIN | EPOLLRDNORM : 0;
}

static int control(struct capture *capture, unsigned int command, void __user *argument)
{
	struct softhca_capture_port request;

	switch (command) {
	case SOFTHCA_CAPTURE_START:
		if (copy_from_user(&request.start, argument, sizeof(request.start)))
			return -EFAULT;
		return start(capture, &request.start, -1);
	case SOFTHCA_CAPTURE_START_PORT:
		if (copy_from_user(&request, argument, sizeof(request)))
			return -EFAULT;
		if (memchr_inv(request.reserved, 0, sizeof(request.reserved)))
			return -EINVAL;
		return start(capture, &request.start, request.port);
	case SOFTHCA_CAPTURE_STOP:
		if (!capture->buffer)
			return -EINVAL;
		stop(capture);
		if (copy_to_user(argument, &capture->totals, sizeof(capture->totals)))
			return -EFAULT;
		return 0;
	default:
		return -ENOTTY;
	}
}

static long capture_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	struct capture *capture = file->private_data;
	int err;

	if (mutex_lock_interruptible(&capture->lock))
		return -ERESTARTSYS;
	err = control(capture, command, (void __user *)argument);
	mutex_unlock(&capture->lock);
	return err;
}

static int capture_open(struct inode *inode, struct file *file)
{
	struct capture *capture;

	/* Packets hold the data and the keys of every user. */
	if (!capable(CAP_SYS_ADMIN))
		return -EPERM;
	capture = kzalloc(sizeof(*capture), GFP_KERNEL_ACCOUNT);
	if (!capture)
		return -ENOMEM;

	/* misc_open() has left the device there. */
	capture->faults = container_of(file->private_data, struct softhca_faults, captures.device);
	mutex_init(&capture->lock);
	init_waitqueue_head(&capture->readers);
	INIT_LIST_HEAD(&capture->node);
	file->private_data = capture;
	return stream_open(inode, file);
}

static int capture_release(struct inode *inode, struct file *file)
{
	struct capture *capture = file->private_data;

	stop(capture);
	vfree(capture->buffer);
	kfree(capture);
	return 0;
}

static const struct file_operations capture_fops = {
	.owner = THIS_MODULE,
	.open = capture_open,
	.release = capture_release,
	.read = capture_read,
	.poll = capture_poll,
	.unlocked_ioctl = capture_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
};

int softhca_capture_init(struct softhca_faults *faults)
{
	unsigned int byte, bit;

	for (byte = 0; byte < ARRAY_SIZE(faults->captures.vcrc_table); byte++) {
		u16 crc = byte;

		for (bit = 0; bit < BITS_PER_BYTE; bit++)
			crc = crc >> 1 ^ (crc & 1 ? VCRC_POLYNOMIAL : 0);
		faults->captures.vcrc_table[byte] = crc;
	}

	spin_lock_init(&faults->captures.lock);
	INIT_LIST_HEAD(&faults->captures.list);
	faults->captures.device = (struct miscdevice){
		.minor = MISC_DYNAMIC_MINOR,
		.name = SOFTHCA_CAPTURE_DEVICE,
		.fops = &capture_fops,
		.mode = 0400,
	};
	return misc_register(&faults->captures.device);
}

void softhca_capture_exit(struct softhca_faults *faults)
{
	misc_deregister(&faults->captures.device);
}

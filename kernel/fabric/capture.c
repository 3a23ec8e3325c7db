// SPDX-License-Identifier: GPL-2.0
/* Each open file has a buffer of pcap records. A slow reader loses packets, and slows none. */

#include <linux/kfifo.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/poll.h>
#include <linux/vmalloc.h>
#include <softhca/capture.h>

#include "fabric/capture.h"
#include "fabric/observe.h"
#include "fabric/wire.h"

#define PCAP_MAGIC_NANOSECONDS 0xa1b23c4d
#define PCAP_LINK_TYPE_ERF 197
#define ERF_TYPE_INFINIBAND 21
#define ERF_VARYING_LENGTH 0x04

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
	struct mutex lock;		/* guards starting, and the reading of fifo */
	void *buffer;			/* NULL until it is started */
	DECLARE_KFIFO_PTR(fifo, u8);
	wait_queue_head_t readers;
	u8 link;
	u64 limit;

	/* Under captures_lock, as is the writing of fifo. */
	struct list_head node;		/* empty unless it watches its link */
	bool ended;
	u64 recent_losses;
	struct softhca_capture_totals totals;
};

/* Whoever changes the list holds the subnet lock too. */
static DEFINE_SPINLOCK(captures_lock);
static LIST_HEAD(captures);

static bool wants(const struct capture *capture, const struct softhca_packet *packet, u8 out)
{
	bool multicast = packet->dlid >= SOFTHCA_MULTICAST_LID_BASE &&
			 packet->dlid != SOFTHCA_PERMISSIVE_LID;

	return !capture->ended && (capture->link == SOFTHCA_ANY_LINK || multicast ||
				   capture->link == packet->ingress || capture->link == out);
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
static void append(struct capture *capture, struct record *record, size_t size)
{
	lockdep_assert_held(&captures_lock);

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

void softhca_capture_packet(struct softhca_packet *packet, u8 out, const u32 *noise)
{
	struct capture *capture;
	struct record *record;
	u32 length;

	if (list_empty(&captures))
		return;

	length = softhca_wire_size(packet);
	record = kmalloc(struct_size(record, bytes, length), GFP_NOIO | __GFP_NOWARN);
	if (record) {
		record->captured_length = sizeof(record->erf) + length;
		record->original_length = record->captured_length;
		record->type = ERF_TYPE_INFINIBAND;
		record->flags = ERF_VARYING_LENGTH;
		record->record_length = cpu_to_be16(record->captured_length);
		record->wire_length = cpu_to_be16(length);
		if (softhca_wire_encode(packet, record->bytes, noise))
			goto out;
	}

	spin_lock(&captures_lock);
	list_for_each_entry(capture, &captures, node) {
		if (wants(capture, packet, out))
			append(capture, record, sizeof(*record) + length);
	}
	spin_unlock(&captures_lock);
out:
	kfree(record);
}

static void end(struct capture *capture)
{
	lockdep_assert_held(&softhca_subnet_mutex);

	if (list_empty(&capture->node))
		return;
	spin_lock(&captures_lock);
	list_del_init(&capture->node);
	/* Pairs with is_ready(), as in append(). */
	smp_store_release(&capture->ended, true);
	spin_unlock(&captures_lock);

	softhca_unwatch(capture->link);
	wake_up_interruptible(&capture->readers);
}

static void stop(struct capture *capture)
{
	softhca_subnet_lock();
	end(capture);
	softhca_subnet_unlock();
}

void softhca_capture_forget(u8 link)
{
	struct capture *capture, *next;

	list_for_each_entry_safe(capture, next, &captures, node) {
		if (capture->link == link)
			end(capture);
	}
}

static int find_link(u64 guid)
{
	struct softhca_port *port;
	unsigned int number;

	if (!guid)
		return SOFTHCA_ANY_LINK;
	for (number = 1; number < SOFTHCA_LINKS; number++) {
		port = softhca_subnet_port(number);
		if (port && (be64_to_cpu(port->guid) == guid ||
			     be64_to_cpu(softhca_port_node_guid(port)) == guid))
			return number;
	}
	return -ENODEV;
}

static int start(struct capture *capture, const struct softhca_capture_start *request)
{
	static const struct pcap_header header = {
		.magic = PCAP_MAGIC_NANOSECONDS,
		.major = 2,
		.minor = 4,
		.snap_length = U16_MAX,
		.link_type = PCAP_LINK_TYPE_ERF,
	};
	u32 size = request->buffer_size ?: SOFTHCA_CAPTURE_DEFAULT_BUFFER;
	void *buffer;
	int link;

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

	softhca_subnet_lock();
	link = find_link(request->guid);
	if (link < 0) {
		softhca_subnet_unlock();
		vfree(buffer);
		return link;
	}
	capture->buffer = buffer;
	capture->link = link;
	capture->limit = request->limit;
	WARN_ON_ONCE(kfifo_init(&capture->fifo, buffer, size));
	kfifo_in(&capture->fifo, (const u8 *)&header, sizeof(header));

	spin_lock(&captures_lock);
	list_add_tail(&capture->node, &captures);
	spin_unlock(&captures_lock);
	softhca_watch(link);
	softhca_subnet_unlock();

	wake_up_interruptible(&capture->readers);
	return 0;
}

static bool is_ready(struct capture *capture)
{
	/* Pairs with append() and end(). */
	return smp_load_acquire(&capture->ended) || !kfifo_is_empty(&capture->fifo);
}

/* -EAGAIN if the stream goes on and has nothing yet. */
static ssize_t take(struct capture *capture, char __user *to, size_t size)
{
	static const struct softhca_capture_start everything;
	unsigned int copied;
	int err;

	err = capture->buffer ? 0 : start(capture, &everything);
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
	struct softhca_capture_start request;

	switch (command) {
	case SOFTHCA_CAPTURE_START:
		if (copy_from_user(&request, argument, sizeof(request)))
			return -EFAULT;
		return start(capture, &request);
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

static struct miscdevice capture_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = SOFTHCA_CAPTURE_DEVICE,
	.fops = &capture_fops,
	.mode = 0400,
};

int softhca_capture_init(void)
{
	return misc_register(&capture_device);
}

void softhca_capture_exit(void)
{
	misc_deregister(&capture_device);
}

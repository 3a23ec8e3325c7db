// SPDX-License-Identifier: GPL-2.0
/* An id's events, and the file from which they are read. */

#include <linux/poll.h>
#include <rdma/uverbs_types.h>

#include "cm/id.h"

DEFINE_MUTEX(softhca_cm_lock);

void softhca_cm_file_init(struct softhca_cm_file *file)
{
	init_waitqueue_head(&file->wait);
}

void softhca_cm_file_wake(struct softhca_cm_file *file)
{
	wake_up_interruptible(&file->wait);
}

void softhca_cm_finish(struct softhca_cm_id *id)
{
	lockdep_assert_held(&softhca_cm_lock);
	id->state = SOFTHCA_CM_FINISHED;
	id->file->finished = true;
	softhca_cm_file_wake(id->file);
}

struct softhca_cm_event *softhca_cm_post(struct softhca_cm_id *id,
					 enum softhca_cm_event_type type,
					 const void *data, u8 length)
{
	struct softhca_cm_file *file = id->file;
	struct softhca_cm_event *event;

	lockdep_assert_held(&softhca_cm_lock);
	/* States only advance, and each step posts at most one event. */
	if (WARN_ON_ONCE(file->posted == SOFTHCA_CM_EVENTS))
		file->posted--;
	event = &file->events[file->posted++];
	event->type = type;
	event->port = id->port ?: 1;
	event->service_id = id->service_id;
	if (data) {
		event->data_length = length;
		memcpy(event->data, data, length);
	}

	if (type >= SOFTHCA_CM_EVENT_RESOLVED)
		softhca_cm_finish(id);
	else
		softhca_cm_file_wake(file);
	return event;
}

static struct softhca_cm_file *to_file(struct file *filp)
{
	return container_of(filp->private_data, struct softhca_cm_file, uobject);
}

static ssize_t read_event(struct file *filp, char __user *buffer, size_t size,
			  loff_t *position)
{
	struct softhca_cm_file *file = to_file(filp);
	struct softhca_cm_event event;
	ssize_t result;

	if (size < offsetof(struct softhca_cm_event, data))
		return -EINVAL;

	mutex_lock(&softhca_cm_lock);
	if (file->read < file->posted) {
		event = file->events[file->read++];
		result = min(size, sizeof(event));
	} else {
		result = file->finished ? 0 : -EAGAIN;
	}
	mutex_unlock(&softhca_cm_lock);

	if (result > 0 && copy_to_user(buffer, &event, result)) {
		/* Keep the event for the next read. */
		mutex_lock(&softhca_cm_lock);
		file->read--;
		softhca_cm_file_wake(file);
		mutex_unlock(&softhca_cm_lock);
		return -EFAULT;
	}
	return result;
}

static __poll_t poll_events(struct file *filp, poll_table *table)
{
	struct softhca_cm_file *file = to_file(filp);
	__poll_t mask = 0;

	poll_wait(filp, &file->wait, table);
	mutex_lock(&softhca_cm_lock);
	if (file->read < file->posted ||
	    (file->id && !list_empty(&file->id->requests)))
		mask |= EPOLLIN | EPOLLRDNORM;
	if (file->finished)
		mask |= EPOLLHUP;
	mutex_unlock(&softhca_cm_lock);
	return mask;
}

const struct file_operations softhca_cm_fops = {
	.owner = THIS_MODULE,
	.read = read_event,
	.poll = poll_events,
	.release = uverbs_uobject_fd_release,
};

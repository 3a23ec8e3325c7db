// SPDX-License-Identifier: GPL-2.0
/* The queue file: see softhca/queue_file.h. It outlives its context and its HCA. */

#include <linux/anon_inodes.h>
#include <linux/file.h>
#include <linux/module.h>
#include <linux/uaccess.h>

#include "direct/direct.h"
#include "transport/engine.h"
#include "verbs/verbs.h"

/* Those that are about a QP start with its number. */
union request {
	u32 qp_num;
	struct softhca_grant grant;
	struct softhca_attach attach;
	struct softhca_publish publish;
	struct softhca_post post;
	struct softhca_explain explain;
	struct softhca_new_set new_set;
	struct softhca_release release;
};

struct call {
	struct file *file;
	struct ib_udata udata;
	union request request;
	struct softhca_send_entry *entry;	/* a copy of what is to be posted */
};

static int no_such_qp(const struct softhca_owner *owner)
{
	return READ_ONCE(owner->dead) || READ_ONCE(owner->hca->dead) ? -ENODEV : -ENOENT;
}

static struct softhca_qp *enter_qp(struct softhca_owner *owner, unsigned long number)
{
	struct softhca_qp *qp = number <= U32_MAX ? softhca_qp_enter(owner->hca, number) : NULL;

	if (!qp || qp->owner == owner)
		return qp;
	softhca_gate_leave(&qp->gate);
	return NULL;
}

static int wake(struct softhca_owner *owner, unsigned long number, bool peer)
{
	struct softhca_qp *qp = enter_qp(owner, number);

	if (!qp)
		return no_such_qp(owner);
	if (peer)
		softhca_direct_wake_peer(qp);
	else
		softhca_cq_wake(qp->send_cq);
	softhca_gate_leave(&qp->gate);
	return 0;
}

static int grant(struct softhca_qp *qp, struct call *call)
{
	struct softhca_grant *grant = &call->request.grant;

	if (grant->reserved || grant->reserved2 || grant->reserved3)
		return -EINVAL;
	return softhca_direct_grant(qp, grant);
}

static int publish(struct softhca_qp *qp, const struct softhca_publish *request)
{
	u64 token = SOFTHCA_TOKEN(SOFTHCA_TOKEN_DIRECT, qp->number, request->position);

	/* The kernel trusts the tokens of the CQs that it polls. */
	if (!softhca_maps_rings(qp->owner))
		return -EOPNOTSUPP;
	if (softhca_cq_publish(qp->send_cq, token, false)) {
		softhca_direct_release_all(qp);
		softhca_engine_abort(qp, SOFTHCA_CAUSE_CQ_OVERRUN);
	}
	return 0;
}

static int explain(struct call *call)
{
	struct softhca_explain *explain = &call->request.explain;
	struct softhca_why why;
	int err;

	err = softhca_cause_recall(explain->vendor_err, &why);
	if (err)
		return err;
	explain->key = why.key;
	explain->amount = why.amount;
	return softhca_udata_out(&call->udata, explain, sizeof(*explain));
}

/* Answer with @size bytes of the request, and a descriptor of @file. */
static int install(struct call *call, struct file *file, size_t size)
{
	int fd = get_unused_fd_flags(O_CLOEXEC);
	int err = fd;

	if (fd < 0)
		goto err_file;
	err = softhca_udata_out(&call->udata, &call->request, size);
	if (err)
		goto err_fd;
	fd_install(fd, file);
	return fd;

err_fd:
	put_unused_fd(fd);
err_file:
	fput(file);
	return err;
}

static int new_set(struct call *call)
{
	struct softhca_owner *owner = call->file->private_data;
	struct file *file;

	if (READ_ONCE(owner->dead))
		return -ENODEV;
	file = softhca_direct_new_set(owner, &call->request.new_set, call->file->f_path.mnt);
	return IS_ERR(file) ? PTR_ERR(file) : install(call, file, sizeof(call->request.new_set));
}

/* @command has its own size again. User memory is touched only outside the gate. */
static long call_on_qp(struct call *call, unsigned int command)
{
	struct softhca_owner *owner = call->file->private_data;
	struct softhca_qp *qp = enter_qp(owner, call->request.qp_num);
	struct file *mapping = NULL;
	int err = 0;

	if (!qp)
		return no_such_qp(owner);

	switch (command) {
	case SOFTHCA_IOCTL_SETTLE:
		softhca_direct_settle(qp);
		break;
	case SOFTHCA_IOCTL_RELEASE:
		softhca_direct_release_all(qp);
		break;
	case SOFTHCA_IOCTL_RELEASE_LANE:
		softhca_direct_release(qp, call->request.release.lane);
		break;
	case SOFTHCA_IOCTL_GRANT:
		err = grant(qp, call);
		break;
	case SOFTHCA_IOCTL_ATTACH:
		mapping = softhca_direct_attach(qp, &call->request.attach, call->file->f_path.mnt);
		err = PTR_ERR_OR_ZERO(mapping);
		break;
	case SOFTHCA_IOCTL_PUBLISH:
		err = publish(qp, &call->request.publish);
		break;
	case SOFTHCA_IOCTL_POST:
		err = softhca_post_entry(qp, call->entry, call->request.post.size);
		break;
	}
	softhca_gate_leave(&qp->gate);

	if (err)
		return err;
	if (command == SOFTHCA_IOCTL_GRANT)
		return softhca_udata_out(&call->udata, &call->request, sizeof(call->request.grant));
	return mapping ? install(call, mapping, sizeof(call->request.attach)) : 0;
}

static long post(struct call *call)
{
	const struct softhca_post *post = &call->request.post;
	long err;

	if (post->size < sizeof(*call->entry) ||
	    post->size > sizeof(*call->entry) + SOFTHCA_MAX_INLINE)
		return -EINVAL;
	call->entry = memdup_user(u64_to_user_ptr(post->entry), post->size);
	if (IS_ERR(call->entry))
		return PTR_ERR(call->entry);

	err = call_on_qp(call, SOFTHCA_IOCTL_POST);
	kfree(call->entry);
	if (!err)
		softhca_engine_doorbell(call->file->private_data, post->qp_num);
	return err;
}

/* The ioctl that @command is, whatever size the caller gives its struct; or 0. */
static unsigned int recognise(unsigned int command)
{
	static const unsigned int commands[] = {
		SOFTHCA_IOCTL_SETTLE, SOFTHCA_IOCTL_RELEASE, SOFTHCA_IOCTL_GRANT, SOFTHCA_IOCTL_ATTACH,
		SOFTHCA_IOCTL_PUBLISH, SOFTHCA_IOCTL_POST, SOFTHCA_IOCTL_EXPLAIN,
		SOFTHCA_IOCTL_NEW_SET, SOFTHCA_IOCTL_RESUME_SET, SOFTHCA_IOCTL_RELEASE_LANE,
	};
	unsigned int i;

	for (i = 0; i < ARRAY_SIZE(commands); i++) {
		if (!((commands[i] ^ command) & ~IOCSIZE_MASK))
			return commands[i];
	}
	return 0;
}

static noinline long other_ioctl(struct file *file, unsigned int given, unsigned long argument)
{
	unsigned int command = recognise(given);
	struct call call = { .file = file };
	int err;

	if (!command)
		return -ENOTTY;
	if (command == SOFTHCA_IOCTL_RESUME_SET)
		return softhca_direct_resume_set(file->private_data, argument);
	if (!_IOC_SIZE(command)) {
		call.request.qp_num = min_t(unsigned long, argument, U32_MAX);
		return call_on_qp(&call, command);
	}

	call.udata.inbuf = (void __user *)argument;
	call.udata.outbuf = (void __user *)argument;
	call.udata.inlen = _IOC_SIZE(given);
	call.udata.outlen = _IOC_SIZE(given);
	err = softhca_udata_in(&call.udata, &call.request, _IOC_SIZE(command));
	if (err)
		return err;

	if (command == SOFTHCA_IOCTL_EXPLAIN)
		return explain(&call);
	if (command == SOFTHCA_IOCTL_NEW_SET)
		return new_set(&call);
	return command == SOFTHCA_IOCTL_POST ? post(&call) : call_on_qp(&call, command);
}

static long queue_file_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	struct softhca_owner *owner = file->private_data;

	if (command == SOFTHCA_IOCTL_DOORBELL)
		return argument <= U32_MAX && softhca_engine_doorbell(owner, argument) ?
			0 : no_such_qp(owner);

	switch (command & ~IOCSIZE_MASK) {
	case SOFTHCA_IOCTL_WAKE_SEND_CQ:
		return wake(owner, argument, false);
	case SOFTHCA_IOCTL_WAKE_PEER_CQ:
		return wake(owner, argument, true);
	default:
		return other_ioctl(file, command, argument);
	}
}

static int queue_file_mmap(struct file *file, struct vm_area_struct *vma)
{
	return softhca_ring_mmap(file->private_data, vma);
}

static int queue_file_release(struct inode *inode, struct file *file)
{
	softhca_owner_put(file->private_data);
	return 0;
}

static const struct file_operations queue_file_fops = {
	.owner = THIS_MODULE,
	.unlocked_ioctl = queue_file_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
	.mmap = queue_file_mmap,
	.release = queue_file_release,
};

struct file *softhca_queue_file_create(struct softhca_owner *owner)
{
	struct file *file = anon_inode_getfile("[softhca]", &queue_file_fops, owner, O_RDWR);

	if (!IS_ERR(file))
		kref_get(&owner->kref);
	return file;
}

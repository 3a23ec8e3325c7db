// SPDX-License-Identifier: GPL-2.0
/*
 * A consumer whose CQ is too small for a flush. It loads only if each HCA then
 * reports the overrun, and does so outside the call that caused it.
 */
#include <linux/completion.h>
#include <linux/module.h>
#include <rdma/ib_verbs.h>

#define RECEIVES 8

static DECLARE_COMPLETION(reported);
static struct task_struct *reporter;
static int result = -ENODEV;

static void on_event(struct ib_event *event, void *context)
{
	if (event->event != IB_EVENT_CQ_ERR)
		return;

	reporter = in_task() ? current : NULL;
	complete(&reported);
}

static int flush_too_much(struct ib_qp *qp)
{
	const int to_init = IB_QP_STATE | IB_QP_PKEY_INDEX | IB_QP_PORT | IB_QP_ACCESS_FLAGS;
	struct ib_qp_attr attr = { .qp_state = IB_QPS_INIT, .port_num = 1 };
	const struct ib_recv_wr receive = {};
	int i, err;

	err = ib_modify_qp(qp, &attr, to_init);
	for (i = 0; !err && i < RECEIVES; i++)
		err = ib_post_recv(qp, &receive, NULL);
	attr.qp_state = IB_QPS_ERR;
	err = err ?: ib_modify_qp(qp, &attr, IB_QP_STATE);
	if (err)
		return err;

	if (!wait_for_completion_timeout(&reported, 60 * HZ))
		return -ETIMEDOUT;
	return reporter == current ? -EDEADLK : 0;
}

static int try_device(struct ib_device *device)
{
	const struct ib_cq_init_attr smallest = { .cqe = 1 };
	struct ib_qp_init_attr init = {
		.cap = { .max_send_wr = 1, .max_recv_wr = RECEIVES },
		.qp_type = IB_QPT_RC,
	};
	struct ib_pd *pd;
	struct ib_cq *cq;
	struct ib_qp *qp;
	int err;

	pd = ib_alloc_pd(device, 0);
	if (IS_ERR(pd))
		return PTR_ERR(pd);
	cq = ib_create_cq(device, NULL, on_event, NULL, &smallest);
	if (IS_ERR(cq)) {
		err = PTR_ERR(cq);
		goto out_pd;
	}
	init.send_cq = cq;
	init.recv_cq = cq;
	qp = ib_create_qp(pd, &init);
	if (IS_ERR(qp)) {
		err = PTR_ERR(qp);
		goto out_cq;
	}

	err = flush_too_much(qp);
	ib_destroy_qp(qp);
out_cq:
	ib_destroy_cq(cq);
out_pd:
	ib_dealloc_pd(pd);
	return err;
}

static int add_device(struct ib_device *device)
{
	if (!result || result == -ENODEV)
		result = try_device(device);
	return 0;
}

static int __init overrun_init(void)
{
	static struct ib_client client = { .name = KBUILD_MODNAME, .add = add_device };
	int err = ib_register_client(&client);

	if (err)
		return err;
	ib_unregister_client(&client);
	return result;
}
module_init(overrun_init);

static void __exit overrun_exit(void)
{
}
module_exit(overrun_exit);

MODULE_DESCRIPTION("Overruns a CQ on each HCA");
MODULE_LICENSE("GPL");

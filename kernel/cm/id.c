// SPDX-License-Identifier: GPL-2.0
/* The lifetime of ids, and of each HCA's share of them. */

#include <linux/random.h>
#include <linux/wait_bit.h>
#include <rdma/ib_cache.h>

#include "cm/cm.h"
#include "cm/id.h"

struct softhca_cm_device {
	struct ib_device *ibdev;
	struct list_head node;
	struct list_head ids;
	atomic_t count;			/* also those still being destroyed */
	bool departed;
};

struct ib_sa_client softhca_cm_sa_client;

static LIST_HEAD(devices);
static DEFINE_XARRAY_ALLOC1(ids);
static u32 next_key;

static struct softhca_cm_device *find_device(struct ib_device *ibdev)
{
	struct softhca_cm_device *device;

	lockdep_assert_held(&softhca_cm_lock);
	list_for_each_entry(device, &devices, node)
		if (device->ibdev == ibdev)
			return device;
	return NULL;
}

struct softhca_cm_id *softhca_cm_id_create(struct ib_device *ibdev,
					   enum softhca_cm_state state)
{
	struct softhca_cm_device *device = find_device(ibdev);
	struct softhca_cm_id *id;

	if (!device || device->departed)
		return ERR_PTR(-ENODEV);
	if (atomic_read(&device->count) >= SOFTHCA_CM_MAX_IDS)
		return ERR_PTR(-ENOSPC);

	id = kzalloc(sizeof(*id), GFP_KERNEL_ACCOUNT);
	if (!id)
		return ERR_PTR(-ENOMEM);
	if (xa_alloc_cyclic(&ids, &id->key, id, xa_limit_32b, &next_key,
			    GFP_KERNEL) < 0) {
		kfree(id);
		return ERR_PTR(-ENOMEM);
	}
	id->state = state;
	id->ibdev = ibdev;
	id->device = device;
	id->peer.rq_psn = get_random_u32() & GENMASK(23, 0);
	INIT_LIST_HEAD(&id->requests);
	list_add_tail(&id->node, &device->ids);
	atomic_inc(&device->count);
	return id;
}

struct softhca_cm_id *softhca_cm_id_open(struct softhca_cm_file *file,
					 enum softhca_cm_state state, ib_cm_handler handler)
{
	struct softhca_cm_id *id;
	struct ib_cm_id *cm_id;

	id = softhca_cm_id_create(file->uobject.context->device, state);
	if (IS_ERR(id))
		return id;
	id->file = file;
	file->id = id;

	cm_id = ib_create_cm_id(id->ibdev, handler, softhca_cm_context(id));
	if (IS_ERR(cm_id))
		return ERR_CAST(cm_id);
	id->cm_id = cm_id;
	return id;
}

struct softhca_cm_id *softhca_cm_id_find(void *context)
{
	lockdep_assert_held(&softhca_cm_lock);
	return xa_load(&ids, (unsigned long)context);
}

int softhca_cm_id_expect(const struct softhca_cm_id *id,
			 enum softhca_cm_state state)
{
	lockdep_assert_held(&softhca_cm_lock);
	if (!id || id->state == SOFTHCA_CM_FINISHED)
		return -ENOTCONN;
	return id->state == state ? 0 : -EINVAL;
}

void softhca_cm_id_set_path(struct softhca_cm_id *id, struct sa_path_rec *path)
{
	struct softhca_cm_peer *peer = &id->peer;
	u8 lmc = 0;

	ib_get_cached_lmc(id->ibdev, id->port, &lmc);
	/* ib_cm makes the same search, and goes no further if it fails. */
	ib_find_cached_pkey(id->ibdev, id->port, be16_to_cpu(path->pkey),
			    &peer->pkey_index);
	memcpy(peer->gid, path->dgid.raw, sizeof(peer->gid));
	peer->lid = be32_to_cpu(sa_path_get_dlid(path));
	peer->path_bits = be32_to_cpu(sa_path_get_slid(path)) & (BIT(lmc) - 1);
	peer->sl = path->sl;
	peer->mtu = path->mtu;
}

void softhca_cm_id_dequeue(struct softhca_cm_id *request)
{
	list_del(&request->request_node);
	request->listener->room++;
	request->listener = NULL;
}

/* Make @id unreachable. It moves to @ended, and is the caller's to destroy. */
static void unlink_one(struct softhca_cm_id *id, struct list_head *ended)
{
	lockdep_assert_held(&softhca_cm_lock);
	xa_erase(&ids, id->key);
	list_move_tail(&id->node, ended);
	if (id->listener)
		softhca_cm_id_dequeue(id);
	/* The query cannot be freed meanwhile: its callback needs the lock. */
	if (id->query)
		ib_sa_cancel_query(id->query_id, id->query);
	if (id->file) {
		if (id->state != SOFTHCA_CM_FINISHED)
			softhca_cm_post(id, SOFTHCA_CM_EVENT_REMOVED, NULL, 0);
		id->file->id = NULL;
	}
}

static void unlink_with_requests(struct softhca_cm_id *id, struct list_head *ended)
{
	struct softhca_cm_id *request, *next;

	unlink_one(id, ended);
	list_for_each_entry_safe(request, next, &id->requests, request_node)
		unlink_one(request, ended);
}

/* Destroying an ib_cm id tells its peer. */
static void destroy_all(struct list_head *ended)
{
	struct softhca_cm_id *id, *next;

	list_for_each_entry_safe(id, next, ended, node) {
		atomic_t *count = &id->device->count;

		if (id->cm_id)
			ib_destroy_cm_id(id->cm_id);
		kfree(id);
		if (atomic_dec_and_test(count))
			wake_up_var(count);
		cond_resched();
	}
}

void softhca_cm_id_discard(struct softhca_cm_id *id)
{
	LIST_HEAD(ended);

	id->cm_id = NULL;
	unlink_one(id, &ended);
	destroy_all(&ended);
}

void softhca_cm_file_close(struct softhca_cm_file *file)
{
	LIST_HEAD(ended);

	mutex_lock(&softhca_cm_lock);
	if (file->id)
		unlink_with_requests(file->id, &ended);
	mutex_unlock(&softhca_cm_lock);
	destroy_all(&ended);
}

void softhca_cm_depart(struct ib_device *ibdev)
{
	struct softhca_cm_device *device;
	LIST_HEAD(ended);

	mutex_lock(&softhca_cm_lock);
	device = find_device(ibdev);
	if (!device) {
		mutex_unlock(&softhca_cm_lock);
		return;
	}
	device->departed = true;
	while (!list_empty(&device->ids))
		unlink_with_requests(list_first_entry(&device->ids,
						      struct softhca_cm_id, node),
				     &ended);
	mutex_unlock(&softhca_cm_lock);

	destroy_all(&ended);
	wait_var_event(&device->count, !atomic_read(&device->count));
}

static struct ib_client client;

static int add_device(struct ib_device *ibdev)
{
	struct softhca_cm_device *device;

	if ((u32)ibdev->ops.driver_id != SOFTHCA_DRIVER_ID)
		return -EOPNOTSUPP;
	device = kzalloc(sizeof(*device), GFP_KERNEL);
	if (!device)
		return -ENOMEM;
	device->ibdev = ibdev;
	INIT_LIST_HEAD(&device->ids);
	ib_set_client_data(ibdev, &client, device);

	mutex_lock(&softhca_cm_lock);
	list_add_tail(&device->node, &devices);
	mutex_unlock(&softhca_cm_lock);
	return 0;
}

/*
 * Clients leave a device in the reverse order of their registration, so this
 * one leaves before ib_cm. ib_uverbs may leave after it, when destroying an
 * established id would never return.
 */
static void remove_device(struct ib_device *ibdev, void *data)
{
	struct softhca_cm_device *device = data;

	softhca_cm_depart(ibdev);
	mutex_lock(&softhca_cm_lock);
	list_del(&device->node);
	mutex_unlock(&softhca_cm_lock);
	kfree(device);
}

static struct ib_client client = {
	.name = "softhca_cm",
	.add = add_device,
	.remove = remove_device,
};

int softhca_cm_init(void)
{
	int err;

	ib_sa_register_client(&softhca_cm_sa_client);
	err = ib_register_client(&client);
	if (err)
		ib_sa_unregister_client(&softhca_cm_sa_client);
	return err;
}

void softhca_cm_exit(void)
{
	ib_unregister_client(&client);
	ib_sa_unregister_client(&softhca_cm_sa_client);
}

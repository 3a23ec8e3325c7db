/* SPDX-License-Identifier: GPL-2.0 */
/* The ib_device ops: each checks a command, then acts on objects. */
#ifndef SOFTHCA_VERBS_VERBS_H
#define SOFTHCA_VERBS_VERBS_H

#include "objects/qp.h"

/* Give an HCA that has its node all of its ops. */
void softhca_verbs_init(struct softhca_hca *hca);
/* Advertise what hca->features allows. */
void softhca_verbs_advertise(struct softhca_hca *hca);

extern const struct ib_device_ops softhca_port_verbs;
extern const struct ib_device_ops softhca_context_verbs;
extern const struct ib_device_ops softhca_domain_verbs;
extern const struct ib_device_ops softhca_memory_verbs;
extern const struct ib_device_ops softhca_user_mr_verbs;
extern const struct ib_device_ops softhca_on_demand_verbs;
extern const struct ib_device_ops softhca_dm_verbs;
extern const struct ib_device_ops softhca_cq_verbs;
extern const struct ib_device_ops softhca_srq_verbs;
extern const struct ib_device_ops softhca_qp_verbs;
extern const struct ib_device_ops softhca_qp_attr_verbs;
extern const struct ib_device_ops softhca_post_verbs;
extern const struct uapi_definition softhca_uapi[];

/* Driver data, by the rules of softhca/abi.h. @udata is NULL for the kernel. */
int softhca_udata_in(struct ib_udata *udata, void *request, size_t size);
/* For a command that has no driver data yet. */
int softhca_udata_none(struct ib_udata *udata);
int softhca_udata_out(struct ib_udata *udata, const void *response, size_t size);

/*
 * Whether @owner may create one more object of @kind, which needs @features.
 * If so, softhca_refund() is due when the object goes.
 */
int softhca_admit(struct softhca_hca *hca, struct softhca_owner *owner,
		  enum softhca_quota kind, u64 features);
void softhca_refund(struct softhca_hca *hca, bool user, enum softhca_quota kind);

struct softhca_ah {
	struct ib_ah ibah;
	struct softhca_av av;
	u8 port;
	bool user;
};

static inline struct softhca_ah *to_ah(struct ib_ah *ibah)
{
	return container_of(ibah, struct softhca_ah, ibah);
}

int softhca_av_from_attr(struct softhca_av *av, const struct rdma_ah_attr *attr);
void softhca_av_to_attr(const struct softhca_av *av, u8 port, struct rdma_ah_attr *attr);

void softhca_dm_describe(struct ib_dm *ibdm, struct softhca_dm_resp *resp);
/* Finish the deregistration of @pd's relaxed regions. */
void softhca_pd_flush(struct softhca_pd *pd);
/* Post an entry that user space laid out, on a QP whose rings it does not map. */
int softhca_post_entry(struct softhca_qp *qp, struct softhca_send_entry *entry, u32 size);
struct file *softhca_queue_file_create(struct softhca_owner *owner);

#endif /* SOFTHCA_VERBS_VERBS_H */

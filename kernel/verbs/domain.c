// SPDX-License-Identifier: GPL-2.0
/* The objects that have no queue and no key: PDs, XRC domains and address handles. */

#include "verbs/verbs.h"

#define MAX_SERVICE_LEVEL 15

static int softhca_alloc_pd(struct ib_pd *ibpd, struct ib_udata *udata)
{
	static atomic64_t last_id;
	struct softhca_pd *pd = to_pd(ibpd);

	pd->id = atomic64_inc_return(&last_id);
	pd->owner = softhca_owner_of(udata);
	mutex_init(&pd->lock);
	INIT_LIST_HEAD(&pd->deferred);
	return softhca_udata_none(udata) ?: softhca_udata_out(udata, NULL, 0) ?:
	       softhca_admit(to_hca(ibpd->device), pd->owner, SOFTHCA_QUOTA_PD, 0);
}

static int softhca_dealloc_pd(struct ib_pd *ibpd, struct ib_udata *udata)
{
	struct softhca_pd *pd = to_pd(ibpd);

	softhca_pd_flush(pd);
	softhca_refund(to_hca(ibpd->device), pd->owner, SOFTHCA_QUOTA_PD);
	return 0;
}

static int softhca_alloc_xrcd(struct ib_xrcd *xrcd, struct ib_udata *udata)
{
	struct softhca_hca *hca = to_hca(xrcd->device);

	if (!(softhca_features(hca, softhca_owner_of(udata)) & SOFTHCA_FEATURE_XRC))
		return -EOPNOTSUPP;
	return softhca_udata_none(udata) ?: softhca_udata_out(udata, NULL, 0) ?:
	       softhca_quota_take(hca, SOFTHCA_QUOTA_XRCD);
}

static int softhca_dealloc_xrcd(struct ib_xrcd *xrcd, struct ib_udata *udata)
{
	softhca_quota_return(to_hca(xrcd->device), SOFTHCA_QUOTA_XRCD);
	return 0;
}

/* The core has checked the port and the GID index. */
int softhca_av_from_attr(struct softhca_av *av, const struct rdma_ah_attr *attr)
{
	const struct ib_global_route *grh = rdma_ah_read_grh(attr);

	if (rdma_ah_get_sl(attr) > MAX_SERVICE_LEVEL)
		return -EINVAL;

	*av = (struct softhca_av){
		.dlid = rdma_ah_get_dlid(attr),
		.sl = rdma_ah_get_sl(attr),
		.src_path_bits = rdma_ah_get_path_bits(attr),
		.static_rate = rdma_ah_get_static_rate(attr),
	};
	if (rdma_ah_get_ah_flags(attr) & IB_AH_GRH) {
		av->is_global = 1;
		memcpy(av->dgid, grh->dgid.raw, sizeof(av->dgid));
		av->flow_label = grh->flow_label;
		av->sgid_index = grh->sgid_index;
		av->hop_limit = grh->hop_limit;
		av->traffic_class = grh->traffic_class;
	}
	return 0;
}

void softhca_av_to_attr(const struct softhca_av *av, u8 port, struct rdma_ah_attr *attr)
{
	*attr = (struct rdma_ah_attr){ .type = RDMA_AH_ATTR_TYPE_IB };
	rdma_ah_set_port_num(attr, port);
	rdma_ah_set_static_rate(attr, av->static_rate);
	rdma_ah_set_dlid(attr, av->dlid);
	rdma_ah_set_sl(attr, av->sl);
	rdma_ah_set_path_bits(attr, av->src_path_bits);
	if (av->is_global) {
		rdma_ah_set_grh(attr, NULL, av->flow_label, av->sgid_index, av->hop_limit,
				av->traffic_class);
		memcpy(rdma_ah_retrieve_grh(attr)->dgid.raw, av->dgid, sizeof(av->dgid));
	}
}

/* May not sleep for a kernel consumer. */
static int softhca_create_ah(struct ib_ah *ibah, struct rdma_ah_init_attr *init,
			     struct ib_udata *udata)
{
	struct softhca_ah *ah = to_ah(ibah);

	ah->user = udata;
	ah->port = rdma_ah_get_port_num(init->ah_attr);
	return softhca_av_from_attr(&ah->av, init->ah_attr) ?: softhca_udata_none(udata) ?:
	       softhca_udata_out(udata, NULL, 0) ?:
	       softhca_admit(to_hca(ibah->device), softhca_owner_of(udata), SOFTHCA_QUOTA_AH, 0);
}

static int softhca_query_ah(struct ib_ah *ibah, struct rdma_ah_attr *attr)
{
	const struct softhca_ah *ah = to_ah(ibah);

	softhca_av_to_attr(&ah->av, ah->port, attr);
	return 0;
}

static int softhca_destroy_ah(struct ib_ah *ibah, u32 flags)
{
	softhca_refund(to_hca(ibah->device), to_ah(ibah)->user, SOFTHCA_QUOTA_AH);
	return 0;
}

struct softhca_xrcd {
	struct ib_xrcd ibxrcd;
};

const struct ib_device_ops softhca_domain_verbs = {
	.alloc_pd = softhca_alloc_pd,
	.alloc_xrcd = softhca_alloc_xrcd,
	.create_ah = softhca_create_ah,
	.create_user_ah = softhca_create_ah,
	.dealloc_pd = softhca_dealloc_pd,
	.dealloc_xrcd = softhca_dealloc_xrcd,
	.destroy_ah = softhca_destroy_ah,
	.query_ah = softhca_query_ah,
	INIT_RDMA_OBJ_SIZE(ib_ah, softhca_ah, ibah),
	INIT_RDMA_OBJ_SIZE(ib_pd, softhca_pd, ibpd),
	INIT_RDMA_OBJ_SIZE(ib_xrcd, softhca_xrcd, ibxrcd),
};

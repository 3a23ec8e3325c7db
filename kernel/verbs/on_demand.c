// SPDX-License-Identifier: GPL-2.0
/* Advice for regions with on-demand paging, and what netlink shows of them. */

#include <net/netlink.h>
#include <rdma/rdma_netlink.h>

#include "objects/odp.h"
#include "verbs/mr.h"

static int errno_of(enum softhca_cause cause)
{
	switch (cause) {
	case SOFTHCA_CAUSE_KEY_PD:
	case SOFTHCA_CAUSE_KEY_ACCESS:
		return -EPERM;
	case SOFTHCA_CAUSE_KEY_NOT_LOCAL:
		return -EINVAL;
	default:
		return -ENOENT;
	}
}

/* Returns a reference to the mirror that has @sge, which is at *@offset in it. */
static struct softhca_odp *get_mirror(const struct softhca_key_use *use, const struct ib_sge *sge,
				      u64 *offset)
{
	struct softhca_region *region;
	struct softhca_odp *odp;
	struct softhca_why why;

	region = softhca_key_enter(use, sge->lkey, &why);
	if (!region)
		return ERR_PTR(errno_of(why.cause));

	odp = region->backing.odp;
	*offset = softhca_region_offset(region, sge->addr);
	if (!odp)
		odp = ERR_PTR(-EINVAL);
	else if (softhca_region_check_range(region, sge->addr, sge->length, &why))
		odp = ERR_PTR(-EFAULT);
	else
		kref_get(&odp->kref);
	softhca_gate_leave(&region->gate);
	return odp;
}

static int softhca_advise_mr(struct ib_pd *ibpd, enum ib_uverbs_advise_mr_advice advice, u32 flags,
			     struct ib_sge *sges, u32 count, struct uverbs_attr_bundle *attrs)
{
	static const unsigned int ways[] = {
		[IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH] = 0,
		[IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_WRITE] = SOFTHCA_ODP_WRITE,
		[IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT] = SOFTHCA_ODP_NO_FAULT,
	};
	struct softhca_pd *pd = to_pd(ibpd);
	struct softhca_key_use use = { .hca = to_hca(ibpd->device), .pd = pd->id };
	const struct ib_sge *sge;
	struct softhca_odp *odp;
	unsigned int way;
	int err = 0;
	u64 offset;

	if (!pd->owner || !(pd->owner->features & SOFTHCA_FEATURE_ODP) ||
	    (u32)advice >= ARRAY_SIZE(ways))
		return -EOPNOTSUPP;
	way = ways[advice] | SOFTHCA_ODP_PREFETCH;
	if (way & SOFTHCA_ODP_WRITE)
		use.access = IB_ACCESS_LOCAL_WRITE;

	for (sge = sges; sge < sges + count && !err; sge++) {
		/* The HCA's removal waits for this command. */
		if (READ_ONCE(use.hca->dead))
			return -EIO;
		odp = get_mirror(&use, sge, &offset);
		if (IS_ERR(odp))
			return PTR_ERR(odp);
		if (!(flags & IB_UVERBS_ADVISE_MR_FLAG_FLUSH))
			softhca_odp_fault_later(odp, offset, sge->length, way);
		else if (softhca_odp_fault(odp, offset, sge->length, way) != sge->length)
			err = -EFAULT;
		softhca_odp_put(odp);
	}
	return err;
}

/* The names are mlx5's. */
static int put_counters(struct sk_buff *msg, const struct softhca_odp *odp)
{
	struct nlattr *table = nla_nest_start(msg, RDMA_NLDEV_ATTR_STAT_HWCOUNTERS);

	if (!table)
		return -EMSGSIZE;
	if (rdma_nl_stat_hwcounter_entry(msg, "page_faults", atomic64_read(&odp->faults)) ||
	    rdma_nl_stat_hwcounter_entry(msg, "page_invalidations",
					 atomic64_read(&odp->invalidations)) ||
	    rdma_nl_stat_hwcounter_entry(msg, "page_prefetch", atomic64_read(&odp->prefetches))) {
		nla_nest_cancel(msg, table);
		return -EMSGSIZE;
	}
	nla_nest_end(msg, table);
	return 0;
}

static int put_kind(struct sk_buff *msg, const struct softhca_odp *odp)
{
	struct nlattr *table = nla_nest_start(msg, RDMA_NLDEV_ATTR_DRIVER);

	if (!table)
		return -EMSGSIZE;
	if (rdma_nl_put_driver_string(msg, "odp", odp->implicit ? "implicit" : "explicit")) {
		nla_nest_cancel(msg, table);
		return -EMSGSIZE;
	}
	nla_nest_end(msg, table);
	return 0;
}

static int describe(struct sk_buff *msg, struct ib_mr *ibmr,
		    int (*put)(struct sk_buff *msg, const struct softhca_odp *odp))
{
	struct softhca_region *region = to_mr(ibmr)->region;
	int err = 0;

	/* The gate keeps a re-registration from replacing the mirror. */
	if (!softhca_gate_enter(&region->gate))
		return 0;
	if (region->backing.odp)
		err = put(msg, region->backing.odp);
	softhca_gate_leave(&region->gate);
	return err;
}

static int softhca_fill_stat_mr_entry(struct sk_buff *msg, struct ib_mr *ibmr)
{
	return describe(msg, ibmr, put_counters);
}

static int softhca_fill_res_mr_entry(struct sk_buff *msg, struct ib_mr *ibmr)
{
	return describe(msg, ibmr, put_kind);
}

const struct ib_device_ops softhca_on_demand_verbs = {
	.advise_mr = softhca_advise_mr,
	.fill_res_mr_entry = softhca_fill_res_mr_entry,
	.fill_stat_mr_entry = softhca_fill_stat_mr_entry,
};

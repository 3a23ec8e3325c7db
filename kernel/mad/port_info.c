// SPDX-License-Identifier: GPL-2.0
/* PortInfo, the attribute through which an SM drives a port. */

#include "mad/agent.h"
#include "mad/trap.h"

/* The top bit of the modifier says that the SM knows of extended speeds. */
#define PORT_NUMBER_MASK 0x7fffffff
#define CLIENT_REREGISTER BIT(7)
#define SUBNET_TIMEOUT_MASK 0x1f
#define LMC_MASK 7
#define ENFORCE_INBOUND BIT(3)
#define ENFORCE_OUTBOUND BIT(2)

/* In a Set, zero leaves a link's fields alone, and these are special too. */
#define ALL_WIDTHS 0xff
#define ALL_BASE_SPEEDS 0xf
#define NO_EXTENDED_SPEEDS 30
#define ALL_EXTENDED_SPEEDS 31
/* Extended speeds are the upper bits of enum ib_port_speed. */
#define EXTENDED_SHIFT 4
#define BASE_SPEEDS (IB_SPEED_SDR | IB_SPEED_DDR | IB_SPEED_QDR)
#define EXTENDED_SPEEDS (IB_SPEED_FDR | IB_SPEED_EDR | IB_SPEED_HDR | IB_SPEED_NDR)

/* What IBA has added since struct ib_port_info was written. */
struct port_info_tail {
	__be16 cap_mask2;
	u8 extended_active_supported;
	u8 extended_enabled;
};

#define TAIL_OFFSET offsetofend(struct ib_port_info, link_roundtrip_latency)
static_assert(TAIL_OFFSET + sizeof(struct port_info_tail) == IB_SMP_DATA_SIZE);

static u8 nibbles(u8 high, u8 low)
{
	return high << 4 | low;
}

static void get_link(const struct softhca_port *port, void *data)
{
	const struct softhca_port_link *link = &port->link;
	struct port_info_tail *tail = data + TAIL_OFFSET;
	u8 speeds = softhca_port_speeds(port);
	struct ib_port_info *info = data;

	info->link_width_enabled = link->widths_enabled;
	info->link_width_supported = softhca_port_widths(port);
	info->link_width_active = port->width;
	info->linkspeed_portstate = nibbles(speeds & BASE_SPEEDS, link->state);
	info->portphysstate_linkdown =
		nibbles(softhca_port_phys_state(port), link->down_default);
	info->linkspeedactive_enabled = nibbles(min_t(u8, port->speed, IB_SPEED_QDR),
						link->speeds_enabled & BASE_SPEEDS);
	info->neighbormtu_mastersmsl = nibbles(link->mtu, 0);
	info->vlcap_inittype = nibbles(SOFTHCA_VL_CAP, 0);
	info->vl_high_limit = link->vl_high_limit;
	info->vl_arb_high_cap = SOFTHCA_VL_ARBITRATION_LEN;
	info->vl_arb_low_cap = SOFTHCA_VL_ARBITRATION_LEN;
	info->inittypereply_mtucap = port->limits.mtu;
	info->vlstallcnt_hoqlife = link->stall_and_lifetime;
	info->operationalvl_pei_peo_fpi_fpo = nibbles(link->operational_vls, 0) |
		link->enforces_inbound * ENFORCE_INBOUND | link->enforces_outbound * ENFORCE_OUTBOUND;
	info->localphyerrors_overrunerrors = link->error_thresholds;
	tail->extended_active_supported =
		nibbles(port->speed >> EXTENDED_SHIFT, speeds >> EXTENDED_SHIFT);
	tail->extended_enabled = link->speeds_enabled >> EXTENDED_SHIFT;
}

static void get_end_port(const struct softhca_port *port, bool show_mkey, void *data)
{
	struct port_info_tail *tail = data + TAIL_OFFSET;
	struct ib_port_info *info = data;

	info->mkey = show_mkey ? port->mkey : 0;
	info->gid_prefix = port->gid_prefix;
	info->lid = cpu_to_be16(port->lid);
	info->sm_lid = cpu_to_be16(port->sm_lid);
	info->cap_mask = cpu_to_be32(port->capabilities);
	info->mkey_lease_period = cpu_to_be16(port->mkey_lease);
	info->mkeyprot_resv_lmc = port->mkey_protection << 6 | port->lmc;
	info->neighbormtu_mastersmsl |= port->sm_sl;
	info->mkey_violations = cpu_to_be16(atomic_read(&port->mkey_violations));
	info->pkey_violations = cpu_to_be16(atomic_read(&port->pkey_violations));
	info->qkey_violations = cpu_to_be16(atomic_read(&port->qkey_violations));
	info->guid_cap = SOFTHCA_GID_TABLE_LEN;
	info->clientrereg_resv_subnetto = port->subnet_timeout;
	info->resv_resptimevalue = SOFTHCA_RESPONSE_TIME;
	tail->cap_mask2 = cpu_to_be16(SOFTHCA_PORT_CAPABILITIES2);
}

static u8 wanted_lmc(const struct softhca_port *port, const struct ib_port_info *info)
{
	return port->number ? info->mkeyprot_resv_lmc & LMC_MASK : 0;
}

static bool end_port_is_valid(const struct softhca_port *port, const struct ib_port_info *info)
{
	u16 lid = be16_to_cpu(info->lid);

	return (lid || !port->lid) && lid < SOFTHCA_UNICAST_LIDS &&
	       IS_ALIGNED(lid, BIT(wanted_lmc(port, info))) &&
	       be16_to_cpu(info->sm_lid) < SOFTHCA_UNICAST_LIDS;
}

static void set_end_port(struct softhca_port *port, const struct ib_port_info *info)
{
	u8 subnet_timeout = info->clientrereg_resv_subnetto & SUBNET_TIMEOUT_MASK;
	u16 sm_lid = be16_to_cpu(info->sm_lid);

	port->mkey = info->mkey;
	port->mkey_protection = info->mkeyprot_resv_lmc >> 6;
	port->mkey_lease = be16_to_cpu(info->mkey_lease_period);

	if (!info->mkey_violations)
		atomic_set(&port->mkey_violations, 0);
	if (!info->pkey_violations)
		atomic_set(&port->pkey_violations, 0);
	if (!info->qkey_violations)
		atomic_set(&port->qkey_violations, 0);

	softhca_port_set_address(port, info->gid_prefix, be16_to_cpu(info->lid),
				 wanted_lmc(port, info));
	softhca_port_set_sm(port, sm_lid, info->neighbormtu_mastersmsl & 0xf);
	if (subnet_timeout != port->subnet_timeout) {
		WRITE_ONCE(port->subnet_timeout, subnet_timeout);
		softhca_trap_timeout_changed(port);
	}
	softhca_trap_sm_changed(port);

	if (info->clientrereg_resv_subnetto & CLIENT_REREGISTER)
		softhca_port_event(port, IB_EVENT_CLIENT_REREGISTER);
}

/* Update the bits of *@enabled that @supported covers. */
static bool enable(u8 *enabled, u8 wanted, bool all, u8 supported)
{
	if (!all && (wanted & ~supported))
		return false;

	if (all || wanted)
		*enabled = (*enabled & ~supported) | (all ? supported : wanted);
	return true;
}

static bool enable_speeds(u8 *enabled, u8 base, u8 extended, u8 supported)
{
	if (!enable(enabled, base, base == ALL_BASE_SPEEDS, supported & BASE_SPEEDS))
		return false;

	if (extended == NO_EXTENDED_SPEEDS) {
		*enabled &= ~EXTENDED_SPEEDS;
		return true;
	}
	return (extended == ALL_EXTENDED_SPEEDS || extended <= 0xf) &&
	       enable(enabled, extended << EXTENDED_SHIFT, extended == ALL_EXTENDED_SPEEDS,
		      supported & EXTENDED_SPEEDS);
}

static bool state_may_follow(enum ib_port_state now, enum ib_port_state wanted)
{
	switch (wanted) {
	case IB_PORT_NOP:
	case IB_PORT_DOWN:
		return true;
	case IB_PORT_ARMED:
	case IB_PORT_ACTIVE:
		return now == wanted || now + 1 == wanted;
	default:
		return false;
	}
}

/* Work out in @link what a Set asks of @port. Fails if it is invalid. */
static bool plan_link(const struct softhca_port *port, struct softhca_port_link *link,
		      const void *data)
{
	const struct port_info_tail *tail = data + TAIL_OFFSET;
	const struct ib_port_info *info = data;
	u8 vls = info->operationalvl_pei_peo_fpi_fpo >> 4;
	u8 down_default = info->portphysstate_linkdown & 0xf;
	u8 phys_state = info->portphysstate_linkdown >> 4;
	u8 state = info->linkspeed_portstate & 0xf;
	u8 mtu = info->neighbormtu_mastersmsl >> 4;

	if (!state_may_follow(link->state, state) || (phys_state && state > IB_PORT_DOWN) ||
	    phys_state > IB_PORT_PHYS_STATE_DISABLED ||
	    down_default > IB_PORT_PHYS_STATE_POLLING || mtu > port->limits.mtu ||
	    vls > SOFTHCA_VL_CAP)
		return false;

	link->state = phys_state ? IB_PORT_DOWN : state;
	if (phys_state)
		link->disabled = phys_state == IB_PORT_PHYS_STATE_DISABLED;
	link->mtu = mtu ?: link->mtu;
	link->down_default = down_default ?: link->down_default;
	link->operational_vls = vls ?: link->operational_vls;
	if (!softhca_is_end_port(port)) {
		link->enforces_inbound = info->operationalvl_pei_peo_fpi_fpo & ENFORCE_INBOUND;
		link->enforces_outbound = info->operationalvl_pei_peo_fpi_fpo & ENFORCE_OUTBOUND;
	}
	link->vl_high_limit = info->vl_high_limit;
	link->stall_and_lifetime = info->vlstallcnt_hoqlife;
	link->error_thresholds = info->localphyerrors_overrunerrors;

	return enable(&link->widths_enabled, info->link_width_enabled,
		      info->link_width_enabled == ALL_WIDTHS, softhca_port_widths(port)) &&
	       enable_speeds(&link->speeds_enabled, info->linkspeedactive_enabled & 0xf,
			     tail->extended_enabled & 0x1f, softhca_port_speeds(port));
}

static void set_link(struct softhca_port *port, const struct softhca_port_link *plan)
{
	WRITE_ONCE(port->link.disabled, plan->disabled);
	port->link.widths_enabled = plan->widths_enabled;
	port->link.speeds_enabled = plan->speeds_enabled;
	port->link.settings = plan->settings;
	softhca_port_set_enforcement(port, plan->enforces_inbound, plan->enforces_outbound);

	if (plan->state == IB_PORT_DOWN)
		softhca_link_retrain(port);
	else if (plan->state != IB_PORT_NOP)
		softhca_port_set_state(port, plan->state);
	softhca_port_set_mtu(port, plan->mtu);
}

/* All of a Set takes effect, or none. Port 0 of a switch has no link to set. */
static u16 set(struct softhca_port *port, const struct ib_port_info *info)
{
	struct softhca_port_link plan = port->link;
	bool end_port = softhca_is_end_port(port);

	if ((end_port && !end_port_is_valid(port, info)) ||
	    (port->number && !plan_link(port, &plan, info)))
		return SOFTHCA_MAD_BAD_VALUE;

	if (end_port)
		set_end_port(port, info);
	if (port->number)
		set_link(port, &plan);
	return 0;
}

u16 softhca_sma_port_info(const struct softhca_smp_request *request)
{
	struct ib_port_info *info = request->reply;
	struct softhca_port *port;
	u16 status = 0;

	port = softhca_agent_port(request->port, request->modifier & PORT_NUMBER_MASK);
	if (!port)
		return SOFTHCA_MAD_BAD_VALUE;
	if (request->set)
		status = set(port, request->set);

	info->local_port_num = request->arrival_port;
	get_link(port, info);
	if (softhca_is_end_port(port))
		get_end_port(port, request->knows_mkey || !port->mkey_protection, info);
	return status;
}

/* PortInfo calls FDR10 QDR. Tools tell them apart by this attribute of the vendor that has it. */
u16 softhca_sma_fdr10_info(const struct softhca_smp_request *request)
{
	struct softhca_port *port = softhca_agent_port(request->port, request->modifier);
	struct {
		__be32 change_state, supported, enabled, active;
	} *reply = request->reply;
	const typeof(*reply) *wanted = request->set;
	const __be32 fdr10 = cpu_to_be32(1);
	u8 supported;

	if (!port)
		return SOFTHCA_MAD_BAD_VALUE;
	supported = softhca_port_speeds(port) & IB_SPEED_FDR10;
	if (wanted) {
		port->link.speeds_enabled &= ~IB_SPEED_FDR10;
		port->link.speeds_enabled |= wanted->enabled & fdr10 ? supported : 0;
	}

	reply->supported = supported ? fdr10 : 0;
	reply->enabled = port->link.speeds_enabled & IB_SPEED_FDR10 ? fdr10 : 0;
	reply->active = port->speed == IB_SPEED_FDR10 ? fdr10 : 0;
	return 0;
}

// SPDX-License-Identifier: GPL-2.0
/*
 * Which packets the fault rules hit. That depends on nothing but a rule and the
 * number of packets that it has matched, so other rules do not disturb it.
 */

#include <linux/siphash.h>
#include <linux/slab.h>
#include <rdma/ib_mad.h>

#include "faults/rules.h"

#define MILLION 1000000U
#define MAX_HOLD_US (60 * USEC_PER_SEC)
#define DEFAULT_YIELD_US (10 * USEC_PER_MSEC)
#define PACKET_FILTERS \
	(BIT(SOFTHCA_RULE_DIRECTION) | BIT(SOFTHCA_RULE_OPCODE) | BIT(SOFTHCA_RULE_MAD_CLASS))
/* No filter has this value. */
#define UNKNOWN U64_MAX

struct softhca_rules {
	unsigned int count;
	struct softhca_rule rules[SOFTHCA_MAX_RULES];
};

static const struct {
	u64 min;
	u64 max;
} ranges[SOFTHCA_RULE_MATCHED] = {
	[SOFTHCA_RULE_ACTION] = { 0, SOFTHCA_SLOW_PAGING },
	[SOFTHCA_RULE_US] = { 1, MAX_HOLD_US },
	[SOFTHCA_RULE_PPM] = { 0, MILLION },
	[SOFTHCA_RULE_NTH] = { 1, U64_MAX },
	[SOFTHCA_RULE_SEED] = { 0, U64_MAX },
	[SOFTHCA_RULE_DIRECTION] = { 0, SOFTHCA_RX },
	[SOFTHCA_RULE_QP] = { 0, SOFTHCA_MULTICAST_QPN },
	[SOFTHCA_RULE_OPCODE] = { 0, SOFTHCA_PKT_ATOMIC_ACK },
	[SOFTHCA_RULE_MAD_CLASS] = { 0, U8_MAX },
};

static enum softhca_action action_of(const struct softhca_rule *rule)
{
	return rule->value[SOFTHCA_RULE_ACTION];
}

const char *softhca_rule_complete(struct softhca_rule *rule)
{
	bool paging = action_of(rule) == SOFTHCA_SLOW_PAGING;
	unsigned int key;

	if (!softhca_rule_has(rule, SOFTHCA_RULE_ACTION))
		return "a rule needs an action";
	for (key = SOFTHCA_RULE_ACTION; key < ARRAY_SIZE(ranges); key++) {
		if (softhca_rule_has(rule, key) &&
		    (rule->value[key] < ranges[key].min || rule->value[key] > ranges[key].max))
			return "a value of the rule is out of range";
	}
	if (paging && rule->given & PACKET_FILTERS)
		return "a rule for page faults cannot choose packets";

	if (softhca_rule_has(rule, SOFTHCA_RULE_NTH)) {
		if (softhca_rule_has(rule, SOFTHCA_RULE_PPM))
			return "a rule has a rate or a count, not both";
	} else if (!softhca_rule_has(rule, SOFTHCA_RULE_PPM)) {
		softhca_rule_set(rule, SOFTHCA_RULE_PPM, MILLION);
	}

	if (action_of(rule) != SOFTHCA_REORDER) {
		if (softhca_rule_has(rule, SOFTHCA_RULE_US) !=
		    (paging || action_of(rule) == SOFTHCA_DELAY))
			return "a rule that delays needs a time, and only such a rule takes one";
	} else if (!softhca_rule_has(rule, SOFTHCA_RULE_US)) {
		softhca_rule_set(rule, SOFTHCA_RULE_US, DEFAULT_YIELD_US);
	}

	softhca_rule_set(rule, SOFTHCA_RULE_MATCHED, 0);
	softhca_rule_set(rule, SOFTHCA_RULE_HITS, 0);
	return NULL;
}

int softhca_rules_add(struct softhca_port *port, const struct softhca_rule *rules,
		      unsigned int count)
{
	struct softhca_subnet *subnet = port->node->subnet;
	struct softhca_rules *set = port->rules;

	lockdep_assert_held(&subnet->lock);

	if (port->node->removed)
		return -ENODEV;
	if (count > SOFTHCA_MAX_RULES - (set ? set->count : 0))
		return -ENOSPC;
	if (!set) {
		set = kzalloc(sizeof(*set), GFP_NOIO);
		if (!set)
			return -ENOMEM;
		softhca_add_watchers(subnet, port, 1);
	}

	spin_lock(&subnet->faults->rules_lock);
	memcpy(&set->rules[set->count], rules, count * sizeof(*rules));
	set->count += count;
	port->rules = set;
	spin_unlock(&subnet->faults->rules_lock);
	return 0;
}

void softhca_rules_clear(struct softhca_port *port)
{
	struct softhca_subnet *subnet = port->node->subnet;
	struct softhca_rules *set = port->rules;

	if (!set)
		return;
	spin_lock(&subnet->faults->rules_lock);
	port->rules = NULL;
	spin_unlock(&subnet->faults->rules_lock);
	kfree(set);

	softhca_hold_flush(subnet->faults, port);
	softhca_add_watchers(subnet, port, -1);
}

bool softhca_rules_get(struct softhca_port *port, unsigned int index, struct softhca_rule *rule)
{
	struct softhca_faults *faults = port->node->subnet->faults;
	bool exists;

	spin_lock(&faults->rules_lock);
	exists = port->rules && index < port->rules->count;
	if (exists)
		*rule = port->rules->rules[index];
	spin_unlock(&faults->rules_lock);
	return exists;
}

static u64 mad_class_of(struct softhca_packet *packet)
{
	u8 class;

	if (packet->hdr.service != SOFTHCA_SERVICE_UD || packet->hdr.dest_qp > 1 ||
	    packet->length != IB_MGMT_MAD_SIZE ||
	    softhca_packet_read(packet, offsetof(struct ib_mad_hdr, mgmt_class), &class, 1))
		return UNKNOWN;
	return class;
}

static u64 sender_of(const struct softhca_packet *packet)
{
	if (packet->hdr.service == SOFTHCA_SERVICE_UD)
		return packet->hdr.src_qp;
	return packet->hints.origin.known ? packet->hints.origin.qp : UNKNOWN;
}

static bool admits(const struct softhca_rule *rule, enum softhca_rule_attribute key, u64 value)
{
	return !softhca_rule_has(rule, key) || rule->value[key] == value;
}

/* An end port has only one of a packet's two QPs. Any other port has neither, so either will do. */
static bool admits_way(const struct softhca_rule *rule, const struct softhca_packet *packet,
		       enum softhca_direction direction, bool end_port)
{
	return admits(rule, SOFTHCA_RULE_DIRECTION, direction) &&
	       (((direction == SOFTHCA_TX || !end_port) &&
		 admits(rule, SOFTHCA_RULE_QP, sender_of(packet))) ||
		((direction == SOFTHCA_RX || !end_port) &&
		 admits(rule, SOFTHCA_RULE_QP, packet->hdr.dest_qp)));
}

static void act(const struct softhca_rule *rule, struct softhca_port *port, u32 noise,
		struct softhca_effect *effect)
{
	u32 us = rule->value[SOFTHCA_RULE_US];

	switch (action_of(rule)) {
	case SOFTHCA_DROP:
		effect->drop = true;
		break;
	case SOFTHCA_DUPLICATE:
		effect->duplicate = true;
		break;
	case SOFTHCA_DELAY:
	case SOFTHCA_SLOW_PAGING:
		effect->delay.us += us;
		effect->delay.holder = port;
		break;
	case SOFTHCA_REORDER:
		effect->delay.yield_us = max(effect->delay.yield_us, us);
		effect->delay.holder = port;
		break;
	case SOFTHCA_CORRUPT:
		effect->corrupt = true;
		effect->noise = noise;
		break;
	}
}

static void match(struct softhca_rule *rule, struct softhca_port *port,
		  struct softhca_effect *effect)
{
	siphash_key_t key = { { rule->value[SOFTHCA_RULE_SEED], action_of(rule) } };
	u64 matched = ++rule->value[SOFTHCA_RULE_MATCHED];
	u64 random = siphash_1u64(matched, &key);

	if (softhca_rule_has(rule, SOFTHCA_RULE_NTH) ?
	    matched != rule->value[SOFTHCA_RULE_NTH] :
	    reciprocal_scale(random, MILLION) >= rule->value[SOFTHCA_RULE_PPM])
		return;
	rule->value[SOFTHCA_RULE_HITS]++;
	act(rule, port, upper_32_bits(random), effect);
}

#define for_each_rule(port, rule)						\
	for ((rule) = (port)->rules ? (port)->rules->rules : NULL;		\
	     (rule) && (rule) < (port)->rules->rules + (port)->rules->count; (rule)++)

static void judge_at(struct softhca_port *port, struct softhca_packet *packet,
		     const struct softhca_sighting *sighting, struct softhca_effect *effect)
{
	bool end_port = sighting->entering;
	struct softhca_rule *rule;

	for_each_rule(port, rule) {
		if (action_of(rule) != SOFTHCA_SLOW_PAGING &&
		    ((port == sighting->from && admits_way(rule, packet, SOFTHCA_TX, end_port)) ||
		     (port == sighting->to && admits_way(rule, packet, SOFTHCA_RX, end_port))) &&
		    admits(rule, SOFTHCA_RULE_OPCODE, packet->hdr.op) &&
		    admits(rule, SOFTHCA_RULE_MAD_CLASS, mad_class_of(packet)))
			match(rule, port, effect);
	}
}

void softhca_rules_judge(struct softhca_faults *faults, struct softhca_packet *packet,
			 const struct softhca_sighting *sighting, struct softhca_effect *effect)
{
	*effect = (struct softhca_effect){};
	spin_lock(&faults->rules_lock);
	if (sighting->from)
		judge_at(sighting->from, packet, sighting, effect);
	if (sighting->to && sighting->to != sighting->from)
		judge_at(sighting->to, packet, sighting, effect);
	spin_unlock(&faults->rules_lock);
}

u32 softhca_rules_paging_delay(struct softhca_port *port, u32 qp_num)
{
	struct softhca_faults *faults = port->node->subnet->faults;
	struct softhca_effect effect = {};
	struct softhca_rule *rule;

	spin_lock(&faults->rules_lock);
	for_each_rule(port, rule) {
		if (action_of(rule) == SOFTHCA_SLOW_PAGING && admits(rule, SOFTHCA_RULE_QP, qp_num))
			match(rule, port, &effect);
	}
	spin_unlock(&faults->rules_lock);
	return effect.delay.us;
}

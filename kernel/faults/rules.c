// SPDX-License-Identifier: GPL-2.0
/*
 * Which packets the fault rules hit. That depends on nothing but a rule, its age and
 * the number of packets that it has matched, so other rules do not disturb it.
 */

#include <linux/sched.h>
#include <linux/siphash.h>
#include <linux/slab.h>
#include <rdma/ib_mad.h>

#include "faults/rules.h"

#define MILLION 1000000U
#define MAX_HOLD_US (60 * USEC_PER_SEC)
#define DEFAULT_YIELD_US (10 * USEC_PER_MSEC)
#define MAX_AGE_US (365ULL * 24 * 3600 * USEC_PER_SEC)
#define PACKET_FILTERS								\
	(BIT(SOFTHCA_RULE_DIRECTION) | BIT(SOFTHCA_RULE_OPCODE) | BIT(SOFTHCA_RULE_PEER) |	\
	 BIT(SOFTHCA_RULE_MAD_CLASS) | BIT(SOFTHCA_RULE_MAD_ATTRIBUTE))
/* No filter has this value. */
#define UNKNOWN U64_MAX

struct softhca_rules {
	unsigned int count;
	struct softhca_rule rules[];
};

static const struct {
	u64 min;
	u64 max;
} ranges[SOFTHCA_RULE_MATCHED] = {
	[SOFTHCA_RULE_ACTION] = { 0, SOFTHCA_PAUSE },
	[SOFTHCA_RULE_US] = { 1, MAX_HOLD_US },
	[SOFTHCA_RULE_PPM] = { 0, MILLION },
	[SOFTHCA_RULE_NTH] = { 1, U64_MAX },
	[SOFTHCA_RULE_SEED] = { 0, U64_MAX },
	[SOFTHCA_RULE_DIRECTION] = { 0, SOFTHCA_RX },
	[SOFTHCA_RULE_QP] = { 0, SOFTHCA_MULTICAST_QPN },
	[SOFTHCA_RULE_OPCODE] = { 0, SOFTHCA_PKT_ATOMIC_ACK },
	[SOFTHCA_RULE_MAD_CLASS] = { 0, U8_MAX },
	[SOFTHCA_RULE_MAD_ATTRIBUTE] = { 0, U16_MAX },
	[SOFTHCA_RULE_LAST] = { 1, U64_MAX },
	[SOFTHCA_RULE_PEER] = { 1, U64_MAX },
	[SOFTHCA_RULE_AFTER_US] = { 0, MAX_AGE_US },
	[SOFTHCA_RULE_FOR_US] = { 1, MAX_AGE_US },
	[SOFTHCA_RULE_TAG] = { 0, U64_MAX },
};

static enum softhca_action action_of(const struct softhca_rule *rule)
{
	return rule->value[SOFTHCA_RULE_ACTION];
}

const char *softhca_rule_complete(struct softhca_rule *rule)
{
	bool paging = action_of(rule) == SOFTHCA_SLOW_PAGING;
	bool pause = action_of(rule) == SOFTHCA_PAUSE;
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
	if (pause && (!softhca_rule_has(rule, SOFTHCA_RULE_NTH) ||
		      softhca_rule_has(rule, SOFTHCA_RULE_LAST)))
		return "a pause has a first packet, and no last one";
	if (softhca_rule_has(rule, SOFTHCA_RULE_LAST) &&
	    (!softhca_rule_has(rule, SOFTHCA_RULE_NTH) ||
	     rule->value[SOFTHCA_RULE_LAST] < rule->value[SOFTHCA_RULE_NTH]))
		return "a range of packets needs a first one, which is not after its last";

	if (softhca_rule_has(rule, SOFTHCA_RULE_NTH)) {
		if (softhca_rule_has(rule, SOFTHCA_RULE_PPM))
			return "a rule has a rate or a count, not both";
	} else if (!softhca_rule_has(rule, SOFTHCA_RULE_PPM)) {
		softhca_rule_set(rule, SOFTHCA_RULE_PPM, MILLION);
	}

	if (action_of(rule) != SOFTHCA_REORDER) {
		if (softhca_rule_has(rule, SOFTHCA_RULE_US) !=
		    (paging || pause || action_of(rule) == SOFTHCA_DELAY))
			return "a rule that delays needs a time, and only such a rule takes one";
	} else if (!softhca_rule_has(rule, SOFTHCA_RULE_US)) {
		softhca_rule_set(rule, SOFTHCA_RULE_US, DEFAULT_YIELD_US);
	}

	rule->added = ktime_get();
	softhca_rule_set(rule, SOFTHCA_RULE_MATCHED, 0);
	softhca_rule_set(rule, SOFTHCA_RULE_HITS, 0);
	return NULL;
}

static unsigned int count_faults(const struct softhca_rule *rules, unsigned int count)
{
	unsigned int faults = 0;

	while (count--)
		faults += action_of(&rules[count]) < SOFTHCA_COUNT;
	return faults;
}

int softhca_rules_add(struct softhca_port *port, const struct softhca_rule *rules,
		      unsigned int count)
{
	struct softhca_subnet *subnet = port->node->subnet;
	struct softhca_rules *old = port->rules, *set;
	unsigned int kept = old ? old->count : 0;

	lockdep_assert_held(&subnet->lock);

	if (port->node->removed)
		return -ENODEV;
	if (kept + count > SOFTHCA_MAX_PORT_RULES ||
	    (old ? count_faults(old->rules, kept) : 0) + count_faults(rules, count) >
	    SOFTHCA_MAX_RULES)
		return -ENOSPC;
	set = kmalloc(struct_size(set, rules, kept + count), GFP_NOIO);
	if (!set)
		return -ENOMEM;
	set->count = kept + count;
	memcpy(&set->rules[kept], rules, count * sizeof(*rules));
	if (!old)
		softhca_add_watchers(subnet, port, 1);

	spin_lock(&subnet->faults->rules_lock);
	if (old)
		memcpy(set->rules, old->rules, kept * sizeof(*rules));
	port->rules = set;
	spin_unlock(&subnet->faults->rules_lock);
	kfree(old);
	return 0;
}

#define for_each_rule(port, rule)						\
	for ((rule) = (port)->rules ? (port)->rules->rules : NULL;		\
	     (rule) && (rule) < (port)->rules->rules + (port)->rules->count; (rule)++)

bool softhca_rules_clear(struct softhca_port *port, const u64 *tag)
{
	struct softhca_subnet *subnet = port->node->subnet;
	struct softhca_rules *set = port->rules;
	struct softhca_rule *rule;
	unsigned int kept = 0;
	bool paging = false;

	if (!set)
		return false;
	down_write(&subnet->faults->judging);
	spin_lock(&subnet->faults->rules_lock);
	for_each_rule(port, rule) {
		if (tag && !(softhca_rule_has(rule, SOFTHCA_RULE_TAG) &&
			     rule->value[SOFTHCA_RULE_TAG] == *tag))
			set->rules[kept++] = *rule;
		else
			paging |= action_of(rule) == SOFTHCA_SLOW_PAGING;
	}
	set->count = kept;
	if (!kept)
		port->rules = NULL;
	spin_unlock(&subnet->faults->rules_lock);

	WRITE_ONCE(subnet->faults->flusher, current);
	softhca_hold_flush(subnet->faults, port, kept ? tag : NULL);
	WRITE_ONCE(subnet->faults->flusher, NULL);
	up_write(&subnet->faults->judging);
	if (!kept) {
		kfree(set);
		softhca_add_watchers(subnet, port, -1);
	}
	return paging;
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

static bool read_mad_header(struct softhca_packet *packet, struct ib_mad_hdr *header)
{
	return packet->hdr.service == SOFTHCA_SERVICE_UD && packet->hdr.dest_qp <= 1 &&
	       packet->length == IB_MGMT_MAD_SIZE &&
	       !softhca_packet_read(packet, 0, header, sizeof(*header));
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

static bool admits_mad(const struct softhca_rule *rule, struct softhca_packet *packet)
{
	struct ib_mad_hdr header;

	if (!(rule->given & (BIT(SOFTHCA_RULE_MAD_CLASS) | BIT(SOFTHCA_RULE_MAD_ATTRIBUTE))))
		return true;
	return read_mad_header(packet, &header) &&
	       admits(rule, SOFTHCA_RULE_MAD_CLASS, header.mgmt_class) &&
	       admits(rule, SOFTHCA_RULE_MAD_ATTRIBUTE, be16_to_cpu(header.attr_id));
}

static bool admits_peer(const struct softhca_rule *rule, const struct softhca_port *peer)
{
	if (!peer)
		return !softhca_rule_has(rule, SOFTHCA_RULE_PEER);
	return admits(rule, SOFTHCA_RULE_PEER, be64_to_cpu(peer->node->guid)) ||
	       admits(rule, SOFTHCA_RULE_PEER, be64_to_cpu(peer->guid));
}

/* A value that was not given is 0. */
static bool is_in_force(const struct softhca_rule *rule)
{
	s64 age;

	if (!rule->value[SOFTHCA_RULE_AFTER_US] && !rule->value[SOFTHCA_RULE_FOR_US])
		return true;
	age = ktime_us_delta(ktime_get(), rule->added) - rule->value[SOFTHCA_RULE_AFTER_US];
	return age >= 0 && (!rule->value[SOFTHCA_RULE_FOR_US] || age < rule->value[SOFTHCA_RULE_FOR_US]);
}

static bool admits_packet(const struct softhca_rule *rule, const struct softhca_port *port,
			  struct softhca_packet *packet, const struct softhca_sighting *sighting)
{
	bool end_port = sighting->entering;

	return action_of(rule) != SOFTHCA_SLOW_PAGING &&
	       ((port == sighting->from && admits_way(rule, packet, SOFTHCA_TX, end_port) &&
		 admits_peer(rule, sighting->to)) ||
		(port == sighting->to && admits_way(rule, packet, SOFTHCA_RX, end_port) &&
		 admits_peer(rule, sighting->from))) &&
	       admits(rule, SOFTHCA_RULE_OPCODE, packet->hdr.op) && admits_mad(rule, packet) &&
	       is_in_force(rule);
}

static void act(struct softhca_rule *rule, struct softhca_port *port, u32 noise,
		struct softhca_effect *effect)
{
	u32 us = rule->value[SOFTHCA_RULE_US];

	rule->value[SOFTHCA_RULE_HITS]++;
	if (us) {
		effect->delay.holder = port;
		effect->delay.tag = rule->value[SOFTHCA_RULE_TAG];
	}

	switch (action_of(rule)) {
	case SOFTHCA_DROP:
		effect->drop = true;
		break;
	case SOFTHCA_DUPLICATE:
		effect->duplicate = true;
		break;
	case SOFTHCA_PAUSE:
		effect->delay.paused = true;
		fallthrough;
	case SOFTHCA_DELAY:
	case SOFTHCA_SLOW_PAGING:
		effect->delay.us += us;
		break;
	case SOFTHCA_REORDER:
		effect->delay.yield_us = max(effect->delay.yield_us, us);
		break;
	case SOFTHCA_CORRUPT:
		effect->corrupt = true;
		effect->noise = noise;
		break;
	case SOFTHCA_COUNT:
		break;
	}
}

static void match(struct softhca_rule *rule, struct softhca_port *port,
		  struct softhca_effect *effect)
{
	siphash_key_t key = { { rule->value[SOFTHCA_RULE_SEED], action_of(rule) } };
	u64 matched = ++rule->value[SOFTHCA_RULE_MATCHED], nth = rule->value[SOFTHCA_RULE_NTH];
	u64 random = siphash_1u64(matched, &key);

	if (nth ? matched >= nth && matched <= max(nth, rule->value[SOFTHCA_RULE_LAST]) :
		  reciprocal_scale(random, MILLION) < rule->value[SOFTHCA_RULE_PPM])
		act(rule, port, upper_32_bits(random), effect);
}

/* No rule counts a packet that is paused, since it will be judged again. */
static bool pauses_at(struct softhca_port *port, struct softhca_packet *packet,
		      const struct softhca_sighting *sighting, struct softhca_effect *effect)
{
	struct softhca_rule *rule;

	for_each_rule(port, rule) {
		if (action_of(rule) == SOFTHCA_PAUSE &&
		    rule->value[SOFTHCA_RULE_MATCHED] == rule->value[SOFTHCA_RULE_NTH] - 1 &&
		    admits_packet(rule, port, packet, sighting)) {
			act(rule, port, 0, effect);
			return true;
		}
	}
	return false;
}

static void judge_at(struct softhca_port *port, struct softhca_packet *packet,
		     const struct softhca_sighting *sighting, struct softhca_effect *effect)
{
	struct softhca_rule *rule;

	for_each_rule(port, rule) {
		if (admits_packet(rule, port, packet, sighting))
			match(rule, port, effect);
	}
}

void softhca_rules_judge(struct softhca_faults *faults, struct softhca_packet *packet,
			 const struct softhca_sighting *sighting, struct softhca_effect *effect)
{
	struct softhca_port *from = sighting->from, *to = sighting->to != from ? sighting->to : NULL;

	*effect = (struct softhca_effect){};
	spin_lock(&faults->rules_lock);
	if (!(from && pauses_at(from, packet, sighting, effect)) &&
	    !(to && pauses_at(to, packet, sighting, effect))) {
		if (from)
			judge_at(from, packet, sighting, effect);
		if (to)
			judge_at(to, packet, sighting, effect);
	}
	spin_unlock(&faults->rules_lock);
}

u32 softhca_rules_paging_delay(struct softhca_port *port, u32 qp_num)
{
	struct softhca_faults *faults = port->node->subnet->faults;
	struct softhca_effect effect = {};
	struct softhca_rule *rule;

	spin_lock(&faults->rules_lock);
	for_each_rule(port, rule) {
		if (action_of(rule) == SOFTHCA_SLOW_PAGING && admits(rule, SOFTHCA_RULE_QP, qp_num) &&
		    is_in_force(rule))
			match(rule, port, &effect);
	}
	spin_unlock(&faults->rules_lock);
	return effect.delay.us;
}

// SPDX-License-Identifier: GPL-2.0
/*
 * Which packets the fault rules hit. That depends on nothing but a rule and the
 * number of packets that it has matched, so other rules do not disturb it.
 */

#include <linux/siphash.h>
#include <linux/slab.h>

#include "fabric/hold.h"
#include "fabric/observe.h"
#include "fabric/rules.h"
#include "fabric/subnet.h"

#define NO_CLASS U64_MAX

struct rule_set {
	unsigned int count;
	struct softhca_rule rules[SOFTHCA_MAX_RULES];
};

/* Guards the sets and their rules. Whoever adds or removes holds the subnet lock too. */
static DEFINE_SPINLOCK(rules_lock);
static struct rule_set *sets[SOFTHCA_ANY_LINK + 1];

int softhca_rules_add(u8 link, const struct softhca_rule *rules, unsigned int count)
{
	struct rule_set *set = sets[link];

	lockdep_assert_held(&softhca_subnet_mutex);

	if (count > SOFTHCA_MAX_RULES - (set ? set->count : 0))
		return -ENOSPC;
	if (!set) {
		set = kzalloc(sizeof(*set), GFP_NOIO);
		if (!set)
			return -ENOMEM;
		softhca_watch(link);
	}

	spin_lock(&rules_lock);
	memcpy(&set->rules[set->count], rules, count * sizeof(*rules));
	set->count += count;
	sets[link] = set;
	spin_unlock(&rules_lock);
	return 0;
}

void softhca_rules_clear(u8 link)
{
	struct rule_set *set = sets[link];

	if (!set)
		return;
	spin_lock(&rules_lock);
	sets[link] = NULL;
	spin_unlock(&rules_lock);
	kfree(set);

	softhca_hold_flush(link);
	softhca_unwatch(link);
}

unsigned int softhca_rules_get(u8 link, struct softhca_rule rules[SOFTHCA_MAX_RULES])
{
	unsigned int count = 0;

	spin_lock(&rules_lock);
	if (sets[link]) {
		count = sets[link]->count;
		memcpy(rules, sets[link]->rules, count * sizeof(*rules));
	}
	spin_unlock(&rules_lock);
	return count;
}

static u64 mad_class_of(struct softhca_packet *packet)
{
	u8 class;

	if (packet->service != SOFTHCA_SERVICE_UD || packet->dest_qp > 1 ||
	    packet->length != IB_MGMT_MAD_SIZE ||
	    softhca_packet_read(packet, offsetof(struct ib_mad_hdr, mgmt_class), &class, 1))
		return NO_CLASS;
	return class;
}

static bool admits(const struct softhca_rule *rule, enum softhca_rule_key key, u64 value)
{
	return !softhca_rule_has(rule, key) || rule->value[key] == value;
}

static bool admits_end(const struct softhca_rule *rule, enum softhca_direction direction, u32 qp)
{
	return admits(rule, SOFTHCA_RULE_DIRECTION, direction) && admits(rule, SOFTHCA_RULE_QP, qp);
}

static void act(const struct softhca_rule *rule, u8 link, u32 noise, struct softhca_fate *fate)
{
	u32 us = rule->value[SOFTHCA_RULE_US];

	switch (rule->action) {
	case SOFTHCA_DROP:
		fate->drop = true;
		break;
	case SOFTHCA_DUPLICATE:
		fate->duplicate = true;
		break;
	case SOFTHCA_DELAY:
	case SOFTHCA_SLOW_PAGING:
		fate->delay_us += us;
		fate->holder = link;
		break;
	case SOFTHCA_REORDER:
		fate->yield_us = max(fate->yield_us, us);
		fate->holder = link;
		break;
	case SOFTHCA_CORRUPT:
		fate->corrupt = true;
		fate->noise = noise;
		break;
	}
}

static void match(struct softhca_rule *rule, u8 link, struct softhca_fate *fate)
{
	siphash_key_t key = { { rule->value[SOFTHCA_RULE_SEED], rule->action } };
	u64 random = siphash_1u64(++rule->matched, &key);

	if (softhca_rule_has(rule, SOFTHCA_RULE_NTH) ?
	    rule->matched != rule->value[SOFTHCA_RULE_NTH] :
	    reciprocal_scale(random, SOFTHCA_MILLION) >= rule->value[SOFTHCA_RULE_PPM])
		return;
	rule->hits++;
	act(rule, link, upper_32_bits(random), fate);
}

static void judge_on(u8 link, struct softhca_packet *packet, u8 out, struct softhca_fate *fate)
{
	struct rule_set *set = sets[link];
	unsigned int i;

	lockdep_assert_held(&rules_lock);

	for (i = 0; set && i < set->count; i++) {
		struct softhca_rule *rule = &set->rules[i];

		if (rule->action == SOFTHCA_SLOW_PAGING)
			continue;
		if (((link == packet->ingress && admits_end(rule, SOFTHCA_TX, packet->src_qp)) ||
		     (link == out && admits_end(rule, SOFTHCA_RX, packet->dest_qp))) &&
		    admits(rule, SOFTHCA_RULE_OPCODE, packet->op) &&
		    admits(rule, SOFTHCA_RULE_MAD_CLASS, mad_class_of(packet)))
			match(rule, link, fate);
	}
}

void softhca_rules_judge(struct softhca_packet *packet, u8 out, struct softhca_fate *fate)
{
	*fate = (struct softhca_fate){};

	spin_lock(&rules_lock);
	judge_on(packet->ingress, packet, out, fate);
	if (out != packet->ingress)
		judge_on(out, packet, out, fate);
	spin_unlock(&rules_lock);
}

u32 softhca_port_paging_delay(const struct softhca_port *port, u32 qp_num)
{
	struct softhca_fate fate = {};
	u8 link = port->link->number;
	struct softhca_rule *rule;
	unsigned int i;

	if (!READ_ONCE(sets[link]))
		return 0;

	spin_lock(&rules_lock);
	for (i = 0; sets[link] && i < sets[link]->count; i++) {
		rule = &sets[link]->rules[i];
		if (rule->action == SOFTHCA_SLOW_PAGING && admits(rule, SOFTHCA_RULE_QP, qp_num))
			match(rule, link, &fate);
	}
	spin_unlock(&rules_lock);
	return fate.delay_us;
}

/* SPDX-License-Identifier: GPL-2.0 */
/* Fault rules, each on one port: see docs/reference/faults.md. */
#ifndef SOFTHCA_FAULTS_RULES_H
#define SOFTHCA_FAULTS_RULES_H

#include "faults/hold.h"

struct softhca_rule {
	unsigned int given;		/* a bit for each attribute that has a value */
	ktime_t added;
	u64 value[SOFTHCA_RULE_END];	/* by enum softhca_rule_attribute */
};

static inline bool softhca_rule_has(const struct softhca_rule *rule,
				    enum softhca_rule_attribute key)
{
	return rule->given & BIT(key);
}

static inline void softhca_rule_set(struct softhca_rule *rule, enum softhca_rule_attribute key,
				    u64 value)
{
	rule->given |= BIT(key);
	rule->value[key] = value;
}

/* What the rules, taken together, do to one packet. */
struct softhca_effect {
	bool drop;
	bool corrupt;
	bool duplicate;
	u32 noise;			/* chooses the bit to corrupt */
	struct softhca_delay delay;
};

/* Fill in a new rule's defaults. Returns NULL, or why it is no rule. */
const char *softhca_rule_complete(struct softhca_rule *rule);

void softhca_rules_judge(struct softhca_faults *faults, struct softhca_packet *packet,
			 const struct softhca_sighting *sighting, struct softhca_effect *effect);
u32 softhca_rules_paging_delay(struct softhca_port *port, u32 qp_num);
/* Copy out a rule of @port. False if it has no more. */
bool softhca_rules_get(struct softhca_port *port, unsigned int index, struct softhca_rule *rule);

/* These need the subnet lock. Adding takes all of @rules or none: -ENOSPC. */
int softhca_rules_add(struct softhca_port *port, const struct softhca_rule *rules,
		      unsigned int count);
/* Those that have *@tag, or with NULL all. What they hold goes on. True if one slowed paging. */
bool softhca_rules_clear(struct softhca_port *port, const u64 *tag);

#endif /* SOFTHCA_FAULTS_RULES_H */

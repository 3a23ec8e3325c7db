/* SPDX-License-Identifier: GPL-2.0 */
/* Fault rules, each on one link, and their text: see docs/faults.md. */
#ifndef SOFTHCA_FABRIC_RULES_H
#define SOFTHCA_FABRIC_RULES_H

#include "fabric/packet.h"

/* On one link. The text of so many fits a page. */
#define SOFTHCA_MAX_RULES 16
#define SOFTHCA_MILLION 1000000U

enum softhca_action {
	SOFTHCA_DROP,
	SOFTHCA_DUPLICATE,
	SOFTHCA_DELAY,
	SOFTHCA_REORDER,
	SOFTHCA_CORRUPT,
	SOFTHCA_SLOW_PAGING,		/* it matches page faults, not packets */
};

enum softhca_direction {
	SOFTHCA_TX,
	SOFTHCA_RX,
};

enum softhca_rule_key {
	SOFTHCA_RULE_US,
	SOFTHCA_RULE_PPM,
	SOFTHCA_RULE_NTH,
	SOFTHCA_RULE_SEED,
	SOFTHCA_RULE_DIRECTION,
	SOFTHCA_RULE_QP,
	SOFTHCA_RULE_OPCODE,
	SOFTHCA_RULE_MAD_CLASS,
	SOFTHCA_RULE_KEYS
};

struct softhca_rule {
	enum softhca_action action;
	unsigned int given;		/* a bit for each key that has a value */
	u64 value[SOFTHCA_RULE_KEYS];
	u64 matched;			/* packets that passed the filters */
	u64 hits;			/* those of them that it acted on */
};

static inline bool softhca_rule_has(const struct softhca_rule *rule, enum softhca_rule_key key)
{
	return rule->given & BIT(key);
}

/* What the rules, taken together, do to one packet. */
struct softhca_fate {
	bool drop;
	bool corrupt;
	bool duplicate;
	u8 holder;			/* the link whose rule holds it */
	u32 delay_us;
	u32 yield_us;			/* how long it waits to be overtaken */
	u32 noise;			/* chooses the bit to corrupt */
};

/* @out is the link that @packet is bound for, or SOFTHCA_ANY_LINK. */
void softhca_rules_judge(struct softhca_packet *packet, u8 out, struct softhca_fate *fate);
/* Copy out the rules of @link, and return their number. */
unsigned int softhca_rules_get(u8 link, struct softhca_rule rules[SOFTHCA_MAX_RULES]);

/* These need the subnet lock. Adding takes all of @rules or none: -ENOSPC. */
int softhca_rules_add(u8 link, const struct softhca_rule *rules, unsigned int count);
void softhca_rules_clear(u8 link);

/* Overwrites @line. */
int softhca_rule_parse(char *line, struct softhca_rule *rule);
/* Append a line to a sysfs buffer that holds @at bytes. Returns the new length. */
int softhca_rule_emit(char *buf, int at, const struct softhca_rule *rule);

#endif /* SOFTHCA_FABRIC_RULES_H */

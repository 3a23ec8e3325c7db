// SPDX-License-Identifier: GPL-2.0
/* A fault rule as a line of text, such as "drop ppm=50000 seed=1 opcode=ack". */

#include <linux/string.h>
#include <linux/sysfs.h>

#include "fabric/rules.h"
#include "text.h"

#define MAX_HOLD_US (60 * USEC_PER_SEC)
#define DEFAULT_YIELD_US (10 * USEC_PER_MSEC)
#define PACKET_FILTERS \
	(BIT(SOFTHCA_RULE_DIRECTION) | BIT(SOFTHCA_RULE_OPCODE) | BIT(SOFTHCA_RULE_MAD_CLASS))

static const char *const action_names[] = {
	[SOFTHCA_DROP] = "drop",
	[SOFTHCA_DUPLICATE] = "duplicate",
	[SOFTHCA_DELAY] = "delay",
	[SOFTHCA_REORDER] = "reorder",
	[SOFTHCA_CORRUPT] = "corrupt",
	[SOFTHCA_SLOW_PAGING] = "slow_paging",
};

static const char *const direction_names[] = { [SOFTHCA_TX] = "tx", [SOFTHCA_RX] = "rx" };

static const char *const opcode_names[] = {
	[SOFTHCA_PKT_SEND] = "send",
	[SOFTHCA_PKT_WRITE] = "write",
	[SOFTHCA_PKT_READ] = "read",
	[SOFTHCA_PKT_CMP_SWAP] = "cmp_swap",
	[SOFTHCA_PKT_FETCH_ADD] = "fetch_add",
	[SOFTHCA_PKT_FLUSH] = "flush",
	[SOFTHCA_PKT_ATOMIC_WRITE] = "atomic_write",
	[SOFTHCA_PKT_READ_RESPONSE] = "read_response",
	[SOFTHCA_PKT_ACK] = "ack",
	[SOFTHCA_PKT_ATOMIC_ACK] = "atomic_ack",
};

/* A value is a number in this range, or else the name of one. */
static const struct key_syntax {
	const char *name;
	u64 min;
	u64 max;
	const char *const *names;
} keys[SOFTHCA_RULE_KEYS] = {
	[SOFTHCA_RULE_US] = { "us", 1, MAX_HOLD_US },
	[SOFTHCA_RULE_PPM] = { "ppm", 0, SOFTHCA_MILLION },
	[SOFTHCA_RULE_NTH] = { "nth", 1, U64_MAX },
	[SOFTHCA_RULE_SEED] = { "seed", 0, U64_MAX },
	[SOFTHCA_RULE_DIRECTION] = { "direction", 0, SOFTHCA_RX, direction_names },
	[SOFTHCA_RULE_QP] = { "qp", 0, SOFTHCA_MULTICAST_QPN },
	[SOFTHCA_RULE_OPCODE] = { "opcode", 0, ARRAY_SIZE(opcode_names) - 1, opcode_names },
	[SOFTHCA_RULE_MAD_CLASS] = { "mad_class", 0, U8_MAX },
};

static int parse_value(const struct key_syntax *key, const char *text, u64 *value)
{
	int index;

	if (!key->names)
		return softhca_parse_number(text, key->min, key->max, value);

	index = softhca_parse_choice(text, key->names, key->max + 1);
	*value = index;
	return min(index, 0);
}

static int parse_setting(char *word, struct softhca_rule *rule)
{
	const char *name = strsep(&word, "=");
	unsigned int i;

	for (i = 0; word && i < SOFTHCA_RULE_KEYS; i++) {
		if (softhca_text_is(name, keys[i].name) && !softhca_rule_has(rule, i)) {
			rule->given |= BIT(i);
			return parse_value(&keys[i], word, &rule->value[i]);
		}
	}
	return -EINVAL;
}

static void set_default(struct softhca_rule *rule, enum softhca_rule_key key, u64 value)
{
	if (!softhca_rule_has(rule, key))
		rule->value[key] = value;
	rule->given |= BIT(key);
}

int softhca_rule_parse(char *line, struct softhca_rule *rule)
{
	char *word = softhca_next_word(&line);
	int action;

	action = softhca_parse_choice(word ?: "", action_names, ARRAY_SIZE(action_names));
	if (action < 0)
		return -EINVAL;

	*rule = (struct softhca_rule){ .action = action };
	while ((word = softhca_next_word(&line))) {
		if (parse_setting(word, rule))
			return -EINVAL;
	}

	if (!softhca_rule_has(rule, SOFTHCA_RULE_NTH))
		set_default(rule, SOFTHCA_RULE_PPM, SOFTHCA_MILLION);
	else if (softhca_rule_has(rule, SOFTHCA_RULE_PPM))
		return -EINVAL;

	if (action == SOFTHCA_REORDER)
		set_default(rule, SOFTHCA_RULE_US, DEFAULT_YIELD_US);
	else if (softhca_rule_has(rule, SOFTHCA_RULE_US) !=
		 (action == SOFTHCA_DELAY || action == SOFTHCA_SLOW_PAGING))
		return -EINVAL;
	return action == SOFTHCA_SLOW_PAGING && rule->given & PACKET_FILTERS ? -EINVAL : 0;
}

int softhca_rule_emit(char *buf, int at, const struct softhca_rule *rule)
{
	unsigned int i;

	at += sysfs_emit_at(buf, at, "%s", action_names[rule->action]);
	for (i = 0; i < SOFTHCA_RULE_KEYS; i++) {
		const struct key_syntax *key = &keys[i];

		if (!softhca_rule_has(rule, i))
			continue;
		if (key->names)
			at += sysfs_emit_at(buf, at, " %s=%s", key->name,
					    key->names[rule->value[i]]);
		else
			at += sysfs_emit_at(buf, at, " %s=%llu", key->name, rule->value[i]);
	}
	return at + sysfs_emit_at(buf, at, " matched=%llu hits=%llu\n", rule->matched, rule->hits);
}

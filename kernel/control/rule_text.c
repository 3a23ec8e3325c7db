// SPDX-License-Identifier: GPL-2.0

#include <linux/string.h>
#include <linux/sysfs.h>

#include "control/rule_text.h"
#include "control/text.h"

static const char *const action_names[] = {
	[SOFTHCA_DROP] = "drop",
	[SOFTHCA_DUPLICATE] = "duplicate",
	[SOFTHCA_DELAY] = "delay",
	[SOFTHCA_REORDER] = "reorder",
	[SOFTHCA_CORRUPT] = "corrupt",
	[SOFTHCA_SLOW_PAGING] = "slow_paging",
	[SOFTHCA_COUNT] = "count",
	[SOFTHCA_PAUSE] = "pause",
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

#define NAMED(list) list, ARRAY_SIZE(list)

/* A value is a number, or else the name of one. */
static const struct key_syntax {
	const char *name;
	const char *const *names;
	size_t name_count;
} keys[SOFTHCA_RULE_END] = {
	[SOFTHCA_RULE_US] = { "us" },
	[SOFTHCA_RULE_PPM] = { "ppm" },
	[SOFTHCA_RULE_NTH] = { "nth" },
	[SOFTHCA_RULE_SEED] = { "seed" },
	[SOFTHCA_RULE_DIRECTION] = { "direction", NAMED(direction_names) },
	[SOFTHCA_RULE_QP] = { "qp" },
	[SOFTHCA_RULE_OPCODE] = { "opcode", NAMED(opcode_names) },
	[SOFTHCA_RULE_MAD_CLASS] = { "mad_class" },
	[SOFTHCA_RULE_MAD_ATTRIBUTE] = { "mad_attribute" },
	[SOFTHCA_RULE_LAST] = { "last" },
	[SOFTHCA_RULE_PEER] = { "peer" },
	[SOFTHCA_RULE_AFTER_US] = { "after_us" },
	[SOFTHCA_RULE_FOR_US] = { "for_us" },
	[SOFTHCA_RULE_TAG] = { "tag" },
	[SOFTHCA_RULE_MATCHED] = { "matched" },
	[SOFTHCA_RULE_HITS] = { "hits" },
};

static int parse_value(const struct key_syntax *key, const char *text, u64 *value)
{
	int index;

	if (!key->names)
		return softhca_parse_number(text, 0, U64_MAX, value);

	index = softhca_parse_choice(text, key->names, key->name_count);
	*value = index;
	return min(index, 0);
}

static int parse_setting(char *word, struct softhca_rule *rule)
{
	const char *name = strsep(&word, "=");
	unsigned int i;

	for (i = SOFTHCA_RULE_US; word && i < SOFTHCA_RULE_MATCHED; i++) {
		if (softhca_text_is(name, keys[i].name) && !softhca_rule_has(rule, i)) {
			rule->given |= BIT(i);
			return parse_value(&keys[i], word, &rule->value[i]);
		}
	}
	return -EINVAL;
}

int softhca_rule_parse(char *line, struct softhca_rule *rule)
{
	char *word = softhca_next_word(&line);
	int action;

	action = softhca_parse_choice(word ?: "", NAMED(action_names));
	if (action < 0)
		return -EINVAL;
	*rule = (struct softhca_rule){};
	softhca_rule_set(rule, SOFTHCA_RULE_ACTION, action);

	while ((word = softhca_next_word(&line))) {
		if (parse_setting(word, rule))
			return -EINVAL;
	}
	return softhca_rule_complete(rule) ? -EINVAL : 0;
}

int softhca_rule_emit(char *buf, int at, const struct softhca_rule *rule)
{
	unsigned int i;

	at += sysfs_emit_at(buf, at, "%s", action_names[rule->value[SOFTHCA_RULE_ACTION]]);
	for (i = SOFTHCA_RULE_US; i < SOFTHCA_RULE_END; i++) {
		const struct key_syntax *key = &keys[i];

		if (!softhca_rule_has(rule, i))
			continue;
		if (key->names)
			at += sysfs_emit_at(buf, at, " %s=%s", key->name,
					    key->names[rule->value[i]]);
		else if (i == SOFTHCA_RULE_PEER)
			at += sysfs_emit_at(buf, at, " %s=0x%016llx", key->name, rule->value[i]);
		else
			at += sysfs_emit_at(buf, at, " %s=%llu", key->name, rule->value[i]);
	}
	return at + sysfs_emit_at(buf, at, "\n");
}

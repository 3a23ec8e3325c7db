/* SPDX-License-Identifier: GPL-2.0 */
/* A fault rule as a line of the file "faults", such as "drop ppm=50000 seed=1 opcode=ack". */
#ifndef SOFTHCA_CONTROL_RULE_TEXT_H
#define SOFTHCA_CONTROL_RULE_TEXT_H

#include "faults/rules.h"

/* Overwrites @line. */
int softhca_rule_parse(char *line, struct softhca_rule *rule);
/* Append a line to a sysfs buffer that holds @at bytes. Returns the new length. */
int softhca_rule_emit(char *buf, int at, const struct softhca_rule *rule);

#endif /* SOFTHCA_CONTROL_RULE_TEXT_H */

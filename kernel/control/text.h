/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The values that users write to control files. Letter case never matters, nor
 * does white space around a value, CRLF included. The softhca command reads its
 * arguments by the same rules.
 */
#ifndef SOFTHCA_CONTROL_TEXT_H
#define SOFTHCA_CONTROL_TEXT_H

#include <linux/types.h>

#define SOFTHCA_LINE_ENDS "\r\n"

/* The start of a write, after the byte order mark that some editors put there. */
const char *softhca_skip_bom(const char *text);
/* Cut the next word off *@text. NULL if there is none. */
char *softhca_next_word(char **text);

bool softhca_text_is(const char *text, const char *word);
/* The index of @text in @names, which may have gaps; or -EINVAL. */
int softhca_parse_choice(const char *text, const char *const *names, size_t count);
/* Decimal, or hexadecimal after 0x. Returns 0 or -EINVAL. */
int softhca_parse_number(const char *text, u64 min, u64 max, u64 *value);

#endif /* SOFTHCA_CONTROL_TEXT_H */

// SPDX-License-Identifier: GPL-2.0

#include <linux/ctype.h>
#include <linux/kernel.h>
#include <linux/string.h>

#include "control/text.h"

#define BLANKS " \t" SOFTHCA_LINE_ENDS
/* Room for 2^64, and for as many leading zeros as anyone writes. */
#define MAX_DIGITS 63

const char *softhca_skip_bom(const char *text)
{
	return text + str_has_prefix(text, "\xef\xbb\xbf");
}

char *softhca_next_word(char **text)
{
	char *word;

	do {
		word = strsep(text, BLANKS);
	} while (word && !*word);
	return word;
}

/* Move *@text to its only word, and return that word's length: 0 unless there is just one. */
static size_t only_word(const char **text)
{
	const char *word = softhca_skip_bom(*text);
	size_t length;

	word += strspn(word, BLANKS);
	length = strcspn(word, BLANKS);
	*text = word;
	return word[length + strspn(word + length, BLANKS)] ? 0 : length;
}

bool softhca_text_is(const char *text, const char *word)
{
	size_t length = only_word(&text);

	return length == strlen(word) && !strncasecmp(text, word, length);
}

int softhca_parse_choice(const char *text, const char *const *names, size_t count)
{
	size_t i;

	for (i = 0; i < count; i++) {
		if (names[i] && softhca_text_is(text, names[i]))
			return i;
	}
	return -EINVAL;
}

int softhca_parse_number(const char *text, u64 min, u64 max, u64 *value)
{
	size_t length = only_word(&text);
	char digits[MAX_DIGITS + 1];

	if (!length || length > MAX_DIGITS || !isdigit(*text))
		return -EINVAL;
	memcpy(digits, text, length);
	digits[length] = '\0';

	/* Base 0 would take a leading zero for octal. */
	if (kstrtou64(digits, strncasecmp(digits, "0x", 2) ? 10 : 16, value))
		return -EINVAL;
	return *value < min || *value > max ? -EINVAL : 0;
}

/* Reads Python literals, as ast.literal_eval() would, a token at a time. Each function skips white
 * space and comments first, and leaves the rest alone if what it is asked for does not follow. */
#pragma once

#include "codec/base/text.h"

/* Takes exactly this text. */
bool literal_accept(struct span *text, const char *token);
/* With any prefix and quotes, and joined to the strings that follow it. Appends its value. */
bool literal_string(struct span *text, struct bytes *out);
/* One that is not negative, in any base, and also with Python 2's "L". */
bool literal_number(struct span *text, uint64_t *value);

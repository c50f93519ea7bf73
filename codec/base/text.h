/* Text from files and from people. */
#pragma once

#include "codec/base/bytes.h"

/* The length of the well-formed UTF-8 character that starts `text`, or 0. */
size_t utf8_length(struct span text);
bool utf8_valid(struct span text);

/* Copies `text` for a terminal or a log: control characters and stray bytes become \xNN. The copy
 * is valid UTF-8, ends in a NUL, and is cut to fit. */
void text_printable(char *out, size_t room, struct span text);

/* Digits only, without overflow. */
bool parse_number(struct span text, unsigned base, uint64_t *value);
/* A count of bytes with an optional K, M, G or T (powers of 1024). */
bool parse_size(struct span text, uint64_t *value);

struct short_text {
    char text[40];
};

/* "12 B", "1.5 MiB". */
struct short_text format_size(uint64_t size);

/* Writes two lower-case digits for each byte, and a NUL. */
void format_hex(struct span data, char *out);

/* What a noun ends in after this number. */
static inline const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

/* The values of the header fields that we act on. */
#pragma once

#include <time.h>

#include "codec/volume/volume.h"

/* A Content-Range that has a range. `total` is NOT_SET if the server does not know it. */
bool parse_content_range(struct span text, struct extent *range, uint64_t *total);
/* Whether a Content-Encoding leaves the bytes as we can read them. */
bool encoding_is_readable(struct span text);
/* Finds the target of the link in a Link whose relation is "next". */
bool parse_next_link(struct span text, struct span *target);
/* A time as RFC 3339 has it, or 0. */
time_t parse_timestamp(const char *text);

/* Each gives the milliseconds to wait, an hour at most, or 0. `now` is the server's time. */
uint64_t parse_retry_after(const char *text, time_t now);
/* Until every quota that a RateLimit shows as used up is renewed. */
uint64_t parse_rate_limit(struct span text);

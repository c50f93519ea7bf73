/* Checks a composite one member at a time, in constant memory. */
#pragma once

#include "codec/format/descriptor.h"

/* The depth that the specification guarantees, and so the most that we create. */
enum { PORTABLE_DEPTH = 8 };

struct composite_check {
    uint8_t rule, type;
    uint32_t rank, expected, seen;
    uint64_t shape[MAX_RANK];
    uint64_t seed, signature, volume; /* Of a partition's boxes so far. */
};

/* `seed` comes from hash_seed(). */
void composite_begin(struct composite_check *check, const struct descriptor *head, uint64_t seed);
/* Counts the member even if it breaks a rule. */
int composite_add(struct composite_check *check, const struct descriptor *member,
                  struct error *err);
/* Fails if members are missing, or a partition is not covered exactly. */
int composite_end(const struct composite_check *check, struct error *err);

/* "composite" for a rule that we do not know. */
const char *composite_rule_name(uint8_t rule);

/* Buffer handles and the small optional sections: their fields and their rules. */
#pragma once

#include "codec/format/descriptor.h"

/* A handle's fields after its size. */
void handle_fields(struct fields *f, struct handle *handle);
void shard_fields(struct fields *f, struct descriptor *d);
void extension_type_fields(struct fields *f, struct extension_type *type);
void member_role_field(struct fields *f, struct descriptor *d);

enum { STATISTICS_NNZ = 1 << 0 };

/* In wire order. */
struct statistic {
    const char *name;
    enum field_type type;
    size_t offset; /* In `struct statistics`. */
    uint32_t mask; /* Its bit in `computed`. */
};

enum { STATISTIC_COUNT = 11 };
extern const struct statistic statistics_fields[STATISTIC_COUNT];

/* Each is a step of descriptor_validate(). */
int handles_validate(const struct descriptor *d, struct error *err);
int sections_validate(const struct descriptor *d, struct error *err);

/* What `stats`, `show` and `diff` share. */
#pragma once

#include "codec/inspect/specimen.h"
#include "fs/cli/commands.h"
#include "fs/cli/grid.h"

#define AUTO_COLLECTION __attribute__((cleanup(collection_free)))

/* Opens the operand, which is any source or a mounted tree, and makes it the subject. */
int collection_open(struct arguments *arguments, int operand, struct collection *out,
                    struct error *err);

/* These append text for a terminal. A tensor without values has the type and shape it states. */
void put_name(const struct specimen *specimen, struct bytes *out);
void put_type(const struct specimen *specimen, struct bytes *out);
void put_shape(const struct specimen *specimen, struct bytes *out);
/* "[2, 3]", for a position in row-major order. */
void put_index(const struct specimen *specimen, uint64_t position, struct bytes *out);
/* An integer in full, and any other number to six digits. */
void put_real(bool whole, long double value, struct bytes *out);

/* The same as JSON. Each gives NULL if memory has run out. */
json_t *json_of_name(const struct specimen *specimen);
json_t *json_of_type(const struct specimen *specimen);
json_t *json_of_shape(const struct specimen *specimen);
json_t *json_of_index(const struct specimen *specimen, uint64_t position);
json_t *json_of_real(bool whole, long double value);
json_t *json_of_sizes(const uint64_t *sizes, uint32_t count);

/* Whether its values are integers or booleans. */
bool is_whole(const struct specimen *specimen);

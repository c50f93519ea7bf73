/* What the user has asked `pack` to do to tensors. */
#pragma once

#include "codec/transform/schemes.h"

enum { MAX_SHARDS = 65536 };

/* A part that is zero is not asked for. */
struct recipe {
    const struct dtype *type;
    const struct scheme *scheme;
    uint32_t shards;
    int32_t axis; /* From the end if it is negative. */
};

/* Each text is the value of its flag, or NULL. Fails with EINVAL. */
int recipe_parse(const char *dtype, const char *quantize, const char *shard, struct recipe *out,
                 struct error *err);

static inline bool recipe_is_empty(struct recipe recipe)
{
    return !recipe.type && !recipe.scheme && !recipe.shards;
}

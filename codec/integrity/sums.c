#include "codec/integrity/sums.h"

#include <xxhash.h>
#if __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h> /* The same sums, twice as fast. */
#endif

struct summer {
    XXH3_state_t *state;
    size_t block_size, filled;
    struct bytes *list;
};

uint64_t sum_of(uint64_t seed, struct span data)
{
    return XXH3_64bits_withSeed(data.data, data.size, seed);
}

int summer_new(unsigned block_bits, struct bytes *list, struct summer **out, struct error *err)
{
    AUTO(free) struct summer *summer = NULL;
    NEW(summer, 1, err);
    *summer = (struct summer){XXH3_createState(), (size_t)1 << block_bits, 0, list};
    if (!summer->state)
        return fail_memory(err);
    XXH3_64bits_reset(summer->state);
    *out = TAKE(summer);
    return 0;
}

void summer_free(struct summer *summer)
{
    if (summer)
        XXH3_freeState(summer->state);
    free(summer);
}

void summer_add(struct summer *summer, struct span piece)
{
    for (struct cursor in = {piece, false}; in.rest.size;) {
        struct span part =
            cursor_take(&in, min_u64(in.rest.size, summer->block_size - summer->filled));
        XXH3_64bits_update(summer->state, part.data, part.size);
        summer->filled += part.size;
        if (summer->filled == summer->block_size)
            summer_end_buffer(summer);
    }
}

void summer_end_buffer(struct summer *summer)
{
    if (!summer->filled)
        return;
    bytes_number(summer->list, XXH3_64bits_digest(summer->state), SUM_SIZE);
    XXH3_64bits_reset(summer->state);
    summer->filled = 0;
}

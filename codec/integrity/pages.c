#include "codec/integrity/pages.h"

#include <stdatomic.h>

#include "codec/base/hash.h"
#include "codec/integrity/sums.h"

enum { SLOTS = 1 << 20 };

/* The high half tells whose page it is, and the low half is its checksum. Neighbours have adjacent
 * slots, so the table takes memory only as it is used. */
static _Atomic uint64_t slots[SLOTS];

static _Atomic uint64_t *slot_of(struct page_place place)
{
    return &slots[(place.salt + place.offset / CHECKED_PAGE) % SLOTS];
}

static uint64_t tag_of(struct page_place place)
{
    return hash_number(place.salt, place.offset) >> 32 | 1;
}

static uint64_t next_entry(struct page_place place, struct cursor *in)
{
    struct span page = cursor_take(in, min_u64(in->rest.size, CHECKED_PAGE));
    return tag_of(place) << 32 | (uint32_t)sum_of(0, page);
}

void pages_remember(struct page_place place, struct span data)
{
    for (struct cursor in = {data, false}; in.rest.size; place.offset += CHECKED_PAGE)
        atomic_store_explicit(slot_of(place), next_entry(place, &in), memory_order_relaxed);
}

bool pages_known(struct page_place place)
{
    return *slot_of(place) >> 32 == tag_of(place);
}

bool pages_match(struct page_place place, struct span data)
{
    for (struct cursor in = {data, false}; in.rest.size; place.offset += CHECKED_PAGE)
        if (*slot_of(place) != next_entry(place, &in))
            return false;
    return true;
}

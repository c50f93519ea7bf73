/* Finds the members of a partition or an overlay that touch a range of it, without a look at the
 * others. Safe to share between threads. */
#pragma once

#include "codec/values/tensor.h"

struct reach;

/* Reads no data but the indices of small sparse corrections that span much of the head. */
int reach_new(const struct tensor *head, struct reach **out, struct error *err);
void reach_free(struct reach *reach);

/* Members of one head. It starts zeroed. */
struct member_set {
    const struct reach *reach;
    uint64_t *bits;
    size_t word;     /* The first that may have one. */
    uint64_t count;  /* Of members. */
    uint64_t weight; /* The same, with all the items inside them. */
};

#define AUTO_MEMBER_SET __attribute__((cleanup(member_set_free)))

void member_set_free(struct member_set *set);
/* The range is not empty. */
int reach_find(const struct reach *reach, uint64_t first, uint64_t count, struct member_set *out,
               struct error *err);
/* Takes out the member that comes first, and gives its item's number. */
bool member_set_take(struct member_set *set, uint32_t *index);

/* The place in its head of the member's element at `index`. */
static inline uint64_t place_in_head(const struct descriptor *member, const uint64_t *index)
{
    uint64_t place = 0;
    for (uint32_t axis = 0; axis < member->rank; axis++)
        place = place * member->parent_shape[axis] + member->shard_offset[axis] + index[axis];
    return place;
}

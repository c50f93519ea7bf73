/* A CSF tensor is a tree with a level for each axis. Depth first, every buffer is read in order. */
#include "codec/values/sparse.h"

struct level {
    struct scan pos, crd;
};

struct walk {
    const struct descriptor *d;
    struct visitor visitor;
    struct level *levels;
    uint64_t index[MAX_RANK];
};

/* Visits the children of the next parent on this level. */
static int walk_children(struct walk *walk, uint32_t depth, struct error *err)
{
    const struct descriptor *d = walk->d;
    struct level *level = &walk->levels[depth];
    uint32_t axis = d->mode_order[depth];
    bool leaves = depth == d->rank - 1;
    uint64_t *coordinate = &walk->index[axis];
    uint64_t end;
    TRY(scan_next(&level->pos, &end, err));
    REQUIRE_AT(&level->pos, end >= level->crd.position, err, "pos%u decreases", depth);
    REQUIRE_AT(&level->pos, end <= (leaves ? d->nnz : level->crd.array.buffer.size / 8), err,
               "pos%u points past the end of crd%u", depth, depth);

    for (uint64_t least = 0; level->crd.position < end; least = *coordinate + 1) {
        TRY(scan_next(&level->crd, coordinate, err));
        REQUIRE_AT(&level->crd, *coordinate < d->shape[axis], err,
                   "index %" PRIu64 " is outside axis %u", *coordinate, axis);
        REQUIRE_AT(&level->crd, *coordinate >= least, err,
                   "crd%u does not strictly increase within a parent", depth);
        if (leaves)
            walk->visitor.entry(walk->visitor.context, walk->index, level->crd.position - 1);
        else
            TRY(walk_children(walk, depth + 1, err));
    }
    return 0;
}

int csf_walk(const struct tensor *tensor, struct visitor visitor, struct error *err)
{
    const struct descriptor *d = &tensor->d;
    AUTO(free) struct level *levels = NULL;
    NEW_RAW(levels, d->rank, err);
    for (uint32_t depth = 0; depth < d->rank; depth++) {
        struct level *level = &levels[depth];
        uint64_t start;
        scan_begin(&level->pos,
                   array_of(tensor->volume, tensor->item, 2 * depth + 1, DTYPE_UINT64, 0), 0);
        scan_begin(&level->crd,
                   array_of(tensor->volume, tensor->item, 2 * depth + 2, DTYPE_UINT64, 0), 0);
        TRY(scan_next(&level->pos, &start, err));
        REQUIRE_AT(&level->pos, start == 0, err, "pos%u does not start at 0", depth);
    }
    TRY(walk_children(&(struct walk){.d = d, .visitor = visitor, .levels = levels}, 0, err));
    const struct level *last = &levels[d->rank - 1];
    REQUIRE_AT(&last->pos, last->crd.position == d->nnz, err,
               "the tree has %" PRIu64 " leaves, not nnz", last->crd.position);
    return 0;
}

/* An element's address is its tile's number times the tile's size, plus its address in the tile.
 * A tile may be tiled in turn. */
#include "codec/format/address.h"
#include "codec/format/layout.h"

#define MAX_REACH ((int128)1 << 62)

static const struct label orders[] = {
    {LAYOUT_ROW_MAJOR, "row_major"},
    {LAYOUT_COLUMN_MAJOR, "column_major"},
    {LAYOUT_STRIDED, "strided"},
    {LAYOUT_TILED, "tiled"},
    {0, NULL},
};

/* Leaves `tile_levels` above the limit if the nesting is too deep. */
static void level_fields(struct fields *f, struct descriptor *d, uint32_t depth)
{
    if (d->tile_levels <= depth)
        d->tile_levels = depth + 1;
    if (depth == MAX_TILE_LEVELS)
        return;
    struct tile_level *level = &d->tiles[depth];
    field_list(f, "tile_shape", FIELD_U64, level->shape, d->rank);
    field_choice_or_first(f, "outer_layout", orders, &level->outer);
    field_choice_or_first(f, "inner_layout", orders, &level->inner);
    f->reserved(f, 2);
    if (level->outer == LAYOUT_STRIDED)
        field_list(f, "outer_strides", FIELD_I64, level->outer_strides, d->rank);
    if (level->inner == LAYOUT_STRIDED)
        field_list(f, "inner_strides", FIELD_I64, d->strides, d->rank);
    if (level->inner == LAYOUT_TILED) {
        f->enter(f, "inner_tiled");
        level_fields(f, d, depth + 1);
        f->leave(f);
    }
}

static void tiled_fields(struct fields *f, struct descriptor *d)
{
    level_fields(f, d, 0);
}

static void count_tiles(const struct descriptor *d, uint32_t depth, uint64_t *grid)
{
    const uint64_t *whole = depth ? d->tiles[depth - 1].shape : d->shape;
    for (uint32_t axis = 0; axis < d->rank; axis++)
        grid[axis] = divide_up(whole[axis], d->tiles[depth].shape[axis]);
}

static int64_t scale_stride(int64_t stride, uint64_t factor)
{
    int64_t product;
    return __builtin_mul_overflow(stride, factor, &product) ? INT64_MAX : product;
}

void tiled_plan(const struct descriptor *d, struct addressing *plan)
{
    for (uint32_t depth = 0; depth < d->tile_levels; depth++) {
        const struct tile_level *level = &d->tiles[depth];
        int64_t *strides = plan->tile_strides[depth];
        uint64_t tile_size = size_product(level->shape, d->rank);
        uint64_t grid[MAX_RANK];
        count_tiles(d, depth, grid);
        dense_strides(level->outer, grid, d->rank, strides);
        const int64_t *tiles = level->outer == LAYOUT_STRIDED ? level->outer_strides : strides;
        for (uint32_t axis = 0; axis < d->rank; axis++)
            strides[axis] = scale_stride(tiles[axis], tile_size);

        if (level->inner == LAYOUT_STRIDED)
            memcpy(plan->strides, d->strides, d->rank * sizeof *d->strides);
        else
            dense_strides(level->inner, level->shape, d->rank, plan->strides);
    }
}

/* The buffer must hold every outermost tile. What goes on inside one only must not overflow. */
static int validate_reach(const struct descriptor *d, struct error *err)
{
    struct addressing plan;
    int128 reach[2] = {0, 0};
    tiled_plan(d, &plan);
    for (uint32_t depth = 0; depth < d->tile_levels; depth++) {
        uint64_t grid[MAX_RANK];
        count_tiles(d, depth, grid);
        strides_reach(plan.tile_strides[depth], grid, d->rank, reach);
        if (depth == 0)
            TRY(layout_require_elements(d, reach[0],
                                        reach[1] + size_product(d->tiles[0].shape, d->rank), err));
    }
    strides_reach(plan.strides, d->tiles[d->tile_levels - 1].shape, d->rank, reach);
    REQUIRE(reach[1] - reach[0] < MAX_REACH, err, "the tile strides overflow");
    return 0;
}

static int tiled_validate(const struct descriptor *d, struct error *err)
{
    for (const struct tile_level *level = d->tiles; level < d->tiles + d->tile_levels; level++) {
        REQUIRE(size_product(level->shape, d->rank), err, "a tile size is 0");
        REQUIRE(label_name(orders, level->outer) && level->outer != LAYOUT_TILED, err,
                "outer_layout 0x%02X cannot order tiles", level->outer);
        REQUIRE(label_name(orders, level->inner), err, "inner_layout 0x%02X cannot order a tile",
                level->inner);
    }
    return descriptor_is_dynamic(d) || !descriptor_elements(d) ? 0 : validate_reach(d, err);
}

const struct layout tiled_layout = {
    .tag = LAYOUT_TILED,
    .name = "tiled",
    .min_rank = 1,
    .max_rank = MAX_RANK,
    .fields = tiled_fields,
    .validate = tiled_validate,
};

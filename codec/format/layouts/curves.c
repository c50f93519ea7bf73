/* The space-filling curves: Morton and Hilbert. */
#include "codec/format/address.h"
#include "codec/format/layout.h"

/* Past any buffer, yet small enough that one such term an axis adds up without overflow. */
#define UNREACHABLE_BIT 56

static int require_power_of_two_elements(const struct descriptor *d, uint64_t bits,
                                         struct error *err)
{
    if (descriptor_is_dynamic(d) || !descriptor_elements(d))
        return 0;
    return layout_require_elements(d, 0, (int128)1 << min_u64(bits, 64), err);
}

static void morton_fields(struct fields *f, struct descriptor *d)
{
    field_list(f, "morton_bits", FIELD_U32, d->morton_bits, d->rank);
}

static int morton_validate(const struct descriptor *d, struct error *err)
{
    uint64_t total = 0;
    for (uint32_t axis = 0; axis < d->rank; axis++) {
        uint32_t bits = d->morton_bits[axis];
        REQUIRE(bits > 0, err, "morton_bits is 0 on axis %u", axis);
        REQUIRE(bits >= 64 || d->shape[axis] == DYNAMIC_DIMENSION ||
                    d->shape[axis] <= (uint64_t)1 << bits,
                err, "%u morton_bits cannot count to %" PRIu64 " on axis %u", bits, d->shape[axis],
                axis);
        total += bits;
    }
    return require_power_of_two_elements(d, total, err);
}

/* Bit b of an axis goes to bit b * rank + axis, which leaves holes where the widths differ. */
int64_t morton_term(const struct descriptor *d, uint32_t axis, uint64_t position)
{
    uint64_t term = 0;
    for (uint64_t target = axis; position; position >>= 1, target += d->rank)
        term |= (position & 1) << min_u64(target, UNREACHABLE_BIT);
    return (int64_t)min_u64(term, (uint64_t)1 << UNREACHABLE_BIT);
}

static void hilbert_fields(struct fields *f, struct descriptor *d)
{
    field(f, "hilbert_order", FIELD_U32, &d->hilbert.order);
    field_or(f, "hilbert_rank", FIELD_U32, &d->hilbert.rank, d->rank);
}

static int hilbert_validate(const struct descriptor *d, struct error *err)
{
    uint32_t order = d->hilbert.order;
    REQUIRE(d->hilbert.rank == d->rank, err, "hilbert_rank %u is not the tensor's rank",
            d->hilbert.rank);
    REQUIRE(order > 0 && order < 64, err, "hilbert_order %u is not between 1 and 63", order);
    for (uint32_t axis = 0; axis < d->rank; axis++)
        REQUIRE(d->shape[axis] == (uint64_t)1 << order, err,
                "axis %u is not 2^%u long, as hilbert_order demands", axis, order);
    return require_power_of_two_elements(d, (uint64_t)order * d->rank, err);
}

/* J. Skilling, "Programming the Hilbert curve" (2004), which the specification makes normative. */
int64_t hilbert_address(const struct descriptor *d, const uint64_t *index)
{
    uint64_t x[MAX_RANK] = {index[0]};
    memcpy(x, index, d->rank * sizeof *index);
    for (uint32_t bit = d->hilbert.order - 1; bit > 0; bit--) {
        uint64_t below = ((uint64_t)1 << bit) - 1;
        for (uint32_t axis = 0; axis < d->rank; axis++) {
            bool invert = x[axis] >> bit & 1;
            uint64_t exchange = invert ? 0 : (x[0] ^ x[axis]) & below;
            x[0] ^= invert ? below : exchange;
            x[axis] ^= exchange;
        }
    }
    /* Interleaved, highest bit and first axis first, the coordinates are the Gray code. */
    uint64_t address = 0;
    for (uint32_t bit = d->hilbert.order; bit-- > 0;)
        for (uint32_t axis = 0; axis < d->rank; axis++)
            address = address << 1 | ((address ^ x[axis] >> bit) & 1);
    return (int64_t)address;
}

const struct layout morton_layout = {
    .tag = LAYOUT_MORTON,
    .name = "morton",
    .min_rank = 1,
    .max_rank = MAX_RANK,
    .fields = morton_fields,
    .validate = morton_validate,
};
const struct layout hilbert_layout = {
    .tag = LAYOUT_HILBERT,
    .name = "hilbert",
    .min_rank = 2,
    .max_rank = MAX_RANK,
    .fields = hilbert_fields,
    .validate = hilbert_validate,
};

/* Finds a range's entries. CSR stores them by row, so it is read where it is needed. The others are
 * walked once, into a table of entries sorted by their place in the dense tensor. */
#include "codec/values/sparse.h"

#include "codec/base/hash.h"

static int walk_all(const struct tensor *tensor, struct visitor visitor, struct error *err)
{
    const struct descriptor *d = &tensor->d;
    if (d->layout == LAYOUT_COO)
        return coo_walk(tensor, visitor, err);
    if (d->layout == LAYOUT_CSF)
        return csf_walk(tensor, visitor, err);
    TRY(csr_check_pointers(tensor, err));
    return csr_walk(tensor, 0, d->shape[d->layout == LAYOUT_CSC], visitor, err);
}

struct tabulation {
    const struct descriptor *d;
    struct pair *pairs;
    uint64_t seed; /* Not 0: places overflow 64 bits, and a hash stands in for them. */
};

static void tabulate_entry(void *context, const uint64_t *index, uint64_t position)
{
    const struct tabulation *table = context;
    uint64_t place = table->seed;
    for (uint32_t axis = 0; axis < table->d->rank; axis++)
        place = table->seed ? hash_number(place, index[axis])
                            : place * table->d->shape[axis] + index[axis];
    table->pairs[position] = (struct pair){place, position};
}

/* Equal keys mean equal indices unless they are hashes, so look at the indices themselves. */
static int check_distinct(const struct tensor *tensor, uint64_t a, uint64_t b, struct error *err)
{
    struct array indices = array_of(tensor->volume, tensor->item, 1, DTYPE_UINT64, 0);
    uint32_t rank = tensor->d.rank;
    uint64_t both[2][MAX_RANK];
    TRY(array_read(&indices, (int64_t)(a * rank), rank, both[0], err));
    TRY(array_read(&indices, (int64_t)(b * rank), rank, both[1], err));
    REQUIRE(memcmp(both[0], both[1], rank * sizeof(uint64_t)) != 0, err,
            "at byte %" PRIu64 ": entry %" PRIu64 " repeats the index of another",
            indices.buffer.offset + max_u64(a, b) * rank * 8, max_u64(a, b));
    return 0;
}

static int tabulate(const struct tensor *tensor, struct prepared *table, struct error *err)
{
    const struct descriptor *d = &tensor->d;
    TRY(prepared_reserve(table, d->nnz, err));
    struct tabulation tabulation = {d, table->pairs,
                                    descriptor_elements(d) == UINT64_MAX ? hash_seed() | 1 : 0};
    TRY(walk_all(tensor, (struct visitor){tabulate_entry, &tabulation}, err));
    sort_pairs(table->pairs, table->count);
    for (size_t i = 1; d->layout == LAYOUT_COO && i < table->count; i++)
        if (table->pairs[i].key == table->pairs[i - 1].key)
            TRY(check_distinct(tensor, table->pairs[i].value, table->pairs[i - 1].value, err));
    return 0;
}

static int prepare(const struct tensor *tensor, struct prepared *table, struct error *err)
{
    return tensor->d.layout == LAYOUT_CSR ? csr_check_pointers(tensor, err)
                                          : tabulate(tensor, table, err);
}

struct row_range {
    uint64_t columns, first, count;
    struct bytes *entries;
};

static void list_entry(void *context, const uint64_t *index, uint64_t position)
{
    const struct row_range *range = context;
    struct pair entry = {index[0] * range->columns + index[1], position};
    if (entry.key - range->first < range->count)
        LIST_ADD(range->entries, entry);
}

int sparse_entries(const struct tensor *tensor, uint64_t first, uint64_t count, struct bytes *out,
                   struct error *err)
{
    const struct prepared *table;
    TRY(tensor_prepare(tensor, prepare, &table, err));
    if (!count)
        return 0;
    if (tensor->d.layout == LAYOUT_CSR) {
        struct row_range range = {tensor->d.shape[1], first, count, out};
        TRY(csr_walk(tensor, first / range.columns, divide_up(first + count, range.columns),
                     (struct visitor){list_entry, &range}, err));
        return bytes_check(out, err);
    }
    const struct pair *pairs = table->pairs;
    size_t start = first ? count_up_to(pairs, table->count, sizeof *pairs, first - 1) : 0;
    size_t end = count_up_to(pairs, table->count, sizeof *pairs, first + count - 1);
    bytes_put(out, span_at(pairs + start, (end - start) * sizeof *pairs));
    return bytes_check(out, err);
}

int sparse_positions(const struct tensor *tensor, uint64_t first, size_t count, int64_t *positions,
                     struct error *err)
{
    AUTO_BYTES struct bytes entries = {0};
    TRY(sparse_entries(tensor, first, count, &entries, err));
    for (size_t i = 0; i < count; i++)
        positions[i] = ABSENT;
    LIST_EACH(const struct pair, entry, &entries)
        positions[entry->key - first] = (int64_t)entry->value;
    return 0;
}

static void ignore_entry(void *context, const uint64_t *index, uint64_t position)
{
    (void)context;
    (void)index;
    (void)position;
}

int sparse_verify(const struct tensor *tensor, struct error *err)
{
    if (tensor->d.layout != LAYOUT_COO || tensor->d.is_sorted)
        return walk_all(tensor, (struct visitor){ignore_entry, NULL}, err);
    struct prepared table = {0};
    int result = tabulate(tensor, &table, err);
    prepared_free(&table);
    return result;
}

/* The values of a block-paged tensor are its sequences' pages, one after another. The format does
 * not say how many tokens a sequence has, so unless there is only one, last pages stay padded.
 * Their number is the length of block_table, which the descriptor has. */
#include "codec/values/sparse.h"

static struct array buffer_of(const struct tensor *tensor, unsigned buffer)
{
    return array_of(tensor->volume, tensor->item, buffer,
                    tensor->d.paged.wide_indices ? DTYPE_UINT64 : DTYPE_UINT32, 0);
}

static uint64_t table_length(const struct tensor *tensor)
{
    struct array table = buffer_of(tensor, 1);
    return table.buffer.size / dtype_width(table.type);
}

uint64_t paged_tokens(const struct tensor *tensor)
{
    const struct descriptor *d = &tensor->d;
    return d->paged.num_seqs <= 1
               ? d->shape[0]
               : max_u64(d->shape[0], size_mul(table_length(tensor), d->paged.page_size));
}

int paged_verify(const struct tensor *tensor, struct error *err)
{
    const struct descriptor *d = &tensor->d;
    uint64_t pages = 0;
    uint64_t value;
    struct scan scan;
    scan_begin(&scan, buffer_of(tensor, 2), 0);
    for (uint64_t sequence = 0; sequence <= d->paged.num_seqs; sequence++, pages = value) {
        TRY(scan_next(&scan, &value, err));
        REQUIRE_AT(&scan, sequence ? value >= pages : value == 0, err,
                   "seq_ptr must start at 0 and never decrease");
    }
    REQUIRE_AT(&scan, pages <= table_length(tensor), err,
               "seq_ptr points past the end of block_table");
    REQUIRE_AT(&scan,
               d->shape[0] == DYNAMIC_DIMENSION ||
                   size_mul(pages, d->paged.page_size) >= d->shape[0],
               err, "%" PRIu64 " pages cannot hold %" PRIu64 " tokens", pages, d->shape[0]);

    scan_begin(&scan, buffer_of(tensor, 1), 0);
    while (scan.position < pages) {
        TRY(scan_next(&scan, &value, err));
        REQUIRE_AT(&scan, value < d->paged.num_pages, err,
                   "page %" PRIu64 " is outside the pool of %" PRIu64, value, d->paged.num_pages);
    }
    return 0;
}

static int prepare(const struct tensor *tensor, struct prepared *prepared, struct error *err)
{
    (void)prepared;
    return paged_verify(tensor, err);
}

/* A buffer may be larger than its content, and so block_table may end in entries that are none. */
int paged_used(const struct tensor *tensor, uint64_t first, size_t count, size_t *used,
               struct error *err)
{
    const struct descriptor *d = &tensor->d;
    const struct prepared *checked;
    struct array pointers = buffer_of(tensor, 2);
    uint64_t pages;
    TRY(tensor_prepare(tensor, prepare, &checked, err));
    TRY(array_number(&pointers, d->paged.num_seqs, &pages, err));
    uint64_t end =
        size_product((uint64_t[]){pages, d->paged.page_size, d->shape[1], d->shape[2]}, 4);
    *used = end > first ? min_u64(count, end - first) : 0;
    return 0;
}

int paged_positions(const struct tensor *tensor, uint64_t first, size_t count, int64_t *positions,
                    struct error *err)
{
    const struct descriptor *d = &tensor->d;
    uint64_t page_size = d->paged.page_size * d->shape[1] * d->shape[2];
    uint64_t within = first % page_size;
    struct scan table;
    scan_begin(&table, buffer_of(tensor, 1), first / page_size);
    for (size_t done = 0; done < count; within = 0) {
        uint64_t page;
        TRY(scan_next(&table, &page, err));
        for (; within < page_size && done < count; within++)
            positions[done++] = (int64_t)(page * page_size + within);
    }
    return 0;
}

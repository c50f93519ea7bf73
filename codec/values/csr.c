/* CSR, and CSC, which is the same with the axes exchanged. */
#include "codec/values/sparse.h"

static struct array buffer_of(const struct tensor *tensor, unsigned buffer)
{
    return array_of(tensor->volume, tensor->item, buffer, DTYPE_UINT64, 0);
}

int csr_check_pointers(const struct tensor *tensor, struct error *err)
{
    const struct descriptor *d = &tensor->d;
    struct role role = descriptor_role(d, 2);
    uint64_t previous = 0;
    struct scan pointers;
    scan_begin(&pointers, buffer_of(tensor, 2), 0);
    for (uint64_t line = 0; line <= d->shape[d->layout == LAYOUT_CSC]; line++) {
        uint64_t pointer;
        TRY(scan_next(&pointers, &pointer, err));
        REQUIRE_AT(&pointers, line || !pointer, err, "%s does not start at 0", role.text);
        REQUIRE_AT(&pointers, pointer >= previous, err, "%s decreases at entry %" PRIu64, role.text,
                   line);
        previous = pointer;
    }
    REQUIRE_AT(&pointers, previous == d->nnz, err, "%s ends at %" PRIu64 ", not at nnz", role.text,
               previous);
    return 0;
}

int csr_walk(const struct tensor *tensor, uint64_t first_line, uint64_t end_line,
             struct visitor visitor, struct error *err)
{
    const struct descriptor *d = &tensor->d;
    unsigned major = d->layout == LAYOUT_CSC;
    uint64_t index[2];
    uint64_t position;
    struct scan pointers;
    struct scan indices;
    scan_begin(&pointers, buffer_of(tensor, 2), first_line);
    TRY(scan_next(&pointers, &position, err));
    scan_begin(&indices, buffer_of(tensor, 1), position);
    for (index[major] = first_line; index[major] < end_line; index[major]++) {
        uint64_t end;
        TRY(scan_next(&pointers, &end, err));
        for (uint64_t least = 0; position < min_u64(end, d->nnz); least = index[!major] + 1) {
            TRY(scan_next(&indices, &index[!major], err));
            REQUIRE_AT(&indices, index[!major] < d->shape[!major], err,
                       "index %" PRIu64 " is outside axis %u", index[!major], !major);
            REQUIRE_AT(&indices, index[!major] >= least, err,
                       "the indices of %s %" PRIu64 " do not strictly increase",
                       major ? "column" : "row", index[major]);
            visitor.entry(visitor.context, index, position++);
        }
    }
    return 0;
}

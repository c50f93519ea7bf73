#include "codec/values/bands.h"

enum { MOST_LOADS = 2 }; /* At once, as a band that is being made is outside the budget. */

static struct block_memory memory = BLOCK_MEMORY(memory, 2 * LARGEST_BAND + MIB, false, 0);
static atomic_uint loads;

static struct extent locate(struct source *owner, uint64_t offset)
{
    const struct bands *bands = (struct bands *)owner;
    return block_of_size(bands->length * bands->width, owner->size, offset);
}

static int load(struct source *owner, struct run *run, struct error *err)
{
    const struct bands *bands = (struct bands *)owner;
    struct block *block = run_next(run);
    AUTO(free) struct tensor *tensor = NULL;
    TRY(tensor_open(bands->values, bands->index, &tensor, err));
    TRY(block_allocate(block, err));
    TRY(bands->ops->read(tensor, block->entry.key / bands->width, block->size / bands->width,
                         block->data, err));
    run_advance(run);
    return 0;
}

void bands_init(struct bands *bands, const struct band_ops *ops, const struct tensor *tensor,
                uint64_t length)
{
    static const struct block_ops block_ops = {locate, load};
    bands->blocks = (struct blocks){&bands->source, &block_ops, &memory, {0}};
    bands->ops = ops;
    bands->values = tensor->values;
    bands->index = tensor->index;
    bands->width = dtype_width(descriptor_type(&tensor->d));
    bands->source.size = descriptor_elements(&tensor->d) * bands->width;
    bands->length = min_u64(length, LARGEST_BAND / bands->width);
}

void bands_free(struct bands *bands)
{
    blocks_free(&bands->blocks);
}

/* Leaves `*done` false if there is no such band. A fault elsewhere in it fails no range. */
static int copy_from_band(struct bands *bands, bool may_make, uint64_t first, size_t count,
                          void *out, bool *done, struct error *err)
{
    struct loan loan = {0};
    bool allowed = may_make && ++loads <= MOST_LOADS;
    int result = blocks_lend(&bands->blocks, count * bands->width, first * bands->width, allowed,
                             &loan, err);
    if (may_make)
        loads--;
    if (result != 0)
        return err->code == EINTR || err->code == ETIMEDOUT ? -1 : 0;
    if ((*done = loan.size)) {
        memcpy(out, loan.data, loan.size);
        block_unpin(loan.token);
    }
    return 0;
}

/* The range lies in one band. */
static int read_piece(struct bands *bands, const struct tensor *tensor, uint64_t first,
                      size_t count, void *out, struct error *err)
{
    bool done = false;
    bool due = false;
    TRY(copy_from_band(bands, false, first, count, out, &done, err));
    if (done)
        return 0;
    TRY(bands->ops->is_due(bands, tensor, first, count, &due, err));
    if (due)
        TRY(copy_from_band(bands, true, first, count, out, &done, err));
    return done ? 0 : bands->ops->read(tensor, first, count, out, err);
}

int bands_read(struct bands *bands, const struct tensor *tensor, uint64_t first, size_t count,
               void *out, struct error *err)
{
    for (size_t done = 0, piece; done < count; done += piece) {
        piece = min_u64(count - done, bands->length - (first + done) % bands->length);
        TRY(read_piece(bands, tensor, first + done, piece, (uint8_t *)out + done * bands->width,
                       err));
    }
    return 0;
}

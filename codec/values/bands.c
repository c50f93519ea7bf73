/* Where members are thin, as columns are, each read visits all of them for a few elements each. So
 * once reads have wasted a good part of what it would take, a whole band of the head is merged
 * with one visit to each member, and kept for the reads that follow. If none does, that has cost a
 * small multiple of what was spent before. */
#include "codec/values/merge.h"

#define LARGEST_BAND (32 * MIB) /* In bytes. */
#define SHORTEST_BAND MIB       /* In elements. */

enum {
    VISIT_COST = 512,    /* In elements that could be copied instead. */
    MEMBER_SHARE = 2048, /* The elements of a band for each member. */
    FEW_VISITS = 16,
    PATIENCE = 8,   /* A band is made when this part of its cost has been wasted. */
    MOST_LOADS = 2, /* At once, as a band that is being made is outside the budget. */
};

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
    AUTO(free) struct tensor *head = NULL;
    TRY(tensor_open(bands->values, bands->index, &head, err));
    TRY(block_allocate(block, err));
    TRY(merge_range(head, block->entry.key / bands->width, block->size / bands->width, block->data,
                    err));
    run_advance(run);
    return 0;
}

void bands_init(struct bands *bands, const struct tensor *head)
{
    static const struct block_ops ops = {locate, load};
    bands->blocks = (struct blocks){&bands->source, &ops, &memory, {0}};
    bands->values = head->values;
    bands->index = head->index;
    bands->width = dtype_width(descriptor_type(&head->d));
    bands->source.size = descriptor_elements(&head->d) * bands->width;
    uint64_t shares = (uint64_t)(head->item->end - head->index) * MEMBER_SHARE;
    bands->length = min_u64(max_u64(shares, SHORTEST_BAND), LARGEST_BAND / bands->width);
    bands->enough = bands->length / VISIT_COST / PATIENCE;
}

void bands_free(struct bands *bands)
{
    if (bands->blocks.memory)
        blocks_free(&bands->blocks);
}

/* Notes what a read is about to waste, and tells whether it is time to make its band instead. */
static int is_due(struct bands *bands, const struct tensor *head, uint64_t first, size_t count,
                  bool *due, struct error *err)
{
    uint64_t visits = 0;
    uint64_t price = 0;
    TRY(count_visits(head, first, count, &visits, err));
    if (visits < FEW_VISITS || visits <= count / VISIT_COST)
        return 0;
    bands->waste += visits - count / VISIT_COST;
    uint64_t waste = bands->waste;
    if (waste <= bands->enough)
        return 0;
    struct extent band = block_of_size(bands->length, descriptor_elements(&head->d), first);
    TRY(count_visits(head, band.offset, band.size, &price, err));
    *due = waste >= price / PATIENCE;
    bands->enough = (*due ? bands->length / VISIT_COST : price) / PATIENCE;
    return 0;
}

/* Leaves `*done` false if there is no such band. A fault somewhere in it must not fail this range.
 */
static int copy_from_band(struct bands *bands, bool may_make, uint64_t first, size_t count,
                          void *out, bool *done, struct error *err)
{
    struct loan loan = {0};
    bool allowed = may_make && ++loads <= MOST_LOADS;
    int result = blocks_lend(&bands->blocks, count * bands->width, first * bands->width, allowed,
                             &loan, err);
    if (may_make)
        loads--;
    if (allowed)
        bands->waste = 0;
    if (result != 0)
        return err->code == EINTR || err->code == ETIMEDOUT ? -1 : 0;
    if ((*done = loan.size)) {
        memcpy(out, loan.data, loan.size);
        block_unpin(loan.token);
    }
    return 0;
}

/* The range lies in one band. */
static int read_piece(struct bands *bands, const struct tensor *head, uint64_t first, size_t count,
                      void *out, struct error *err)
{
    bool done = false;
    bool due = false;
    TRY(copy_from_band(bands, false, first, count, out, &done, err));
    if (done)
        return 0;
    TRY(is_due(bands, head, first, count, &due, err));
    if (due)
        TRY(copy_from_band(bands, true, first, count, out, &done, err));
    return done ? 0 : merge_range(head, first, count, out, err);
}

int merge_members(const struct tensor *head, uint64_t first, size_t count, void *out,
                  struct error *err)
{
    struct merger *merger;
    TRY(merger_of(head, &merger, err));
    struct bands *bands = &merger->bands;
    for (size_t done = 0, piece; done < count; done += piece) {
        piece = min_u64(count - done, bands->length - (first + done) % bands->length);
        TRY(read_piece(bands, head, first + done, piece, (uint8_t *)out + done * bands->width,
                       err));
    }
    return 0;
}

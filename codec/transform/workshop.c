#include "codec/transform/workshop.h"

#include "codec/base/parallel.h"

#define BLOCK_SIZE (256 * KIB)
#define BUDGET (32 * MIB)

enum { MOST_WORKERS = 32 };

static struct block_memory memory = BLOCK_MEMORY(memory, BUDGET, false, 0);
static struct prefetch prefetch = PREFETCH(1, BUDGET / 4);

static struct extent locate(struct source *source, uint64_t offset)
{
    return block_of_size(BLOCK_SIZE, source->size, offset);
}

static int load(struct source *source, struct run *run, struct error *err)
{
    struct block *block = run_next(run);
    TRY(block_allocate(block, err));
    TRY(source_read(&((struct workshop *)source)->buffers->source, block->data, block->size,
                    block->entry.key, err));
    run_advance(run);
    return 0;
}

/* Asks for the whole block, since the prefetch takes no notice of small reads. */
static int lend(struct source *source, size_t size, uint64_t offset, struct loan *loan,
                struct error *err)
{
    struct extent block = locate(source, offset);
    TRY(block_source_lend(source, block.size, block.offset, loan, err));
    loan->data += offset - block.offset;
    loan->size = min_u64(size, block.offset + block.size - offset);
    return 0;
}

static void workshop_close(struct source *source)
{
    struct workshop *shop = (struct workshop *)source;
    block_source_stop(&shop->base);
    blocks_free(&shop->base.blocks);
    regions_free(shop->buffers);
    values_free(shop->values);
    volume_close(shop->input);
    free(shop);
}

int workshop_new(struct volume *input, struct workshop **out, struct error *err)
{
    static const struct block_kind kind = {
        {.lend = lend, .reclaim = block_source_reclaim, .close = workshop_close},
        {locate, load},
        &memory,
        &prefetch,
    };
    struct workshop *shop;
    NEW(shop, 1, err);
    block_source_init(&shop->base, &kind, 0);
    AUTO(source_close) struct source *source = &shop->base.source;
    prefetch.workers.most = (unsigned)min_u64(processor_count(), MOST_WORKERS);
    shop->input = volume_share(input);
    TRY(values_new(input, &shop->values, err));
    TRY(regions_new(&shop->buffers, err));
    *out = TAKE(source);
    return 0;
}

int workshop_add_slice(struct workshop *shop, struct slice buffer, struct error *err)
{
    TRY(regions_add_slice(shop->buffers, buffer, err));
    shop->base.source.size = shop->buffers->source.size;
    REQUIRE(shop->base.source.size <= MAX_SOURCE_SIZE, err,
            "the values would take more than the limit of 64 PiB");
    return 0;
}

int workshop_add_whole(struct workshop *shop, struct source *buffer, struct error *err)
{
    TRY(regions_own(shop->buffers, buffer, err));
    return workshop_add_slice(shop, (struct slice){buffer, 0, buffer->size}, err);
}

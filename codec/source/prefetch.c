#include "codec/source/prefetch.h"

/* What to load next for a reader, or nothing. It waits until there is room for a whole batch, or
 * for a good part of a window that is too small for several. A reader's offsets are packed. */
static struct extent next_batch(const struct reader *reader)
{
    const struct block_source *source = reader->source;
    if (!reader->window || source->loads >= source->stride.loads)
        return (struct extent){0};
    uint64_t window = min_u64(reader->window, source->stride.window);
    uint64_t rest = extent_between(reader->ahead, source->source.size - source->gaps->total).size;
    uint64_t size = min_u64(min_u64(source->stride.batch, divide_up(window, 4)), rest);
    return (struct extent){reader->ahead, reader->ahead + size <= reader->next + window ? size : 0};
}

/* The reader that is closest to running dry, or NULL. */
static struct reader *neediest(struct readers *readers)
{
    struct reader *best = NULL;
    for (struct reader *reader = readers->all; reader < readers->all + MAX_READERS; reader++)
        if (next_batch(reader).size &&
            (!best || reader->ahead - reader->next < best->ahead - best->next))
            best = reader;
    return best;
}

/* Takes as much of a batch as lies before the next gap, and gives the packed offset after that. */
static uint64_t plan(struct block_source *source, struct extent batch, struct run *run)
{
    uint64_t start = gaps_unpack(source->gaps, batch.offset);
    struct extent range = extent_between(start, min_u64(start + batch.size, source->source.size));
    return gaps_pack(source->gaps,
                     blocks_plan(&source->blocks, gaps_cut(source->gaps, range, start), run));
}

bool prefetch_work(struct workers *workers)
{
    struct prefetch *prefetch = (struct prefetch *)workers;
    struct reader *reader = neediest(&prefetch->readers);
    struct error ignored; /* The reader will meet it itself. */
    if (!reader)
        return false;
    struct block_source *source = reader->source;
    struct run run = {0};
    /* Under the lock, or the reader could get there first and be done with a block by now. */
    reader->ahead = plan(source, next_batch(reader), &run);
    if (!run.count)
        return true;
    source->loads++;
    if (neediest(&prefetch->readers))
        workers_wake(workers);

    pthread_mutex_unlock(&workers->mutex);
    interrupt_set(interrupt_on_flag(&source->closing));
    int result = blocks_load(&source->blocks, &run, &ignored);
    interrupt_set((struct interrupt){0});
    pthread_mutex_lock(&workers->mutex);

    if (result != 0 && reader->source == source)
        *reader = (struct reader){0};
    source->loads--;
    pthread_cond_broadcast(&prefetch->finished);
    return true;
}

/* Returns whether the rest of the block will likely be wanted: the read is sequential, or is a
 * large one amid such reads. A loader jumps from tensor to tensor, and starts each in that way.
 * Without workers, readers just load more themselves. */
static bool note_read(struct block_source *source, size_t size, uint64_t offset)
{
    struct prefetch *prefetch = source->prefetch;
    if (gaps_have(source->gaps, offset))
        return false;
    uint64_t packed = gaps_pack(source->gaps, offset);
    LOCK(&prefetch->workers.mutex);
    const struct reader *reader = readers_note(&prefetch->readers, source, size, packed);
    if (reader && next_batch(reader).size)
        workers_wake(&prefetch->workers);
    if (reader)
        source->busy_until = prefetch->readers.clock + ACTIVE_READS;
    return reader || (size >= SMALLEST_TRACKED && prefetch->readers.clock < source->busy_until);
}

int block_source_lend(struct source *source, size_t size, uint64_t offset, struct loan *loan,
                      struct error *err)
{
    struct block_source *self = (struct block_source *)source;
    struct extent place = self->blocks.ops->locate(source, offset);
    bool wants_more = note_read(self, min_u64(size, place.offset + place.size - offset), offset);
    return blocks_lend(&self->blocks, size, offset, wants_more || !self->sequential_only, loan,
                       err);
}

void block_source_reclaim(struct source *source, struct loan *loan)
{
    (void)source;
    blocks_reclaim(loan);
}

void block_source_init(struct block_source *source, const struct block_kind *kind, uint64_t size)
{
    source_init(&source->source, &kind->source_ops, size);
    source->blocks = (struct blocks){&source->source, &kind->block_ops, kind->memory, {0}};
    gaps_init(source->gaps = &source->own_gaps);
    source->prefetch = kind->prefetch;
    source->stride = (struct stride){UINT64_MAX, 1, UINT32_MAX};
}

void block_source_set_stride(struct block_source *source, struct stride stride)
{
    LOCK(&source->prefetch->workers.mutex);
    source->stride = stride;
}

void block_source_stop(struct block_source *source)
{
    struct prefetch *prefetch = source->prefetch;
    LOCK(&prefetch->workers.mutex);
    source->closing = true;
    readers_forget(&prefetch->readers, source);
    while (source->loads)
        pthread_cond_wait(&prefetch->finished, &prefetch->workers.mutex);
    gaps_free(&source->own_gaps);
}

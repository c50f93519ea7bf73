#include "codec/source/readers.h"

#define REORDERING (4 * MIB)
#define SEQUENTIAL_RUN (2 * MIB) /* The kernel reads this much around a single page fault. */
#define MARGINS (128 * KIB)      /* Checksums widen a read by this, and read parts of it twice. */

static bool continues(const struct reader *reader, size_t size, uint64_t offset)
{
    uint64_t distance = offset > reader->next ? offset - reader->next : reader->next - offset;
    return distance <= min_u64(REORDERING, 4 * size);
}

struct reader *readers_note(struct readers *readers, void *source, size_t size, uint64_t offset)
{
    struct reader *found = NULL;
    struct reader *oldest = readers->all;
    uint64_t active = 0;
    if (size < SMALLEST_TRACKED)
        return NULL;
    readers->clock++;
    for (struct reader *reader = readers->all; reader < readers->all + MAX_READERS; reader++) {
        if (!found && reader->source == source && continues(reader, size, offset))
            found = reader;
        if (reader->used < oldest->used)
            oldest = reader;
        active += reader->run > SEQUENTIAL_RUN && reader->used + ACTIVE_READS > readers->clock;
    }
    if (!found) {
        *oldest = (struct reader){source, offset + size, .start = offset, .used = readers->clock};
        return NULL;
    }

    found->used = readers->clock;
    found->next = max_u64(found->next, offset + size);
    found->run += size;
    found->start = min_u64(found->start, offset);
    if (found->run <= SEQUENTIAL_RUN || found->next - found->start <= SEQUENTIAL_RUN + MARGINS)
        return NULL;
    found->window = min_u64(2 * found->run, readers->window / max_u64(active, 1));
    found->ahead = max_u64(found->ahead, found->next);
    return found;
}

void readers_forget(struct readers *readers, const void *source)
{
    for (struct reader *reader = readers->all; reader < readers->all + MAX_READERS; reader++)
        if (reader->source == source)
            *reader = (struct reader){0};
}

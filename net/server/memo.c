#include "net/server/memo.h"

#define MAX_SIZE (64 * MIB)
#define TIDY_INTERVAL_MS 600000

struct note {
    struct map_entry entry; /* The key is a hash of the subject. */
    uint64_t version;
    uint32_t size;
    bool used; /* Since the last tidying. */
    uint8_t content[];
};

void memo_init(struct memo *memo)
{
    pthread_mutex_init(&memo->mutex, NULL);
    memo->tidied_at = clock_ms();
}

void memo_free(struct memo *memo)
{
    map_free(&memo->notes, free);
}

static void note_free(struct memo *memo, struct note *note)
{
    memo->size -= sizeof *note + note->size;
    free(note);
}

void memo_add(struct memo *memo, struct span subject, uint64_t version, struct span note)
{
    struct error ignored;
    uint64_t key = hash_span(0, subject);
    LOCK(&memo->mutex);
    struct note *old = map_find(&memo->notes, key);
    if (old) {
        map_remove(&memo->notes, &old->entry);
        note_free(memo, old);
    }
    size_t size = sizeof *old + note.size;
    struct note *new = memo->size + size <= MAX_SIZE ? allocate_raw(1, size) : NULL;
    if (!new)
        return;
    *new = (struct note){{.key = key}, version, (uint32_t)note.size, true};
    if (note.size)
        memcpy(new->content, note.data, note.size);
    memo->size += size;
    if (map_add(&memo->notes, &new->entry, &ignored) != 0)
        note_free(memo, new);
}

bool memo_find(struct memo *memo, struct span subject, uint64_t version, struct bytes *out)
{
    LOCK(&memo->mutex);
    struct note *note = map_find(&memo->notes, hash_span(0, subject));
    if (!note || note->version != version)
        return false;
    note->used = true;
    bytes_put(out, span_at(note->content, note->size));
    return !out->failed;
}

static bool forget_if_unused(void *record, void *memo)
{
    struct note *note = record;
    bool unused = !note->used;
    note->used = false;
    if (unused)
        note_free(memo, note);
    return unused;
}

void memo_tidy(struct memo *memo)
{
    LOCK(&memo->mutex);
    if (clock_ms() < memo->tidied_at + TIDY_INTERVAL_MS)
        return;
    memo->tidied_at = clock_ms();
    map_sweep(&memo->notes, forget_if_unused, memo);
}

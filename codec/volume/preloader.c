#include "codec/volume/preloader.h"

#include "codec/cache/preload.h"
#include "codec/cache/room.h"
#include "codec/volume/kept.h"
#include "codec/volume/links.h"

enum { PAUSE_MS = 1000 };

#define STEP (4 * MIB)

/* Fails when there is no point in going on with the next. */
static int fetch(struct preloader *preloader, struct slice slice, struct error *err)
{
    for (uint64_t done = 0; done < slice.size;) {
        uint64_t size = min_u64(min_u64(slice.size - done, STEP), preloader->room);
        if (!size)
            return fail(err, ENOSPC, "the cache is full");
        if (slice_read_through((struct slice){slice.source, slice.offset + done, size}, err) == 0) {
            done += size;
            preloader->room -= size;
        } else if (err->code == ETIMEDOUT) {
            TRY(wait_ms(PAUSE_MS, err));
        } else {
            return interrupt_check(err);
        }
    }
    return 0;
}

static void ignore(void *context, const struct error *why)
{
    (void)context;
    (void)why;
}

static int fetch_all(struct preloader *preloader, struct error *err)
{
    AUTO(volume_close) struct volume *flat = NULL;
    TRY(volume_flatten(preloader->volume, &(struct witness){ignore, NULL}, &flat, err));
    LIST_EACH(const struct kept, file, &flat->kept)
        if (file->kind == KEPT_FILE)
            TRY(fetch(preloader, kept_bytes(flat, file), err));
    for (uint32_t index = 0; index < flat->count; index++) {
        const struct item *item = volume_item(flat, index);
        for (unsigned buffer = 0; buffer < item->buffer_count; buffer++)
            TRY(fetch(preloader, volume_buffer(flat, item, buffer), err));
    }
    return 0;
}

static uint64_t run(void *preloader)
{
    struct error ignored; /* A reader will meet it too. */
    fetch_all(preloader, &ignored);
    return CHORE_DONE;
}

int preloader_start(struct preloader *preloader, struct volume *volume,
                    const struct cache_options *options, struct error *err)
{
    AUTO(cache_folder_close) struct cache_folder *folder = NULL;
    preloader_stop(preloader);
    TRY(cache_folder_open(options, &folder, err));
    preloader->room = preload_room(cache_limit(folder));
    preloader->volume = volume_share(volume);
    chore_init(&preloader->chore, run, preloader);
    return chore_start(&preloader->chore, err);
}

void preloader_stop(struct preloader *preloader)
{
    chore_stop(&preloader->chore);
    volume_close(TAKE(preloader->volume));
}

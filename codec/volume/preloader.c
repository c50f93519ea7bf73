#include "codec/volume/preloader.h"

#include "codec/cache/room.h"
#include "codec/volume/kept.h"
#include "codec/volume/links.h"

static void ignore(void *context, const struct error *why)
{
    (void)context;
    (void)why;
}

static int walk(struct preload *preload, struct error *err)
{
    AUTO(volume_close) struct volume *flat = NULL;
    TRY(volume_flatten(preload->context, &(struct witness){ignore, NULL}, &flat, err));
    LIST_EACH(const struct kept, file, &flat->kept)
        if (file->kind == KEPT_FILE)
            TRY(preload_take(preload, kept_bytes(flat, file), err));
    for (uint32_t index = 0; index < flat->count; index++) {
        const struct item *item = volume_item(flat, index);
        for (unsigned buffer = 0; buffer < item->buffer_count; buffer++)
            TRY(preload_take(preload, volume_buffer(flat, item, buffer), err));
    }
    return 0;
}

int preloader_start(struct preload *preload, struct volume *volume,
                    const struct cache_options *options, struct error *err)
{
    AUTO(cache_folder_close) struct cache_folder *folder = NULL;
    if (preload->context == volume)
        return 0;
    preloader_stop(preload);
    TRY(cache_folder_open(options, &folder, err));
    *preload = (struct preload){volume_share(volume), cache_limit(folder), .walk = walk};
    return preload_start(preload, err);
}

void preloader_stop(struct preload *preload)
{
    preload_stop(preload);
    volume_close(TAKE(preload->context));
}

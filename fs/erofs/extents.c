#include "fs/erofs/extents.h"

#include "codec/source/writers.h"
#include "fs/erofs/guard.h"

struct extents {
    struct source *source;
    struct guard *guard;
    struct images *images;
};

DEFINE_AUTO(extents_free)

int extents_new(struct source *source, uint64_t readahead, struct extents **out, struct error *err)
{
    AUTO(extents_free) struct extents *extents = NULL;
    uint8_t start[16]; /* No tensor data. */
    if (!file_is_local(source->fd))
        return fail(err, EOPNOTSUPP, "the source is on a network or stacked filesystem");
    NEW(extents, 1, err);
    extents->source = source;
    TRY(guard_new(source->fd, &extents->guard, err));
    struct images_setup setup = {guard_device(extents->guard), source->size, -1, readahead};
    TRY(images_new(&setup, &extents->images, err));
    TRY(source_read(source, start, sizeof start, 0, err));
    TRY(images_check(extents->images, span_at(start, sizeof start), err));
    *out = TAKE(extents);
    return 0;
}

void extents_free(struct extents *extents)
{
    if (!extents)
        return;
    images_free(extents->images);
    guard_free(extents->guard);
    free(extents);
}

uint64_t extents_readahead(struct extents *extents)
{
    return images_readahead(extents->images);
}

/* If the source has the bytes cached already, copying them is faster than asking the disk again. */
int extents_open(struct extents *extents, uint64_t key, struct regions *file, bool cached, int *fd,
                 struct error *err)
{
    AUTO(close) int backing = -1;
    struct erofs_file plan = {0};
    if (images_have(extents->images, key) || erofs_plan_file(file, extents->source->size, &plan)) {
        TRY(images_open(extents->images, key, &plan, cached, &backing, err));
        TRY(guard_enter(extents->guard, key, backing, err));
    }
    *fd = take_fd(&backing);
    return 0;
}

void extents_release(struct extents *extents, uint64_t key)
{
    guard_leave(extents->guard, key);
}

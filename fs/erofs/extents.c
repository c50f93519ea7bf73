#include "fs/erofs/extents.h"

#include <sys/resource.h>

#include "codec/base/hash.h"
#include "codec/source/writers.h"

enum { MAX_DISKS = 256 };

/* A source as the device of EROFS images. */
struct disk {
    struct map_entry entry; /* The key is the source's address. */
    struct source *source;
    struct guarded_file *guarded;
    struct images *images;
    bool works;
};

struct extents {
    struct guard *guard;
    uint64_t wanted_readahead;
    _Atomic uint64_t readahead;
    pthread_mutex_t mutex;
    struct map disks;
};

static void disk_free(void *pointer)
{
    struct disk *disk = pointer;
    images_free(disk->images);
    if (disk->guarded)
        guard_remove(disk->guarded);
    source_unkeep(disk->source);
    free(disk);
}

static int set_up(struct extents *extents, struct disk *disk, struct error *err)
{
    uint8_t start[16]; /* No tensor data. */
    TRY(guard_add(extents->guard, source_file(disk->source), &disk->guarded, err));
    struct images_setup setup = {guard_device(disk->guarded), disk->source->size, -1,
                                 extents->wanted_readahead};
    TRY(images_new(&setup, &disk->images, err));
    TRY(source_read(disk->source, start, sizeof start, 0, err));
    TRY(images_check(disk->images, span_at(start, sizeof start), err));
    extents->readahead = images_readahead(disk->images);
    disk->works = true;
    return 0;
}

/* Each source takes hidden mounts, and up to eight descriptors. A quarter of those can be had. */
static bool has_room(const struct extents *extents)
{
    struct rlimit files;
    return getrlimit(RLIMIT_NOFILE, &files) == 0 &&
           extents->disks.count <= min_u64(MAX_DISKS - 1, files.rlim_cur / 32);
}

/* Gives NULL if there is no room. One that cannot be set up fails once, and then does not work. */
static int disk_of(struct extents *extents, struct source *source, struct disk **out,
                   struct error *err)
{
    AUTO(free) struct disk *disk = NULL;
    LOCK(&extents->mutex);
    *out = map_find(&extents->disks, (uintptr_t)source);
    if (*out || !has_room(extents))
        return 0;
    NEW(disk, 1, err);
    disk->entry.key = (uintptr_t)source;
    TRY(map_add(&extents->disks, &disk->entry, err));
    disk->source = source_keep(source);
    return set_up(extents, *out = TAKE(disk), err);
}

static bool can_be_disk(struct source *source)
{
    return source->size >= EROFS_BLOCK && file_is_local(source_file(source));
}

DEFINE_AUTO(extents_free)

int extents_new(struct source *sample, uint64_t readahead, struct extents **out, struct error *err)
{
    AUTO(extents_free) struct extents *extents = NULL;
    struct disk *disk;
    NEW(extents, 1, err);
    pthread_mutex_init(&extents->mutex, NULL);
    extents->readahead = extents->wanted_readahead = readahead;
    TRY(guard_new(&extents->guard, err));
    if (sample && can_be_disk(sample))
        TRY(disk_of(extents, sample, &disk, err));
    *out = TAKE(extents);
    return 0;
}

void extents_free(struct extents *extents)
{
    if (!extents)
        return;
    map_free(&extents->disks, disk_free);
    guard_free(extents->guard);
    free(extents);
}

static bool forget_files(void *record, void *gone)
{
    const struct disk *disk = record;
    if (disk->images)
        images_forget(disk->images, *(struct key_filter *)gone);
    return false;
}

void extents_forget(struct extents *extents, struct key_filter gone)
{
    LOCK(&extents->mutex);
    map_sweep(&extents->disks, forget_files, &gone);
}

static bool free_if_abandoned(void *disk, void *context)
{
    bool abandoned = source_is_abandoned(((struct disk *)disk)->source);
    (void)context;
    if (abandoned)
        disk_free(disk);
    return abandoned;
}

void extents_prune(struct extents *extents)
{
    LOCK(&extents->mutex);
    map_sweep(&extents->disks, free_if_abandoned, NULL);
}

uint64_t extents_readahead(struct extents *extents)
{
    return extents->readahead;
}

static struct disk *known_disk(struct extents *extents, const struct source *source)
{
    LOCK(&extents->mutex);
    return map_find(&extents->disks, (uintptr_t)source);
}

/* If the source has the bytes cached already, copying them is faster than asking the disk again. */
int extents_open(struct extents *extents, const struct extents_file *file, int *fd,
                 struct guarded_file **guarded, struct error *err)
{
    AUTO(close) int backing = -1;
    struct disk *disk = known_disk(extents, file->source);
    struct erofs_file plan = {0};
    *fd = -1;
    if (disk ? !disk->works : !can_be_disk(file->source))
        return 0;
    if (!(disk && images_have(disk->images, file->key)) &&
        !erofs_plan_file(file->content, file->source->size, &plan))
        return 0;
    TRY(disk_of(extents, file->source, &disk, err));
    if (!disk || !disk->works)
        return 0;
    TRY(images_open(disk->images, file->key, &plan, file->cached, &backing, err));
    TRY(guard_enter(disk->guarded, file->key, backing, err));
    *guarded = disk->guarded;
    *fd = take_fd(&backing);
    return 0;
}

#include "fs/erofs/images.h"

#include <fcntl.h>

#include "codec/base/hash.h"
#include "codec/base/io.h"
#include "fs/erofs/hidden.h"
#include "fs/system/readahead.h"

#define SAMPLE_KEY UINT64_MAX

enum { MAX_IMAGES = MAX_IMAGE_FILES / EROFS_SLOTS, MOUNT_ATTEMPTS = 16 };

struct image {
    int file, root; /* Both -1 once all of its slots have been used and forgotten. */
    unsigned used, forgotten;
};

struct placement {
    struct map_entry entry;
    struct image *image;
    unsigned slot;
};

struct images {
    struct images_setup setup;
    _Atomic uint64_t readahead;
    pthread_mutex_t mutex;
    struct map placements;
    struct image all[MAX_IMAGES];
    size_t count;
    struct image *filling[2]; /* By whether it is buffered. */
};

/* `directio` keeps the data from being cached twice, for the device and for the image. */
static int mount_image(const struct images_setup *setup, int file, bool buffered, int *root,
                       struct error *err)
{
    AUTO(close) int context = -1;
    TRY(hidden_begin("erofs", &context, err));
    TRY(hidden_set(context, "ro", NULL, err));
    TRY(hidden_set(context, "source", path_of_fd(file).text, err));
    TRY(hidden_set(context, "device", path_of_fd(setup->device).text, err));
    if (!buffered)
        TRY(hidden_set(context, "directio", NULL, err));
    return hidden_mount(context, setup->served, root, err) ? fail_within(err, "EROFS") : 0;
}

/* The mount cannot be told from one that someone else makes at the same moment, as at boot. */
static int mount_tuned(struct images *images, int file, bool buffered, int *out, struct error *err)
{
    for (unsigned attempt = 1;; attempt++) {
        AUTO(close) int root = -1;
        unsigned before = readahead_last_erofs();
        uint64_t size = images->setup.readahead;
        TRY(mount_image(&images->setup, file, buffered, &root, err));
        if (readahead_set_erofs(before, &size) || attempt == MOUNT_ATTEMPTS) {
            images->readahead = size;
            *out = take_fd(&root);
            return 0;
        }
        TRY(wait_ms(hash_seed() % (4 * attempt), err));
    }
}

static int add_image(struct images *images, bool buffered, struct error *err)
{
    AUTO(close) int file = -1;
    struct image *image = images->all;
    while (image < images->all + images->count && image->root >= 0)
        image++;
    if (image == images->all + MAX_IMAGES)
        return fail(err, EMFILE, "more than %d files have used it", MAX_IMAGE_FILES);
    TRY(hidden_file(&file, err));
    TRY(erofs_write_skeleton(file, images->setup.device_size, err));
    TRY(mount_tuned(images, file, buffered, &image->root, err));
    image->file = take_fd(&file);
    image->used = image->forgotten = 0;
    images->count += image == images->all + images->count;
    images->filling[buffered] = image;
    return 0;
}

static int place(struct images *images, uint64_t key, const struct erofs_file *file, bool buffered,
                 struct placement **out, struct error *err)
{
    AUTO(free) struct placement *placement = NULL;
    NEW(placement, 1, err);
    if (!images->filling[buffered])
        TRY(add_image(images, buffered, err));
    struct image *image = images->filling[buffered];
    *placement = (struct placement){.entry.key = key, .image = image, .slot = image->used++};
    if (image->used == EROFS_SLOTS)
        images->filling[buffered] = NULL;
    TRY(erofs_write_slot(image->file, placement->slot, file, images->setup.device_size, err));
    TRY(map_add(&images->placements, &placement->entry, err));
    *out = TAKE(placement);
    return 0;
}

static int open_slot(int root, unsigned slot, int *fd, struct error *err)
{
    *fd = openat(root, erofs_slot_name(slot).text, O_RDONLY | O_CLOEXEC);
    return *fd < 0 ? fail_errno(err, "the kernel refuses an EROFS inode") : 0;
}

int images_open(struct images *images, uint64_t key, const struct erofs_file *file, bool buffered,
                int *fd, struct error *err)
{
    LOCK(&images->mutex);
    struct placement *placement = map_find(&images->placements, key);
    if (!placement)
        TRY(place(images, key, file, buffered, &placement, err));
    return open_slot(placement->image->root, placement->slot, fd, err);
}

int images_open_sample(struct images *images, int *fd, struct error *err)
{
    return images_open(images, SAMPLE_KEY, &(struct erofs_file){.size = EROFS_BLOCK}, false, fd,
                       err);
}

int images_check(struct images *images, struct span expected, struct error *err)
{
    AUTO(close) int fd = -1;
    uint8_t got[EROFS_BLOCK];
    TRY(images_open_sample(images, &fd, err));
    if (read_at(fd, got, expected.size, 0, err) != 0)
        return fail_within(err, "EROFS");
    if (!span_equal(span_at(got, expected.size), expected))
        return fail(err, EIO, "EROFS gives wrong bytes");
    return 0;
}

bool images_have(struct images *images, uint64_t key)
{
    LOCK(&images->mutex);
    return map_find(&images->placements, key);
}

static bool forget_placement(void *record, void *filter)
{
    AUTO(close) int fd = -1;
    struct placement *placement = record;
    struct image *image = placement->image;
    const struct key_filter *gone = filter;
    struct error ignored;
    if (placement->entry.key == SAMPLE_KEY || !gone->matches(gone->context, placement->entry.key))
        return false;
    if (open_slot(image->root, placement->slot, &fd, &ignored) == 0)
        posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    if (++image->forgotten == EROFS_SLOTS) {
        close(take_fd(&image->root));
        close(take_fd(&image->file));
    }
    free(placement);
    return true;
}

void images_forget(struct images *images, struct key_filter gone)
{
    LOCK(&images->mutex);
    map_sweep(&images->placements, forget_placement, &gone);
}

uint64_t images_readahead(struct images *images)
{
    return images->readahead;
}

int images_new(const struct images_setup *setup, struct images **out, struct error *err)
{
    NEW(*out, 1, err);
    (*out)->setup = *setup;
    pthread_mutex_init(&(*out)->mutex, NULL);
    return 0;
}

void images_free(struct images *images)
{
    if (!images)
        return;
    for (size_t i = 0; i < images->count; i++) {
        close_at_exit(&images->all[i].root);
        close_at_exit(&images->all[i].file);
    }
    map_free(&images->placements, free);
    free(images);
}

/* Reads a block in which the device ends. It does without `directio`, which on the kernels that
 * fail this test can use freed memory. */
static int check_short_read(struct error *err)
{
    AUTO(close) int image = -1;
    AUTO(close) int device = -1;
    AUTO(close) int root = -1;
    AUTO(close) int file = -1;
    uint8_t block[EROFS_BLOCK];
    TRY(hidden_file(&image, err));
    TRY(hidden_file(&device, err));
    TRY(write_all(device, span_of("short"), err));
    TRY(erofs_write_skeleton(image, sizeof block, err));
    TRY(erofs_write_slot(image, 0, &(struct erofs_file){.size = sizeof block}, sizeof block, err));
    TRY(mount_image(&(struct images_setup){.device = device, .served = -1}, image, true, &root,
                    err));
    TRY(open_slot(root, 0, &file, err));
    if (pread(file, block, sizeof block, 0) >= 0)
        return fail(err, EOPNOTSUPP,
                    "this kernel's EROFS fills a short read with zeros (Linux 6.12.80 and 7.0 do "
                    "not)");
    return 0;
}

int images_probe(struct error *err)
{
    AUTO(close) int context = -1;
    TRY(hidden_begin("erofs", &context, err));
    /* A kernel without this option would log an error for an image that is no block device. */
    if (hidden_set(context, "directio", NULL, err) != 0)
        return fail(err, EOPNOTSUPP, "this kernel's EROFS cannot read files (Linux 6.12 can)");
    return check_short_read(err);
}

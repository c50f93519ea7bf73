#include "fs/fuse/extents.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mount.h>

#include "codec/base/hash.h"
#include "codec/base/io.h"
#include "fs/fuse/readahead.h"

#define SAMPLE_KEY 0 /* No inode has these numbers. */
#define BYTES_SAMPLE_KEY UINT64_MAX

enum { MAX_IMAGES = 256 };

struct image {
    int file, root;
    unsigned used;
};

struct placement {
    struct map_entry entry;
    const struct image *image;
    unsigned slot;
};

struct extents {
    struct source *source;
    char folder[PATH_MAX];
    unsigned forms;
    pthread_mutex_t mutex;
    struct map placements;
    struct image images[MAX_IMAGES];
    size_t image_count;
    /* The images being filled, by whether the source is cached, and then for buffers or for views.
     * The kernel tells extents apart by their start alone, and a view may end one earlier than its
     * buffer does, so they share no mount. */
    struct image *current[2][2];
};

static int set_path(int context, const char *key, int fd)
{
    return fsconfig(context, FSCONFIG_SET_STRING, key, path_of_fd(fd).text, 0);
}

/* `directio` keeps the data from being cached twice, for the source and for the image. If the
 * source has it cached already, copying that is faster than asking the disk again. */
static int mount_image(int file, int source, bool cached, int *root, struct error *err)
{
    AUTO(close) int context = fsopen("erofs", FSOPEN_CLOEXEC);
    if (context < 0)
        return errno == EPERM ? fail(err, EPERM, "kernel extents need CAP_SYS_ADMIN")
                              : fail_errno(err, "the kernel offers no EROFS");
    unsigned before = readahead_last_erofs();
    if (set_path(context, "source", file) || set_path(context, "device", source) ||
        fsconfig(context, FSCONFIG_SET_FLAG, "ro", NULL, 0) ||
        (!cached && fsconfig(context, FSCONFIG_SET_FLAG, "directio", NULL, 0)) ||
        fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0))
        return fail_errno(err, "the kernel cannot mount EROFS over these files");
    readahead_set_erofs(before, source);
    *root =
        fsmount(context, FSMOUNT_CLOEXEC, MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV);
    return *root < 0 ? fail_errno(err, "cannot mount EROFS") : 0;
}

static int add_image(struct extents *extents, bool cached, struct image **out, struct error *err)
{
    AUTO(close) int file = -1;
    struct image *image = &extents->images[extents->image_count];
    if (extents->image_count == MAX_IMAGES)
        return fail(err, EMFILE, "more than %d files have used kernel extents",
                    MAX_IMAGES * EROFS_SLOTS);
    TRY(open_scratch(*extents->folder ? extents->folder : NULL, &file, err));
    TRY(erofs_write_skeleton(file, extents->source->size, err));
    TRY(mount_image(file, extents->source->fd, cached, &image->root, err));
    image->file = take_fd(&file);
    extents->image_count++;
    *out = image;
    return 0;
}

static int place(struct extents *extents, uint64_t key, struct regions *file, unsigned forms,
                 bool cached, struct placement **out, struct error *err)
{
    struct image **image = &extents->current[cached][regions_piece(file, 1, 0).source == NULL];
    AUTO(free) struct placement *placement = NULL;
    NEW(placement, 1, err);
    if (!*image || (*image)->used == EROFS_SLOTS)
        TRY(add_image(extents, cached, image, err));
    TRY(erofs_write_slot((*image)->file, (*image)->used, file, extents->source, forms, err));
    *placement = (struct placement){.entry.key = key, .image = *image, .slot = (*image)->used++};
    TRY(map_add(&extents->placements, &placement->entry, err));
    *out = TAKE(placement);
    return 0;
}

static int open_placed(struct extents *extents, uint64_t key, struct regions *file, unsigned forms,
                       bool cached, int *fd, struct error *err)
{
    LOCK(&extents->mutex);
    struct placement *placement = map_find(&extents->placements, key);
    if (!placement)
        TRY(file ? place(extents, key, file, forms, cached, &placement, err)
                 : fail(err, ENOENT, "no sample"));
    *fd =
        openat(placement->image->root, erofs_slot_name(placement->slot).text, O_RDONLY | O_CLOEXEC);
    return *fd < 0 ? fail_errno(err, "the kernel refuses an EROFS inode") : 0;
}

int extents_open(struct extents *extents, uint64_t key, struct regions *file, bool cached, int *fd,
                 struct error *err)
{
    return open_placed(extents, key, file, extents->forms, cached, fd, err);
}

int extents_open_sample(struct extents *extents, int *fd, struct error *err)
{
    return open_placed(extents, extents->forms & EROFS_PAGES ? SAMPLE_KEY : BYTES_SAMPLE_KEY, NULL,
                       0, false, fd, err);
}

/* Reads the start of the source, which is no tensor data, through one form. */
static int try_form(struct extents *extents, enum erofs_form form, struct error *err)
{
    AUTO(regions_free) struct regions *sample = NULL;
    AUTO(close) int fd = -1;
    uint8_t expected[16];
    uint8_t got[sizeof expected];
    uint64_t offset = form == EROFS_BYTES;
    TRY(source_read(extents->source, expected, sizeof expected, offset, err));
    TRY(regions_new(&sample, err));
    TRY(regions_add_range(sample, extents->source, sizeof expected, offset, err));
    TRY(open_placed(extents, form == EROFS_PAGES ? SAMPLE_KEY : BYTES_SAMPLE_KEY, sample, form,
                    false, &fd, err));
    TRY(read_at(fd, got, sizeof got, 0, err));
    if (memcmp(got, expected, sizeof got) != 0)
        return fail(err, EIO, "EROFS gives wrong bytes");
    extents->forms |= form;
    return 0;
}

DEFINE_AUTO(extents_free)

static int try_folder(struct source *source, const char *folder, struct extents **out,
                      struct error *err)
{
    AUTO(extents_free) struct extents *extents = NULL;
    NEW(extents, 1, err);
    pthread_mutex_init(&extents->mutex, NULL);
    extents->source = source;
    if (folder && !realpath(folder, extents->folder))
        return fail_errno(err, "%s", folder);
    /* A source of less than a page has no whole one to try. */
    if (source->size >= 4 * KIB)
        TRY(try_form(extents, EROFS_PAGES, err));
    if (try_form(extents, EROFS_BYTES, err) != 0)
        error_prefix(err, "no kernel extents for data that starts inside a page");
    *out = extents->forms ? TAKE(extents) : NULL;
    return *out ? 0 : -1;
}

/* An image needs a filesystem with a disk behind it, which TMPDIR need not be. */
int extents_new(struct source *source, const char *folder, struct extents **out, unsigned *forms,
                struct error *err)
{
    const char *folders[] = {folder, "/var/tmp", "/var/cache"};
    for (size_t i = 0; i < COUNT_OF(folders) && (i == 0 || err->code != EPERM); i++)
        if (try_folder(source, folders[i], out, err) == 0) {
            *forms = (*out)->forms;
            return 0;
        }
    return -1;
}

void extents_free(struct extents *extents)
{
    if (!extents)
        return;
    for (size_t i = 0; i < extents->image_count; i++) {
        close(extents->images[i].root);
        close(extents->images[i].file);
    }
    map_free(&extents->placements, free);
    free(extents);
}

/* Real files that are ranges of a device, for FUSE passthrough. They live in hidden EROFS mounts,
 * which cache them in large folios. Safe to use from many threads. */
#pragma once

#include "fs/erofs/format.h"

/* Fails, without a word in the kernel's log, unless this kernel's EROFS can be used and trusted. */
int images_probe(struct error *err);

enum { MAX_IMAGE_FILES = 256 * EROFS_SLOTS };

struct images;

struct key_filter {
    bool (*matches)(void *context, uint64_t key);
    void *context;
};

struct images_setup {
    int device; /* A regular file, which is borrowed. */
    uint64_t device_size;
    int served; /* As for hidden_mount(). */
    uint64_t readahead;
};

/* Mounts nothing until a file is opened. */
int images_new(const struct images_setup *setup, struct images **out, struct error *err);
/* Files that are still open, or mapped, live on. */
void images_free(struct images *images);

/* Whether `key` has been opened before. */
bool images_have(struct images *images, uint64_t key);
/* Opens the file for `key`, which is the same one every time, and so keeps its page cache. The
 * first time, `file` describes it, and `buffered` has it read through the device's page cache. */
int images_open(struct images *images, uint64_t key, const struct erofs_file *file, bool buffered,
                int *fd, struct error *err);
/* Forgets those keys, and drops their cached pages. */
void images_forget(struct images *images, struct key_filter gone);
/* Reads the first block of the device as a file, which must start with `expected`. */
int images_check(struct images *images, struct span expected, struct error *err);
/* Opens that file again, to test passthrough with. */
int images_open_sample(struct images *images, int *fd, struct error *err);
/* What the kernel reads ahead. It is not what was asked for where /sys is read-only. */
uint64_t images_readahead(struct images *images);

/* Kernel extents: real files that are ranges of the source, for FUSE passthrough. They live in
 * EROFS mounts that are attached nowhere, and that go when their descriptors close. */
#pragma once

#include "fs/fuse/erofs.h"

struct extents;

/* Finds out by trying which forms work for this source, a local file. Fails if none does. If only
 * some do, `err` says why. The images go to `folder`, or NULL, if they can. */
int extents_new(struct source *source, const char *folder, struct extents **out, unsigned *forms,
                struct error *err);
void extents_free(struct extents *extents);

/* Opens the file for `key`, which is the same one every time, and so keeps its page cache.
 * `cached` tells that the source has its bytes in the page cache. */
int extents_open(struct extents *extents, uint64_t key, struct regions *file, bool cached, int *fd,
                 struct error *err);
/* Opens some file of an image, to test passthrough with. */
int extents_open_sample(struct extents *extents, int *fd, struct error *err);

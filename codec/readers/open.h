/* From a file, a pipe or any other source to a volume. */
#pragma once

#include "codec/base/user.h"
#include "codec/cache/folder.h"
#include "codec/readers/table.h"
#include "codec/source/file.h"
#include "codec/volume/links.h"

struct open_options {
    struct read_rules rules;
    struct cache_options cache;
    uint64_t timeout_ms; /* For a remote source. */
    bool follow;         /* The file is a stream that grows, or the folder changes. */
    bool watch;          /* Local files outlast `touch` and `chmod`. */
    bool live;           /* Do not wait for the end of a pipe. */
    uint64_t keep;       /* Not 0: a live stream shows only this many bytes of its latest items. */
    bool origins;        /* Volumes note the local files that they show. */

    /* For folders. */
    bool as_one;             /* Read any folder as a whole, never as a directory of links. */
    struct bytes excluded;   /* const char *: globs for names or paths that are left out. */
    const char *avoided;     /* A real path that is treated as if it were not there, or NULL. */
    const struct user *user; /* Or NULL. What they could not read fails with EPERM. */
    struct witness witness;  /* Of entries that are neither files nor folders. */
};

/* One version of one file. */
struct opened {
    struct source *source;
    int64_t modified;
    struct short_text version; /* Changes whenever the bytes do. */
    struct stamp stamp;
    int origin;         /* A descriptor for it if `origins` are wanted, or -1. */
    const char *advice; /* For the user, or NULL. */
    bool strays;        /* It is a link that leads out of its folder. */
};

#define AUTO_OPENED __attribute__((cleanup(opened_free)))
#define OPENED_NONE ((struct opened){.origin = -1})

void opened_free(struct opened *file);
/* Takes over `fd`, a regular file, also on failure. */
int opened_adopt(int fd, enum file_role role, const struct open_options *options,
                 struct opened *out, struct error *err);
/* What a file holds, if need be once it is decompressed. Fails with EBADMSG if it is no tensors. */
int opened_reader(const struct opened *file, const struct file_reader **out, struct error *err);

/* Shares the file's source. `name` is the file's, or empty. */
int volume_read(const struct opened *file, struct span name, const struct open_options *options,
                struct volume **out, struct error *err);
/* Reads a local file or a pipe. Takes over `fd`, also on failure. */
int volume_open_fd(int fd, struct span name, const struct open_options *options,
                   struct volume **out, struct error *err);
/* Opens a path for that; "-" is standard input. */
int open_local(const char *path, int *fd, struct error *err);

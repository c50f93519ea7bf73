/* Whole reads and writes, and the small file chores that every layer has. */
#pragma once

#include <dirent.h>
#include <limits.h>

#include "codec/base/text.h"

/* The same whether a read or a check is the first to notice. */
#define fail_truncated(err) fail(err, EIO, "the file was truncated while in use")

/* For a range that the file is known to have had: if it ends before that, it was truncated. */
int read_at(int fd, void *out, size_t size, uint64_t offset, struct error *err);
int write_at(int fd, struct span data, uint64_t offset, struct error *err);
int write_all(int fd, struct span data, struct error *err);
/* Appends a file of at most `limit` bytes to `out`. */
int read_file(const char *path, uint64_t limit, struct bytes *out, struct error *err);

/* Fails with ENAMETOOLONG rather than cut it. */
PRINTF_LIKE(3) int path_format(char path[PATH_MAX], struct error *err, const char *format, ...);
/* The name under /proc by which an open file can be opened again. */
struct short_text path_of_fd(int fd);
/* Where an open file is now, without links. Returns false, and sets errno, if nothing tells. */
bool real_path_of_fd(int fd, char path[PATH_MAX]);
/* Whether `path` is `folder` or lies under it. Both are real paths. */
bool path_is_within(const char *path, const char *folder);
/* What follows the last slash, in `path` itself. */
const char *path_basename(const char *path);

/* A private file without a name in `folder`; NULL stands for $TMPDIR or /var/tmp. */
int open_scratch(const char *folder, int *fd, struct error *err);

/* The names in a folder that do not start with a dot, in natural order (2 before 10). */
struct listing {
    struct dirent **entries;
    size_t count;
};

#define AUTO_LISTING __attribute__((cleanup(listing_free)))

/* `out` starts zeroed. Errors name the folder. */
int listing_read(const char *folder, struct listing *out, struct error *err);
void listing_free(struct listing *listing);

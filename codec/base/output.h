/* An output file that appears whole or not at all. */
#pragma once

#include "codec/base/io.h"

struct output {
    int fd;
    bool in_place;  /* Standard output, a pipe or a device: there is nothing to replace. */
    bool replacing; /* A file has the name already. */
    char path[PATH_MAX];
    char temporary[PATH_MAX]; /* Empty while the file has no name. */
};

#define AUTO_OUTPUT __attribute__((cleanup(output_close)))
#define OUTPUT_NONE                                                                                \
    {                                                                                              \
        .fd = -1                                                                                   \
    }

/* "-" is standard output. A file that is replaced passes on its mode. */
int output_open(struct output *output, const char *path, unsigned mode, struct error *err);
/* Closes the file and gives it its name; close any copy of `fd` before. If `durable`, both are on
 * the disk when this returns; data that replaces a file always is, so that a power cut cannot lose
 * both versions. */
int output_commit(struct output *output, bool durable, struct error *err);
/* Discards whatever was not committed. */
void output_close(struct output *output);

/* Puts the names in the folder that holds `path` on the disk. */
int sync_folder_of(const char *path, struct error *err);

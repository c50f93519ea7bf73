/* Writes a volume as a stream or a container. Being a volume, it has passed every structural rule
 * before the first byte is written. */
#pragma once

#include "codec/volume/volume.h"
#include "codec/writer/sink.h"

struct write_options {
    bool stream;
    bool no_checksums;
    int zstd_level;   /* 0: not compressed. */
    const char *verb; /* For the progress bar; NULL for none. */
};

/* For a container, every item needs a name. A stream has no folders, files or metadata. Fails
 * if any data does not match a checksum that it came with. */
int volume_write_to(struct volume *volume, const struct write_options *options, struct sink *sink,
                    struct error *err);
/* The same, to a file descriptor. */
int volume_write(struct volume *volume, const struct write_options *options, int fd,
                 struct error *err);
/* The same, to "-", or to a file that appears whole or not at all, and is then on the disk. */
int volume_save(struct volume *volume, const struct write_options *options, const char *path,
                struct error *err);
/* The exact size of its container, with checksums and without compression. Reads no data. */
int volume_measure(struct volume *volume, uint64_t *size, struct error *err);

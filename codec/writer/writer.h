/* Writes a volume as a stream or a container. Being a volume, it has passed every structural rule
 * before the first byte is written. */
#pragma once

#include "codec/volume/volume.h"

struct write_options {
    bool stream;
    int zstd_level;    /* 0: not compressed. */
    const char *verb;  /* For the progress bar; NULL for none. */
    struct source *kv; /* Encoded KV entries, or NULL. */
    uint32_t kv_count;
};

/* For a container, every item needs a name. */
int volume_write(const struct volume *volume, const struct write_options *options, int fd,
                 struct error *err);
/* The same, to a file that appears whole or not at all, or to "-". */
int volume_save(const struct volume *volume, const struct write_options *options, const char *path,
                struct error *err);

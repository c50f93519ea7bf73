/* What can be told of a file, or of all the files in a folder, without opening any. A stamp means
 * something only in the process that took it. */
#pragma once

#include <sys/stat.h>

#include "codec/base/hash.h"

struct stamp {
    uint64_t identity; /* Of the inodes. It outlasts `chmod`, and also a write. */
    uint64_t version;  /* Of their sizes and times as well. */
};

static inline struct stamp stamp_of_file(const struct stat *status)
{
    int64_t facts[] = {status->st_size, status->st_mtim.tv_sec, status->st_mtim.tv_nsec,
                       status->st_ctim.tv_sec, status->st_ctim.tv_nsec};
    uint64_t identity = hash_number(status->st_dev, status->st_ino);
    return (struct stamp){identity, hash_span(identity, span_at(facts, sizeof facts))};
}

/* Makes a folder's stamp cover one more of its entries. */
static inline void stamp_add(struct stamp *folder, const char *name, struct stamp entry)
{
    folder->identity = hash_span(hash_number(folder->identity, entry.identity), span_of(name));
    folder->version = hash_number(folder->version ^ folder->identity, entry.version);
}

/* The files of a folder, which a volume keeps beside its items so that it can give the folder back
 * byte for byte. A file that holds tensors keeps only what lies between them. */
#pragma once

#include "codec/source/regions.h"
#include "codec/volume/volume.h"

/* The first three are stored in containers, by these numbers. */
enum kept_kind {
    KEPT_FOLDER,
    KEPT_FILE,
    KEPT_WEIGHTS,       /* A safetensors file that is made anew from its items. */
    KEPT_LINKED_FOLDER, /* The files of a linked volume. */
    KEPT_LINKED_FILE,   /* The one file of a linked volume. */
};

/* An item's share in a file. Those that are stored come in the order of their offsets. */
struct part {
    uint64_t offset; /* In the file. */
    uint32_t item;
    uint8_t buffer;
    bool stored; /* The file has this buffer's very bytes. Otherwise the item only came from it. */
};

struct kept {
    struct span path;
    enum kept_kind kind;
    uint32_t source;     /* The number of a source, or of a link. */
    struct extent bytes; /* In that source: the file, less its stored parts unless it is `whole`. */
    bool whole;
    uint32_t first_part, part_count;
    struct span metadata; /* Of KEPT_WEIGHTS: a valid KV section, or nothing for the volume's. */
};

/* Whether it is relative, and can only lead downwards. */
bool kept_path_is_safe(struct span path);

/* Copies the path, the metadata and the `part_count` parts: NULL for none. Fails if they do not fit
 * the file. */
int kept_add(struct volume *volume, struct kept file, const struct part *parts, struct error *err);
/* Copies the section. */
int kept_set_metadata(struct volume *volume, struct kept *file, struct span section,
                      struct error *err);
/* Adds all of `source`, which it shares, as a file without tensors. */
int kept_add_plain(struct volume *volume, struct span path, struct source *source,
                   struct error *err);

static inline const struct part *kept_parts(const struct volume *volume, const struct kept *file)
{
    return file->part_count ? LIST_ITEMS(struct part, &volume->parts) + file->first_part : NULL;
}

/* The rest is for a KEPT_FILE. */

/* Its `bytes`, with their source. */
struct slice kept_bytes(const struct volume *volume, const struct kept *file);
/* Of all of the file. */
uint64_t kept_size(const struct volume *volume, const struct kept *file);
/* Each appends slices of the volume's sources: all of the file, or what is in no stored part. */
int kept_content(const struct volume *volume, const struct kept *file, struct regions *out,
                 struct error *err);
int kept_remainder(const struct volume *volume, const struct kept *file, struct regions *out,
                   struct error *err);

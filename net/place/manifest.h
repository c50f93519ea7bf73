/* What a server has listed in one folder, or in all the folders under it. Nothing that it says is
 * trusted: a name that no file can have becomes an entry with a flaw. */
#pragma once

#include "codec/base/hash.h"
#include "codec/source/source.h"

/* An entry as the server gives it. */
struct listed {
    struct span path; /* From the root of the store. */
    bool is_folder;
    uint64_t size;
    int64_t modified;
    struct span tag; /* Of a file: changes whenever its bytes do. */
};

struct manifest_entry {
    const char *path, *name; /* The second is the end of the first. */
    bool is_folder;
    const char *flaw; /* As in struct place_entry. */
    uint64_t size;
    int64_t modified;
    const char *tag;

    /* For the manifest's user. The source is closed with the manifest. */
    struct source *source;
    bool was_opened, is_cached;
};

struct manifest {
    struct map_entry link; /* For its user. */
    const char *folder;
    bool is_deep;
    struct bytes entries; /* struct manifest_entry */
    struct bytes record;  /* All that was added, for manifest_replay(). */
    struct arena text;
    uint64_t path_bytes;
};

struct manifest_range {
    struct manifest_entry *first, *end;
};

/* An empty one, for `folder` and, if it is deep, all below that. */
int manifest_new(struct span folder, bool is_deep, struct manifest **out, struct error *err);
void manifest_free(struct manifest *manifest);
DEFINE_AUTO(manifest_free)

/* Fails if the path is not one that was asked for, or the listing is too long. */
int manifest_add(struct manifest *manifest, struct listed listed, struct error *err);
/* Adds what the `record` of an earlier manifest holds. */
int manifest_replay(struct manifest *manifest, struct span record, struct error *err);
/* Leaves one entry for each name. Fails if a file was listed in two versions. */
int manifest_finish(struct manifest *manifest, struct error *err);

/* Of a finished one. The entries of a folder are in natural order. */
struct manifest_range manifest_folder(const struct manifest *manifest, struct span folder);
/* Gives NULL if there is none. */
struct manifest_entry *manifest_find(struct manifest_range folder, const char *name);

/* A path without its last name. */
struct span folder_of(struct span path);

/* A depot is a server that lists its files with their sizes and versions: a Hub repository at one
 * commit, or a prefix in S3. This makes a place of one. The place lists each folder once, when it
 * is first needed, notes the listing for use offline, and opens a file without a request. */
#pragma once

#include "codec/place/place.h"
#include "net/place/bundle.h"
#include "net/place/manifest.h"

/* Files whose headers are read at once. */
enum { REMOTE_CONCURRENCY = 32 };

struct depot;

struct depot_ops {
    /* Calls manifest_add() for what is in the manifest's folder. Never called offline. */
    int (*list)(struct depot *, struct manifest *, struct error *);
    /* Fills in a zeroed `remote_file`. */
    int (*locate)(struct depot *, const struct manifest_entry *, struct remote_file *,
                  struct error *);
    void (*close)(struct depot *);
};

struct depot {
    const struct depot_ops *ops;
    struct target *target;     /* NULL offline. It is closed with the depot. */
    struct short_text address; /* Under which its listings are noted. */
    bool lists_deep;           /* It can fill a deep manifest, and that is worth it. */
};

/* For one that depot_read() has not taken over. */
void depot_close(struct depot *depot);
DEFINE_AUTO(depot_close)

/* What a remote place is opened with, and what that gives. */
struct opening {
    const struct open_options *options;
    const struct credentials *credentials;
    struct volume *before; /* As for place_read(). */
    struct place *place;   /* NULL for one object. Preloading lasts as long as it does. */
    struct volume *volume;
};

#define AUTO_OPENING __attribute__((cleanup(opening_free)))

/* Closes the last two. */
void opening_free(struct opening *opening);

/* Reads the folder or the file at `path`. Takes over the depot, also on failure. */
int depot_read(struct depot *depot, const char *path, struct opening *opening, struct error *err);

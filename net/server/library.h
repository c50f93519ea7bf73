/* What a server has to offer: a file or a directory of files, and the items in its store. Files are
 * opened when they are asked for, and again whenever they have changed. Safe between threads. */
#pragma once

#include "codec/source/regions.h"
#include "codec/values/values.h"
#include "net/location.h"

/* A volume's id is empty for the one served file, or else one of these and a name. */
#define SERVED_PREFIX "file/"
#define STORED_PREFIX "store/"

/* One version of one file. */
struct offer {
    struct volume *volume; /* Its `version` is the generation. */
    struct values *values;
    struct bytes records; /* Of its items, made on first use. */

    struct library *library;
    struct offer *next;
    unsigned references;
    char id[];
};

struct library {
    char root[PATH_MAX]; /* Empty if only a store is served. */
    bool is_directory;
    struct store *store; /* Or NULL. */
    struct open_options options;
    struct offer *fixed; /* A source that cannot be opened again: a pipe or an address. */

    pthread_mutex_t mutex, opening;
    struct offer *offers; /* Most recently used first. */
};

/* `location` may be NULL. Borrows `store`. */
int library_open(const char *location, struct store *store, const struct location_options *options,
                 struct library **out, struct error *err);
void library_close(struct library *library);
DEFINE_AUTO(library_close)

/* ENOENT if there is none, or it lies outside the directory; EISDIR for a directory. */
int library_offer(struct library *library, struct span id, struct offer **out, struct error *err);
void offer_release(struct offer *offer);
DEFINE_AUTO(offer_release)

/* Finds an item by its key. ENOENT if there is none. */
int library_find(struct library *library, struct span key, struct offer **offer, uint32_t *index,
                 struct error *err);
/* Whether the served file or directory has a use for this key, so that the store cannot. */
bool library_serves(struct library *library, struct span key);

/* Appends the volume records of everything under `path`, which is empty for the root. */
int library_list(struct library *library, struct span path, struct regions *out, struct error *err);

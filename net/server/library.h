/* What a server has to offer: a file, a model or a directory of them, and the items in its store.
 * Each is opened when it is asked for, and again whenever it has changed. Safe between threads. */
#pragma once

#include "codec/place/place.h"
#include "codec/source/regions.h"
#include "codec/values/values.h"
#include "net/location.h"

/* An offer's id is empty for what was named to be served, or else one of these and a name. */
#define SERVED_PREFIX "file/"
#define STORED_PREFIX "store/"

/* A volume that is open for clients. */
struct offer {
    struct volume *volume; /* Folded. Its `version` is the generation. */
    struct volume *shown;  /* As a client unfolds it. */
    struct values *values;

    /* Made on first use: its items, an ending for a directory, and one for when it is alone. */
    struct bytes records;
    size_t items_end, first_ending_end;

    struct library *library;
    struct offer *next;
    unsigned references;
    char id[];
};

struct library {
    struct place *served;    /* The directory, or that of the one file; or NULL. */
    char file[NAME_MAX + 1]; /* Empty for a directory. */
    struct offer *fixed;     /* Instead: a source that cannot be opened again, such as a pipe. */
    struct store *store;     /* Or NULL. */
    struct place *stored;

    pthread_mutex_t mutex, opening;
    struct offer *offers; /* Most recently used first. */
};

/* `location` may be NULL. Borrows `store`. The options' witness is told of what cannot be served.
 */
int library_open(const char *location, struct store *store, const struct location_options *options,
                 struct library **out, struct error *err);
void library_close(struct library *library);
DEFINE_AUTO(library_close)

/* ENOENT if there is none, or it lies outside the directory; EISDIR for a folder that is no model.
 * With a `generation`, which may be empty, a model that is open in it is not looked at again. */
int library_offer(struct library *library, struct span id, struct span generation,
                  struct offer **out, struct error *err);
void offer_release(struct offer *offer);
DEFINE_AUTO(offer_release)

/* Finds an item by its key. ENOENT if there is none. */
int library_find(struct library *library, struct span key, struct offer **offer, uint32_t *index,
                 struct error *err);
/* Whether what is served has a use for this key, so that the store cannot. */
bool library_serves(struct library *library, struct span key);

/* Appends the catalog records of everything under `path`, which is empty for the root. */
int library_list(struct library *library, struct span path, struct regions *out, struct error *err);

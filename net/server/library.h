/* What a server has to offer: a file, a model or a directory of them, and what is in its store.
 * Each is opened when it is asked for, and again whenever it has changed. Safe between threads. */
#pragma once

#include "codec/base/chore.h"
#include "codec/place/place.h"
#include "net/location.h"
#include "net/server/memo.h"
#include "net/server/offers.h"
#include "net/server/store.h"

#define OTHER_USER_ADVICE                                                                          \
    " that this user could read; others need a key, or --insecure on the server"

struct library {
    struct open_options options;
    char folder[PATH_MAX];   /* The directory, or that of the one file. */
    char file[NAME_MAX + 1]; /* Empty for a directory. */
    struct offer *fixed;     /* Instead: a source that cannot be opened again, such as a pipe. */
    struct store *store;     /* Or NULL. */

    pthread_mutex_t mutex;
    struct place *served, *stored; /* Where their paths led last; or NULL. */
    struct offers offers;
    struct memo memo;
    struct chore tidying;
};

/* `location` may be NULL. Borrows `store`. The options' witness hears what cannot be served. */
int library_open(const char *location, struct store *store, const struct location_options *options,
                 struct library **out, struct error *err);
void library_close(struct library *library);
DEFINE_AUTO(library_close)

/* The library as one client sees it for one request. For one thread. */
struct visit {
    struct library *library;
    const struct user *user; /* NULL for one who may read all that the server can. */
    struct place *served, *stored;
    struct offer *root; /* The served file or model, or NULL; see `knows_root`. */
    bool knows_root;
};

#define AUTO_VISIT __attribute__((cleanup(visit_end)))

/* Borrows `user`. The visit needs visit_end() also after a failure. */
int visit_begin(struct library *library, const struct user *user, struct visit *out,
                struct error *err);
void visit_end(struct visit *visit);

/* Where an id leads. */
struct target {
    struct span id; /* Borrowed. */
    struct place *place;
    char path[PATH_MAX];
    struct opened file; /* Without a source for a folder. A model's has its stamp. */
};

#define AUTO_TARGET __attribute__((cleanup(target_free)))

/* Each of these fails with ENOENT for what is absent, lies outside, or is not for this user. */

/* Call it first, on a target that is not initialised. A folder is no failure. */
int target_find(const struct visit *visit, struct span id, struct target *target,
                struct error *err);
/* For a folder that is a model. */
int target_stamp_model(const struct visit *visit, struct target *target, struct error *err);
/* Unless `lasting`, an offer that has to be opened for this is closed with the result. */
int target_offer(const struct visit *visit, const struct target *target, bool lasting,
                 struct offer **out, struct error *err);
void target_free(struct target *target);

/* The current version. EISDIR for a folder that is no model. */
int library_offer(const struct visit *visit, struct span id, struct offer **out, struct error *err);
/* Whether that failed because the id is absent, a plain folder, or a file that is not valid. */
bool is_no_source(const struct error *err);
/* That version, current or held. ESTALE if it is not to be had. */
int library_version(struct library *library, const struct user *user, struct span id,
                    struct span generation, struct offer **out, struct error *err);
/* ENOENT, in the same words for what is absent and for what this user may not have. */
int fail_unknown(const struct visit *visit, struct error *err);
/* ESTALE, for a version that is not to be had. */
int fail_changed(struct error *err);

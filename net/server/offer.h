/* One version of a file or model that is open for clients. Safe between threads. */
#pragma once

#include <sys/queue.h>

#include "codec/base/user.h"
#include "codec/values/values.h"

/* An offer's id is empty for what was named to be served, or else one of these and a name. */
#define SERVED_PREFIX "file/"
#define STORED_PREFIX "store/"

/* What a catalog says of a volume: its items, and then one of two endings. */
struct offer_records {
    struct bytes bytes;
    size_t items_end, first_ending_end; /* The first is for a directory, the second for it alone. */
    uint64_t hash;
};

struct offer {
    atomic_uint owners;
    struct span id;
    struct volume *volume; /* Folded. Its `version` is the generation. */
    struct volume *shown;  /* As a client unfolds it. */
    struct values *values;
    size_t files;

    pthread_mutex_t mutex;
    struct offer_records records;
    struct bytes admissions;

    /* These belong to the table of offers. */
    struct offer *older; /* Of the same id. */
    TAILQ_ENTRY(offer) idle;
    unsigned holders;
    bool in_table;
    uint64_t used_at, spared_until;
};

/* Shares the volume. */
int offer_new(struct span id, struct volume *volume, struct offer **out, struct error *err);
struct offer *offer_share(struct offer *offer);
void offer_close(struct offer *offer);
DEFINE_AUTO(offer_close)

/* Whether it is a container in the store, which shows as a folder, and not as one item. */
bool offer_is_stored_folder(const struct offer *offer);
/* Whether it takes disk space that would be free without it. */
bool offer_has_deleted_file(const struct offer *offer);
/* Makes its `records`, which do not change after that. */
int offer_describe(struct offer *offer, struct error *err);

/* Notes that another user could read all of it just now. */
void offer_admit(struct offer *offer, const struct user *user);
/* Whether they were admitted, and still could read those of its files that are not deleted. */
bool offer_still_admits(struct offer *offer, const struct user *user);
